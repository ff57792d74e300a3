"""A cache that is read at the speed of a dict."""

import random
from typing import Any, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Bounded(dict[Key, Value]):
    """Once it is full, each new entry displaces one at random.

    To drop the oldest would be a cliff: a loop over one key too many would then miss every time.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity, self._random = capacity, random.Random(0).random
        self._keys: list[Any] = []

    def add(self, key: Key, value: Value) -> Value:
        self[key], keys = value, self._keys
        if len(keys) < self._capacity:
            keys.append(key)
        else:
            place = int(self._random() * self._capacity)
            displaced, keys[place] = keys[place], key
            self.pop(displaced, None)
        return value
