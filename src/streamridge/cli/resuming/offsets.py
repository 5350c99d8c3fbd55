"""Counting each row once by a column that rises, such as an ID or a time, in whatever order the files have their rows.

Each file covers the span from its least offset to its greatest, and a row within a covered span is known. At the ends
of a span an export may have caught only some of the rows that share a time, so those rows are known by their values.
"""

import argparse
import hashlib
import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamridge.cli.errors import CommandError
from streamridge.cli.memos import recall, replace_memos
from streamridge.cli.reading.cells import POINT, quoted, readings
from streamridge.cli.reading.reader import FileReader, ParsedRows, Request
from streamridge.cli.reading.table import Floats, Mask
from streamridge.cli.reading.times import is_date, iso_seconds
from streamridge.cli.resuming.known_files import FilePass, KnownFiles
from streamridge.distributed.partitioned import Stream

MOST_ROWS_AT_AN_END = 100_000
_BEFORE_ALL = -1e300


class OffsetSpan(NamedTuple):
    low: float
    high: float


class Covered:
    """The offsets that a state has learned."""

    def __init__(self, ridge: Stream, column: str) -> None:
        self.column = column
        self.spans: list[OffsetSpan] = []  # in order, and apart
        self.rows_at: dict[float, Counter[str]] = {}  # digests of the rows at each end of a span
        memos = [memo for memo in recall(ridge, "offsets") if memo["column"].casefold() == column.casefold()]
        self._kind: str | None = memos[0]["kind"] if memos else None
        rows_at = [
            (end, Counter[str](rows)) for memo in memos for end, rows in zip(memo["span"], memo["rows"], strict=True)
        ]
        self.add([OffsetSpan(*memo["span"]) for memo in memos], rows_at)

    def save_in(self, ridge: Stream) -> None:
        """Spans of any other column go, since they now lack rows."""
        memos = {
            str(list(span)): {
                "column": self.column,
                "kind": self._kind,
                "span": list(span),
                "rows": [dict(self.rows_at[end]) for end in span],
            }
            for span in self.spans
        }
        replace_memos(ridge, "offsets", memos)

    def expect(self, kind: str, where: str) -> None:
        """A day can also be 45778, 20250501 or a count since 1970, and none of those compares with a time."""
        self._kind = self._kind or kind
        if kind != self._kind:
            raise CommandError(
                f"{where} has {kind}, but the offsets before it are {self._kind}, so rows could count twice; "
                "write them all in one way"
            )

    def add(self, spans: Iterable[OffsetSpan], rows_at: Iterable[tuple[float, Counter[str]]]) -> None:
        joined: list[OffsetSpan] = []
        for span in sorted([*self.spans, *spans]):
            if joined and span.low <= joined[-1].high:
                joined[-1] = OffsetSpan(joined[-1].low, max(joined[-1].high, span.high))
            else:
                joined.append(span)
        ends: dict[float, Counter[str]] = {end: Counter() for span in joined for end in span}
        for end, rows in [*self.rows_at.items(), *rows_at]:
            if end in ends:
                ends[end] |= rows
        self.spans, self.rows_at = joined, ends

    def add_all_up_to(self, offset: float) -> None:
        self.add([OffsetSpan(_BEFORE_ALL, float(np.nextafter(offset, np.inf)))], [])

    def overlaps(self, other: "Covered") -> bool:
        return any(ours.low <= theirs.high and theirs.low <= ours.high for ours in self.spans for theirs in other.spans)


def covered_offsets(ridge: Stream, options: argparse.Namespace) -> Covered:
    covered = Covered(ridge, options.offset)
    if options.after is not None:
        offset = readings(options.after).get(POINT, iso_seconds(options.after))
        if not math.isfinite(offset):
            raise CommandError(f"--after is {options.after!r}; expected a number, or a time such as 2025-05-13T09:30")
        covered.expect("numbers" if readings(options.after) else "times", "--after")
        covered.add_all_up_to(offset)
    elif ridge.n_rows and not covered.spans:
        raise CommandError(
            f"{options.out} has rows that it learned without --offset {options.offset}; "
            f"give --after with the greatest {options.offset!r} among them, this once"
        )
    return covered


class OffsetsPass(FilePass):
    """One reading of a file, whose known rows are those with covered offsets."""

    def __init__(self, path: str, known_files: KnownFiles, covered: Covered, options: argparse.Namespace) -> None:
        super().__init__(path, known_files, start=None)
        self._covered, self._options = covered, options
        self._ends = np.array(covered.spans).ravel()
        self._unmet = {end: rows.copy() for end, rows in covered.rows_at.items()}
        self._first_new_line_at: dict[float, int] = {}
        self._rows_at: dict[float, Counter[str]] = {}  # the least and the greatest offset so far

    def request(self, reader: FileReader) -> Request:
        column, self._table = self._covered.column, reader.table
        self._are_numbers = self._table.find(column) in reader.numeric
        if cells := reader.samples.get(self._table.find(column)):
            where = f"{column!r} in {self._table.name}"
            if not (self._are_numbers or self._options.time_format or any(map(is_date, cells))):
                raise CommandError(
                    f"{where} holds text, such as {quoted(cells[0])}; give --offset a column of numbers or of times, "
                    "with --time-format if these are times"
                )
            self._covered.expect("numbers" if self._are_numbers else "times", where)
        return Request(numbers=[column]) if self._are_numbers else Request(times=[column])

    def known(self, rows: ParsedRows) -> Mask:
        offsets = self._offsets_of(rows)
        is_end = np.isin(offsets, self._ends)
        known: Mask = (np.searchsorted(self._ends, offsets) % 2 == 1) & ~is_end
        for row, digest in zip(np.flatnonzero(is_end), _digests(rows, is_end), strict=True):
            unmet = self._unmet[offsets[row]]
            if unmet[digest]:
                unmet[digest] -= 1
                known[row] = True
            else:
                self._first_new_line_at.setdefault(offsets[row], rows.lines[row])
        return known

    def counted(self, rows: ParsedRows, is_counted: Mask) -> None:
        """Only rows that the state now has may widen a span: a mistyped time must not cover the years before it."""
        offsets = self._offsets_of(rows)
        is_counted = is_counted & ~np.isnan(offsets)
        if not is_counted.any():
            return
        candidates = [*self._rows_at, float(offsets[is_counted].min()), float(offsets[is_counted].max())]
        self._rows_at = {end: self._rows_at.get(end, Counter()) for end in (min(candidates), max(candidates))}
        for end, digests in self._rows_at.items():
            digests.update(_digests(rows, is_counted & (offsets == end)))
            if digests.total() > MOST_ROWS_AT_AN_END:
                raise CommandError(
                    f"over {MOST_ROWS_AT_AN_END:,} rows of {self._table.name} share one {self._covered.column!r}; "
                    "give --offset a finer column, such as an ID"
                )

    def finish(self, reader: FileReader) -> None:
        if self._rows_at:
            span = OffsetSpan(min(self._rows_at), max(self._rows_at))
            if not (self._options.as_new or self._known_files.has(self.fingerprint)):
                self._check_is_told_apart(span)
            self._covered.add([span], self._rows_at.items())
        super().finish(reader)

    def _offsets_of(self, rows: ParsedRows) -> Floats:
        return (rows.numbers if self._are_numbers else rows.times)[self._covered.column]

    def _check_is_told_apart(self, span: OffsetSpan) -> None:
        """For a file that the user has not vouched for, and whose very content the state has not read before."""
        for end, line in self._first_new_line_at.items():
            if self._unmet[end].total():
                raise CommandError(
                    f"{self._table.place(line)} has the {self._covered.column!r} of a learned row, but other values, "
                    "so it may be that row after an edit; give --as-new to learn it all the same"
                )
        if any(_BEFORE_ALL < known.low < span.low and span.high < known.high for known in self._covered.spans):
            raise CommandError(
                f"every {self._covered.column!r} in {self._table.name} lies between two that were learned, so its rows "
                "cannot be told from those; leave it out, or if they are new, fit it apart and `merge --as-new`"
            )


def _digests(rows: ParsedRows, chosen: Mask) -> list[str]:
    """Of the values that were read, whatever the order of their columns."""
    columns = [values[chosen].tolist() for kind in (rows.numbers, rows.labels) for _, values in sorted(kind.items())]
    return [hashlib.sha256(repr(values).encode()).hexdigest()[:16] for values in zip(*columns, strict=True)]
