"""The walk under `robust`, where a row's weight waits on the fit of all the rows before it.

So a group cannot be cut into stretches. Each lane takes a whole one, and every row is learned between two solves. A
lane halts at a fit that has to be solved alone, or at a key that has to give up its first rows.
"""

from typing import Any, NamedTuple

import numpy as np

from streamridge.analysis.backtest.kernels.answering import (
    Asked,
    Desk,
    Feed,
    Output,
    answer,
    desk_at,
    predict_across,
    read_across,
)
from streamridge.analysis.backtest.kernels.ordering import UNLABELLED
from streamridge.analysis.backtest.kernels.walk import Walker, fit_of, key_of, learn_row, read_row, time_of
from streamridge.kernels.admitting.block import Block
from streamridge.kernels.admitting.ledger import POOL, Books, count_row
from streamridge.kernels.codegen.compiler import LANES, VECTOR_BYTES, brief_kernel, helper, kernel
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.codegen.simd import at, claim, if_below, load_integer, load_scalar, store
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.solving.stacks import gather
from streamridge.kernels.weighing import DOWNWEIGHTED, Scales, share_by_error, weigh_robustly

_NO_ROW = -1
_FIRST, _STOP, _NEXT_ROW, _DOUBT = (part * VECTOR_BYTES for part in range(4))
"""The parts of an agenda, each with a value for every lane. The first two are the ranges for `answer`."""


class Weighing(NamedTuple):
    """What one candidate's rows are weighed by, and what comes of it."""

    scales: Scales
    kinds: np.ndarray
    weights: Floats
    """Those of the rows, which are lessened in place; and where keys borrow, a second row of them for the pool."""
    downweighted: Integers
    """A count for each key."""
    is_plausible: np.ndarray
    """(rows, targets), like the output: set where a prediction is not so far out that it would be downweighted."""
    books: Books
    """In which the rows with labels are counted. The timeline and what follows are one thread's own."""
    block: Block
    predictions: Floats
    """(1, targets): for the row that is to be weighed."""


@brief_kernel
def weigh_label(weighing: Weighing, feed: Feed, row: int) -> bool:
    """Returns whether its key or the pool `is_spoiled`."""
    if weighing.kinds[row] == UNLABELLED:
        return False
    block, books, copies = weighing.block, weighing.books, len(weighing.weights)
    for copy in range(copies):
        key = block.keys[copy] = POOL if copy else key_of(feed, row)
        read_row(feed, row, block.first_target - 1, block.targets, at(block.values, copy))
        block.positions[copy] = count_row(books.timeline[0], books.accounts[key], time_of(feed, row))[0]
        block.weights[copy] = weighing.weights[copy, row]
    downweighted, is_spoiled = weigh_robustly(weighing.scales, books.accounts, block, 0, weighing.predictions)
    for copy in range(copies):
        weighing.weights[copy, row] = block.weights[copy]
    if downweighted:
        weighing.downweighted[block.keys[0]] += 1
    return is_spoiled


@brief_kernel
def judge_answer(weighing: Weighing, feed: Feed, out: Output, row: int) -> None:
    place = row - out.first_row
    for target in range(weighing.block.targets):
        label = load_scalar(feed.targets + row * feed.target_step + 8 * target)
        prediction = out.predictions[place, out.first_candidate, target]
        share = share_by_error(weighing.scales, key_of(feed, row), target, label, prediction)
        weighing.is_plausible[place, target] |= share >= DOWNWEIGHTED


@helper
def _is_due(stretch: Any, feed: Feed, place: int) -> bool:
    return bool(place < stretch.stop_predicted and load_integer(feed.known, place) <= stretch.first_learned)


@helper
def _plan_step(stretch: Any, feed: Feed, agenda: int) -> int:
    """Write down the rows to answer and the row to weigh by one key's fit. Returns any of them, or _NO_ROW."""
    stop, next_row = stretch.first_predicted, _NO_ROW
    if stretch.first_learned < stretch.stop_learned:
        next_row = load_integer(feed.released, stretch.first_learned)
    leader = load_integer(feed.predicted, stop) if _is_due(stretch, feed, stop) else next_row
    while _is_due(stretch, feed, stop) and key_of(feed, load_integer(feed.predicted, stop)) == key_of(feed, leader):
        stop += 1
    if next_row != _NO_ROW and (_is_due(stretch, feed, stop) or key_of(feed, next_row) != key_of(feed, leader)):
        next_row = _NO_ROW
    store(stretch.first_predicted, agenda + _FIRST)
    store(stop, agenda + _STOP)
    store(next_row, agenda + _NEXT_ROW)
    return leader


@helper
def _take_step(
    lane: int, stretch: Any, walker: Walker, weighing: Weighing, feed: Feed, out: Output, desk: Desk
) -> bool:
    """After the lanes are answered. Returns whether this one can go on."""
    agenda = at(walker.agenda) + 8 * lane
    if load_scalar(agenda + _DOUBT) > 0:
        return False
    for place in range(stretch.first_predicted, load_integer(agenda + _STOP)):
        judge_answer(weighing, feed, out, load_integer(feed.predicted, place))
    stretch.first_predicted, row = load_integer(agenda + _STOP), load_integer(agenda + _NEXT_ROW)
    if row != _NO_ROW:
        for target in range(desk.fits.k):
            weighing.predictions[0, target] = load_scalar(at(desk.lines, target, 0) + 8 * lane)
        if weigh_label(weighing, feed, row):
            return False
        for copy in range(len(weighing.weights)):
            learn_row(walker, feed, row, POOL if copy else key_of(feed, row), weighing.weights[copy, row])
        stretch.first_learned += 1
    return True


@kernel
def walk_robustly(
    counter: Integers, tasks: Any, walker: Walker, weighing: Weighing, asked: Asked, feed: Feed, out: Output
) -> None:
    """Each lane claims a STRETCH whenever it has none, and leaves its first places where it ended or halted."""
    desk, agenda = desk_at(walker.bank.shape, at(walker.desk)), at(walker.agenda)
    claimed = agenda + _DOUBT + VECTOR_BYTES
    for lane in range(LANES):
        store(claim(counter), claimed + 8 * lane)
    while True:
        busy_lane = _NO_ROW
        for lane in range(LANES):
            task, leader = load_integer(claimed + 8 * lane), _NO_ROW
            while task < len(tasks) and leader == _NO_ROW:
                leader = _plan_step(tasks[task], feed, agenda + 8 * lane)
                task = claim(counter) if leader == _NO_ROW else task
            store(task, claimed + 8 * lane)
            if leader != _NO_ROW:
                busy_lane = lane
                fit = fit_of(walker, key_of(feed, leader), lane, asked.question.borrow)
                store(fit.address, desk.addresses + 8 * lane)
        if busy_lane == _NO_ROW:
            return
        for lane in range(LANES):
            if load_integer(claimed + 8 * lane) >= len(tasks):  # an idle lane repeats a problem, and answers no row
                store(load_integer(desk.addresses + 8 * busy_lane), desk.addresses + 8 * lane)
                store(0, agenda + _FIRST + 8 * lane)
                store(0, agenda + _STOP + 8 * lane)
                store(_NO_ROW, agenda + _NEXT_ROW + 8 * lane)
        gather(desk.fits, desk.addresses)
        store(answer(asked, feed, out, agenda, desk), agenda + _DOUBT)
        _predict_next_rows(asked, feed, agenda, desk)
        for lane in range(LANES):
            task = load_integer(claimed + 8 * lane)
            if task < len(tasks) and not _take_step(lane, tasks[task], walker, weighing, feed, out, desk):
                store(claim(counter), claimed + 8 * lane)


@helper
def _predict_next_rows(asked: Asked, feed: Feed, agenda: int, desk: Desk) -> None:
    """Into the desk's lines. Unlike an answer, it takes no `min_rows`."""
    for lane in range(LANES):
        row = load_integer(agenda + _NEXT_ROW + 8 * lane)
        store(feed.features + (0 if row == _NO_ROW else row) * feed.feature_step, desk.addresses + 8 * lane)
    read_across(desk.addresses, desk.fits.p, at(desk.x))
    for target in range(desk.fits.k):
        desk.lines[target, 0] = if_below(0.0, desk.fits.weight[HIGH], predict_across(asked, desk, target), np.nan)
