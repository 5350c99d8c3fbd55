"""Solve L' L x = b for many right-hand sides. A group of them lies side by side, as the tile's right strips.

Unknowns are found `LANES` at a time, which is a turn. A panel of turns is finished and then taken off all the later
ones, for several groups together, so that L is fetched from memory once for all of them.
"""

from functools import partial
from typing import Any

from numba import types

from streamridge.kernels.codegen.compiler import helper, kernel
from streamridge.kernels.codegen.emit import emitted
from streamridge.kernels.codegen.simd import (
    at,
    claim,
    load,
    load_scalar,
    multiply_add,
    smaller,
    splat,
    store,
    transposed,
)
from streamridge.kernels.codegen.target import LANES, VECTOR_BYTES
from streamridge.kernels.columns import Floats, Integers, aligned_zeros
from streamridge.kernels.record import padded
from streamridge.kernels.solving.triangles import substitute
from streamridge.kernels.threads import run_tasks
from streamridge.kernels.tile import VECTORS, Left, Out, Right, full_tile

_GROUP = VECTORS * LANES
_MOST_GROUPS = 8
_PANEL_TURNS = 192 // LANES
_WORK_PER_THREAD = 1 << 20
_LEAST_TILED_WORK = 1 << 22  # less is not worth compiling the tile for


def solutions(factor: Floats, rhs: Floats, threads: int) -> Floats:
    """For right-hand sides of shape (p, any)."""
    p, count = rhs.shape
    rows = aligned_zeros(padded(count), len(factor))
    rows[:count, :p] = rhs.T
    work, groups = count * len(factor) ** 2, -(-count // _GROUP)
    tasks = -(-groups // (_MOST_GROUPS * threads)) * threads

    def in_groups(counter: Integers) -> None:
        strips = aligned_zeros(-(-groups // tasks), VECTORS, len(factor) + 1, LANES)  # odd, to spread over the cache
        _substitute_groups(factor, rows, strips, aligned_zeros(LANES, VECTORS, LANES), counter)

    is_worth_tiling = count >= _GROUP // 2 and work >= _LEAST_TILED_WORK
    one_by_one = partial(_substitute_rows, factor, rows[:count])
    run_tasks(in_groups if is_worth_tiling else one_by_one, work // _WORK_PER_THREAD, threads)
    return rows[:count, :p].T


@kernel
def _substitute_rows(factor: Floats, rows: Floats, counter: Integers) -> None:
    while True:
        row = claim(counter)
        if row >= len(rows):
            return
        substitute(factor, rows[row])


@helper
def _subtract_known(left: Left, first: int, depth: int, top: int, strips: Floats, products: Floats) -> None:
    """Take `depth` unknowns that have been found, from the `first` on, off those from `top` on."""
    for place in range(0, LANES * VECTORS * VECTOR_BYTES, VECTOR_BYTES):
        store(splat(0.0), at(products) + place)
    full_tile(depth, Out(at(products), products.strides[0]), left, Right(at(strips, 0, first), strips.strides[0]))
    for i in range(LANES):
        for strip in range(VECTORS):
            store(load(strips, strip, top + i) - load(products, i, strip), strips, strip, top + i)


@helper
def _solve_corner(corner: Left, upwards: bool, top: int, strips: Floats) -> None:
    for turn in range(LANES):
        i = LANES - 1 - turn if upwards else turn
        first_known = i + 1 if upwards else 0
        row = corner.address + i * corner.height_step
        for strip in range(VECTORS):
            rest = load(strips, strip, top + i)
            for j in range(first_known, first_known + turn):
                rest = multiply_add(load(strips, strip, top + j), -load_scalar(row + j * corner.depth_step), rest)
            store(rest / load_scalar(row + i * corner.depth_step), strips, strip, top + i)


@helper
def _solve_triangle(factor: Floats, upwards: bool, strips: Floats, groups: int, products: Floats) -> None:
    """With L' each unknown follows from those below it, and with L from those above."""
    turns = len(factor) // LANES
    across, along = (8, factor.strides[0]) if upwards else (factor.strides[0], 8)
    for start in range(0, turns, _PANEL_TURNS):
        for turn in range(start, turns):
            stop = smaller(turn, start + _PANEL_TURNS)
            if upwards:
                top, first = (turns - 1 - turn) * LANES, (turns - stop) * LANES
            else:
                top, first = turn * LANES, start * LANES
            left = Left(at(factor) + top * across + first * along, across, along)
            for group in range(groups):
                _subtract_known(left, first, (stop - start) * LANES, top, strips[group], products)
                if turn < start + _PANEL_TURNS:
                    _solve_corner(Left(at(factor, top, top), across, along), upwards, top, strips[group])


@emitted(types.void)
def _transpose_square(source: Any, source_step: Any, target: Any, target_step: Any) -> None:
    for i, values in enumerate(transposed([load(source + source_step * i) for i in range(LANES)])):
        store(values, target + target_step * i)


@kernel
def _substitute_groups(factor: Floats, rows: Floats, strips: Floats, products: Floats, counter: Integers) -> None:
    at_once = len(strips) * _GROUP
    while True:
        first = smaller(claim(counter), len(rows)) * at_once
        if first >= len(rows):
            return
        count = smaller(at_once, len(rows) - first)
        for row in range(0, count, LANES):
            strip = strips[row // _GROUP, row % _GROUP // LANES]
            for j in range(0, len(factor), LANES):
                _transpose_square(at(rows, first + row, j), rows.strides[0], at(strip, j), VECTOR_BYTES)
        for upwards in (True, False):
            _solve_triangle(factor, upwards, strips, -(-count // _GROUP), products)
        for row in range(0, count, LANES):
            strip = strips[row // _GROUP, row % _GROUP // LANES]
            for j in range(0, len(factor), LANES):
                _transpose_square(at(strip, j), VECTOR_BYTES, at(rows, first + row, j), rows.strides[0])
