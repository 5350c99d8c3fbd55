"""A list of what a change has overwritten, from which it can be undone."""

from collections.abc import Callable, Iterable, Mapping
from operator import setitem
from typing import Any

import numpy as np


def _discard(mapping: dict[Any, Any], keys: Iterable[Any]) -> None:
    for key in keys:
        mapping.pop(key, None)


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
        is_view = isinstance(old, np.ndarray) and not isinstance(index, np.ndarray)
        self._entries.append((setitem, (container, index, old.copy() if is_view else old)))

    def keep_rows(self, array: np.ndarray, rows: np.ndarray) -> None:
        """Note some rows of an array, which may repeat. NumPy copies a slice several times as fast as a list."""
        index: Any = slice(None)
        if len(rows) == 1:
            index = slice(row := rows.item(), row + 1 or None)
        elif len(rows) < len(array):
            index = rows.copy()
        self._entries.append((setitem, (array, index, array[index].copy())))

    def insert(self, mapping: dict[Any, Any], new: Mapping[Any, Any]) -> None:
        """Add entries whose keys the mapping lacks."""
        self._entries.append((_discard, (mapping, list(new))))
        mapping.update(new)

    def undo(self) -> None:
        """It may be run again, if it was itself interrupted."""
        for restore, arguments in reversed(self._entries):
            restore(*arguments)
