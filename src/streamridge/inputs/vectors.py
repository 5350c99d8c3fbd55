"""Single columns: reading any as a NumPy vector, and a vector as numbers."""

import reprlib
import sys
from collections.abc import Mapping
from datetime import date, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamridge.errors import InputError
from streamridge.kernels.columns import Floats, Integers, is_readable
from streamridge.support.missing import MISSING_MARKERS

Vector = NDArray[Any]

_NUMBER = Real | Decimal | np.bool_
_ALWAYS_NUMBERS = frozenset({float, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})
_MAY_BE_NAN = float | np.floating | date | np.datetime64
EXACT_INTEGERS = 2.0**53


class _Absent:
    def __repr__(self) -> str:
        return "absent"


ABSENT = _Absent()
"""Stands for the value of a key that a record lacks."""


def is_null(value: Any) -> bool:
    """Whether this is any library's mark for no value."""
    if value is None or value is ABSENT or value is np.ma.masked:
        return True
    if isinstance(value, _MAY_BE_NAN):
        return bool(value != value)
    if isinstance(value, Decimal):
        return value.is_nan()
    return value is getattr(sys.modules.get("pandas"), "NA", None)


def shown(value: object) -> str:
    """A user's value, short enough for a message."""
    if isinstance(value, date | timedelta | np.datetime64 | np.timedelta64):
        return repr(value)
    return reprlib.repr(value.item() if isinstance(value, np.number | np.str_) else value)


def objects(values: list[Any]) -> Vector:
    return np.fromiter(values, object, len(values))


def as_array(given: Any, what: str) -> Vector:
    """An array of any shape. Nothing is copied that need not be, and no number is turned into text."""
    if isinstance(given, np.ndarray):
        return given if isinstance(given, np.ma.MaskedArray) else np.asarray(given)
    if hasattr(given, "__arrow_c_stream__") or hasattr(given, "iloc"):
        import narwhals.stable.v2 as nw

        series = nw.from_native(given, series_only=True, pass_through=True)
        if isinstance(series, nw.Series):
            return from_series(series)
    is_list = isinstance(given, list | tuple)
    try:
        if is_list and np.ma.MaskedArray in map(type, given):
            return np.ma.asarray(given)
        array = np.asarray(given)
    except (ValueError, TypeError) as error:
        raise InputError(f"{what} cannot be read as an array ({error}); expected rows of equal length") from error
    return np.array(given, dtype=object) if array.dtype.kind in "US" or (is_list and _may_be_rounded(array)) else array


def _may_be_rounded(array: Vector) -> bool:
    """Whether integers that a gap turned into floats could have lost digits, which would join distinct labels."""
    return array.dtype == np.float64 and bool((np.abs(array) >= EXACT_INTEGERS).any())


def holds_string_views(native: Any) -> bool:
    """Whether a pandas or Arrow series has this type of Arrow's, which many of their functions lack."""
    return "string_view" in str(getattr(native, "dtype" if hasattr(native, "iloc") else "type", ""))


def from_series(series: Any) -> Vector:
    """A narwhals series, with NaN for a numeric null."""
    import narwhals.stable.v2 as nw

    native = series.to_native()
    if isinstance(getattr(native, "dtype", None), np.dtype):  # asking narwhals for it costs more than a small batch
        return np.asarray(native)
    kind = type(dtype := series.dtype)
    # NumPy has no type for the first two, and Arrow gives a null in a dictionary column some other row's value.
    if dtype.is_nested() or kind in (nw.Int128, nw.UInt128) or (kind is nw.Categorical and series.null_count()):
        return objects(series.to_list())
    if kind is nw.String and holds_string_views(native):
        return objects(series.to_arrow().to_pylist())
    if kind is nw.Decimal:  # Arrow's own cast can miss the nearest float, which would make another label
        series = series.cast(nw.String).cast(nw.Float64)
    values: Vector = series.to_numpy()
    if values.dtype == object and dtype.is_numeric():
        values = series.cast(nw.Float64).to_numpy()
    return objects(series.to_list()) if dtype.is_integer() and _may_be_rounded(values) else values


def as_vector(given: Any, length: int, what: str) -> Vector:
    """One value per row; a single value is repeated."""
    array = as_array(given, what)
    if array.ndim == 0:
        return np.repeat(array, length)
    if array.shape != (length,):
        raise InputError(f"{what} has shape {array.shape}; expected one value for each of the {length} rows")
    return array


def as_counts(array: Vector, what: str) -> Integers:
    """Integers that are not negative, and can be raised by one."""
    in_range = array.dtype.kind in "biu" and array.min() >= 0 and int(array.max()) < np.iinfo(np.int64).max
    if not in_range or np.ma.is_masked(array):
        raise InputError(f"{what} is {shown(array.tolist())}; expected integers from 0 to 2**63 - 2")
    return np.asarray(array, np.int64)


def as_number(value: Any) -> float:
    """NaN for anything but a real number."""
    kind = type(value)
    if kind is float:
        return value  # type: ignore[no-any-return]
    if kind is np.ndarray and value.ndim == 0:
        return as_number(value[()])
    try:  # NumPy counts a span of time among the integers
        return float(value) if kind is int or (isinstance(value, _NUMBER) and kind is not np.timedelta64) else np.nan
    except (OverflowError, ValueError, TypeError):
        return np.nan


def as_numbers(array: Vector, what: str) -> Vector:
    """An array that kernels can read, with NaN for whatever is masked or not a number."""
    if type(array) is np.ndarray and is_readable(array.dtype):
        return array
    kind = array.dtype.kind
    if kind in "biuf":
        with np.errstate(over="ignore"):
            return np.asarray(np.ma.filled(array.astype(np.float64), np.nan))
    if kind in "OUST":
        values = array.ravel().tolist()
        numbers = values if _ALWAYS_NUMBERS.issuperset(map(type, values)) else map(as_number, values)
        return np.fromiter(numbers, np.float64, array.size).reshape(array.shape)
    advice = "convert it to a number, or pass event times as time=" if kind == "M" else "convert it first"
    raise InputError(f"{what} has dtype {array.dtype}; expected real numbers, so {advice}")


def as_floats(vector: Vector, what: str) -> Floats:
    return np.ascontiguousarray(as_numbers(vector, what), np.float64)


def first_text(vector: Vector) -> str | Mapping[Any, Any] | None:
    """An example, if the vector holds words or nested records, and no numbers."""
    if vector.dtype.kind not in "OUST":
        return None
    values = vector.tolist()
    if any(as_number(value) == as_number(value) for value in values):
        return None
    for value in values:
        if isinstance(value, Mapping) or (isinstance(value, str) and value.strip().lower() not in MISSING_MARKERS):
            return value
    return None
