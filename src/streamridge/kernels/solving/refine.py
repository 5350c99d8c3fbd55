"""Measure and improve coefficients against a record or a bundle, with residuals computed in pairs.

Coefficients are pairs in the data's own units. Errors and sizes are measured in scaled units, where each
column has a sum of squares near 1. A column of scale 0 is held at zero.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from streamridge.kernels.codegen.compiler import helper
from streamridge.kernels.codegen.pairs import (
    HIGH,
    LOW,
    accumulate,
    add,
    exact_sum,
    load_pair,
    load_pair_run,
    negated,
    pair_at,
    run_total,
    scale,
    store_pair,
    subtract,
)
from streamridge.kernels.codegen.simd import Number, View, least, load, magnitude, splat, square_root, squared
from streamridge.kernels.record import Record
from streamridge.kernels.solving.flags import Flag, both, is_below, is_positive, opposite, where
from streamridge.kernels.solving.verdict import (
    ERROR,
    EXPOSURE,
    FIRST_ERROR,
    GOOD_ENOUGH,
    INTERCEPT,
    LAST_RESIDUAL,
    LEVEL,
    RESIDUAL,
    SIZE,
    SPREAD,
    within,
)

MOST_STEPS = 10
WORK_ROWS = 4
_SCALED, _STEP = 2, 3  # the rows before them hold a gradient

_CONVERGED = GOOD_ENOUGH**2  # well past float64, for an intercept that cancels


class Equations(NamedTuple):
    """(X'X + alpha diag(factors) + ties' ties) b = X'y, apart from the record that holds X'X and X'y."""

    scales: View
    factors: View
    alpha: float
    ties: View
    tie_count: int
    factorised: Any
    """What a `refiner`'s substitution solves the scaled equations by."""


@helper
def gradient(record: Record, y: int, b: View, out: View) -> None:
    """out = X'y - X'X b, from the lower triangle."""
    p, products = record.p, record.products
    for j in range(0, p, record.step):
        store_pair(load_pair_run(p - j, products, y, j), out, j)
    for i in range(p):
        own, row_sum = negated(pair_at(b, i)), (splat(0.0), splat(0.0))
        for j in range(0, i, record.step):
            cells = load_pair_run(i - j, products, i, j)
            row_sum = accumulate(row_sum, cells, load_pair(b, j))
            store_pair(accumulate(load_pair(out, j), cells, own), out, j)
        own_sum = accumulate(negated(run_total(products, row_sum)), pair_at(record.squares, i), own)
        store_pair(add(pair_at(out, i), own_sum), out, i)


@helper
def survey(record: Record, y: int, b: View, found: View) -> None:
    """Find the LEVEL, the INTERCEPT, the EXPOSURE and the SPREAD."""
    p, zero = record.p, splat(0.0)
    at_means, below_high_parts, exposure = (zero, zero), zero, zero
    for j in range(0, p, record.step):
        slopes, means = load_pair_run(p - j, b, j), load_pair_run(p - j, record.means, j)
        at_means = accumulate(at_means, slopes, means)
        below_high_parts = below_high_parts + slopes[0] * means[1]
        exposure = exposure + load(record.noise, j) * squared(slopes[0])
    found[INTERCEPT] = subtract(pair_at(record.means, y), run_total(b, at_means))[0]
    found[LEVEL] = record.means[HIGH, y] + (record.means[LOW, y] - run_total(b, (below_high_parts, zero))[0])
    found[EXPOSURE] = square_root(magnitude(record.noise[y] + run_total(b, (exposure, zero))[0]))
    found[SPREAD] = square_root(magnitude(record.squares[HIGH, y]) + record.noise[y])


@helper
def norm(values: View, count: int) -> Number:
    squares = 0.0
    for j in range(count):
        squares += squared(values[j])
    return square_root(squares)


@helper
def _residual(record: Record, y: int, equations: Equations, b: View, work: View) -> tuple[Number, Number]:
    """Turn a gradient into the scaled residual, in the STEP row. Returns its norm beside the terms', and b's size."""
    p, scales, scaled, residual = record.p, equations.scales, work[_SCALED], work[_STEP]
    cross_squares = 0.0
    for j in range(p):
        scaled[j] = where(is_positive(scales[j]), b[HIGH, j] / scales[j], 0.0)
        penalty = scale(pair_at(b, j), equations.alpha * equations.factors[j])
        residual[j] = subtract(exact_sum(work[HIGH, j], work[LOW, j]), penalty)[0] * scales[j]
        cross_squares += squared(record.products[HIGH, y, j] * scales[j])
    size = norm(scaled, p)
    terms = square_root(squared(size) + cross_squares)
    relative = norm(residual, p) / where(is_positive(terms), terms, 1.0)
    for tie in range(equations.tie_count):
        distance = 0.0
        for j in range(p):
            distance += equations.ties[tie, j] * scaled[j]
        for j in range(p):
            residual[j] -= distance * equations.ties[tie, j]
        relative += magnitude(distance) / where(is_positive(size), size, 1.0)
    return relative, size


def refiner(substitute: Callable[[Any, View, int], None]) -> Callable[..., Flag]:
    """Iterative refinement, given a helper `(factorised, x, p)` that replaces x by its solution."""

    @helper
    def refine(record: Record, y: int, equations: Equations, steps: int, b: View, work: View, found: View) -> Flag:
        """Take up to `steps` steps, and find the RESIDUAL, the SIZE, the errors and all that `survey` does.

        Returns whether the last step was too small to matter, which shows the error without trusting `substitute`.
        A lane that is done stays as it is, so that none depends on another.
        """
        p, step = record.p, work[_STEP]
        is_going, is_settled, previous = 1.0, 0.0, 0.0
        for attempt in range(steps + 1):
            gradient(record, y, b, work)
            residual, size = _residual(record, y, equations, b, work)
            substitute(equations.factorised, step, p)
            length = norm(step, p)
            if attempt == 0:
                found[RESIDUAL], found[FIRST_ERROR], found[SIZE], previous = residual, length, size, size
            solves = is_below(residual, LAST_RESIDUAL)
            is_settled = where(is_going, both(solves, within(length, GOOD_ENOUGH * size)), is_settled)
            found[SIZE], found[ERROR] = where(is_going, size, found[SIZE]), where(is_going, length, found[ERROR])
            if attempt == steps:
                break
            if attempt > 0:
                is_going = both(is_going, is_below(length, 0.5 * previous))
            for j in range(p):
                move = where(is_going, step[j] * equations.scales[j], 0.0)
                store_pair(add(pair_at(b, j), (move, 0.0)), b, j)
            # A step leaves behind as small a part of itself as it is of the one before.
            left_behind = where(is_positive(length), length * (length / previous), 0.0)
            has_converged = both(is_going, both(is_settled, within(left_behind, _CONVERGED * size)))
            found[ERROR] = where(has_converged, left_behind, found[ERROR])
            is_going, previous = both(is_going, opposite(has_converged)), length
            if least(opposite(is_going)) > 0:
                break
        survey(record, y, b, found)
        return is_settled

    return refine
