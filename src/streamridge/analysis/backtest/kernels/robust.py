"""The walk under `robust`, where a row's weight waits on the fit of all the rows before it.

So a group cannot be cut into stretches. Each lane takes a whole one, and every row is learned between two solves. A
lane halts at a fit that has to be solved alone, or at a key that has to give up its first rows.
"""

from typing import Any, NamedTuple

import numpy as np

from streamridge.analysis.backtest.kernels.answering import (
    AHEAD,
    Asked,
    Desk,
    Feed,
    Output,
    answer,
    desk_at,
    fetch_values,
    predict_across,
    read_across,
)
from streamridge.analysis.backtest.kernels.ordering import UNLABELLED
from streamridge.analysis.backtest.kernels.walk import (
    FIRST_TOTAL,
    POOLED,
    ROW,
    Walker,
    fit_of,
    key_of,
    learn_row,
    read_row,
    time_of,
)
from streamridge.kernels.admitting.block import Block
from streamridge.kernels.admitting.ledger import POOL, Books, count_row
from streamridge.kernels.codegen.compiler import brief_kernel, helper, kernel
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.codegen.simd import (
    at,
    claim,
    if_below,
    larger,
    load_integer,
    load_scalar,
    prefetch,
    smaller,
    store,
)
from streamridge.kernels.codegen.target import LANES
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.record import record_at
from streamridge.kernels.solving.stacks import gather
from streamridge.kernels.weighing.robust import DOWNWEIGHTED, loss_by_error, weigh_robustly
from streamridge.kernels.weighing.scales import Scales

NO_ROW = -1

FIRST, STOP, NEXT_ROW, _TASK = range(4)
"""The rows of an agenda, which has a column for each lane: a range to answer, a row to weigh, and their task."""


class Weighing(NamedTuple):
    """What one candidate's rows are weighed by, and what comes of it."""

    scales: Scales
    kinds: np.ndarray
    weights: Floats
    """Those of the rows, which are lessened in place; and where keys borrow, a second row of them for the pool."""
    downweighted: Integers
    """Counts to be added up. There is one for each key, so that no two threads share one."""
    is_plausible: np.ndarray
    """(rows, targets), like the output: set where a prediction is not so far out that it would be downweighted."""
    books: Books
    """In which the rows with labels are counted. Its timeline, and all that follows, is one thread's own."""
    block: Block
    """For the rows that are being weighed. Its `offsets` hold their numbers."""
    agenda: Integers
    predictions: Floats
    """(lanes, targets): for each NEXT_ROW."""


def blank_agenda() -> Integers:
    return np.full((_TASK + 1, LANES), NO_ROW)


@brief_kernel
def weigh_agenda(weighing: Weighing, feed: Feed, out: Output) -> None:
    """Judge the answers of each lane's range, and then weigh its next row. The lanes have different keys."""
    agenda, block, books, count = weighing.agenda, weighing.block, weighing.books, 0
    for lane in range(LANES):
        for place in range(agenda[FIRST, lane], agenda[STOP, lane]):
            row = load_integer(feed.predicted, place)
            for target in range(block.targets):
                label = load_scalar(feed.targets + row * feed.target_step + 8 * target)
                prediction = out.predictions[row - out.first_row, out.first_candidate, target]
                loss = loss_by_error(weighing.scales, key_of(feed, row), target, label, prediction)
                weighing.is_plausible[row - out.first_row, target] |= loss <= DOWNWEIGHTED
        row = agenda[NEXT_ROW, lane]
        if row != NO_ROW and weighing.kinds[row] != UNLABELLED:
            block.offsets[count] = row
            for target in range(block.targets):
                weighing.predictions[count, target] = weighing.predictions[lane, target]
            count += 1

    copies = len(weighing.weights)
    for copy in range(copies):
        for place in range(copy * count, (copy + 1) * count):
            row = block.offsets[place] = block.offsets[place - copy * count]
            key = block.keys[place] = POOL if copy else key_of(feed, row)
            read_row(feed, row, block.first_target - 1, block.targets, at(block.values, place))
            block.positions[place] = count_row(books.timeline[0], books.accounts[key], time_of(feed, row))[0]
            block.weights[place] = weighing.weights[copy, row]
    downweighted, _ = weigh_robustly(weighing.scales, block, 0, weighing.predictions[:count])
    if downweighted:
        weighing.downweighted[block.keys[0]] += downweighted
    for copy in range(copies):
        for place in range(copy * count, (copy + 1) * count):
            weighing.weights[copy, block.offsets[place]] = block.weights[place]


@helper
def _drop_task(agenda: Integers, lane: int) -> None:
    agenda[FIRST, lane] = agenda[STOP, lane] = 0
    agenda[NEXT_ROW, lane] = agenda[_TASK, lane] = NO_ROW


@helper
def _is_due(stretch: Any, feed: Feed, place: int) -> bool:
    return bool(place < stretch.stop_predicted and load_integer(feed.known, place) <= stretch.first_learned)


@helper
def _plan_step(stretch: Any, feed: Feed, agenda: Integers, lane: int) -> int:
    """Write down the rows to answer and the row to weigh by one key's fit. Returns any of them, or NO_ROW."""
    stop, next_row = stretch.first_predicted, NO_ROW
    if stretch.first_learned < stretch.stop_learned:
        next_row = load_integer(feed.released, stretch.first_learned)
    leader = load_integer(feed.predicted, stop) if _is_due(stretch, feed, stop) else next_row
    while _is_due(stretch, feed, stop) and key_of(feed, load_integer(feed.predicted, stop)) == key_of(feed, leader):
        stop += 1
    if next_row != NO_ROW and (_is_due(stretch, feed, stop) or key_of(feed, next_row) != key_of(feed, leader)):
        next_row = NO_ROW
    agenda[FIRST, lane], agenda[STOP, lane], agenda[NEXT_ROW, lane] = stretch.first_predicted, stop, next_row
    return leader


@helper
def _gather_fits(
    counter: Integers, tasks: Any, walker: Walker, agenda: Integers, feed: Feed, borrow: float, desk: Desk
) -> bool:
    """Plan each lane's step, with a new task for any that has none left. Returns whether there is anything to do."""
    any_fit, pool = 0, record_at(walker.bank.shape, walker.records, POOLED)
    for lane in range(LANES):
        leader = NO_ROW
        while leader == NO_ROW and agenda[_TASK, lane] < len(tasks):
            if agenda[_TASK, lane] != NO_ROW:
                leader = _plan_step(tasks[agenda[_TASK, lane]], feed, agenda, lane)
            if leader == NO_ROW:
                _drop_task(agenda, lane)
                agenda[_TASK, lane] = claim(counter)
        if leader != NO_ROW:
            spare = record_at(walker.bank.shape, walker.records, FIRST_TOTAL + lane)
            any_fit = fit_of(walker.bank, walker.books, key_of(feed, leader), borrow, spare, pool).address
            store(any_fit, desk.addresses + 8 * lane)
    for lane in range(LANES):
        if agenda[_TASK, lane] >= len(tasks):
            store(any_fit, desk.addresses + 8 * lane)
    if any_fit:
        gather(desk.fits, desk.addresses)
    return any_fit != 0


@helper
def _predict_next_rows(asked: Asked, feed: Feed, agenda: Integers, desk: Desk, predictions: Floats) -> None:
    """Unlike an answer, this takes no `min_rows`."""
    for lane in range(LANES):
        store(feed.features + larger(agenda[NEXT_ROW, lane], 0) * feed.feature_step, desk.addresses + 8 * lane)
    read_across(desk.addresses, desk.fits.p, at(desk.x))
    for target in range(desk.fits.k):
        store(if_below(0.0, desk.fits.weight[HIGH], predict_across(asked, desk, target), np.nan), desk.work)
        for lane in range(LANES):
            predictions[lane, target] = load_scalar(desk.work + 8 * lane)


@kernel
def walk_robustly(
    counter: Integers, tasks: Any, walker: Walker, weighing: Weighing, asked: Asked, feed: Feed, out: Output
) -> None:
    """The tasks are STRETCHes, whose first places are left where they ended or halted."""
    desk, agenda, weights = desk_at(walker.bank.shape, at(walker.desk)), weighing.agenda, weighing.weights
    is_spoiled, doubts = weighing.scales.is_spoiled, walker.agenda
    held = record_at(walker.bank.shape, walker.records, ROW)
    while _gather_fits(counter, tasks, walker, agenda, feed, asked.question.borrow, desk):
        store(answer(asked, feed, out, at(agenda, FIRST), desk), at(doubts))
        _predict_next_rows(asked, feed, agenda, desk, weighing.predictions)
        for lane in range(LANES):
            if agenda[_TASK, lane] < len(tasks):
                if doubts[lane] > 0:
                    _drop_task(agenda, lane)
                else:
                    tasks[agenda[_TASK, lane]].first_predicted = agenda[STOP, lane]
        weigh_agenda(weighing, feed, out)
        for lane in range(LANES):
            row = agenda[NEXT_ROW, lane]
            if row != NO_ROW and (is_spoiled[key_of(feed, row)] or is_spoiled[POOL]):
                _drop_task(agenda, lane)
            elif row != NO_ROW:
                read_row(feed, row, held.p, held.k, at(held.means))
                for copy in range(len(weights)):
                    key = POOL if copy else key_of(feed, row)
                    learn_row(walker.bank, walker.books, key, held, weights[copy, row], time_of(feed, row))
                task = tasks[agenda[_TASK, lane]]
                task.first_learned += 1
                coming = load_integer(feed.released, smaller(task.first_learned + AHEAD, task.stop_learned - 1))
                fetch_values(feed.features + coming * feed.feature_step, desk.fits.p)
                prefetch(feed.targets + coming * feed.target_step)
                prefetch(feed.keys + 8 * coming)
                prefetch(feed.weights + 8 * coming)
