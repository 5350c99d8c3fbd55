"""Which offsets of each source have been dealt with, so that a replay counts no row twice."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from streamridge.errors import InputError, MergeError
from streamridge.kernels.columns import Integers

Range = tuple[int, int]


@dataclass(frozen=True)
class Positions:
    ranges: Mapping[str, tuple[Range, ...]] = field(default_factory=dict)
    """Half-open and in order. A source has several only after a merge."""

    def next_offsets(self) -> dict[str, int]:
        return {source: ranges[-1][1] for source, ranges in self.ranges.items()}

    def unseen(self, source: str, offsets: Integers) -> np.ndarray | None:
        """Which rows are new, or None if all are."""
        position = self.ranges[source][-1][1] if source in self.ranges else 0
        if offsets[0] >= position and (offsets[1:] > offsets[:-1]).all():
            return None
        fresh = offsets > np.maximum.accumulate(np.concatenate([[position - 1], offsets[:-1]]))
        overtaken = ~fresh & (offsets >= position) & ~np.isin(offsets, offsets[fresh])
        if overtaken.any():  # no replay, and dropping it would lose it
            row = int(overtaken.argmax())
            raise InputError(
                f"row {row} has offset {offsets[row]}, after {offsets[:row].max()}; expected a source's offsets "
                "to rise, so sort the batch by offset, and give each partition a source name of its own"
            )
        return fresh

    def advanced(self, source: str, first: int, position: int) -> "Positions":
        *earlier, (start, stop) = self.ranges.get(source, [(first, position)])
        return Positions({**self.ranges, source: (*earlier, (start, max(stop, position)))})

    def joined(self, other: "Positions") -> "Positions":
        ranges = dict(self.ranges)
        for source, theirs in other.ranges.items():
            joined: list[Range] = []
            for start, stop in sorted([*ranges.get(source, ()), *theirs]):
                if joined and start < min(stop, joined[-1][1]):
                    raise MergeError(
                        f"both models have learned offsets {start} to {min(stop, joined[-1][1]) - 1} of source "
                        f"{source!r}, which would count twice; merge only models of different sources or offsets"
                    )
                if joined and start <= joined[-1][1]:
                    joined[-1] = (joined[-1][0], max(stop, joined[-1][1]))
                else:
                    joined.append((start, stop))
            ranges[source] = tuple(joined)
        return Positions(ranges)
