"""One event's features. Its fields are read in plain Python, which for a single row is far quicker than NumPy."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, Protocol

import numpy as np

from streamridge.inputs.fields import field_of
from streamridge.inputs.labels import as_label, level_text
from streamridge.inputs.readings import event_time, is_missing_number
from streamridge.inputs.times import seconds_of
from streamridge.inputs.vectors import ABSENT, as_number, is_null
from streamridge.kernels.columns import LARGEST_VALUE, Floats, Integers
from streamridge.kernels.ledger import LATEST_TIME
from streamridge.terms.base import Factor, Level
from streamridge.terms.categories import Hashed
from streamridge.terms.cyclic import Cyclic
from streamridge.terms.layout import Layout
from streamridge.terms.rows import expand_row, program_for

Reader = Callable[[dict[Any, Any]], float]
"""Takes one factor's value from an event."""

_NULL = float("nan")


class RowEncoder(Protocol):
    def __call__(self, event: Any, columns: Integers = ..., width: int = ...) -> Floats | None:
        """A row of this width, with each feature in its one of the `columns`. By default, the features in order."""


class _Unusual(Exception):
    """The event is for the general path to judge."""


def row_encoder(
    layout: Layout, level_numbers: Mapping[str, Mapping[Level, int]], time_unit: str, nested: bool
) -> RowEncoder:
    """A function from a dict to its dense features. It gives None for a new level, a bad value or anything odd."""
    factors = list(dict.fromkeys([*layout.numbers, *layout.derived]))
    readers = [_reader(factor, level_numbers, time_unit, nested) for factor in factors]
    program, in_order = program_for(layout, factors), np.arange(layout.width)

    def encode(event: Any, columns: Integers = in_order, width: int = layout.width) -> Floats | None:
        if type(event) is not dict:
            return None
        try:
            values: Any = [read(event) for read in readers]
        except _Unusual:
            return None
        row = np.empty(width)
        return row if expand_row(program, values, columns, row) else None

    return encode


def _reader(factor: Factor, level_numbers: Mapping[str, Mapping[Level, int]], time_unit: str, nested: bool) -> Reader:
    name, nulls = factor.name, factor.reads.endswith("or null")
    number_of = factor.bucket if isinstance(factor, Hashed) else level_numbers.get(name, {}).get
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
        value = event[name] if name in event else look_further(event)
        if type(value) is str:
            number = number_of(value)
        elif type(value) is int:
            number = number_of(str(value))
        elif (label := as_label(value)) is not None:
            number = number_of(level_text(label))
        else:
            number = number_of(None) if nulls and is_null(value) else None
        if number is None:
            raise _Unusual
        return number

    if factor.reads == "time":
        return read_time
    return read_label if factor.reads.startswith("label") else read_number
