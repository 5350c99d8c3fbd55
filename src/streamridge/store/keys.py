"""The number of each key, by which the ledger and the store know it."""

from itertools import filterfalse, repeat
from typing import Any

import numpy as np

from streamridge.inputs.labels import Label, as_label
from streamridge.kernels.admitting.ledger import POOL
from streamridge.kernels.columns import Integers
from streamridge.store.journal import Journal

NOBODY = POOL + 1
"""The number of every key that the model lacks. It never has rows of its own."""
FIRST_KEY = NOBODY + 1

_PLAIN_TYPES = frozenset({str, int})
_FEW_KEYS = 4096
_FEW_OTHER_KEYS = 256  # such as tuples and dates, of which a longer batch converts only the distinct ones


class Keys:
    """Adding and dropping a key take constant time: a dropped key's number goes to the next new one."""

    def __init__(self) -> None:
        self.numbers: dict[Label, int] = {}
        self.labels: list[Label | None] = [None] * FIRST_KEY
        """By number."""
        self._free: list[int] = []

    def __deepcopy__(self, memo: dict[int, Any]) -> "Keys":
        copy = Keys()
        for name, container in vars(self).items():  # labels never change, so they need no copies
            memo[id(container)] = vars(copy)[name] = container.copy()
        return copy

    def listed(self) -> list[Label]:
        """In the order of their numbers."""
        return [label for label in self.labels if label is not None]

    def used_numbers(self) -> Integers:
        return np.sort(np.fromiter(self.numbers.values(), np.int64, len(self.numbers)))

    def look_up(self, keys: Any, one_key: bool, unknown: int | None = None) -> Any:
        """The number of one key, or a list of those of a few plain keys. For anything else, None."""
        if one_key or type(keys) in _PLAIN_TYPES:
            label = keys if type(keys) in _PLAIN_TYPES else as_label(keys)
            return None if label is None else self.numbers.get(label, unknown)
        if type(keys) is np.ndarray and keys.ndim == 1 and len(keys) <= _FEW_KEYS and keys.dtype.kind in "iuUO":
            keys = keys.tolist()
        if type(keys) is not list or len(keys) > _FEW_KEYS:
            return None
        if not _PLAIN_TYPES.issuperset(map(type, keys)):
            keys = list(map(as_label, keys)) if len(keys) <= _FEW_OTHER_KEYS else [None]
            if None in keys:
                return None
        return list(map(self.numbers.get, keys, repeat(unknown)))

    def add(self, labels: list[Label], journal: Journal) -> bool:
        """Number those that are new, and return whether any is."""
        new = list(dict.fromkeys(filterfalse(self.numbers.__contains__, labels)))
        if not new:
            return False
        reused, end = slice(max(0, len(self._free) - len(new)), None), slice(len(self.labels), None)
        numbers = self._free[reused]
        journal.keep(self._free, reused)
        del self._free[reused]
        for number, label in zip(numbers, new, strict=False):
            journal.keep(self.labels, number)
            self.labels[number] = label
        journal.keep(self.labels, end)
        self.labels += new[len(numbers) :]
        journal.insert(self.numbers, dict(zip(new, [*numbers, *range(end.start, len(self.labels))], strict=True)))
        return True

    def remove(self, labels: set[Label | None], journal: Journal) -> Integers:
        """Returns the numbers that those among these had."""
        known = [label for label in labels if label is not None and label in self.numbers]
        numbers = sorted(map(self.numbers.__getitem__, known))
        for number in numbers:
            label: Any = self.labels[number]
            journal.keep(self.numbers, label)
            journal.keep(self.labels, number)
            del self.numbers[label]
            self.labels[number] = None
        journal.keep(self._free, slice(len(self._free), None))
        self._free += numbers
        return np.array(numbers, np.int64)
