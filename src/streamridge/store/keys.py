"""The number of each key, by which the ledger and the store know it."""

from itertools import count, filterfalse
from typing import Any

import numpy as np

from streamridge.inputs.labels import Label
from streamridge.kernels.admitting.ledger import POOL
from streamridge.kernels.columns import Integers
from streamridge.store.journal import Journal

NOBODY = POOL + 1
"""The number of every key that the model lacks. It never has rows of its own."""
FIRST_KEY = NOBODY + 1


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

    def add(self, labels: list[Label], journal: Journal) -> bool:
        """Number those that are new, and return whether any is."""
        new = list(dict.fromkeys(filterfalse(self.numbers.__contains__, labels)))
        if not new:
            return False
        if self._free:
            new = self._reuse_numbers(new, journal)
        end = len(self.labels)
        journal.keep(self.labels, slice(end, None))
        self.labels += new
        journal.insert(self.numbers, dict(zip(new, count(end))))
        return True

    def _reuse_numbers(self, new: list[Label], journal: Journal) -> list[Label]:
        """Give the first of these the numbers of dropped keys, and return the rest."""
        reused = slice(max(0, len(self._free) - len(new)), None)
        numbers = self._free[reused]
        journal.keep(self._free, reused)
        del self._free[reused]
        for number, label in zip(numbers, new, strict=False):
            journal.keep(self.labels, number)
            self.labels[number] = label
        journal.insert(self.numbers, dict(zip(new, numbers, strict=False)))
        return new[len(numbers) :]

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
