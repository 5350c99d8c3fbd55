"""Prediction, whichever solver ran: level + (x - centre) . coefficients.

Predicting about the centre of the data keeps the digits that a large intercept would cancel. A model's plan is
one flat array of padded parts: the centre, zeros, the level of each target there, and the coefficients. One target
takes a dot product per row. The coefficients of several lie in strips, so that the tile can sum them for many rows
at once, in the very order in which `predict_row` does for one.
"""

from typing import Any

import numpy as np
from numba import types

from streamridge.kernels.codegen.compiler import PythonObject, direct_kernel, helper, kernel
from streamridge.kernels.codegen.emit import I64, emitted
from streamridge.kernels.codegen.simd import (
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
from streamridge.kernels.codegen.target import LANES, LINE_BYTES, VECTOR_BYTES
from streamridge.kernels.columns import (
    ADDRESS,
    ADJACENT,
    FLOAT64,
    STEP,
    TYPE,
    Floats,
    Integers,
    invalid_lanes,
)
from streamridge.kernels.reading.objects import read_rows
from streamridge.kernels.reading.pack import list_lines, pack, row_at
from streamridge.kernels.record import padded
from streamridge.kernels.tile import AHEAD_SHIFT, VECTORS, tile, vectors_for

FIRST, STOP, PLAN = range(3)
_AHEAD_BYTES = 4096  # the hardware's own prefetching stops at each page

STAMP = np.dtype([("version", np.int64), ("state", np.int64)])
"""The version of a key's account from which its plan was made, and whether that was SOLVED."""
SOLVED, DEFERRED, NO_DATA, FAILED = range(4)

ALL_VALID, SOME_INVALID, UNREAD = range(3)


def plan_length(p: int, k: int) -> int:
    return 2 * padded(p) + padded(k) + (padded(p) if k == 1 else p * padded(k))


def _strips(plans: Floats, p: int, k: int) -> Floats:
    """A view of the coefficients of some plans, as (plans, strips, p, targets in a strip)."""
    coef = plans[:, 2 * padded(p) + padded(k) :]
    return coef[:, None, :p, None] if k == 1 else coef.reshape(len(plans), padded(k) // LANES, p, LANES)


def make_plans(centres: Floats, levels: Floats, coefs: Floats) -> Floats:
    """Lay out some models, whose coefficients are (models, k, p)."""
    count, k, p = coefs.shape
    plans = np.zeros((count, plan_length(p, k)))
    plans[:, :p], plans[:, 2 * padded(p) : 2 * padded(p) + k] = centres, levels
    strips = _strips(plans, p, k)
    for lane in range(min(k, LANES)):
        in_lane = coefs[:, lane::LANES]
        strips[:, : in_lane.shape[1], :, lane] = in_lane
    return plans


def read_plans(plans: Floats, p: int, k: int) -> tuple[Floats, Floats, Floats]:
    """What `make_plans` was given."""
    strips = _strips(plans, p, k)
    coefs = strips.swapaxes(2, 3).reshape(len(plans), strips.shape[1] * strips.shape[3], p)[:, :k]
    return plans[:, :p], plans[:, 2 * padded(p) : 2 * padded(p) + k], coefs


@emitted(types.UniTuple(types.int64, 3))
def parts_of(plan: Any, p: Any, k: Any) -> Any:
    """The addresses of a plan's zeros, levels and coefficients."""
    level = plan + padded_bytes(p) * 2
    return plan + padded_bytes(p), level, level + padded_bytes(k)


@helper
def coef_address(plan: int, p: int, k: int, target: int, j: int) -> int:
    return int(parts_of(plan, p, k)[2] + 8 * (j if k == 1 else (target // LANES * p + j) * LANES + target % LANES))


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
def predict_row(x: int, p: int, k: int, plan: int, out: int) -> int:
    """Write the predictions for a row of float64 values. Returns 0 unless one is out of range or not a number."""
    if k == 1:
        prediction = _dot_row(x, p, plan)
        store(prediction, out)
        return int(invalid_lanes(prediction))
    invalid = 0
    for target in range(0, k, LANES):
        sums, strip = load(parts_of(plan, p, k)[1] + 8 * target), coef_address(plan, p, k, target, 0)
        products = splat(0.0)
        for j in range(p):
            centred = load_scalar(x + 8 * j) - load_scalar(plan + 8 * j)
            products = multiply_add(load(strip + j * VECTOR_BYTES), centred, products)
        store_first(k - target, sums + products, out + 8 * target)
        invalid |= invalid_lanes(sums + products)
    return invalid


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
def predict_by_rows(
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
    invalid, block = 0, first_line(scratch)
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
                invalid |= predict_row(x + r * step, len(table), out.shape[1], plan, at(out, row_at(order, start + r)))


@direct_kernel
def predict_objects(
    reader: int, one_row: bool, X: PythonObject, numbers: Integers, plans: Floats, rows: Floats, out: Floats
) -> tuple[int, float]:
    """Read plain objects into `rows`, unless the reader's address is 0, and predict each by the plan of its number.

    One number serves for all. Returns the outcome and the first prediction. A row that is invalid is predicted as NaN.
    """
    (n, p), k, outcome = rows.shape, out.shape[1], ALL_VALID
    if reader != 0 and not read_rows(reader, at(X), one_row, n, (at(rows), 8 * p, 8)):
        return UNREAD, 0.0
    for r in range(n):
        invalid = 0
        for j in range(0, p, LANES):
            invalid |= invalid_lanes(load_first(p - j, rows, r, j))
        predict_row(at(rows, r), p, k, at(plans, numbers[r if len(numbers) > 1 else 0]), at(out, r))
        if invalid:
            outcome = SOME_INVALID
            for target in range(k):
                out[r, target] = np.nan
    return outcome, out[0, 0]


@kernel
def predict_by_tiles(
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
    """Like `predict_by_rows`, for more targets than fill a vector."""
    p, k, invalid = len(table), out.shape[1], 0
    strips, row_step, result_step = (k + LANES - 1) // LANES, _row_bytes(p), padded_bytes(k)
    results = first_line(scratch)
    block = results + LANES * result_step
    while True:
        index = claim(counter)
        if index >= len(tasks):
            return invalid == 0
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
                        invalid |= invalid_lanes(values)
                        store_first(k - j, values, target + 8 * j)
