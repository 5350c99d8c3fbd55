"""Solve L' L x = b for many right-hand sides. A group of them lies side by side, as the tile's right strips."""

from functools import partial

from streamridge.kernels.codegen.compiler import LANES, VECTOR_BYTES, helper, kernel
from streamridge.kernels.codegen.simd import at, claim, load, load_scalar, multiply_add, smaller, splat, store
from streamridge.kernels.columns import Floats, Integers, aligned_zeros
from streamridge.kernels.solving.cholesky import substitute_rows
from streamridge.kernels.threads import run_tasks
from streamridge.kernels.tile import VECTORS, Left, Out, Right, full_tile

_GROUP = VECTORS * LANES
_WORK_PER_THREAD = 1 << 20
_LEAST_TILED_WORK = 1 << 22  # less is not worth compiling the tile for


def solve_rows(factor: Floats, p: int, rows: Floats, threads: int) -> None:
    """Replace each padded row by its solution."""
    work = len(rows) * p * p

    def in_groups(counter: Integers) -> None:
        strips, known = aligned_zeros(VECTORS, len(factor), LANES), aligned_zeros(LANES, VECTORS, LANES)
        _substitute_groups(factor, p, rows, strips, known, counter)

    is_worth_tiling = len(rows) >= _GROUP // 2 and work >= _LEAST_TILED_WORK
    run_tasks(
        in_groups if is_worth_tiling else partial(substitute_rows, factor, p, rows), work // _WORK_PER_THREAD, threads
    )


@helper
def _solve_block(factor: Floats, p: int, top: int, transposed: bool, strips: Floats, known: Floats) -> None:
    """Find `LANES` unknowns. With L' they follow from those below them, and with L from those above."""
    bottom = smaller(top + LANES, p)
    first, depth = (bottom, p - bottom) if transposed else (0, top)
    across, along = (8, factor.strides[0]) if transposed else (factor.strides[0], 8)
    for place in range(0, LANES * VECTORS * VECTOR_BYTES, VECTOR_BYTES):
        store(splat(0.0), at(known) + place)
    left = Left(at(factor) + top * across + first * along, across, along)
    right = Right(at(strips, 0, first), strips.strides[0])
    full_tile(depth, Out(at(known), known.strides[0]), left, right)
    for turn in range(bottom - top):
        i = bottom - 1 - turn if transposed else top + turn
        for strip in range(VECTORS):
            rest = load(strips, strip, i) - load(known, i - top, strip)
            for j in range(i + 1 if transposed else top, bottom if transposed else i):
                rest = multiply_add(load(strips, strip, j), -load_scalar(at(factor) + i * across + j * along), rest)
            store(rest / load_scalar(factor, i, i), strips, strip, i)


@kernel
def _substitute_groups(factor: Floats, p: int, rows: Floats, strips: Floats, known: Floats, counter: Integers) -> None:
    blocks = (p + LANES - 1) // LANES
    while True:
        first = smaller(claim(counter), len(rows)) * _GROUP
        if first >= len(rows):
            return
        count = smaller(_GROUP, len(rows) - first)
        for row in range(_GROUP):
            for j in range(p):
                store(load_scalar(rows, first + smaller(row, count - 1), j), strips, row // LANES, j, row % LANES)
        for turn in range(2 * blocks):
            block = blocks - 1 - turn if turn < blocks else turn - blocks
            _solve_block(factor, p, block * LANES, turn < blocks, strips, known)
        for row in range(count):
            for j in range(p):
                store(load_scalar(strips, row // LANES, j, row % LANES), rows, first + row, j)
