"""The features of one event, or of a few rows. For so few, a kernel and plain Python are far quicker than NumPy."""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from streamridge.inputs.fields import field_of
from streamridge.inputs.labels import as_label, level_text
from streamridge.inputs.readings import event_time, is_missing_number
from streamridge.inputs.times import seconds_of
from streamridge.inputs.vectors import ABSENT, Vector, as_number, is_null
from streamridge.kernels.admitting.ledger import LATEST_TIME
from streamridge.kernels.columns import LARGEST_VALUE, Floats, Integers
from streamridge.terms.base import Factor, Level
from streamridge.terms.categories import Category, Hashed, Indicators
from streamridge.terms.cyclic import Cyclic
from streamridge.terms.layout import Layout
from streamridge.terms.rows import LevelNumbers, expand_columns, expand_event, program_for

FieldReader = Callable[[dict[Any, Any]], float]
"""Takes one factor's value from an event."""
Numberer = Callable[[Any], int | None]
"""The number of a value's level or bucket, or None if it has none."""

_NULL = float("nan")
_SMALL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")  # which a float holds exactly


class _Unusual(Exception):
    """The rows are for the general path to judge."""


class RowEncoder:
    """Gives dense rows of some width, with each feature in its one of the `columns`; by default, in order.

    It gives None for a new level, a bad value or anything odd.
    """

    def __init__(
        self, layout: Layout, level_numbers: Mapping[str, Mapping[Level, int]], time_unit: str, nested: bool
    ) -> None:
        def is_compiled(factor: Factor) -> bool:
            return not (isinstance(factor, Hashed) or factor.reads == "time" or (nested and "." in factor.name))

        self.factors = factors = sorted(dict.fromkeys([*layout.numbers, *layout.derived]), key=is_compiled)
        self._levels: dict[Factor, LevelNumbers] = {
            factor: _by_text_and_integer(level_numbers[factor.name])
            for factor in factors
            if isinstance(factor, Category)
        }
        self._numberers = [_numberer(factor, level_numbers) for factor in factors]
        readers = [_reader(*pair, time_unit, nested) for pair in zip(factors, self._numberers, strict=True)]
        self._attempts = readers[: len(factors) - sum(map(is_compiled, factors))], readers
        self._program, self._in_order = program_for(layout, factors, self._levels), np.arange(layout.width)
        self.reads_times = any(factor.reads == "time" for factor in factors)

    def event(self, event: Any, columns: Integers | None = None, width: int = 0) -> Floats | None:
        """From a dict. The kernel first tries to read most fields itself."""
        if type(event) is not dict:
            return None
        if columns is None:
            columns, width = self._in_order, len(self._in_order)
        row = np.empty(width)
        try:
            for readers in self._attempts:
                given: Any = []
                for read in readers:
                    given.append(read(event))
                if expand_event(self._program, event, given, len(given), columns, row):
                    return row
        except _Unusual:
            pass
        return None

    def rows(self, vectors: Sequence[Vector], columns: Integers | None, width: int) -> Floats | None:
        """From a vector for each of the `factors`, none of which `reads_times`."""
        given: list[Any] = []
        for factor, numberer, vector in zip(self.factors, self._numberers, vectors, strict=True):
            if type(vector) is not np.ndarray or vector.dtype.kind not in "biufOU":
                return None
            if numberer is None:
                given.append(vector.tolist() if vector.dtype == object else vector)
            else:
                given.append(_numbers_of(vector.tolist(), self._levels.get(factor), numberer))
        rows, inputs = np.empty((len(vectors[0]), width)), np.empty((len(vectors[0]), len(vectors)))
        columns = self._in_order if columns is None else columns
        return rows if expand_columns(self._program, tuple(given), inputs, columns, rows) else None


def _by_text_and_integer(numbers: Mapping[Level, int]) -> LevelNumbers:
    by_integer = {int(text): number for text, number in numbers.items() if text and _SMALL_INTEGER.fullmatch(text)}
    return LevelNumbers(dict(numbers), by_integer)


def _numbers_of(values: list[Any], levels: LevelNumbers | None, numberer: Numberer) -> list[int | None]:
    kinds = set(map(type, values))
    if levels is not None and (kinds == {str} or kinds <= {int, float}):  # a whole float equals its integer
        numbers = list(map((levels.by_text if str in kinds else levels.by_integer).get, values))
        if None not in numbers:
            return numbers
    return list(map(numberer, values))


def _numberer(factor: Factor, level_numbers: Mapping[str, Mapping[Level, int]]) -> Numberer | None:
    """None unless the factor reads labels."""
    if not isinstance(factor, Indicators):
        return None
    nulls = factor.reads.endswith("or null")
    number_of = factor.bucket if isinstance(factor, Hashed) else level_numbers[factor.name].get

    def number(value: Any) -> int | None:
        if type(value) is str:
            return number_of(value)
        if (label := as_label(value)) is not None:
            return number_of(level_text(label))
        return number_of(None) if nulls and is_null(value) else None

    return number


def _reader(factor: Factor, numberer: Numberer | None, time_unit: str, nested: bool) -> FieldReader:
    name, nulls = factor.name, factor.reads.endswith("or null")
    bucket = factor.bucket if isinstance(factor, Hashed) else None
    on_wall_clock = factor.on_wall_clock if isinstance(factor, Cyclic) and factor.time_zone else None

    def look_further(event: dict[Any, Any]) -> Any:
        value = field_of(event, name) if nested else ABSENT
        if value is ABSENT and not {str}.issuperset(map(type, event)):
            raise _Unusual  # some key may have this name once it is made text
        return value

    def read_number(event: dict[Any, Any]) -> float:
        value = event[name] if name in event else look_further(event)
        number = value if type(value) is float else as_number(value)
        if abs(number) < LARGEST_VALUE:
            return number
        if nulls and (value is None or is_missing_number(value)):
            return _NULL
        raise _Unusual

    def read_time(event: dict[Any, Any]) -> float:
        value = event[name] if name in event else look_further(event)
        seconds = seconds_of(value) if type(value) is datetime else event_time(value, time_unit)
        if abs(seconds) < LATEST_TIME:
            return seconds if on_wall_clock is None else on_wall_clock(seconds)
        raise _Unusual

    def read_label(event: dict[Any, Any]) -> int:
        assert numberer is not None
        value = event[name] if name in event else look_further(event)
        if (number := bucket(value) if bucket and type(value) is str else numberer(value)) is None:
            raise _Unusual
        return number

    if factor.reads == "time":
        return read_time
    return read_number if numberer is None else read_label
