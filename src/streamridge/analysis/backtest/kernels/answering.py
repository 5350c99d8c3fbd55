"""What both kinds of walk share: reading rows, and answering the rows that wait on a bundle of fits."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from streamridge.kernels.codegen.compiler import LANES, LINE_BYTES, VECTOR_BYTES, helper
from streamridge.kernels.codegen.emit import emitted
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.codegen.simd import (
    View,
    at,
    greatest,
    if_below,
    larger,
    least,
    load_first,
    load_integer,
    load_scalar,
    multiply_add,
    prefetch,
    smaller,
    splat,
    store,
    transposed,
    vectors_at,
)
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.record import Record, Shape, bundle_at
from streamridge.kernels.solving.equations import SMALLEST_SQUARES
from streamridge.kernels.solving.refine import INTERCEPT, LEVEL, OUTCOMES
from streamridge.kernels.solving.stacks import Question, solve_bundle

AHEAD = 4
"""How many rows before its use a lane's memory is fetched: one key's rows lie too far apart for the hardware to."""

SPARE_ROWS, ROWS_PER_FEATURE = 10, 2
"""A fit is warm with this many rows, and more for each feature that varies. Its error is then under twice the noise."""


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
    scored: np.ndarray
    """(rows, targets): cleared where a fit has fewer rows than both a warm one and `longest_warm_up`."""
    longest_warm_up: float
    memory: int
    first_target: int


class Asked(NamedTuple):
    """What is asked of each fit."""

    question: Question
    alphas: Floats
    """(alphas, targets), in place of the question's own."""


class Desk(NamedTuple):
    """Scratch space for one thread."""

    spare: Record
    addresses: int
    """Room for one in each lane."""
    verdicts: View
    """HAS_FIT, and IS_FLAGGED as cold or as doubtful, as 1 or 0."""
    x: View
    predictions: View
    outcomes: View
    pairs: View
    work: int


HAS_FIT, IS_FLAGGED = range(2)


@helper
def desk_at(shape: Shape, address: int) -> Desk:
    """In `scratch_length(shape)` values."""
    spare = bundle_at(shape, address)
    addresses = address + spare.size * VECTOR_BYTES
    verdicts = vectors_at(addresses + VECTOR_BYTES)
    x = vectors_at(at(verdicts, 2))
    predictions = vectors_at(at(x, shape.span + LANES))
    outcomes = vectors_at(at(predictions, shape.k), OUTCOMES)
    pairs = vectors_at(at(outcomes, shape.k), 2, shape.p)
    return Desk(spare, addresses, verdicts, x, predictions, outcomes, pairs, at(pairs, shape.k))


@emitted(types.void)
def _read_square(addresses: Any, offset: Any, count: Any, out: Any) -> None:
    """Like `interleave`, but it reads only `count` values, so it never passes the end of a user's array."""
    rows = [load_first(count, load_integer(addresses + 8 * lane) + offset) for lane in range(LANES)]
    for entry, values in enumerate(transposed(rows)):
        store(values, out + entry * VECTOR_BYTES)


@helper
def read_across(addresses: int, count: int, out: int) -> None:
    """Read `count` values from each lane's address into as many vectors, and fill up to a multiple of LANES with 0."""
    for j in range(0, count, LANES):
        _read_square(addresses, 8 * j, count - j, out + j * VECTOR_BYTES)


@helper
def fetch_values(address: int, count: int) -> None:
    """Prefetch some values. A masked load waits for every line that its whole vector touches."""
    for offset in range(0, 8 * count + LINE_BYTES, LINE_BYTES):
        prefetch(address + offset)


@helper
def longest_range(ranges: int) -> int:
    longest = 0
    for lane in range(LANES):
        longest = larger(longest, load_integer(ranges + VECTOR_BYTES + 8 * lane) - load_integer(ranges + 8 * lane))
    return longest


@helper
def _write_answers(fits: Record, feed: Feed, out: Output, ranges: int, turn: int, alpha: int, desk: Desk) -> None:
    """Write out the row at this turn of each lane's range, with NaN if it has no fit."""
    p, k, cells = fits.p, fits.k, out.predictions.strides[0] // 8
    first_cell = (at(out.predictions, 0, out.memory, alpha, out.first_target) - at(out.predictions)) // 8
    predictions, between_samples = at(out.predictions) + 8 * first_cell, (1 << out.sample_shift) - 1
    for lane in range(LANES):
        place = load_integer(ranges + 8 * lane) + turn
        if place >= load_integer(ranges + VECTOR_BYTES + 8 * lane):
            continue
        row = load_integer(feed.predicted, place) - out.first_row
        coming = load_integer(feed.predicted, smaller(place + AHEAD, len(feed.predicted) - 1)) - out.first_row
        prefetch(predictions + 8 * coming * cells)
        for target in range(k):
            store(load_scalar(at(desk.predictions, target) + 8 * lane), predictions + 8 * (row * cells + target))
        if (row - out.first_sample) & between_samples == 0:
            cell = ((row - out.first_sample) >> out.sample_shift) * cells + first_cell
            fetch_values(at(out.coefs) + 8 * (coming * cells + first_cell) * p, k * p)
            prefetch(at(out.intercepts) + 8 * (coming * cells + first_cell))
            has_fit = load_scalar(at(desk.verdicts, HAS_FIT) + 8 * lane) > 0
            for target in range(k):
                intercept = load_scalar(at(desk.outcomes, target, INTERCEPT) + 8 * lane)
                store(intercept if has_fit else np.nan, at(out.intercepts) + 8 * (cell + target))
                for j in range(p):
                    coef = load_scalar(at(desk.pairs, target, HIGH, j) + 8 * lane)
                    store(coef if has_fit else np.nan, at(out.coefs) + 8 * ((cell + target) * p + j))


@helper
def _excuse_cold_fits(fits: Record, feed: Feed, out: Output, ranges: int, desk: Desk) -> None:
    """Leave unscored the rows of each lane whose fit is not yet warm."""
    needed = splat(1.0 * SPARE_ROWS)
    for j in range(fits.p):
        needed = needed + if_below(fits.squares[HIGH, j], SMALLEST_SQUARES, 0.0, 1.0 * ROWS_PER_FEATURE)
    desk.verdicts[IS_FLAGGED] = if_below(fits.rows, smaller(needed, out.longest_warm_up), 1.0, 0.0)
    for lane in range(LANES):
        if load_scalar(at(desk.verdicts, IS_FLAGGED) + 8 * lane) > 0:
            for place in range(load_integer(ranges + 8 * lane), load_integer(ranges + VECTOR_BYTES + 8 * lane)):
                for target in range(fits.k):
                    out.scored[feed.predicted[place] - out.first_row, out.first_target + target] = False


@helper
def answer(fits: Record, asked: Asked, min_rows: int, feed: Feed, out: Output, ranges: int, desk: Desk) -> bool:
    """Predict, by each lane's fit, a range of the feed's `predicted`. False if some row is left unanswered.

    `ranges` is the address of each lane's first place, and then of each lane's stop.
    """
    turns, usual, is_complete = longest_range(ranges), asked.question, True
    has_fit = if_below(fits.rows, 1.0 * min_rows, 0.0, if_below(0.0, fits.weight[HIGH], 1.0, 0.0))
    desk.verdicts[HAS_FIT], centred = has_fit, 1.0 if usual.objective.fit_intercept else 0.0
    if least(fits.rows) < smaller(1.0 * (SPARE_ROWS + ROWS_PER_FEATURE * fits.p), out.longest_warm_up):
        _excuse_cold_fits(fits, feed, out, ranges, desk)

    for alpha in range(len(asked.alphas)):
        question = Question(usual.objective, asked.alphas[alpha], usual.factorise, usual.substitute, usual.probe, 0.0)
        doubtful = has_fit - solve_bundle(fits, desk.spare, question, desk.pairs, desk.outcomes, desk.work)
        for turn in range(turns):
            for lane in range(LANES):  # an idle lane reads any row
                place = smaller(load_integer(ranges + 8 * lane) + turn, len(feed.predicted) - 1)
                store(
                    feed.features + load_integer(feed.predicted, place) * feed.feature_step, desk.addresses + 8 * lane
                )
            read_across(desk.addresses, fits.p, at(desk.x))
            for target in range(fits.k):
                prediction = desk.outcomes[target, LEVEL]
                for j in range(fits.p):
                    distance = desk.x[j] - fits.means[HIGH, j] * centred
                    prediction = multiply_add(distance, desk.pairs[target, HIGH, j], prediction)
                desk.predictions[target] = if_below(0.0, has_fit, prediction, np.nan)
            _write_answers(fits, feed, out, ranges, turn, alpha, desk)

        desk.verdicts[IS_FLAGGED] = doubtful
        for lane in range(LANES if greatest(doubtful) > 0 else 0):
            if load_scalar(at(desk.verdicts, IS_FLAGGED) + 8 * lane) > 0:
                for place in range(load_integer(ranges + 8 * lane), load_integer(ranges + VECTOR_BYTES + 8 * lane)):
                    out.unanswered[feed.predicted[place] - out.first_row, alpha], is_complete = True, False
    return is_complete
