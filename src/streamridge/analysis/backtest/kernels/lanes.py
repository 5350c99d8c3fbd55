"""The walk in lanes: each lane of a bundle holds the rows that one stretch of one key has learned so far.

At each step all the lanes are solved, answer the rows that wait on them, and learn one row. A window of rows is a
two-stack queue as in `kernels.slots`. Every stretch starts at the edge of a pane, so the lanes' queues move as one.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from streamridge.analysis.backtest.kernels.answering import (
    AHEAD,
    Asked,
    Desk,
    Feed,
    Output,
    answer,
    desk_at,
    fetch_values,
    longest_range,
    read_across,
)
from streamridge.kernels.admitting.ledger import Timeline, first_pane, pane_of
from streamridge.kernels.codegen.compiler import LANES, VECTOR_BYTES, helper, kernel
from streamridge.kernels.codegen.emit import I32, VECTOR, emitted, vector
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.codegen.simd import (
    Number,
    View,
    at,
    claim,
    decayed,
    if_below,
    larger,
    least,
    load_integer,
    load_scalar,
    prefetch,
    smaller,
    store,
    vectors_at,
)
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.merge import copy, hold_one_row, merge, reweigh
from streamridge.kernels.record import Record, Shape, bundle_at, record_at
from streamridge.kernels.solving.stacks import gather

STRETCH = np.dtype(
    [
        ("first_predicted", np.int64),
        ("stop_predicted", np.int64),
        ("start", np.int64),  # the place in `learned` of its first step; it idles until `first_learned`
        ("first_learned", np.int64),
        ("stop_learned", np.int64),
        ("origin", np.int64),  # add a place in `learned` to get that row's number among its key's
        ("record", np.int64),  # which holds the rows before it, and is given its own too
        ("clock", np.float64),  # before its first row
    ]
)

OWN_BUNDLES = 3
"""Those that a walk needs beside a window's panes."""
_PLANNED_STEPS = 32
_ROW, _WEIGHT, _POSITION = range(3)
PLAN_LENGTH = LANES * 4 * (_PLANNED_STEPS + AHEAD + 1)


@emitted(vector)
def _pick(rows: Any, step: Any, column: Any) -> Number:
    """A column's value in each of the listed rows."""
    values = ir.Constant(VECTOR, ir.Undefined)
    for lane in range(LANES):
        value = load_scalar(column + load_integer(rows + 8 * lane) * step)
        values = rows.builder.insert_element(values, value.ir, I32(lane))
    return rows.new(values)


@helper
def _age(bundle: Record, clock: Number, rate: float) -> None:
    """Decay to a clock that rows of no weight have moved."""
    behind = if_below(0.0, bundle.rows, smaller(bundle.newest - clock, 0.0), 0.0)
    if rate != 0 and least(behind) < 0:
        reweigh(bundle, decayed(behind * rate))
        bundle.newest = if_below(behind, 0.0, clock, bundle.newest)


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
            row = load_integer(feed.learned, place)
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
        labels = _pick(rows, feed.target_step, feed.targets + 8 * target)
        row.means[HIGH, row.p + 1 + target] = if_below(0.0, weight, labels, 0.0)
    hold_one_row(row, weight, agenda[step, _POSITION])


@helper
def _pane(shape: Shape, timeline: Timeline, ring: int, pane: int) -> Record:
    return bundle_at(shape, ring + pane % timeline.panes * record_at(shape, 0).size * VECTOR_BYTES)


@helper
def _push(shape: Shape, timeline: Timeline, ring: int, since: Record, row: Record, step: int, boundary: int) -> int:
    """Add a row to a window, and return its new boundary.

    A pane before the boundary holds the total from itself up to there, and `since` the total from there on.
    """
    first, last = first_pane(timeline, 1.0 * step), pane_of(timeline, 1.0 * step)
    newest = _pane(shape, timeline, ring, last)
    if step == last * timeline.step:
        copy(newest, row)
    else:
        merge(newest, row, 0.0)
    if first <= boundary:
        merge(since, row, 0.0)
        return boundary
    for pane in range(last - 2, first - 1, -1):
        merge(_pane(shape, timeline, ring, pane), _pane(shape, timeline, ring, pane + 1), 0.0)
    copy(since, newest)
    return int(last)


@kernel
def walk(
    shape: Shape,
    timelines: Any,
    stretches: Any,
    records: Floats,
    asked: Asked,
    min_rows: int,
    feed: Feed,
    out: Output,
    bundles: Floats,
    scratch: int,
    plans: int,
    counter: Integers,
) -> None:
    """Claim LANES stretches at a time, and walk them. `bundles` starts as zeros: OWN_BUNDLES, then a window's panes."""
    timeline, desk, ring = timelines[0], desk_at(shape, scratch), at(bundles, OWN_BUNDLES)
    total, row = bundle_at(shape, at(bundles, 0)), bundle_at(shape, at(bundles, 1))
    whole_window, agenda = bundle_at(shape, at(bundles, 2)), vectors_at(plans, 3)
    stops = vectors_at(at(agenda, _PLANNED_STEPS + AHEAD))  # in `predicted`, after each step
    while True:
        task = claim(counter)
        if task >= len(stretches) // LANES:
            return
        first, steps, boundary = task * LANES, 0, 0
        for lane in range(LANES):
            stretch = stretches[first + lane]
            steps = larger(steps, stretch.stop_learned - stretch.start)
            store(at(records, stretch.record), desk.addresses + 8 * lane)
            store(stretch.clock, at(desk.x) + 8 * lane)
        gather(total, desk.addresses)
        _age(total, desk.x[0], timeline.rate)

        for step in range(steps + 1):
            planned, fits = step % _PLANNED_STEPS, total
            for lane in range(LANES if planned == 0 else 0):
                _plan(stretches[first + lane], lane, step, timeline.timed != 0, feed, agenda, stops)
            if longest_range(at(stops, planned)) > 0:
                oldest = first_pane(timeline, step - 1.0) if timeline.step != 0 else 0
                if 0 <= oldest < boundary:
                    fits = _pane(shape, timeline, ring, oldest)
                    if first_pane(timeline, 1.0 * step) == oldest:  # it will be needed again
                        copy(whole_window, fits)
                        fits = whole_window
                    merge(fits, total, 0.0)
                answer(fits, asked, min_rows, feed, out, at(stops, planned), desk)
            _hold_rows(row, feed, agenda, planned, desk)
            if timeline.step != 0:
                boundary = _push(shape, timeline, ring, total, row, step, boundary)
            else:
                merge(total, row, timeline.rate)
                if timeline.rate != 0 and least(row.rows) == 0:
                    _age(total, row.newest, timeline.rate)

        for lane in range(LANES if timeline.step == 0 else 0):
            record = at(records, stretches[first + lane].record)
            for entry in range(total.size):
                store(load_scalar(total.address + entry * VECTOR_BYTES + 8 * lane), record + 8 * entry)


@kernel
def accumulate(shape: Shape, records: Floats, followers: Integers, rate: float) -> None:
    """Merge into each of these records, in order, the one before it."""
    for index in followers:
        merge(record_at(shape, records, index), record_at(shape, records, index - 1), rate)
