"""Cover a lower triangle with tiles, in bands that threads can share."""

from typing import Any

import numpy as np

from streamridge.kernels.codegen.compiler import LANES, LINE_BYTES, VECTOR_BYTES, helper
from streamridge.kernels.codegen.simd import larger, prefetch, smaller
from streamridge.kernels.columns import Integers
from streamridge.kernels.tile import AHEAD_SHIFT, COMPENSATED_HEIGHT, VECTORS, compensated_tile, tile, vectors_for

_PANEL_BYTES = 384 * 1024  # of right-hand strips, reused from the second-level cache
_CACHED_STRIPS = 200 // LANES  # a wider output is out of cache when its tile comes round again


def bands(rows: int, count: int, width: int | None = None) -> Integers:
    """The bounds of up to `count` bands of equal area, cut at whole vectors, in a triangle cut off at some width."""
    width = min(rows, width or rows)
    corner = width * width / 2
    areas = (corner + (rows - width) * width) * np.arange(1, count) / count
    cuts = np.where(areas < corner, np.sqrt(2 * areas), width + (areas - corner) / width)
    inner = np.round(cuts / 8).astype(np.int64) * 8
    return np.unique([0, *inner[inner < rows], rows])


@helper
def add_products(out: Any, band: Any, blocks: Any, strip_step: int, depth: int, reach: int, ahead: Any) -> None:
    """Add left' right to a band of a lower triangle, compensated if there is a `reach`.

    out: (address, row step, plane step)     blocks: (left, right), packed in strips
    band: (first row, stop, width), where a row past the width gets its own strip in place of all those beyond it,
          and puts it in the eight columns that follow
    ahead: (address of a list of lines to prefetch meanwhile, their number)
    """
    (matrix, out_step, plane_step), (left, right), (lines, line_count) = out, blocks, ahead
    start, stop, width = band
    tallest = COMPENSATED_HEIGHT if reach != 0 else LANES
    panel = larger(1, _PANEL_BYTES // (VECTORS * strip_step)) * VECTORS
    last_strip, first_strip = (stop + LANES - 1) // LANES, start // LANES
    strips = smaller(last_strip, width // LANES)
    tiles = (last_strip - first_strip) * (strips + smaller(first_strip, strips) + 3) // (2 * VECTORS) + 1
    advance = smaller(((line_count - 1) << AHEAD_SHIFT) // (tiles * (LANES // tallest) * depth), 1 << AHEAD_SHIFT)
    position, last = 0, (line_count - 1 << AHEAD_SHIFT) - advance * depth
    for panel_start in range(0, strips, panel):
        for i in range(larger(start, panel_start * LANES), stop, tallest):
            height = smaller(tallest, (stop - i + 1) // 2 * 2)
            lefts = (left + i // LANES * strip_step + i % LANES * 8, 8, VECTOR_BYTES)
            j, end = panel_start, smaller(smaller(panel_start + panel, strips), i // LANES + 1)
            own_strip_is_due = i >= width and panel_start == 0
            while j < end or own_strip_is_due:
                vectors, column = vectors_for(end - j), j * LANES
                if j >= end:
                    j, vectors, column, own_strip_is_due = i // LANES, 1, width + i // LANES * LANES % 8, False
                shape, corner = (height, vectors, depth), matrix + i * out_step + 8 * column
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
