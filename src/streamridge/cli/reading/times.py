"""A column of times as seconds since 1970. Arrow and dateutil read the spellings."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamridge.cli.errors import CommandError
from streamridge.cli.reading.arrays import epoch_seconds, plain_numbers, text_cells
from streamridge.cli.reading.cells import POINT, quoted
from streamridge.cli.reading.conventions import Conventions
from streamridge.cli.reading.table import FileTable, Floats, Texts

_SECONDS_IN = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "excel": 86400.0}
_EXCEL_DAY_OF_1970 = 25569
# From 1973 to 5138. A smaller number may be a date in disguise, as 20240131 or 45322, and a larger one is finer.
_SURELY_SECONDS = (1e8, 1e11)

_DAY_AND_MONTH = re.compile(r"(?:[^\W\d]+,? )?(\d\d?)[-/. ]+(\d\d?)[-/. ]+\d{4}\b")  # perhaps after a weekday
_TIME_OF_DAY = re.compile(r" (\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?)$")
_FULL_YEAR = re.compile(r"(?<![\d:])\d{4}(?!\d)")
_BEFORE_AN_OFFSET = re.compile(r"(GMT|UTC)(?=[-+])")  # dateutil would reverse the offset, as POSIX does
_MONTH_FIRST, _DAY_FIRST = False, True


class TimeColumn:
    """It must be shown a column's blocks in order."""

    def __init__(self, table: FileTable, column: str, conventions: Conventions, decimal: str | None) -> None:
        self._table, self._column, self._conventions = table, column, conventions
        self._decimal = decimal or POINT
        self._unit = conventions.time_unit
        self._day_first: bool | None = None

    def seconds(self, cells: pa.Array, lines: NDArray[np.int64]) -> Floats:
        """Times are UTC unless they name an offset. A cell that holds none gives NaN."""
        if self._conventions.time_format:
            return np.array(self.of_texts(text_cells(cells), lines))
        if (times := epoch_seconds(cells)) is not None:
            return times
        numbers = plain_numbers(cells, self._decimal)
        is_text = np.isnan(numbers)
        times = self._counted(numbers, lines)
        if is_text.any():
            times[is_text] = self.of_texts(text_cells(cells, is_text), lines[is_text])
        return times

    def of_texts(self, texts: Texts, lines: NDArray[np.int64]) -> list[float]:
        """strptime and dateutil are slow, so neither is asked the same thing twice."""
        if time_format := self._conventions.time_format:
            by_text = {text: _formatted_or_iso(text.strip(), time_format) for text in set(texts)}
            return [by_text[text] for text in texts]
        halves = [_date_and_time_of_day(text.strip()) for text in texts]
        first_lines = {date: line for (date, _), line in zip(halves[::-1], lines[::-1].tolist(), strict=True)}
        self._settle_order(first_lines)
        dates = {date: _seconds(date, bool(self._day_first)) for date in first_lines}
        return [dates[date] + _seconds(f"1970-01-01 {time_of_day}", _MONTH_FIRST) for date, time_of_day in halves]

    def _counted(self, numbers: Floats, lines: NDArray[np.int64]) -> Floats:
        """Times that are given as numbers."""
        numbers = np.where(np.isin(numbers, self._conventions.missing_numbers()), np.nan, numbers)
        rows = np.flatnonzero(~np.isnan(numbers))
        if self._unit is None and len(rows):
            earliest, latest = _SURELY_SECONDS
            if not earliest <= np.median(numbers[rows]) < latest or all(map(_spells_an_hour, numbers[rows])):
                raise CommandError(
                    f"{self._table.place(lines[rows[0]])}: cannot tell what {numbers[rows[0]]:.15g} in "
                    f"{self._column!r} counts; give --time-unit s, ms, us or ns, --time-unit excel for a spreadsheet's "
                    "days, or a --time-format such as %Y%m%d or %Y%m%d%H"
                )
            self._unit = "s"
        return (numbers - _EXCEL_DAY_OF_1970 * (self._unit == "excel")) * _SECONDS_IN[self._unit or "s"]

    def _settle_order(self, first_lines: dict[str, int]) -> None:
        """Whether the day comes before the month is shown by a day above 12, and never guessed."""
        shown: dict[bool | None, tuple[int, str]] = {}  # the first cell that shows each order, or shows neither
        for text, line in first_lines.items():
            if match := _DAY_AND_MONTH.match(text):
                first, second = map(int, match.groups())
                if first != second and min(first, second) <= 12:
                    order = _DAY_FIRST if first > 12 else _MONTH_FIRST if second > 12 else None
                    shown[order] = min(shown.get(order, (line, text)), (line, text))
        for order, (line, text) in sorted(shown.items(), key=lambda item: (item[0] is None, item[1])):
            if self._day_first is None:
                self._day_first = order
            if self._day_first is None or order not in (None, self._day_first):
                doubt = "could have the day or the month first" if order is None else "swaps the day and the month"
                raise CommandError(
                    f"{self._table.place(line)}: {quoted(text)} in {self._column!r} {doubt}; "
                    "give a --time-format such as %d/%m/%Y or %m/%d/%Y"
                )


def iso_seconds(text: str) -> float:
    try:
        return _timestamp(datetime.fromisoformat(text))
    except ValueError:
        return math.nan


def is_date(cell: str) -> bool:
    return not math.isnan(_seconds(cell.strip(), _MONTH_FIRST))


def possible_seconds(text: str) -> list[float]:
    """With the month first and with the day first, as far as those are dates."""
    return [seconds for order in (_MONTH_FIRST, _DAY_FIRST) if not math.isnan(seconds := _seconds(text, order))]


def _spells_an_hour(number: float) -> bool:
    """Weather services write 2025051310, which as seconds would be in 2034."""
    return 1900_00_00_00 < number < 2100_00_00_00 and not math.isnan(_formatted(f"{number:.15g}", "%Y%m%d%H"))


def _formatted(text: str, time_format: str) -> float:
    try:
        return _timestamp(datetime.strptime(text, time_format))
    except ValueError:
        return math.nan


def _formatted_or_iso(text: str, time_format: str) -> float:
    """A state remembers its format, but the next file may be Parquet, or saved by another program."""
    seconds = _formatted(text, time_format)
    return iso_seconds(text) if math.isnan(seconds) and "-" in text else seconds


def _date_and_time_of_day(text: str) -> tuple[str, str]:
    match = _TIME_OF_DAY.search(text)
    return (text[: match.start()].rstrip(" ,"), match[1]) if match else (text, "00:00")


@lru_cache(maxsize=1 << 17)  # room for each second of the day
def _seconds(text: str, day_first: bool) -> float:
    """A year of two digits could be the day, so it must have four. Without a day, it is the start of the month."""
    as_iso = iso_seconds(text)
    if not math.isnan(as_iso) or len(text) > 100 or not _FULL_YEAR.search(text):
        return as_iso
    from dateutil import parser

    day_first &= bool(_DAY_AND_MONTH.match(text))  # dateutil would also turn 2024/01/02 round
    with suppress(ValueError, OverflowError):
        text = _BEFORE_AN_OFFSET.sub("", text)
        moment = parser.parse(text, default=datetime(1, 1, 1), dayfirst=day_first, tzinfos=_offset_of_zone)
        if f"{moment.year}" in _FULL_YEAR.findall(text):
            return _timestamp(moment)
    return math.nan


def _offset_of_zone(name: str | None, offset: int | None) -> int:
    if name and offset is None:
        raise ValueError("names such as CST stand for several zones")
    return offset or 0


def _timestamp(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
