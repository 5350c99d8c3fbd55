"""One view of any rows and columns, and its forms for arrays and for dicts of columns."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from streamridge.errors import InputError
from streamridge.inputs.labels import Labels, as_labels
from streamridge.inputs.vectors import Vector, as_numbers, first_text, is_null
from streamridge.kernels.columns import Integers, is_readable

Key = str | int
"""A column's name, or its position in a table that has no names."""

_CONVERTED_CELLS = 1 << 19


class Table(ABC):
    length: int
    width: int
    names: list[str] | None = None
    is_named = False
    is_ordered = True
    """Whether the order of its columns means anything."""

    @abstractmethod
    def column(self, key: Key) -> Vector:
        """One column as it came."""

    @abstractmethod
    def slice(self, start: int, stop: int) -> "Table": ...

    def numbers(self, keys: Sequence[Key]) -> list[Vector]:
        """These columns, as blocks that kernels can read."""
        return [as_numbers(self.column(key), f"column {key!r}") for key in keys]

    def labels(self, key: Key) -> Labels:
        return as_labels(self.column(key))

    def nulls(self, key: Key, rows: Integers) -> Vector:
        """Whether each of these rows is null in this column."""
        return np.fromiter(map(is_null, self.column(key)[rows].tolist()), bool, len(rows))

    def struct(self, key: Key) -> "Table | None":
        """The fields of a column whose type has any."""
        return None

    def cuts(self) -> list[int]:
        """Where to cut the rows, the end included, so that no piece needs a large copy."""
        return [self.length]

    def is_blank(self) -> bool:
        """Whether it has no columns."""
        return self.width == 0

    def lacks(self, names: Sequence[str]) -> list[str]:
        present = set(self.names or ())
        return [name for name in names if name not in present]

    def usual_names(self) -> list[str] | None:
        return self.names

    def names_to_adopt(self) -> list[str] | None:
        """Names for columns known by position so far."""
        return self.names if self.is_ordered else None

    def text_in(self, keys: Sequence[Key]) -> tuple[Key, object] | None:
        """The first of these columns that holds words or nested records, and no numbers, with an example."""
        return next(((key, text) for key in keys if (text := first_text(self.column(key))) is not None), None)


class Matrix(Table):
    def __init__(self, array: Vector) -> None:
        self.array = array
        self.length, self.width = array.shape

    def column(self, key: Key) -> Vector:
        return self.array[:, int(key)]

    def slice(self, start: int, stop: int) -> Table:
        return Matrix(self.array[start:stop])

    def text_in(self, keys: Sequence[Key]) -> tuple[Key, object] | None:
        return None if self.array.dtype.kind in "biuf" else super().text_in(keys)

    def numbers(self, keys: Sequence[Key]) -> list[Vector]:
        return [as_numbers(self.array, "the array")] if len(keys) == self.width else super().numbers(keys)

    def cuts(self) -> list[int]:
        if type(self.array) is np.ndarray and is_readable(self.array.dtype):
            return [self.length]
        rows = max(1024, _CONVERTED_CELLS // max(1, self.width))
        return [*range(rows, self.length, rows), self.length]


class Columns(Table):
    is_named = True

    def __init__(self, columns: dict[str, Vector], what: str) -> None:
        shapes = {column.shape: name for name, column in columns.items()}
        if len(shapes) > 1 or any(len(shape) != 1 for shape in shapes):
            found = ", ".join(f"{name!r} has shape {shape}" for shape, name in shapes.items())
            raise InputError(
                f"in {what}, {found}; expected columns of one length. For one record, use update_one or predict_one"
            )
        self.columns, self.names, self.width = columns, list(columns), len(columns)
        self.length = next(iter(shapes), (0,))[0]

    def column(self, key: Key) -> Vector:
        return self.columns[str(key)]

    def struct(self, key: Key) -> Table | None:
        column = self.column(key)
        return Columns({name: column[name] for name in column.dtype.names}, str(key)) if column.dtype.names else None

    def slice(self, start: int, stop: int) -> Table:
        return Columns({name: column[start:stop] for name, column in self.columns.items()}, "the slice")
