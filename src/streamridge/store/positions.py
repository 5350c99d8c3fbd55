"""Which offsets of each source have been dealt with, so that a replay counts no row twice.

A source's offsets are half-open ranges, in order and with gaps between them. They are kept in a table of ranges, which
`kernels.offsets` can change in place. Its first row says how many ranges are IN_USE and whether the source came
OUT_OF_ORDER, and it has rows to spare.

Old gaps must be closed, or a log whose offsets skip would take ever more memory. An offset among those may be a replay
or a row that is very late. It is a replay if its source has only ever come in order, and is otherwise refused.
"""

import numpy as np

from streamridge.errors import InputError, MergeError
from streamridge.kernels.admitting.offsets import IN_USE, MOST_GAPS, OUT_OF_ORDER
from streamridge.kernels.columns import Integers
from streamridge.store.journal import Journal

_WIDEST_KEPT = MOST_GAPS // 2  # of the gaps before the newest MOST_GAPS

NO_SOURCE: Integers = np.empty((0, 2), np.int64)
"""The table for rows that have no source."""


def runs_of(offsets: Integers) -> Integers:
    """The ranges that hold just these offsets."""
    steps = np.diff(offsets)
    if steps.min(initial=0) < 0:
        return runs_of(np.sort(offsets))
    ends = np.flatnonzero(steps > 1)
    return np.column_stack([offsets[np.append(0, ends + 1)], offsets[np.append(ends, -1)] + 1])


def keep_table(table: Integers, journal: Journal) -> None:
    """Note all of a table that the kernel may change."""
    if len(table):
        journal.keep(table, slice(1 + table[0, IN_USE]))


def _united(ranges: Integers) -> tuple[Integers, int]:
    """Ranges in any order, joined where they touch. If that leaves too many, also the offset below which some are."""
    starts, stops = ranges[np.argsort(ranges[:, 0], kind="stable")].T
    reached = np.maximum.accumulate(stops)
    gaps, closed_below = np.flatnonzero(starts[1:] > reached[:-1]), 0
    if len(gaps) > 2 * MOST_GAPS:
        older, newest = gaps[:-MOST_GAPS], gaps[-MOST_GAPS:]
        # Among equals, those kept are spread evenly, so that a source that goes back to fill them soon meets one.
        spacing = np.arange(len(older)) % (len(older) // _WIDEST_KEPT)
        widest = older[np.lexsort([spacing, reached[older] - starts[older + 1]])[:_WIDEST_KEPT]]
        gaps, closed_below = np.append(np.sort(widest), newest), int(starts[older[-1] + 1])
    return np.column_stack([starts[np.append(0, gaps + 1)], reached[np.append(gaps, -1)]]), closed_below


class Positions:
    def __init__(self) -> None:
        self.tables: dict[str, Integers] = {}
        self.closed_below: dict[str, int] = {}
        """For each source that has had gaps closed, an offset above them all."""

    def ranges(self, source: str) -> Integers:
        table = self.tables.get(source, NO_SOURCE)
        return table[1 : table[0, IN_USE] + 1] if len(table) else table

    def is_out_of_order(self, source: str) -> bool:
        return source in self.tables and bool(self.tables[source][0, OUT_OF_ORDER])

    def note_past(self, source: str, is_out_of_order: bool, closed_below: int, journal: Journal) -> None:
        """Add to what is known of the gaps of a source that has a table."""
        if is_out_of_order:
            journal.keep(self.tables[source], (0, OUT_OF_ORDER))
            self.tables[source][0, OUT_OF_ORDER] = True
        if closed_below > self.closed_below.get(source, 0):
            journal.set(self, closed_below=self.closed_below | {source: closed_below})

    def next_offsets(self) -> dict[str, int]:
        return {source: self.ranges(source).item(-1) for source in sorted(self.tables)}

    def admit(self, source: str, offsets: Integers, journal: Journal) -> np.ndarray | None:
        """Cover a batch's offsets. Returns which of its rows were new, or None if all were.

        Rows in a row that share an offset are one message. If it comes again after another, it is a replay.
        """
        ranges, rising = self.ranges(source), bool((offsets[1:] >= offsets[:-1]).all())
        if rising and (len(ranges) == 0 or offsets[0] >= ranges[-1, 1]):
            self.cover(source, runs_of(offsets), journal)
            return None
        fresh: np.ndarray = np.searchsorted(ranges.ravel(), offsets, "right") % 2 == 0
        doubtful = offsets[~fresh & (offsets < self.closed_below.get(source, 0))]
        if not rising:
            message = np.cumsum(np.append(0, offsets[1:] != offsets[:-1]))
            _, first_rows, distinct = np.unique(offsets, return_index=True, return_inverse=True)
            fresh &= message == message[first_rows][distinct]
        goes_back = bool((np.diff(offsets[fresh], prepend=ranges[-1, 1] if len(ranges) else 0) < 0).any())
        if len(doubtful) and (goes_back or self.is_out_of_order(source)):
            raise InputError(
                f"offset {doubtful[0]} of {source!r} may be a replay or a late row: the source comes out of order, and "
                f"with over {MOST_GAPS:,} gaps, those below {self.closed_below[source]} are no longer all known; "
                "expected offsets from there on. Give a row that is surely new another source"
            )
        self.cover(source, runs_of(offsets), journal)
        self.note_past(source, goes_back, 0, journal)
        return fresh

    def cover(self, source: str, new: Integers, journal: Journal) -> None:
        """Add some ranges."""
        old = self.ranges(source)
        if len(new) == 1 and len(old) and old[-1, 1] == new[0, 0]:
            journal.keep(self.tables[source], (len(old), 1))
            old[-1, 1] = new[0, 1]
            return
        ranges, closed_below = _united(np.concatenate([old, new]))
        table = np.zeros((1 + min(2 * len(ranges) + 1, 2 * MOST_GAPS + 1), 2), np.int64)
        table[0, IN_USE], table[0, OUT_OF_ORDER] = len(ranges), self.is_out_of_order(source)
        table[1 : len(ranges) + 1] = ranges
        journal.set(self, tables=self.tables | {source: table})
        self.note_past(source, False, closed_below, journal)

    def advance(self, source: str, position: int, journal: Journal) -> None:
        """Cover the offset before a position, and all from the source's own position up to it."""
        old = self.ranges(source)
        start = max(0, min(position - 1, old.item(-1) if len(old) else position))
        self.cover(source, np.array([[start, position]]), journal)

    def forget(self, source: str, journal: Journal) -> None:
        journal.set(self, tables={name: table for name, table in self.tables.items() if name != source})
        journal.set(self, closed_below={name: offset for name, offset in self.closed_below.items() if name != source})

    def merge(self, other: "Positions", journal: Journal) -> None:
        for source in other.tables:
            theirs = other.ranges(source)
            both = np.concatenate([self.ranges(source), theirs])
            starts, stops = both[np.lexsort(both.T[::-1])].T
            shared_stops = np.minimum(stops[1:], np.maximum.accumulate(stops)[:-1])
            closed_below = max(side.closed_below.get(source, 0) for side in (self, other))
            for clash in np.flatnonzero(starts[1:] < shared_stops)[:1]:
                if starts[clash + 1] < closed_below:
                    raise MergeError(
                        f"the offsets of source {source!r} interleave, with over {MOST_GAPS:,} gaps, so rows that both "
                        "models have learned cannot be ruled out; give each worker a source of its own"
                    )
                raise MergeError(
                    f"both models have learned offsets {starts[clash + 1]} to {shared_stops[clash] - 1} of source "
                    f"{source!r}, which would count twice; merge only models of different sources or offsets"
                )
            goes_back = source in self.tables and theirs[0, 0] < self.ranges(source)[-1, 1]
            self.cover(source, theirs, journal)
            self.note_past(source, goes_back or other.is_out_of_order(source), closed_below, journal)
