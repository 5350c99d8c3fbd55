"""Cholesky factorisation A = L' L on the library's own tile and threads.

LAPACK's would leave its threads spinning for a tenth of a second, which halves the speed of the update that follows.
Working up from the last row makes each step the Gram kernel's own: subtract the cross-products of finished rows.

A matrix is the lower triangle of an array from `new_matrix`, whose extra rows and columns pad it to whole tiles.
"""

from functools import partial

from streamridge.kernels.codegen.compiler import helper, kernel
from streamridge.kernels.codegen.simd import (
    at,
    claim,
    load,
    load_first,
    load_scalar,
    multiply_add,
    splat,
    square_root,
    store,
    total,
)
from streamridge.kernels.codegen.target import LANES
from streamridge.kernels.columns import Floats, Integers, aligned_zeros
from streamridge.kernels.record import padded, row_length
from streamridge.kernels.summing.triangle import Band, Factors, add_products, bands
from streamridge.kernels.threads import run_tasks

_PANEL_ROWS = 192
_ROWS_PER_THREAD = 160


def new_matrix(p: int) -> Floats:
    return aligned_zeros(padded(p), row_length(p))


def factorise(matrix: Floats, p: int, threads: int) -> bool:
    """Overwrite the matrix with L. False if it is not positive definite."""
    size = len(matrix)
    blocks = aligned_zeros(2, size // LANES, min(size, _PANEL_ROWS) + 1, LANES)
    for stop in range(size, 0, -_PANEL_ROWS):
        start = max(0, stop - _PANEL_ROWS)
        if not _factorise_panel(matrix, p, start, stop, blocks):
            return False
        if start:
            wanted = min(threads, 1 + start // _ROWS_PER_THREAD)
            run_tasks(partial(_subtract_panel, matrix, blocks, bands(start, wanted)), wanted, threads)
    return True


@helper
def _subtract_rows(matrix: Floats, start: int, stop: int, blocks: Floats, depth: int) -> None:
    """`blocks` holds finished rows in strips, negated and as they are."""
    band = Band(at(matrix), matrix.strides[0], 0, start, stop, len(matrix), False)
    factors = Factors(at(blocks, 0), at(blocks, 1), blocks.strides[1], depth, 0)
    add_products(band, factors, None, at(matrix), 1)


@kernel
def _subtract_panel(matrix: Floats, blocks: Floats, bounds: Integers, counter: Integers) -> None:
    while True:
        band = claim(counter)
        if band + 1 >= len(bounds):
            return
        _subtract_rows(matrix, bounds[band], bounds[band + 1], blocks, blocks.shape[2] - 1)


@kernel
def _factorise_panel(matrix: Floats, p: int, start: int, stop: int, blocks: Floats) -> bool:
    for top in range(stop - 8, start - 1, -8):
        if top + 8 < stop:
            _subtract_rows(matrix, top, top + 8, blocks, stop - top - 8)
        for i in range(top + 7, top - 1, -1):
            if i >= p:
                matrix[i, i] = 1.0
                continue
            pivot = load_scalar(matrix, i, i)
            if not pivot > 0:
                return False
            inverse = 1 / square_root(pivot)
            for j in range(0, i + 1, LANES):
                row = load_first(i + 1 - j, matrix, i, j) * inverse
                store(row, matrix, i, j)
                store(row * -1.0, blocks, 0, j // LANES, stop - 1 - i)
                store(row, blocks, 1, j // LANES, stop - 1 - i)
            for above in range(top, i):
                subtract_multiple(at(matrix, above), load_scalar(matrix, i, above), at(matrix, i), above + 1)
    return True


@helper
def dot(a: int, b: int, length: int) -> float:
    products = splat(0.0)
    for j in range(0, length, LANES):
        products = multiply_add(load_first(length - j, a + 8 * j), load_first(length - j, b + 8 * j), products)
    return float(total(products))


@helper
def subtract_multiple(x: int, factor: float, row: int, length: int) -> None:
    """x -= factor * row, where x is padded to whole vectors."""
    for j in range(0, length, LANES):
        store(multiply_add(load_first(length - j, row + 8 * j), -factor, load(x + 8 * j)), x + 8 * j)
