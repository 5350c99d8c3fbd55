"""The walk in lanes: each lane of a bundle holds the rows that one stretch of one key has learned so far.

At each step all the lanes are solved, answer the rows that wait on them, and learn one row. A window of rows is a
two-stack queue as in `kernels.slots`. Every stretch starts at the edge of a pane, so the lanes' queues move as one.
"""

from typing import Any

import numpy as np

from streamridge.backtest.kernels.answering import Asked, Feed, Output, answer, read_row
from streamridge.kernels.codegen.compiler import LANES, LINE_BYTES, VECTOR_BYTES, helper, kernel
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.codegen.simd import (
    Number,
    at,
    claim,
    decayed,
    if_below,
    larger,
    least,
    load,
    load_integer,
    load_scalar,
    prefetch,
    smaller,
    store,
)
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.ledger import Timeline, first_pane, pane_of
from streamridge.kernels.merge import clear, copy, hold_one_row, merge, reweigh
from streamridge.kernels.record import Record, Shape, bundle_at, record_at
from streamridge.kernels.stacks import gather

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
_STEPS_AHEAD = 6


@helper
def _age(bundle: Record, clock: Number, rate: float) -> None:
    """Decay to a clock that rows of no weight have moved."""
    behind = if_below(0.0, bundle.rows, smaller(bundle.newest - clock, 0.0), 0.0)
    if rate != 0 and least(behind) < 0:
        reweigh(bundle, decayed(behind * rate))
        bundle.newest = if_below(behind, 0.0, clock, bundle.newest)


@helper
def _hold_next_rows(row: Record, stretches: Any, first: int, step: int, timed: bool, feed: Feed, desk: int) -> None:
    """Make a bundle of each lane's next row. An idle lane's has no weight and no position."""
    weights, positions = desk, desk + VECTOR_BYTES
    for lane in range(LANES):
        stretch, weight, position = stretches[first + lane], 0.0, -np.inf
        place = stretch.start + step
        if stretch.first_learned <= place < stretch.stop_learned:
            number = load_integer(feed.learned, place)
            weight = read_row(feed, number, row.p, row.k, at(row.means, HIGH) + 8 * lane, VECTOR_BYTES)
            position = load_scalar(feed.times + 8 * number) if timed else np.float64(stretch.origin + place)
            coming = load_integer(feed.learned, smaller(place + _STEPS_AHEAD, stretch.stop_learned - 1))
            for offset in range(0, 8 * row.p + LINE_BYTES - 8, LINE_BYTES):
                prefetch(feed.features + coming * feed.feature_step + offset)
            prefetch(feed.targets + coming * feed.target_step)
        store(weight, weights + 8 * lane)
        store(position, positions + 8 * lane)
    hold_one_row(row, load(weights), load(positions))


@helper
def _find_waiting(stretches: Any, first: int, step: int, feed: Feed, desk: int) -> bool:
    """Move each lane's range on the desk to the rows that are predicted at this step. False if there are none."""
    found = False
    for lane in range(LANES):
        stretch, stops = stretches[first + lane], desk + VECTOR_BYTES
        start = stop = load_integer(stops + 8 * lane) if step else stretch.first_predicted
        while stop < stretch.stop_predicted and load_integer(feed.known, stop) <= stretch.start + step:
            stop += 1
        store(start, desk + 8 * lane)
        store(stop, stops + 8 * lane)
        found |= stop > start
    return found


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
    desk: int,
    counter: Integers,
) -> None:
    """Claim LANES stretches at a time, and walk them. `bundles` starts as zeros: OWN_BUNDLES, then a window's panes."""
    timeline, spare, ring = timelines[0], desk + 2 * VECTOR_BYTES, at(bundles, OWN_BUNDLES)
    total, row = bundle_at(shape, at(bundles, 0)), bundle_at(shape, at(bundles, 1))
    whole_window = bundle_at(shape, at(bundles, 2))
    while True:
        task = claim(counter)
        if task >= len(stretches) // LANES:
            return
        first, steps, boundary = task * LANES, 0, 0
        for lane in range(LANES):
            stretch = stretches[first + lane]
            steps = larger(steps, stretch.stop_learned - stretch.start)
            store(at(records, stretch.record), spare + 8 * lane)
            store(stretch.clock, desk + 8 * lane)
        clear(total)
        gather(total, spare)
        _age(total, load(desk), timeline.rate)

        for step in range(steps + 1):
            if _find_waiting(stretches, first, step, feed, desk):
                fits, oldest = total, first_pane(timeline, step - 1.0) if timeline.step != 0 else 0
                if 0 <= oldest < boundary:
                    fits = whole_window
                    copy(fits, total)
                    merge(fits, _pane(shape, timeline, ring, oldest), 0.0)
                answer(shape, fits, asked, min_rows, feed, out, desk)
            _hold_next_rows(row, stretches, first, step, timeline.timed != 0, feed, spare)
            if timeline.step != 0:
                boundary = _push(shape, timeline, ring, total, row, step, boundary)
            else:
                merge(total, row, timeline.rate)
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
