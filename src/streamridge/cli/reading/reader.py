"""A table's cells as numbers, labels and times, with the reason for each cell that is unusable."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamridge.cli.reading.arrays import count_numbers, plain_numbers, text_cells
from streamridge.cli.reading.cells import POINT, mostly_numbers
from streamridge.cli.reading.conventions import Conventions
from streamridge.cli.reading.decimals import DecimalMarks
from streamridge.cli.reading.labels import LabelColumn, OwnSpellings
from streamridge.cli.reading.table import TOO_LONG, CellBlock, FileTable, Floats, Mask, Texts
from streamridge.cli.reading.times import TimeColumn
from streamridge.cli.reading.totals import Totals
from streamridge.cli.reading.units import ColumnUnits

_SAMPLE_CELLS = 100
_LARGEST = 1e120  # a model refuses values from here on


@dataclass(frozen=True)
class Request:
    """The columns to read, by what they are read as."""

    numbers: Sequence[str] = ()
    labels: Sequence[str] = ()
    times: Sequence[str] = ()
    nullable: frozenset[str] = frozenset()  # of the numbers and labels: those in which a gap is no fault
    verbatim: Sequence[str] = ()
    targets: Sequence[str] = ()  # of the numbers: a row is usable if it has any of them
    watched: Sequence[str] = ()  # not read, but the numbers in them are counted
    own_spellings: Mapping[str, OwnSpellings] = field(default_factory=dict)  # of the labels, by column

    @property
    def names(self) -> list[str]:
        return [*self.numbers, *self.labels, *self.times]

    def __add__(self, other: "Request") -> "Request":
        required = {name for request in (self, other) for name in request.names if name not in request.nullable}
        return Request(
            list(dict.fromkeys([*self.numbers, *other.numbers])),
            list(dict.fromkeys([*self.labels, *other.labels])),
            list(dict.fromkeys([*self.times, *other.times])),
            (self.nullable | other.nullable) - required,
            [*self.verbatim, *other.verbatim],
            [*self.targets, *other.targets],
            [*self.watched, *other.watched],
            {**self.own_spellings, **other.own_spellings},
        )


@dataclass(frozen=True)
class Fault:
    """Rows of a block that are unusable for one reason."""

    reason: str
    rows: NDArray[np.intp]
    name: str | None = None  # the column as it was requested, unless the whole row is at fault
    cells: Texts | None = None  # of the whole column, where they are worth showing


@dataclass
class ParsedRows:
    """A block as it was read. Unusable numbers and times are NaN, and unusable labels None."""

    lines: NDArray[np.int64]
    numbers: dict[str, Floats] = field(default_factory=dict)
    labels: dict[str, Texts] = field(default_factory=dict)
    times: dict[str, Floats] = field(default_factory=dict)  # seconds since 1970
    verbatim: list[Texts] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)

    def blame(self, reason: str, where: Mask, name: str | None = None, cells: Texts | None = None) -> None:
        if where.any():
            self.faults.append(Fault(reason, np.flatnonzero(where), name, cells))

    def faulty(self, except_in: Collection[str] = ()) -> Mask:
        found = np.zeros(len(self.lines), dtype=bool)
        for fault in self.faults:
            found[fault.rows] |= fault.name not in except_in
        return found

    def usable(self, targets: Collection[str] = ()) -> Mask:
        """The rows that have no fault, except that they may lack all but one of the `targets`."""
        has_a_target = ~np.isnan([self.numbers[name] for name in targets]).all(axis=0) if targets else True
        return ~self.faulty(except_in=targets) & has_a_target


class FileReader:
    """Reads a table once. What its columns hold is judged by the first block."""

    def __init__(self, table: FileTable, conventions: Conventions) -> None:
        self.table = table
        self.notes = list(table.notes)
        self.numbers_seen: Counter[str] = Counter()  # in the watched columns
        self._conventions = conventions
        self._missing_numbers = conventions.missing_numbers()
        self._marks = DecimalMarks(table, conventions.decimal, self.notes)
        self._request = Request()
        self._columns: dict[str, str] = {}  # the table's own name for each requested column
        self._time_columns: dict[str, TimeColumn] = {}
        self._units: dict[str, ColumnUnits] = {}
        self._has_remarks = False
        self._first = next(table.blocks, None)
        self.samples = self._samples_of(self._first) if self._first else {}
        self.numeric = {column for column, cells in self.samples.items() if mostly_numbers(cells)}
        for column in self.numeric:
            self._marks.observe(column, self.samples[column])

    @property
    def is_empty(self) -> bool:
        return self._first is None

    def read(self, request: Request) -> Iterator[ParsedRows]:
        self._request = request
        self._columns = columns = {name: self.table.find(name) for name in [*request.names, *request.verbatim]}
        as_text = {columns[name] for name in [*request.labels, *request.times, *request.verbatim]}
        numeric = {columns[name] for name in request.numbers}
        self._units = {column: ColumnUnits(self.table, column) for column in numeric}
        self.table.bare_numbers.update(column for column in numeric - as_text if self._marks.of(column) == POINT)
        for vector, parts in self.table.vectors.items():
            if 0 < (used := len(numeric.intersection(parts))) < len(parts):
                self.notes.append(
                    f"only {used:,} of the {len(parts):,} parts of {vector!r} in {self.table.name} are used"
                )
        return self._read_blocks(Totals(self.table, self._label_columns(numeric), self._conventions))

    def _read_blocks(self, totals: Totals) -> Iterator[ParsedRows]:
        for block in chain(filter(None, [self._first]), self.table.blocks):
            rows = self._read_block(block)
            usable = rows.usable(self._request.targets)
            rows.blame("the row is a total", totals.among(block, list(rows.numbers.values()), usable))
            yield rows
        self.notes += totals.finish()

    def _label_columns(self, numbers: set[str]) -> set[str]:
        """Where the word Total or Mean would stand: in the first column, or the first that holds text."""
        text = [column for column, cells in self.samples.items() if cells and column not in self.numeric]
        return {self.table.columns[0], *text[:1]} - numbers

    def _samples_of(self, block: CellBlock) -> dict[str, list[str]]:
        """Some cells of each column, without gaps. Those of a row that is too long may lie in the wrong column."""
        in_place = ~block.flaws.get(TOO_LONG, np.zeros(len(block.lines), dtype=bool))
        return {column: self._sample(text_cells(cells)[in_place]) for column, cells in block.columns.items()}

    def _sample(self, texts: Texts) -> list[str]:
        filled = texts[texts != ""]
        return [cell for cell in filled[:: len(filled) // _SAMPLE_CELLS + 1] if not self._conventions.is_gap(cell)]

    def _read_block(self, block: CellBlock) -> ParsedRows:
        request, columns = self._request, self._columns
        rows, sound = ParsedRows(block.lines), np.ones(len(block.lines), dtype=bool)
        for reason, flawed in self._flaws(block).items():
            rows.blame(reason, sound & flawed)
            sound &= ~flawed
        for name in request.numbers:
            rows.numbers[name] = self._read_numbers(rows, name, block.cells(columns[name]), sound)
        for name in request.labels:
            rows.labels[name] = self._read_labels(rows, name, block.spelled(columns[name]), sound)
        for name in request.times:
            rows.times[name] = self._read_times(rows, name, block.cells(columns[name]), sound)
        rows.verbatim = [text_cells(block.spelled(columns[name])) for name in request.verbatim]
        if self.table.more_columns_may_come:
            self.table.columns[:] = dict.fromkeys([*self.table.columns, *block.columns])
        for column in request.watched:
            self.numbers_seen[column] += count_numbers(block.cells(column))
        return rows

    def _flaws(self, block: CellBlock) -> dict[str, Mask]:
        """Words past the last column harm no row, unless they may belong to a column that is read."""
        if block.remarked is None:
            return block.flaws
        if not set(self.table.last_texts).isdisjoint(self._columns.values()):
            return block.flaws | {TOO_LONG: block.flaws[TOO_LONG] | block.remarked}
        if not self._has_remarks:
            first = self.table.place(block.lines[block.remarked][0])
            self.notes.append(f"words past the last column were taken for remarks, first at {first}")
        self._has_remarks = True
        return block.flaws

    def _read_numbers(self, rows: ParsedRows, name: str, cells: pa.Array, sound: Mask) -> Floats:
        column = self._columns[name]
        values = np.where(sound, plain_numbers(cells, self._marks.of(column)), np.nan)
        if not self._missing_numbers and np.abs(values).max() < _LARGEST:
            self._units[column].check(values, rows.lines, {})
            return values
        unread = sound & np.isnan(values)  # gaps, words, and numbers such as 1,200 or $5
        texts, gaps = self._texts_and_gaps(cells, unread)
        others = np.flatnonzero(unread & ~gaps)
        self._marks.observe(column, texts[others])
        values[others] = [self._marks.value(column, texts[row], rows.lines[row]) for row in others]
        gaps |= np.isin(values, self._missing_numbers)
        too_large = ~gaps & (np.abs(values) >= _LARGEST)
        self._blame_gaps(rows, name, gaps)
        rows.blame(f"{column!r} is not a number", sound & ~gaps & np.isnan(values), name, texts)
        rows.blame(f"{column!r} is infinite or beyond {_LARGEST:g}", too_large, name)
        values[gaps | too_large] = np.nan
        self._units[column].check(values, rows.lines, dict(zip(others.tolist(), texts[others], strict=True)))
        return values

    def _read_labels(self, rows: ParsedRows, name: str, cells: pa.Array, sound: Mask) -> Texts:
        """Only the user's markers mean missing here: NA is also a country, and None a common level."""
        times = self._time_column(self._columns[name])
        own_spellings = self._request.own_spellings.get(name, OwnSpellings())
        labels = LabelColumn(times, self._conventions, own_spellings).labels(cells, rows.lines)
        self._blame_gaps(rows, name, sound & (labels == ""))
        labels[~sound | (labels == "")] = None
        return labels

    def _read_times(self, rows: ParsedRows, name: str, cells: pa.Array, sound: Mask) -> Floats:
        column = self._columns[name]
        times = np.where(sound, self._time_column(column).seconds(cells, rows.lines), np.nan)
        unread = sound & np.isnan(times)
        texts, gaps = self._texts_and_gaps(cells, unread)
        time_format = self._conventions.time_format
        expected = f"a time like {time_format}" if time_format else "a date with its year in full (see --time-format)"
        self._blame_gaps(rows, name, gaps)
        rows.blame(f"{column!r} is not {expected}", unread & ~gaps, name, texts)
        return times

    def _time_column(self, column: str) -> TimeColumn:
        if column not in self._time_columns:
            self._time_columns[column] = TimeColumn(self.table, column, self._conventions, self._marks.of(column))
        return self._time_columns[column]

    def _blame_gaps(self, rows: ParsedRows, name: str, gaps: Mask) -> None:
        if name not in self._request.nullable:
            rows.blame(f"{self._columns[name]!r} is missing", gaps, name)

    def _texts_and_gaps(self, cells: pa.Array, among: Mask) -> tuple[Texts, Mask]:
        """The other cells are None, and no gaps."""
        texts, gaps = np.full(len(among), None), among.copy()
        texts[among] = text_cells(cells, among)
        gaps[among] = list(map(self._conventions.is_gap, texts[among]))
        return texts, gaps
