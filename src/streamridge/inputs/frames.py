"""pandas, Polars and Arrow frames. Any other that narwhals knows, and any Arrow stream, is read as Arrow."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, filterfalse
from typing import Any, ClassVar

import numpy as np

from streamridge.errors import InputError
from streamridge.inputs.series import ARROW, PANDAS, POLARS, Distinct, Library, is_kind
from streamridge.inputs.tables import Key, Table
from streamridge.inputs.vectors import Vector, as_numbers, distinct_in, shown
from streamridge.kernels.columns import is_readable

_PIECE_ROWS = 1 << 16
_COPIED_CELLS = 1 << 14
_COPIED_PANDAS_CELLS = 1 << 18  # it takes ten times as long as the others to hand over a column
_COPIED_POLARS_ROWS = 1 << 10
_BOXED_CELLS_PER_COLUMN = 256  # where pandas makes an object of each value
_FEW_COLUMNS = 3  # are handed over quicker than they are selected
_PLAIN_POLARS_TYPES = frozenset({"Float64", "Int64", "Int32", "Boolean"})  # which it widens without loss


class Frame(Table):
    is_named = True
    library: ClassVar[Library]

    def __init__(self, frame: Any, labels: list[Any], length: int) -> None:
        self.frame, self._labels, self.length, self.width = frame, labels, length, len(labels)
        self._arrays: dict[Key, Vector] = {}
        self._positions: dict[Key, int] = {}

    @property
    def positions(self) -> dict[Key, int]:
        """Of each column, by its label made text."""
        if not self._positions:
            self._positions = dict(zip(map(str, self._labels), range(self.width), strict=True))
        if len(self._positions) < self.width:
            raise InputError(f"the columns {shown(self._labels)} repeat a name; expected unique names, so rename one")
        return self._positions

    @property
    def names(self) -> list[str]:  # type: ignore[override]
        return list(self.positions)  # type: ignore[arg-type]

    def has_just(self, names: Sequence[Key]) -> bool:
        return self._labels == list(names)

    def lacks(self, names: Sequence[str]) -> list[str]:
        return list(filterfalse(self.positions.__contains__, names))

    def _places_of(self, keys: Sequence[Key]) -> list[int]:
        return list(map(self.positions.__getitem__, keys))

    def numbers(self, keys: Sequence[Key]) -> list[Vector]:
        matrix = self._copied(keys) if len(keys) > _FEW_COLUMNS or len(keys) == self.width else None
        return super().numbers(keys) if matrix is None else [matrix]

    @abstractmethod
    def _copied(self, keys: Sequence[Key]) -> Vector | None:
        """These columns as one matrix of numbers, if the library makes that quicker than it hands over the columns."""

    @staticmethod
    @abstractmethod
    def labels_of(frame: Any) -> Any: ...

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

    @staticmethod
    def labels_of(frame: Any) -> Any:
        """Arrow lists its own text in a quarter of the time that pandas takes."""
        labels = frame.columns
        if getattr(labels.dtype, "storage", None) == "pyarrow":
            text = labels.array.__arrow_array__()
            if not text.null_count:
                return text.to_pylist()
        return labels.tolist()

    def _series(self, key: Key) -> Any:
        return self.frame[self._labels[self.positions[key]]]

    def slice(self, start: int, stop: int) -> Table:
        return _PandasFrame(self.frame.iloc[start:stop], self._labels, min(stop, self.length) - start)

    def _copied(self, keys: Sequence[Key]) -> Vector | None:
        if self.length * len(keys) > _COPIED_PANDAS_CELLS:
            return None
        frame, places = self.frame, None if self.has_just(keys) else self._places_of(keys)
        if self.length * self.width > _BOXED_CELLS_PER_COLUMN * len(keys):
            frame, places = frame if places is None else frame.take(places, axis=1), None
            if not all(map(_is_numeric, set(frame.dtypes.tolist()))):
                return None
        try:
            matrix: Vector = frame.to_numpy()
        except (NotImplementedError, TypeError, ValueError):  # as for some of Arrow's types
            return None
        if places is not None:
            matrix = matrix.take(places, axis=1)
        if matrix.dtype != object:
            return matrix if is_readable(matrix.dtype) else None
        matrix = as_numbers(matrix, "the frame")
        return None if np.isnan(matrix[:1]).any() else matrix  # the column's type may be one that is refused whole


def _is_numeric(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iuf"


class _PolarsFrame(Frame):
    library = POLARS

    @staticmethod
    def labels_of(frame: Any) -> Any:
        return frame.columns

    def _series(self, key: Key) -> Any:
        return self.frame.get_column(key)

    def _chunk_lengths(self) -> Iterable[int]:
        return list(self.frame.to_series(0).chunk_lengths())

    def _copied(self, keys: Sequence[Key]) -> Vector | None:
        if self.length * len(keys) > _COPIED_CELLS or self.length > _COPIED_POLARS_ROWS:
            return None
        frame = self.frame if self.has_just(keys) else self.frame[list(keys)]
        is_lossless = all(kind.__name__ in _PLAIN_POLARS_TYPES for kind in set(map(type, frame.dtypes)))
        # In the other order it starts its threads, which takes longer than the copy.
        return as_numbers(frame.to_numpy(order="c"), "the frame") if is_lossless else None

    def struct(self, key: Key) -> Table | None:
        series = self._series(key)
        return _frame_of(series.struct.unnest()) if type(series.dtype).__name__ == "Struct" else None


class _ArrowFrame(Frame):
    """A table or a record batch."""

    library = ARROW

    @staticmethod
    def labels_of(frame: Any) -> Any:
        return frame.schema.names

    def _series(self, key: Key) -> Any:
        return self.frame.column(self.positions[key])

    def _chunk_lengths(self) -> Iterable[int]:
        return map(len, getattr(self.frame.column(0), "chunks", ()))

    def _copied(self, keys: Sequence[Key]) -> Vector | None:
        if not 0 < self.length * len(keys) <= _COPIED_CELLS:
            return None
        batch = self.frame if self.has_just(keys) else self.frame.select(self._places_of(keys))
        if hasattr(batch, "to_batches"):
            batches = batch.to_batches()
            (batch,) = batches if len(batches) == 1 else batch.combine_chunks().to_batches()
        with suppress(TypeError, NotImplementedError):  # it takes only integers and floats
            matrix: Vector = batch.to_tensor(null_to_nan=True).to_numpy()
            if matrix.dtype == np.float64:  # a narrower type might have rounded some column
                return matrix
        return None

    def struct(self, key: Key) -> Table | None:
        series = self._series(key)
        if not is_kind(type(series.type), "pyarrow", "StructType"):
            return None
        return _frame_of(self.frame.from_arrays(series.flatten(), [field.name for field in series.type]))


@lru_cache(maxsize=256)
def _class_for(kind: type) -> type[Frame] | None:
    if is_kind(kind, "pandas", "DataFrame"):
        return _PandasFrame
    if is_kind(kind, "polars", "DataFrame"):
        return _PolarsFrame
    return _ArrowFrame if is_kind(kind, "pyarrow", "Table") or is_kind(kind, "pyarrow", "RecordBatch") else None


def _frame_of(given: Any) -> Frame | None:
    frame_class = _class_for(type(given))  # type: ignore[arg-type]
    return None if frame_class is None else frame_class(given, frame_class.labels_of(given), len(given))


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
