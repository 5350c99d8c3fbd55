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
_DROPPED = -1


class _Factor(NamedTuple):
    """U' D U for some features, as the upper triangle D U. It ignores the rows and columns of those since dropped."""

    features: np.ndarray
    rows: Floats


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
        _solve_exactly(target, coef, pull, tolerance * size)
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
def _solve_exactly(target: _Target, coef: Floats, pull: Floats, negligible: float) -> None:
    """Move the nonzero coefficients to their best values, dropping each that reaches zero on the way.

    While their features are collinear, move instead so that the predictions stay, until one of them is zero.
    """
    features, count = np.empty(len(coef), np.int64), 0
    for j in range(len(coef)):
        features[count] = j
        count += coef[j] != 0
    factor, direction, done = _Factor(features[:count], np.empty((count, count))), np.empty(count), 0
    while True:
        done = _factorise(target, factor, done)
        slope = _find_direction(target, factor, done, coef, pull, direction)
        length, blocker = 1.0 if done == count else np.inf, -1
        for i in range(count):
            j = features[i]
            if direction[i] != 0 and (done < count or target.lower[j] < target.upper[j]):
                to_zero = -coef[j] / direction[i]
                is_downhill = to_zero > 0 if done == count else to_zero * slope > -negligible * abs(to_zero)
                if is_downhill and abs(to_zero) < abs(length):
                    length, blocker = to_zero, i
        if length < np.inf:
            for i in range(count):
                if direction[i] != 0:
                    coef[features[i]] = 0.0 if i == blocker else coef[features[i]] + length * direction[i]
        _find_pull(target, coef, pull)
        if blocker < 0:
            return
        _drop(factor, blocker, done)


@compiled
def _factorise(target: _Target, factor: _Factor, done: int) -> int:
    """Go on from this many rows, up to the first feature that is collinear with those before. Returns its place."""
    features, rows = factor
    for i in range(done, len(features)):
        if features[i] != _DROPPED:
            for j in range(i, len(features)):
                rows[i, j] = target.gram[features[i], features[j]]
            rows[i, i] = diagonal = rows[i, i] + target.ridge[features[i]]
            for above in range(i):
                if features[above] != _DROPPED:
                    _subtract(rows[i, i:], rows[above, i] / rows[above, above], rows[above, i:])
            if not rows[i, i] > _SINGULAR * diagonal:
                return i
    return len(features)


@compiled
def _drop(factor: _Factor, place: int, done: int) -> None:
    """Give a feature's row back to the rows below it, by an update of rank one."""
    features, rows = factor
    features[place], rest, weight = _DROPPED, rows[place], 1 / rows[place, place]
    for i in range(place + 1, done):
        if features[i] != _DROPPED:
            pivot, own = rows[i, i], rest[i]
            for j in range(i, len(features)):
                rows[i, j], rest[j] = rows[i, j] + weight * own * rest[j], rest[j] - own / pivot * rows[i, j]
            weight *= pivot / rows[i, i]


@compiled
def _find_direction(target: _Target, factor: _Factor, done: int, coef: Floats, pull: Floats, out: Floats) -> float:
    """Newton's step, or if the factor is not whole, a sum of features that is zero. Returns the descent along it."""
    features, rows = factor
    excess = np.empty(len(out))
    for i, j in enumerate(features):
        excess[i] = 0.0 if j == _DROPPED else _excess(pull[j], coef[j], target.lower[j], target.upper[j])
        out[i] = excess[i] if done == len(out) else 1.0 if i == done else 0.0
    for i in range(done):
        if features[i] != _DROPPED:
            _subtract(out[i + 1 :], out[i] / rows[i, i], rows[i, i + 1 :])
    for i in range(done - 1, -1, -1):
        out[i] = 0.0 if features[i] == _DROPPED else (out[i] - _dot(rows[i, i + 1 :], out[i + 1 :])) / rows[i, i]
    return _dot(excess, out)


@compiled
def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for j in range(len(first)):
        total += first[j] * second[j]
    return total


@hookimpl
def streamridge_solvers() -> list[CoordinateDescent]:
    return [CoordinateDescent()]
