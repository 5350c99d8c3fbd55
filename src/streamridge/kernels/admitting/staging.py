"""Putting the arguments of an update on the stage."""

from typing import NamedTuple

from streamridge.kernels.admitting.ledger import (
    BY_ROW_NUMBER,
    LARGEST_WEIGHT,
    LATEST_TIME,
    Books,
    Timeline,
    count_in_order,
    count_row,
    fold_of,
    has_one_slot,
    is_believed,
)
from streamridge.kernels.admitting.offsets import COVERED, SEEN, cover
from streamridge.kernels.codegen.compiler import PythonObject, direct_kernel, helper
from streamridge.kernels.codegen.simd import at, larger, magnitude
from streamridge.kernels.columns import Integers, invalid_lanes
from streamridge.kernels.reading.objects import (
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
from streamridge.kernels.record import Shape
from streamridge.kernels.stage import (
    COUNT,
    FOLD,
    GAPS,
    KEY,
    POSITION,
    SPARE,
    WEIGHT,
    WEIGHTED,
    Staged,
    copy_staged_row,
    count_targets,
)
from streamridge.kernels.storing.slots import POOL

NOT_PLAIN, NO_ROOM, REPLAYED = -1, -2, -3
EXPIRED_SHIFT, FULL = 24, 1 << 48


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
