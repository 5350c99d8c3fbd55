"""A conformance check for solver plugins."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from numbers import Integral
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from streamridge import KeyedRidge, SolverError, StreamingRidge
from streamridge.plugin import Floats, Problem, Solution, Solver, StackMethod, find_solver

__all__ = ["check_solver"]

_TOLERANCE = 1e-7
_KEYS = 11  # more than one stack holds


def check_solver(solver: Solver | str, *, solves_singular: bool = False) -> None:
    """Fit a range of problems with a solver, and raise `AssertionError` listing each one that it gets wrong.

    A `stack_method` is given the same problems, apart from the singular ones, with no `solve` to fall back on.
    A solver that `takes_l1` is given them with an l1 too.

    >>> check_solver("qr", solves_singular=True)

    Args:
        solver: An instance, or the name of an installed solver, which checks its entry point too.
        solves_singular: Demand the minimum-norm answer to singular problems. By default they may end in an error.
    """
    if isinstance(solver, str):
        solver = find_solver(solver)
    if isinstance(solver, type) or not isinstance(solver, Solver):
        raise AssertionError(f"{solver!r} is not a solver; expected an instance with .name and .solve(problem)")
    if not isinstance(solver.name, str) or solver.name in ("", "auto"):
        raise AssertionError(f"the solver's name is {solver.name!r}; expected a string other than '' and 'auto'")

    watched, faults = _Watched(solver), []
    for case in _cases():
        try:
            _check_case(case, watched)
        except SolverError as error:
            if solves_singular or not case.singular:
                faults.append(f"{case.title}: {error}")
        except AssertionError as error:
            faults.append(f"{case.title}: {error}")
    faults += sorted(watched.breaches)
    if (method := getattr(solver, "stack_method", None)) is not None:
        faults += _stack_faults(solver.name, method, bool(watched.nonnegative))
    if getattr(solver, "takes_l1", False):
        faults += _l1_faults(solver)
    if faults:
        raise AssertionError("\n- ".join([f"solver {solver.name!r} does not conform:", *faults]))


class _Case(NamedTuple):
    title: str
    X: Floats
    y: Floats
    alpha: float | tuple[float, ...] = 1.0
    factors: float | tuple[float, ...] = 1.0
    earlier_alpha: float | None = None
    """Solved for first, which leaves a warm start."""
    singular: bool = False

    @property
    def penalties(self) -> Floats:
        """(k, p)"""
        return np.outer(np.broadcast_to(self.alpha, self.y.shape[1]), np.broadcast_to(self.factors, self.X.shape[1]))

    def blank(self, solver: Solver) -> StreamingRidge:
        return StreamingRidge(self.alpha, penalty_factor=np.broadcast_to(self.factors, self.X.shape[1]), solver=solver)


def _cases() -> Iterator[_Case]:
    random = np.random.default_rng(0)

    def rows(n: int, p: int, k: int = 1) -> tuple[Floats, Floats]:
        X = random.normal(size=(n, p)) + 0.5 * random.normal(size=(n, 1))
        return X, X @ random.normal(size=(p, k)) + random.normal(size=(n, k)) + 3

    yield _Case("one target", *rows(60, 5))
    yield _Case("other rows of the same shape", *rows(60, 5))
    yield _Case("one feature", *rows(20, 1))
    yield _Case("forty features", *rows(300, 40, 2))
    yield _Case("alpha 0", *rows(60, 5), alpha=0)
    yield _Case("a huge alpha", *rows(60, 5), alpha=1e9)
    yield _Case("an alpha for each target", *rows(60, 6, 4), alpha=(100, 0, 1, 100))
    yield _Case("as many targets as features", *rows(60, 3, 3), alpha=(5, 1, 20))
    yield _Case("uneven penalties", *rows(60, 4), alpha=10, factors=(0, 1, 0.1, 30))
    yield _Case("more features than rows", *rows(6, 10, 2), alpha=3)
    yield _Case("a close warm start", *rows(60, 5, 2), earlier_alpha=1.1)
    yield _Case("a distant warm start", *rows(60, 5, 2), alpha=1e4, earlier_alpha=0)

    X, y = rows(60, 4)
    yield _Case("features in very different units", X * [1e-3, 1, 30, 1e4], y)
    yield _Case("a constant feature", np.column_stack([X, np.full(60, 7.0)]), y, alpha=0)
    yield _Case("a constant target", X, np.column_stack([y, np.full(60, 4.0)]))
    collinear = np.column_stack([X, 2 * X[:, 0]])
    yield _Case("collinear features with a penalty", collinear, y, alpha=3)
    yield _Case("collinear features at alpha 0", collinear, y, alpha=0, singular=True)
    yield _Case("more features than rows at alpha 0", *rows(6, 10), alpha=0, singular=True)


@dataclass
class _Watched:
    """A solver, watched for breaches of the contract that do not show in its coefficients."""

    solver: Solver
    nonnegative: bool | None = None
    breaches: set[str] = field(default_factory=set)

    @property
    def name(self) -> str:
        return self.solver.name

    def solve(self, problem: Problem) -> Solution:
        arrays = problem.gram, problem.cross, problem.penalty, problem.alpha
        originals = [array.copy() for array in arrays]
        solution = self.solver.solve(problem)
        if not all(map(np.array_equal, arrays, originals)):
            self.breaches.add("it changed the problem's arrays; work on a copy (LAPACK's overwrite_a ignores flags)")
        if isinstance(solution, Solution):
            iterations: object = solution.iterations
            if not (iterations is None or (isinstance(iterations, Integral) and int(iterations) >= 0)):
                self.breaches.add(f"it reported iterations={iterations!r}; expected None or a count")
            if self.nonnegative not in (None, solution.nonnegative):
                self.breaches.add("it set nonnegative= on some solutions only; expected all or none")
            if getattr(self.solver, "nonnegative", solution.nonnegative) != solution.nonnegative:
                self.breaches.add("its nonnegative attribute differs from that of its solutions; expected the same")
            self.nonnegative = solution.nonnegative
        return solution


def _check_case(case: _Case, solver: _Watched) -> None:
    ridge = case.blank(solver)
    ridge.update(case.X, case.y)
    if case.earlier_alpha is not None:
        ridge.solve(alpha=case.earlier_alpha)
    found = ridge.solve().coef
    _compare(found, case, bool(solver.nonnegative))


def _compare(found: Floats, case: _Case, nonnegative: bool) -> None:
    expected, centred = _batch_fit(case, nonnegative), case.X - case.X.mean(axis=0)
    # Under bounds a singular problem has many best answers, which agree only in what they predict.
    measure = centred.T if case.singular and nonnegative else np.diag(centred.std(axis=0))
    error, size = np.linalg.norm((found - expected) @ measure), np.linalg.norm(expected @ measure)
    if not error <= _TOLERANCE * size:
        raise AssertionError(f"the coefficients are {error:.1e} from those of a batch fit, whose size is {size:.1e}")


def _l1_faults(solver: Solver) -> Iterator[str]:
    """The core checks the optimality conditions, so an answer that it takes is right."""
    for case in (case for case in _cases() if not case.singular):
        ridge = case.blank(solver)
        ridge.update(case.X, case.y)
        try:
            for l1 in (1.0, 100.0):
                ridge.solve(l1=l1 * np.arange(1, 1 + case.y.shape[1]))
        except SolverError as error:
            yield f"{case.title}, with an l1: {error}"


@dataclass
class _StackAlone:
    name: str
    stack_method: StackMethod

    def solve(self, problem: Problem) -> Solution:
        raise SolverError("there is nothing to fall back on")


def _stack_faults(name: str, method: object, nonnegative: bool) -> Iterator[str]:
    """In use, a method that fails shows only as slowness, since the core falls back on `solve`."""
    if nonnegative:
        yield "it has a stack_method, whose answers would not be held to its bounds; expected none"
    if not isinstance(method, StackMethod):
        yield f"its stack_method is {method!r}; expected a StackMethod(factorise, substitute)"
        return
    for case in (case for case in _cases() if not case.singular):
        keyed = KeyedRidge(case.blank(_StackAlone(name, method)).configure(on_invalid="skip"))
        lanes = [case._replace(X=case.X * (1 + key), y=case.y * (1 - key)) for key in range(_KEYS)]
        for key, own in enumerate(lanes):
            keyed.update(own.X, own.y, keys=key)
        try:
            for found, own in zip(keyed.solve().coef, lanes, strict=True):
                if np.isnan(found).any():
                    raise AssertionError("its answer did not pass the core's check")
                _compare(found, own, nonnegative=False)
        except (AssertionError, SolverError) as error:
            yield f"{case.title}, in a stack: {error}"


def _batch_fit(case: _Case, nonnegative: bool) -> Floats:
    """(k, p), by least squares on all the rows, sharing nothing with the streaming code."""
    X, y, coef = case.X - case.X.mean(axis=0), case.y - case.y.mean(axis=0), []
    for target, penalty in zip(y.T, case.penalties, strict=True):
        stacked, rhs = np.vstack([X, np.diag(np.sqrt(penalty))]), np.concatenate([target, np.zeros_like(penalty)])
        coef.append(nnls(stacked, rhs)[0] if nonnegative else np.linalg.lstsq(stacked, rhs, rcond=1e-12)[0])
    return np.array(coef)
