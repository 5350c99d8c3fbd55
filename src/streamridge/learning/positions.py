"""Which offsets of each source have been dealt with, so that a replay counts no row twice.

A source's offsets are half-open ranges, in order and with gaps between them. They are kept in a table of ranges, which
`kernels.offsets` can change in place: its first row holds their count, and it has rows to spare.
"""

import numpy as np

from streamridge.errors import InputError, MergeError
from streamridge.journal import Journal
from streamridge.kernels.columns import Integers
from streamridge.kernels.offsets import MOST_GAPS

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
        journal.keep(table, slice(1 + table[0, 0]))


def _united(ranges: Integers) -> Integers:
    """Ranges in any order, joined where they touch."""
    starts, stops = ranges[np.argsort(ranges[:, 0], kind="stable")].T
    reached = np.maximum.accumulate(stops)
    gaps = np.flatnonzero(starts[1:] > reached[:-1])
    if len(gaps) > 2 * MOST_GAPS:
        widths = starts[gaps + 1] - reached[gaps]
        gaps = np.sort(gaps[np.argsort(-widths, kind="stable")[:MOST_GAPS]])
    return np.column_stack([starts[np.append(0, gaps + 1)], reached[np.append(gaps, -1)]])


def _may_fall_in_closed_gaps(ranges: Integers, offsets: Integers, fresh: np.ndarray) -> bool:
    """Only gaps that will never be filled may be closed. Filling a narrow one shows that this source's are not such."""
    following = np.searchsorted(ranges[:, 0], offsets[fresh & (offsets < ranges[-1, 1])])
    if len(following) == 0:
        return False
    widths = ranges[1:, 0] - ranges[:-1, 1]
    filled_widths = widths[following[following > 0] - 1]
    return bool(not fresh.all() or (filled_widths <= np.median(widths)).any())


class Positions:
    def __init__(self) -> None:
        self.tables: dict[str, Integers] = {}

    def ranges(self, source: str) -> Integers:
        table = self.tables.get(source, NO_SOURCE)
        return table[1 : table[0, 0] + 1] if len(table) else table

    def next_offsets(self) -> dict[str, int]:
        return {source: self.ranges(source).item(-1) for source in sorted(self.tables)}

    def unseen(self, source: str, offsets: Integers) -> np.ndarray | None:
        """Which rows are new, or None if all are.

        Rows in a row that share an offset are one message. If it comes again after another, it is a replay.
        """
        ranges, rising = self.ranges(source), bool((offsets[1:] >= offsets[:-1]).all())
        if rising and (len(ranges) == 0 or offsets[0] >= ranges[-1, 1]):
            return None
        fresh: np.ndarray = np.searchsorted(ranges.ravel(), offsets, "right") % 2 == 0
        if len(ranges) > MOST_GAPS and _may_fall_in_closed_gaps(ranges, offsets, fresh):
            raise InputError(
                f"these offsets of {source!r} fill gaps, but with over {MOST_GAPS:,} gaps the narrowest are closed, "
                "and their rows would be taken for replays; expected batches nearer to their order, or a source for "
                "each ordered log"
            )
        if not rising:
            message = np.cumsum(np.append(0, offsets[1:] != offsets[:-1]))
            _, first_rows, distinct = np.unique(offsets, return_index=True, return_inverse=True)
            fresh &= message == message[first_rows][distinct]
        return fresh

    def cover(self, source: str, new: Integers, journal: Journal) -> None:
        """Add some ranges."""
        old = self.ranges(source)
        if len(new) == 1 and len(old) and old[-1, 1] == new[0, 0]:
            journal.keep(self.tables[source], (len(old), 1))
            old[-1, 1] = new[0, 1]
            return
        ranges = _united(np.concatenate([old, new]))
        table = np.zeros((1 + min(2 * len(ranges) + 1, 2 * MOST_GAPS + 1), 2), np.int64)
        table[0, 0], table[1 : len(ranges) + 1] = len(ranges), ranges
        journal.set(self, tables=self.tables | {source: table})

    def advance(self, source: str, position: int, journal: Journal) -> None:
        """Cover the offset before a position, and all from the source's own position up to it."""
        old = self.ranges(source)
        start = max(0, min(position - 1, old.item(-1) if len(old) else position))
        self.cover(source, np.array([[start, position]]), journal)

    def forget(self, source: str, journal: Journal) -> None:
        journal.set(self, tables={name: table for name, table in self.tables.items() if name != source})

    def merge(self, other: "Positions", journal: Journal) -> None:
        for source in other.tables:
            theirs = other.ranges(source)
            both = np.concatenate([self.ranges(source), theirs])
            starts, stops = both[np.lexsort(both.T[::-1])].T
            shared_stops = np.minimum(stops[1:], np.maximum.accumulate(stops)[:-1])
            for clash in np.flatnonzero(starts[1:] < shared_stops)[:1]:
                raise MergeError(
                    f"both models have learned offsets {starts[clash + 1]} to {shared_stops[clash] - 1} of source "
                    f"{source!r}, which would count twice; merge only models of different sources or offsets"
                )
            self.cover(source, theirs, journal)
