"""The stage, where small updates wait: summing has a cost per slot, which many rows should share.

`take` puts the arguments of an update there, and `add_staged` moves them into their slots. Each is one call, which no
signal handler or interrupt can come into the middle of.
"""

from typing import NamedTuple

from streamridge.kernels.codegen.compiler import LANES, VECTOR_BYTES, PythonObject, brief_kernel, direct_kernel, helper
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.codegen.simd import at, larger, load, magnitude, regain_gil, release_gil, store
from streamridge.kernels.columns import ADDRESS, ADJACENT, FLOAT64, LEVEL, STEP, TYPE, Floats, Integers, invalid_lanes
from streamridge.kernels.gram import Workspace, sum_cached
from streamridge.kernels.ledger import (
    BY_ROW_NUMBER,
    EXPIRED,
    LARGEST_WEIGHT,
    LATEST_TIME,
    Books,
    Timeline,
    count_in_order,
    count_row,
    fold_of,
    has_one_slot,
    is_believed,
    slot_of,
)
from streamridge.kernels.merge import centre, clear, copy, fetch, hold_one_row, merge
from streamridge.kernels.objects import (
    INT,
    NONE,
    NUMPY_INT,
    Reader,
    are_valid,
    kind_of,
    length_of,
    read_rows,
    read_values,
)
from streamridge.kernels.offsets import COVERED, SEEN, cover
from streamridge.kernels.pack import pack
from streamridge.kernels.precision import AUTO, EXTENDED, Policy, is_doubtful
from streamridge.kernels.record import Record, Shape, record_at
from streamridge.kernels.slots import POOL, Slots, open_slot
from streamridge.kernels.weights import Fading

COUNT, WEIGHTED, GAPS = range(3)
WEIGHT, POSITION = range(2)
KEY, FOLD, SPARE = range(3)

NOT_PLAIN, NO_ROOM, REPLAYED = -1, -2, -3
EXPIRED_SHIFT, FULL = 24, 1 << 48
NO_SLOT = -1

_ROW_BITS = 24
FEWEST_TILED_ROWS = 12  # fewer are quicker merged one by one
_FEWEST_PLAIN_ROWS = 2048  # a slot's first rows are too few to be worth losing any digit


class Staged(NamedTuple):
    """A stage's arrays. What lies past its COUNT of rows is scratch space."""

    status: Integers
    """The COUNT, and whether any row is WEIGHTED, or has GAPS among its targets."""
    values: Floats
    """A padded row of columns for each row, with zero in place of the ones."""
    numbers: Floats
    """Each row's WEIGHT and POSITION."""
    labels: Integers
    """Each row's KEY and FOLD, and SPARE room to sort them in."""


class Intake(NamedTuple):
    """All that `take` needs to know of a model."""

    shape: Shape
    reader: Reader
    books: Books
    copies: int
    """How often each row is staged: twice where the POOL learns it too."""
    allows_gaps: bool


@helper
def _accept_numbers(
    timeline: Timeline,
    stage: Staged,
    rows: tuple[int, int],
    has_folds: bool,
    units_per_second: float,
    wall_clock: float,
) -> bool:
    """Turn these rows' times into seconds. Returns whether they, the weights and the fold labels are all valid."""
    clock, valid = timeline.clock, True
    for r in range(rows[0], rows[1]):
        valid &= 0 <= stage.numbers[WEIGHT, r] <= LARGEST_WEIGHT and not (has_folds and stage.labels[FOLD, r] < 0)
        if timeline.timed:
            time = stage.numbers[POSITION, r] = stage.numbers[POSITION, r] / units_per_second
            valid &= magnitude(time) < LATEST_TIME and is_believed(timeline, time, clock, wall_clock)
            clock = larger(clock, time)
    return valid


@helper
def count_targets(stage: Staged, shape: Shape, r: int) -> int:
    """How many of its targets a staged row has."""
    count = 0
    for column in range(shape.p + 1, shape.p + 1 + shape.k):
        count += not invalid_lanes(stage.values[r, column])
    return count


@helper
def _has_only_gaps(stage: Staged, shape: Shape, first: int, stop: int) -> bool:
    """Whether each of these rows has all its features, and some target."""
    for r in range(first, stop):
        bad_features = 0
        for j in range(shape.p):
            bad_features |= invalid_lanes(stage.values[r, j])
        if bad_features or count_targets(stage, shape, r) == 0:
            return False
    return True


@helper
def copy_staged_row(stage: Staged, source: int, target: int) -> None:
    for j in range(0, stage.values.shape[1], LANES):
        store(load(stage.values, source, j), stage.values, target, j)
    for field in (WEIGHT, POSITION):
        stage.numbers[field, target] = stage.numbers[field, source]
    for field in (KEY, FOLD):
        stage.labels[field, target] = stage.labels[field, source]


@helper
def _count_rows(books: Books, stage: Staged, first: int, n: int, stop: int, has_folds: bool) -> int:
    """Enter n rows and their copies in the ledger, and write their positions and folds. Returns how many expired."""
    timeline, expired = books.timeline[0], 0
    if has_one_slot(books) and not timeline.timed:
        number = count_in_order(timeline, books.accounts[0], n) - first
        for r in range(first, stop):
            stage.numbers[POSITION, r], stage.labels[FOLD, r] = number + r, 0
        return 0
    for r in range(first, stop):
        account = books.accounts[stage.labels[KEY, r]]
        if r < first + n:
            stage.labels[FOLD, r] = fold_of(timeline, account, stage.labels[FOLD, r] if has_folds else BY_ROW_NUMBER)
        else:  # in any other fold, the pool would lend a held-out row back to its key
            stage.labels[FOLD, r] = stage.labels[FOLD, r - n]
        stage.numbers[POSITION, r], too_old = count_row(timeline, account, stage.numbers[POSITION, r])
        expired += too_old and r < first + n
    return expired


@direct_kernel
def take(
    intake: Intake,
    stage: Staged,
    one_row: bool,
    X: PythonObject,
    y: PythonObject,
    keys: PythonObject,
    weights: PythonObject,
    times: PythonObject,
    folds: PythonObject,
    offsets: PythonObject,
    ranges: Integers,
    units_per_second: float,
    wall_clock: float,
) -> int:
    """Learn an update whose arguments are plain objects, and whose rows are all valid and new. `keys` are numbers.

    Returns the count of rows, plus that of the expired shifted by EXPIRED_SHIFT, plus FULL if as many more would not
    fit. Or else it changes nothing, and returns NOT_PLAIN, NO_ROOM or, if no row is new, REPLAYED.
    `ranges` is the source's, and empty if there is none.
    """
    (p, k, span, _), reader, timeline = intake.shape, intake.reader, intake.books.timeline[0]
    first, n = stage.status[COUNT], 1 if one_row else length_of(reader, at(X))
    if n == 0:
        return NOT_PLAIN
    stop = first + n * intake.copies
    if stop > len(stage.values):
        return NO_ROOM
    rows, row_step = at(stage.values, first), 8 * span
    plain = read_rows(reader, at(X), one_row, n, (0, p), (rows, row_step))
    if not (k == 1 and read_values(reader, at(y), n, False, one_row, rows + 8 * (p + 1), row_step)):
        plain = plain and read_rows(reader, at(y), one_row, n, (p + 1, k), (rows, row_step))
    has_gaps = plain and not are_valid(rows, rows + n * row_step)
    if has_gaps:
        plain = intake.allows_gaps and _has_only_gaps(stage, intake.shape, first, first + n)

    weighted, has_times = kind_of(reader, at(weights)) != NONE, kind_of(reader, at(times)) != NONE
    has_folds, has_offsets = kind_of(reader, at(folds)) != NONE, kind_of(reader, at(offsets)) != NONE
    if (timeline.forgets and has_times != timeline.timed) or (has_folds and timeline.folds == 1):
        return NOT_PLAIN
    if one_row and kind_of(reader, at(offsets)) not in (NONE, INT, NUMPY_INT):
        return NOT_PLAIN
    for wanted, given, as_integers, repeat, out in (
        (True, at(keys), True, True, at(stage.labels, KEY, first)),
        (weighted, at(weights), False, True, at(stage.numbers, WEIGHT, first)),
        (timeline.timed != 0, at(times), False, True, at(stage.numbers, POSITION, first)),
        (has_folds, at(folds), True, True, at(stage.labels, FOLD, first)),
        (has_offsets, at(offsets), True, one_row, at(stage.labels, SPARE)),
    ):
        plain = plain and (not wanted or read_values(reader, given, n, as_integers, repeat, out, 8))

    for r in range(first, first if weighted else first + n):
        stage.numbers[WEIGHT, r] = 1.0
    if plain and (weighted or has_folds or timeline.timed):
        plain = _accept_numbers(timeline, stage, (first, first + n), has_folds, units_per_second, wall_clock)
    if not plain or has_offsets != (len(ranges) > 0):
        return NOT_PLAIN
    verdict = cover(ranges, stage.labels[SPARE], n) if has_offsets else COVERED
    if verdict != COVERED:
        return REPLAYED if verdict == SEEN else NOT_PLAIN

    for r in range(first + n, stop):
        copy_staged_row(stage, r - n, r)
        stage.labels[KEY, r] = POOL
    expired = _count_rows(intake.books, stage, first, n, stop, has_folds)
    stage.status[COUNT], stage.status[WEIGHTED] = stop, stage.status[WEIGHTED] | weighted
    stage.status[GAPS] |= has_gaps
    return int(n + (expired << EXPIRED_SHIFT) + FULL * (stop + n * intake.copies > len(stage.values)))


@brief_kernel
def copy_rows(values: Floats, first: int, table: Integers, order: int, n: int, zeros: Floats) -> bool:
    """Copy the rows that a column table describes to a stage's values. False if some value is invalid."""
    start, row_step = at(values, first), values.strides[0]
    pack(table, (len(table), values.shape[1]), (order, 0, n), at(zeros), (start, row_step, VECTOR_BYTES))
    return are_valid(start, start + n * row_step)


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
