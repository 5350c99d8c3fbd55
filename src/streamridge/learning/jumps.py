"""Telling one absurd timestamp from the end of a real outage.

A time far past all the others would wipe the model, so one row alone is not believed. If older rows follow it in its
batch, it is refused. If it comes last it is held back, and the next batch either confirms or discredits it.
"""

from datetime import timedelta
from typing import NamedTuple

import numpy as np

from streamridge.inputs.batch import Batch, Rows
from streamridge.inputs.encoding import Fault
from streamridge.memory import Timeline

_DAY = 86_400.0
_HORIZONS = 20  # a short memory often sees gaps of a few times its length, and recovers from them soon
_SLOW_STREAM = 4  # where every step is a jump, each vouches for the last if it is not this many times as long


class Jumps(NamedTuple):
    faults: list[Fault]
    held_row: int | None


def longest_believed(timeline: Timeline) -> float:
    """The longest step forward, in seconds, that one row may take by itself."""
    return max(timeline.horizon, min(_HORIZONS * timeline.horizon, _DAY))


def best_witness(rows: Rows, held: Batch | None, clock: float, longest: float) -> float:
    """The latest of these times that could vouch for the held row. One far beyond it is just another jump."""
    if held is None or rows.times is None:
        return -np.inf
    time, times = held.rows.time_span.highest, rows.picked(rows.times)
    reach = time + (longest if clock == -np.inf else max(longest, _SLOW_STREAM * (time - clock)))
    return float(times.max(where=times <= reach, initial=-np.inf))


def find_jumps(rows: Rows, clock: float, longest: float) -> Jumps:
    """The rows, if any, whose times stand alone ahead of the clock and of the rest of their batch."""
    lowest, highest, rising = rows.time_span
    faults: list[Fault] = []
    if highest - max(clock, lowest if rows.count > 1 or clock == -np.inf else clock) <= longest:
        return Jumps(faults, None)
    assert rows.times is not None
    times = rows.picked(rows.times)
    latest_first = range(len(times) - 1, -1, -1) if rising else np.argsort(times)[::-1]
    for rank, index in enumerate(latest_first):
        runner_up = max(clock, times[latest_first[rank + 1]] if rank + 1 < len(times) else clock)
        if times[index] - runner_up <= longest or runner_up == -np.inf:
            break
        row = int(index if rows.chosen is None else rows.chosen[index])
        if index == len(times) - 1:
            return Jumps(faults, row)
        gap = timedelta(seconds=round(times[index] - runner_up))
        reason = (
            f"the time {times[index]:.0f} is {gap} after every other, and "
            "older rows follow it; if it is right, sort the batch by time or call advance_clock first"
        )
        faults.append((row, reason))
    return Jumps(faults, None)
