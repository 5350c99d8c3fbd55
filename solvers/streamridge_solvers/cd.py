"""Coordinate descent, for the lasso and the elastic net.

Sweeps soon find which coefficients are not zero, and their signs, but crawl from there if features are correlated.
So each round of sweeps ends by solving exactly for those coefficients.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamridge.plugin import Floats, Problem, Solution, SolverError, compiled, hookimpl

_SINGULAR = 1e-13  # a pivot that is a smaller part of its diagonal is rounding
_SETTLED = 1e-4  # sweeps that move less, beside the first of their round, are unlikely to change a sign


class _Target(NamedTuple):
    """One column of a problem. A coefficient stays at zero while its pull lies from `lower` to `upper`."""

    gram: Floats
    ridge: Floats
    cross: Floats
    lower: Floats
    upper: Floats


@dataclass(frozen=True)
class CoordinateDescent:
    """The solver for `l1`. It starts from the last answer, or along a path of penalties from the step before.

    It stops when no optimality condition is off by `tolerance`, relative to the problem's size. Where several
    answers are equally good, it gives one whose nonzero features are not collinear.
    """

    tolerance: float = 1e-12
    max_iterations: int = 100_000
    nonnegative: bool = False
    name = "cd"
    takes_l1 = True

    def solve(self, problem: Problem) -> Solution:
        cross, upper, warm_start = problem.cross.T.copy(), problem.threshold.T.copy(), problem.warm_start
        lower = np.full_like(upper, -np.inf) if self.nonnegative else -upper
        coef = np.zeros_like(cross) if warm_start is None else warm_start.T.copy()
        coef[~cross.any(axis=1, keepdims=True) | (self.nonnegative & (coef < 0))] = 0
        ridge, follows = np.outer(problem.alpha, problem.penalty), (cross[1:] == cross[:-1]).all(axis=1)
        most_sweeps = 0
        for column in range(len(coef)):
            if column and follows[column - 1]:
                coef[column] = coef[column - 1]
            target = _Target(problem.gram, ridge[column], cross[column], lower[column], upper[column])
            most_sweeps = max(most_sweeps, _descend(target, coef[column], self.tolerance, self.max_iterations))
            if most_sweeps > self.max_iterations:
                raise SolverError(
                    f"it did not reach a residual of {self.tolerance:g} within {self.max_iterations} sweeps; "
                    "raise alpha or l1, or drop a nearly collinear column"
                )
        return Solution(coef.T, most_sweeps, self.nonnegative)


@compiled
def _descend(target: _Target, coef: Floats, tolerance: float, most_sweeps: int) -> int:
    """Improve the coefficients until they are optimal. Returns the sweeps taken, or more than the most."""
    pull, sweeps = np.empty(len(coef)), 0
    _find_pull(target, coef, pull)
    while sweeps <= most_sweeps:
        first_move, stop = _sweep(target, coef, pull), sweeps + 4 + len(coef) // 8  # about an exact step's cost
        sweeps += 1
        while sweeps < stop and first_move > 0:
            sweeps += 1
            if _sweep(target, coef, pull) < _SETTLED * first_move:
                break
        size = 0.0
        for j in range(len(coef)):
            size = max(size, abs(coef[j]), abs(target.cross[j]))
        is_blocked = True
        while is_blocked:  # each blocked step leaves one more coefficient at zero
            is_blocked = _step_exactly(target, coef, pull, tolerance * size)
            _find_pull(target, coef, pull)
        if not _worst_excess(target, coef, pull) > tolerance * size:  # NaN stops too, and the core refuses it
            break
    return sweeps


@compiled
def _subtract(values: Floats, multiple: float, of: Floats) -> None:
    for j in range(len(values)):
        values[j] -= multiple * of[j]


@compiled
def _find_pull(target: _Target, coef: Floats, pull: Floats) -> None:
    """How hard the smooth part of the objective draws each coefficient upwards."""
    for j in range(len(coef)):
        pull[j] = target.cross[j] - target.ridge[j] * coef[j]
    for j in range(len(coef)):
        if coef[j] != 0:
            _subtract(pull, coef[j], target.gram[j])


@compiled
def _excess(pull: float, sign: float, lower: float, upper: float) -> float:
    """The part of a pull that the thresholds do not balance."""
    return pull - (upper if sign > 0 else lower if sign < 0 else min(max(pull, lower), upper))


@compiled
def _worst_excess(target: _Target, coef: Floats, pull: Floats) -> float:
    worst = 0.0
    for j in range(len(coef)):
        worst = max(worst, abs(_excess(pull[j], coef[j], target.lower[j], target.upper[j])))
    return worst


@compiled
def _sweep(target: _Target, coef: Floats, pull: Floats) -> float:
    """Give each coefficient in turn its best value, and return the largest move."""
    largest = 0.0
    for j in range(len(coef)):
        curvature = target.gram[j, j] + target.ridge[j]
        best = _excess(pull[j] + curvature * coef[j], 0.0, target.lower[j], target.upper[j]) / curvature
        move = best - coef[j]
        if move != 0:
            _subtract(pull, move, target.gram[j])
            pull[j] -= move * target.ridge[j]
            coef[j], largest = best, max(largest, abs(move))
    return largest


@compiled
def _step_exactly(target: _Target, coef: Floats, pull: Floats, negligible: float) -> bool:
    """Move the nonzero coefficients towards their best values. True if one reached zero on the way, and stopped them.

    If their features are collinear, move instead so that the predictions stay, until one of them is zero.
    """
    active, count = np.empty(len(coef), np.int64), 0
    for j in range(len(coef)):
        active[count] = j
        count += coef[j] != 0
    factor, excess = np.empty((count, count)), np.empty(count)
    for i in range(count):
        j = active[i]
        excess[i] = _excess(pull[j], coef[j], target.lower[j], target.upper[j])
    direction, is_singular = _find_direction(target, active, factor, excess)

    slope = 0.0
    for i in range(count):
        slope += excess[i] * direction[i]
    length, blocker = np.inf if is_singular else 1.0, -1
    for i in range(count):
        j = active[i]
        if direction[i] != 0 and (is_singular or target.lower[j] < target.upper[j]):
            to_zero = -coef[j] / direction[i]
            is_ahead = to_zero * slope > -negligible * abs(to_zero) if is_singular else to_zero > 0
            if is_ahead and abs(to_zero) < abs(length):
                length, blocker = to_zero, j
    if length == np.inf:
        return False
    for i in range(count):
        coef[active[i]] = 0.0 if active[i] == blocker else coef[active[i]] + length * direction[i]
    return blocker >= 0


@compiled
def _find_direction(target: _Target, active: np.ndarray, factor: Floats, excess: Floats) -> tuple[Floats, bool]:
    """Newton's step, by the factorisation U' D U; or a combination of features that is zero, and True."""
    count = rank = len(excess)
    direction = np.empty(count)
    for i in range(count):
        row = factor[i]
        for j in range(i, count):
            row[j] = target.gram[active[i], active[j]]
        row[i] = diagonal = row[i] + target.ridge[active[i]]
        direction[i] = excess[i]
        for above in range(i):
            multiple = factor[above, i] / factor[above, above]
            _subtract(row[i:], multiple, factor[above, i:])
            direction[i] -= multiple * direction[above]
        if not row[i] > _SINGULAR * diagonal:
            rank = i
            for j in range(count):
                direction[j] = 1.0 if j == rank else 0.0
            break
    for i in range(rank - 1, -1, -1):
        for j in range(i + 1, count):
            direction[i] -= factor[i, j] * direction[j]
        direction[i] /= factor[i, i]
    return direction, rank < count


@hookimpl
def streamridge_solvers() -> list[CoordinateDescent]:
    return [CoordinateDescent()]
