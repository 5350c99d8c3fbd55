"""Row weights: the caller's, times the decay since each row's time.

In a column table for learning, the last two columns are the weights and the times. Either may be absent: weights
are then 1, and a row's time is its place among the rows plus `fading.origin`.
"""

from typing import NamedTuple

from streamridge.kernels.codegen.compiler import brief_kernel, helper
from streamridge.kernels.codegen.simd import (
    at,
    decayed,
    greatest,
    if_below,
    lane_numbers,
    larger,
    least,
    load,
    load_first,
    load_scalar,
    multiply_add,
    smaller,
    splat,
    store,
    total,
)
from streamridge.kernels.codegen.target import LANES
from streamridge.kernels.columns import ADDRESS, STEP, Floats, Integers
from streamridge.kernels.reading.pack import row_at


class Fading(NamedTuple):
    rate: float
    """Half-lives per unit of time, or 0."""
    origin: float
    """The time of the first row, where rows have no times."""
    in_order: bool
    """Whether the rows' times never decrease."""


@helper
def as_contiguous(table: Integers, column: int, rows: tuple[int, int, int], out: int) -> int:
    """The address of a float64 column's values for these rows: where they already lie, or else `out`."""
    (order, first, length), start, step = rows, table[column, ADDRESS], table[column, STEP]
    if order == 0 and step == 8:
        return start + 8 * first
    for r in range(length):
        store(load_scalar(start + row_at(order, first + r) * step), out + 8 * r)
    return out


@helper
def newest_time(table: Integers, rows: tuple[int, int, int], fading: Fading) -> float:
    order, first, length = rows
    start, step = table[-1, ADDRESS], table[-1, STEP]
    if start == 0:
        return fading.origin + first + length - 1
    newest = load_scalar(start + row_at(order, first + length - 1) * step)
    if fading.in_order:
        return float(newest)
    in_vectors = 0 if order != 0 or step != 8 else length - length % LANES
    highest = splat(newest)
    for position in range(first, first + in_vectors, LANES):
        highest = larger(highest, load(start + 8 * position))
    for position in range(first + in_vectors, first + length):
        newest = larger(newest, load_scalar(start + row_at(order, position) * step))
    return float(larger(newest, greatest(highest)))


@helper
def fill_weights(
    table: Integers, rows: tuple[int, int, int], fading: Fading, now: float, out: int
) -> tuple[float, float, float]:
    """Write the weights of these rows at `out`, which has room for twice as many.

    Returns how many the caller did not weight zero, and over those the sums of the decay and of its square.
    """
    (_, first, length), rate, origin = rows, fading.rate, fading.origin
    given = as_contiguous(table, len(table) - 2, rows, out) if table[-2, ADDRESS] != 0 else 0
    has_times = table[-1, ADDRESS] != 0 and rate != 0
    times = as_contiguous(table, len(table) - 1, rows, out + 8 * length + 64) if has_times else 0
    count, decay_sum, decay_squares, lanes = splat(0.0), splat(0.0), splat(0.0), lane_numbers(0.0)
    for r in range(0, length, LANES):
        present = if_below(lanes, float(length - r), 1.0, 0.0)
        weights = load_first(length - r, given + 8 * r) if given != 0 else present
        decay = if_below(0.0, weights, 1.0, 0.0)
        count += decay
        if rate != 0:
            moments = load_first(length - r, times + 8 * r) if times != 0 else lanes + (origin + first + r)
            decay *= decayed(smaller((moments - now) * rate, 0.0))
        decay_sum, decay_squares = decay_sum + decay, multiply_add(decay, decay, decay_squares)
        store(weights * decay, out + 8 * r)
    return total(count), total(decay_sum), total(decay_squares)


@brief_kernel
def write_weights(
    table: Integers, order: int, length: int, fading: Fading, earliest: float, out: Floats
) -> tuple[float, float, float, float]:
    """`fill_weights` for a whole group, as of its newest time or else `earliest`. That comes first in the result."""
    now = larger(earliest, newest_time(table, (order, 0, length), fading))
    count, decay_sum, decay_squares = fill_weights(table, (order, 0, length), fading, now, at(out))
    return now, count, decay_sum, decay_squares


@brief_kernel
def survey(address: int, length: int) -> tuple[float, float, bool]:
    """The lowest and highest of some contiguous float64 values (NaN if one is not finite), and whether they rise."""
    first = load_scalar(address)
    lowest, highest, fall, spoiled = splat(first), splat(first), splat(0.0), splat(first * 0.0)
    lanes = lane_numbers(0.0)
    for i in range(1, length, LANES):
        values, previous = load_first(length - i, address + 8 * i), load_first(length - i, address + 8 * i - 8)
        fall = larger(fall, previous - values)
        spoiled = spoiled + values * 0.0
        values = if_below(lanes, float(length - i), values, first)
        lowest, highest = smaller(lowest, values), larger(highest, values)
    return least(lowest) + total(spoiled), greatest(highest) + total(spoiled), total(fall) == 0
