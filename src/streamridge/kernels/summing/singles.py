"""Pack a block in float32, for precision="single". Each lane holds a column's values in two rows.

The tile so keeps its shape, and takes two rows at a step. Each column's own weighted sum and sum of squares are taken
here, in float64. The sums give the weight and the means, whose rounding a merge would multiply by the distance between
two batches. The squares show how much the tile rounded.
"""

from typing import Any

from llvmlite import ir

from streamridge.kernels.codegen.compiler import helper
from streamridge.kernels.codegen.emit import VECTOR, emitted, vector
from streamridge.kernels.codegen.pairs import add, load_pair, store_pair
from streamridge.kernels.codegen.simd import Number, load, load_scalar, multiply_add, splat, store
from streamridge.kernels.codegen.target import LANES, VECTOR_BYTES
from streamridge.kernels.columns import ADDRESS, ADJACENT, FLOAT32, STEP, TYPE, Integers
from streamridge.kernels.reading.pack import pack, row_at
from streamridge.kernels.record import Record
from streamridge.kernels.summing.blocks import Blocks
from streamridge.kernels.summing.triangle import Band, Patch

_SINGLES = ir.VectorType(ir.FloatType(), LANES)


@emitted(vector)
def _as_singles(first: Number, second: Number) -> Number:
    one, other = (row.new(row.builder.fptrunc(row.ir, _SINGLES)) for row in (first, second))
    paired = one.shuffle(other, [lane + start for lane in range(LANES) for start in (0, LANES)])
    return first.new(first.builder.bitcast(paired.ir, VECTOR))


@emitted(vector)
def _load_singles(address: Any) -> Number:
    return address.new(address.builder.fpext(address.read(_SINGLES).ir, VECTOR))


@helper
def _pair_strip(
    table: Integers, columns: tuple[int, int], rows: tuple[int, int, int], blocks: Blocks, place: int
) -> tuple[Number, Number]:
    """Shift, weigh, round and pair the first strip of some columns. Returns its weighted sums and squares."""
    (column, stop), (order, first, length), spare, weights = columns, rows, blocks.right_low, blocks.weights
    start, step, shift = table[column, ADDRESS], table[column, STEP], load(blocks.shift + 8 * column)
    in_place = table[column, TYPE] == FLOAT32 and table[column, ADJACENT] >= LANES and length % 2 == 0
    if not in_place:
        pack(table[column:], (stop - column, LANES), rows, blocks.shift + 8 * column, (spare, VECTOR_BYTES, 0))
        store(splat(0.0), spare + length * VECTOR_BYTES)  # pairs off an odd row
    sums, even_squares, odd_squares = splat(0.0), splat(0.0), splat(0.0)
    for r in range(0, length, 2):
        if in_place:
            even = _load_singles(start + row_at(order, first + r) * step) - shift
            odd = _load_singles(start + row_at(order, first + r + 1) * step) - shift
        else:
            even, odd = load(spare + r * VECTOR_BYTES), load(spare + (r + 1) * VECTOR_BYTES)
        offset, left_even, left_odd = place + r * (VECTOR_BYTES // 2), even, odd
        store(_as_singles(even, odd), blocks.right + offset)
        if weights != 0:
            left_even, left_odd = even * load_scalar(weights + 8 * r), odd * load_scalar(weights + 8 * r + 8)
            store(_as_singles(left_even, left_odd), blocks.left + offset)
        sums += left_even + left_odd
        even_squares = multiply_add(left_even, even, even_squares)
        odd_squares = multiply_add(left_odd, odd, odd_squares)
    return sums, even_squares + odd_squares


@helper
def pack_singles(
    table: Integers, rows: tuple[int, int, int], blocks: Blocks, strip_step: int, part: tuple[Record, Patch, Band]
) -> None:
    """Fill the right block, and with weights the left one too.

    The leftmost patch adds its rows' float64 sums to the record's `offset`, and their squares to its `noise`.
    """
    record, patch, band = part
    for column in range(0, band.stop, LANES):
        sums, squares = _pair_strip(table, (column, band.stop), rows, blocks, column // LANES * strip_step)
        if patch.left == 0 and column >= band.start:
            j = patch.top + column - band.start
            store_pair(add(load_pair(record.offset, j), (sums, splat(0.0))), record.offset, j)
            store(load(record.noise, j) + squares, record.noise, j)
