"""The walk through a bank: rows go into its slots one by one, and the totals that rows wait on are solved together.

It does just what a live model does, so it serves any memory, keys that borrow, and any solver.
"""

from typing import NamedTuple

from streamridge.analysis.backtest.kernels.answering import Asked, Feed, Output, answer, desk_at
from streamridge.kernels.admitting.ledger import Books, count_row
from streamridge.kernels.codegen.compiler import LANES, VECTOR_BYTES, helper, kernel
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.codegen.simd import at, larger, load_integer, load_scalar, smaller, store
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.merge import borrow_from, copy, hold_one_row
from streamridge.kernels.record import Record, bundle_at, record_at
from streamridge.kernels.solving.stacks import gather
from streamridge.kernels.storing.slots import ALL_FOLDS, POOL, Slots, add_row, total_of

NEXT_PREDICTED, NEXT_LEARNED = range(2)
ROW, POOLED, FIRST_TOTAL = range(3)


class Replay(NamedTuple):
    slots: Slots
    books: Books
    borrow: float
    since: Integers
    """For each row predicted, the first place in `learned` that may matter to it."""
    stop: int
    cursor: Integers
    """The NEXT_PREDICTED and the NEXT_LEARNED."""
    records: Floats
    """Room for a ROW, for what is POOLED, and for totals from FIRST_TOTAL on."""


@helper
def _key_of(feed: Feed, row: int) -> int:
    return int(load_integer(feed.keys + 8 * row)) if feed.keys != 0 else 0


@helper
def _read_row(feed: Feed, number: int, row: Record) -> float:
    """Copy a row's values to a record's means. Returns its weight."""
    for j in range(row.p):
        row.means[HIGH, j] = load_scalar(feed.features + number * feed.feature_step + 8 * j)
    for target in range(row.k):
        row.means[HIGH, row.p + 1 + target] = load_scalar(feed.targets + number * feed.target_step + 8 * target)
    return float(load_scalar(feed.weights + 8 * number)) if feed.weights != 0 else 1.0


@helper
def _learn(replay: Replay, key: int, row: Record, weight: float, time: float) -> None:
    position, _ = count_row(replay.books.timeline[0], replay.books.accounts[key], time)
    hold_one_row(row, weight, position)
    add_row(replay.slots, replay.books, key, 0, row)


@helper
def _take_total(replay: Replay, feed: Feed, place: int, total: Record) -> None:
    """Learn all that is known by this place in `predicted`, and copy out the rows of its fit."""
    slots, books, shape = replay.slots, replay.books, replay.slots.shape
    row, pool = record_at(shape, replay.records, ROW), record_at(shape, replay.records, POOLED)
    for coming in range(larger(replay.cursor[NEXT_LEARNED], replay.since[place]), feed.known[place]):
        number = feed.learned[coming]
        weight = _read_row(feed, number, row)
        time = load_scalar(feed.times + 8 * number) if feed.times != 0 else 0.0
        _learn(replay, _key_of(feed, number), row, weight, time)
        if replay.borrow > 0:
            _learn(replay, POOL, row, weight, time)
    replay.cursor[NEXT_LEARNED] = feed.known[place]
    copy(total, total_of(slots, books, _key_of(feed, feed.predicted[place]), ALL_FOLDS, total))
    if replay.borrow > 0:
        copy(pool, total_of(slots, books, POOL, ALL_FOLDS, pool))
        borrow_from(total, pool, replay.borrow)


@kernel
def take_totals(replay: Replay, feed: Feed) -> int:
    """Move on by as many rows as there is room for the totals of, and return how many."""
    first = replay.cursor[NEXT_PREDICTED]
    count = smaller(len(replay.records) - FIRST_TOTAL, replay.stop - first)
    for index in range(count):
        _take_total(replay, feed, first + index, record_at(replay.slots.shape, replay.records, FIRST_TOTAL + index))
    replay.cursor[NEXT_PREDICTED] = first + count
    return int(count)


@kernel
def answer_rows(replay: Replay, feed: Feed, asked: Asked, min_rows: int, out: Output, bundle: int, scratch: int) -> int:
    """Answer LANES rows at a time until some are left unanswered. Returns how many totals were last taken, or 0."""
    fits, desk = bundle_at(replay.slots.shape, bundle), desk_at(replay.slots.shape, scratch)
    ranges = bundle + fits.size * VECTOR_BYTES
    while True:
        count = take_totals(replay, feed)
        if count == 0:
            return 0
        first = replay.cursor[NEXT_PREDICTED] - count
        for lane in range(LANES):  # idle lanes repeat the last problem
            store(at(replay.records, FIRST_TOTAL + smaller(lane, count - 1)), desk.addresses + 8 * lane)
            store(first + lane, ranges + 8 * lane)
            store(first + lane + (lane < count), ranges + VECTOR_BYTES + 8 * lane)
        gather(fits, desk.addresses)
        if not answer(fits, asked, min_rows, feed, out, ranges, desk):
            return count
