"""Telling a row of totals from a row about something that is called Total, by whether it adds up."""

from collections.abc import Collection

import numpy as np

from streamridge.cli.errors import CommandError
from streamridge.cli.reading.arrays import text_matching
from streamridge.cli.reading.conventions import Conventions
from streamridge.cli.reading.table import Block, FileTable, Floats, Mask

TOTAL = "the row is a total"

_LABEL = r"(?i)^\s*(grand |sub-?)?totals?\b"
_BARE_LABEL = r"(?i)^\s*totals?\W*$"  # unlike "Total fat", it raises a doubt even if the row is no sum
_LABEL_OF_NOTHING_ELSE = r"(?i)^\s*(grand |sub-?)total"
ROUNDING = 0.005  # published rows are rounded after they were added


class Totals:
    """It must be shown a table's blocks in order, and then be told to `finish`.

    A labelled row adds up if half of its numbers are the sums of the rows above: all, or those since the last total.
    Such rows are totals if they all add up and one ends the table, and data if none does and they lie within it.
    """

    def __init__(self, table: FileTable, label_columns: Collection[str], conventions: Conventions) -> None:
        self._table, self._choice = table, conventions.totals
        self._label_columns = () if self._choice == "keep" else label_columns
        self._sums: Floats | float = 0.0  # of each column, over the rows that are no totals
        self._sums_at_last_total: Floats | float = 0.0
        self._first_line = self._last_line = 0  # of the rows that have a number
        self._last_total_line = 0
        self._adding_line = self._data_line = 0  # the first row in doubt that adds up, and the first that does not

    def among(self, block: Block, numbers: list[Floats], faulty: Mask) -> Mask:
        """Which rows of the block are totals. `numbers` are its columns."""
        is_total = labelled(block, self._label_columns, _LABEL)
        if not self._label_columns or self._choice == "drop" or not numbers:
            return is_total
        values = np.array(numbers)
        unknown = np.isnan(values)
        values[unknown] = 0
        if len(lines := block.lines[~unknown.all(axis=0)]):
            self._first_line, self._last_line = self._first_line or lines[0], lines[-1]
        in_doubt = is_bare = is_total
        if is_total.any():
            in_doubt = ~(faulty | labelled(block, self._label_columns, _LABEL_OF_NOTHING_ELSE))
            is_bare = labelled(block, self._label_columns, _BARE_LABEL)
        start = 0
        for row in np.flatnonzero(is_total):
            self._sums = self._sums + values[:, start:row].sum(axis=1)
            if in_doubt[row] and self._adds_up(values[:, row]):
                self._adding_line = self._adding_line or block.lines[row]
            elif in_doubt[row]:
                is_total[row] = False
                if is_bare[row]:
                    self._data_line = self._data_line or block.lines[row]
            if is_total[row]:
                self._sums_at_last_total, self._last_total_line = self._sums, block.lines[row]
            start = row + is_total[row]
        self._sums = self._sums + values[:, start:].sum(axis=1)
        return is_total

    def finish(self) -> None:
        if self._data_line and (self._adding_line or self._data_line in (self._first_line, self._last_line)):
            line, doubt = self._data_line, "is not the sum of the rows above it"
        elif self._adding_line and self._last_total_line < self._last_line:
            line, doubt = self._adding_line, "the table goes on, and ends without one"
        else:
            return
        raise CommandError(
            f"{self._table.place(line)} is labelled as a total, but {doubt}; "
            "give --totals drop to leave such rows out, or --totals keep to use them"
        )

    def _adds_up(self, row: Floats) -> bool:
        for sums in (self._sums, self._sums - self._sums_at_last_total):
            agreeing = np.isclose(row, sums, rtol=ROUNDING, atol=0) & (row != 0)
            if 2 * agreeing.sum() >= max(np.count_nonzero(row), 1):
                return True
        return False


def labelled(block: Block, label_columns: Collection[str], pattern: str) -> Mask:
    found = np.zeros(len(block.lines), dtype=bool)
    for column in label_columns:
        found |= text_matching(block.cells(column), pattern)
    return found
