"""One view of arrays, sparse matrices, frames, dicts of columns and lists of records."""

import struct
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, starmap
from operator import itemgetter
from typing import Any

import numpy as np

from streamridge.errors import InputError
from streamridge.inputs.vectors import Vector, as_array, as_numbers, first_text, from_series, objects, shown
from streamridge.kernels.columns import is_readable

Key = str | int
"""A column's name, or its position in a table that has no names."""

_CONVERTED_CELLS = 1 << 19
_FRAME_PIECE_ROWS = 1 << 16


class Absent:
    """Stands for the value of a key that a record lacks."""

    def __repr__(self) -> str:
        return "absent"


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

    def cuts(self) -> list[int]:
        """Where to cut the rows, the end included, so that no piece needs a large copy."""
        return [self.length]

    def lacks(self, names: Sequence[str]) -> list[str]:
        present = set(self.names or ())
        return [name for name in names if name not in present]

    def usual_names(self) -> list[str] | None:
        return self.names

    def names_to_adopt(self) -> list[str] | None:
        """Names for columns known by position so far."""
        return self.names if self.is_ordered else None

    def text_in(self, keys: Sequence[Key]) -> tuple[Key, str] | None:
        """The first of these columns that holds words and no numbers, with an example."""
        return next(((key, text) for key in keys if (text := first_text(self.column(key))) is not None), None)


class Matrix(Table):
    def __init__(self, array: Vector) -> None:
        self.array = array
        self.length, self.width = array.shape

    def column(self, key: Key) -> Vector:
        return self.array[:, int(key)]

    def slice(self, start: int, stop: int) -> Table:
        return Matrix(self.array[start:stop])

    def text_in(self, keys: Sequence[Key]) -> tuple[Key, str] | None:
        return None if self.array.dtype.kind in "biuf" else super().text_in(keys)

    def numbers(self, keys: Sequence[Key]) -> list[Vector]:
        return [as_numbers(self.array, "the array")] if len(keys) == self.width else super().numbers(keys)

    def cuts(self) -> list[int]:
        if type(self.array) is np.ndarray and is_readable(self.array.dtype):
            return [self.length]
        rows = max(1024, _CONVERTED_CELLS // max(1, self.width))
        return [*range(rows, self.length, rows), self.length]


class Sparse(Table):
    """Compressed rows, with indices in range and rising."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix
        self.length, self.width = matrix.shape

    @classmethod
    def read(cls, given: Any) -> "Sparse":
        from scipy.sparse import csr_array

        if given.ndim != 2:
            raise InputError(f"the sparse array has shape {given.shape}; expected (rows, columns)")
        if given.format != "csr":
            given = (given.astype(np.float64) if given.dtype.kind in "biuf" else given).tocsr()
        values = as_numbers(given.data, "the sparse matrix")
        indices = map(np.ascontiguousarray, (given.indices, given.indptr))
        try:  # a new object, since SciPy trusts a flag that editing the arrays leaves stale
            matrix = csr_array((values, *indices), shape=given.shape)
            matrix.check_format(full_check=True)
        except ValueError as error:
            raise InputError(f"the sparse matrix is malformed ({error}); expected valid compressed rows") from error
        if not matrix.has_canonical_format:
            matrix = matrix.astype(np.float64)
            matrix.sum_duplicates()
        return cls(matrix)

    def column(self, key: Key) -> Vector:
        raise InputError("sparse rows cannot have categorical columns; one-hot encode them, or pass a frame")

    def slice(self, start: int, stop: int) -> Table:
        return Sparse(self.matrix[start:stop])

    def text_in(self, keys: Sequence[Key]) -> None:
        return None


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

    def slice(self, start: int, stop: int) -> Table:
        return Columns({name: column[start:stop] for name, column in self.columns.items()}, "the slice")


class Frame(Table):
    """Any frame that narwhals knows. A column without nulls is read in its own buffer."""

    is_named = True

    def __init__(self, frame: Any) -> None:
        self.frame = frame
        self._read: dict[Key, Vector] = {}
        self._labels = {str(label): label for label in frame.columns}
        self.names, (self.length, self.width) = list(self._labels), frame.shape
        if len(self.names) < self.width:
            raise InputError(f"the columns {shown(frame.columns)} repeat a name once made text; expected unique names")

    def column(self, key: Key) -> Vector:
        if key not in self._read:
            self._read[key] = from_series(self.frame.get_column(self._labels[str(key)]))
        return self._read[key]

    def slice(self, start: int, stop: int) -> Table:
        return Frame(self.frame[start:stop])

    def cuts(self) -> list[int]:
        cuts = [0]
        if self.length > _FRAME_PIECE_ROWS and self.width:
            first = self.frame.get_column(self.frame.columns[0]).to_native()
            kind = type(first)
            lengths = first.chunk_lengths() if hasattr(kind, "chunk_lengths") else []
            for end in accumulate(map(len, first.chunks) if hasattr(kind, "chunks") else lengths):
                if cuts[-1] + _FRAME_PIECE_ROWS <= end < self.length:
                    cuts.append(end)
        return [*cuts[1:], self.length]


class Records(Table):
    is_named, is_ordered = True, False

    def __init__(self, records: Sequence[Any]) -> None:
        self.records, self.length = records, len(records)

    @cached_property
    def _dicts(self) -> list[dict[str, Any]]:
        items = (record.items() if hasattr(record, "items") else () for record in self.records)
        return [{str(key): value for key, value in pairs} for pairs in items]

    @cached_property
    def _key_counts(self) -> Counter[str]:
        return Counter(key for record in self._dicts for key in record)

    @property
    def names(self) -> list[str]:  # type: ignore[override]
        return list(self._key_counts)

    @property
    def width(self) -> int:  # type: ignore[override]
        return len(self._key_counts)

    def usual_names(self) -> list[str]:
        """The keys that at least half of the records have."""
        return [name for name, count in self._key_counts.items() if 2 * count >= self.length]

    def lacks(self, names: Sequence[str]) -> list[str]:
        return []  # each record that lacks a key is refused by itself

    @cached_property
    def _are_plain_dicts(self) -> bool:
        return set(map(type, self.records)) == {dict}  # a defaultdict would invent the keys it lacks

    def column(self, key: Key) -> Vector:
        if self._are_plain_dicts:
            with suppress(KeyError):
                return objects(list(map(itemgetter(key), self.records)))
        return objects([record.get(str(key), Absent()) for record in self._dicts])

    def slice(self, start: int, stop: int) -> Table:
        return Records(self.records[start:stop])

    def numbers(self, keys: Sequence[Key]) -> list[Vector]:
        if len(keys) > 1 and self._are_plain_dicts:
            with suppress(KeyError, struct.error):  # struct takes numbers alone, where NumPy would parse text
                rows = starmap(struct.Struct(f"{len(keys)}d").pack, map(itemgetter(*keys), self.records))
                return [np.frombuffer(b"".join(rows)).reshape(self.length, -1)]
        return super().numbers(keys)


def _read_frame(given: Any, what: str) -> Table | None:
    import narwhals.stable.v2 as nw

    try:
        frame = nw.from_native(given, allow_series=True, pass_through=True)
        if not isinstance(frame, nw.DataFrame | nw.LazyFrame | nw.Series) and hasattr(given, "__arrow_c_stream__"):
            frame = nw.from_arrow(given, backend="pyarrow")
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"{what} repeats a column name; expected unique names, so rename or drop one") from error
    if isinstance(frame, nw.LazyFrame):
        raise InputError(f"{what} is a lazy frame; expected rows in memory, so collect it batch by batch")
    return Frame(frame) if isinstance(frame, nw.DataFrame) else None


def table_or_vector(given: Any, what: str) -> Table | Vector:
    """A table, or else an array that is not two-dimensional."""
    if not isinstance(given, np.ndarray):
        if hasattr(type(given), "tocsr"):
            return Sparse.read(given)
        if isinstance(given, list | tuple):
            if any(isinstance(item, Mapping) for item in given[:100]):
                return Records(given)
        elif isinstance(given, Mapping):
            return Columns({str(name): as_array(column, what) for name, column in given.items()}, what)
        elif (hasattr(type(given), "columns") or hasattr(given, "__arrow_c_stream__")) and (
            frame := _read_frame(given, what)
        ):
            return frame
    array = as_array(given, what)
    if array.dtype.names:
        return Columns({name: array[name] for name in array.dtype.names}, what)
    return Matrix(array) if array.ndim == 2 else array


def read_features(given: Any) -> Table:
    table = table_or_vector(given, "X")
    if isinstance(table, Table):
        return table
    if table.ndim == 1 and all(item is None or isinstance(item, Mapping) for item in table):
        return Records(table.tolist())  # an empty poll, or one of tombstones, among others
    came = f"has shape {table.shape}" if table.ndim else f"is a {type(given).__name__}"
    raise InputError(
        f"X {came}; expected rows and columns (a 2-D array, a frame, a sparse matrix or a list of dicts). "
        "For one row use update_one or predict_one, and for one feature X.reshape(-1, 1)"
    )


def row_picker(names: Sequence[str]) -> Callable[[dict[str, Any]], Vector | None] | None:
    """A quick way to read these keys of a dict as an array; it gives None unless all are there and are numbers."""
    if len(names) < 2:  # itemgetter would not give a tuple
        return None
    pick, write = itemgetter(*names), struct.Struct(f"{len(names)}d").pack

    def read(record: dict[str, Any]) -> Vector | None:
        try:
            return np.frombuffer(write(*pick(record)))
        except (KeyError, struct.error):
            return None

    return read


def one_row(given: Any, what: str) -> Any:
    """A row or its targets, as a batch of one."""
    if hasattr(type(given), "tocsr"):
        return given.reshape(1, -1) if given.ndim == 1 else given
    if hasattr(type(given), "items") and not hasattr(type(given), "columns"):
        return [dict(given.items())]
    array = as_array(given, what)
    if array.ndim > 1 or (what == "x" and array.ndim == 0):
        raise InputError(f"{what} has shape {array.shape}; expected one row. For several, use update or predict")
    return array[None]
