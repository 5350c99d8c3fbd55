"""What is remembered of a stream: everything (`memory=None`), a fading past, or a window."""

import math
from dataclasses import dataclass
from datetime import timedelta
from numbers import Real

import numpy as np

from streamridge.errors import InputError

MOST_PANES = 100_000


def span_length(name: str, span: object) -> float:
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
        span_length("half_life", self.half_life)

    @property
    def timed(self) -> bool:
        """Whether it counts event time rather than rows."""
        return isinstance(self.half_life, timedelta)


@dataclass(frozen=True, init=False)
class Window:
    """Keep at most the last `size` rows, or `timedelta` of event time. The oldest `step` leaves at once.

    Memory grows with `size / step`.
    """

    size: int | timedelta
    step: int | timedelta

    def __init__(self, size: int | timedelta, step: int | timedelta | None = None) -> None:
        span_length("size", size)
        if step is None:
            example = size / 10 if isinstance(size, timedelta) else 1
            raise InputError(
                f"Window({size!r}) has no step; expected how much of it leaves at once, as in "
                f"Window({size!r}, step={example!r}). Memory grows with size / step"
            )
        vars(self).update(size=size, step=step)
        self._check()

    def _check(self) -> None:
        size, step = span_length("size", self.size), span_length("step", self.step)
        whole = size.is_integer() and step.is_integer()
        if self.timed != isinstance(self.step, timedelta) or not (self.timed or whole):
            raise InputError(f"{self!r} is not valid; expected two whole numbers of rows or two timedeltas")
        if not 1 <= size / step <= MOST_PANES:
            raise InputError(f"{self!r} has {size / step:g} steps; expected 1 to {MOST_PANES:,}, so change the step")

    @property
    def timed(self) -> bool:
        """Whether it counts event time rather than rows."""
        return isinstance(self.size, timedelta)
