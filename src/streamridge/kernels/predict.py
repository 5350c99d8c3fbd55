"""The prediction kernel: level + (x - centre) . coefficients, by the same packing and tile as learning.

Predicting about the centre of the data keeps the digits that a large intercept would cancel.
A model's plan is one flat array: the centre, the level of each target there, and the coefficients in strips.
"""

from typing import Any

import numpy as np

from streamridge.kernels.columns import AS_ROW, Floats, Integers, count_invalid, describe, layout
from streamridge.kernels.compiler import LANES, VECTOR_BYTES, brief_kernel, helper, kernel
from streamridge.kernels.pack import list_lines, pack, row_at
from streamridge.kernels.record import padded
from streamridge.kernels.simd import at, claim, load, load_scalar, smaller, splat, store, store_first, total
from streamridge.kernels.tile import AHEAD_SHIFT, VECTORS, tile

FIRST, STOP, PLAN = range(3)


def make_plan(centre: Floats, level: Floats, coef: Floats) -> Floats:
    """Lay out a model whose coefficients are (k, p)."""
    (k, p), strips_start = coef.shape, padded(len(centre)) + padded(len(level))
    plan = np.zeros(strips_start + p * padded(k))
    plan[:p], plan[padded(p) : padded(p) + k] = centre, level
    strips = plan[strips_start:].reshape(-1, p, LANES)
    for first in range(0, k, LANES):
        strips[first // LANES, :, : k - first] = coef[first : first + LANES].T
    return plan


def workspace(p: int, k: int, most_rows: int) -> tuple[int, Floats, Integers]:
    """One thread's block length, scratch space and list of lines."""
    row_size = padded(p) + 8 + padded(k)
    rows = min(most_rows, max(8, min(128, 3072 // row_size // 8 * 8)))
    return rows, np.empty((rows + 1) * row_size + 8), np.empty(rows * (p // 8 + 2) + 8, np.int64)


@helper
def _predict_block(table: Integers, k: int, plan: int, rows: Any, scratch: int, ahead: tuple[int, int]) -> None:
    """Leave the rows' predictions at `scratch`, each row padded to whole lines."""
    p, length, (lines, line_count) = len(table), rows[2], ahead
    level, out_step = plan + (p + 7) // 8 * 64, (k + 7) // 8 * 64
    row_step = (p + 7) // 8 * 64 | 64  # an odd number of lines keeps rows out of the same cache sets
    block, strips = scratch + (length + 1) * out_step, (k + LANES - 1) // LANES
    pack(table, (p, p), rows, plan, (block, row_step, VECTOR_BYTES))
    if length % 2:  # tiles have an even height
        for j in range(0, p, LANES):
            store(splat(0.0), block + length * row_step + 8 * j)
    for r in range(length + length % 2):
        for j in range(strips):
            store(load(level + j * VECTOR_BYTES), scratch + r * out_step + j * VECTOR_BYTES)
    position, advance = 0, 0
    if line_count > 1:
        advance = ((line_count - 1) << AHEAD_SHIFT) // (-(-length // LANES) * -(-strips // VECTORS) * p)
    for j in range(0, strips, VECTORS):
        right = (level + out_step + j * p * VECTOR_BYTES, p * VECTOR_BYTES)
        for r in range(0, length, LANES):
            shape = (smaller(LANES, (length - r + 1) // 2 * 2), smaller(VECTORS, strips - j), p)
            out = (scratch + r * out_step + j * VECTOR_BYTES, out_step)
            tile(shape, out, (block + r * row_step, row_step, 8), right, (lines, position, advance))
            position += advance * p


@kernel
def predict_dense(
    counter: Integers,
    tasks: Integers,
    out: Floats,
    table: Integers,
    order: int,
    plans: Floats,
    block_length: int,
    scratch: Floats,
    lines: Integers,
) -> bool:
    """Claim tasks until none is left. False if some prediction is out of range or not a number."""
    k, invalid, results = out.shape[1], splat(0.0), (at(scratch) + 63) // 64 * 64
    while True:
        index = claim(counter)
        if index >= len(tasks):
            return bool(total(invalid) == 0)
        stop, plan = tasks[index, STOP], at(plans, tasks[index, PLAN])
        for start in range(tasks[index, FIRST], stop, block_length):
            length = smaller(block_length, stop - start)
            count = list_lines(
                table, len(table), (order, start + length, smaller(length, stop - start - length)), lines
            )
            _predict_block(table, k, plan, (order, start, length), results, (at(lines), count))
            for r in range(length):
                source, target = results + r * ((k + 7) // 8 * 64), at(out, row_at(order, start + r))
                if k == 1:
                    store(load_scalar(source), target)
                for j in range(0, k, LANES):
                    values = load(source + 8 * j)
                    invalid = count_invalid(invalid, values)
                    if k > 1:
                        store_first(k - j, values, target + 8 * j)


@brief_kernel
def predict_row(table: Integers, plan: int, scratch: int, x_id: int) -> float:
    """One target's prediction for a 1-D ndarray; NaN if that is invalid or misshapen.

    Holding the GIL is what lets threads share the table and the scratch space.
    """
    dimensions, p, _ = layout(x_id)
    if dimensions != 1 or p != len(table):
        return np.nan
    describe(table, 0, p, x_id, AS_ROW)
    _predict_block(table, 1, plan, (0, 0, 1), scratch, (at(table), 1))
    prediction = load_scalar(scratch)
    return float(prediction) if count_invalid(0.0, prediction) == 0 else np.nan
