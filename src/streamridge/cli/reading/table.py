"""What every file format is read as: named columns, in blocks of Arrow arrays."""

import difflib
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamridge.cli.errors import CommandError

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Texts = NDArray[np.object_]

TOP_ROWS = 200  # by which a file's dialect and header are judged
TOO_LONG = "the row has more cells than there are columns"


@dataclass(frozen=True)
class CellBlock:
    """Some rows of a file."""

    columns: dict[str, pa.Array]
    lines: NDArray[np.int64]  # where each row starts in the file, from 1
    flaws: dict[str, Mask] = field(default_factory=dict)  # why whole rows are unusable -> which
    remarked: Mask | None = None  # the rows, if any, that are whole and go on with words, such as Provisional
    nested: dict[str, pa.Array] = field(default_factory=dict)  # fields within the columns, such as item.price
    as_text: Callable[[], "CellBlock"] | None = None  # the same rows, where parsing has lost their spelling

    def cells(self, column: str) -> pa.Array:
        found = self.columns.get(column, self.nested.get(column))
        return pa.nulls(len(self.lines), pa.string()) if found is None else found

    def spelled(self, column: str) -> pa.Array:
        """Like `cells`, for a use in which 1.50 is not 1.5."""
        cells = self.cells(column)
        is_lossy = (
            pa.types.is_floating(cells.type) or pa.types.is_nested(cells.type) or pa.types.is_timestamp(cells.type)
        )
        return self.as_text().cells(column) if self.as_text and is_lossy else cells


@dataclass(frozen=True)
class FileTable:
    """An open file."""

    name: str
    columns: list[str]
    blocks: Iterator[CellBlock]
    unnamed: frozenset[str] = frozenset()  # columns that the header gives no name
    nested: tuple[str, ...] = ()  # fields within the columns, which are used only if they are named
    vectors: dict[str, list[str]] = field(default_factory=dict)  # the columns that are the parts of each
    notes: tuple[str, ...] = ()
    header_advice: str | None = None  # for when a column is not found
    shape_advice: str | None = None  # for when the file may be no table in the way that it is read
    last_texts: Sequence[str] = ()  # the columns of a CSV file after its last one of numbers
    decimal: str | None = None  # the decimal mark, where the format fixes it
    separator: str | None = None
    more_columns_may_come: bool = False  # as keys can in JSON Lines; the reader adds them to `columns`
    bare_numbers: set[str] = field(default_factory=set)  # a hint from the reader: columns that need no text
    unit: str = "line"
    fraction_read: Callable[[int], float] | None = None  # once that line has been read; unknown for a pipe
    waiting_line: Callable[[], int | None] = lambda: None  # a last line that was left out, as it may be half written
    unparsed: Iterable[object] = ()  # in place of `blocks`, to read on only for the sake of the fingerprint

    def place(self, line: int) -> str:
        return f"{self.name} {self.unit} {line}"

    def with_constants(self, cells: dict[str, str]) -> "FileTable":
        """With more columns, each of which has one value. Those that the table has stay as they are."""
        new = {name: cell for name, cell in cells.items() if name not in self.columns}

        def widened(block: CellBlock) -> CellBlock:
            constants = {name: pa.repeat(cell, len(block.lines)) for name, cell in new.items()}
            return replace(block, columns=block.columns | constants)

        return replace(self, columns=[*self.columns, *new], blocks=map(widened, self.blocks)) if new else self

    def matches(self, name: str) -> list[str]:
        return matching_names(name, [*self.columns, *self.nested])

    def find(self, name: str) -> str:
        """The one column that matches."""
        if len(alike := self.matches(name)) > 1:
            raise CommandError(
                f"{self.name} has {len(alike)} columns named {name!r}; "
                "give them distinct names, or leave them out with --exclude or --features"
            )
        if alike:
            return alike[0]
        if self.more_columns_may_come:
            return name
        close = difflib.get_close_matches(name, self.columns, n=1)
        advice = f"did you mean {close[0]!r}?" if close else f"it has {listing(self.columns)}"
        further = filter(None, [self.header_advice, self.shape_advice])
        raise CommandError("; ".join([f"{self.name} has no column {name!r}", advice, *further]))


def matching_names(name: str, names: list[str]) -> list[str]:
    """Those that are `name`, or else those that differ from it in letter case alone."""
    return [name] * names.count(name) or [other for other in names if _folded(other) == _folded(name)]


def listing(names: Sequence[str], most: int = 20) -> str:
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
