"""Hypothesis strategies for edge-case paths, trees with symlinks, mount tables and seed maps.

They draw from a small set of names, so that paths, symlinks and mount points often collide.
"""

import posixpath
from typing import Final

from hypothesis import strategies as st

from vfs.testing.trees import DIR, Modes, Symlink, Tree, TreeEntry

_SIMPLE_NAMES: Final = ["a", "b", "c", "ab"]
_EDGE_CASE_NAMES: Final = [
    *(".a", "...", "a b", "A", "é", "e\u0301", "\udcff", "a\\b", "a\n", "-"),
    "n" * 255,
]
NAMES: Final = _SIMPLE_NAMES * 12 + _EDGE_CASE_NAMES
_SEED_NAMES: Final = [
    *("a", "b", "a.txt", "A-1_", "...", ".gitignore", ".git", ".GIT", "Node_Modules"),
    *(".eigenpal", ".eigenpal-resources", "eigenpal_modules", ".", "..", "", "a b", "é", "a\\b"),
    "n" * 255,
]


def names() -> st.SearchStrategy[str]:
    """Return a strategy for valid path components.

    Most are simple. The others contain dots, whitespace or accents, are not valid UTF-8, or are
    255 bytes long.
    """
    return st.sampled_from(NAMES)


def clean_paths(max_depth: int = 3) -> st.SearchStrategy[str]:
    """Return a strategy for normalized relative paths of 1 to `max_depth` components."""
    return st.lists(names(), min_size=1, max_size=max_depth).map("/".join)


def paths() -> st.SearchStrategy[str]:
    """Return a strategy for absolute and relative paths with `.`, `..` and redundant slashes."""
    component = st.one_of(names(), names(), st.sampled_from(["..", "..", ".", ""]))
    component_lists = st.lists(component, min_size=1, max_size=5)
    return component_lists.map(lambda components: "/".join(components) or "/")


def link_texts() -> st.SearchStrategy[str]:
    """Return a strategy for relative symlink targets, which may dangle, loop or escape the root."""
    return st.one_of(clean_paths(2), paths().map(lambda path: path.lstrip("/") or "."))


def contents() -> st.SearchStrategy[bytes]:
    """Return a strategy for file contents: short, or long enough to span a backend's blocks."""
    long_contents = st.builds(
        bytes.__mul__, st.binary(min_size=3, max_size=3), st.sampled_from([400, 30000])
    )
    return st.one_of(st.binary(max_size=6), st.sampled_from([b"", b"one\ntwo\r\n"]), long_contents)


def modes() -> st.SearchStrategy[int]:
    """Return a strategy for permission bits, in which each owner bit is sometimes unset."""
    return st.sampled_from([0o755, 0o644, 0o700, 0o777, 0o555, 0o444, 0o311, 0o200, 0o100, 0o000])


@st.composite
def trees(draw: st.DrawFn, *, links: bool = True, max_size: int = 12) -> dict[str, TreeEntry]:
    """Return a strategy for trees of up to `max_size` entries, with parents before children.

    The entries are files, directories and, if `links` is True, relative symlinks.
    """
    entry_strategies: list[st.SearchStrategy[TreeEntry]] = [contents(), st.just(DIR)]
    if links:
        entry_strategies.append(link_texts().map(Symlink))
    tree: dict[str, TreeEntry] = {}
    for _ in range(draw(st.integers(0, max_size))):
        directories = ["", *(path for path, entry in tree.items() if entry == DIR)]
        path = posixpath.join(draw(st.sampled_from(directories)), draw(names()))
        tree.setdefault(path, draw(st.one_of(entry_strategies)))
    return tree


def modes_of(tree: Tree) -> st.SearchStrategy[Modes]:
    """Return a strategy for the modes of some entries of `tree`.

    Every entry stays readable, which an overlay requires of a lower on the host.
    """
    mode_strategies = {
        path: st.sampled_from([0o555, 0o700] if entry == DIR else [0o444, 0o755, 0o600])
        for path, entry in tree.items()
        if not isinstance(entry, Symlink)
    }
    return st.fixed_dictionaries({}, optional=mode_strategies)


def mount_tables() -> st.SearchStrategy[list[str]]:
    """Return a strategy for lists of distinct mount points.

    They may be nested, include `/`, or be string prefixes of one another.
    """
    mount_point = st.lists(names(), max_size=3).map(lambda components: "/" + "/".join(components))
    return st.lists(mount_point, min_size=1, max_size=6, unique=True)


def seed_paths() -> st.SearchStrategy[str]:
    """Return a strategy for valid and invalid paths of seed files."""
    component = st.sampled_from(_SEED_NAMES[:4] * 8 + _SEED_NAMES)
    return st.one_of(st.lists(component, min_size=1, max_size=3).map("/".join), st.text(max_size=4))


def seed_maps() -> st.SearchStrategy[dict[str, str]]:
    """Return a strategy for the files of `vfs.seed`, some at or over its entry and byte limits."""
    large_text = st.integers(2**17 - 8, 2**17 + 2).map("é".__mul__)
    text = st.one_of(st.text(max_size=3), st.text(max_size=3), large_text)
    large_map = st.integers(99, 101).map(lambda count: {f"f{index}": "" for index in range(count)})
    return st.one_of(*[st.dictionaries(seed_paths(), text, max_size=4)] * 4, large_map)
