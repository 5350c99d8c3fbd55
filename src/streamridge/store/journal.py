"""A list of what a change has overwritten, from which it can be undone."""

from collections.abc import Callable, Iterable, Mapping
from operator import setitem
from typing import Any

import numpy as np


def _discard(mapping: dict[Any, Any], keys: Iterable[Any]) -> None:
    for key in keys:
        mapping.pop(key, None)


def _write_back(array: np.ndarray, index: Any, old: bytes) -> None:
    array[index] = np.frombuffer(old, array.dtype).reshape(array[index].shape)


class Journal:
    """Each method notes the old value first, so an interrupt at any point leaves all that `undo` needs."""

    def __init__(self) -> None:
        self._entries: list[tuple[Callable[..., None], tuple[Any, ...]]] = []

    def set(self, owner: object, **attributes: Any) -> None:
        for name, value in attributes.items():
            self._entries.append((setattr, (owner, name, getattr(owner, name))))
            setattr(owner, name, value)

    def keep(self, container: Any, index: Any) -> None:
        """Note `container[index]`, which the caller is about to change."""
        old = container[index]
        if type(old) is np.ndarray and type(index) is not np.ndarray:  # a view, whose bytes are quickest to copy
            self._entries.append((_write_back, (container, index, old.tobytes())))
        else:
            self._entries.append((setitem, (container, index, old)))

    def keep_rows(self, array: np.ndarray, rows: np.ndarray) -> None:
        """Note some rows of an array, which may repeat. NumPy copies a slice several times as fast as a list."""
        if len(rows) == 1:
            self.keep(array, slice(row := rows.item(), row + 1 or None))
        else:
            self.keep(array, rows.copy() if len(rows) < len(array) else slice(None))

    def insert(self, mapping: dict[Any, Any], new: Mapping[Any, Any]) -> None:
        """Add entries whose keys the mapping lacks."""
        self._entries.append((_discard, (mapping, list(new))))
        mapping.update(new)

    def undo(self) -> None:
        """It may be run again, if it was itself interrupted."""
        for restore, arguments in reversed(self._entries):
            restore(*arguments)
