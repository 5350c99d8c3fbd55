"""What the text of one cell means."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

POINT, COMMA = ".", ","

_USUAL_GAPS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "\\n", "-", ".", "?"})
_BOOLEANS = {"true": 1.0, "false": 0.0}
_CURRENCY = re.compile(r" ?[$€£¥₹] ?")
_DIGITS_AND_POINT = re.compile(r"-?\d*\.(\d\d?|\d{4,})")  # the usual cell, which needs none of the tidying
_SECONDS = re.compile(r"-?\d+(\.\d*)?([eE]\+?\d+)?")
_MINUS_ELSEWHERE = re.compile(r"\((.+)\)|(.+)-")


def _number_pattern(mark: str, separator: str) -> re.Pattern[str]:
    thousands = rf"[1-9]\d{{0,2}}(?:[{separator} '’]\d{{3}})+"  # noqa: RUF001 (Swiss numbers have this apostrophe)
    lakhs = rf"[1-9]\d?(?:[{separator}]\d\d)+[{separator}]\d{{3}}"
    return re.compile(
        rf"[-+]?(?:(?:\d+|{thousands}|{lakhs})(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?|[-+]?inf(?:inity)?"
    )


_NUMBER = {POINT: _number_pattern(POINT, COMMA), COMMA: _number_pattern(COMMA, POINT)}


@dataclass(frozen=True)
class Conventions:
    """What the user said about the files. None leaves it to the file."""

    missing: tuple[str, ...] = ()
    decimal: str | None = None
    separator: str | None = None
    header: int | None = None
    encoding: str = "utf-8-sig"
    time_format: str | None = None

    def is_gap(self, cell: str | None) -> bool:
        """Whether this cell, in a column of numbers, says that there is no value."""
        return cell is None or cell.strip().lower() in _USUAL_GAPS or cell.strip() in self.missing

    def missing_numbers(self) -> list[float]:
        """The markers that are numbers, so that -200 also matches -200.0."""
        return [next(iter(values.values())) for values in map(readings, self.missing) if values]


@lru_cache(maxsize=1024)
def readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that makes it a number.

    >>> readings("12"), readings("2,5"), readings("north")
    ({'.': 12.0, ',': 12.0}, {',': 2.5}, {})
    >>> readings("1.234")
    {'.': 1.234, ',': 1234.0}
    >>> readings("($1,200.50)")
    {'.': -1200.5}
    """
    if _DIGITS_AND_POINT.fullmatch(cell):
        return {POINT: float(cell)}
    text = unicodedata.normalize("NFKC", cell).strip().lower().replace("\N{MINUS SIGN}", "-")
    if text in _BOOLEANS:
        return dict.fromkeys(_NUMBER, _BOOLEANS[text])
    text = _CURRENCY.sub("", text, count=1)
    if negative := _MINUS_ELSEWHERE.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    divisor = 100 if text.endswith("%") else 1
    text = text.removesuffix("%").rstrip()
    return {
        mark: float(re.sub(rf"[^-+\w{mark}]", "", text).replace(mark, POINT)) / divisor
        for mark, pattern in _NUMBER.items()
        if pattern.fullmatch(text)
    }


def is_ambiguous(cell: str) -> bool:
    """Whether the value depends on the decimal mark, as that of 1.234 does."""
    return len(set(readings(cell).values())) > 1


def mostly_numbers(cells: Sequence[str]) -> bool:
    """Whether these cells, none of them a gap, make a column of numbers."""
    return 2 * sum(bool(readings(cell)) for cell in cells) >= len(cells) > 0


def epoch_seconds(cell: str, time_format: str | None) -> float:
    """The time in a cell, taken as UTC unless it names an offset; NaN if it holds none."""
    text = cell.strip()
    if not time_format and _SECONDS.fullmatch(text):
        return float(text)
    try:
        moment = datetime.strptime(text, time_format) if time_format else datetime.fromisoformat(text)
    except ValueError:
        return math.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def quoted(cell: str) -> str:
    """A cell as a message shows it: short, and without control characters."""
    return repr(cell if len(cell) <= 40 else f"{cell[:37]}...")
