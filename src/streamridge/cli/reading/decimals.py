"""Which mark is the decimal one in each column of a file. It goes by evidence, and where there is none it asks."""

import math
from collections import Counter
from collections.abc import Iterable

from streamridge.cli.errors import CommandError
from streamridge.cli.reading.cells import COMMA, POINT, is_ambiguous, quoted, readings
from streamridge.cli.reading.table import FileTable


class DecimalMarks:
    def __init__(self, table: FileTable, given: str | None, notes: list[str]) -> None:
        self._table = table
        self._given = None if table.decimal else given
        self._fixed = table.decimal or given
        self._notes = notes
        self._shown: dict[str, str] = {}  # by a cell of the column itself
        self._explained: set[str] = set()

    def observe(self, column: str, cells: Iterable[str]) -> None:
        """Settle a column's mark by its cells that can be read only one way, such as 2,5 or 1,234.5."""
        if not self.of(column):
            votes = Counter(mark for values in map(readings, cells) if len(values) == 1 for mark in values)
            if votes:
                self._shown[column] = votes.most_common(1)[0][0]

    def of(self, column: str) -> str | None:
        return self._fixed or self._shown.get(column)

    def value(self, column: str, cell: str, line: int) -> float:
        """The number in a cell, or NaN if it holds none."""
        if not is_ambiguous(cell):
            return readings(cell).get(self.of(column) or POINT, math.nan)
        mark = self.of(column) or self._mark_of_the_file(column, cell, line)
        value = readings(cell)[mark]
        is_doubtful = mark not in cell or not (self._fixed or self._shown)
        if is_doubtful and not self._given and column not in self._explained:
            self._explained.add(column)
            self._notes.append(
                f"{self._table.place(line)}: read {quoted(cell)} in {column!r} as {value:g}, "
                f"taking {mark!r} for the decimal mark (see --decimal)"
            )
        return value

    def _mark_of_the_file(self, column: str, cell: str, line: int) -> str:
        elsewhere = set(self._shown.values())
        if len(elsewhere) == 1:
            return elsewhere.pop()
        if self._table.separator == COMMA and POINT in cell:  # where commas are decimal, they do not separate cells
            return POINT
        values = readings(cell)
        raise CommandError(
            f"{self._table.place(line)}: {quoted(cell)} in {column!r} could be {values[POINT]:g} or {values[COMMA]:g}; "
            "give --decimal point for the first or --decimal comma for the second"
        )
