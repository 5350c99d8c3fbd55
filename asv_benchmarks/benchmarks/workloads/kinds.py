"""The two kinds of workload: a Race is timed, a Figure reports a number.

Defining either costs nothing. Data is made, and peers are imported, only when it is run; a peer that is not
installed raises ModuleNotFoundError then.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Job(NamedTuple):
    run: Callable[[], Any]
    check: Callable[[], None]  # called first; does the work once and raises AssertionError on a wrong answer


class Side(NamedTuple):
    """A way to do a race's work. `prepare` turns the race's data into a Job, and is not timed."""

    name: str
    prepare: Callable[[Any], Job]


class Rival(NamedTuple):
    """Another side, and our target against it: so many times `faster`, or `within` so many times its time."""

    side: Side
    faster: float | None = None
    within: float | None = None


class Work(NamedTuple):
    """The least that any method has to do."""

    bytes_read: int
    flops: float


@dataclass(frozen=True)
class Race:
    name: str
    data: Callable[[], Any]
    ours: Callable[[Any], Job]
    rivals: tuple[Rival, ...] = ()
    calls: Callable[[Any], int] = lambda data: 1  # how many times one run does what the name says
    work: Callable[[Any], Work] | None = None


class Goal(NamedTuple):
    at_least: float | None = None
    at_most: float | None = None


@dataclass(frozen=True)
class Figure:
    """`measure` gives our number and `beside` gives others to read it against, from which `goal` may follow."""

    name: str
    unit: str
    measure: Callable[[], float]
    goal: Callable[[Mapping[str, float]], Goal]
    beside: Mapping[str, Callable[[], float]] = field(default_factory=dict)
