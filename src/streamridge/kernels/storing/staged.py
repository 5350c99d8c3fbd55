"""Moving staged rows into their slots, in one call that no signal handler or interrupt can come into the middle of."""

from streamridge.kernels.admitting.ledger import (
    EXPIRED,
    Books,
    has_one_slot,
    slot_of,
)
from streamridge.kernels.codegen.compiler import LANES, direct_kernel, helper
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.codegen.simd import at, larger, load, regain_gil, release_gil, store
from streamridge.kernels.columns import ADDRESS, ADJACENT, FLOAT64, LEVEL, STEP, TYPE, Integers
from streamridge.kernels.merge import centre, clear, copy, fetch, hold_one_row, merge
from streamridge.kernels.record import Record, record_at
from streamridge.kernels.stage import COUNT, FOLD, KEY, POSITION, SPARE, WEIGHT, WEIGHTED, Staged
from streamridge.kernels.storing.slots import Slots, open_slot
from streamridge.kernels.summing.gram import Workspace, sum_cached
from streamridge.kernels.summing.precision import AUTO, EXTENDED, Policy, is_doubtful
from streamridge.kernels.summing.weights import Fading

NO_SLOT = -1

_ROW_BITS = 24
FEWEST_TILED_ROWS = 12  # fewer are quicker merged one by one
_FEWEST_PLAIN_ROWS = 2048  # a slot's first rows are too few to be worth losing any digit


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
def _order_by_slot(books: Books, stage: Staged, order: Integers) -> int:
    """List the rows that are not out of the window, each with its slot in its high bits. Returns how many they are."""
    timeline, count = books.timeline[0], stage.status[COUNT]
    if has_one_slot(books):
        for r in range(count):
            order[r] = r
        return int(count)
    live, last, in_order = 0, 0, True
    for r in range(count):
        key = stage.labels[KEY, r]
        slot = slot_of(timeline, key, books.accounts[key].clock, stage.numbers[POSITION, r], stage.labels[FOLD, r])
        if slot != EXPIRED:
            order[live], in_order, last = slot << _ROW_BITS | r, in_order and slot >= last, slot
            live += 1
    if not in_order:
        _sort(order, live)
    return live


@helper
def _describe_stage(stage: Staged, columns: int, table: Integers) -> None:
    for j in range(columns + 2):
        table[j, ADDRESS], table[j, STEP] = at(stage.values, 0, j), stage.values.strides[0]
        table[j, TYPE], table[j, ADJACENT], table[j, LEVEL] = FLOAT64, larger(columns - j, 1), -1
    table[columns, ADDRESS], table[columns, STEP] = at(stage.numbers, WEIGHT) * stage.status[WEIGHTED], 8
    table[columns + 1, ADDRESS], table[columns + 1, STEP] = at(stage.numbers, POSITION), 8


@helper
def _add_tiled(
    stored: Record,
    new: Record,
    table: Integers,
    rows: tuple[int, int, int],
    rate: float,
    policy: Policy,
    space: Workspace,
) -> bool:
    """Add many rows to a slot. True if plain sums were tried, and might yet be proved precise enough."""
    may_be_plain = stored.rows >= larger(stored.plain_from, 1.0 * _FEWEST_PLAIN_ROWS)
    extended, doubted = policy.precision == EXTENDED or (policy.precision == AUTO and not may_be_plain), False
    while True:
        clear(new)
        sum_cached(new, table, rows, extended, Fading(rate, 0.0, False), space)
        centre(new)
        merge(new, stored, rate)
        if extended or policy.precision != AUTO or not is_doubtful(new, policy, False):
            break
        extended = doubted = True
    new.plain_from = 2 * new.rows if doubted else stored.plain_from
    copy(stored, new)
    return doubted


@direct_kernel
def add_staged(
    slots: Slots, books: Books, policy: Policy, stage: Staged, space: Workspace, spare: int, long: bool
) -> int:
    """Empty the stage into a bank. `spare` is room for a record, and a `long` call lets other threads run.

    Returns a slot that went back to extended sums for want of an allowance, or NO_SLOT.
    """
    saved, timeline, order = release_gil(long), books.timeline[0], stage.labels[SPARE]
    live = _order_by_slot(books, stage, order)
    new, table = record_at(slots.shape, spare), space.patch_table[: slots.shape.p + slots.shape.k + 3]
    start, doubted_slot = 0, NO_SLOT
    while start < live:
        slot, stop = order[start] >> _ROW_BITS, live if has_one_slot(books) else start
        while stop < live and order[stop] >> _ROW_BITS == slot:
            order[stop] &= (1 << _ROW_BITS) - 1
            stop += 1
        stored = record_at(slots.shape, slots.records, slot)
        if stop < live:
            fetch(record_at(slots.shape, slots.records, order[stop] >> _ROW_BITS))
        if not open_slot(slots, timeline, slot, stage.numbers[POSITION, order[start]]):
            clear(stored)
        if stop - start >= FEWEST_TILED_ROWS:
            _describe_stage(stage, new.columns, table)
            rows = (0, order[start], stop - start)
            if order[stop - 1] - order[start] >= stop - start:  # other slots' rows lie between them
                rows = (at(order), start, stop - start)
            if _add_tiled(stored, new, table, rows, timeline.rate, policy, space):
                doubted_slot = slot
        else:
            for place in range(start, stop):
                for j in range(0, new.span, LANES):
                    store(load(stage.values, order[place], j), new.means, HIGH, j)
                hold_one_row(new, stage.numbers[WEIGHT, order[place]], stage.numbers[POSITION, order[place]])
                merge(stored, new, timeline.rate)
        start = stop
    stage.status[COUNT], stage.status[WEIGHTED] = 0, 0
    regain_gil(saved)
    return doubted_slot
