"""A cache that threads can share."""

import threading
from collections.abc import Callable, Hashable

from cachetools import LRUCache


class Recent[T]:
    """The values last used, up to a total `size` of `capacity`."""

    def __init__(self, capacity: int, size: Callable[[T], int] = lambda _: 1) -> None:
        self._values, self._lock = LRUCache[Hashable, T](capacity, size), threading.Lock()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            return self._values.get(key)

    def put(self, key: Hashable, value: T) -> T:
        """Keep `value`, unless it is larger than the whole cache, and hand it back."""
        with self._lock:
            if self._values.getsizeof(value) <= self._values.maxsize:
                self._values[key] = value
        return value

    def clear(self) -> None:
        with self._lock:
            self._values.clear()
