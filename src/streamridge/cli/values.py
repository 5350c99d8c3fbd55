"""The values of options, from their text."""

import argparse
import codecs
import math
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from streamridge.cli.reading.conventions import LineRange

RowsOrTime = int | timedelta

_SECONDS_IN = {"s": 1, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_DECIMAL_MARKS = {"point": ".", ".": ".", "comma": ",", ",": ","}


def names(lists: list[str], is_one_name: Callable[[str], object]) -> list[str]:
    """From a repeated option of NAMES. A name that has a comma in it can be given as an option of its own."""
    return [name.strip() for text in lists for name in ([text] if is_one_name(text) else text.split(","))]


def penalties(text: str) -> list[float]:
    try:
        values = [float(part) for part in text.split(",")]
    except ValueError:
        values = [math.nan]
    if not all(0 <= value < math.inf for value in values):
        raise argparse.ArgumentTypeError(f"expected numbers of 0 or more, such as 0.5 or 0.1,1,10, but got {text!r}")
    return values


def l1_candidates(text: str) -> list[float] | str:
    return text if text == "auto" else penalties(text)


def span(text: str) -> RowsOrTime:
    if not (length := span_or_zero(text)):
        raise argparse.ArgumentTypeError(f"expected more than zero, such as 5000 or 7d, but got {text!r}")
    return length


def span_or_zero(text: str) -> RowsOrTime:
    if text.isdecimal():
        return int(text)
    if match := re.fullmatch(rf"(\d{{1,8}}(?:\.\d+)?)({'|'.join(_SECONDS_IN)})", text):
        return timedelta(seconds=float(match[1]) * _SECONDS_IN[match[2]])
    raise argparse.ArgumentTypeError(f"expected rows (5000) or a time in s, min, h, d or w (7d), but got {text!r}")


def duration(text: str) -> timedelta:
    if not isinstance(length := span_or_zero(text), timedelta):
        raise argparse.ArgumentTypeError(f"expected a time in s, min, h, d or w (7d), but got {text!r}")
    return length


def spans(text: str) -> list[RowsOrTime | None]:
    """Candidates for a memory, among which None forgets nothing."""
    return [None if part == "none" else span(part) for part in map(str.strip, text.split(","))]


def span_text(length: RowsOrTime) -> str:
    """As it would be typed."""
    if not isinstance(length, timedelta):
        return str(length)
    seconds = length.total_seconds()
    unit = next((unit for unit in ("d", "h", "min") if seconds % _SECONDS_IN[unit] == 0), "s")
    return f"{seconds / _SECONDS_IN[unit]:.15g}{unit}"


def row_count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number of rows, such as 30, but got {text!r}")
    return int(text)


def time_format(text: str) -> str:
    try:
        datetime.strptime(datetime.now(UTC).strftime(text), text)
    except (ValueError, re.error):
        raise argparse.ArgumentTypeError(f"expected a format such as '%d/%m/%Y %H:%M', but got {text!r}") from None
    return text


def line_range(text: str) -> LineRange:
    if match := re.fullmatch(r"([1-9]\d{0,14})-(\d{1,15})?", text):
        first, last = int(match[1]), int(match[2]) if match[2] else None
        if last is None or last >= first:
            return LineRange(first, last)
    raise argparse.ArgumentTypeError(f"expected a first and a last line, such as 1-120 or 124-, but got {text!r}")


def decimal_mark(text: str) -> str:
    if text not in _DECIMAL_MARKS:
        raise argparse.ArgumentTypeError(f"expected point or comma, but got {text!r}")
    return _DECIMAL_MARKS[text]


def separator(text: str) -> str:
    character = _SEPARATORS.get(text, text)
    if len(character) != 1 or not character.isascii() or character in '"\r\n':
        raise argparse.ArgumentTypeError(f"expected one ASCII character, tab or space, but got {text!r}")
    return character


def encoding(text: str) -> str:
    try:
        "".encode(text)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a text encoding; try cp1252, latin-1 or utf-16") from None
    name = codecs.lookup(text).name
    return "utf-8-sig" if name == "utf-8" else name  # spreadsheets begin UTF-8 with a byte-order mark
