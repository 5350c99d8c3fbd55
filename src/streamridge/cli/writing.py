"""Writing a row of numbers for each row that was read, beside the columns that --keep names."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import TextIO

import numpy as np
import pyarrow as pa
from pyarrow.csv import WriteOptions, write_csv

from streamridge.cli.errors import CommandError
from streamridge.cli.reading.arrays import as_arrays
from streamridge.cli.reading.cells import readings
from streamridge.cli.reading.reader import Request
from streamridge.cli.reading.table import FileTable, Floats, Texts, listing
from streamridge.cli.selection import named_columns

_BLANK_LINE = re.compile(r"^\n", re.MULTILINE)


class RowWriter:
    def __init__(self, output: TextIO, keep: list[str], *, as_json: bool = False) -> None:
        self._output, self._keep, self._as_json = output, keep, as_json
        self._csv = csv.writer(output, lineterminator="\n")
        self._kept: Sequence[str] = ()
        self._header: list[str] = []

    def request(self, table: FileTable) -> Request:
        self._kept = self._kept or named_columns(table, self._keep)
        return Request(verbatim=self._kept)

    def start(self, names: list[str]) -> None:
        """Name the numbers, after a `request`. Only the first call counts."""
        if self._header:
            return
        self._header = [*self._kept, *names]
        if not set(self._kept).isdisjoint(names):
            raise CommandError(f"--keep names one of the new columns, {listing(names)}; leave it out")
        if not self._as_json:
            self._csv.writerow(map(_as_text_in_spreadsheets, self._header))

    def write(self, kept: list[Texts], numbers: Floats) -> None:
        """NaN becomes an empty cell, or null."""
        if self._as_json:
            columns = np.where(np.isfinite(numbers), numbers, np.array(None)).T.tolist()
            records = (dict(zip(self._header, row, strict=True)) for row in zip(*kept, *columns, strict=True))
            self._output.writelines(f"{json.dumps(record)}\n" for record in records)
        elif kept:
            texts = (map(_as_text_in_spreadsheets, cells) for cells in kept)
            spelled = _csv_lines(numbers).replace("\n", ",").split(",")[:-1]
            width = numbers.shape[1]
            self._csv.writerows(zip(*texts, *(spelled[column::width] for column in range(width)), strict=True))
        else:
            self._output.write(_BLANK_LINE.sub('""\n', _csv_lines(numbers)))  # most readers skip a blank line


def _csv_lines(numbers: Floats) -> str:
    """Arrow spells numbers many times faster than Python."""
    columns = pa.Table.from_arrays(as_arrays(numbers.T), names=[""] * numbers.shape[1])
    lines = io.BytesIO()
    write_csv(columns, lines, WriteOptions(include_header=False))
    return lines.getvalue().decode()


def _as_text_in_spreadsheets(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) and not readings(cell) else cell
