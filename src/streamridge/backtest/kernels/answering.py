"""What both kinds of walk share: reading a row, and answering the rows that wait on a bundle of fits."""

from typing import NamedTuple

import numpy as np

from streamridge.kernels.codegen.compiler import LANES, VECTOR_BYTES, helper
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.codegen.simd import (
    View,
    at,
    if_below,
    load_integer,
    load_scalar,
    multiply_add,
    store,
    vectors_at,
)
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.record import Record, Shape, bundle_at
from streamridge.kernels.refine import INTERCEPT, LEVEL, OUTCOMES
from streamridge.kernels.stacks import Question, solve_bundle


class Feed(NamedTuple):
    """Some rows, by the addresses of their values (0 where there are none), and the order to take them in."""

    features: int
    feature_step: int
    targets: int
    target_step: int
    weights: int
    times: int
    keys: int
    learned: Integers
    """Row numbers, as are those `predicted`."""
    predicted: Integers
    known: Integers
    """For each row predicted, how far `learned` has got by then."""


class Output(NamedTuple):
    """Where the answers go. Its arrays start at the feed's `first_row`."""

    first_row: int
    predictions: Floats
    """(rows, memories, alphas, targets)"""
    coefs: Floats
    intercepts: Floats
    """These two have every `1 << sample_shift`th row, from `first_sample` on."""
    first_sample: int
    sample_shift: int
    unanswered: np.ndarray
    """(rows, alphas): set where a problem is left to the careful path."""
    memory: int
    first_target: int


class Asked(NamedTuple):
    """What is asked of each fit."""

    question: Question
    alphas: Floats
    """(alphas, targets), in place of the question's own."""


@helper
def read_row(feed: Feed, row: int, p: int, k: int, means: int, step: int) -> float:
    """Copy a row's values to a record's columns, which lie `step` bytes apart. Returns its weight."""
    features, targets = feed.features + row * feed.feature_step, feed.targets + row * feed.target_step
    for j in range(p):
        store(load_scalar(features + 8 * j), means + j * step)
    for target in range(k):
        store(load_scalar(targets + 8 * target), means + (p + 1 + target) * step)
    return float(load_scalar(feed.weights + 8 * row)) if feed.weights != 0 else 1.0


@helper
def _in_lane(view: View, index: int, lane: int) -> float:
    return float(load_scalar(at(view, index) + 8 * lane))


@helper
def answer(shape: Shape, fits: Record, asked: Asked, min_rows: int, feed: Feed, out: Output, desk: int) -> bool:
    """Predict, by each lane's fit, a range of the feed's `predicted`. False if some row is left unanswered.

    The `desk` starts with each lane's first place and each lane's stop, and is scratch space after that.
    """
    p, k, usual, is_complete = shape.p, shape.k, asked.question, True
    verdicts, spare = vectors_at(desk + 2 * VECTOR_BYTES), bundle_at(shape, desk + 4 * VECTOR_BYTES)
    outcomes = vectors_at(spare.address + spare.size * VECTOR_BYTES, OUTCOMES)
    pairs, centres = vectors_at(at(outcomes, k), 2, p), fits.means[HIGH]
    is_accepted, has_enough_rows = 0, 1
    verdicts[has_enough_rows] = if_below(fits.rows, 1.0 * min_rows, 0.0, if_below(0.0, fits.weight[HIGH], 1.0, 0.0))
    centred, between_samples = 1.0 if usual.objective.fit_intercept else 0.0, (1 << out.sample_shift) - 1

    for alpha in range(len(asked.alphas)):
        question = Question(usual.objective, asked.alphas[alpha], usual.factorise, usual.substitute, usual.probe, 0.0)
        verdicts[is_accepted] = solve_bundle(fits, spare, question, pairs, outcomes, at(pairs, k))
        for lane in range(LANES):
            has_fit = _in_lane(verdicts, has_enough_rows, lane) > 0
            for place in range(load_integer(desk + 8 * lane), load_integer(desk + VECTOR_BYTES + 8 * lane)):
                x, row = (
                    feed.features + feed.predicted[place] * feed.feature_step,
                    feed.predicted[place] - out.first_row,
                )
                if has_fit and _in_lane(verdicts, is_accepted, lane) == 0:
                    out.unanswered[row, alpha], is_complete = True, False
                for target in range(k):
                    coef, column = pairs[target, HIGH], out.first_target + target
                    prediction = _in_lane(outcomes[target], LEVEL, lane)
                    for j in range(p):
                        distance = load_scalar(x + 8 * j) - centred * _in_lane(centres, j, lane)
                        prediction = multiply_add(distance, _in_lane(coef, j, lane), prediction)
                    store(prediction if has_fit else np.nan, out.predictions, row, out.memory, alpha, column)
                    if (row - out.first_sample) & between_samples == 0:
                        sample = (row - out.first_sample) >> out.sample_shift
                        intercept = _in_lane(outcomes[target], INTERCEPT, lane)
                        store(intercept if has_fit else np.nan, out.intercepts, sample, out.memory, alpha, column)
                        coefs = at(out.coefs, sample, out.memory, alpha, column)
                        for j in range(p):
                            store(_in_lane(coef, j, lane) if has_fit else np.nan, coefs + 8 * j)
    return is_complete
