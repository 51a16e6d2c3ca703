"""A copy-on-write dict for directory entries, so that a write after a fork copies few of them.

Entries stay in a plain dict, which is fastest, until a fork must copy more than
`_MAX_UNSHARDED_SIZE` of them.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Final, final

from mypy_extensions import i64

_MAX_UNSHARDED_SIZE: Final = 1024
_SHARD_COUNT: Final = 256


@final
class ShardedDict[V]:
    """A dict of `size` items that are distributed over `shards` by the hash of their keys.

    A copy shares each shard until it writes to it. The original must not be modified after `copy`.
    """

    def __init__(self, shards: list[dict[str, V]], size: i64) -> None:
        self.shards: Final = shards
        self._size = size
        self._owned_indexes: Final[set[int]] = set()

    def copy(self) -> ShardedDict[V]:
        """Return a copy that shares every shard with this dict."""
        return ShardedDict(self.shards.copy(), self._size)

    def get(self, key: str) -> V | None:
        """Return the value for `key`, or None if there is none."""
        return self.shards[_get_shard_index(key)].get(key)

    def items(self) -> Iterator[tuple[str, V]]:
        """Return an iterator over the key-value pairs, in arbitrary order."""
        return chain.from_iterable([shard.items() for shard in self.shards])

    def values(self) -> Iterator[V]:
        """Return an iterator over the values, in arbitrary order."""
        return chain.from_iterable([shard.values() for shard in self.shards])

    def __getitem__(self, key: str) -> V:
        return self.shards[_get_shard_index(key)][key]

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self.shards)

    def __len__(self) -> int:
        return self._size

    def set_item(self, key: str, value: V) -> None:
        """Store `value` under `key`."""
        shard = self._get_writable_shard(key)
        self._size -= len(shard)
        shard[key] = value
        self._size += len(shard)

    def delete_item(self, key: str) -> None:
        """Remove `key`. Raise `KeyError` if it is missing."""
        del self._get_writable_shard(key)[key]
        self._size -= 1

    def _get_writable_shard(self, key: str) -> dict[str, V]:
        """Return the shard for `key`, after copying it if it may be shared."""
        index = _get_shard_index(key)
        if index not in self._owned_indexes:
            self.shards[index] = self.shards[index].copy()
            self._owned_indexes.add(index)
        return self.shards[index]


type ShardableDict[V] = dict[str, V] | ShardedDict[V]


# These functions branch on the type so that mypyc emits direct calls for a plain dict.


def get_item[V](items: ShardableDict[V], key: str) -> V | None:
    """Return the value for `key` in `items`, or None if there is none."""
    return items.get(key) if isinstance(items, ShardedDict) else items.get(key)  # noqa: RUF034


def set_item[V](items: ShardableDict[V], key: str, value: V) -> None:
    """Store `value` under `key` in `items`."""
    if isinstance(items, ShardedDict):
        items.set_item(key, value)
    else:
        items[key] = value


def delete_item[V](items: ShardableDict[V], key: str) -> None:
    """Remove `key` from `items`. Raise `KeyError` if it is missing."""
    if isinstance(items, ShardedDict):
        items.delete_item(key)
    else:
        del items[key]


def shard_if_large[V](items: ShardableDict[V]) -> ShardableDict[V]:
    """Return `items` as a `ShardedDict` if it is too large to copy cheaply, otherwise unchanged.

    The caller should replace `items` with the result, so that the next fork does not shard again.
    """
    if isinstance(items, ShardedDict) or len(items) <= _MAX_UNSHARDED_SIZE:
        return items
    shards: list[dict[str, V]] = [{} for _ in range(_SHARD_COUNT)]
    for key, value in items.items():
        shards[_get_shard_index(key)][key] = value
    return ShardedDict(shards, len(items))


def diff_keys[V](first: ShardableDict[V], second: ShardableDict[V]) -> set[str]:
    """Return the keys that are in only one of `first` and `second`, or have unequal values.

    Shards that the two share are skipped.
    """
    if isinstance(first, ShardedDict) and isinstance(second, ShardedDict):
        pairs = list(zip(first.shards, second.shards, strict=True))
    else:
        pairs = [(dict(first.items()), dict(second.items()))]
    return {key for a, b in pairs if a is not b for key, _ in a.items() ^ b.items()}


def _get_shard_index(key: str) -> int:
    """Return the index of the shard that stores `key`."""
    return hash(key) & (_SHARD_COUNT - 1)
