"""Sum the cross-products of dense rows, reading each row once.

A task covers some rows and a patch of the output. Block by block, it packs the patch's columns of
Z = [features, 1, targets] - shift into strips, and tiles the lower triangle of Z' W Z. Each output cell is summed in an
order that the patch does not affect, so patches can follow the number of threads without changing a bit.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numba import typeof, types

from streamridge.kernels.blocks import (
    SAMPLE_ROWS,
    Blocks,
    choose_shift,
    lay_out,
    room_for_blocks,
    sample_rows,
    split,
    weigh,
)
from streamridge.kernels.codegen.compiler import LANES, VECTOR_BYTES, address_of_compiled, helper, kernel
from streamridge.kernels.codegen.emit import call_compiled
from streamridge.kernels.codegen.pairs import HIGH, LOW, exact_sum, load_pair, pair_at, store_pair
from streamridge.kernels.codegen.simd import (
    at,
    claim,
    padded_bytes,
    smaller,
    store,
)
from streamridge.kernels.columns import ADDRESS, ADJACENT, FIELDS, FLOAT64, STEP, TYPE, Floats, Integers
from streamridge.kernels.merge import centre
from streamridge.kernels.pack import list_lines, pack
from streamridge.kernels.record import EXTENDED_ROUNDOFF, PLAIN_ROUNDOFF, Record, RecordType, Shape, record_at
from streamridge.kernels.triangle import Band, Factors, Patch, Unpacked, add_products, panel_strips
from streamridge.kernels.unpacked import BLOCK_LENGTH, add_unpacked, can_sum_unpacked
from streamridge.kernels.weights import Fading, fill_weights, newest_time

TASK = np.dtype([(name, np.int64) for name in ("first", "stop", "record", "extended", *Patch._fields)])

_BLOCKS_PER_CARRY = 32


class Workspace(NamedTuple):
    """What one thread sums in. Pages that it never touches cost nothing."""

    block_length: int
    scratch: Floats
    lines: Integers
    band_table: Integers
    sum_patch: int
    """The address of `_sum_patch`. Called by name, it would be compiled again into each kernel that uses it."""


def new_workspace(shape: Shape, columns: int) -> Workspace:
    """For tasks that pack up to this many of a record's columns."""
    # Long blocks read each column of a frame in long runs, and visit a large output less often. In between, a
    # shorter one stays in the second-level cache.
    rows = 128 if shape.columns > 128 and shape.p < 1536 else 256
    scratch, lines = np.empty(room_for_blocks(rows, columns)), rows * (columns // 8 + 5)
    table = np.empty((columns + 2, FIELDS), np.int64)
    return Workspace(rows, scratch, np.empty(lines, np.int64), table, _compile_sum_patch())


@cache
def _compile_sum_patch() -> int:
    table = np.empty((0, FIELDS), np.int64)
    space = Workspace(0, np.empty(0), np.empty(0, np.int64), table, 0)
    examples = (table, (0, 0, 0), Patch(0, 0, 0, 0), False, Fading(0.0, 0.0, False), space)
    return address_of_compiled(_sum_patch, RecordType(types.float64), *map(typeof, examples))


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
def close_sums(record: Record, patch: Patch, extended: bool) -> None:
    """Move a patch's squares and plain sums out of `products`, to where `centre` expects them."""
    p, has_squares = record.p, patch.right >= smaller(patch.bottom, shared_width(record))
    carry_patch(record, patch)
    for i in range(patch.top, patch.bottom):
        if i == p:
            for j in range(patch.left, smaller(p, patch.right)):
                store_pair(pair_at(record.products, p, j), record.offset, j)
            if has_squares:
                store_pair(pair_at(record.products, p, p), record.weight)
        elif has_squares:
            store_pair(pair_at(record.products, i, square_column(record, i)), record.squares, i)
            record.noise[i] = record.squares[HIGH, i] * (EXTENDED_ROUNDOFF if extended else PLAIN_ROUNDOFF)
            if i > p:
                store_pair(pair_at(record.products, i, p), record.offset, i)


@helper
def _patch_table(table: Integers, patch: Patch, start: int, stop: int, out: Integers) -> None:
    """The columns that a patch needs: `start` from its left on, those of its rows, and the weights and times."""
    for column in range(stop + 2):
        origin = patch.left + column if column < start else patch.top + column - start
        for field in range(FIELDS):
            out[column, field] = table[origin if column < stop else len(table) - 2 + column - stop, field]
        if column < start:
            out[column, ADJACENT] = smaller(out[column, ADJACENT], start - column)


@helper
def _add_packed(
    band: Band,
    blocks: Blocks,
    table: Integers,
    rows: tuple[int, int, int],
    upcoming: int,
    extended: bool,
    lines: Integers,
) -> None:
    """Pack a block of rows and add its products, while fetching the `upcoming` rows that follow it."""
    (order, first, depth), stop, strip_step = rows, band.stop, blocks.strip_step
    columns, weighted = len(table) - 2, blocks.weights != 0
    tiles_can_pack = (band.start == 0) & (order == 0) & (table[0, TYPE] == FLOAT64) & (not weighted) & (not extended)
    adjacent = smaller(smaller(table[0, ADJACENT], stop), band.width)
    strips = smaller(adjacent // LANES, panel_strips(strip_step)) * tiles_can_pack
    unpacked = Unpacked(strips, table[0, ADDRESS] + first * table[0, STEP], table[0, STEP], blocks.shift)
    rest, out = strips * LANES, (blocks.right + strips * strip_step, VECTOR_BYTES, strip_step)
    pack(table[rest:], (columns - rest, stop - rest), rows, blocks.zeros if extended else blocks.shift + 8 * rest, out)
    passes = 1
    if extended:
        passes = 3 if split(blocks, stop, depth) else 1 + weighted
    elif weighted:
        weigh(blocks, band.start, stop, depth)

    line_count = list_lines(table, stop if stop < columns else len(table), (order, first + depth, upcoming), lines)
    for step in range(passes):  # high by high, then the two products with a low part
        left, right = blocks.left_low if step == 1 else blocks.left, blocks.right_low if step == 2 else blocks.right
        factors = Factors(left, right, strip_step, depth, blocks.reach * (extended & (step == 0)))
        add_products(band, factors, unpacked, at(lines), line_count if step == 0 else 1)


def _sum_patch(
    record: Record,
    table: Integers,
    rows: tuple[int, int, int],
    patch: Patch,
    extended: bool,
    fading: Fading,
    space: Workspace,
) -> None:
    (order, first, length), p, is_whole = rows, record.p, patch.bottom - patch.top == record.columns
    in_place = can_sum_unpacked(record, table) & is_whole & (order == 0) & (not extended)
    block_length = BLOCK_LENGTH if in_place & (p > LANES) else space.block_length

    # Among the columns that it packs, the patch is a band of a smaller triangle.
    start = smaller(patch.right, patch.top) - patch.left
    stop, skipped = start + patch.bottom - patch.top, patch.top - start
    sums, plane_step = at(record.products, LOW, skipped, patch.left), at(record.products, LOW) - at(record.products)
    own_strips = patch.right == shared_width(record)
    band = Band(sums, 8 * record.width, plane_step, start, stop, patch.right - patch.left, own_strips)
    if skipped:
        _patch_table(table, patch, start, stop, space.band_table)
        table = space.band_table[: stop + 2]

    blocks = lay_out(space.scratch, block_length, stop, (table[-2, ADDRESS] != 0) | (fading.rate != 0))
    sample_rows(table, rows, extended & (fading.rate == 0), space.lines)
    sample = (at(space.lines), 0, SAMPLE_ROWS)
    pack(table, (len(table) - 2, stop), sample, blocks.zeros, (blocks.right, VECTOR_BYTES, blocks.strip_step))
    for j in range(0, stop, LANES):
        shifts, exponents = choose_shift(blocks.right + j // LANES * blocks.strip_step, extended)
        store(shifts, blocks.shift + 8 * j)
        if j >= start and patch.left == 0:
            store(shifts, record.means, HIGH, skipped + j)
            store(exponents, record.exponents, skipped + j)
    ones = p - skipped if p >= patch.top else p - patch.left if p < patch.right else stop
    if ones < stop:
        store(-1.0, blocks.shift + 8 * ones)  # turns the absent column's zeros into ones

    now, count, decay_sum, decay_squares = newest_time(table, rows, fading), 0.0, 0.0, 0.0
    for done in range(0, length, block_length):
        depth = smaller(block_length, length - done)
        block, counts = (order, first + done, depth), (depth * 1.0, depth * 1.0, depth * 1.0)
        if blocks.weights != 0:
            counts = fill_weights(table, block, fading, now, blocks.weights)
        count, decay_sum, decay_squares = count + counts[0], decay_sum + counts[1], decay_squares + counts[2]
        if done > 0 and (extended or done % (block_length * _BLOCKS_PER_CARRY) == 0):
            carry_patch(record, patch)
        if in_place:
            add_unpacked(record, table, first + done, depth, blocks, square_column(record, p + 1))
        else:
            _add_packed(band, blocks, table, block, smaller(block_length, length - done - depth), extended, space.lines)

    close_sums(record, patch, extended)
    if patch.top == 0:
        record.rows, record.newest, record.decay_sum, record.decay_squares = count, now, decay_sum, decay_squares


@helper
def sum_band(
    record: Record,
    table: Integers,
    rows: tuple[int, int, int],
    band: tuple[int, int],
    extended: bool,
    fading: Fading,
    space: Workspace,
) -> None:
    """Sum a band of an empty record. `rows` is (order, first, length), and `table` has the weights and times too."""
    patch = Patch(band[0], band[1], 0, shared_width(record))
    call_compiled(space.sum_patch, record, table, rows, patch, extended, fading, space)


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
) -> None:
    """Claim TASKs until none is left."""
    while True:
        index = claim(counter)
        if index >= len(tasks):
            return
        task = tasks[index]
        record, rows = record_at(shape, records, task.record), (order, task.first, task.stop - task.first)
        patch = Patch(task.top, task.bottom, task.left, task.right)
        call_compiled(space.sum_patch, record, table, rows, patch, task.extended != 0, fading, space)


@kernel
def centre_all(shape: Shape, records: Floats) -> bool:
    plausible = True
    for index in range(len(records)):
        plausible &= centre(record_at(shape, records, index))
    return plausible
