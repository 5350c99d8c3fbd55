"""Event times, as seconds since the epoch."""

from datetime import UTC, date, datetime

import numpy as np

from streamridge.inputs.vectors import Vector, as_floats, as_number
from streamridge.kernels.columns import Floats

UNITS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_EPOCH = datetime(1970, 1, 1)


def seconds_of(value: object, unit: str = "s") -> float:
    """From a datetime (UTC unless it says otherwise) or a number in this unit. NaN for anything else."""
    if type(value) is datetime:
        return (value - _EPOCH).total_seconds() if value.tzinfo is None else value.timestamp()
    if isinstance(value, np.datetime64):
        return float(as_seconds(np.array([value]))[0])
    if isinstance(value, date) and value == value:  # NaT is a datetime that differs from itself
        moment = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return as_number(value) / UNITS_PER_SECOND[unit]


def as_seconds(vector: Vector, unit: str = "s", what: str = "time") -> Floats:
    """`seconds_of` each."""
    if vector.dtype.kind == "M":
        ticks = "M8[s]" if np.can_cast(vector.dtype, "M8[s]") else "M8[us]"  # absurd dates would overflow finer ones
        return as_floats((vector.astype(ticks) - np.zeros((), ticks)) / np.timedelta64(1, "s"), "time")
    if vector.dtype == object:
        return np.fromiter((seconds_of(value, unit) for value in vector.tolist()), np.float64, len(vector))
    numbers = as_floats(vector, what)
    return numbers if unit == "s" else numbers / UNITS_PER_SECOND[unit]
