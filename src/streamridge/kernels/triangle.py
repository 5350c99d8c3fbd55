"""Cover a lower triangle with tiles, in bands that threads can share."""

from typing import Any

import numpy as np

from streamridge.kernels.columns import Integers
from streamridge.kernels.compiler import LANES, LINE_BYTES, VECTOR_BYTES, helper
from streamridge.kernels.simd import larger, prefetch, smaller
from streamridge.kernels.tile import AHEAD_SHIFT, COMPENSATED_HEIGHT, VECTORS, compensated_tile, tile, vectors_for

_PANEL_BYTES = 384 * 1024  # of right-hand strips, reused from the second-level cache
_CACHED_STRIPS = 200 // LANES  # a wider output is out of cache when its tile comes round again


def bands(rows: int, count: int) -> Integers:
    """The bounds of up to `count` bands of equal area, cut at whole vectors."""
    inner = np.round(rows * np.sqrt(np.arange(1, count) / count) / 8).astype(np.int64) * 8
    return np.unique([0, *inner[inner < rows], rows])


@helper
def add_products(out: Any, band: Any, blocks: Any, strip_step: int, depth: int, reach: int, ahead: Any) -> None:
    """Add left' right to a band of a lower triangle, compensated if there is a `reach`.

    out: (address, row step, plane step)     blocks: (left, right), packed in strips
    band: (first row, stop, a, b), where rows a to b need no products with columns from a on, but for the diagonal
    ahead: (address of a list of lines to prefetch meanwhile, their number)
    """
    (matrix, out_step, plane_step), (left, right), (lines, line_count) = out, blocks, ahead
    start, stop, first_spared, stop_spared = band
    tallest = COMPENSATED_HEIGHT if reach != 0 else LANES
    panel = larger(1, _PANEL_BYTES // (VECTORS * strip_step)) * VECTORS
    strips, first_strip = (stop + LANES - 1) // LANES, start // LANES
    tiles = (strips * (strips + 3) - first_strip * (first_strip + 3)) // (2 * VECTORS) + 1
    advance = smaller(((line_count - 1) << AHEAD_SHIFT) // (tiles * (LANES // tallest) * depth), 1 << AHEAD_SHIFT)
    position, last = 0, (line_count - 1 << AHEAD_SHIFT) - advance * depth
    for panel_start in range(0, strips, panel):
        for i in range(larger(start, panel_start * LANES), stop, tallest):
            height = smaller(tallest, (stop - i + 1) // 2 * 2)
            lefts = (left + i // LANES * strip_step + i % LANES * 8, 8, VECTOR_BYTES)
            j, end = panel_start, smaller(panel_start + panel, i // LANES + 1)
            gap = (first_spared + LANES - 1) // LANES if i + height <= stop_spared else end
            while j < end:
                if gap <= j < i // LANES:
                    j = i // LANES
                    continue
                vectors = vectors_for((smaller(gap, end) if j < gap < i // LANES else end) - j)
                shape, corner = (height, vectors, depth), matrix + i * out_step + j * VECTOR_BYTES
                rights, cursor = (right + j * strip_step, strip_step), (lines, smaller(position, last), advance)
                if strips > _CACHED_STRIPS:
                    for row in range(height):
                        for line in range(0, vectors * VECTOR_BYTES, LINE_BYTES):
                            prefetch(corner + row * out_step + line)
                if reach != 0:
                    bounds = (reach + 8 * i, reach + j * VECTOR_BYTES)
                    compensated_tile(shape, (corner, out_step), lefts, rights, cursor, plane_step, bounds)
                else:
                    tile(shape, (corner, out_step), lefts, rights, cursor)
                position += advance * depth
                j += vectors
