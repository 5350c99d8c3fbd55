"""What was measured, and whether it meets its target."""

from dataclasses import dataclass

from benchmarks.workloads.kinds import Goal, Work

NEAR_THE_LIMIT = 0.85


@dataclass(frozen=True)
class RivalResult:
    name: str
    seconds: float | None
    faster: float | None = None
    within: float | None = None


@dataclass(frozen=True)
class RaceResult:
    name: str
    seconds: float
    rivals: list[RivalResult]
    work: Work | None = None

    def verdict(self, rival, ceilings):
        """A target that lies beyond the machine's limit is met by coming near that limit."""
        if not (rival.faster or rival.within):
            return ""
        if rival.seconds is None:
            return "unchecked"
        allowed = rival.seconds / rival.faster if rival.faster else rival.seconds * rival.within
        if self.seconds <= allowed:
            return "met"
        limit = ceilings.seconds_for(self.work) if self.work else 0
        return "met at the limit" if allowed < limit and limit / self.seconds >= NEAR_THE_LIMIT else "missed"


@dataclass(frozen=True)
class FigureResult:
    name: str
    unit: str
    value: float | None
    beside: dict[str, float | None]
    goal: Goal | None

    def verdict(self):
        match self.goal:
            case Goal(at_least=int() | float() as least):
                return "met" if self.value >= least else "missed"
            case Goal(at_most=int() | float() as most):
                return "met" if self.value <= most else "missed"
        return "unchecked" if None in (self.value, *self.beside.values()) else ""
