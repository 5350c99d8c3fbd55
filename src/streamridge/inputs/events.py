"""The features of one event, or of a few rows. For so few, a kernel and plain Python are far quicker than NumPy."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from streamridge.inputs.fields import field_of
from streamridge.inputs.labels import as_label, level_text
from streamridge.inputs.readings import event_time, is_missing_number
from streamridge.inputs.times import seconds_of
from streamridge.inputs.vectors import ABSENT, Vector, as_number, as_numbers, is_null
from streamridge.kernels.admitting.ledger import LATEST_TIME
from streamridge.kernels.columns import LARGEST_VALUE, Floats, Integers
from streamridge.terms.base import Factor, Level
from streamridge.terms.categories import Hashed, Indicators
from streamridge.terms.cyclic import Cyclic
from streamridge.terms.expansion import Expansion

FieldReader = Callable[[dict[Any, Any]], float]
"""Takes one factor's value from an event."""
Numberer = Callable[[Any], int | None]
"""The number of a value's level or bucket, or None if it has none."""

_NULL = float("nan")


class _Unusual(Exception):
    """The rows are for the general path to judge."""


class RowEncoder:
    """Gives dense rows of some width, with each feature in its one of the `columns`; by default, in order.

    It gives None for a new level, a bad value or anything odd.
    """

    def __init__(
        self, expansion: Expansion, level_numbers: Mapping[str, Mapping[Level, int]], time_unit: str, nested: bool
    ) -> None:
        self._program, self._width = expansion.whole, expansion.layout.width
        self.factors = factors = self._program.inputs
        self._numberers = [_numberer(factor, level_numbers) for factor in factors]
        self._readers = [_reader(*pair, time_unit, nested) for pair in zip(factors, self._numberers, strict=True)]
        self.reads_times = any(factor.reads == "time" for factor in factors)

    def event(self, event: Any, columns: Integers | None = None, width: int = 0) -> Floats | None:
        """From a dict."""
        if type(event) is not dict:
            return None
        grid, row = np.empty(self._program.lines), np.zeros(self._width if columns is None else width)
        try:
            grid[: len(self._readers)] = [read(event) for read in self._readers]
        except _Unusual:
            return None
        self._program.run(grid, row, columns)
        return row if (np.abs(row) < LARGEST_VALUE).all() else None

    def rows(self, vectors: Sequence[Vector], columns: Integers | None, width: int) -> Floats | None:
        """From a vector for each of the `factors`, none of which `reads_times`."""
        grid, rows = np.empty((self._program.lines, len(vectors[0]))), np.zeros((len(vectors[0]), width))
        for line, (numberer, vector) in enumerate(zip(self._numberers, vectors, strict=True)):
            if type(vector) is not np.ndarray or vector.dtype.kind not in "biufOU":
                return None
            if numberer is not None:
                grid[line] = list(map(numberer, vector.tolist()))
            else:
                grid[line] = as_numbers(vector, "X")
                if vector.dtype.kind in "OU" and np.isnan(grid[line]).any():
                    return None
        self._program.run(grid, rows, columns)
        return rows if (np.abs(rows) < LARGEST_VALUE).all() else None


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
