"""Telling a cell of several lines from rows that lie between two stray quotes, such as ditto or inch marks."""

import csv
from collections.abc import Mapping
from typing import Any

from streamridge.cli.reading.cells import readings
from streamridge.support.missing import MISSING_MARKERS


def may_be_rows(lines: list[str], dialect: Mapping[str, Any]) -> bool:
    """Whether the lines of one record would be rows if the quotes that join them were plain text.

    The first must then be as wide as the record, and most others must have its width and its columns of numbers.
    """
    opening, *between, closing = lines
    separator = dialect["delimiter"]
    if separator not in opening or separator not in closing:  # most cells of several lines need no parsing
        return False

    def cells(line: str) -> list[str]:
        return next(csv.reader([" ".join(line.split()) if separator == " " else line], **dialect))

    first = cells("'".join(opening.rsplit('"', 1)))
    others = [cells(line) for line in [*between, closing.replace('"', "'", 1)] if line.strip()]

    def is_like_the_first(row: list[str]) -> bool:
        if len(row) != len(first):
            return False
        under_numbers = [cell for above, cell in zip(first, row, strict=True) if readings(above)]
        filled = [cell for cell in under_numbers if cell.strip().lower() not in MISSING_MARKERS]
        return 2 * sum(bool(readings(cell)) for cell in filled) > len(filled)

    return 2 * sum(map(is_like_the_first, others)) >= len(others) and len(first) >= len(cells(" ".join(lines)))
