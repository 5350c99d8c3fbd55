"""Noticing that a second table starts below the first, so that its rows are not mixed with the first one's.

A header that comes again with no new title is no such start: that is how files look when `cat` has joined them.
"""

import csv
import re

import numpy as np

from streamridge.cli.errors import CommandError
from streamridge.cli.reading.arrays import text_matching
from streamridge.cli.reading.cells import readings
from streamridge.cli.reading.conventions import Conventions
from streamridge.cli.reading.dialects import SPACES
from streamridge.cli.reading.header import CsvLayout, Row, filled_width
from streamridge.cli.reading.lines import Dialect, Run
from streamridge.cli.reading.table import CellBlock, Mask

REPEATED_HEADER = "the row repeats the header"

_NOT_A_NUMBER = r"^[^0-9]*$|^[^0-9$]*\pL[^$]*$"  # no digit, or a letter before the first
_BYTE_ORDER_MARK = "\ufeff"  # `cat` leaves it before the header of each file


class SecondTables:
    """Follows the rows that have no numbers. It must be shown a file's blocks in order."""

    def __init__(self, file: str, layout: CsvLayout, dialect: Dialect, conventions: Conventions) -> None:
        self._file, self._layout, self._dialect, self._conventions = file, layout, dialect, conventions
        self._header = _words(layout.header)
        self._preamble = [_words(row) for row in layout.preamble]
        self._last_data_line = 0
        self._last_filled_line = 0
        self._has_title = False  # since the last row of data
        self._refusal: CommandError | None = None  # for a new header, which counts once data follows it

    def checked(self, run: Run, block: CellBlock) -> CellBlock:
        """The block, in which a repeated header is now a flaw."""
        odd = self._without_numbers(block) | self._starting_like_the_header(block)
        for flawed in block.flaws.values():
            odd |= flawed
        repeated = np.zeros(len(odd), dtype=bool)
        records = run.where(odd).records() if odd.any() else []
        for index, record in zip(np.flatnonzero(odd), records, strict=True):
            if index and not odd[index - 1]:
                self._see_data(block.lines[index - 1])
            row = next(csv.reader([record.removeprefix(_BYTE_ORDER_MARK)], **self._dialect))
            repeated[index] = bool(self._header) and _words(row) == self._header
            self._see(block.lines[index], row)
        if not odd[-1]:
            self._see_data(block.lines[-1])
        block.flaws[REPEATED_HEADER] = repeated
        return block

    def _without_numbers(self, block: CellBlock) -> Mask:
        found = np.full(len(block.lines), bool(self._layout.numeric))
        for column in self._layout.numeric:
            if found.any():
                found &= text_matching(block.cells(self._layout.names[column]), _NOT_A_NUMBER)
        return found

    def _starting_like_the_header(self, block: CellBlock) -> Mask:
        """This finds a header whose other names are numbers."""
        first = self._header[0] if self._header else ""
        if not self._conventions.is_word(first):
            return np.zeros(len(block.lines), dtype=bool)
        return text_matching(block.cells(self._layout.names[0]), rf"(?i)^\W*{re.escape(first)}\W*$")

    def _see_data(self, line: int) -> None:
        if self._refusal:
            raise self._refusal
        self._last_data_line = self._last_filled_line = line
        self._has_title = False

    def _see(self, line: int, row: Row) -> None:
        words = _words(row)
        if not any(words):
            return
        over_numbers = [row[column] for column in self._layout.numeric if column < len(row)]
        if words == self._header:
            if self._has_title:
                self._expect_second_table(line, ", or --join-tables for both")
        elif any(map(readings, over_numbers)) and self._layout.fewest_cells <= len(row) <= self._layout.usual_cells:
            self._see_data(line)
        elif words not in self._preamble:
            is_set_apart = self._has_title or line > self._last_filled_line + 1
            shares_a_name = any(word in self._header for word in words if word)
            if self._could_be_names(over_numbers) and (is_set_apart or shares_a_name):
                self._expect_second_table(line, "")
            # A row of the table can lack its numbers too, but it has the usual cells, and more than one is filled.
            is_prose = self._dialect["delimiter"] == SPACES or len(row) != self._layout.usual_cells
            self._has_title |= is_prose or sum(map(bool, words)) == 1
        self._last_filled_line = line

    def _could_be_names(self, cells: Row) -> bool:
        are_distinct = len(set(cells)) == len(self._layout.numeric) > 1
        return are_distinct and all(map(self._conventions.is_word, cells))

    def _expect_second_table(self, line: int, other_remedy: str) -> None:
        if self._last_data_line and not self._conventions.join_tables:
            self._refusal = CommandError(
                f"{self._file} line {line} is the header of another table; give --lines "
                f"{self._conventions.lines.first}-{self._last_data_line} for the table above it, "
                f"--lines {line}- for this one{other_remedy}"
            )


def _words(row: Row) -> Row:
    """The cells, as far as they make one header differ from another."""
    return [" ".join(cell.casefold().split()) for cell in row[: filled_width(row)]]
