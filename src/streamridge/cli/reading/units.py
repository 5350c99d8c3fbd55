"""A column of numbers keeps to one unit: `$12` and `¥1200`, or `5%` and `7`, are on no common scale."""

import numpy as np
from numpy.typing import NDArray

from streamridge.cli.errors import CommandError
from streamridge.cli.reading.cells import PERCENT, unit_of
from streamridge.cli.reading.table import FileTable, Floats

BARE = ""


class ColumnUnits:
    """The units that one column has shown so far."""

    def __init__(self, table: FileTable, column: str) -> None:
        self._table, self._column = table, column
        self._first_lines: dict[str, int] = {}

    def check(self, values: Floats, lines: NDArray[np.int64], written: dict[int, str]) -> None:
        """`written` has the text of the rows that may not be bare numbers. A zero is the same in any unit."""
        if not written and BARE in self._first_lines:
            return
        units = np.full(len(values), BARE, dtype=object)
        units[list(written)] = list(map(unit_of, written.values()))
        counts = np.abs(values) > 0
        units, lines = units[counts], lines[counts]
        for unit in dict.fromkeys(units):
            if unit not in self._first_lines:
                self._add(unit, lines[units == unit][0])

    def _add(self, unit: str, line: int) -> None:
        for earlier, earlier_line in self._first_lines.items():
            # Accounts often give the currency in the first row alone.
            if PERCENT in (unit, earlier) or BARE not in (unit, earlier):
                raise CommandError(
                    f"{self._table.place(line)}: {self._column!r} has {_described(unit)}, but {self._table.unit} "
                    f"{earlier_line} has {_described(earlier)}; write the whole column in one unit"
                )
        self._first_lines[unit] = line


def _described(unit: str) -> str:
    return f"a number in {unit}" if unit else "a bare number"
