"""A table's cells as numbers, labels and times, with the reason for each cell that is unusable."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamridge.cli.reading.arrays import count_numbers, label_cells, plain_numbers, text_cells
from streamridge.cli.reading.cells import POINT, Conventions, epoch_seconds, mostly_numbers, quoted, readings
from streamridge.cli.reading.decimals import DecimalMarks
from streamridge.cli.reading.delimited import TOTALS
from streamridge.cli.reading.table import Block, Floats, Mask, Table, Texts

_SAMPLE_CELLS = 100
_MODERN_SECONDS = 1e8  # 1973. A smaller number may be a date in disguise, as 20240131 or a spreadsheet's 45322
_LARGEST = 1e120  # a model refuses values from here on


@dataclass(frozen=True)
class Request:
    """The columns to read, by what they are read as."""

    numbers: Sequence[str] = ()
    labels: Sequence[str] = ()
    time: str | None = None
    verbatim: Sequence[str] = ()
    watched: Sequence[str] = ()  # not read, but the numbers in them are counted


@dataclass(frozen=True)
class Fault:
    """Rows of a block that are unusable for one reason."""

    reason: str
    rows: NDArray[np.intp]
    cells: Texts | None = None  # of the whole column, where they are worth showing


@dataclass
class Rows:
    """A block as it was read. Unusable numbers and times are NaN, and unusable labels None."""

    lines: NDArray[np.int64]
    fraction_read: float | None
    columns: dict[str, NDArray[Any]] = field(default_factory=dict)
    times: Floats | None = None
    verbatim: list[Texts] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)

    def blame(self, reason: str, where: Mask, cells: Texts | None = None) -> None:
        if where.any():
            self.faults.append(Fault(reason, np.flatnonzero(where), cells))

    def faulty(self) -> Mask:
        found = np.zeros(len(self.lines), dtype=bool)
        for fault in self.faults:
            found[fault.rows] = True
        return found


class Reader:
    """Reads a table once. What its columns hold is judged by the first block."""

    def __init__(self, table: Table, conventions: Conventions) -> None:
        self.table = table
        self.notes = list(table.notes)
        self.numbers_seen: Counter[str] = Counter()  # in the watched columns
        self._conventions = conventions
        self._missing_numbers = conventions.missing_numbers()
        self._marks = DecimalMarks(table, conventions.decimal, self.notes)
        self._first = next(table.blocks, None)
        first_cells = self._first.columns if self._first else {}
        self.samples = {column: self._sample(cells) for column, cells in first_cells.items()}  # some cells, no gaps
        self.numeric = {column for column, cells in self.samples.items() if mostly_numbers(cells)}
        for column in self.numeric:
            self._marks.observe(column, self.samples[column])

    @property
    def is_empty(self) -> bool:
        return self._first is None

    def start(self, *, only_finished: bool) -> Block:
        """The first block, as far as the file's growth cannot change it, unless that leaves none of what is read."""
        assert self._first is not None
        return self._finished(self._first) if only_finished or len(self._first.lines) > 1 else self._first

    def read(self, request: Request, *, only_finished: bool = False) -> Iterator[Rows]:
        names = [*request.numbers, *request.labels, *request.verbatim, *filter(None, [request.time])]
        columns = {name: self.table.find(name) for name in names}
        if request.time:
            self._note_small_times(columns[request.time])
        as_text = {columns[name] for name in [*request.labels, *request.verbatim, *filter(None, [request.time])]}
        numeric = {columns[name] for name in request.numbers} - as_text
        self.table.bare_numbers.update(column for column in numeric if self._marks.of(column) == POINT)
        # A row that starts with "Total" is data after all if the user asked for that column's levels.
        pardoned = TOTALS if any(columns[name] == self.table.columns[0] for name in request.labels) else None
        blocks: Iterator[Block] = chain(filter(None, [self._first]), self.table.blocks)
        if only_finished:
            blocks = (block for block in map(self._finished, blocks) if len(block.lines))
        return (self._read_block(block, request, columns, pardoned) for block in blocks)

    def _finished(self, block: Block) -> Block:
        return block.head(-1) if block.lines[-1] == self.table.unfinished_line() else block

    def _sample(self, cells: pa.Array) -> list[str]:
        texts = text_cells(cells)
        filled = texts[texts != ""]
        return [cell for cell in filled[:: len(filled) // _SAMPLE_CELLS + 1] if not self._conventions.is_gap(cell)]

    def _note_small_times(self, column: str) -> None:
        cell = next(iter(self.samples.get(column, [])), "")
        if not self._conventions.time_format and readings(cell) and epoch_seconds(cell, None) < _MODERN_SECONDS:
            self.notes.append(f"{column!r} was read as seconds, such as {quoted(cell)}; for dates, give --time-format")

    def _read_block(self, block: Block, request: Request, columns: dict[str, str], pardoned: str | None) -> Rows:
        rows, sound = Rows(block.lines, block.fraction_read), np.ones(len(block.lines), dtype=bool)
        for reason, flawed in block.flaws.items():
            if reason != pardoned:
                rows.blame(reason, sound & flawed)
                sound &= ~flawed
        for name in request.numbers:
            rows.columns[name] = self._read_numbers(rows, columns[name], block.cells(columns[name]), sound)
        for name in request.labels:
            rows.columns[name] = self._read_labels(rows, columns[name], block.cells(columns[name]), sound)
        if request.time:
            rows.times = self._read_times(rows, request.time, text_cells(block.cells(columns[request.time])), sound)
        rows.verbatim = [text_cells(block.cells(columns[name])) for name in request.verbatim]
        if self.table.more_columns_may_come:
            self.table.columns[:] = dict.fromkeys([*self.table.columns, *block.columns])
        for column in request.watched:
            self.numbers_seen[column] += count_numbers(block.cells(column))
        return rows

    def _read_numbers(self, rows: Rows, column: str, cells: pa.Array, sound: Mask) -> Floats:
        values = np.where(sound, plain_numbers(cells, self._marks.of(column)), np.nan)
        if not self._missing_numbers and np.abs(values).max() < _LARGEST:
            return values
        unread = sound & np.isnan(values)  # gaps, words, and numbers such as 1,200 or $5
        texts = np.full(len(values), None)
        texts[unread] = text_cells(cells, unread)
        gaps = self._gaps(texts, unread)
        others = np.flatnonzero(unread & ~gaps)
        self._marks.observe(column, texts[others])
        values[others] = [self._marks.value(column, texts[row], rows.lines[row]) for row in others]
        gaps |= np.isin(values, self._missing_numbers)
        too_large = ~gaps & (np.abs(values) >= _LARGEST)
        rows.blame(f"{column!r} is missing", gaps)
        rows.blame(f"{column!r} is not a number", sound & ~gaps & np.isnan(values), texts)
        rows.blame(f"{column!r} is infinite or beyond {_LARGEST:g}", too_large)
        values[gaps | too_large] = np.nan
        return values

    def _read_labels(self, rows: Rows, column: str, cells: pa.Array, sound: Mask) -> Texts:
        """Only the user's markers mean missing here: NA is also a country, and None a common level."""
        labels = label_cells(cells, missing=self._conventions.missing)
        rows.blame(f"{column!r} is missing", sound & (labels == ""))
        labels[~sound | (labels == "")] = None
        return labels

    def _read_times(self, rows: Rows, name: str, cells: Texts, sound: Mask) -> Floats:
        time_format, gaps = self._conventions.time_format, self._gaps(cells, sound)
        times = np.full(len(cells), np.nan)
        times[sound & ~gaps] = [epoch_seconds(cell, time_format) for cell in cells[sound & ~gaps]]
        expected = f"a time like {time_format}" if time_format else "ISO 8601 or epoch seconds (see --time-format)"
        rows.blame(f"{name!r} is missing", gaps)
        rows.blame(f"{name!r} is not {expected}", sound & ~gaps & np.isnan(times), cells)
        return times

    def _gaps(self, cells: Texts, among: Mask) -> Mask:
        gaps = among.copy()
        gaps[among] = [self._conventions.is_gap(cell) for cell in cells[among]]
        return gaps
