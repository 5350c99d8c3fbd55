"""Event times, as seconds since the epoch."""

from datetime import UTC, date, datetime
from functools import cache, partial

import numpy as np

from streamridge.inputs.vectors import Vector, as_floats, as_number
from streamridge.kernels.columns import Floats
from streamridge.kernels.reading.objects import InputField, converted

UNITS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_EPOCH = datetime(1970, 1, 1)


def parse_time(text: str) -> datetime | None:
    """From ISO 8601."""
    try:  # without the hyphen, a number in quotes could pass for a date
        return datetime.fromisoformat(text) if text[4:5] == "-" else None
    except ValueError:
        return None


def seconds_of(unit: str, value: object) -> float:
    """From a datetime or ISO 8601 text, in UTC unless it says otherwise, or a number in this unit. Otherwise NaN."""
    if isinstance(value, str):
        value = parse_time(value)
    if type(value) is datetime:
        return (value - _EPOCH).total_seconds() if value.tzinfo is None else value.timestamp()
    if isinstance(value, np.datetime64):
        return float(as_seconds(np.array([value]))[0])
    if isinstance(value, date) and value == value:  # NaT is a datetime that differs from itself
        moment = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return as_number(value) / UNITS_PER_SECOND[unit]


@cache
def time_field(unit: str) -> InputField:
    return InputField(partial(seconds_of, unit), unit=UNITS_PER_SECOND[unit])


def as_seconds(vector: Vector, unit: str = "s", what: str = "time") -> Floats:
    """`seconds_of` each."""
    if vector.dtype.kind == "M":
        ticks = "M8[s]" if np.can_cast(vector.dtype, "M8[s]") else "M8[us]"  # absurd dates would overflow finer ones
        return as_floats((vector.astype(ticks) - np.zeros((), ticks)) / np.timedelta64(1, "s"), "time")
    if vector.dtype.kind in "OUT":
        return converted(vector.tolist(), time_field(unit))
    numbers = as_floats(vector, what)
    return numbers if unit == "s" else numbers / UNITS_PER_SECOND[unit]
