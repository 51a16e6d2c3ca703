"""A copy-on-write trie keyed by path. Forking it and moving a subtree copy no descendants."""

from collections.abc import Iterable
from typing import Any, Final, final

from mypy_extensions import i64

from vfs._util import sharded_dict
from vfs._util.paths import basename, dirname, find_component_end, join_checked
from vfs._util.sharded_dict import ShardableDict


@final
class TrieNode[V]:
    """The `value` at one path, or None, and the `children` of that path by name.

    Only the trie that holds `owner_token` modifies the node in place. Other tries copy it first.
    """

    def __init__(
        self, owner_token: object, value: V | None, children: ShardableDict[TrieNode[V]]
    ) -> None:
        self.owner_token: Final = owner_token
        self.value = value
        self.children = children


_EMPTY_NODE: Final[TrieNode[Any]] = TrieNode(object(), None, {})


@final
class PathTrie[V]:
    """A mapping from normalized relative paths to values, with the nodes below `root` if given."""

    def __init__(self, root: TrieNode[V] | None = None) -> None:
        self._owner_token: object = None  # None until this trie has a node of its own.
        self._root: TrieNode[V] = _EMPTY_NODE if root is None else root

    def fork(self) -> PathTrie[V]:
        """Return an independent trie with the same values, in constant time."""
        self._owner_token = None
        return PathTrie(self._root)

    def is_empty(self) -> bool:
        """Return whether the root has neither a value nor a child."""
        return self._root.value is None and len(self._root.children) == 0

    def find_node(self, path: str, stop_at_value: bool = False) -> TrieNode[V] | None:
        """Return the node at `path`, or None if there is none.

        With `stop_at_value`, return the first ancestor that has a value instead, if there is one.
        """
        node = self._root
        length: i64 = len(path)
        start: i64 = 0
        while start < length and not (stop_at_value and node.value is not None):
            if len(node.children) == 0:
                return None
            end = find_component_end(path, start)
            child = sharded_dict.get_item(node.children, path[start:end])
            if child is None:
                return None
            node = child
            start = end + 1
        return node

    def get(self, path: str) -> V | None:
        """Return the value at `path`, or None if there is none."""
        node = self.find_node(path)
        return None if node is None else node.value

    def has_prefix_of(self, path: str) -> bool:
        """Return whether `path` or one of its ancestors has a value."""
        node = self.find_node(path, True)
        return node is not None and node.value is not None

    def to_dict(self, root: str = "") -> dict[str, V]:
        """Return the values at and below `root`, keyed by their full paths."""
        values: dict[str, V] = {}
        root_node = self.find_node(root)
        stack = [] if root_node is None else [(root, root_node)]
        while stack:
            path, node = stack.pop()
            if node.value is not None:
                values[path] = node.value
            stack += [(join_checked(path, name), child) for name, child in node.children.items()]
        return values

    def diff_paths(self, other: PathTrie[V]) -> list[str]:
        """Return the paths whose values differ in `other`. Shared subtrees are skipped."""
        paths: list[str] = []
        empty: TrieNode[V] = _EMPTY_NODE
        stack = [("", self._root, other._root)]
        while stack:
            path, node, other_node = stack.pop()
            if node.value != other_node.value:
                paths.append(path)
            if node is not other_node:
                for name in sharded_dict.diff_keys(node.children, other_node.children):
                    pair = node.children.get(name) or empty, other_node.children.get(name) or empty
                    stack.append((join_checked(path, name), pair[0], pair[1]))
        return paths

    def set(self, path: str, value: V | None) -> None:
        """Store `value` at `path`, or clear it if `value` is None. Descendants are unchanged."""
        node = self._get_writable_node(path)
        node.value = value
        if value is None and not node.children:
            self.pop_subtree(path)

    def pop_subtree(self, path: str) -> TrieNode[V] | None:
        """Remove the subtree at `path` and return its root node, or None if there is none."""
        node = self.find_node(path)
        if node is not None:
            parent = self._get_writable_node(dirname(path))
            sharded_dict.delete_item(parent.children, basename(path))
        return node

    def set_subtree(self, path: str, node: TrieNode[V] | None) -> None:
        """Replace the subtree at `path` with `node`, a result of `pop_subtree`."""
        if node is None:
            self.pop_subtree(path)
        else:
            parent = self._get_writable_node(dirname(path))
            sharded_dict.set_item(parent.children, basename(path), node)

    def _get_writable_node(self, path: str) -> TrieNode[V]:
        """Return the node at `path`, after creating or copying it and its ancestors as needed."""
        if self._owner_token is None:
            self._owner_token = object()
        node = self._root = self._copy_if_shared(self._root)
        if path:
            for name in path.split("/"):
                child = sharded_dict.get_item(node.children, name)
                if child is None or child.owner_token is not self._owner_token:
                    child = self._copy_if_shared(child)
                    sharded_dict.set_item(node.children, name, child)
                node = child
        return node

    def _copy_if_shared(self, node: TrieNode[V] | None) -> TrieNode[V]:
        """Return `node` if this trie owns it, otherwise an owned copy, which is empty for None."""
        if node is None:
            return TrieNode(self._owner_token, None, {})
        if node.owner_token is self._owner_token:
            return node
        node.children = sharded_dict.shard_if_large(node.children)
        return TrieNode(self._owner_token, node.value, node.children.copy())


def build_path_set(paths: Iterable[str]) -> PathTrie[bool]:
    """Return a trie that has the value True at each of `paths`."""
    trie = PathTrie[bool]()
    for path in paths:
        trie.set(path, True)
    return trie
