"""Sum the cross-products of dense rows, reading each row once.

A task covers some rows and a patch of the output. Block by block, it packs the patch's columns of
Z = [features, 1, targets] - shift into strips, and tiles the lower triangle of Z' W Z. Each output cell is summed in an
order that the patch does not affect, so patches can follow the number of threads without changing a bit.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import typeof, types

from streamridge.kernels.codegen.compiler import LANES, LINE_BYTES, VECTOR_BYTES, address_of_compiled, helper, kernel
from streamridge.kernels.codegen.emit import call_compiled
from streamridge.kernels.codegen.pairs import HIGH, LOW, exact_sum, load_pair, pair_at, scale, store_pair
from streamridge.kernels.codegen.simd import (
    at,
    biased_exponent,
    claim,
    first_line,
    if_below,
    larger,
    load,
    load_scalar,
    magnitude,
    multiply_add,
    padded_bytes,
    smaller,
    splat,
    square_root,
    store,
    total,
)
from streamridge.kernels.columns import ADDRESS, ADJACENT, FIELDS, FLOAT64, STEP, TYPE, Floats, Integers
from streamridge.kernels.merge import centre
from streamridge.kernels.pack import list_lines, pack, row_at
from streamridge.kernels.record import EXTENDED_ROUNDOFF, PLAIN_ROUNDOFF, Record, RecordType, Shape, padded, record_at
from streamridge.kernels.triangle import Band, Factors, Patch, Unpacked, add_products, panel_strips
from streamridge.kernels.unpacked import BLOCK_LENGTH, add_unpacked, can_sum_unpacked
from streamridge.kernels.weights import Fading, fill_weights, newest_time

TASK = np.dtype([(name, np.int64) for name in ("first", "stop", "record", "extended", *Patch._fields)])

SAMPLE_ROWS = 8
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
    four_blocks_and_three_rows, weights_and_times = (4 * (rows + 1) + 3) * padded(columns), 2 * rows + 32
    scratch, lines = np.empty(four_blocks_and_three_rows + weights_and_times), rows * (columns // 8 + 5)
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
def sample_rows(table: Integers, rows: tuple[int, int, int], thorough: bool, sample: Integers) -> None:
    """Pick the last rows that carry weight, repeating them if there are too few.

    A `thorough` look at all the weights picks just the heaviest row, if it outweighs the others together.
    """
    (order, first, length), weights = rows, table[-2, ADDRESS]
    found, position = 0, first + length - 1
    if thorough and weights != 0:
        heaviest, all_weight = 0.0, 0.0
        for place in range(first, first + length):
            weight = load_scalar(weights + row_at(order, place) * table[-2, STEP])
            all_weight += weight
            if weight > heaviest:
                heaviest, sample[0] = weight, row_at(order, place)
        if 2 * heaviest > all_weight:
            found, position = 1, first - 1
    while found < SAMPLE_ROWS and position >= first:
        row = row_at(order, position)
        if weights == 0 or load_scalar(weights + row * table[-2, STEP]) > 0 or (position == first and found == 0):
            sample[found] = row
            found += 1
        position -= 1
    for i in range(found, SAMPLE_ROWS):
        sample[i] = sample[i - found]


@helper
def _choose_shift(sample: int, extended: bool) -> tuple[Any, Any]:
    """From a strip of sampled rows: what to subtract from each column, and the typical exponent of its values.

    The shift is the median of three, so that constants and small integers are summed exactly. Extended sums have
    digits to spare, and are shifted only where the sample is far from zero.
    """
    a, b, c = load(sample), load(sample + VECTOR_BYTES), load(sample + 2 * VECTOR_BYTES)
    median = larger(smaller(a, b), smaller(larger(a, b), c))
    spread, exponents, nonzero = splat(0.0), splat(0.0), splat(0.0)
    for r in range(SAMPLE_ROWS):
        values = load(sample + r * VECTOR_BYTES)
        spread = larger(spread, magnitude(values - median))
        exponents, nonzero = exponents + biased_exponent(values), nonzero + if_below(0.0, magnitude(values), 1.0, 0.0)
    if extended:
        median = if_below(spread * 4.0, magnitude(median), median, 0.0)
    return median, exponents / larger(nonzero, 1.0)


@helper
def _split(blocks: Any, strip_step: int, stop: int, length: int, shift: int, weights: int, reach: int) -> bool:
    """Shift and weight an unshifted block without rounding, into high and low blocks. True if shifting needed the low.

    Also bounds each column's part in any partial sum, by Cauchy-Schwarz, for the compensated tile.
    """
    (right, left, right_low, left_low), inexact = blocks, splat(0.0)
    for start in range(0, stop, LANES):
        offset, squares = start // LANES * strip_step, splat(0.0)
        negated = load(shift + 8 * start) * -1.0
        for r in range(length):
            place = offset + r * VECTOR_BYTES
            high, low = exact_sum(load(right + place), negated)
            store(high, right + place)
            store(low, right_low + place)
            inexact = inexact + magnitude(low)
            weighted = high
            if weights != 0:
                weighted, weighted_low = scale((high, low), load_scalar(weights + 8 * r))
                store(weighted, left + place)
                store(weighted_low, left_low + place)
            squares = multiply_add(weighted, high, squares)
        store(square_root(squares) * 2.0, reach + 8 * start)
    return bool(total(inexact) != 0)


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


def _sum_patch(
    record: Record,
    table: Integers,
    rows: tuple[int, int, int],
    patch: Patch,
    extended: bool,
    fading: Fading,
    space: Workspace,
) -> None:
    (order, first, length), is_whole = rows, patch.bottom - patch.top == record.columns
    in_place = can_sum_unpacked(record, table) & is_whole & (order == 0) & (not extended)
    block_length = BLOCK_LENGTH if in_place & (record.p > LANES) else space.block_length
    start = smaller(patch.right, patch.top) - patch.left  # where the patch's rows stand among the packed columns
    stop, skipped = start + patch.bottom - patch.top, patch.top - start
    ones = record.p - skipped if record.p >= patch.top else record.p - patch.left if record.p < patch.right else stop
    if skipped:
        _patch_table(table, patch, start, stop, space.band_table)
        table = space.band_table[: stop + 2]

    row_bytes = padded_bytes(stop)
    strip_step = (block_length + 1) * VECTOR_BYTES  # the spare row keeps strips out of the same cache sets
    block_bytes = (block_length + 1) * row_bytes
    zeros = first_line(space.scratch)
    shift, reach, weights = zeros + row_bytes, zeros + 2 * row_bytes, zeros + 3 * row_bytes
    right = weights + 16 * block_length + 2 * LINE_BYTES
    weighted = table[-2, ADDRESS] != 0 or fading.rate != 0
    left = right + block_bytes if weighted else right
    right_low = left + block_bytes
    left_low = right_low + block_bytes if weighted else right_low
    for offset in range(0, row_bytes, VECTOR_BYTES):
        store(splat(0.0), zeros + offset)

    columns, out = (len(table) - 2, stop), (right, VECTOR_BYTES, strip_step)
    sums, plane_step = at(record.products, LOW, skipped, patch.left), at(record.products, LOW) - at(record.products)
    own_strips = patch.right == shared_width(record)
    band = Band(sums, 8 * record.width, plane_step, start, stop, patch.right - patch.left, own_strips)
    now = newest_time(table, rows, fading)
    sample_rows(table, rows, extended and fading.rate == 0, space.lines)
    pack(table, columns, (at(space.lines), 0, SAMPLE_ROWS), zeros, out)
    for j in range(0, stop, LANES):
        shifts, exponents = _choose_shift(right + j // LANES * strip_step, extended)
        store(shifts, shift + 8 * j)
        if j >= start and patch.left == 0:
            store(shifts, record.means, HIGH, skipped + j)
            store(exponents, record.exponents, skipped + j)
    if ones < stop:
        store(-1.0, shift + 8 * ones)  # turns the absent column's zeros into ones

    tiles_can_pack = (start == 0) & (order == 0) & (table[0, TYPE] == FLOAT64) & (not weighted) & (not extended)
    adjacent = smaller(smaller(table[0, ADJACENT], stop), band.width)
    left_to_tiles = smaller(adjacent // LANES, panel_strips(strip_step)) if tiles_can_pack else 0
    rest, rest_out = left_to_tiles * LANES, (right + left_to_tiles * strip_step, VECTOR_BYTES, strip_step)

    count, decay_sum, decay_squares = 0.0, 0.0, 0.0
    for done in range(0, length, block_length):
        depth = smaller(block_length, length - done)
        block = (order, first + done, depth)
        counts = (depth * 1.0, depth * 1.0, depth * 1.0)
        if weighted:
            counts = fill_weights(table, block, fading, now, weights)
        count, decay_sum, decay_squares = count + counts[0], decay_sum + counts[1], decay_squares + counts[2]
        if done > 0 and (extended or done % (block_length * _BLOCKS_PER_CARRY) == 0):
            carry_patch(record, patch)
        if in_place:
            square = square_column(record, record.p + 1)
            add_unpacked(record, table, first + done, depth, shift, weights if weighted else 0, right, square)
            continue

        pack(table[rest:], (columns[0] - rest, stop - rest), block, zeros if extended else shift + 8 * rest, rest_out)
        unpacked = Unpacked(left_to_tiles, table[0, ADDRESS] + (first + done) * table[0, STEP], table[0, STEP], shift)
        passes = 1
        if extended:
            blocks = (right, left, right_low, left_low)
            inexact = _split(blocks, strip_step, stop, depth, shift, weights if weighted else 0, reach)
            passes = 3 if inexact else 2 if weighted else 1
        elif weighted:
            for offset in range(start // LANES * strip_step, (stop + LANES - 1) // LANES * strip_step, strip_step):
                for r in range(depth):
                    place = offset + r * VECTOR_BYTES
                    store(load(right + place) * load_scalar(weights + 8 * r), left + place)

        upcoming = (order, first + done + depth, smaller(block_length, length - done - depth))
        line_count = list_lines(table, stop if stop < columns[0] else len(table), upcoming, space.lines)
        for step in range(passes):  # high by high, then the two products with a low part
            bounds = reach if extended and step == 0 else 0
            factors = Factors(
                left_low if step == 1 else left, right_low if step == 2 else right, strip_step, depth, bounds
            )
            add_products(band, factors, unpacked, at(space.lines), line_count if step == 0 else 1)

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
