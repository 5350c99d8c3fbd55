"""pandas, Polars and Arrow frames, through narwhals."""

from itertools import accumulate
from typing import Any

import numpy as np

from streamridge.errors import InputError
from streamridge.inputs.labels import Labels, labels_of
from streamridge.inputs.tables import Key, Table
from streamridge.inputs.vectors import Vector, from_series, holds_string_views, shown
from streamridge.kernels.columns import Integers

_FRAME_PIECE_ROWS = 1 << 16
_LONG_SERIES = 2_000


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
            self._read[key] = from_series(self._series(key))
        return self._read[key]

    def slice(self, start: int, stop: int) -> Table:
        return Frame(self.frame[start:stop])

    def labels(self, key: Key) -> Labels:
        return _native_labels(self._series(key)) or super().labels(key)

    def nulls(self, key: Key, rows: Integers) -> Vector:
        marked: Vector = self._series(key).is_null().to_numpy()[rows]
        return marked if marked.all() else super().nulls(key, rows)  # NaN is no null to Polars or Arrow

    def struct(self, key: Key) -> Table | None:
        import narwhals.stable.v2 as nw

        series = self._series(key)
        if isinstance(getattr(series.to_native(), "dtype", None), np.dtype) or series.dtype != nw.Struct:
            return None
        fields = (nw.col(series.name).struct.field(field.name).alias(field.name) for field in series.dtype.fields)
        return Frame(self.frame.select(*fields))

    def _series(self, key: Key) -> Any:
        return self.frame.get_column(self._labels[str(key)])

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


def read_frame(given: Any, what: str) -> Table | None:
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


def _native_labels(series: Any) -> Labels | None:
    """A long narwhals series of strings or categories, numbered by its own library: no Python object per row."""
    import narwhals.stable.v2 as nw

    native = series.to_native()
    if len(series) < _LONG_SERIES or isinstance(getattr(native, "dtype", None), np.dtype):
        return None
    kind = type(series.dtype)
    if kind not in (nw.String, nw.Categorical, nw.Enum) or holds_string_views(native):
        return None
    if series.implementation.is_pandas():
        codes, distinct = native.array.factorize()
        return labels_of(np.asarray(codes, np.int64), np.asarray(distinct, object).tolist())
    if series.implementation.is_pyarrow():
        plain = native if kind is nw.String else native.cast(native.type.value_type)
        encoded = plain.dictionary_encode().combine_chunks()
        return labels_of(np.asarray(encoded.indices.fill_null(-1), np.int64), encoded.dictionary.to_pylist())
    if series.implementation.is_polars():
        distinct = series.drop_nulls().unique().to_list()
        codes = series.cast(nw.Enum(distinct)).to_native().to_physical()
        return Labels(np.asarray(nw.from_native(codes, series_only=True).cast(nw.Int64).fill_null(-1)), distinct)
    return None
