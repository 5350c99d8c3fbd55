"""Which offsets of each source have been dealt with, so that a replay counts no row twice.

Old gaps must be forgotten, or a log whose offsets skip would take ever more memory. An offset among those may be a
replay or a row that is very late, and is refused. A source that is marked as ordered leaves no gaps at all.
"""

import numpy as np

from streamridge.errors import InputError, MergeError
from streamridge.kernels.admitting.offsets import FORGOTTEN_BELOW, IN_USE, IS_ORDERED, START, STOP, Source, cover_all
from streamridge.kernels.columns import Integers
from streamridge.store.journal import Journal

MOST_GAPS = 10_000
"""The newest gaps of a source that are always remembered. Older ones are forgotten once there are twice as many."""

_MOST_RANGES = 2 * MOST_GAPS + 1
_WIDEST_KEPT = MOST_GAPS // 2  # of the gaps before the newest MOST_GAPS

_NO_RANGES: Integers = np.empty((0, 2), np.int64)
NO_SOURCE = Source(np.empty(0, np.int64), _NO_RANGES)
NEW_SOURCE = Source(np.zeros(3, np.int64), _NO_RANGES)
"""It has no room, so nothing is ever written to it."""


class Positions:
    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}

    def _fact(self, name: str, fact: int) -> int:
        return int(self.sources.get(name, NEW_SOURCE).facts[fact])

    def ranges(self, name: str) -> Integers:
        return self.sources.get(name, NEW_SOURCE).ranges[: self._fact(name, IN_USE)]

    def is_ordered(self, name: str) -> bool:
        return bool(self._fact(name, IS_ORDERED))

    def forgotten_below(self, name: str) -> int:
        return self._fact(name, FORGOTTEN_BELOW)

    def next_offsets(self) -> dict[str, int]:
        return {name: self.ranges(name).item(-1) for name in sorted(self.sources) if self._fact(name, IN_USE)}

    def doubt(self, name: str) -> InputError:
        return InputError(
            f"an offset of {name!r} below {self.forgotten_below(name)} may be a replay or a late row: with over "
            f"{MOST_GAPS:,} gaps, the older ones are no longer all known. If its log only skips offsets, as Kafka's "
            f"does, call mark_ordered({name!r}) once; if not, give rows that are surely new another source"
        )

    def put(
        self, name: str, ranges: Integers, forgotten_below: int, is_ordered: bool, journal: Journal, spare: int = 0
    ) -> None:
        """Replace all that is known of a source, with room for so many more ranges."""
        needed = len(ranges) + spare
        room = np.zeros((max(needed, min(2 * needed + 1, _MOST_RANGES)), 2), np.int64)
        room[: len(ranges)] = ranges
        source = Source(np.array([len(ranges), forgotten_below, is_ordered], np.int64), room)
        if name in self.sources:
            journal.keep(self.sources, name)
            self.sources[name] = source
        else:
            journal.insert(self.sources, {name: source})

    def make_room(self, name: str, ranges: int, journal: Journal) -> None:
        """For this many more. Call `limit_gaps` once they are in."""
        self.put(name, self.ranges(name), self.forgotten_below(name), self.is_ordered(name), journal, ranges)

    def keep(self, name: str, journal: Journal) -> None:
        """Get ready for a kernel to cover more offsets."""
        if name in self.sources:
            journal.keep(self.sources[name].facts, slice(None))
            journal.keep(self.sources[name].ranges, slice(self._fact(name, IN_USE)))

    def limit_gaps(self, name: str, journal: Journal) -> None:
        """Give back room beyond the limit, and forget the older and narrower gaps if they are too many."""
        ranges, forgotten_below = self.ranges(name), self.forgotten_below(name)
        if len(self.sources.get(name, NEW_SOURCE).ranges) <= _MOST_RANGES:
            return
        if len(ranges) > _MOST_RANGES:
            starts, stops = ranges.T
            older, newest = np.split(np.arange(len(ranges) - 1), [-MOST_GAPS])
            widest = np.argsort(stops[older] - starts[older + 1], kind="stable")[:_WIDEST_KEPT]
            gaps, forgotten_below = np.append(np.sort(widest), newest), max(forgotten_below, starts[newest[0]])
            ranges = np.column_stack([starts[np.append(0, gaps + 1)], stops[np.append(gaps, -1)]])
        self.put(name, ranges, forgotten_below, self.is_ordered(name), journal)

    def advance(self, name: str, position: int, journal: Journal) -> None:
        """Cover the offset before a position, and all from the source's own position up to it."""
        old = self.ranges(name)
        start = max(0, min(position - 1, old.item(-1) if len(old) else position))
        self.make_room(name, 1, journal)
        cover_all(self.sources[name], np.array([[start, position]], np.int64))
        self.limit_gaps(name, journal)

    def mark_ordered(self, name: str, journal: Journal) -> None:
        if not self.is_ordered(name):
            old = self.ranges(name)
            self.put(name, np.array([[old[0, START], old[-1, STOP]]]) if len(old) else old, 0, True, journal)

    def reset(self, name: str, journal: Journal) -> None:
        if self.is_ordered(name):
            self.put(name, _NO_RANGES, 0, True, journal)
        else:
            journal.keep(self.sources, name)
            del self.sources[name]

    def merge(self, other: "Positions", journal: Journal) -> None:
        for name in other.sources:
            both = np.concatenate([self.ranges(name), other.ranges(name)])
            both = both[np.lexsort(both.T[::-1])]
            forgotten_below = max(self.forgotten_below(name), other.forgotten_below(name))
            _check_apart(name, both, forgotten_below)
            is_ordered = self.is_ordered(name) or other.is_ordered(name)
            self.put(name, _NO_RANGES, forgotten_below, False, journal, spare=len(both))
            cover_all(self.sources[name], both)  # unmarked, as a third model may have the offsets between theirs
            self.sources[name].facts[IS_ORDERED] = is_ordered
            self.limit_gaps(name, journal)


def _check_apart(name: str, ranges: Integers, forgotten_below: int) -> None:
    """Refuse sorted ranges that overlap."""
    starts, stops = ranges.T
    shared_stops = np.minimum(stops[1:], np.maximum.accumulate(stops)[:-1])
    for clash in np.flatnonzero(starts[1:] < shared_stops)[:1]:
        if starts[clash + 1] < forgotten_below:
            raise MergeError(
                f"the offsets of source {name!r} interleave, with over {MOST_GAPS:,} gaps, so rows that both "
                "models have learned cannot be ruled out; give each worker a source of its own"
            )
        raise MergeError(
            f"both models have learned offsets {starts[clash + 1]} to {shared_stops[clash] - 1} of source "
            f"{name!r}, which would count twice; merge only models of different sources or offsets"
        )
