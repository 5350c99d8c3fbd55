"""Solve and check many small problems side by side, one in each lane of a vector.

A plugin factorises and substitutes. Its answer is refined against the record, and judged by `verdict`. Only a step too
small to matter shows the error of an answer without trusting the plugin. So any problem that does not end in one, or
is not accepted, is DEFERRED to `solving.fit`, which has a factor of its own.
"""

from typing import NamedTuple

import numpy as np

from streamridge.kernels.codegen.compiler import helper
from streamridge.kernels.codegen.emit import call_compiled
from streamridge.kernels.codegen.pairs import HIGH, LOW, store_pair
from streamridge.kernels.codegen.simd import (
    Number,
    View,
    at,
    greatest,
    interleave,
    magnitude,
    multiply_add,
    smaller,
    splat,
    square_root,
    vectors_at,
)
from streamridge.kernels.codegen.target import LANES, VECTOR_BYTES
from streamridge.kernels.columns import Floats
from streamridge.kernels.merge import copy, uncentre
from streamridge.kernels.record import Record, Shape, record_size
from streamridge.kernels.solving.equations import Objective, find_factors, find_scales, has_vanished
from streamridge.kernels.solving.flags import Flag, both, is_below, is_positive, opposite, where
from streamridge.kernels.solving.refine import MOST_STEPS, WORK_ROWS, Equations, norm, refiner
from streamridge.kernels.solving.ties import MOST_TIES, add_tie, find_tie
from streamridge.kernels.solving.verdict import (
    BLUR,
    CHOLESKY_CONDITION,
    EXPOSURE,
    FINDINGS,
    INTERCEPT,
    OUTCOMES,
    WRONG,
    judge,
)

_PLUGIN_ROWS = 4  # a plugin's matrix has this many more rows than columns
_ONE_PROBE_LUCK = 3000.0  # a single probe falls this far short of the inverse about once in as many tries
_PROVEN_INVERSE = 1e6  # a penalty that bounds the inverse by this spares the probe

# Rows of p vectors. The plugin's matrix follows the ties.
_SCALES, _FACTORS, _WORK = range(3)
_TIES = _WORK + WORK_ROWS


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
    rows = _TIES + MOST_TIES + p + _PLUGIN_ROWS + 2 * k
    return (3 * LANES + 3) * record_size(shape) + LANES * (p * rows + FINDINGS + OUTCOMES * k + 10)


@helper
def with_alphas(question: Question, alphas: Floats) -> Question:
    return Question(
        question.objective, alphas, question.factorise, question.substitute, question.probe, 0.0, question.nulls
    )


@helper
def _substitute_by_plugin(factorised: tuple[int, View], x: View, p: int) -> None:
    address, matrix = factorised
    call_compiled(address, matrix, x, p)


_refine = refiner(_substitute_by_plugin)


@helper
def _factorise(bundle: Record, question: Question, equations: Equations, x: View) -> Number:
    """Have the plugin factorise the scaled equations. Returns a bound or an estimate of the norm of their inverse."""
    p, scales, matrix, least_penalty = bundle.p, equations.scales, equations.factorised[1], splat(np.inf)
    for i in range(p):
        own, varies = scales[i], is_positive(scales[i])
        for j in range(i):
            matrix[i, j] = bundle.products[HIGH, i, j] * own * scales[j]
        penalty = equations.alpha * equations.factors[i] * own * own
        matrix[i, i] = where(varies, bundle.squares[HIGH, i] * own * own + penalty, 1.0)
        least_penalty = smaller(least_penalty, where(varies, penalty, np.inf))
    for tie in range(equations.tie_count):
        find_tie(bundle, question.nulls[tie], scales, equations.factors, equations.ties[tie])
        add_tie(matrix, equations.ties[tie], p)
    call_compiled(question.factorise, matrix, p)
    bound = 1.0 / least_penalty
    if greatest(bound) < _PROVEN_INVERSE:
        return bound
    for j in range(p):
        x[j] = question.probe[j]
    _substitute_by_plugin(equations.factorised, x, p)
    return where(is_below(bound, _PROVEN_INVERSE), bound, norm(x, p))


@helper
def solve_bundle(centred: Record, spare: Record, question: Question, pairs: View, outcomes: View, work: int) -> Flag:
    """Fill (k, 2, p) `pairs` and (k, OUTCOMES) `outcomes`. Returns which lanes' answers are accepted.

    `work` is room for the FINDINGS, and then for rows of p vectors.
    """
    p, found = centred.p, vectors_at(work)
    rows = vectors_at(at(found, FINDINGS), p)
    scales, factors, x = rows[_SCALES], rows[_FACTORS], rows[_WORK]
    find_factors(centred, question.objective, factors)
    bundle = centred
    if not question.objective.fit_intercept:
        bundle = spare
        copy(bundle, centred)
        uncentre(bundle)
    find_scales(bundle, scales)
    accepted, noise, inverse = is_positive(bundle.weight[HIGH]), splat(0.0), splat(0.0)
    for j in range(p):
        noise = multiply_add(magnitude(bundle.noise[j]) * scales[j], scales[j], noise)

    for target in range(bundle.k):
        y, alpha, b = p + 1 + target, question.alphas[target], pairs[target]
        tie_count = len(question.nulls) if alpha == 0 else 0
        factorised = question.substitute, vectors_at(at(rows, _TIES + tie_count), p)
        equations = Equations(scales, factors, alpha, vectors_at(at(rows, _TIES), p), tie_count, factorised)
        if target == 0 or alpha != question.alphas[target - 1]:
            inverse = _factorise(bundle, question, equations, x)
        for j in range(p):
            x[j] = bundle.products[HIGH, y, j] * scales[j]
            accepted = both(accepted, opposite(has_vanished(bundle, y, j, alpha * factors[j])))
        _substitute_by_plugin(factorised, x, p)
        for j in range(p):
            store_pair((x[j] * scales[j], 0.0), b, j)
        is_settled = _refine(bundle, y, equations, MOST_STEPS, b, vectors_at(at(rows, _WORK), p), found)
        found[BLUR] = _ONE_PROBE_LUCK * inverse * square_root(noise) * found[EXPOSURE]
        is_measured = both(is_settled, is_below(inverse, CHOLESKY_CONDITION))
        is_good = both(is_below(judge(found), WRONG), is_below(magnitude(found[INTERCEPT]), np.inf))
        accepted = both(accepted, both(is_measured, is_good))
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
            if i == bundle.p:  # the column of ones
                continue
            for j in range(0, smaller(i, bundle.p), LANES):
                interleave(addresses, (at(products, plane, i, j) - bundle.address) // LANES, at(products, plane, i, j))
