"""Pack a block in float32, for precision="single". Each lane holds a column's values in two rows.

The tile so keeps its shape, and takes two rows at a step. A column that is too large or too small for float32's
products is made NaN, so that its sums are not believed.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from streamridge.kernels.codegen.compiler import helper
from streamridge.kernels.codegen.emit import VECTOR, Value, Variable, emitted, loop, vector
from streamridge.kernels.codegen.simd import (
    Number,
    if_below,
    larger,
    load,
    load_scalar,
    magnitude,
    smaller,
    splat,
    store,
)
from streamridge.kernels.codegen.target import LANES, VECTOR_BYTES
from streamridge.kernels.columns import ADDRESS, ADJACENT, FLOAT32, STEP, TYPE, Integers
from streamridge.kernels.reading.pack import pack, row_at
from streamridge.kernels.summing.blocks import Blocks
from streamridge.kernels.tile import TWO_SINGLES_A_LANE, add_halves

_LARGEST = 2.0**40  # and its inverse: products and their sums then keep well within the range of float32
_SINGLES = ir.VectorType(ir.FloatType(), LANES)


def _paired(first: Value, second: Value) -> Value:
    return first.shuffle(second, [lane + start for lane in range(LANES) for start in (0, LANES)])


def _rounded(values: Value) -> Value:
    return values.new(values.builder.fptrunc(values.ir, _SINGLES))


@emitted(vector)
def _as_singles(first: Number, second: Number) -> Number:
    return first.new(first.builder.bitcast(_paired(_rounded(first), _rounded(second)).ir, VECTOR))


@emitted(vector)
def _pair_singles(start: Any, step: Any, rows: Any, shift: Number, out: Any) -> Number:
    """Shift and pair an even number of rows of adjacent float32 values. Returns about the largest in each column."""
    order, first, length = rows
    high = _rounded(shift)
    low = _rounded(shift - shift.new(shift.builder.fpext(high.ir, VECTOR)))  # float64 rows may have chosen the shift
    high, low = _paired(high, high), _paired(low, low)
    highest, lowest = (Variable(shift.new(ir.Constant(TWO_SINGLES_A_LANE, None))) for _ in range(2))
    with loop(length.new(length.builder.lshr(length.ir, length.ir.type(1)))) as pair:
        one, other = ((start + row_at(order, first + pair * 2 + half) * step).read(_SINGLES) for half in (0, 1))
        values = _paired(one, other) - high - low
        store(values, out + pair * VECTOR_BYTES)
        highest.set(larger(highest.get(), values))
        lowest.set(smaller(lowest.get(), values))
    return add_halves(highest.get() - lowest.get())


@helper
def _pair_doubles(strip: int, length: int, weights: int, out: int) -> Number:
    """Weigh, round and pair the rows of a packed strip. Returns the largest value in each column."""
    largest = splat(0.0)
    for r in range(0, length, 2):
        first, second = load(strip + r * VECTOR_BYTES), load(strip + (r + 1) * VECTOR_BYTES)
        if weights != 0:
            first, second = first * load_scalar(weights + 8 * r), second * load_scalar(weights + 8 * r + 8)
        if r + 1 == length:
            second = splat(0.0)
        largest = larger(largest, larger(magnitude(first), magnitude(second)))
        store(_as_singles(first, second), out + r * (VECTOR_BYTES // 2))
    return largest


@helper
def _spoil_beyond_range(largest: Number, out: int) -> None:
    is_too_small = if_below(0.0, largest, if_below(largest, 1 / _LARGEST, 1.0, 0.0), 0.0)
    faults = if_below(largest, _LARGEST, is_too_small, 1.0)
    store(if_below(0.0, faults, _as_singles(splat(np.nan), splat(np.nan)), load(out)), out)


@helper
def pack_singles(
    table: Integers, columns: tuple[int, int], rows: tuple[int, int, int], blocks: Blocks, strip_step: int
) -> None:
    """Fill the right block, and with weights the left one too. `columns` are the (start, stop) of that."""
    (start, stop), length, spare = columns, rows[2], blocks.right_low
    for column in range(0, stop, LANES):
        place, shift = column // LANES * strip_step, blocks.shift + 8 * column
        right, left = blocks.right + place, blocks.left + place
        are_singles = table[column, TYPE] == FLOAT32 and table[column, ADJACENT] >= LANES
        if are_singles and blocks.weights == 0 and length % 2 == 0:
            largest = _pair_singles(table[column, ADDRESS], table[column, STEP], rows, load(shift), right)
        else:
            pack(table[column:], (stop - column, LANES), rows, shift, (spare, VECTOR_BYTES, 0))
            largest = _pair_doubles(spare, length, 0, right)
            if blocks.weights != 0 and column >= start:
                _spoil_beyond_range(_pair_doubles(spare, length, blocks.weights, left), left)
        _spoil_beyond_range(largest, right)
