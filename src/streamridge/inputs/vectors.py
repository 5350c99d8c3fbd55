"""Single columns: reading any as a NumPy vector, and a vector as numbers, labels or times."""

import reprlib
from collections.abc import Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from itertools import compress, repeat
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamridge.errors import InputError
from streamridge.kernels.columns import Floats, Integers, is_readable

Vector = NDArray[Any]

_GAP_MARKERS = frozenset({"", "-", "?", "na", "n/a", "nan", "none", "null"})
_NUMBER = Real | Decimal | np.bool_
_EXACT_INTEGERS = 2.0**53


def shown(value: object) -> str:
    """A user's value, short enough for a message."""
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
    return array.dtype == np.float64 and bool((np.abs(array) >= _EXACT_INTEGERS).any())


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


def _number(value: object) -> float:
    try:
        return float(value) if isinstance(value, _NUMBER) else np.nan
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
        return np.fromiter(map(_number, array.ravel().tolist()), np.float64, array.size).reshape(array.shape)
    advice = "convert it to a number, or pass event times as time=" if kind == "M" else "convert it first"
    raise InputError(f"{what} has dtype {array.dtype}; expected real numbers, so {advice}")


def as_floats(vector: Vector, what: str) -> Floats:
    return np.ascontiguousarray(as_numbers(vector, what), np.float64)


def first_text(vector: Vector) -> str | None:
    """An example, if the vector holds words and no numbers."""
    if vector.dtype.kind not in "OUST":
        return None
    values = vector.tolist()
    if any(_number(value) == _number(value) for value in values):
        return None
    return next(
        (value for value in values if isinstance(value, str) and value.strip().lower() not in _GAP_MARKERS), None
    )


def _seconds(value: object) -> float:
    if isinstance(value, np.datetime64):
        return float(as_seconds(np.array([value]))[0])
    if isinstance(value, date) and value == value:  # NaT is a datetime that differs from itself
        moment = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return _number(value)


def as_seconds(vector: Vector) -> Floats:
    """Epoch seconds, from those or from datetimes (UTC unless they say otherwise). NaN for anything else."""
    if vector.dtype.kind == "M":
        unit = "M8[s]" if np.can_cast(vector.dtype, "M8[s]") else "M8[us]"  # absurd dates would overflow a finer unit
        return as_floats((vector.astype(unit) - np.zeros((), unit)) / np.timedelta64(1, "s"), "time")
    if vector.dtype == object:
        return np.fromiter(map(_seconds, vector.tolist()), np.float64, len(vector))
    return as_floats(vector, "time")


Label = str | int | float | bool


class Labels(NamedTuple):
    """Row i has label `values[codes[i]]`, or none that is usable where its code is -1."""

    codes: Integers
    values: list[Label]

    def used(self, rows: Integers | None) -> list[Label]:
        """The labels that these rows have."""
        if rows is None:
            return self.values
        return list(compress(self.values, np.bincount(self.codes[rows] + 1)[1:].tolist()))

    def recoded(self, numbers: Mapping[Any, int]) -> Integers:
        """The number of each row's label, or -1 if it has none."""
        return np.array([*map(numbers.get, self.values, repeat(-1)), -1], np.int64)[self.codes]

    def as_text(self) -> "Labels":
        return self._replace(values=list(map(str, self.values)))


def as_label(value: object) -> Label | None:
    """A plain Python value. Whole floats become integers, since a gap turns a column of integers into floats."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    if isinstance(value, float):
        if not abs(value) < _EXACT_INTEGERS:
            return None
        return int(value) if value.is_integer() else value
    return value if isinstance(value, str | int) else None


def as_labels(vector: Vector) -> Labels:
    distinct: list[Any]
    plain = type(vector) is np.ndarray and len(vector) > 100
    if plain and vector.dtype.kind in "iu" and 0 <= vector.min() <= vector.max() < 4 * len(vector):
        codes = vector.astype(np.int64, copy=False)
        present = np.bincount(codes) > 0
        distinct, codes = np.flatnonzero(present).tolist(), codes if present.all() else (present.cumsum() - 1)[codes]
    elif plain and vector.dtype.kind in "biuf":
        unique, codes = np.unique(vector, return_inverse=True)
        distinct = unique.tolist()
    else:
        values = list(vector) if vector.dtype.kind in "mM" else vector.tolist()  # tolist makes some dates integers
        try:
            distinct = list(dict.fromkeys(values))
        except TypeError:
            values = list(map(as_label, values))
            distinct = list(dict.fromkeys(values))
        numbers = dict(zip(distinct, range(len(distinct)), strict=True))
        codes = np.fromiter(map(numbers.__getitem__, values), np.int64, len(values))
        if vector.dtype == object and (0 in numbers or 1 in numbers):  # True equals 1, yet its text differs
            is_bool = np.fromiter(map(isinstance, values, repeat(bool | np.bool_)), bool, len(values))
            _, firsts, codes = np.unique(2 * codes + is_bool, return_index=True, return_inverse=True)
            distinct = [values[first] for first in firsts]
    if {str, int, bool}.issuperset(map(type, distinct)):
        return Labels(codes, [*distinct])
    labels = [as_label(value) for value in distinct]
    usable = np.array([label is not None for label in labels])
    if not usable.all():
        codes = np.where(usable, usable.cumsum() - 1, -1)[codes]
    return Labels(codes, [label for label in labels if label is not None])
