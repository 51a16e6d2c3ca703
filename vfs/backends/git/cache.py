"""A bounded cache that retains the most recently inserted values."""

from typing import Final, final


@final
class GenerationalCache[K, V]:
    """A cache of two generations, whose total weight is about `max_weight` at most.

    The old generation is evicted when the new one exceeds half of `max_weight`. The cache has no
    lock: at worst, a race loses a value or miscounts its weight.
    """

    def __init__(self, max_weight: int) -> None:
        self._max_generation_weight: Final = max_weight // 2
        self._new_weight = 0
        self._new_generation: dict[K, V] = {}
        self._old_generation: dict[K, V] = {}

    def get(self, key: K) -> V | None:
        """Return the value for `key`, or None if it is not cached."""
        value = self._new_generation.get(key)
        return self._old_generation.get(key) if value is None else value

    def put(self, key: K, value: V, weight: int) -> None:
        """Cache `value` under `key`. An oversized `weight` fills a generation by itself."""
        self._new_weight += weight
        if self._new_weight > self._max_generation_weight:
            self._old_generation, self._new_generation = self._new_generation, {}
            self._new_weight = weight
        self._new_generation[key] = value

    def clear(self) -> None:
        """Evict every value."""
        self._old_generation, self._new_generation, self._new_weight = {}, {}, 0
