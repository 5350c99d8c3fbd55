"""The account of what was left out of a run, and why."""

import sys
from dataclasses import asdict, dataclass, field
from typing import Any

from streamridge.cli.errors import CommandError
from streamridge.cli.reading.cells import quoted
from streamridge.cli.reading.reader import ParsedRows
from streamridge.cli.reading.table import FileTable, Mask

_MOST_LINES = 12


@dataclass
class RowReason:
    reason: str
    rows: int
    first: str  # where it was first met, with the cell if that helps

    def __str__(self) -> str:
        return f"{self.reason} ({counted(self.rows, 'row')}; {'first ' * (self.rows > 1)}at {self.first})"


@dataclass
class Omissions:
    strict: bool = False
    rows: int = 0
    row_reasons: dict[str, RowReason] = field(default_factory=dict)  # a row can count under several
    columns: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add_rows(self, reason: str, rows: int, first: str) -> None:
        if self.strict:
            raise CommandError(f"{first}: {reason}; mend it, or drop --strict to leave such rows out")
        self.row_reasons.setdefault(reason, RowReason(reason, 0, first)).rows += rows

    def add_refusals(self, rows: int, place: str, reason: str) -> None:
        """Each reason quotes its own value, so they count as one. What the model expected is in Python's terms."""
        self.add_rows("the model refused the row", rows, f"{place}: {reason.partition('; expected')[0]}")

    def add_faults(self, table: FileTable, rows: ParsedRows, among: Mask | None = None) -> None:
        """Count a block's faults, in all its rows or some."""
        faults = [(fault.rows if among is None else fault.rows[among[fault.rows]], fault) for fault in rows.faults]
        faults = [(found, fault) for found, fault in faults if len(found)]
        for found, fault in sorted(faults, key=lambda pair: pair[0][0]):  # --strict names the earliest
            cell = "" if fault.cells is None else f", {quoted(fault.cells[found[0]])}"
            self.add_rows(fault.reason, len(found), table.place(rows.lines[found[0]]) + cell)

    def commonest_reasons(self) -> list[RowReason]:
        return sorted(self.row_reasons.values(), key=lambda reason: -reason.rows)

    def in_short(self) -> str:
        return "; ".join(map(str, self.commonest_reasons()[:3])) or "; ".join(self.notes)

    def as_json(self) -> dict[str, Any]:
        return {
            "left_out": {
                "rows": self.rows,
                "row_reasons": [asdict(reason) for reason in self.commonest_reasons()],
                "columns": self.columns,
            },
            "notes": self.notes,
        }

    def print(self, rows_heading: str | None = None) -> None:
        """Write the account to standard error. `rows_heading` is for unusable rows that were not just left out."""
        if rows_heading is None:
            rows_heading = f"Left out {counted(self.rows, 'row')}:" if self.rows else "Rows that lack a target:"
        _print_section(
            f"Left out {counted(len(self.columns), 'column')}:", [f"{c!r} {why}" for c, why in self.columns.items()]
        )
        _print_section(rows_heading, [str(reason) for reason in self.commonest_reasons()])
        _print_section("Note:", self.notes)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _print_section(heading: str, lines: list[str]) -> None:
    if len(lines) > _MOST_LINES:
        lines = [*lines[: _MOST_LINES - 1], f"and {len(lines) - _MOST_LINES + 1:,} more"]
    if lines:
        print(heading, *lines, sep="\n  ", file=sys.stderr)
