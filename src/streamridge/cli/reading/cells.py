"""What the text of one cell means."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

POINT, COMMA = ".", ","
PERCENT = "%"
BOOLEANS = {"true": True, "false": False}

# Letters are listed and must stand apart, or IDs such as RS123 and grades such as A- would be numbers.
_CURRENCY_CODES = (
    "usd|eur|gbp|chf|jpy|cny|rmb|cad|aud|nzd|hkd|sgd|twd|krw|inr|pkr|idr|myr|php|thb|vnd|sek|nok|dkk|isk|pln|czk|huf|"
    "ron|bgn|try|rub|uah|ils|aed|sar|egp|zar|ngn|kes|brl|mxn|ars|clp|cop|pen"
)
_CURRENCY_SIGNS = r"(?:us|ca?|au?|nz|hk|sg?|nt|mx|r)?\$|(?:cn|jp)?¥|[£\u20a0-\u20c0]"  # with Unicode's block of them
_CURRENCY_WORDS = rf"\b(?:{_CURRENCY_CODES})\b|\b(?:kr|zł|kč|lei|fr|rs|rp|rm)\b\.?(?![^ ])"
_CURRENCY = re.compile(rf"( *)(?:{_CURRENCY_SIGNS}|{_CURRENCY_WORDS})( *)", re.IGNORECASE)
_DASHES = ("-", "\N{EN DASH}", "\N{EM DASH}")
_DIGITS_AND_POINT = re.compile(r"-?\d*\.(\d\d?|\d{4,})")  # the usual cell, which needs none of the tidying
_DIGITS = re.compile(r"\d+")
_MINUS_ELSEWHERE = re.compile(r"\((.+)\)|(.+)-")


def _number_pattern(mark: str, separator: str) -> re.Pattern[str]:
    thousands = rf"[1-9]\d{{0,2}}(?:[{separator} '’]\d{{3}})+"  # noqa: RUF001 (Swiss numbers have this apostrophe)
    lakhs = rf"[1-9]\d?(?:[{separator}]\d\d)+[{separator}]\d{{3}}"
    return re.compile(
        rf"[-+]?(?:(?:\d+|{thousands}|{lakhs})(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?|[-+]?inf(?:inity)?"
    )


_NUMBER = {POINT: _number_pattern(POINT, COMMA), COMMA: _number_pattern(COMMA, POINT)}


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
    if text in BOOLEANS:
        return dict.fromkeys(_NUMBER, float(BOOLEANS[text]))
    text, has_currency = _CURRENCY.subn("", text, count=1)
    if has_currency and text in _DASHES:  # the accountant's zero
        text = "0"
    if negative := _MINUS_ELSEWHERE.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    divisor = 100 if text.endswith(PERCENT) else 1
    text = text.removesuffix(PERCENT).rstrip()
    return {
        mark: float(re.sub(rf"[^-+\w{mark}]", "", text).replace(mark, POINT)) / divisor
        for mark, pattern in _NUMBER.items()
        if pattern.fullmatch(text)
    }


def unit_of(cell: str) -> str:
    """The percent sign or the currency that a number is written with, if any.

    >>> unit_of("5 %"), unit_of("(eur 1,200)"), unit_of("1,200")
    ('%', 'EUR', '')
    """
    return _unit_in(_DIGITS.sub("0", cell))  # a column has few shapes, and the search is slow


@lru_cache(maxsize=1024)
def _unit_in(shape: str) -> str:
    text = unicodedata.normalize("NFKC", shape)
    if PERCENT in text:
        return PERCENT
    currency = _CURRENCY.search(text)
    return currency[0].strip(" .").upper() if currency else ""


def in_dollars(text: str) -> str:
    """With that sign in the place of each currency."""
    return _CURRENCY.sub(r"\1$\2", text)


def with_whole_zeros(cells: list[str], width: int) -> list[str]:
    """A row that was split at spaces, with each accountant's zero in one cell again, if that gives it the width.

    >>> with_whole_zeros(["7", "US$", "-"], 2), with_whole_zeros(["New", "York", "EUR", "-"], 2)
    (['7', 'US$ -'], ['New', 'York', 'EUR', '-'])
    """
    joined = cells[:1]
    for cell in cells[1:]:
        if cell in _DASHES and _CURRENCY.fullmatch(joined[-1]):
            joined[-1] += f" {cell}"
        else:
            joined.append(cell)
    return joined if len(joined) == width else cells


def is_ambiguous(cell: str) -> bool:
    """Whether the value depends on the decimal mark, as that of 1.234 does."""
    return len(set(readings(cell).values())) > 1


def mostly_numbers(cells: Sequence[str]) -> bool:
    """Whether these cells, none of them a gap, make a column of numbers."""
    return 2 * sum(bool(readings(cell)) for cell in cells) >= len(cells) > 0


def quoted(cell: str) -> str:
    """A cell as a message shows it: short, and without control characters."""
    return repr(cell if len(cell) <= 40 else f"{cell[:37]}...")
