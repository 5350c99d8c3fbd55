"""Keys and levels: one plain Python value for each, whichever library it came from."""

from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import Enum
from itertools import chain, compress, repeat
from typing import Any, NamedTuple

import numpy as np

from streamridge.inputs.series import EXACT_INTEGERS, Bin, Distinct, is_kind
from streamridge.inputs.vectors import Vector, as_array, distinct_in, is_lone_value
from streamridge.kernels.admitting.block import NO_LABEL
from streamridge.kernels.columns import Integers

Label = str | int | float | bool | datetime | tuple["Label", ...]
VALID_LABEL = "a string, a number (an int, from 2**53 on), a boolean, a date or a tuple of them"

_PLAIN_TYPES = frozenset({str, int, bool})
_BOOLEANS = frozenset({bool, np.bool_})


class Labels(NamedTuple):
    """Row i has label `values[codes[i]]`, or none that is usable where its code is -1."""

    codes: Integers
    values: list[Label]

    def used(self, rows: Integers | None) -> list[Label]:
        """The labels that these rows have."""
        if rows is None:
            return self.values
        return list(compress(self.values, np.bincount(self.codes[rows] + 1)[1:].tolist()))

    def recoded(self, numbers: Mapping[Any, int], unknown: int = NO_LABEL) -> Integers:
        """The number of each row's label, or NO_LABEL if it has none."""
        return np.array([*map(numbers.get, self.values, repeat(unknown)), NO_LABEL], np.int64)[self.codes]


def as_label(value: Any) -> Label | None:
    """A plain Python value, or None for a null or anything else that cannot be a label.

    Whole floats become integers, since a gap turns a column of integers into floats. Times are taken in UTC, and
    a date becomes its midnight, since pandas cannot tell the two apart.

    >>> as_label(np.float32(3)), as_label(np.datetime64("2025-05-13T00:00")), as_label(("north", None))
    (3, datetime.datetime(2025, 5, 13, 0, 0), None)
    """
    if type(value) in _PLAIN_TYPES:
        return value  # type: ignore[no-any-return]
    if isinstance(value, Enum):
        return as_label(value.value)
    if type(value) is Bin:
        return _bin_label(value)
    if isinstance(value, tuple):
        parts: Any = tuple(map(as_label, value))
        return parts if parts and None not in parts else None
    if isinstance(value, date | np.datetime64):
        return _time_label(value)
    if isinstance(value, np.timedelta64):  # NumPy counts it among the integers
        return None
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Decimal):
        value = float(value) if value.is_finite() else None
    if isinstance(value, float):
        if not abs(value) < EXACT_INTEGERS:
            return None
        return int(value) if value.is_integer() else value
    if isinstance(value, str | int):
        return value
    if is_lone_value(value):
        return as_label(as_array(value, "a label")[()])
    return _bin_label(value) if is_kind(type(value), "pandas", "Interval") else None


def level_text(label: object) -> str:
    """The text by which a level is known. That of a midnight is its date."""
    return str(label.date() if type(label) is datetime and label.time() == time() else label)


def _time_label(value: date | np.datetime64) -> datetime | None:
    """None for a time that Python cannot hold exactly: rounding it would join distinct labels."""
    if isinstance(value, np.datetime64):
        microseconds = value.astype("M8[us]")
        moment = microseconds.item()
        return _time_label(moment) if isinstance(moment, datetime) and microseconds == value else None
    if value != value or getattr(value, "nanosecond", 0) != 0:  # NaT is a datetime that differs from itself
        return None
    if not isinstance(value, datetime):
        return datetime(value.year, value.month, value.day)
    utc = value.astimezone(UTC) if value.tzinfo else value
    return datetime.combine(utc.date(), utc.time())


def _bin_label(interval: Any) -> str:
    """A bin of `pd.cut` as Polars writes it, the same whether its edges are integers or floats."""
    edges = (edge if (plain := as_label(edge)) is None else plain for edge in (interval.left, interval.right))
    left, right = map(level_text, edges)
    return f"{'[' if interval.closed_left else '('}{left}, {right}{']' if interval.closed_right else ')'}"


def as_labels(vector: Vector) -> Labels:
    return labels_in(distinct_in(vector))


def is_column(given: Any) -> bool:
    """Whether this is a list or a vector, and so has one label for each row."""
    return type(given) is list or (isinstance(given, np.ndarray) and given.ndim == 1 and not given.dtype.names)


def label_numbers(column: list[Any] | Vector, numbers_of: Callable[[list[Label]], list[int]]) -> list[int] | Integers:
    """The number of each row's label, or NO_LABEL."""
    distinct = Distinct(column) if isinstance(column, list) else distinct_in(column)
    if distinct.codes is None and _PLAIN_TYPES.issuperset(map(type, distinct.values)):
        return numbers_of(distinct.values)
    codes, labels = labels_in(distinct)
    return np.array([*numbers_of(labels), NO_LABEL], np.int64)[codes]


def labels_in(column: Distinct) -> Labels:
    """Values with one label get one code."""
    codes, distinct = _numbered(column.values) if column.codes is None else (column.codes, column.values)
    if _are_plain(distinct):
        return Labels(codes, distinct)
    numbers: dict[tuple[Label, bool], int] = {}
    renumbered = [
        -1 if label is None else numbers.setdefault((label, type(label) is bool), len(numbers))
        for label in map(as_label, distinct)
    ]
    return Labels(np.array(renumbered, np.int64)[codes], [label for label, _ in numbers])


def _numbered(values: list[Any]) -> tuple[Integers, list[Any]]:
    """A code for each value, and the distinct ones that the codes stand for."""
    try:
        distinct = list(dict.fromkeys(values))
    except (TypeError, ValueError):  # some value cannot be hashed
        values = list(map(as_label, values))
        distinct = list(dict.fromkeys(values))
    numbers = dict(zip(distinct, range(len(distinct)), strict=True))
    codes = np.fromiter(map(numbers.__getitem__, values), np.int64, len(values))
    # True equals 1, yet its text differs.
    if (0 in numbers or 1 in numbers) and not _BOOLEANS.isdisjoint(map(type, values)):
        is_bool = np.fromiter(map(isinstance, values, repeat(bool | np.bool_)), bool, len(values))
        _, firsts, codes = np.unique(2 * codes + is_bool, return_index=True, return_inverse=True)
        distinct = [values[first] for first in firsts]
    return codes, distinct


def _are_plain(values: list[Any]) -> bool:
    kinds = set(map(type, values))
    if kinds == {tuple} and all(values):
        kinds = set(map(type, chain.from_iterable(values)))
    return kinds <= _PLAIN_TYPES
