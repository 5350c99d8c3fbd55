"""A block of rows on its way to the tile: where it lies, what is subtracted from it, and how it is weighted."""

from typing import Any, NamedTuple

from streamridge.kernels.codegen.compiler import helper
from streamridge.kernels.codegen.emit import emitted, vector
from streamridge.kernels.codegen.pairs import exact_sum, scale
from streamridge.kernels.codegen.simd import (
    biased_exponent,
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
from streamridge.kernels.codegen.target import LANES, LINE_BYTES, VECTOR_BYTES
from streamridge.kernels.columns import ADDRESS, STEP, Floats, Integers
from streamridge.kernels.reading.pack import row_at
from streamridge.kernels.record import padded
from streamridge.kernels.summing.precision import EXTENDED, SINGLE

SAMPLE_ROWS = 8


class Blocks(NamedTuple):
    """The addresses of the parts of a thread's scratch space."""

    zeros: int
    shift: int
    reach: int
    """Each column's bound for the compensated tile."""
    weights: int
    """0 if the rows have none. Then each left block is the right one."""
    right: int
    left: int
    right_low: int
    left_low: int
    strip_step: int


def room_for_blocks(rows: int, columns: int) -> int:
    four_blocks_and_three_rows, weights_and_times = (4 * (rows + 1) + 3) * padded(columns), 2 * rows + 32
    return four_blocks_and_three_rows + weights_and_times


@helper
def lay_out(scratch: Floats, rows: int, columns: int, weighted: bool) -> Blocks:
    zeros, row_bytes = first_line(scratch), padded_bytes(columns)
    for offset in range(0, row_bytes, VECTOR_BYTES):
        store(splat(0.0), zeros + offset)
    strip_step, block_bytes = (rows + 1) * VECTOR_BYTES, (rows + 1) * row_bytes  # a spare row staggers the cache sets
    shift, reach, weights = zeros + row_bytes, zeros + 2 * row_bytes, zeros + 3 * row_bytes
    right, to_left = weights + 16 * rows + 2 * LINE_BYTES, block_bytes * weighted
    low = right + to_left + block_bytes
    return Blocks(zeros, shift, reach, weights * weighted, right, right + to_left, low, low + to_left, strip_step)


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


@emitted(vector)
def _median(a: Any, b: Any, c: Any) -> Any:
    return larger(smaller(a, b), smaller(larger(a, b), c))


@emitted(vector)
def _median_of_rows(sample: Any, first: Any) -> Any:
    return _median(*(load(sample + (first + r) * VECTOR_BYTES) for r in range(3)))


@helper
def choose_shift(sample: int, precision: int) -> tuple[Any, Any]:
    """From a strip of sampled rows: what to subtract from each column, and the typical exponent of its values.

    The shift is a median, so that constants and small integers are summed exactly. Single sums have no digit to spare,
    and take that of more rows. Extended sums have plenty, and are shifted only where the sample is far from zero.
    """
    median = _median_of_rows(sample, 0)
    if precision == SINGLE:
        median = _median(median, _median_of_rows(sample, 3), _median_of_rows(sample, SAMPLE_ROWS - 3))
    spread, exponents, nonzero = splat(0.0), splat(0.0), splat(0.0)
    for r in range(SAMPLE_ROWS):
        values = load(sample + r * VECTOR_BYTES)
        spread = larger(spread, magnitude(values - median))
        exponents, nonzero = exponents + biased_exponent(values), nonzero + if_below(0.0, magnitude(values), 1.0, 0.0)
    if precision == EXTENDED:
        median = if_below(spread * 4.0, magnitude(median), median, 0.0)
    return median, exponents / larger(nonzero, 1.0)


@helper
def weigh(blocks: Blocks, start: int, stop: int, length: int) -> None:
    """Fill some columns of the left block with the right one's, weighted."""
    for column in range(start, stop, LANES):
        for r in range(length):
            place = column // LANES * blocks.strip_step + r * VECTOR_BYTES
            store(load(blocks.right + place) * load_scalar(blocks.weights + 8 * r), blocks.left + place)


@helper
def split(blocks: Blocks, stop: int, length: int) -> bool:
    """Shift and weight an unshifted block without rounding, into high and low blocks. True if shifting needed the low.

    Also bounds each column's part in any partial sum, by Cauchy-Schwarz, for the compensated tile.
    """
    inexact = splat(0.0)
    for start in range(0, stop, LANES):
        offset, squares = start // LANES * blocks.strip_step, splat(0.0)
        negated = load(blocks.shift + 8 * start) * -1.0
        for r in range(length):
            place = offset + r * VECTOR_BYTES
            high, low = exact_sum(load(blocks.right + place), negated)
            store(high, blocks.right + place)
            store(low, blocks.right_low + place)
            inexact = inexact + magnitude(low)
            weighted = high
            if blocks.weights != 0:
                weighted, weighted_low = scale((high, low), load_scalar(blocks.weights + 8 * r))
                store(weighted, blocks.left + place)
                store(weighted_low, blocks.left_low + place)
            squares = multiply_add(weighted, high, squares)
        store(square_root(squares) * 2.0, blocks.reach + 8 * start)
    return bool(total(inexact) != 0)
