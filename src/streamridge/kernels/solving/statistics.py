"""The classical statistics of small fits. The helpers work on records and on bundles.

G is the Gram matrix, A = G + diag(penalty), and W is the inverse of A's Cholesky factor, so that A^-1 = W'W.
`whiten` finds what all the targets of one alpha share, and leaves it in a `room` for `describe` and `predicted_sd`.
"""

import numpy as np

from streamridge.kernels.codegen.compiler import brief_kernel, helper, kernel
from streamridge.kernels.codegen.pairs import HIGH, LOW, add, multiply, pair_at, subtract
from streamridge.kernels.codegen.simd import (
    Number,
    View,
    at,
    if_below,
    larger,
    multiply_add,
    square_root,
    squared,
    store,
    vectors_at,
)
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.record import Record, Shape, bundle_at, padded, record_at
from streamridge.kernels.solving.equations import Objective, find_factors, varies
from streamridge.kernels.solving.refine import gradient

RESIDUAL_SD, R2, RESIDUAL_DF, UNIT, INTERCEPT_ERROR, STD_ERRORS = range(6)
"""Where `describe` puts a target's figures. There are p from STD_ERRORS on.

UNIT is sqrt(squared error / RESIDUAL_DF), which multiplies every spread. It is RESIDUAL_SD unless rows have decayed.
"""

LARGEST_BLUR = 1e-3
"""Figures are withheld where the summary's noise may have moved A by more than this part of itself."""
CLEAR_OF_NOISE = 10.0
"""A squared error this many times its noise has a digit or two."""
EXACT_FIT = 1e-24
"""Of the target's sum of squares: residuals under 1e-12 of its SD count as zero."""
LARGEST_R2_NOISE = 1e-4
FEWEST_SPARE_ROWS = 1e-8
"""Of all the rows; fewer would be rounding."""
OPEN_VARIANCE = 1e100
"""A variance beyond this is that of something on which the rows are silent."""

_OPEN_PIVOT = OPEN_VARIANCE**-2  # stands for the zero of a constant feature that has no penalty
_LARGEST_INFLATION = 1e7  # float64 then leaves a variance nine digits

# The rows of a room. The first two hold a gradient, and W takes p rows.
_PENALTY, _WHITENED, _RESPONSE, _SPREADS, SHARED, WHITENING = range(2, 8)
EFFECTIVE_DF, LEVEL_VARIANCE, _INTERCEPT_SPREAD = range(3)


def room_shape(p: int) -> tuple[int, int]:
    """In Numbers."""
    return WHITENING + p, padded(p)


@helper
def _write_whitening(fitted: Record, room: View) -> None:
    """Factorise row by row, with reciprocals on the diagonal, and invert the triangle where it lies."""
    for i in range(fitted.p):
        row, is_varied = room[WHITENING + i], varies(fitted, i)
        pivot = fitted.squares[HIGH, i] * is_varied + room[_PENALTY, i]
        for j in range(i):
            entry = fitted.products[HIGH, i, j] * is_varied * varies(fitted, j)
            for q in range(j):
                entry = multiply_add(-row[q], room[WHITENING + j, q], entry)
            row[j] = entry * room[WHITENING + j, j]
            pivot = pivot - squared(row[j])
        row[i] = 1.0 / square_root(if_below(0.0, is_varied, pivot, larger(pivot, _OPEN_PIVOT)))
    for i in range(fitted.p):
        row = room[WHITENING + i]
        for j in range(i):
            entry = row[j] * room[WHITENING + j, j]
            for q in range(j + 1, i):
                entry = multiply_add(row[q], room[WHITENING + q, j], entry)
            row[j] = -entry * row[i]


@helper
def _sampling_variance(fitted: Record, room: View) -> tuple[Number, Number]:
    """v' A^-1 G A^-1 v, given W v; and the size of its terms, which cancel if G is nearly singular."""
    response, variance, terms = room[_RESPONSE], fitted.rows * 0.0, fitted.rows * 0.0
    for i in range(fitted.p):
        entry, coupling = fitted.rows * 0.0, fitted.rows * 0.0
        for q in range(i, fitted.p):
            entry = multiply_add(room[WHITENING + q, i], room[_WHITENED, q], entry)
        response[i] = entry * varies(fitted, i)
        for j in range(i):
            coupling = multiply_add(fitted.products[HIGH, i, j], response[j], coupling)
        own = fitted.squares[HIGH, i] * response[i] * response[i]
        variance, terms = variance + own + 2.0 * coupling * response[i], terms + own
    return variance, terms


@helper
def _leverage(fitted: Record, room: View, x: View) -> Number:
    """d' A^-1 d, for the offset d of a row from the means. It leaves W d in the room."""
    leverage = fitted.rows * 0.0
    for i in range(fitted.p):
        entry = fitted.rows * 0.0
        for j in range(i + 1):
            entry = multiply_add(room[WHITENING + i, j], (x[j] - fitted.means[HIGH, j]) - fitted.means[LOW, j], entry)
        room[_WHITENED, i] = entry
        leverage = multiply_add(entry, entry, leverage)
    return leverage


@helper
def whiten(centred: Record, fitted: Record, objective: Objective, alpha: float, room: View) -> Number:
    """Returns 1 where float64 has the digits for the figures, and 0 where they need `analysis.inference`.

    `fitted` is `centred`, or without an intercept its uncentred copy. `room` has the `room_shape`.
    """
    p, zero = fitted.p, fitted.rows * 0.0
    find_factors(centred, objective, room[_PENALTY])
    for j in range(p):
        room[_PENALTY, j] = room[_PENALTY, j] * alpha
        room[_RESPONSE, j] = zero  # the row at which the prediction is the intercept
    _write_whitening(fitted, room)
    intercepts = 1.0 if objective.fit_intercept else 0.0
    level_variance = intercepts / fitted.weight[HIGH]
    sure, effective_df, inflation, blur = zero + 1.0, zero + intercepts, zero, zero

    leverage = variance = _leverage(fitted, room, room[_RESPONSE])
    if alpha > 0:
        variance, terms = _sampling_variance(fitted, room)
        sure = if_below(_LARGEST_INFLATION * variance, terms, 0.0, sure)
    intercept_spread = if_below(leverage, OPEN_VARIANCE, square_root(level_variance + variance), np.nan)

    for j in range(p):
        is_varied, diagonal = varies(fitted, j), zero
        for i in range(p):
            room[_WHITENED, i] = room[WHITENING + i, j] * is_varied if i >= j else zero
            diagonal = diagonal + squared(room[_WHITENED, i])
        effective_df = effective_df + is_varied - room[_PENALTY, j] * diagonal
        inflation = inflation + fitted.squares[HIGH, j] * diagonal
        blur = blur + fitted.noise[j] * diagonal
        variance = diagonal
        if alpha > 0:
            variance, terms = _sampling_variance(fitted, room)
            sure = if_below(_LARGEST_INFLATION * variance, terms, 0.0, sure)
        room[_SPREADS, j] = if_below(0.0, is_varied, square_root(variance), np.nan)

    room[SHARED, EFFECTIVE_DF], room[SHARED, LEVEL_VARIANCE] = effective_df, level_variance
    room[SHARED, _INTERCEPT_SPREAD] = intercept_spread if objective.fit_intercept else zero + np.nan
    return if_below(inflation, _LARGEST_INFLATION, if_below(blur, LARGEST_BLUR, sure, 0.0), 0.0)


@helper
def squared_error(fitted: Record, target: int, b: View, work: View) -> tuple[Number, Number]:
    """That of the coefficients b, as (2, p) pairs; and how far the summary's noise may have moved it.

    `work` is two padded rows.
    """
    y = fitted.p + 1 + target
    gradient(fitted, y, b, work)
    left, noise = pair_at(fitted.squares, y), fitted.noise[y]
    for j in range(fitted.p):
        left = subtract(left, multiply(pair_at(b, j), add(pair_at(fitted.products, y, j), pair_at(work, j))))
        noise = noise + fitted.noise[j] * b[HIGH, j] * b[HIGH, j]
    return left[0], noise


@helper
def judge_residuals(
    fitted: Record, target: int, residual: Number, noise: Number, effective_df: Number, figures: View
) -> None:
    """Fill the figures up to UNIT, given a `squared_error`. One that the summary cannot support is NaN."""
    total = fitted.squares[HIGH, fitted.p + 1 + target]
    figures[R2] = if_below(noise, LARGEST_R2_NOISE * total, 1.0 - larger(residual, 0.0) / total, np.nan)
    below_noise = if_below(EXACT_FIT * total, noise, np.nan, 0.0)
    known = if_below(residual, CLEAR_OF_NOISE * noise, below_noise, residual)
    # Decay says which rows matter and not which are precise, so it leaves fewer rows, each of a lesser weight.
    mean_decay = fitted.decay_squares / fitted.decay_sum
    rows = fitted.decay_sum / mean_decay
    figures[RESIDUAL_DF] = if_below(FEWEST_SPARE_ROWS * rows, rows - effective_df, rows - effective_df, np.nan)
    figures[UNIT] = square_root(known / figures[RESIDUAL_DF])
    figures[RESIDUAL_SD] = figures[UNIT] / square_root(mean_decay)


@helper
def describe(fitted: Record, target: int, b: View, room: View, figures: View) -> None:
    """Fill a target's STD_ERRORS + p figures, given its coefficients as (2, p) pairs, after `whiten`."""
    residual, noise = squared_error(fitted, target, b, room)
    judge_residuals(fitted, target, residual, noise, room[SHARED, EFFECTIVE_DF], figures)
    figures[INTERCEPT_ERROR] = figures[UNIT] * room[SHARED, _INTERCEPT_SPREAD]
    for j in range(fitted.p):
        figures[STD_ERRORS + j] = figures[UNIT] * room[_SPREADS, j]


@helper
def predicted_sd(fitted: Record, room: View, x: View, figures: View) -> Number:
    """The SD of the prediction at the features x, as the mean of such rows, after `describe`."""
    leverage = _leverage(fitted, room, x)
    spread = square_root(room[SHARED, LEVEL_VARIANCE] + leverage)
    return if_below(leverage, OPEN_VARIANCE, figures[UNIT] * spread, np.nan)


@brief_kernel
def judge_targets(
    shape: Shape, values: Floats, targets: Integers, residuals: Floats, noise: Floats, effective_df: float, out: Floats
) -> None:
    """`judge_residuals`, for some targets of a record."""
    for place, target in enumerate(targets):
        judge_residuals(record_at(shape, values), target, residuals[place], noise[place], effective_df, out[place])


@kernel
def describe_bundles(
    shape: Shape,
    centred: Floats,
    fitted: Floats,
    objective: Objective,
    alpha: float,
    targets: Integers,
    pairs: Floats,
    rooms: Floats,
    figures: Floats,
    sure: Floats,
) -> None:
    """`whiten` each bundle and `describe` some targets. The arrays have the bundles first and the lanes last."""
    for index in range(len(centred)):
        bundle, room = bundle_at(shape, at(fitted, index)), vectors_at(at(rooms, index), rooms.shape[2])
        store(whiten(bundle_at(shape, at(centred, index)), bundle, objective, alpha, room), sure, index)
        coefs, out = vectors_at(at(pairs, index), 2, shape.p), vectors_at(at(figures, index), figures.shape[2])
        for place, target in enumerate(targets):
            describe(bundle, target, coefs[place], room, out[place])
