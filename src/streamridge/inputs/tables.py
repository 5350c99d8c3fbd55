"""One view of any rows and columns, and its forms for arrays and for dicts of columns."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from streamridge.errors import InputError
from streamridge.inputs.series import Distinct, objects
from streamridge.inputs.tensors import is_on_device, on_host
from streamridge.inputs.vectors import NUMBER, Vector, as_numbers, distinct_in, first_text, is_null
from streamridge.kernels.columns import Integers, is_readable
from streamridge.kernels.reading.objects import converted

Key = str | int
"""A column's name, or its position in a table that has no names."""

_CONVERTED_CELLS = 1 << 19
_DEVICE_CELLS = 1 << 25  # each piece waits for its device, which must have enough to do meanwhile
_DIMENSIONS, _DTYPE = attrgetter("ndim"), attrgetter("dtype")


class Table:
    """It is no ABC, since asking one for its instances would take a good part of a small update."""

    length: int
    width: int
    names: list[str] | None = None
    is_named = False
    is_ordered = True
    """Whether the order of its columns means anything."""
    tensor: Any = None
    """The array of another library that it stands for, on whatever device that lies."""

    @abstractmethod
    def array(self, key: Key) -> Vector:
        """One column as it came. One of equally long vectors may be a matrix."""

    def slice(self, start: int, stop: int) -> "Table":
        """Some of its rows. A view of other tables needs none, as it is made of pieces that are already cut."""
        raise NotImplementedError

    def column(self, key: Key) -> Vector:
        """One column, with a value for each row."""
        array = self.array(key)
        return array if array.ndim == 1 else objects(array.tolist())

    def head(self, key: Key, rows: int) -> Vector:
        return self.array(key)[:rows]

    def numbers(self, keys: Sequence[Key]) -> list[Vector]:
        """These columns, as vectors and matrices that kernels can read."""
        return [as_numbers(self.column(key), f"column {key!r}") for key in keys]

    def distinct(self, key: Key) -> Distinct:
        return distinct_in(self.column(key))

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

    def has(self, name: str) -> bool:
        return name in (self.names or ())

    def has_just(self, names: Sequence[Key]) -> bool:
        """Whether it is known at a glance to have these columns and no others."""
        return self.names == list(names)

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
    def __init__(self, values: Vector) -> None:
        self.values = values
        self.length, self.width = values.shape

    def array(self, key: Key) -> Vector:
        return self.values[:, int(key)]

    def slice(self, start: int, stop: int) -> Table:
        return Matrix(self.values[start:stop])

    def text_in(self, keys: Sequence[Key]) -> tuple[Key, object] | None:
        return None if self.values.dtype.kind in "biuf" else super().text_in(keys)

    def numbers(self, keys: Sequence[Key]) -> list[Vector]:
        is_whole = len(keys) == self.width and (type(keys) is range or list(keys) == list(range(self.width)))
        return [as_numbers(self.values, "the array")] if is_whole else super().numbers(keys)

    def cuts(self) -> list[int]:
        is_in_place = type(self.values) is np.ndarray and is_readable(self.values.dtype)
        return [self.length] if is_in_place else self._cuts_for_copying()

    def _cuts_for_copying(self, cells: int = _CONVERTED_CELLS) -> list[int]:
        rows = max(1024, cells // max(1, self.width))
        return [*range(rows, self.length, rows), self.length]


class TensorMatrix(Matrix):
    """It comes to the host only when its values are asked for, and then a piece at a time."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor
        self.length, self.width = map(int, tensor.shape)

    @cached_property
    def values(self) -> Vector:  # type: ignore[override]
        return on_host(self.tensor)

    def slice(self, start: int, stop: int) -> Table:
        return TensorMatrix(self.tensor[start : min(stop, self.length), ...])

    def text_in(self, keys: Sequence[Key]) -> None:
        return None

    def cuts(self) -> list[int]:
        if is_on_device(self.tensor):
            return self._cuts_for_copying(_DEVICE_CELLS)
        pieces = self._cuts_for_copying()
        if len(pieces) == 1:
            return pieces
        first, again = (on_host(self.tensor[:1, ...]) for _ in range(2))
        is_in_place = np.shares_memory(first, again) and is_readable(first.dtype)
        return [self.length] if is_in_place else pieces


class Columns(Table):
    """A dict of lists and arrays. A matrix holds a vector in each row."""

    is_named = True

    def __init__(self, columns: dict[str, Any], what: str) -> None:
        self.columns, self.names, self.width = columns, list(columns), len(columns)
        try:
            (self.length,) = set(map(len, columns.values())) or (0,)
        except (TypeError, ValueError):  # one has no axis, or they differ
            shapes = {self.array(name).shape: name for name in columns}
            found = ", ".join(f"{name!r} has shape {shape}" for shape, name in shapes.items())
            raise InputError(
                f"in {what}, {found}; expected columns of one length. For one record, use update_one or predict_one"
            ) from None

    def array(self, key: Key) -> Vector:
        """A list keeps its own values, of which NumPy would make tuples rows, and mixed ones all of one type."""
        column = self.columns[str(key)]
        return objects(column) if type(column) is list else column

    def numbers(self, keys: Sequence[Key]) -> list[Vector]:
        columns = list(map(self.columns.__getitem__, keys))  # type: ignore[arg-type]
        kinds = set(map(type, columns))
        if kinds == {list}:
            return [converted(list(chain.from_iterable(columns)), NUMBER).reshape(len(keys), self.length).T]
        is_plain = kinds == {np.ndarray} and set(map(_DIMENSIONS, columns)) == {1}
        return columns if is_plain and all(map(is_readable, set(map(_DTYPE, columns)))) else super().numbers(keys)

    def struct(self, key: Key) -> Table | None:
        column = self.array(key)
        return Columns({name: column[name] for name in column.dtype.names}, str(key)) if column.dtype.names else None

    def slice(self, start: int, stop: int) -> Table:
        return Columns({name: column[start:stop] for name, column in self.columns.items()}, "the slice")
