"""One event's features, in plain Python: for a single row, calling NumPy costs far more than the work."""

from collections.abc import Callable, Mapping
from typing import Any

from streamridge.inputs.fields import field_of
from streamridge.inputs.labels import as_label
from streamridge.inputs.readings import event_time, is_missing_number
from streamridge.inputs.vectors import ABSENT, as_number, is_null
from streamridge.kernels.columns import LARGEST_VALUE
from streamridge.kernels.ledger import LATEST_TIME
from streamridge.terms.base import Factor, Level
from streamridge.terms.categories import Hashed
from streamridge.terms.layout import Layout
from streamridge.terms.rows import Reader, row_writer

RowEncoder = Callable[[Any], list[float] | None]

_NULL = float("nan")


class _Unusual(Exception):
    """The event is for the general path to judge."""


def row_encoder(
    layout: Layout, level_numbers: Mapping[str, Mapping[Level, int]], time_unit: str, nested: bool
) -> RowEncoder:
    """A function from a dict to its dense features. It gives None for a new level, a bad value or anything odd."""
    readers = {
        factor: _reader(factor, level_numbers, time_unit, nested) for factor in [*layout.numbers, *layout.derived]
    }
    writers, width = [row_writer(place, readers) for place in layout.places], layout.width
    products = [slice(place.start, place.start + place.width) for place in layout.places if len(place.unbounded) > 1]

    def encode(event: Any) -> list[float] | None:
        if type(event) is not dict:
            return None
        row = [0.0] * width
        try:
            for write in writers:
                write(event, row)
        except _Unusual:
            return None
        for features in products:
            if not sum(map(abs, row[features])) < LARGEST_VALUE:
                return None
        return row

    return encode


def _reader(factor: Factor, level_numbers: Mapping[str, Mapping[Level, int]], time_unit: str, nested: bool) -> Reader:
    name, nulls = factor.name, factor.reads.endswith("or null")
    number_of = factor.bucket if isinstance(factor, Hashed) else level_numbers.get(name, {}).get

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
        seconds = event_time(event[name] if name in event else look_further(event), time_unit)
        if abs(seconds) < LATEST_TIME:
            return seconds
        raise _Unusual

    def read_label(event: dict[Any, Any]) -> int:
        value = event[name] if name in event else look_further(event)
        if type(value) is str:
            number = number_of(value)
        elif type(value) is int:
            number = number_of(str(value))
        elif (label := as_label(value)) is not None:
            number = number_of(str(label))
        else:
            number = number_of(None) if nulls and is_null(value) else None
        if number is None:
            raise _Unusual
        return number

    if factor.reads == "time":
        return read_time
    return read_label if factor.reads.startswith("label") else read_number
