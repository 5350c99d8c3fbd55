"""Learning in lanes: each lane of a bundle holds the rows that one stretch of one key has learned so far.

At each step all the lanes answer the rows that wait on them, and learn one row. Every stretch starts at the edge of a
window's pane, so the lanes share one bank of bundles, in which a row's position is its step.
"""

from typing import Any

import numpy as np

from streamridge.analysis.backtest.kernels.answering import (
    AHEAD,
    Asked,
    Desk,
    Feed,
    Output,
    answer,
    fetch_values,
    longest_range,
    read_across,
)
from streamridge.kernels.admitting.ledger import Books
from streamridge.kernels.codegen.compiler import helper
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.codegen.simd import (
    View,
    at,
    if_below,
    larger,
    load_integer,
    load_scalar,
    prefetch,
    splat,
    store,
    vectors_at,
)
from streamridge.kernels.codegen.target import LANES, VECTOR_BYTES
from streamridge.kernels.columns import Floats
from streamridge.kernels.merge import hold_one_row, merge
from streamridge.kernels.record import Record
from streamridge.kernels.solving.stacks import gather
from streamridge.kernels.storing.slots import Slots, add_row, age, stored_at, window_total

STRETCH = np.dtype(
    [
        ("first_predicted", np.int64),
        ("stop_predicted", np.int64),
        ("start", np.int64),  # the place in `released` of its first step; it idles until `first_learned`
        ("first_learned", np.int64),
        ("stop_learned", np.int64),
        ("origin", np.int64),  # add a place in `released` to get that row's number among its key's
        ("record", np.int64),  # which holds the rows before it, and is given its own too
        ("clock", np.float64),  # before its first row
    ]
)

_PLANNED_STEPS = 32
_ROW, _WEIGHT, _POSITION = range(3)
AGENDA_LENGTH = LANES * 4 * (_PLANNED_STEPS + AHEAD + 1)


@helper
def _plan(stretch: Any, lane: int, first_step: int, timed: bool, feed: Feed, agenda: View, stops: View) -> None:
    """Write a lane's part of the next _PLANNED_STEPS. An idle step has any row, with no weight and no position."""
    waiting = load_integer(at(stops, _PLANNED_STEPS) + 8 * lane) if first_step else stretch.first_predicted
    start, stop_predicted, origin = stretch.start + first_step, stretch.stop_predicted, stretch.origin
    first_learned, stop_learned = stretch.first_learned, stretch.stop_learned
    store(waiting, at(stops) + 8 * lane)
    for step in range(_PLANNED_STEPS + AHEAD):
        place, row, weight, position = start + step, 0, 0.0, -np.inf
        while waiting < stop_predicted and load_integer(feed.known, waiting) <= place:
            waiting += 1
        store(waiting, at(stops, step + 1) + 8 * lane)
        if first_learned <= place < stop_learned:
            row = load_integer(feed.released, place)
            weight = load_scalar(feed.weights + 8 * row) if feed.weights != 0 else 1.0
            position = load_scalar(feed.times + 8 * row) if timed else np.float64(origin + place)
        store(row, at(agenda, step, _ROW) + 8 * lane)
        store(weight, at(agenda, step, _WEIGHT) + 8 * lane)
        store(position, at(agenda, step, _POSITION) + 8 * lane)


@helper
def _hold_rows(row: Record, feed: Feed, agenda: View, step: int, desk: Desk) -> None:
    """Make a bundle of each lane's row at a planned step."""
    weight, rows = agenda[step, _WEIGHT], at(agenda, step, _ROW)
    for lane in range(LANES):
        coming = load_integer(at(agenda, step + AHEAD, _ROW) + 8 * lane)
        fetch_values(feed.features + coming * feed.feature_step, row.p)
        prefetch(feed.targets + coming * feed.target_step)
        store(feed.features + load_integer(rows + 8 * lane) * feed.feature_step, desk.addresses + 8 * lane)
    read_across(desk.addresses, row.p, at(desk.x))
    for j in range(row.p):
        row.means[HIGH, j] = if_below(0.0, weight, desk.x[j], 0.0)
    for target in range(row.k):
        for lane in range(LANES):
            label = load_scalar(feed.targets + load_integer(rows + 8 * lane) * feed.target_step + 8 * target)
            store(label, at(desk.x) + 8 * lane)
        row.means[HIGH, row.p + 1 + target] = if_below(0.0, weight, desk.x[0], 0.0)
    hold_one_row(row, weight, agenda[step, _POSITION])


@helper
def walk_in_lanes(
    stretches: Any,
    records: Floats,
    bank: Slots,
    books: Books,
    plans: int,
    asked: Asked,
    feed: Feed,
    out: Output,
    desk: Desk,
) -> None:
    """Take a stretch in each lane. The bank has one key, and after its panes a bundle for the rows in hand."""
    timeline, total, agenda = books.timeline[0], desk.fits, vectors_at(plans, 3)
    row = stored_at(bank.shape, bank.records, timeline.panes)
    stops = vectors_at(at(agenda, _PLANNED_STEPS + AHEAD))  # in `predicted`, after each step
    steps = 0
    for lane in range(LANES):
        steps = larger(steps, stretches[lane].stop_learned - stretches[lane].start)
        store(at(records, stretches[lane].record), desk.addresses + 8 * lane)
        store(stretches[lane].clock, at(desk.x) + 8 * lane)
    gather(total, desk.addresses)
    age(total, desk.x[0], timeline.rate)
    bank.queues[0].before = bank.queues[0].since = 0
    for pane in range(timeline.panes):
        stored_at(bank.shape, bank.records, pane).rows = splat(0.0)

    for step in range(steps + 1):
        planned = step % _PLANNED_STEPS
        if planned == 0:
            for lane in range(LANES):
                _plan(stretches[lane], lane, step, timeline.timed != 0, feed, agenda, stops)
        if longest_range(at(stops, planned)) > 0:
            if timeline.step != 0 and step > 0:
                window_total(total, bank, timeline, 0, step - 1.0)
            answer(asked, feed, out, at(stops, planned), desk)
        _hold_rows(row, feed, agenda, planned, desk)
        if timeline.step != 0:
            books.accounts[0].clock, row.newest = step, splat(1.0 * step)
            add_row(bank, books, 0, 0, row)
        else:
            merge(total, row, timeline.rate)
            age(total, row.newest, timeline.rate)  # for rows of no weight

    for lane in range(LANES):
        for entry in range(total.size):
            store(load_scalar(total.address + entry * VECTOR_BYTES + 8 * lane), records, stretches[lane].record, entry)
