"""One column of pandas, Polars or Arrow as a NumPy array, in its own buffer where it has numbers and no nulls.

A numeric null becomes NaN, and a column of equally long vectors becomes a matrix. No library is imported: whoever made
the column has done that.
"""

import json
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamridge.kernels.columns import Integers

EXACT_INTEGERS = 2.0**53
SHORT_COLUMN = 500  # rows whose labels are quicker looked up one by one than numbered first
_BINS = "pandas.interval"  # the name of Arrow's extension type


class Bin(NamedTuple):
    """A `pandas.Interval` that has come by way of Arrow."""

    left: Any
    right: Any
    closed_left: bool
    closed_right: bool


class Distinct(NamedTuple):
    """Row i has `values[codes[i]]`, or without codes `values[i]`. A code of -1 is a null, as is then the last value."""

    values: list[Any]
    codes: Integers | None = None


def objects(values: list[Any]) -> NDArray[Any]:
    return np.fromiter(values, object, len(values))


def may_be_rounded(array: NDArray[Any]) -> bool:
    """Whether integers that a gap turned into floats could have lost digits, which would join distinct labels."""
    return array.dtype == np.float64 and bool(np.fmax.reduce(np.abs(array), None, initial=0) >= EXACT_INTEGERS)


def _bins(edges: list[Any], metadata: str | bytes) -> NDArray[Any]:
    closed = json.loads(metadata)["closed"]
    sides = closed in ("left", "both"), closed in ("right", "both")
    return objects([each and Bin(each["left"], each["right"], *sides) for each in edges])


def _numbered(values: list[Any], codes: NDArray[Any]) -> Distinct:
    return Distinct([*values, None] if codes.min() < 0 else values, codes.astype(np.int64, copy=False))


def _from_pandas(series: Any) -> NDArray[Any]:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return series.to_numpy()  # type: ignore[no-any-return]
    if hasattr(dtype, "pyarrow_dtype"):
        return _from_arrow(series.array.__arrow_array__())
    if dtype.kind == "M":  # times with a zone, which would otherwise become objects
        return series.array.tz_convert(None).to_numpy()  # type: ignore[no-any-return]
    values = np.asarray(series.array)
    return objects(series.tolist()) if may_be_rounded(values) else values


def _distinct_in_pandas(series: Any) -> Distinct | None:
    if hasattr(series.dtype, "pyarrow_dtype"):
        return _distinct_in_arrow(series.array.__arrow_array__())
    if series.dtype.name not in ("category", "str", "string"):
        return None
    codes, values = series.array.factorize()
    return _numbered(np.asarray(values, object).tolist(), codes)


def _from_polars(series: Any) -> NDArray[Any]:
    dtype = series.dtype
    kind = type(dtype).__name__
    if kind in ("Array", "List") and dtype.inner.is_numeric() and len(series) and not series.has_nulls():
        if kind == "Array":
            return series.to_numpy()  # type: ignore[no-any-return]
        if (lengths := series.list.len()).min() == lengths.max() > 0:
            return _from_polars(series.list.to_array(lengths.max()))
    if kind == "Extension" and dtype.ext_name() == _BINS:
        return _bins(series.to_list(), dtype.ext_metadata())
    if kind in ("Array", "List", "Struct", "Extension", "Int128", "UInt128"):  # NumPy has no type for these
        return objects(series.to_list())
    values: NDArray[Any] = series.to_numpy()
    has_gaps = kind in ("Int64", "UInt64") and series.has_nulls()
    return objects(series.to_list()) if has_gaps and may_be_rounded(values) else values


def _distinct_in_polars(series: Any) -> Distinct | None:
    polars = sys.modules["polars"]
    if type(series.dtype) not in (polars.String, polars.Categorical, polars.Enum):
        return None
    values = series.drop_nulls().unique().to_list()
    return _numbered(values, series.cast(polars.Enum(values)).to_physical().cast(polars.Int64).fill_null(-1).to_numpy())


def _decoded(column: Any) -> Any:
    """A chunked array without a dictionary, in which `to_numpy` would give a null some other row's value."""
    arrow = sys.modules["pyarrow"]
    if not isinstance(column.type, arrow.DictionaryType):
        return column
    kind = arrow.large_string() if column.type.value_type == arrow.string_view() else column.type.value_type
    return arrow.chunked_array([chunk.dictionary.cast(kind).take(chunk.indices) for chunk in column.chunks], kind)


def _from_arrow(column: Any) -> NDArray[Any]:
    arrow, kind = sys.modules["pyarrow"], column.type
    if type(column) is not arrow.ChunkedArray:
        column = arrow.chunked_array([column])
    if type(kind) is arrow.DataType:  # as all plain types are
        values: NDArray[Any] = column.to_numpy()
        has_gaps = column.null_count and arrow.types.is_integer(kind)
        return objects(column.to_pylist()) if has_gaps and may_be_rounded(values) else values
    if isinstance(kind, arrow.DictionaryType):
        return _from_arrow(_decoded(column))
    if getattr(kind, "extension_name", None) == _BINS:
        return _bins(column.to_pylist(), kind.__arrow_ext_serialize__())
    if isinstance(kind, arrow.FixedSizeListType | arrow.ListType | arrow.LargeListType) and not column.null_count:
        lists = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        lengths, values = lists.value_lengths().to_numpy(), _from_arrow(lists.flatten())
        if values.ndim == 1 and len(values) and (lengths == lengths[0]).all():
            return values.reshape(len(column), -1)
    return objects(column.to_pylist()) if arrow.types.is_nested(kind) else column.to_numpy()


def _distinct_in_arrow(column: Any) -> Distinct | None:
    arrow = sys.modules["pyarrow"]
    column = _decoded(column if type(column) is arrow.ChunkedArray else arrow.chunked_array([column]))
    if column.type not in (arrow.string(), arrow.large_string(), arrow.string_view()):
        return None
    encoded = column.dictionary_encode().combine_chunks()
    return _numbered(encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy())


class Library(NamedTuple):
    array: Callable[[Any], NDArray[Any]]
    distinct: Callable[[Any], Distinct | None]
    """Numbers a column of text that has rows, with no Python object for each. None for any other type."""
    short_column: int = SHORT_COLUMN


PANDAS = Library(_from_pandas, _distinct_in_pandas)
POLARS = Library(_from_polars, _distinct_in_polars, 8 * SHORT_COLUMN)  # it plans a query for each step
ARROW = Library(_from_arrow, _distinct_in_arrow)


def is_kind(kind: type, library: str, name: str) -> bool:
    """`issubclass`, for a library that may not have been imported."""
    return issubclass(kind, getattr(sys.modules.get(library), name, ()))


def library_of(series: object) -> Library | None:
    return _library_of(type(series))  # type: ignore[arg-type]


@lru_cache(maxsize=256)
def _library_of(kind: type) -> Library | None:
    if is_kind(kind, "pandas", "Series"):
        return PANDAS
    if is_kind(kind, "polars", "Series"):
        return POLARS
    return ARROW if is_kind(kind, "pyarrow", "ChunkedArray") or is_kind(kind, "pyarrow", "Array") else None
