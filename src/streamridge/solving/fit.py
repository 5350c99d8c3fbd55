"""Calling a solver on one system, and the fit that comes of it."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from streamridge.errors import PrecisionError, SolverError
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.record import padded
from streamridge.kernels.solving.equations import Objective, find_vanished
from streamridge.kernels.solving.verdict import OUTCOMES, SAFETY
from streamridge.plugin import Problem, Solver, find_solver
from streamridge.solving.asking import ask, first_solver, l1_solver
from streamridge.solving.checking import Check, judged, squared_errors
from streamridge.solving.clusters import Clusters
from streamridge.solving.inverse import by_cholesky, invert
from streamridge.solving.optimality import Corner, corner_of
from streamridge.solving.system import System
from streamridge.store.records import Moments

_LEAST_ERROR = 1e-15


class Fit:
    """Coefficients for all the targets of some moments, as (k, 2, padded p) pairs in the data's units."""

    iterations: int | None = None
    corner: Corner | None = None
    clusters: Clusters | None = None
    """If its standard errors are to be clustered."""
    keys: int | None = None
    """If the moments are those within keys that each have an intercept, how many those are."""

    def __init__(
        self,
        moments: Moments,
        objective: Objective,
        alpha: Sequence[float],
        pairs: Floats,
        outcomes: Floats,
        solver: str,
    ) -> None:
        self.moments, self.objective, self.alpha, self.solver = moments, objective, alpha, solver
        self.pairs, self.outcomes = pairs, outcomes

    @cached_property
    def system(self) -> System:
        return System(self.moments, self.objective)

    @property
    def coef(self) -> Floats:
        return self.pairs[:, HIGH, : self.moments.p]

    @property
    def centre(self) -> Floats:
        """The point at which each target's prediction is its LEVEL."""
        return self.moments.means[: self.moments.p] if self.objective.fit_intercept else np.zeros(self.moments.p)

    @property
    def l1(self) -> Sequence[float]:
        return self.corner.l1 if self.corner else [0.0] * len(self.alpha)

    def groups(self) -> Iterator[tuple[Integers, System, float]]:
        """Targets that share their equations, with their alpha and the system in their free coefficients."""
        if self.corner:
            smoothed = self.corner.smoothed(self.system, self.coef)
            for target, alpha in enumerate(self.alpha):
                held_at_zero = np.flatnonzero(self.coef[target] == 0)
                yield np.array([target]), System(smoothed, self.objective, held_at_zero), alpha
            return
        alphas = np.array(self.alpha)
        for alpha in sorted(set(self.alpha)):
            yield np.flatnonzero(alphas == alpha), self.system, alpha

    @cached_property
    def errors(self) -> Floats:
        """Each target's estimated relative error, or -1 until it has been measured."""
        return np.full(len(self.alpha), -1.0)

    def squared_errors_on(self, moments: Moments) -> Floats:
        """Each target's weighted sum of squared errors over some rows, about their own means."""
        return squared_errors(moments, self.pairs, self.objective.threads)

    @cached_property
    def squared_errors(self) -> Floats:
        return self.squared_errors_on(self.system.moments)

    @cached_property
    def digits(self) -> float:
        for targets, system, alpha in self.groups():
            if len(unmeasured := targets[self.errors[targets] < 0]):
                found = Check(system, alpha, self.pairs).measure(unmeasured, invert(system, alpha))
                self.errors[unmeasured] = judged(found)[1]
        error = min(1.0, max(SAFETY * self.errors.max(), _LEAST_ERROR))
        return math.floor(-10 * math.log10(error)) / 10

    @cached_property
    def rank(self) -> int:
        system = self.system
        return int(np.count_nonzero(system.scales)) if by_cholesky(system, 0.0) else system.rank


def fit(
    system: System,
    alpha: Sequence[float],
    solver: str | Solver,
    last_coef: Floats | None = None,
    l1: Sequence[float] = (),
) -> Fit:
    """Solve a system for one alpha, and perhaps one l1, per target. `last_coef` is (k, p), in the data's units."""
    if not system.scales.all():
        _refuse_underflow(system, min(alpha))
    l1 = l1 if any(l1) else [0.0] * len(alpha)
    problem = Problem(system, alpha, last_coef, l1)
    if any(l1):
        return _checked_fit(system, alpha, l1, problem, l1_solver(solver))
    try:
        return _checked_fit(system, alpha, l1, problem, first_solver(solver))
    except SolverError as error:
        if solver != "auto" or isinstance(error, PrecisionError):
            raise
    return _checked_fit(system, alpha, l1, problem, find_solver("qr"))


def _refuse_underflow(system: System, alpha: float) -> None:
    if (feature := find_vanished(*system.moments, alpha * system.factors)) >= 0:
        raise PrecisionError(
            f"feature {feature} is too small, as weighted, to be squared in float64 (it varies by under about 1e-135); "
            "rescale it or the weights, or give it a penalty",
            [feature],
        )


def _checked_fit(system: System, alpha: Sequence[float], l1: Sequence[float], problem: Problem, solver: Solver) -> Fit:
    solution, pairs = ask(solver, problem), np.zeros((len(alpha), 2, padded(system.p)))
    np.multiply(solution.coef.T, system.scales, out=pairs[:, HIGH, : system.p])
    result = Fit(system.centred, system.objective, alpha, pairs, np.empty((len(alpha), OUTCOMES)), solver.name)
    result.system, result.iterations = system, solution.iterations
    result.corner = corner = corner_of(l1, solution.nonnegative)
    if corner:
        corner.check(problem, solution.coef, solver.name)
    _polish(result)
    while corner and (crossed := corner.crossed(system, solution.coef.T, result.coef)).any():
        # Refinement may cross zero by a rounding error. If it was by more, what is left fails its check.
        np.copyto(pairs[:, :, : system.p], 0, where=crossed[:, None])
        _polish(result)
    system.last_cholesky = None  # the model keeps the system
    return result


def _polish(result: Fit) -> None:
    """Refine a solver's answer, or refuse it."""
    for targets, free, alpha in result.groups():
        found, result.errors[targets] = Check(free, alpha, result.pairs).polish(targets, result.solver)
        result.outcomes[targets] = found[:, :OUTCOMES]
