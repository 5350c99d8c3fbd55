"""A sheet of a workbook, read by calamine and written as CSV: people lay out both in the same ways."""

import csv
import io
from collections.abc import Iterator
from datetime import timedelta
from itertools import islice
from typing import IO

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum

from streamridge.cli.errors import CommandError
from streamridge.cli.reading.cells import is_ambiguous, readings
from streamridge.cli.reading.table import TOP_ROWS, listing


def sheet_as_csv(name: str, content: IO[bytes], chosen: str | None) -> io.StringIO:
    """The chosen sheet, or else the only one with rows of numbers. Each row is the line of its number."""
    try:
        workbook = CalamineWorkbook.from_filelike(content)
        names = [sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        if chosen and chosen not in names:
            raise CommandError(f"{name} has no sheet {chosen!r}; it has {listing(names)}")
        sheets = [
            workbook.get_sheet_by_name(sheet, load_merged_cells=False) for sheet in names if chosen in (None, sheet)
        ]
    except CalamineError as error:
        raise CommandError(f"cannot read {name} as a workbook: {error}") from error
    filled = [sheet for sheet in sheets if sheet.height]
    tables = list(filter(_has_rows_of_numbers, filled)) or filled
    if not tables:
        raise CommandError(f"{name} is empty")
    if len(tables) > 1:
        raise CommandError(f"{name} has the sheets {listing([sheet.name for sheet in tables])}; give --sheet NAME")
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(_rows(tables[0]))
    text.seek(0)
    return text


def _has_rows_of_numbers(sheet: CalamineSheet) -> bool:
    return sum(any(map(readings, row)) for row in islice(_rows(sheet), TOP_ROWS)) > 1


def _rows(sheet: CalamineSheet) -> Iterator[list[str]]:
    return ([_text(cell) for cell in row] for row in sheet.iter_rows())


def _text(cell: object) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if not isinstance(cell, float):
        return " ".join(str(cell).splitlines())
    text = repr(cell).removesuffix(".0")
    return f"{text}0" if text[-4:-3] == "." and is_ambiguous(text) else text  # 1.2340 cannot be taken for thousands
