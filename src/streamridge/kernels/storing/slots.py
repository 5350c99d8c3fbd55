"""A bank of slots: adding to one, and the total of a key's.

A window's total is a two-stack queue, so it takes a constant number of merges per step and no subtraction. The queue
flips at fixed panes, so the order of merges never depends on past reads:

    first pane                      boundary                 last pane
        |<--- each total runs to here ---||--- and from here --->|

The window is the total at its first pane plus that at its last.

The slots of a backtest's bank may be bundles, whose lanes all have the same positions and so move as one queue.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from streamridge.kernels.admitting.ledger import EXPIRED, Books, Timeline, first_pane, pane_of, slot_of
from streamridge.kernels.codegen.compiler import helper, kernel
from streamridge.kernels.codegen.emit import emitted, vector
from streamridge.kernels.codegen.simd import Number, decayed, greatest, if_below, larger, least, smaller
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.merge import clear, copy, merge, reweigh
from streamridge.kernels.record import Record, RecordType, Shape, record_at

ALL_FOLDS = -1

QUEUE = np.dtype([("boundary", np.int64), ("before", np.int64), ("since", np.int64), ("merges", np.int64)])
"""How many of a key's totals are up to date on each side of the boundary, and the merges spent on them."""


class Slots(NamedTuple):
    """A bank's arrays. The last two are empty without a window."""

    shape: Shape
    records: Floats
    pane_totals: Floats
    """One record for each key and pane."""
    queues: Any
    """A QUEUE for each key."""


@emitted(lambda _shape, stack, _index: RecordType(vector if stack.ndim == 3 else types.float64))
def stored_at(shape: Any, stack: Any, index: Any) -> Record:
    """One of a stack of records, or of bundles if the stack has a third axis for their lanes."""
    return record_at(shape, stack, index)


@helper
def open_slot(slots: Slots, timeline: Timeline, slot: int, position: float) -> bool:
    """Note that a row at this position goes into a slot. False if the slot holds an older pane, to be replaced."""
    if timeline.step == 0:
        return True
    pane, queue = pane_of(timeline, position), slots.queues[slot // (timeline.panes * timeline.folds)]
    if pane < queue.boundary:
        queue.before = smaller(queue.before, queue.boundary - 1 - pane)
    else:
        queue.since = smaller(queue.since, pane - queue.boundary)
    return pane_of(timeline, greatest(stored_at(slots.shape, slots.records, slot).newest)) == pane


@helper
def add_row(slots: Slots, books: Books, key: int, fold: int, row: Record) -> None:
    """Add a row that the ledger has counted, unless it is out of the window. Its `products` must be zeros."""
    timeline, position = books.timeline[0], greatest(row.newest)
    slot = slot_of(timeline, key, books.accounts[key].clock, position, fold)
    if slot != EXPIRED:
        stored = stored_at(slots.shape, slots.records, slot)
        if open_slot(slots, timeline, slot, position):
            merge(stored, row, timeline.rate)
        else:
            copy(stored, row)


@kernel
def add_stored(slots: Slots, books: Books, places: Integers, records: Floats) -> None:
    """Merge into each record what the slot at its place holds, so that it can replace that."""
    timeline = books.timeline[0]
    for index in range(len(places)):
        record, stored = record_at(slots.shape, records, index), record_at(slots.shape, slots.records, places[index])
        if open_slot(slots, timeline, places[index], record.newest) and stored.rows > 0:
            merge(record, stored, timeline.rate)


@helper
def _add_pane(total: Record, slots: Slots, timeline: Timeline, key: int, pane: int, fold: int) -> None:
    first_slot = (key * timeline.panes + pane % timeline.panes) * timeline.folds
    first_fold, stop_fold = (0, timeline.folds) if fold == ALL_FOLDS else (fold, fold + 1)
    for each in range(first_fold, stop_fold):
        record = stored_at(slots.shape, slots.records, first_slot + each)
        if greatest(record.rows) > 0 and pane_of(timeline, greatest(record.newest)) == pane:
            if greatest(total.rows) == 0:
                copy(total, record)
            else:
                merge(total, record, timeline.rate)


@helper
def _extend(slots: Slots, timeline: Timeline, key: int, start: int, direction: int, known: int, wanted: int) -> Record:
    """The total of `wanted` panes from `start` on, forwards or backwards, given that of the first `known`."""
    first_total, panes = key * timeline.panes, timeline.panes
    for done in range(known, wanted):
        pane = start + direction * done
        total = stored_at(slots.shape, slots.pane_totals, first_total + pane % panes)
        if done == 0:
            clear(total)
        else:
            copy(total, stored_at(slots.shape, slots.pane_totals, first_total + (pane - direction) % panes))
        _add_pane(total, slots, timeline, key, pane, ALL_FOLDS)
        slots.queues[key].merges += 1
    return stored_at(slots.shape, slots.pane_totals, first_total + (start + direction * (wanted - 1)) % panes)


@helper
def window_total(total: Record, slots: Slots, timeline: Timeline, key: int, clock: float) -> None:
    queue, last = slots.queues[key], pane_of(timeline, clock)
    boundary = last - last % larger(1, timeline.panes - 1)
    if boundary != queue.boundary:
        queue.boundary, queue.before, queue.since = boundary, 0, 0
    since, before = last + 1 - boundary, boundary - first_pane(timeline, clock)
    copy(total, _extend(slots, timeline, key, boundary, 1, queue.since, since))
    if before > 0:
        merge(total, _extend(slots, timeline, key, boundary - 1, -1, queue.before, before), 0.0)
    queue.since, queue.before = since, larger(before, 0)


@helper
def age(record: Record, clock: Number, rate: float) -> None:
    """Decay a record to a clock that has moved on since its newest row."""
    behind = if_below(0.0, record.rows, smaller(record.newest - clock, 0.0), 0.0)
    if rate != 0 and least(behind) < 0:
        reweigh(record, decayed(behind * rate))
        record.newest = if_below(behind, 0.0, clock, record.newest)


@helper
def total_of(slots: Slots, books: Books, key: int, fold: int, spare: Record) -> Record:
    """A key's rows in one fold or ALL_FOLDS, as of its clock: the slot itself if that will do, or else `spare`."""
    timeline, clock = books.timeline[0], books.accounts[key].clock
    if timeline.step == 0 and timeline.folds == 1:
        only = record_at(slots.shape, slots.records, key)
        if timeline.rate == 0 or only.newest == clock:
            return only
    clear(spare)
    if clock == -np.inf:
        return spare
    if timeline.step != 0 and fold == ALL_FOLDS:
        window_total(spare, slots, timeline, key, clock)
    else:
        for pane in range(first_pane(timeline, clock), pane_of(timeline, clock) + 1):
            _add_pane(spare, slots, timeline, key, pane, fold)
    age(spare, clock, timeline.rate)
    return spare


@kernel
def write_totals(slots: Slots, books: Books, keys: Integers, fold: int, out: Floats) -> None:
    for index in range(len(keys)):
        into = record_at(slots.shape, out, index)
        copy(into, total_of(slots, books, keys[index], fold, into))
