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
from streamridge.cli.reading.cells import POINT, mostly_numbers
from streamridge.cli.reading.conventions import Conventions
from streamridge.cli.reading.decimals import DecimalMarks
from streamridge.cli.reading.table import Block, Floats, Mask, Table, Texts
from streamridge.cli.reading.times import TimeColumn
from streamridge.cli.reading.totals import TOTAL, Totals

_SAMPLE_CELLS = 100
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
        self._time_columns: dict[str, TimeColumn] = {}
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
        as_text = {columns[name] for name in [*request.labels, *request.verbatim, *filter(None, [request.time])]}
        numeric = {columns[name] for name in request.numbers} - as_text
        self.table.bare_numbers.update(column for column in numeric if self._marks.of(column) == POINT)
        blocks: Iterator[Block] = chain(filter(None, [self._first]), self.table.blocks)
        if only_finished:
            blocks = (block for block in map(self._finished, blocks) if len(block.lines))
        return self._read_blocks(blocks, request, columns)

    def _read_blocks(self, blocks: Iterator[Block], request: Request, columns: dict[str, str]) -> Iterator[Rows]:
        totals = Totals(self.table, self._label_columns({columns[name] for name in request.numbers}), self._conventions)
        for block in blocks:
            rows = self._read_block(block, request, columns)
            numbers = [rows.columns[name] for name in request.numbers]
            if (is_total := totals.among(block, numbers, rows.faulty())).any():
                rows.blame(TOTAL, is_total)
                rows.columns |= {name: np.where(is_total, np.nan, rows.columns[name]) for name in request.numbers}
            yield rows
        totals.finish()

    def _label_columns(self, numbers: set[str]) -> set[str]:
        """Where the word Total would stand: in the first column, or the first that holds text."""
        text = [column for column, cells in self.samples.items() if cells and column not in self.numeric]
        return {self.table.columns[0], *text[:1]} - numbers if self.table.separator else set()

    def _finished(self, block: Block) -> Block:
        return block.head(-1) if block.lines[-1] == self.table.unfinished_line() else block

    def _sample(self, cells: pa.Array) -> list[str]:
        texts = text_cells(cells)
        filled = texts[texts != ""]
        return [cell for cell in filled[:: len(filled) // _SAMPLE_CELLS + 1] if not self._conventions.is_gap(cell)]

    def _read_block(self, block: Block, request: Request, columns: dict[str, str]) -> Rows:
        rows, sound = Rows(block.lines, block.fraction_read), np.ones(len(block.lines), dtype=bool)
        for reason, flawed in block.flaws.items():
            rows.blame(reason, sound & flawed)
            sound &= ~flawed
        for name in request.numbers:
            rows.columns[name] = self._read_numbers(rows, columns[name], block.cells(columns[name]), sound)
        for name in request.labels:
            rows.columns[name] = self._read_labels(rows, columns[name], block.spelled(columns[name]), sound)
        if request.time:
            rows.times = self._read_times(rows, columns[request.time], block.cells(columns[request.time]), sound)
        rows.verbatim = [text_cells(block.spelled(columns[name])) for name in request.verbatim]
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

    def _read_times(self, rows: Rows, column: str, cells: pa.Array, sound: Mask) -> Floats:
        if column not in self._time_columns:
            self._time_columns[column] = TimeColumn(self.table, column, self._conventions, self._marks.of(column))
        times = np.where(sound, self._time_columns[column].seconds(cells, rows.lines), np.nan)
        unread = sound & np.isnan(times)
        texts = np.full(len(times), None)
        texts[unread] = text_cells(cells, unread)
        gaps, time_format = self._gaps(texts, unread), self._conventions.time_format
        expected = f"a time like {time_format}" if time_format else "a date with its year in full (see --time-format)"
        rows.blame(f"{column!r} is missing", gaps)
        rows.blame(f"{column!r} is not {expected}", unread & ~gaps, texts)
        return times

    def _gaps(self, cells: Texts, among: Mask) -> Mask:
        gaps = among.copy()
        gaps[among] = [self._conventions.is_gap(cell) for cell in cells[among]]
        return gaps
