"""Calling a solver, and checking and refining what it returns."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamridge.errors import PrecisionError, SolverError
from streamridge.kernels.columns import Floats
from streamridge.kernels.pairs import HIGH
from streamridge.kernels.record import padded
from streamridge.kernels.refine import ERROR, FINDINGS, FIRST_ERROR, LEVER, RESIDUAL, SIZE, SPREAD, refine
from streamridge.plugin import Problem, Solution, Solver, find_solver
from streamridge.solving.inverse import NO_TIES, Inverse, by_cholesky, invert
from streamridge.solving.system import System

_LARGEST_RESIDUAL = 1e-6  # a solver that works in float32 passes
_LARGEST_ERROR = 0.1
_REFINEMENT_STEPS = 10
_LEAST_ERROR = 1e-15
_SAFETY = 3.0  # covers the luck of the probes

# For many features a second factorisation is dear. It is spared where the penalty alone proves the answer good.
_MANY_FEATURES = 200
_PROVEN_NOISE = 1e-8
_PROVEN_ERROR = 1e-11
_NO_INVERSE = Inverse(np.empty((0, 0)), NO_TIES, math.nan)


class Fit:
    """Coefficients for all the targets of one system, as (k, 2, padded p) pairs in the data's units."""

    def __init__(self, system: System, alpha: Sequence[float], pairs: Floats, solver: str) -> None:
        self.system, self.alpha, self.pairs, self.solver = system, alpha, pairs, solver
        self.iterations: int | None = None
        self.nonnegative = False
        self.found = np.empty((len(alpha), FINDINGS))
        """What `refine` found for each target."""
        self._errors: dict[int, float] = {}

    @property
    def coef(self) -> Floats:
        return self.pairs[:, HIGH, : self.system.p]

    def free_system(self, target: int) -> System:
        """The system in the coefficients that no bound holds at zero."""
        if not self.nonnegative:
            return self.system
        return System(self.system.centred, self.system.objective, np.flatnonzero(self.coef[target] == 0))

    def measure(self, system: System, target: int, inverse: Inverse, steps: int = 0) -> list[float]:
        """Refine one target's coefficients for some steps, and return what was found."""
        found, work = np.empty(FINDINGS), np.zeros((4, self.pairs.shape[2]))
        equations = (system.moments.record, target, system.scales, system.factors, self.alpha[target])
        refine(*equations, inverse.factor, inverse.ties, steps, self.pairs[target], work, found)
        values: list[float] = found.tolist()
        if inverse is not _NO_INVERSE:
            error = values[ERROR] + inverse.noise_gain * values[LEVER]
            if len(inverse.ties) and (floor := _least_penalty(system, self.alpha[target], system.penalty > 0)):
                # The exact answer is unique, and owes the ties nothing: only the penalty bounds its distance.
                untied = self.measure(system, target, _NO_INVERSE)
                error += (untied[ERROR] + _noise_norm(system) * untied[LEVER]) / floor
            self._errors[target] = _ratio(error, values[SIZE])
        return values

    @cached_property
    def digits(self) -> float:
        inverses: dict[float, Inverse] = {}
        for target, alpha in enumerate(self.alpha):
            if target not in self._errors:
                system = self.free_system(target)
                if self.nonnegative or alpha not in inverses:
                    inverses = {alpha: invert(system, alpha)}
                self.measure(system, target, inverses[alpha])
        error = min(1.0, max(_SAFETY * max(self._errors.values()), _LEAST_ERROR))
        return math.floor(-10 * math.log10(error)) / 10

    @cached_property
    def rank(self) -> int:
        system = self.system
        return int(np.count_nonzero(system.scales)) if by_cholesky(system, 0.0) else system.rank


class Part(NamedTuple):
    """The fit of some targets. A model has several only where rows lacked some targets."""

    targets: list[int]
    fit: Fit


def _least_penalty(system: System, alpha: float, among: np.ndarray) -> float:
    return alpha * float(system.penalty[among].min()) if among.any() else 0.0


def _noise_norm(system: System) -> float:
    return math.sqrt(abs(float(np.sum(system.moments.noise[: system.p] * system.scales**2))))


def _ratio(error: float, size: float) -> float:
    return 0.0 if error == 0 else error / size if size > 0 else math.inf


def fit(system: System, alpha: Sequence[float], solver: str | Solver, last_coef: Floats | None = None) -> Fit:
    """Solve a system for one alpha per target. `last_coef` is (k, p), in the data's units."""
    if system.has_constants:
        _refuse_underflow(system, min(alpha))
    problem = Problem(system, alpha, last_coef)
    if not isinstance(solver, str):
        return _checked_fit(system, alpha, problem, solver)
    if solver != "auto":
        return _checked_fit(system, alpha, problem, find_solver(solver))
    try:
        return _checked_fit(system, alpha, problem, find_solver("cholesky"))
    except PrecisionError:
        raise
    except SolverError:
        pass
    return _checked_fit(system, alpha, problem, find_solver("qr"))


def _refuse_underflow(system: System, alpha: float) -> None:
    """A feature whose squares underflowed still has products with y, unless it has only decayed away."""
    moments = system.moments
    products = np.abs(moments.record[HIGH, system.p : system.p + moments.k, : system.p])
    vanished = (system.scales == 0) & (alpha * system.factors == 0) & (products > 1e-250 * moments.weight).any(axis=0)
    if vanished.any():
        raise PrecisionError(
            f"feature {np.argmax(vanished)} is too small, as weighted, to be squared in float64 (it varies by under "
            "about 1e-135); rescale it or the weights, or give it a penalty"
        )


def _checked_fit(system: System, alphas: Sequence[float], problem: Problem, solver: Solver) -> Fit:
    try:
        solution = solver.solve(problem)
    except PrecisionError:
        raise
    except Exception as error:
        reason = error if isinstance(error, SolverError) else f"{type(error).__name__}: {error}; try solver='qr'"
        raise SolverError(f"solver {solver.name!r} failed: {reason}") from error
    p, k = system.cross.shape
    coef = _coefficients(solution, (p, k), solver.name)
    pairs = np.zeros((k, 2, padded(p)))
    np.multiply(coef.T, system.scales, out=pairs[:, HIGH, :p])
    result = Fit(system, alphas, pairs, solver.name)
    result.iterations, result.nonnegative = solution.iterations, bool(solution.nonnegative)
    if result.nonnegative:
        _check_bounds(problem, coef, solver.name)

    inverses: dict[float, Inverse] = {}
    for target in sorted(range(k), key=result.alpha.__getitem__):
        alpha, free = result.alpha[target], result.free_system(target)
        found = _proven_by_penalty(result, free, target) if p > _MANY_FEATURES and alpha not in inverses else None
        if found is None:
            if result.nonnegative or alpha not in inverses:
                inverses = {alpha: invert(free, alpha)}
            found = result.measure(free, target, inverses[alpha], _REFINEMENT_STEPS)
            _judge(system, found, inverses[alpha], solver.name)
        result.found[target] = found
    system.last_cholesky = None  # the model keeps the system
    if result.nonnegative:
        pairs[np.broadcast_to(pairs[:, :1] < 0, pairs.shape)] = 0  # refinement may cross zero by a rounding error
    return result


def _coefficients(solution: object, shape: tuple[int, int], name: str) -> Floats:
    if not isinstance(solution, Solution):
        came = f"a {type(solution).__name__}"
    elif not isinstance(solution.coef, np.ndarray) or solution.coef.dtype.kind not in "iuf":
        came = f"coefficients of type {getattr(solution.coef, 'dtype', type(solution.coef).__name__)}"
    elif solution.coef.shape != shape:
        came = f"coefficients of shape {solution.coef.shape}"
    elif not math.isfinite(np.add.reduce(solution.coef, None)):
        came = "NaN or infinite coefficients"
    else:
        return solution.coef
    raise SolverError(
        f"solver {name!r} returned {came}; expected a Solution with a finite array of shape {shape}. Try solver='qr'"
    )


def _check_bounds(problem: Problem, coef: Floats, name: str) -> None:
    """No coefficient may be negative, and none at zero may want to rise."""
    pull = problem.cross - problem.gram @ coef
    allowed = _LARGEST_RESIDUAL * (np.linalg.norm(coef, axis=0) + np.linalg.norm(problem.cross, axis=0))
    if np.any(coef < 0) or np.any((coef == 0) & (pull > allowed)):
        raise SolverError(f"solver {name!r} returned an answer that is not the best non-negative one; try 'positive'")


def _proven_by_penalty(result: Fit, system: System, target: int) -> list[float] | None:
    """What was found, if the smallest penalty, which bounds the smallest eigenvalue, proves the answer good."""
    floor = _least_penalty(system, result.alpha[target], system.scales != 0)
    if floor == 0:
        return None
    found = result.measure(system, target, _NO_INVERSE)
    noise = _noise_norm(system) * found[LEVER]
    unit = floor * found[SIZE]
    proven = noise <= _PROVEN_NOISE * unit and found[ERROR] <= max(noise, _PROVEN_ERROR * unit)
    return found if proven and found[RESIDUAL] <= _LARGEST_RESIDUAL else None


def _judge(system: System, found: list[float], inverse: Inverse, name: str) -> None:
    # Beside the target's own size too, so that coefficients that are truly zero can be right.
    allowed = _LARGEST_ERROR * max(found[SIZE], 1e-6 * found[SPREAD])
    if not inverse.noise_gain * found[LEVER] <= _LARGEST_ERROR * max(found[SIZE], found[SPREAD]):
        raise PrecisionError(f"the data is too ill-conditioned for the digits that were kept; {system.remedy}")
    solves = found[RESIDUAL] <= _LARGEST_RESIDUAL or found[FIRST_ERROR] <= 1e-14 * found[SPREAD]
    if not (solves and found[FIRST_ERROR] <= allowed and found[ERROR] <= allowed):
        advice = "raise alpha" if name == "qr" else "try solver='qr'"
        if len(inverse.ties):
            advice = f"the equations are singular, and the minimum-norm answer was expected; {advice}"
        raise SolverError(
            f"solver {name!r} returned a wrong answer (relative residual {found[RESIDUAL]:.1e}, "
            f"relative error {_ratio(found[FIRST_ERROR], found[SIZE]):.1e}); {advice}"
        )
