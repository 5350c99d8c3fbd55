"""Calling a solver on one system, and checking and refining what it returns."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from streamridge.errors import PrecisionError, SolverError
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.record import padded
from streamridge.kernels.solving.equations import Objective, find_vanished
from streamridge.kernels.solving.refine import (
    ERROR,
    EXPOSURE,
    FIRST_ERROR,
    LARGEST_RESIDUAL,
    OUTCOMES,
    RESIDUAL,
    SIZE,
    SPREAD,
    SQUARED_ERROR,
    Equations,
)
from streamridge.kernels.solving.refine_many import refine_targets
from streamridge.plugin import Problem, Solver, find_solver
from streamridge.solving.asking import ask, l1_solver
from streamridge.solving.clusters import Clusters
from streamridge.solving.inverse import NO_TIES, Inverse, by_cholesky, invert
from streamridge.solving.optimality import Corner, corner_of
from streamridge.solving.system import System
from streamridge.store.records import Moments

_LARGEST_ERROR = 0.1
_ROUNDING_RESIDUAL = 1e-13
_REFINEMENT_STEPS = 10
_LEAST_ERROR = 1e-15
_SAFETY = 3.0  # covers the luck of the probes
_NEGLIGIBLE = 1e-9  # coefficients this small beside the target's spread are zero, to that many digits

# For many features a second factorisation is dear. It is spared where the penalty alone proves the answer good.
_MANY_FEATURES = 200
_PROVEN_NOISE = 1e-8
_PROVEN_ERROR = 1e-11
_NO_INVERSE = Inverse(np.empty((0, 0)), NO_TIES, math.nan)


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

    @property
    def counted_rows(self) -> float:
        """Weights are taken as inverse variances, but decay only says what matters most, and so leaves fewer rows."""
        return self.moments.effective_rows if self.objective.decays else self.moments.rows

    def groups(self) -> Iterator[tuple[Integers, System, float]]:
        """Targets that share their equations, with their alpha and the system in their free coefficients."""
        if self.corner:
            smoothed = self.corner.smoothed(self.system, self.coef)
            for target, alpha in enumerate(self.alpha):
                held_at_zero = np.flatnonzero(self.coef[target] == 0)
                yield np.array([target]), System(smoothed, self.objective, held_at_zero), alpha
            return
        by_alpha = defaultdict(list)
        for target, alpha in enumerate(self.alpha):
            by_alpha[alpha].append(target)
        for alpha in sorted(by_alpha):
            yield np.array(by_alpha[alpha]), self.system, alpha

    def _refine(self, equations: Equations, targets: Integers, steps: int) -> Floats:
        """Refine some targets' coefficients, and return a row of FINDINGS for each."""
        return refine_targets(equations, targets, steps, self.pairs, self.objective.threads)

    def measure(self, system: System, targets: Integers, alpha: float, inverse: Inverse, steps: int = 0) -> Floats:
        """Like `_refine`. With an inverse, it also notes how far each target may be from the exact answer."""
        found = self._refine(system.equations(alpha, inverse.factor, inverse.ties), targets, steps)
        if inverse is not _NO_INVERSE:
            errors = found[:, ERROR] + inverse.noise_gain * found[:, EXPOSURE]
            if len(inverse.ties) and not system.counts_as_zero(alpha):
                # The exact answer is unique, and owes the ties nothing: only the penalty bounds its distance.
                floor = _least_penalty(system, alpha, system.penalty > 0)
                untied = self.measure(system, targets, alpha, _NO_INVERSE)
                errors += (untied[:, ERROR] + _noise_norm(system) * untied[:, EXPOSURE]) / floor
            sizes, spreads = found[:, SIZE], found[:, SPREAD]
            is_zero = (_SAFETY * errors > _LARGEST_ERROR * sizes) & (sizes + errors <= _NEGLIGIBLE * spreads)
            self.errors[targets] = _ratios(errors, np.where(is_zero, spreads, sizes))
        return found

    @cached_property
    def errors(self) -> Floats:
        """Each target's estimated relative error, or -1 until it has been measured."""
        return np.full(len(self.alpha), -1.0)

    def squared_errors_on(self, moments: Moments) -> Floats:
        """Each target's weighted sum of squared errors over some rows, about their own means."""
        ones = np.ones(moments.p)
        equations = Equations(*moments, ones, ones, 0.0, _NO_INVERSE.factor, NO_TIES)
        return self._refine(equations, np.arange(moments.k), 0)[:, SQUARED_ERROR]

    @cached_property
    def squared_errors(self) -> Floats:
        return self.squared_errors_on(self.system.moments)

    @cached_property
    def digits(self) -> float:
        for targets, system, alpha in self.groups():
            if len(unmeasured := targets[self.errors[targets] < 0]):
                self.measure(system, unmeasured, alpha, invert(system, alpha))
        error = min(1.0, max(_SAFETY * self.errors.max(), _LEAST_ERROR))
        return math.floor(-10 * math.log10(error)) / 10

    @cached_property
    def rank(self) -> int:
        system = self.system
        return int(np.count_nonzero(system.scales)) if by_cholesky(system, 0.0) else system.rank


def _least_penalty(system: System, alpha: float, among: np.ndarray) -> float:
    return alpha * float(system.penalty[among].min()) if among.any() else 0.0


def _noise_norm(system: System) -> float:
    return math.sqrt(abs(float(np.sum(system.moments.noise[: system.p] * system.scales**2))))


def _ratios(errors: Floats, sizes: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.where(errors == 0, 0.0, np.fmin(errors / sizes, np.inf))  # which makes NaN infinite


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
    if solver != "auto":
        return _checked_fit(system, alpha, l1, problem, find_solver(solver) if isinstance(solver, str) else solver)
    try:
        return _checked_fit(system, alpha, l1, problem, find_solver("cholesky"))
    except PrecisionError:
        raise
    except SolverError:
        pass
    return _checked_fit(system, alpha, l1, problem, find_solver("qr"))


def _refuse_underflow(system: System, alpha: float) -> None:
    if (feature := find_vanished(*system.moments, system.scales, alpha * system.factors)) >= 0:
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
        if free.p > _MANY_FEATURES:
            targets = _unproven_by_penalty(result, free, targets, alpha)
        if len(targets):
            inverse = invert(free, alpha)
            found = result.measure(free, targets, alpha, inverse, _REFINEMENT_STEPS)
            _judge(result.system, found, result.errors[targets], inverse, result.solver)
            result.outcomes[targets] = found[:, :OUTCOMES]


def _unproven_by_penalty(result: Fit, system: System, targets: Integers, alpha: float) -> Integers:
    """Accept the answers that the smallest penalty, which bounds the smallest eigenvalue, proves good."""
    floor = _least_penalty(system, alpha, system.scales != 0)
    if floor == 0:
        return targets
    found = result.measure(system, targets, alpha, _NO_INVERSE)
    noise, unit = _noise_norm(system) * found[:, EXPOSURE], floor * found[:, SIZE]
    proven = (noise <= _PROVEN_NOISE * unit) & (found[:, ERROR] <= np.maximum(noise, _PROVEN_ERROR * unit))
    result.outcomes[targets] = found[:, :OUTCOMES]
    return targets[~(proven & (found[:, RESIDUAL] <= LARGEST_RESIDUAL))]


def _judge(system: System, found: Floats, relative_errors: Floats, inverse: Inverse, name: str) -> None:
    sizes, spreads = found[:, SIZE], found[:, SPREAD]
    # Beside the target's own size too, so that coefficients that are truly zero can be right.
    is_blurred = not np.all(inverse.noise_gain * found[:, EXPOSURE] <= _LARGEST_ERROR * np.maximum(sizes, spreads))
    allowed = _LARGEST_ERROR * np.maximum(sizes, 1e-6 * spreads)
    solves = (found[:, RESIDUAL] <= LARGEST_RESIDUAL) | (found[:, FIRST_ERROR] <= 1e-14 * spreads)
    starts_well = found[:, FIRST_ERROR] <= allowed
    if not starts_well.all() and not len(inverse.ties) and system.rank < np.count_nonzero(system.scales):
        # Collinear features differ by their rounding, which steers a lightly penalised answer, and no solver is shown.
        starts_well = found[:, RESIDUAL] <= _ROUNDING_RESIDUAL
    right = solves & starts_well & (found[:, ERROR] <= allowed)
    if not is_blurred and not right.all():
        wrong, advice = right.argmin(), "raise alpha" if name == "qr" else "try solver='qr'"
        if len(inverse.ties):
            advice = f"the equations are singular, and the minimum-norm answer was expected; {advice}"
        raise SolverError(
            f"solver {name!r} returned a wrong answer (relative residual {found[wrong, RESIDUAL]:.1e}, "
            f"relative error {_ratios(found[:, FIRST_ERROR], sizes)[wrong]:.1e}); {advice}"
        )
    if is_blurred or not np.all(_SAFETY * relative_errors <= _LARGEST_ERROR):
        tied = np.flatnonzero(np.abs(inverse.ties).sum(axis=0) > 1e-6).tolist()
        least_norm = ". For collinear features, alpha=0 gives the minimum-norm answer" if tied else ""
        raise PrecisionError(
            f"the data is too ill-conditioned for the digits that were kept; {system.remedy}{least_norm}", tied
        )
