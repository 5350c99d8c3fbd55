"""Sum the cross-products of dense rows, reading each row once.

A task covers some rows and a band of the output. Block by block, it packs Z = [columns - shift, 1] into
strips, and tiles the lower triangle of Z' W Z. Each output cell is summed in an order that the band does not
affect, so bands can follow the number of threads without changing a bit.
"""

from typing import Any

import numpy as np

from streamridge.kernels.columns import ADDRESS, STEP, Floats, Integers
from streamridge.kernels.compiler import LANES, LINE_BYTES, VECTOR_BYTES, helper, kernel
from streamridge.kernels.pack import list_lines, pack, row_at
from streamridge.kernels.pairs import HIGH, LOW, exact_sum, scale
from streamridge.kernels.record import (
    EXTENDED_ROUNDOFF,
    EXTRA_ROWS,
    FACTS,
    NEWEST,
    PLAIN_ROUNDOFF,
    ROUNDOFF,
    ROWS,
    SHIFT,
    SQUARED_WEIGHT,
    carry,
    padded,
)
from streamridge.kernels.simd import (
    at,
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
from streamridge.kernels.triangle import add_products
from streamridge.kernels.weights import Clock, fill_weights, newest_time

TASK_FIELDS = 6
FIRST, STOP, RECORD, EXTENDED, BAND_START, BAND_STOP = range(TASK_FIELDS)

SAMPLE_ROWS = 8
_BLOCKS_PER_CARRY = 32


def workspace(m: int) -> tuple[int, Floats, Integers]:
    """One thread's block length, scratch space and list of lines. Pages that it never touches cost nothing.

    Long blocks read each column of a frame in long runs, and visit a large output less often. In between, a
    shorter one stays in the second-level cache.
    """
    rows = 128 if 128 <= m < 1536 else 256
    four_blocks_and_three_rows, weights_and_times = (4 * (rows + 1) + 3) * padded(m + 1), 2 * rows + 32
    return rows, np.empty(four_blocks_and_three_rows + weights_and_times), np.empty(rows * (m // 8 + 4), np.int64)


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
def _choose_shift(block: int, strip_step: int, stop: int, extended: bool, shift: int) -> None:
    """Shift by the median of three sampled values, so that constants and small integers are summed exactly.

    Extended sums have digits to spare, and are shifted only where the sample is far from zero.
    """
    for start in range(0, stop, LANES):
        strip = block + start // LANES * strip_step
        a, b, c = load(strip), load(strip + VECTOR_BYTES), load(strip + 2 * VECTOR_BYTES)
        median = larger(smaller(a, b), smaller(larger(a, b), c))
        if extended:
            spread = splat(0.0)
            for r in range(SAMPLE_ROWS):
                spread = larger(spread, magnitude(load(strip + r * VECTOR_BYTES) - median))
            median = if_below(spread * 4.0, magnitude(median), median, 0.0)
        store(median, shift + 8 * start)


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
def close_sums(record: Floats, shift: int, totals: tuple[float, float, float], extended: bool) -> None:
    """Note beside the sums what `centre` needs to know of them."""
    for j in range(record.shape[1] - EXTRA_ROWS):
        record[HIGH, SHIFT, j] = load_scalar(shift + 8 * j)
    record[HIGH, FACTS, ROWS], record[HIGH, FACTS, SQUARED_WEIGHT], record[HIGH, FACTS, NEWEST] = totals
    record[HIGH, FACTS, ROUNDOFF] = EXTENDED_ROUNDOFF if extended else PLAIN_ROUNDOFF


@kernel
def sum_dense(
    counter: Integers,
    tasks: Integers,
    records: Floats,
    table: Integers,
    order: int,
    clock: Clock,
    p: int,
    block_length: int,
    scratch: Floats,
    lines: Integers,
) -> None:
    """Claim tasks until none is left, and add each one's shifted sums to its record."""
    m = records.shape[2] - EXTRA_ROWS
    row_bytes = padded_bytes(m + 1)
    strip_step = (block_length + 1) * VECTOR_BYTES  # the spare row keeps strips out of the same cache sets
    block_bytes = (block_length + 1) * row_bytes
    zeros = first_line(scratch)
    shift, reach, weights = zeros + row_bytes, zeros + 2 * row_bytes, zeros + 3 * row_bytes
    right = weights + 16 * block_length + 2 * LINE_BYTES
    weighted = table[m, ADDRESS] != 0 or clock[0] != 0
    left = right + block_bytes if weighted else right
    right_low = left + block_bytes
    left_low = right_low + block_bytes if weighted else right_low
    for offset in range(0, row_bytes, VECTOR_BYTES):
        store(splat(0.0), zeros + offset)

    while True:
        index = claim(counter)
        if index >= len(tasks):
            return
        first, stop, extended = tasks[index, FIRST], tasks[index, STOP], tasks[index, EXTENDED] != 0
        band, record = (tasks[index, BAND_START], tasks[index, BAND_STOP], p, m), records[tasks[index, RECORD]]
        columns, out = (m, band[1]), (right, VECTOR_BYTES, strip_step)
        sums = (at(record, LOW), record.strides[1], record.strides[0])
        now = newest_time(table, (order, first, stop - first), clock)
        sample_rows(table, (order, first, stop - first), extended and clock[0] == 0, lines)
        pack(table, columns, (at(lines), 0, SAMPLE_ROWS), zeros, out)
        _choose_shift(right, strip_step, band[1], extended, shift)
        store(-1.0, shift + 8 * m)  # turns the zeros past the table's last column into ones

        counted, squared = 0.0, 0.0
        for start in range(first, stop, block_length):
            length = smaller(block_length, stop - start)
            rows = (order, start, length)
            pack(table, columns, rows, zeros if extended else shift, out)
            count, squares = fill_weights(table, rows, clock, now, weights) if weighted else (length, length)
            counted, squared = counted + count, squared + squares
            passes = 1
            if extended:
                blocks = (right, left, right_low, left_low)
                inexact = _split(blocks, strip_step, band[1], length, shift, weights if weighted else 0, reach)
                passes = 3 if inexact else 2 if weighted else 1
            elif weighted:
                for offset in range(0, (band[1] + LANES - 1) // LANES * strip_step, strip_step):
                    for r in range(length):
                        place = offset + r * VECTOR_BYTES
                        store(load(right + place) * load_scalar(weights + 8 * r), left + place)

            upcoming = (order, start + length, smaller(block_length, stop - start - length))
            line_count = list_lines(table, band[1] if band[1] <= m else m + 2, upcoming, lines)
            for step in range(passes):  # high by high, then the two products with a low part
                factors = (left_low if step == 1 else left, right_low if step == 2 else right)
                ahead = (at(lines), line_count if step == 0 else 1)
                add_products(sums, band, factors, strip_step, length, reach if extended and step == 0 else 0, ahead)
            if (start - first) // block_length % _BLOCKS_PER_CARRY == _BLOCKS_PER_CARRY - 1:
                for i in range(band[0], band[1]):
                    carry(record, i)

        if band[1] > m:
            close_sums(record, shift, (counted, squared, now), extended)
