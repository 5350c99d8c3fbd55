"""Moving staged rows into their slots, in one call that no signal handler or interrupt can come into the middle of."""

import numpy as np

from streamridge.kernels.admitting.block import Block
from streamridge.kernels.admitting.ledger import EXPIRED, Books, has_one_slot, slot_of
from streamridge.kernels.codegen.compiler import direct_kernel, helper
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.codegen.simd import at, load_first, regain_gil, release_gil, store
from streamridge.kernels.codegen.target import LANES
from streamridge.kernels.columns import ADDRESS, ADJACENT, FLOAT64, LEVEL, STEP, TYPE, Integers, invalid_lanes
from streamridge.kernels.merge import centre, clear, copy, fetch, hold_one_row, merge
from streamridge.kernels.record import Record, record_at
from streamridge.kernels.stage import COUNT, GAPS, WEIGHTED
from streamridge.kernels.storing.slots import Slots, open_slot
from streamridge.kernels.summing.gram import Workspace, sum_whole
from streamridge.kernels.summing.precision import AUTO, DOUBLE, EXTENDED, Policy, is_doubtful, slot_starts_extended
from streamridge.kernels.summing.weights import Fading

FEWEST_TILED_ROWS = 12  # fewer are quicker merged one by one

_ROW_BITS = 24
_ROW_MASK = (1 << _ROW_BITS) - 1


@helper
def _sort(values: Integers, count: int) -> None:
    """Shell's sort, which needs no memory and is quick where little is out of order."""
    gap = 1
    while 9 * gap < count:
        gap = 3 * gap + 1
    while gap > 0:
        for start in range(gap, count):
            value, place = values[start], start
            while place >= gap and values[place - gap] > value:
                values[place] = values[place - gap]
                place -= gap
            values[place] = value
        gap //= 3


@helper
def _belongs(stage: Block, r: int, p: int, k: int, targets: Integers) -> bool:
    """Whether a row is for the bank of these targets: the complete one if it has all k, or else its cohorts'."""
    missing = 0
    for column in range(p + 1, p + 1 + k):
        missing += invalid_lanes(stage.values[r, column])
    if len(targets) == k:
        return missing == 0
    return missing > 0 and not invalid_lanes(stage.values[r, p + 1 + targets[0]])


@helper
def _order_by_slot(books: Books, stage: Block, p: int, k: int, targets: Integers, order: Integers) -> int:
    """List a bank's rows that are not out of the window, each with its slot in its high bits. Returns how many."""
    timeline, count, has_gaps = books.timeline[0], stage.status[COUNT], stage.status[GAPS]
    if has_one_slot(books) and not has_gaps:
        for r in range(count):
            order[r] = r
        return int(count)
    live, last, in_order = 0, 0, True
    for r in range(count):
        key = stage.keys[r]
        slot = slot_of(timeline, key, books.accounts[key].clock, stage.positions[r], stage.folds[r])
        if slot != EXPIRED and (not has_gaps or _belongs(stage, r, p, k, targets)):
            order[live], in_order, last = slot << _ROW_BITS | r, in_order and slot >= last, slot
            live += 1
    if not in_order:
        _sort(order, live)
    return live


@helper
def _describe_stage(stage: Block, p: int, targets: Integers, table: Integers) -> None:
    """The features, the ones and these targets, then the weights and the positions."""
    columns, adjacent, next_origin = p + 1 + len(targets), 0, 0
    for j in range(columns - 1, -1, -1):
        origin = j if j <= p else p + 1 + targets[j - p - 1]
        adjacent, next_origin = adjacent + 1 if origin + 1 == next_origin else 1, origin
        table[j, ADDRESS], table[j, STEP] = at(stage.values, 0, origin), stage.values.strides[0]
        table[j, TYPE], table[j, ADJACENT], table[j, LEVEL] = FLOAT64, adjacent, -1
    table[columns, ADDRESS], table[columns, STEP] = at(stage.weights) * stage.status[WEIGHTED], 8
    table[columns + 1, ADDRESS], table[columns + 1, STEP] = at(stage.positions), 8


@helper
def _hold_staged_row(record: Record, stage: Block, r: int, targets: Integers) -> None:
    for j in range(0, record.span, LANES):
        store(load_first(record.columns - j, stage.values, r, j), record.means, HIGH, j)
    if targets[-1] >= len(targets):  # they are not simply the first ones
        for place in range(len(targets)):
            record.means[HIGH, record.p + 1 + place] = stage.values[r, record.p + 1 + targets[place]]
    hold_one_row(record, stage.weights[r], stage.positions[r])


@direct_kernel
def add_staged(
    slots: Slots,
    targets: Integers,
    books: Books,
    policy: Policy,
    stage: Block,
    space: Workspace,
    spare: int,
    long: bool,
) -> bool:
    """Add its rows to the bank of some of the stage's targets. The complete bank comes last, and empties the stage.

    Until then, a row gives up the targets that have been added, so that none counts twice. Returns False if it stopped
    at a slot whose plain sums are in doubt. `spare` is room for a record, and a `long` call lets other threads run.
    """
    saved, timeline, p, k = release_gil(long), books.timeline[0], slots.shape.p, stage.targets
    order = stage.offsets  # which have been covered, and so leave room to sort in
    live, start = _order_by_slot(books, stage, p, k, targets, order), 0
    new, table = record_at(slots.shape, spare), space.patch_table[: p + len(targets) + 3]
    while start < live:
        slot, stop = order[start] >> _ROW_BITS, live if has_one_slot(books) else start
        while stop < live and order[stop] >> _ROW_BITS == slot:
            order[stop] &= _ROW_MASK
            stop += 1
        stored = record_at(slots.shape, slots.records, slot)
        if stop < live:
            fetch(record_at(slots.shape, slots.records, order[stop] >> _ROW_BITS))
        if not open_slot(slots, timeline, slot, stage.positions[order[start]]):
            clear(stored)
        if stop - start < FEWEST_TILED_ROWS:
            for place in range(start, stop):
                _hold_staged_row(new, stage, order[place], targets)
                merge(stored, new, timeline.rate)
        else:
            rows = (0, order[start], stop - start)
            if order[stop - 1] - order[start] >= stop - start:  # other slots' rows lie between them
                rows = (at(order), start, stop - start)
            is_auto, extended = policy.precision == AUTO, policy.precision == EXTENDED
            if is_auto:
                extended = slot_starts_extended(slots.shape, stored.rows + (stop - start), stored.plain_from)
            _describe_stage(stage, p, targets, table)
            clear(new)
            sum_whole(new, table, rows, EXTENDED if extended else DOUBLE, Fading(timeline.rate, 0.0, False), space)
            centre(new)
            merge(new, stored, timeline.rate)
            if is_auto and not extended and is_doubtful(new, policy, policy.penalty[:0]):
                break
            copy(stored, new)
        start = stop

    if start == live and len(targets) == k:
        stage.status[COUNT] = stage.status[WEIGHTED] = stage.status[GAPS] = 0
    elif start > 0:
        stage.status[GAPS] = 1
        for place in range(start):
            for target in targets:
                stage.values[order[place], p + 1 + target] = np.nan
    regain_gil(saved)
    return start == live
