"""The walk: learn the rows of a schedule, and answer those that wait on each bundle of fits.

Where the keys' memories move in step, their rows are learned in `lanes`. A window of time or of long steps moves when
it will, and a key that borrows depends on all the others. Those are learned one by one, which takes a few times longer.
"""

from typing import Any, NamedTuple

from streamridge.analysis.backtest.kernels.answering import Asked, Desk, Feed, Output, answer, desk_at
from streamridge.analysis.backtest.kernels.lanes import walk_in_lanes
from streamridge.kernels.admitting.ledger import POOL, Books, count_row
from streamridge.kernels.codegen.compiler import helper, kernel
from streamridge.kernels.codegen.simd import at, claim, load_integer, load_scalar, smaller, store
from streamridge.kernels.codegen.target import LANES, VECTOR_BYTES
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.merge import borrow_from, copy, hold_one_row
from streamridge.kernels.record import Record, record_at
from streamridge.kernels.solving.stacks import gather
from streamridge.kernels.storing.slots import ALL_FOLDS, Slots, add_row, total_of

ROW, POOLED, FIRST_TOTAL = range(3)
SPARE_RECORDS = FIRST_TOTAL + LANES


class Walker(NamedTuple):
    """What one thread works with."""

    bank: Slots
    """Shared by all threads, each of which has keys of its own in it."""
    bundles: Slots
    books: Books
    records: Floats
    """In lanes, those of the stretches. Otherwise SPARE_RECORDS."""
    agenda: Floats
    desk: Floats


@helper
def key_of(feed: Feed, row: int) -> int:
    return int(load_integer(feed.keys + 8 * row)) if feed.keys != 0 else 0


@helper
def time_of(feed: Feed, row: int) -> float:
    return float(load_scalar(feed.times + 8 * row)) if feed.times != 0 else 0.0


@helper
def read_row(feed: Feed, row: int, p: int, k: int, into: int) -> None:
    """Into a record's columns: the features, the ones, which it leaves as they are, and the targets."""
    for j in range(p):
        store(load_scalar(feed.features + row * feed.feature_step + 8 * j), into + 8 * j)
    for target in range(k):
        store(load_scalar(feed.targets + row * feed.target_step + 8 * target), into + 8 * (p + 1 + target))


@helper
def learn_row(bank: Slots, books: Books, key: int, row: Record, weight: float, time: float) -> None:
    """The one whose values are in the record's `means`."""
    hold_one_row(row, weight, count_row(books.timeline[0], books.accounts[key], time)[0])
    add_row(bank, books, key, 0, row)


@helper
def fit_of(bank: Slots, books: Books, key: int, borrow: float, spare: Record, pool: Record) -> Record:
    """The rows that a key has and borrows: in the spare record, or else in the bank itself."""
    total = total_of(bank, books, key, ALL_FOLDS, spare)
    if borrow == 0:
        return total
    copy(spare, total)
    copy(pool, total_of(bank, books, POOL, ALL_FOLDS, pool))
    borrow_from(spare, pool, borrow)
    return spare


@helper
def _walk_one_by_one(stretch: Any, walker: Walker, asked: Asked, feed: Feed, out: Output, desk: Desk) -> None:
    """The stretch has whole groups. Each lane gets the fit for one row."""
    bank, books, borrow, ranges = walker.bank, walker.books, asked.question.borrow, at(walker.agenda)
    row, pool = record_at(bank.shape, walker.records, ROW), record_at(bank.shape, walker.records, POOLED)
    learned = stretch.first_learned
    for first in range(stretch.first_predicted, stretch.stop_predicted, LANES):
        count = smaller(LANES, stretch.stop_predicted - first)
        for lane in range(count):
            while learned < feed.known[first + lane]:
                number, learned = feed.released[learned], learned + 1
                weight = load_scalar(feed.weights + 8 * number) if feed.weights != 0 else 1.0
                read_row(feed, number, row.p, row.k, at(row.means))
                learn_row(bank, books, key_of(feed, number), row, weight, time_of(feed, number))
                if borrow > 0:
                    learn_row(bank, books, POOL, row, weight, time_of(feed, number))
            total = record_at(bank.shape, walker.records, FIRST_TOTAL + lane)
            copy(total, fit_of(bank, books, key_of(feed, feed.predicted[first + lane]), borrow, total, pool))
        for lane in range(LANES):  # idle lanes repeat the last problem
            store(at(walker.records, FIRST_TOTAL + smaller(lane, count - 1)), desk.addresses + 8 * lane)
            store(first + lane, ranges + 8 * lane)
            store(first + lane + (lane < count), ranges + VECTOR_BYTES + 8 * lane)
        gather(desk.fits, desk.addresses)
        answer(asked, feed, out, ranges, desk)


@kernel
def walk(counter: Integers, tasks: Any, walker: Walker, asked: Asked, feed: Feed, out: Output) -> None:
    """Claim tasks until none is left. Each is a row of STRETCHes: one for each lane, or one to learn one by one."""
    desk = desk_at(walker.bank.shape, at(walker.desk))
    while True:
        task = claim(counter)
        if task >= len(tasks):
            return
        if tasks.shape[1] == LANES:
            plans = at(walker.agenda)
            walk_in_lanes(tasks[task], walker.records, walker.bundles, walker.books, plans, asked, feed, out, desk)
        else:
            _walk_one_by_one(tasks[task, 0], walker, asked, feed, out, desk)
