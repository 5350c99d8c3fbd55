"""Sum the cross-products of dense rows, reading each row once.

A task covers some rows and a patch of the output. Block by block, it packs the patch's columns of
Z = [features, 1, targets] - shift into strips, and tiles the lower triangle of Z' W Z. Each output cell is summed in an
order that the patch does not affect, so patches can follow the number of threads without changing a bit.

`sum_dense` shares many rows among threads, and `sum_whole` takes a few that are bound for one slot.
"""

from typing import Any, NamedTuple

import numpy as np

from streamridge.kernels.codegen.compiler import direct_kernel, helper, kernel
from streamridge.kernels.codegen.pairs import HIGH, LOW, exact_sum, load_pair, pair_at, store_pair
from streamridge.kernels.codegen.simd import (
    at,
    claim,
    load,
    padded_bytes,
    smaller,
    store,
)
from streamridge.kernels.codegen.target import LANES, VECTOR_BYTES
from streamridge.kernels.columns import ADDRESS, ADJACENT, FIELDS, FLOAT64, LARGEST_VALUE, STEP, TYPE, Floats, Integers
from streamridge.kernels.merge import centre
from streamridge.kernels.reading.pack import list_lines, pack
from streamridge.kernels.record import Record, Shape, record_at
from streamridge.kernels.summing.blocks import (
    SAMPLE_ROWS,
    Blocks,
    choose_shift,
    lay_out,
    room_for_blocks,
    sample_rows,
    split,
    weigh,
)
from streamridge.kernels.summing.precision import DOUBLE, EXTENDED, ROUNDOFFS, SINGLE
from streamridge.kernels.summing.singles import pack_singles
from streamridge.kernels.summing.triangle import (
    Band,
    Factors,
    Patch,
    ToPack,
    add_products,
    panel_strips,
)
from streamridge.kernels.summing.weights import Fading, fill_weights, newest_time

TASK = np.dtype([(name, np.int64) for name in ("first", "stop", "record", "precision", "resumes", *Patch._fields)])

_BLOCKS_PER_CARRY = 32


class Workspace(NamedTuple):
    """What one thread sums in. Pages that it never touches cost nothing."""

    block_length: int
    scratch: Floats
    lines: Integers
    patch_table: Integers


class Job(NamedTuple):
    """Some rows to sum into a patch of a record."""

    record: Record
    table: Integers
    """The patch's columns, then the weights and the times."""
    rows: tuple[int, int, int]
    """(order, first, length)"""
    patch: Patch
    precision: int
    resumes: bool
    """Whether the record holds sums that are not yet centred, and their shifts. If not, it is empty."""
    fading: Fading
    now: float
    """The newest of the rows' times."""


def new_workspace(shape: Shape, columns: int, in_single: bool = False) -> Workspace:
    """For tasks that pack up to this many of a record's columns."""
    # Long blocks read each column of a frame in long runs, and visit a large output less often. In between, a
    # shorter one stays in the second-level cache.
    rows = 128 if shape.columns > 128 and shape.p < 1536 else 256
    if in_single:  # which packs into half the room, and rounds more with each row of a block
        rows = 192
    scratch, lines = np.empty(room_for_blocks(rows, columns)), rows * (columns // 8 + 5)
    return Workspace(rows, scratch, np.empty(lines, np.int64), np.empty((columns + 2, FIELDS), np.int64))


@helper
def shared_width(record: Record) -> int:
    """The columns by which every later one is multiplied: the features and the ones, to a whole vector."""
    return int(padded_bytes(record.p + 1) // 8)


@helper
def square_column(record: Record, i: int) -> int:
    """Where in row i of `products` its own square is summed."""
    return i if i < shared_width(record) else shared_width(record) + i % 8


@helper
def carry_patch(record: Record, patch: Patch) -> None:
    """Move what it can of the sums from the low plane to the high, so that error does not creep as they grow."""
    right = patch.right if patch.right < shared_width(record) else record.width  # with the targets' own strips
    for i in range(patch.top, patch.bottom):
        for j in range(patch.left, smaller(i + 1, right), LANES):
            high, low = load_pair(record.products, i, j)
            store_pair(exact_sum(high, low), record.products, i, j)


@helper
def close_sums(record: Record, patch: Patch, precision: int) -> None:
    """Move a patch's squares and plain sums out of `products`, to where `centre` expects them."""
    p, has_squares = record.p, patch.right >= smaller(patch.bottom, shared_width(record))
    carry_patch(record, patch)
    for i in range(patch.top, patch.bottom):
        earlier = record.squares[HIGH, i]
        if has_squares and i != p:
            store_pair(pair_at(record.products, i, square_column(record, i)), record.squares, i)
        if precision == SINGLE:  # `pack_singles` has found the rest more precisely
            continue
        if i == p:
            for j in range(patch.left, smaller(p, patch.right)):
                store_pair(pair_at(record.products, p, j), record.offset, j)
            if has_squares:
                store_pair(pair_at(record.products, p, p), record.weight)
        elif has_squares:
            record.noise[i] += (record.squares[HIGH, i] - earlier) * ROUNDOFFS[precision]
            if i > p:
                store_pair(pair_at(record.products, i, p), record.offset, i)


@helper
def _patch_table(table: Integers, task: Any, band: Band, out: Integers) -> None:
    """The columns that a task needs: some from its left on, those of its rows, and the weights and times."""
    for column in range(len(out)):
        origin = task.left + column if column < band.start else task.top + column - band.start
        for field in range(FIELDS):
            out[column, field] = table[origin if column < band.stop else len(table) - len(out) + column, field]
        if column < band.stop:
            run_ends = band.start if column < band.start else band.stop
            out[column, ADJACENT] = smaller(out[column, ADJACENT], run_ends - column)


@helper
def _band_of(record: Record, patch: Patch) -> Band:
    """Among the columns that it packs, a patch is a band of a smaller triangle."""
    start = smaller(patch.right, patch.top) - patch.left
    sums = at(record.products, LOW, patch.top - start, patch.left)
    plane_step, own_strips = at(record.products, LOW) - at(record.products, HIGH), patch.right == shared_width(record)
    stop, width = start + patch.bottom - patch.top, patch.right - patch.left
    return Band(sums, 8 * record.width, plane_step, start, stop, width, own_strips)


@helper
def open_sums(job: Job, block_length: int, space: Workspace) -> Blocks:
    """Lay out the scratch space, and choose the shifts."""
    record, table, patch, band = job.record, job.table, job.patch, _band_of(job.record, job.patch)
    blocks = lay_out(space.scratch, block_length, band.stop, (table[-2, ADDRESS] != 0) | (job.fading.rate != 0))
    sample_rows(table, job.rows, (job.precision == EXTENDED) & (job.fading.rate == 0), space.lines)
    sample, out = (at(space.lines), 0, SAMPLE_ROWS), (blocks.right, VECTOR_BYTES, blocks.strip_step)
    pack(table, (len(table) - 2, band.stop), sample, blocks.zeros, out)
    p, skipped = record.p, patch.top - band.start
    for j in range(0, band.stop, LANES):
        shifts, exponents = choose_shift(blocks.right + j // LANES * blocks.strip_step, job.precision)
        column = j + (patch.left if j < band.start else skipped)
        if job.resumes:
            shifts = load(record.means, HIGH, column)
        elif j >= band.start and patch.left == 0:
            store(shifts, record.means, HIGH, column)
            store(exponents, record.exponents, column)
        store(shifts, blocks.shift + 8 * j)
    ones = p - skipped if p >= patch.top else p - patch.left if p < patch.right else band.stop
    if ones < band.stop:
        store(-1.0, blocks.shift + 8 * ones)  # turns the absent column's zeros into ones
    if patch.top == 0:
        record.newest = job.now
    return blocks


@helper
def open_block(job: Job, blocks: Blocks, done: int, block_length: int) -> tuple[int, int, int]:
    """Write the weights of the block that follows `done` rows, count its rows, and return them."""
    record, (order, first, length) = job.record, job.rows
    depth = smaller(block_length, length - done)
    block, counts = (order, first + done, depth), (depth * 1.0, depth * 1.0, depth * 1.0)
    if blocks.weights != 0:
        counts = fill_weights(job.table, block, job.fading, job.now, blocks.weights)
    if job.patch.top == 0:
        record.rows += counts[0]
        record.decay_sum += counts[1]
        record.decay_squares += counts[2]
    if done > 0 and (job.precision == EXTENDED or done % (block_length * _BLOCKS_PER_CARRY) == 0):
        carry_patch(record, job.patch)
    return block


@helper
def _add_block(job: Job, blocks: Blocks, block: tuple[int, int, int], strips: int, lines: int, line_count: int) -> None:
    """Pack a block, but for the first `strips`, which the tiles pack, and add its products."""
    band, table, extended, depth = _band_of(job.record, job.patch), job.table, job.precision == EXTENDED, block[2]
    rest, out = strips * LANES, (blocks.right + strips * blocks.strip_step, VECTOR_BYTES, blocks.strip_step)
    shift = blocks.zeros if extended else blocks.shift + 8 * rest
    pack(table[rest:], (len(table) - 2 - rest, band.stop - rest), block, shift, out)
    step = table[0, STEP]
    to_pack, passes = ToPack(strips, table[0, ADDRESS] + block[1] * step, step, blocks.shift), 1
    if extended:
        passes = 3 if split(blocks, band.stop, depth) else 1 + (blocks.weights != 0)
    elif blocks.weights != 0:
        weigh(blocks, band.start, band.stop, depth)
    for turn in range(passes):  # high by high, then the two products with a low part
        left, right = blocks.left_low if turn == 1 else blocks.left, blocks.right_low if turn == 2 else blocks.right
        factors = Factors(left, right, blocks.strip_step, depth, blocks.reach if extended and turn == 0 else 0)
        add_products(band, factors, to_pack, lines, line_count if turn == 0 else 1)


@helper
def _add_single_block(job: Job, blocks: Blocks, block: tuple[int, int, int], lines: int, line_count: int) -> None:
    band, depth = _band_of(job.record, job.patch), (block[2] + 1) // 2
    strip_step = (depth + 1) * VECTOR_BYTES
    pack_singles(job.table, block, blocks, strip_step, (job.record, job.patch, band))
    add_products(band, Factors(blocks.left, blocks.right, strip_step, depth, 0), None, lines, line_count, True)


@helper
def job_of(task: Any, shape: Shape, records: Floats, table: Integers, order: int, fading: Fading) -> Job:
    rows, patch = (order, task.first, task.stop - task.first), Patch(task.top, task.bottom, task.left, task.right)
    record = record_at(shape, records, task.record)
    return Job(record, table, rows, patch, task.precision, task.resumes != 0, fading, newest_time(table, rows, fading))


@helper
def _strips_for_tiles(job: Job, band: Band, blocks: Blocks) -> int:
    """How many strips the tiles can pack as they go."""
    is_plain = (job.rows[0] == 0) & (job.table[0, TYPE] == FLOAT64) & (blocks.weights == 0) & (job.precision == DOUBLE)
    adjacent = smaller(smaller(job.table[0, ADJACENT], band.stop), band.width)
    return int(smaller(adjacent // LANES, panel_strips(blocks.strip_step)) * (is_plain & (band.start == 0)))


@helper
def _sum_job(job: Job, space: Workspace, prefetches: bool, in_single: bool | None) -> None:
    """It `prefetches` rows that are not in cache. `in_single` is True or None, which compile only their own tiles."""
    (order, _, length), blocks = job.rows, open_sums(job, space.block_length, space)
    strips = _strips_for_tiles(job, _band_of(job.record, job.patch), blocks)
    for done in range(0, length, space.block_length):
        block = _, first, depth = open_block(job, blocks, done, space.block_length)
        upcoming = (order, first + depth, smaller(depth, length - done - depth) if prefetches else 0)
        line_count = list_lines(job.table, len(job.table), upcoming, space.lines)
        if in_single is None:
            _add_block(job, blocks, block, strips, at(space.lines), line_count)
        else:
            _add_single_block(job, blocks, block, at(space.lines), line_count)
    close_sums(job.record, job.patch, job.precision)


@helper
def sum_whole(
    record: Record, table: Integers, rows: tuple[int, int, int], precision: int, fading: Fading, space: Workspace
) -> None:
    """Sum rows into all of an empty record. `rows` is (order, first, length); `table` has weights and times too."""
    patch = Patch(0, record.columns, 0, shared_width(record))
    job = Job(record, table, rows, patch, precision, False, fading, newest_time(table, rows, fading))
    _sum_job(job, space, False, None)


@kernel
def sum_dense(
    counter: Integers,
    tasks: np.ndarray,
    shape: Shape,
    records: Floats,
    table: Integers,
    order: int,
    fading: Fading,
    space: Workspace,
    in_single: bool | None,
) -> None:
    """Claim TASKs until none is left. `in_single` is True or None."""
    while True:
        index = claim(counter)
        if index >= len(tasks):
            return
        task = tasks[index]
        band = _band_of(record_at(shape, records, task.record), Patch(task.top, task.bottom, task.left, task.right))
        columns = space.patch_table[: band.stop + 2]
        _patch_table(table, task, band, columns)
        _sum_job(job_of(task, shape, records, columns, order, fading), space, True, in_single)


@direct_kernel
def measure_noise(shape: Shape, records: Floats, about_zero: bool, noise: Floats) -> bool:
    """Add up each column's noise in sums that are not yet centred. Returns what `centre_all` would."""
    plausible = True
    for index in range(len(records)):
        record = record_at(shape, records, index)
        for j in range(record.columns):
            squares, shift = record.squares[HIGH, j], record.means[HIGH, j]
            plausible &= squares + shift * shift < LARGEST_VALUE**2 / 16
            noise[j] += record.noise[j]
            if about_zero:  # see `is_doubtful`
                noise[j] += 2 * ROUNDOFFS[DOUBLE] * (squares + record.weight[HIGH] * shift * shift)
    return plausible


@kernel
def centre_all(shape: Shape, records: Floats) -> bool:
    plausible = True
    for index in range(len(records)):
        plausible &= centre(record_at(shape, records, index))
    return plausible
