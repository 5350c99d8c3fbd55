"""pandas, Polars and Arrow frames. Any other that narwhals knows, and any Arrow stream, is read as Arrow."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, ClassVar

import numpy as np

from streamridge.errors import InputError
from streamridge.inputs.series import ARROW, PANDAS, POLARS, Distinct, Library, is_a
from streamridge.inputs.tables import Key, Table
from streamridge.inputs.vectors import Vector, as_numbers, distinct_in, shown
from streamridge.kernels.columns import is_readable

_PIECE_ROWS = 1 << 16
_TEXT = frozenset({str})
# Up to these, a library copies a frame into one matrix in less time than it hands over the columns.
_COPIED_PANDAS_CELLS, _COPIED_POLARS_CELLS = 1 << 18, 1 << 14
_BOXED_CELLS_PER_COLUMN = 256  # the same where pandas makes an object of each value
_PLAIN_POLARS_TYPES = frozenset({"Float64", "Int64", "Int32", "Boolean"})  # which it widens without loss


class Frame(Table):
    is_named = True
    names: list[str]
    library: ClassVar[Library]

    def __init__(self, frame: Any, labels: list[Any], length: int) -> None:
        self.frame, self._labels, self.length, self.width = frame, labels, length, len(labels)
        self.names = labels if _TEXT.issuperset(map(type, labels)) else list(map(str, labels))
        self._arrays: dict[Key, Vector] = {}
        if len(set(self.names)) < self.width:
            raise InputError(f"the columns {shown(labels)} repeat a name; expected unique names, so rename or drop one")

    @cached_property
    def positions(self) -> dict[Key, int]:
        return dict(zip(self.names, range(self.width), strict=True))

    @abstractmethod
    def _series(self, key: Key) -> Any: ...

    def _chunk_lengths(self) -> Iterable[int]:
        return ()

    def array(self, key: Key) -> Vector:
        if key not in self._arrays:
            self._arrays[key] = self.library.array(self._series(key))
        return self._arrays[key]

    def distinct(self, key: Key) -> Distinct:
        return distinct_in(self._series(key))

    def slice(self, start: int, stop: int) -> Table:
        return type(self)(self.frame[start:stop], self._labels, min(stop, self.length) - start)

    def cuts(self) -> list[int]:
        cuts = [0]
        for end in accumulate(self._chunk_lengths() if self.length > _PIECE_ROWS and self.width else ()):
            if cuts[-1] + _PIECE_ROWS <= end < self.length:
                cuts.append(end)
        return [*cuts[1:], self.length]


class _PandasFrame(Frame):
    library = PANDAS

    def _series(self, key: Key) -> Any:
        return self.frame[self._labels[self.positions[key]]]

    def slice(self, start: int, stop: int) -> Table:
        return _PandasFrame(self.frame.iloc[start:stop], self._labels, min(stop, self.length) - start)

    def numbers(self, keys: Sequence[Key]) -> list[Vector]:
        cells = self.length * self.width
        if cells <= _BOXED_CELLS_PER_COLUMN * len(keys) or (cells <= _COPIED_PANDAS_CELLS and self._is_numeric()):
            matrix = self.frame.to_numpy()
            if matrix.dtype == object or is_readable(matrix.dtype):
                wanted = matrix if self.has_just(keys) else matrix[:, [self.positions[key] for key in keys]]
                block = as_numbers(wanted, "the frame")
                if block is wanted or not np.isnan(block).all(axis=0).any():  # a column of times has its own error
                    return [block]
        return super().numbers(keys)

    def _is_numeric(self) -> bool:
        return all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in set(self.frame.dtypes.tolist()))


class _PolarsFrame(Frame):
    library = POLARS

    def _series(self, key: Key) -> Any:
        return self.frame.get_column(key)

    def _chunk_lengths(self) -> Iterable[int]:
        return list(self.frame.to_series(0).chunk_lengths())

    def numbers(self, keys: Sequence[Key]) -> list[Vector]:
        is_wanted_whole = self.length * self.width <= _COPIED_POLARS_CELLS and self.has_just(keys)
        if is_wanted_whole and all(kind.__name__ in _PLAIN_POLARS_TYPES for kind in set(map(type, self.frame.dtypes))):
            return [as_numbers(self.frame.to_numpy(), "the frame")]
        return super().numbers(keys)

    def struct(self, key: Key) -> Table | None:
        series = self._series(key)
        return _frame_of(series.struct.unnest()) if type(series.dtype).__name__ == "Struct" else None


class _ArrowFrame(Frame):
    """A table or a record batch."""

    library = ARROW

    def _series(self, key: Key) -> Any:
        return self.frame.column(self.positions[key])

    def _chunk_lengths(self) -> Iterable[int]:
        return map(len, getattr(self.frame.column(0), "chunks", ()))

    def struct(self, key: Key) -> Table | None:
        series = self._series(key)
        if not is_a(series.type, "pyarrow", "StructType"):
            return None
        return _frame_of(self.frame.from_arrays(series.flatten(), [field.name for field in series.type]))


def _frame_of(given: Any) -> Frame | None:
    if is_a(given, "pandas", "DataFrame"):
        return _PandasFrame(given, given.columns.tolist(), len(given))
    if is_a(given, "polars", "DataFrame"):
        return _PolarsFrame(given, given.columns, len(given))
    if is_a(given, "pyarrow", "Table") or is_a(given, "pyarrow", "RecordBatch"):
        return _ArrowFrame(given, given.schema.names, len(given))
    return None


def read_frame(given: Any, what: str) -> Frame | None:
    if (frame := _frame_of(given)) is not None:
        return frame
    import narwhals.stable.v2 as nw

    other = nw.from_native(given, allow_series=True, pass_through=True)
    if isinstance(other, nw.LazyFrame):
        raise InputError(f"{what} is a lazy frame; expected rows in memory, so collect it batch by batch")
    if not isinstance(other, nw.DataFrame | nw.Series) and hasattr(given, "__arrow_c_stream__"):
        other = nw.from_arrow(given, backend="pyarrow")
    return _frame_of(other.to_arrow()) if isinstance(other, nw.DataFrame) else None
