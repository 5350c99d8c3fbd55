"""Single columns: reading any as a NumPy vector, and a vector as numbers."""

import reprlib
import sys
from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamridge.errors import InputError
from streamridge.inputs.series import SHORT_COLUMN, Distinct, library_of, may_be_rounded
from streamridge.inputs.tensors import is_tensor, on_host
from streamridge.kernels.columns import LARGEST_VALUE, Floats, Integers, is_readable
from streamridge.kernels.reading.objects import InputField, converted
from streamridge.support.missing import MISSING_MARKERS

Vector = NDArray[Any]

VALID_NUMBER = f"a finite number of size below {LARGEST_VALUE:g}"

_NUMBER = Real | Decimal | np.bool_
_MAY_BE_NAN = float | np.floating | date | np.datetime64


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


def invalid(values: Vector) -> Vector:
    """What `invalid_lanes` is to kernels."""
    return ~(np.abs(values, dtype=np.float64) < LARGEST_VALUE)


def shown(value: object) -> str:
    """A user's value, short enough for a message."""
    if isinstance(value, date | timedelta | np.datetime64 | np.timedelta64):
        return repr(value)
    return reprlib.repr(value.item() if isinstance(value, np.number | np.str_) else value)


def listed(names: Iterable[object]) -> str:
    names = list(names)
    return ", ".join(map(shown, names[:8])) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def as_array(given: Any, what: str) -> Vector:
    """An array of any shape. Nothing is copied that need not be, and no number is turned into text."""
    if isinstance(given, np.ndarray):
        return given if isinstance(given, np.ma.MaskedArray) else np.asarray(given)
    if (library := library_of(given)) is not None:
        return library.array(given)
    if is_tensor(given):
        return on_host(given)
    is_list = isinstance(given, list | tuple)
    kinds = set(map(type, given)) if is_list else set()
    if any(hasattr(kind, "__dlpack__") for kind in kinds - {np.ndarray}):
        given = [on_host(item) if is_tensor(item) else item for item in given]
    try:
        if np.ma.MaskedArray in kinds:
            return np.ma.asarray(given)
        array = np.asarray(given)
    except (ValueError, TypeError) as error:
        raise InputError(f"{what} cannot be read as an array ({error}); expected rows of equal length") from error
    return np.array(given, dtype=object) if array.dtype.kind in "US" or (is_list and may_be_rounded(array)) else array


def distinct_in(column: Any) -> Distinct:
    """Of a vector or a series. A short one is left to be looked up value by value, which is then quicker."""
    library, is_long = library_of(column), len(column) > SHORT_COLUMN
    if library and len(column) > library.short_column and (numbered := library.distinct(column)) is not None:
        return numbered
    vector: Vector = column if library is None else library.array(column)
    if type(vector) is not np.ndarray or vector.ndim > 1 or vector.dtype.kind not in ("biufM" if is_long else "bM"):
        return Distinct(_values_of(vector))
    if vector.dtype.kind in "iu" and vector.max() < 4 * len(vector) and vector.min() >= 0:
        codes = vector.astype(np.int64, copy=False)
        present = np.bincount(codes) > 0
        return Distinct(np.flatnonzero(present).tolist(), codes if present.all() else (present.cumsum() - 1)[codes])
    values, codes = np.unique(vector, return_inverse=True)
    return Distinct(_values_of(values), codes)


def _values_of(vector: Vector) -> list[Any]:
    values: list[Any] = vector.tolist()
    # tolist gives integers for nanoseconds, and for dates that Python cannot hold.
    return list(vector) if vector.dtype.kind in "mM" and int in map(type, values) else values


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


def is_lone_value(value: Any) -> bool:
    """Whether it is an array without axes, as iterating over a tensor gives."""
    return hasattr(type(value), "__dlpack__") and getattr(value, "ndim", None) == 0 and value is not np.ma.masked


def as_number(value: Any) -> float:
    """NaN for anything but a real number."""
    kind = type(value)
    if kind is float:
        return value  # type: ignore[no-any-return]
    if is_lone_value(value):
        return as_number(as_array(value, "a value")[()])
    if isinstance(value, np.generic) and _is_narrow_float(value.dtype):
        return float(value)
    try:  # NumPy counts a span of time among the integers
        return float(value) if kind is int or (isinstance(value, _NUMBER) and kind is not np.timedelta64) else np.nan
    except (OverflowError, ValueError, TypeError):
        return np.nan


NUMBER = InputField(as_number)


def _is_narrow_float(dtype: np.dtype[Any]) -> bool:
    """Such as float16, or the bfloat16 that JAX adds to NumPy."""
    return dtype.kind in "fV" and dtype.itemsize < 4 and np.can_cast(dtype, np.float32)


def as_numbers(array: Vector, what: str) -> Vector:
    """An array that kernels can read, with NaN for whatever is masked or not a number."""
    if type(array) is np.ndarray and is_readable(array.dtype):
        return array
    kind, is_narrow = array.dtype.kind, _is_narrow_float(array.dtype)
    if kind in "biuf" or is_narrow:
        with np.errstate(over="ignore"):
            return np.asarray(np.ma.filled(array.astype(np.float32 if is_narrow else np.float64), np.nan))
    if kind in "OUST":
        return converted(array.ravel().tolist(), NUMBER).reshape(array.shape)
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
