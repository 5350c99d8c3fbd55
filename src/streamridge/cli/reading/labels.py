"""A column of levels or keys, in which each value has one spelling whatever wrote the file."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamridge.cli.reading.arrays import distinct_cells, matching, text_cells
from streamridge.cli.reading.cells import BOOLEANS
from streamridge.cli.reading.conventions import Conventions
from streamridge.cli.reading.table import Texts
from streamridge.cli.reading.times import TimeColumn, possible_seconds
from streamridge.inputs.labels import Label, as_label, level_text

_UNSEEN = str.maketrans("\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}", "  ", "\0\N{ZERO WIDTH SPACE}")
_NEEDS_NO_TIDYING = r"^[\w-]+$"  # to Arrow, ASCII alone
_WHOLE_FLOAT = re.compile(r"^(-?(?:0|[1-9][0-9]*))[.,](?!000$)0+$")  # 1.000 may be a thousand

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_WITH_EXPONENT = re.compile(r"-?[1-9](\.\d+)?e\+(0\d|1[0-4])")  # R writes 1e+05, and Arrow a long ID in a float column
_WHOLE_SECOND = re.compile(r"(\d\d:\d\d:\d\d)\.0+")  # a typed time of day
_TIME_OF_DAY = r"\d\d?:\d\d(:\d\d(\.\d{1,6}0*)?)?"  # to a microsecond, which is all that Python keeps
_ISO_TIME = re.compile(rf"\d{{4}}-\d\d-\d\d([T ]{_TIME_OF_DAY}(Z|[-+][\d:]+)?)?")

# dateutil finds a date in almost any code, so it is asked only about cells that have a day, a month and a year.
_WEEKDAY = r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NUMBER, _YEAR, _BREAK = r"[0-3]?\d", r"(19|20)?\d\d", r"[-/., ]+"
_DATES = [
    rf"\d{{4}}[-/.]{_NUMBER}[-/.]{_NUMBER}",
    rf"{_NUMBER}[-/.]{_NUMBER}[-/.]{_YEAR}",
    rf"({_NUMBER}{_BREAK}{_MONTH}|{_MONTH}{_BREAK}{_NUMBER}){_BREAK}{_YEAR}",
]
_DATE = re.compile(rf"({_WEEKDAY}{_BREAK})?({'|'.join(_DATES)})([T ,]+{_TIME_OF_DAY}([a-z +-].*)?)?", re.IGNORECASE)
_HAS_SEVERAL_SPELLINGS = re.compile(
    rf"(?i)^\s*(true|false|{_WITH_EXPONENT.pattern}|{_WHOLE_SECOND.pattern}|{_DATE.pattern})\s*$"
)


@dataclass(frozen=True)
class OwnSpellings:
    """A model that Python or release 0.1.0 gave text has a column's labels as they were written."""

    by_label: Mapping[str, str] = field(default_factory=dict)  # by Python's spelling, and by their own
    has_dates_as_written: bool = False  # such as 13/05/2025, and none in ISO 8601

    @classmethod
    def of(cls, labels: Iterable[str | None]) -> "OwnSpellings":
        """
        >>> OwnSpellings.of(["north", "TRUE"]).by_label
        {'True': 'TRUE', 'TRUE': 'TRUE'}
        """
        varying = [label for label in labels if label and _HAS_SEVERAL_SPELLINGS.match(label)]
        by_label = {level_text(meaning(label)): label for label in varying} | {label: label for label in varying}
        return cls(by_label, not any(map(_ISO_TIME.fullmatch, varying)) and any(map(_possible_dates, varying)))


class LabelColumn:
    """Booleans, whole numbers and times are spelled as Python's are, unless the model has its own spellings."""

    def __init__(self, times: TimeColumn, conventions: Conventions, own: OwnSpellings) -> None:
        self._times, self._missing = times, conventions.missing
        self._own_spellings, self._reads_dates = own.by_label, not own.has_dates_as_written

    def labels(self, cells: pa.Array, lines: NDArray[np.int64]) -> Texts:
        """With "" for a missing one."""
        distinct, codes = distinct_cells(cells)
        labels = text_cells(distinct)
        # A column of keys has thousands of labels in each block, and few of them need any work.
        untidy, varying = ~matching(distinct, _NEEDS_NO_TIDYING), matching(distinct, _HAS_SEVERAL_SPELLINGS.pattern)
        labels[untidy] = list(map(self._tidied, labels[untidy]))
        for marker in self._missing:
            labels[labels == marker] = ""
        if varying.any():
            first_lines = lines[np.unique(codes, return_index=True)[1]]
            labels[varying] = self._respelled(labels[varying], first_lines[varying])
        return labels[codes]

    def _tidied(self, cell: str) -> str:
        label = unicodedata.normalize("NFC", cell.translate(_UNSEEN).strip())
        return "" if label in self._missing else _WHOLE_FLOAT.sub(r"\1", label)  # a gap makes pandas write 1 as 1.0

    def _respelled(self, labels: Texts, lines: NDArray[np.int64]) -> list[str]:
        values = [label if label in self._own_spellings else meaning(label) for label in labels]
        dates = [place for place, value in enumerate(values) if self._reads_dates and self._is_new_date(value)]
        for place, seconds in zip(dates, self._times.of_texts(labels[dates], lines[dates]), strict=True):
            if math.isfinite(seconds):
                values[place] = _moment(seconds)
        return [self._own_spellings.get(label, label) for label in map(level_text, values)]

    def _is_new_date(self, value: object) -> bool:
        return isinstance(value, str) and value not in self._own_spellings and bool(_DATE.fullmatch(value))


def spelled_two_ways(ours: Collection[str], theirs: Collection[str]) -> tuple[str, str] | None:
    """A label that only we have and one that only they have, which may be the same value.

    >>> spelled_two_ways(["north", "13/05/2025"], ["north", "2025-05-13"])
    ('13/05/2025', '2025-05-13')
    """
    only_ours = {usual: label for label in sorted({*ours} - {*theirs}) for usual in _usual_spellings(label)}
    only_theirs = {usual: label for label in sorted({*theirs} - {*ours}) for usual in _usual_spellings(label)}
    for usual, label in only_ours.items():
        # 01/02/2025 and 02/01/2025 share their readings, but are written alike and so are two dates.
        if usual in only_theirs and not (_possible_dates(label) and _possible_dates(only_theirs[usual])):
            return label, only_theirs[usual]
    return None


def _usual_spellings(label: str) -> list[str]:
    return list(map(level_text, _possible_dates(label))) or [level_text(meaning(label))]


def _possible_dates(label: str) -> list[datetime]:
    """The readings of a date that is not in ISO 8601."""
    is_written_date = _DATE.fullmatch(label) and not _ISO_TIME.fullmatch(label)
    return list(map(_moment, possible_seconds(label))) if is_written_date else []


def _moment(seconds: float) -> datetime:
    return datetime(1970, 1, 1) + timedelta(seconds=seconds)


@lru_cache(maxsize=1 << 15)  # most labels come again in each block
def meaning(label: str) -> Label | None:
    """A boolean, a whole number or an ISO 8601 time as Python has it for a key.

    >>> meaning("2025-05-13") == meaning("2025-05-13 00:00:00.000000") == meaning("2025-05-13T02:00+02:00")
    True
    """
    if _INTEGER.fullmatch(label):
        return int(label)
    if _WITH_EXPONENT.fullmatch(label) and float(label).is_integer():
        return int(float(label))
    if whole_second := _WHOLE_SECOND.fullmatch(label):
        return whole_second[1]
    if _ISO_TIME.fullmatch(label):
        with suppress(ValueError, OverflowError):
            return as_label(datetime.fromisoformat(label))
    return BOOLEANS.get(label.lower(), label)
