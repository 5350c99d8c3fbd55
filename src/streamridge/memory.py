"""What is remembered of a stream: everything (`memory=None`), a fading past, or a window."""

import math
from dataclasses import dataclass
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np

from streamridge.errors import InputError

MOST_PANES = 100_000


def _length(name: str, span: object) -> float:
    """A span in rows or seconds."""
    length = span.total_seconds() if isinstance(span, timedelta) else span
    if isinstance(length, bool | np.timedelta64) or not isinstance(length, Real) or not 0 < float(length) < math.inf:
        raise InputError(f"{name} is {span!r}; expected a positive number of rows or a positive datetime.timedelta")
    return float(length)


@dataclass(frozen=True)
class Decay:
    """Halve a row's weight every `half_life`: a number of rows, or a `timedelta` of event time.

    The newest row has weight 1, and alpha does not decay.
    """

    half_life: int | timedelta

    def __post_init__(self) -> None:
        _length("half_life", self.half_life)

    @property
    def timed(self) -> bool:
        """Whether it counts event time rather than rows."""
        return isinstance(self.half_life, timedelta)


@dataclass(frozen=True)
class Window:
    """Keep at most the last `size` rows, or `timedelta` of event time. The oldest `step` leaves at once.

    Memory grows with `size / step`.
    """

    size: int | timedelta
    step: int | timedelta

    def __post_init__(self) -> None:
        size, step = _length("size", self.size), _length("step", self.step)
        whole = size.is_integer() and step.is_integer()
        if self.timed != isinstance(self.step, timedelta) or not (self.timed or whole):
            raise InputError(f"{self!r} is not valid; expected two whole numbers of rows or two timedeltas")
        if not 1 <= size / step <= MOST_PANES:
            raise InputError(f"{self!r} has {size / step:g} steps; expected 1 to {MOST_PANES:,}, so change the step")

    @property
    def timed(self) -> bool:
        """Whether it counts event time rather than rows."""
        return isinstance(self.size, timedelta)


class Timeline:
    """A memory's arithmetic. A row's position is its time in seconds if `timed`, and otherwise its number."""

    def __init__(self, memory: Decay | Window | None) -> None:
        self.forgets = memory is not None
        self.timed = memory is not None and memory.timed
        self.rate = 0.0  # half-lives per unit of position
        self.size = self.step = 0.0
        self.panes = 1
        self.horizon = math.inf  # a jump ahead by this much leaves next to nothing
        if isinstance(memory, Decay):
            half_life = _length("half_life", memory.half_life)
            self.rate, self.horizon = 1 / half_life, 10 * half_life
        elif isinstance(memory, Window):
            self.size, self.step = _length("size", memory.size), _length("step", memory.step)
            size: Any = memory.size  # rows and timedeltas divide exactly, and their lengths in seconds may not
            self.panes, self.horizon = int(-(-size // memory.step)), self.size

    def pane(self, position: Any) -> Any:
        """The last pane that starts, at `pane * step` as rounded, no later than each position."""
        guess = np.floor(position / self.step)
        return guess - (guess * self.step > position) + ((guess + 1) * self.step <= position)

    def first_pane(self, clock: Any) -> Any:
        """The oldest pane still in a window whose newest row is at `clock`."""
        newest = self.pane(clock)
        return np.clip(self.pane(clock - self.size) + 1, newest - self.panes + 1, newest)
