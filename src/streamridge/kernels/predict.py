"""Prediction, whichever solver ran: level + (x - centre) . coefficients.

Predicting about the centre of the data keeps the digits that a large intercept would cancel. A model's plan is
one flat array of padded parts: the centre, zeros, the level of each target there, and the coefficients. One target
takes a dot product per row; several take the tile, and their coefficients lie in its strips.
"""

from typing import Any

import numpy as np
from numba import types

from streamridge.kernels.columns import (
    ADDRESS,
    ADJACENT,
    AS_ROW,
    FLOAT64,
    STEP,
    TYPE,
    Floats,
    Integers,
    count_invalid,
    describe,
    layout,
)
from streamridge.kernels.compiler import LANES, LINE_BYTES, VECTOR_BYTES, brief_kernel, helper, kernel
from streamridge.kernels.emit import I64, emitted
from streamridge.kernels.pack import list_lines, pack, row_at
from streamridge.kernels.record import padded
from streamridge.kernels.simd import (
    at,
    claim,
    first_line,
    load,
    load_first,
    load_scalar,
    multiply_add,
    padded_bytes,
    prefetch,
    smaller,
    splat,
    store,
    store_first,
    total,
)
from streamridge.kernels.tile import AHEAD_SHIFT, VECTORS, tile, vectors_for

FIRST, STOP, PLAN = range(3)
_AHEAD_BYTES = 4096  # the hardware's own prefetching stops at each page


def make_plan(centre: Floats, level: Floats, coef: Floats) -> Floats:
    """Lay out a model whose coefficients are (k, p)."""
    k, p = coef.shape
    level_start = 2 * padded(p)
    coef_start = level_start + padded(k)
    plan = np.zeros(coef_start + (padded(p) if k == 1 else p * padded(k)))
    plan[:p], plan[level_start : level_start + k] = centre, level
    if k == 1:
        plan[coef_start : coef_start + p] = coef[0]
        return plan
    strips = plan[coef_start:].reshape(-1, p, LANES)
    for first in range(0, k, LANES):
        strips[first // LANES, :, : k - first] = coef[first : first + LANES].T
    return plan


@emitted(types.UniTuple(types.int64, 3))
def parts_of(plan: Any, p: Any, k: Any) -> Any:
    """The addresses of a plan's zeros, levels and coefficients."""
    level = plan + padded_bytes(p) * 2
    return plan + padded_bytes(p), level, level + padded_bytes(k)


def workspace(p: int, k: int, most_rows: int) -> tuple[int, Floats, Integers]:
    """One thread's block length, scratch space and list of lines."""
    rows = min(most_rows, 64 if p < 512 else 16)
    return (
        rows,
        np.empty((rows + 1) * (padded(p) + 8) + LANES * padded(k) + 8),
        np.empty(rows * (p // 8 + 2) + 8, np.int64),
    )


@emitted(types.int64)
def _row_bytes(p: Any) -> Any:
    """An odd number of lines, which keeps packed rows out of the same cache sets."""
    return p.new(p.builder.or_(padded_bytes(p).ir, I64(LINE_BYTES)))


@helper
def _dot_row(x: int, p: int, plan: int) -> float:
    _, level, coef = parts_of(plan, p, 1)
    products, whole = splat(0.0), p // LANES * VECTOR_BYTES
    for j in range(0, whole, VECTOR_BYTES):
        prefetch(x + j + _AHEAD_BYTES)
        products = multiply_add(load(x + j) - load(plan + j), load(coef + j), products)
    if p % LANES:
        prefetch(x + whole + _AHEAD_BYTES)
        products = multiply_add(load_first(p % LANES, x + whole) - load(plan + whole), load(coef + whole), products)
    return float(load_scalar(level) + total(products))


@helper
def _plain_rows(table: Integers, rows: Any, plan: int, block: int) -> tuple[int, int]:
    """The address and step of these rows as contiguous float64: where they lie, or else packed into `block`."""
    (order, first, _), p = rows, len(table)
    if _lie_plain(table, order):
        return table[0, ADDRESS] + first * table[0, STEP], table[0, STEP]
    pack(table, (p, p), rows, parts_of(plan, p, 1)[0], (block, _row_bytes(p), VECTOR_BYTES))
    return block, _row_bytes(p)


@helper
def _lie_plain(table: Integers, order: int) -> bool:
    return bool(order == 0 and table[0, TYPE] == FLOAT64 and table[0, ADJACENT] == len(table))


@kernel
def predict_target(
    counter: Integers,
    tasks: Integers,
    out: Floats,
    table: Integers,
    order: int,
    plans: Floats,
    block_length: int,
    scratch: Floats,
    _lines: Integers,
) -> bool:
    """Claim tasks until none is left. False if some prediction is out of range or not a number."""
    invalid, block = 0.0, first_line(scratch)
    while True:
        index = claim(counter)
        if index >= len(tasks):
            return invalid == 0
        first, stop, plan = tasks[index, FIRST], tasks[index, STOP], at(plans, tasks[index, PLAN])
        at_once = stop - first if _lie_plain(table, order) else block_length
        for start in range(first, stop, at_once):
            length = smaller(at_once, stop - start)
            x, step = _plain_rows(table, (order, start, length), plan, block)
            for r in range(length):
                prediction = _dot_row(x + r * step, len(table), plan)
                store(prediction, out, row_at(order, start + r))
                invalid = count_invalid(invalid, prediction)


@brief_kernel
def predict_row(table: Integers, plan: int, scratch: int, x_id: int) -> float:
    """One target's prediction for a 1-D ndarray; NaN if that is invalid or misshapen.

    Holding the GIL is what lets threads share the table and the scratch space.
    """
    dimensions, p, _ = layout(x_id)
    if dimensions != 1 or p != len(table):
        return np.nan
    describe(table, 0, p, x_id, AS_ROW)
    prediction = _dot_row(_plain_rows(table, (0, 0, 1), plan, scratch)[0], p, plan)
    return prediction if count_invalid(0.0, prediction) == 0 else np.nan


@kernel
def predict_targets(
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
    """Like `predict_target`, for several."""
    p, k, invalid = len(table), out.shape[1], splat(0.0)
    strips, row_step, result_step = (k + LANES - 1) // LANES, _row_bytes(p), padded_bytes(k)
    results = first_line(scratch)
    block = results + LANES * result_step
    while True:
        index = claim(counter)
        if index >= len(tasks):
            return bool(total(invalid) == 0)
        stop, plan = tasks[index, STOP], at(plans, tasks[index, PLAN])
        _, level, coef = parts_of(plan, p, k)
        for start in range(tasks[index, FIRST], stop, block_length):
            length = smaller(block_length, stop - start)
            pack(table, (p, p), (order, start, length), plan, (block, row_step, VECTOR_BYTES))
            for j in range(0, p * (length % 2), LANES):  # tiles have an even height
                store(splat(0.0), block + length * row_step + 8 * j)
            line_count = list_lines(table, p, (order, start + length, smaller(length, stop - start - length)), lines)
            position, advance = (
                0,
                ((line_count - 1) << AHEAD_SHIFT) // (-(-length // LANES) * -(-strips // VECTORS) * p),
            )
            for top in range(0, length, LANES):
                height = smaller(LANES, (length - top + 1) // 2 * 2)
                for r in range(height):
                    for j in range(0, result_step, VECTOR_BYTES):
                        store(load(level + j), results + r * result_step + j)
                j = 0
                while j < strips:
                    vectors = vectors_for(strips - j)
                    left, right = (block + top * row_step, row_step, 8), (coef + j * p * VECTOR_BYTES, p * VECTOR_BYTES)
                    corner = (results + j * VECTOR_BYTES, result_step)
                    tile((height, vectors, p), corner, left, right, (at(lines), position, advance))
                    position, j = position + advance * p, j + vectors
                for r in range(smaller(height, length - top)):
                    target = at(out, row_at(order, start + top + r))
                    for j in range(0, k, LANES):
                        values = load(results + r * result_step + 8 * j)
                        invalid = count_invalid(invalid, values)
                        store_first(k - j, values, target + 8 * j)
