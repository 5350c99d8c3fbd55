"""What the user said about the files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from streamridge.cli.reading.cells import readings
from streamridge.support.missing import MISSING_MARKERS


@dataclass(frozen=True)
class LineRange:
    first: int = 1
    last: int | None = None


@dataclass(frozen=True)
class Conventions:
    """Each field is the option of that name. None leaves it to the file."""

    missing: Sequence[str] = ()
    decimal: str | None = None
    separator: str | None = None
    header: int | None = None
    row_names: bool | None = None
    lines: LineRange = LineRange()
    join_tables: bool = False
    totals: Literal["drop", "keep"] | None = None
    sheet: str | None = None
    encoding: str | None = None
    time_format: str | None = None
    time_unit: str | None = None
    vectors_as_text: bool = False  # not typed, but remembered by a state whose files were hashed that way

    def is_gap(self, cell: str | None) -> bool:
        """Whether this cell, in a column of numbers, says that there is no value."""
        return cell is None or cell.strip().lower() in MISSING_MARKERS or cell.strip() in self.missing

    def is_word(self, cell: str) -> bool:
        return not readings(cell) and not self.is_gap(cell)

    def missing_numbers(self) -> list[float]:
        """The markers that are numbers, so that -200 also matches -200.0."""
        return [next(iter(values.values())) for values in map(readings, self.missing) if values]
