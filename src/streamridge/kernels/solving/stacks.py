"""Solve and check many small problems side by side, one in each lane of a vector.

A plugin factorises and substitutes. Its answer is refined against the record, and judged by `verdict`. Only a step too
small to matter shows the error of an answer without trusting the plugin. So any problem that does not end in one, or
is not accepted, is DEFERRED to `solving.fit`, which has a factor of its own.
"""

from typing import NamedTuple

import numpy as np

from streamridge.kernels.codegen.compiler import LANES, VECTOR_BYTES, helper
from streamridge.kernels.codegen.emit import call_compiled
from streamridge.kernels.codegen.pairs import HIGH, LOW, add, pair_at, pair_if_below, store_pair
from streamridge.kernels.codegen.simd import (
    Number,
    View,
    at,
    greatest,
    if_below,
    interleave,
    larger,
    least,
    magnitude,
    multiply_add,
    smaller,
    splat,
    square_root,
    vectors_at,
)
from streamridge.kernels.columns import Floats
from streamridge.kernels.merge import copy, uncentre
from streamridge.kernels.record import Record, Shape, record_size
from streamridge.kernels.solving.equations import Objective, find_factors, find_scales, has_vanished
from streamridge.kernels.solving.refine import first_gradient, gradient, scaled_residual, survey
from streamridge.kernels.solving.ties import MOST_TIES, add_tie, find_tie
from streamridge.kernels.solving.verdict import (
    BLUR,
    CHOLESKY_CONDITION,
    ERROR,
    EXPOSURE,
    FINDINGS,
    FIRST_ERROR,
    GOOD_ENOUGH,
    INTERCEPT,
    OUTCOMES,
    RESIDUAL,
    SIZE,
    WRONG,
    judge,
)

WORK_ROWS = 4
"""A plugin's matrix has this many more rows than columns."""

_MOST_STEPS = 3
_LAST_RESIDUAL = GOOD_ENOUGH / 10
_ONE_PROBE_LUCK = 3000.0  # a single probe falls this far short of the inverse about once in as many tries
_PROVEN_INVERSE = 1e6  # a penalty that bounds the inverse by this spares the probe
_OWN_ROWS = 5


class Question(NamedTuple):
    """What is to be solved, whatever the rows."""

    objective: Objective
    alphas: Floats
    """One for each target."""
    factorise: int
    """The addresses of a plugin's `StackMethod`."""
    substitute: int
    probe: Floats
    """A random direction among the features."""
    borrow: float
    """The weight that each key takes from the POOL."""
    nulls: Floats
    """Up to MOST_TIES rows, in the data's units: see `ties`."""


def scratch_length(shape: Shape) -> int:
    """The float64 values that `solve_keys` works in."""
    p, k = shape.p, shape.k
    rows = _OWN_ROWS + MOST_TIES + p + WORK_ROWS + 2 * k
    return (3 * LANES + 3) * record_size(shape) + LANES * (p * rows + FINDINGS + OUTCOMES * k + 10)


@helper
def with_alphas(question: Question, alphas: Floats) -> Question:
    return Question(
        question.objective, alphas, question.factorise, question.substitute, question.probe, 0.0, question.nulls
    )


@helper
def _norm(values: View, count: int) -> Number:
    squares = splat(0.0)
    for j in range(count):
        squares = multiply_add(values[j], values[j], squares)
    return square_root(squares)


@helper
def _factorise(bundle: Record, question: Question, alpha: float, rows: View, ties: int) -> Number:
    """Have the plugin factorise the scaled equations. Returns a bound or an estimate of the norm of their inverse."""
    p, least_penalty = bundle.p, splat(np.inf)
    scales, factors, x, matrix = rows[0], rows[1], rows[2], vectors_at(at(rows, _OWN_ROWS + ties), bundle.p)
    for i in range(p):
        own = scales[i]
        for j in range(i):
            matrix[i, j] = bundle.products[HIGH, i, j] * own * scales[j]
        penalty = alpha * factors[i] * own * own
        matrix[i, i] = if_below(0.0, own, bundle.squares[HIGH, i] * own * own + penalty, 1.0)
        least_penalty = smaller(least_penalty, if_below(0.0, own, penalty, np.inf))
    for tie in range(ties):
        find_tie(bundle, question.nulls[tie], scales, factors, rows[_OWN_ROWS + tie])
        add_tie(matrix, rows[_OWN_ROWS + tie], p)
    call_compiled(question.factorise, matrix, p)
    bound = 1.0 / least_penalty
    if greatest(bound) < _PROVEN_INVERSE:
        return bound
    for j in range(p):
        x[j] = question.probe[j]
    call_compiled(question.substitute, matrix, x, p)
    return if_below(bound, _PROVEN_INVERSE, bound, _norm(x, p))


@helper
def _heed_tie(tie: View, b: View, scales: View, residual: View, p: int) -> Number:
    """Add to a scaled residual what a tie asks of the coefficients. Returns their distance from it."""
    distance = splat(0.0)
    for j in range(p):
        distance = multiply_add(tie[j], if_below(0.0, scales[j], b[HIGH, j] / scales[j], 0.0), distance)
    for j in range(p):
        residual[j] = multiply_add(-distance, tie[j], residual[j])
    return magnitude(distance)


@helper
def _solve_target(bundle: Record, question: Question, target: int, rows: View, ties: int, b: View, found: View) -> None:
    """Find and refine a target's coefficients, and their RESIDUAL, SIZE and errors."""
    p, y, alpha = bundle.p, bundle.p + 1 + target, question.alphas[target]
    scales, factors, x, pull = rows[0], rows[1], rows[2], vectors_at(at(rows, 3), p)
    matrix = vectors_at(at(rows, _OWN_ROWS + ties), p)
    for j in range(p):
        x[j] = bundle.products[HIGH, y, j] * scales[j]
    call_compiled(question.substitute, matrix, x, p)
    size, reach, is_done = _norm(x, p), splat(0.0), splat(0.0)
    for j in range(p):
        store_pair((x[j] * scales[j], 0.0), b, j)
        reach = reach + magnitude(x[j])
    first_gradient(bundle, y, b, scales, reach, pull)
    found[SIZE], found[ERROR] = size, np.inf
    for step in range(_MOST_STEPS):
        if step > 0:
            gradient(bundle, y, b, pull)
        residual = scaled_residual(bundle, y, alpha, scales, factors, b, pull, x, size)
        for tie in range(ties):
            residual += _heed_tie(rows[_OWN_ROWS + tie], b, scales, x, p) / if_below(0.0, size, size, 1.0)
        call_compiled(question.substitute, matrix, x, p)
        length = _norm(x, p)
        if step == 0:
            found[RESIDUAL], found[FIRST_ERROR] = residual, length
        for j in range(p):  # a lane that is done stays as it is, so that no lane depends on another
            store_pair(pair_if_below(0.0, is_done, pair_at(b, j), add(pair_at(b, j), (x[j] * scales[j], 0.0))), b, j)
        # The step leaves about the square of its own relative size behind. The residual is measured without the plugin.
        is_last = if_below(GOOD_ENOUGH * size, length, 0.0, if_below(residual, _LAST_RESIDUAL, 1.0, 0.0))
        found[ERROR] = if_below(is_done, is_last, length, found[ERROR])
        is_done = larger(is_done, is_last)
        if least(is_done + if_below(0.0, bundle.weight[HIGH], 0.0, 1.0)) > 0:
            return


@helper
def solve_bundle(centred: Record, spare: Record, question: Question, pairs: View, outcomes: View, work: int) -> Number:
    """Fill (k, 2, p) `pairs` and (k, OUTCOMES) `outcomes`. Returns 1 in each lane whose answers are accepted, or 0.

    `work` is room for the FINDINGS, and then for rows of p vectors: its own, the ties and the plugin's matrix.
    """
    p, found = centred.p, vectors_at(work)
    rows = vectors_at(at(found, FINDINGS), p)
    scales, factors = rows[0], rows[1]
    find_factors(centred, question.objective, factors)
    bundle = centred
    if not question.objective.fit_intercept:
        bundle = spare
        copy(bundle, centred)
        uncentre(bundle)
    find_scales(bundle, scales)
    accepted, noise, inverse = if_below(0.0, bundle.weight[HIGH], 1.0, 0.0), splat(0.0), splat(0.0)
    for j in range(p):
        noise = multiply_add(magnitude(bundle.noise[j]) * scales[j], scales[j], noise)

    for target in range(bundle.k):
        y, alpha = p + 1 + target, question.alphas[target]
        ties = len(question.nulls) if alpha == 0 else 0
        if target == 0 or alpha != question.alphas[target - 1]:
            inverse = _factorise(bundle, question, alpha, rows, ties)
        for j in range(p):
            product = bundle.products[HIGH, y, j]
            accepted *= 1.0 - has_vanished(product, bundle.weight[HIGH], scales[j], alpha * factors[j])
        _solve_target(bundle, question, target, rows, ties, pairs[target], found)
        survey(bundle, y, pairs[target], found)
        found[ERROR] = if_below(inverse, CHOLESKY_CONDITION, found[ERROR], np.inf)
        found[BLUR] = _ONE_PROBE_LUCK * inverse * square_root(noise) * found[EXPOSURE]
        accepted = if_below(magnitude(found[INTERCEPT]), np.inf, if_below(judge(found), WRONG, accepted, 0.0), 0.0)
        for outcome in range(OUTCOMES):
            outcomes[target, outcome] = found[outcome]
    return accepted


@helper
def gather(bundle: Record, addresses: int) -> None:
    """Fill a bundle with what solving needs of the records whose addresses are listed, one for each lane."""
    fields, products = (at(bundle.offset) - bundle.address) // VECTOR_BYTES, bundle.products
    for entry in range(0, fields, LANES):
        interleave(addresses, 8 * entry, bundle.address + entry * VECTOR_BYTES)
    for plane in (HIGH, LOW):
        for i in range(bundle.columns):
            for j in range(0, smaller(i, bundle.p) if i != bundle.p else 0, LANES):
                interleave(addresses, (at(products, plane, i, j) - bundle.address) // LANES, at(products, plane, i, j))
