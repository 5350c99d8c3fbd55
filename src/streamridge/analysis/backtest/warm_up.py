"""Which memory says when the wild fits at a key's start are over, so that its rows can be scored."""

import math
from collections.abc import Sequence

from streamridge.memory import Decay, Window, span_length


def _length(memory: Decay | Window | None) -> tuple[float, float]:
    """An order by the rows held. A window of time has no limit on them, so it comes after any of rows."""
    if not isinstance(memory, Window):
        return math.inf, math.inf
    size = span_length("size", memory.size)
    return (math.inf if memory.timed else size), size


def longest_warm_ups(memories: Sequence[Decay | Window | None]) -> list[float]:
    """For each memory, the rows at which its fits are warm however many features they have.

    Only the longest memory is waited for, and only until it is full: the fits of a short window stay wild, and its
    errors should show that.
    """
    longest = max(memories, key=_length)
    full = _length(longest)[0]
    if isinstance(longest, Window) and not longest.timed:
        full -= span_length("step", longest.step) - 1
    return [full if memory == longest else 0.0 for memory in memories]
