"""Answering the rows that wait on a bundle of fits."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from streamridge.kernels.admitting.ledger import ROWS_PER_FEATURE, SPARE_ROWS
from streamridge.kernels.codegen.compiler import helper
from streamridge.kernels.codegen.emit import emitted
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.codegen.simd import (
    Number,
    View,
    at,
    greatest,
    if_below,
    larger,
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
from streamridge.kernels.codegen.target import LANES, LINE_BYTES, VECTOR_BYTES
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.record import Record, Shape, bundle_at, record_size
from streamridge.kernels.solving import statistics
from streamridge.kernels.solving.equations import SMALLEST_SQUARES
from streamridge.kernels.solving.stacks import Question, scratch_length, solve_bundle, with_alphas
from streamridge.kernels.solving.verdict import INTERCEPT, LEVEL, OUTCOMES

AHEAD = 4
"""How many rows before its use a lane's memory is fetched: one key's rows lie too far apart for the hardware to."""

PREDICT_SD, FIGURES = range(2)
"""A fit's details are its intercept and p coefficients. Any statistics follow: these two, as `describe` has them."""

_PREDICTION, _DETAILS = range(2)
_IS_COLD, _IS_DOUBTFUL = range(2)


class Feed(NamedTuple):
    """Some rows, by the addresses of their values (0 where there are none), and their `Schedule`."""

    features: int
    feature_step: int
    targets: int
    target_step: int
    weights: int
    times: int
    keys: int
    released: Integers
    predicted: Integers
    known: Integers


class Output(NamedTuple):
    """Where one memory's answers go. Its arrays start at the feed's `first_row`."""

    first_row: int
    predictions: Floats
    """(rows, candidates, targets)"""
    details: Floats
    """The same, and then each fit's details, for every `1 << sample_shift`th row from `first_sample` on."""
    first_sample: int
    sample_shift: int
    scored: np.ndarray
    """(rows, targets): cleared where a fit has fewer rows than both a warm one and `longest_warm_up`."""
    longest_warm_up: float
    min_rows: int
    first_candidate: int


class Asked(NamedTuple):
    """What is asked of the fits of some targets."""

    question: Question
    alphas: Floats
    """(alphas, targets), in place of the question's own."""
    first_target: int
    unanswered: np.ndarray
    """(rows, alphas), like the output: set where a fit has to be solved alone."""


class Desk(NamedTuple):
    """One thread's scratch space."""

    fits: Record
    spare: Record
    addresses: int
    """Room for one in each lane."""
    flags: View
    x: View
    lines: View
    """For each target, its prediction and then its details."""
    outcomes: View
    pairs: View
    work: int


def desk_length(shape: Shape) -> int:
    rows, width = statistics.room_shape(shape.p)
    return scratch_length(shape) + LANES * (record_size(shape) + rows * width + 3 * shape.k * shape.span)


@helper
def desk_at(shape: Shape, address: int) -> Desk:
    fits = bundle_at(shape, address)
    spare = bundle_at(shape, address + fits.size * VECTOR_BYTES)
    addresses = spare.address + spare.size * VECTOR_BYTES
    flags = vectors_at(addresses + VECTOR_BYTES)
    x = vectors_at(at(flags, 2))
    lines = vectors_at(at(x, shape.span + LANES), 3 * shape.span)
    outcomes = vectors_at(at(lines, shape.k), OUTCOMES)
    pairs = vectors_at(at(outcomes, shape.k), 2, shape.p)
    return Desk(fits, spare, addresses, flags, x, lines, outcomes, pairs, at(pairs, shape.k))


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
def _write_lines(asked: Asked, feed: Feed, out: Output, ranges: int, turn: int, alpha: int, desk: Desk) -> None:
    """Write out the row at this turn of each lane's range."""
    candidate, width, between_samples = out.first_candidate + alpha, out.details.shape[3], (1 << out.sample_shift) - 1
    first_target, k = asked.first_target, desk.fits.k
    has_flags = greatest(desk.flags[_IS_COLD] + desk.flags[_IS_DOUBTFUL]) > 0
    for lane in range(LANES):
        place = load_integer(ranges + 8 * lane) + turn
        if place >= load_integer(ranges + VECTOR_BYTES + 8 * lane):
            continue
        row = load_integer(feed.predicted, place) - out.first_row
        coming = load_integer(feed.predicted, smaller(place + AHEAD, len(feed.predicted) - 1)) - out.first_row
        prefetch(at(out.predictions, coming, candidate, first_target))
        for target in range(k):
            prediction = load_scalar(at(desk.lines, target, _PREDICTION) + 8 * lane)
            store(prediction, out.predictions, row, candidate, first_target + target)
        if (row - out.first_sample) & between_samples == 0:
            fetch_values(at(out.details, coming, candidate, first_target), k * width)
            details = at(out.details, (row - out.first_sample) >> out.sample_shift, candidate, first_target)
            for target in range(k):
                for entry in range(width):
                    value = load_scalar(at(desk.lines, target, _DETAILS + entry) + 8 * lane)
                    store(value, details + 8 * (target * width + entry))
        if has_flags:
            asked.unanswered[row, alpha] |= load_scalar(at(desk.flags, _IS_DOUBTFUL) + 8 * lane) > 0
            for target in range(first_target, first_target + k):
                out.scored[row, target] &= load_scalar(at(desk.flags, _IS_COLD) + 8 * lane) == 0


@helper
def _fitted(asked: Asked, desk: Desk) -> Record:
    """As `solve_bundle` leaves it."""
    return desk.fits if asked.question.objective.fit_intercept else desk.spare


@helper
def predict_across(asked: Asked, desk: Desk, target: int) -> Number:
    """Each lane's prediction at its own `x`, by the fit that was solved last."""
    centre, prediction = _fitted(asked, desk).means[HIGH], desk.outcomes[target, LEVEL]
    for j in range(desk.fits.p):
        prediction = multiply_add(desk.x[j] - centre[j], desk.pairs[target, HIGH, j], prediction)
    return prediction


@helper
def answer(asked: Asked, feed: Feed, out: Output, ranges: int, desk: Desk) -> Number:
    """Predict, by each lane of the desk's fits, a range of the feed's `predicted`.

    `ranges` is the address of each lane's first place, and then of each lane's stop. Returns more than 0 in each lane
    whose fit for the last alpha has to be solved alone.
    """
    fits, usual, p = desk.fits, asked.question, desk.fits.p
    has_fit = if_below(fits.rows, 1.0 * out.min_rows, 0.0, if_below(0.0, fits.weight[HIGH], 1.0, 0.0))
    one_or_nan, warm_rows = if_below(0.0, has_fit, 1.0, np.nan), splat(1.0 * SPARE_ROWS)
    for j in range(p):
        warm_rows = warm_rows + if_below(fits.squares[HIGH, j], SMALLEST_SQUARES, 0.0, 1.0 * ROWS_PER_FEATURE)
    desk.flags[_IS_COLD] = if_below(fits.rows, smaller(warm_rows, out.longest_warm_up), 1.0, 0.0)
    fitted, solved, desk.flags[_IS_DOUBTFUL] = _fitted(asked, desk), has_fit, splat(0.0)
    has_statistics, room = out.details.shape[3] > 1 + p, vectors_at(desk.work, fits.span)

    for alpha in range(len(asked.alphas)):
        question = with_alphas(usual, asked.alphas[alpha])
        accepted = solved = solve_bundle(fits, desk.spare, question, desk.pairs, desk.outcomes, desk.work)
        for turn in range(longest_range(ranges)):
            for lane in range(LANES):  # an idle lane reads any row
                row = load_integer(
                    feed.predicted, smaller(load_integer(ranges + 8 * lane) + turn, len(feed.predicted) - 1)
                )
                store(feed.features + row * feed.feature_step, desk.addresses + 8 * lane)
            read_across(desk.addresses, p, at(desk.x))
            for target in range(fits.k):
                line = desk.lines[target]
                for j in range(p):
                    line[_DETAILS + 1 + j] = desk.pairs[target, HIGH, j] * one_or_nan
                line[_PREDICTION] = predict_across(asked, desk, target) * one_or_nan
                line[_DETAILS] = desk.outcomes[target, INTERCEPT] * one_or_nan
                if has_statistics:
                    if target == 0 or question.alphas[target] != question.alphas[target - 1]:
                        accepted *= statistics.whiten(fits, fitted, usual.objective, question.alphas[target], room)
                    found = vectors_at(at(line, _DETAILS + 1 + p))
                    figures = vectors_at(at(found, FIGURES))
                    statistics.describe(fitted, target, desk.pairs[target], room, figures)
                    found[PREDICT_SD] = statistics.predicted_sd(fitted, room, desk.x, figures)
                    for entry in range(FIGURES + statistics.STD_ERRORS + p):
                        found[entry] = found[entry] * one_or_nan
            desk.flags[_IS_DOUBTFUL] = if_below(0.0, accepted, 0.0, has_fit)
            _write_lines(asked, feed, out, ranges, turn, alpha, desk)
    return desk.flags[_IS_DOUBTFUL] + if_below(0.0, fits.weight[HIGH], 1.0 - solved, 0.0)
