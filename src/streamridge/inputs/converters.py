"""A column as the input of a term: numbers, numbers with NaN for a null, seconds, or the numbers of labels.

Each converter has one rule, `convert`, which the compiled reader applies to events and to columns of objects alike.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from streamridge.inputs.labels import VALID_LABEL, as_label, level_text
from streamridge.inputs.levels import LevelIndex
from streamridge.inputs.series import EXACT_INTEGERS, Distinct
from streamridge.inputs.tables import Key, Table
from streamridge.inputs.times import as_seconds, seconds_of
from streamridge.inputs.vectors import NUMBER, VALID_NUMBER, as_number, as_numbers, invalid, is_null
from streamridge.kernels.admitting.ledger import LATEST_TIME
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.reading.objects import InputField, converted
from streamridge.support.missing import MISSING_MARKERS
from streamridge.terms.base import TermFactor
from streamridge.terms.categories import UNREADABLE, UNSEEN, Category, Hashed
from streamridge.terms.cyclic import Cyclic

_REMEMBERED_LABELS = 1 << 14


class Converter:
    """Of plain numbers."""

    expected = VALID_NUMBER
    field = NUMBER

    def fetch(self, table: Table, key: Key) -> Any:
        """All the work on a column that does not depend on the levels."""
        return table.numbers([key])[0].reshape(-1)

    def finish(self, fetched: Any) -> np.ndarray:
        return fetched  # type: ignore[no-any-return]

    def invalid(self, inputs: np.ndarray) -> np.ndarray:
        return invalid(inputs)


def _number_or_null(value: object) -> float:
    """Infinite for what is neither."""
    is_missing = value.strip().lower() in MISSING_MARKERS if isinstance(value, str) else is_null(value)
    number = as_number(value)
    return number if is_missing or number == number else math.inf


class _NumbersOrNulls(Converter):
    expected = f"{VALID_NUMBER}, or a null"
    field = InputField(_number_or_null)

    def fetch(self, table: Table, key: Key) -> np.ndarray:
        given = table.column(key)
        if given.dtype.kind in "OUST":
            return converted(given.tolist(), self.field)
        return as_numbers(given, f"column {key!r}")

    def invalid(self, inputs: np.ndarray) -> np.ndarray:
        return invalid(inputs) & ~np.isnan(inputs)  # type: ignore[no-any-return]


class _Times(Converter):
    def __init__(self, cyclic: Cyclic, unit: str) -> None:
        self._cyclic, self._unit = cyclic, unit
        self.expected = f"a datetime, ISO 8601 text or epoch time in time_unit={unit!r}, in the years 1654 to 2285"
        self.field = InputField(self._convert, known={})

    def _convert(self, value: object) -> float:
        seconds = seconds_of(self._unit, value)
        if not abs(seconds) < LATEST_TIME:
            return math.nan
        return self._cyclic.on_wall_clock(seconds) if self._cyclic.time_zone else seconds

    def fetch(self, table: Table, key: Key) -> Floats:
        seconds = as_seconds(table.column(key), self._unit, f"column {key!r}")
        is_valid = np.abs(seconds) < LATEST_TIME
        if self._cyclic.time_zone:
            seconds = self._cyclic.all_on_wall_clock(np.where(is_valid, seconds, 0))
        return seconds if is_valid.all() else np.where(is_valid, seconds, np.nan)


class LabelConverter(Converter):
    """Gives the number of a label's level or bucket, or UNSEEN, or UNREADABLE."""

    def __init__(self, factor: Category | Hashed, levels: LevelIndex | None = None) -> None:
        self._takes_nulls = factor.reads == "label or null"
        self.expected = VALID_LABEL + (", or a null" if self._takes_nulls else "")
        self._number_of: Any = factor.bucket if isinstance(factor, Hashed) else levels and levels.number_of
        self._known: dict[Any, float] = {}
        self.field = InputField(self._convert, known=self._known)

    def _convert(self, value: Any) -> float:
        kind, label = type(value), as_label(value)
        level = None if label is None else level_text(label)
        if level is None and not (self._takes_nulls and is_null(value)):
            return float(UNREADABLE)
        found = self._number_of(level)
        number = float(UNSEEN if found is None else found)
        # A dict would take True for 1, and a large float, which is no label, for an int.
        is_plain = kind is str or value is None or (kind in (int, float) and abs(value) < EXACT_INTEGERS)
        if is_plain and len(self._known) < _REMEMBERED_LABELS:
            self._known.setdefault(value, number)  # never replaced, since another thread may be reading it
        return number

    def fetch(self, table: Table, key: Key) -> Distinct:
        return table.distinct(key)

    def finish(self, fetched: Distinct) -> Integers:
        numbers = converted(fetched.values, self.field).astype(np.int64)
        return numbers if fetched.codes is None else numbers[fetched.codes]

    def invalid(self, inputs: np.ndarray) -> np.ndarray:
        return np.equal(inputs, UNREADABLE)  # type: ignore[no-any-return]


NUMBERS, _NUMBERS_OR_NULLS = Converter(), _NumbersOrNulls()
_of_buckets = lru_cache(maxsize=64)(LabelConverter)  # what it remembers outlasts a schema


def converter_for(factor: TermFactor, levels: dict[str, LevelIndex], time_unit: str) -> Converter:
    if isinstance(factor, Category):
        return LabelConverter(factor, levels[factor.name])
    if isinstance(factor, Hashed):
        return _of_buckets(factor)
    if isinstance(factor, Cyclic) and factor.reads == "time":
        return _Times(factor, time_unit)
    return _NUMBERS_OR_NULLS if factor.reads == "number or null" else NUMBERS
