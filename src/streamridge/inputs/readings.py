"""A column as a term reads it: as numbers that may be null, as labels or as times, and which rows hold none."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from streamridge.inputs.labels import VALID_LABEL, Labels
from streamridge.inputs.tables import Key, Table
from streamridge.inputs.times import as_seconds, seconds_of
from streamridge.inputs.vectors import ABSENT, Vector, as_floats, is_null, shown
from streamridge.kernels.admitting.ledger import LATEST_TIME
from streamridge.kernels.columns import LARGEST_VALUE, Floats, Integers
from streamridge.support.missing import MISSING_MARKERS
from streamridge.terms.base import Reading

Fault = tuple[int, str]
"""A row, and what is wrong with it."""

VALID_NUMBER = f"a finite number of size below {LARGEST_VALUE:g}"


class Column(NamedTuple):
    """`values` are floats, with a harmless one in each `bad` row, or labels as text, with None for a null."""

    values: Floats | Labels
    bad: Integers
    expected: str


def read_column(table: Table, key: Key, reading: Reading, time_unit: str) -> Column:
    if reading in ("label", "label or null"):
        return _read_labels(table, key, nulls=reading == "label or null")
    given = table.column(key)
    if reading == "time":
        expected = f"a datetime, ISO 8601 text or epoch time in time_unit={time_unit!r}, in the years 1654 to 2285"
        values = _event_times(given, time_unit, f"column {key!r}")
        return _without(values, _beyond(values, LATEST_TIME), expected)
    values = as_floats(given, f"column {key!r}")
    bad = _beyond(values, LARGEST_VALUE)
    if reading == "number":
        return _without(values, bad, VALID_NUMBER)
    if given.dtype.kind in "biuf":
        missing = np.isnan(values[bad])
    else:
        missing = np.fromiter(map(is_missing_number, given[bad].tolist()), bool, len(bad))
    return _without(values, bad[~missing], f"{VALID_NUMBER}, or a null")


def _beyond(values: Floats, limit: float) -> Integers:
    if -limit < values.min() and values.max() < limit:
        return np.empty(0, np.int64)
    return np.flatnonzero(~(np.abs(values) < limit))


def _without(values: Floats, bad: Integers, expected: str) -> Column:
    if len(bad):
        values = values.copy()
        values[bad] = 0
    return Column(values, bad, expected)


def _read_labels(table: Table, key: Key, nulls: bool) -> Column:
    labels = table.labels(key).as_text()
    bad = (labels.codes < 0).nonzero()[0]
    if not nulls:
        return Column(labels, bad, VALID_LABEL)
    null = table.nulls(key, bad) if len(bad) else np.empty(0, bool)
    if null.any():
        codes = labels.codes.copy()
        codes[bad[null]] = len(labels.values)
        levels: list[Any] = [*labels.values, None]
        labels = Labels(codes, levels)
    return Column(labels, bad[~null], f"{VALID_LABEL}, or a null")


def is_missing_number(value: object) -> bool:
    return value.strip().lower() in MISSING_MARKERS if isinstance(value, str) else is_null(value)


def event_time(value: object, time_unit: str) -> float:
    """Epoch seconds, or NaN."""
    if isinstance(value, str):
        try:  # without the hyphen, a number in quotes could pass for a date
            return seconds_of(datetime.fromisoformat(value)) if value[4:5] == "-" else np.nan
        except ValueError:
            return np.nan
    return seconds_of(value, time_unit)


def _event_times(given: Vector, time_unit: str, what: str) -> Floats:
    if given.dtype.kind in "OUT":
        return np.array([event_time(value, time_unit) for value in given.tolist()], np.float64)
    return as_seconds(given, time_unit, what)


def value_faults(rows: Integers, originals: Vector, subject: str, expected: str) -> Iterator[Fault]:
    for row in rows.tolist():
        yield row, fault(subject, originals[row], expected)


def fault(subject: str, value: object, expected: str) -> str:
    return f"{subject} is {'missing' if value is ABSENT else shown(value)}; expected {expected}"
