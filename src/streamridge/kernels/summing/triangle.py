"""Cover a lower triangle with tiles, in bands or patches that threads can share."""

import heapq
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamridge.kernels.codegen.compiler import helper
from streamridge.kernels.codegen.simd import larger, prefetch, smaller
from streamridge.kernels.codegen.target import LANES, LINE_BYTES, VECTOR_BYTES
from streamridge.kernels.columns import Integers
from streamridge.kernels.tile import (
    AHEAD_SHIFT,
    COMPENSATED_HEIGHT,
    VECTORS,
    Ahead,
    Left,
    Out,
    Right,
    Size,
    Unpacked,
    compensated_tile,
    packing_tile,
    single_tile,
    tile,
    vectors_for,
)

_LARGEST_SIDE = 1024  # the packed rows and the sums of a larger patch would not stay in cache
_SMALLEST_SIDE = 32
_LEAST_BUSY = 0.9
_PANEL_BYTES = 384 * 1024  # of right-hand strips, reused from the second-level cache
_CACHED_STRIPS = 200 // LANES  # a wider output is out of cache when its tile comes round again


@lru_cache(maxsize=256)
def bands(rows: int, count: int, width: int | None = None) -> Integers:
    """The bounds of up to `count` bands of equal area, cut at whole vectors, in a triangle cut off at some width.

    They must not be changed.
    """
    width = min(rows, width or rows)
    corner = width * width / 2
    areas = (corner + (rows - width) * width) * np.arange(1, count) / count
    cuts = np.where(areas < corner, np.sqrt(2 * areas), width + (areas - corner) / width)
    inner = np.round(cuts / 8).astype(np.int64) * 8
    return np.unique([0, *inner[inner < rows], rows])


class Patch(NamedTuple):
    """The cells of a lower triangle that lie in a rectangle. `left` is at most `top`, and both are multiples of 8."""

    top: int
    bottom: int
    left: int
    right: int

    @property
    def area(self) -> int:
        above_the_diagonal = max(0, self.right - self.top) ** 2 // 2
        return (self.bottom - self.top) * (self.right - self.left) - above_the_diagonal

    @property
    def columns(self) -> int:
        """How many columns of data its cells are the products of."""
        return min(self.right, self.top) - self.left + self.bottom - self.top


def _busy_share(work: list[int], threads: int) -> float:
    """How much of the time threads are busy, if each takes the next piece of work as soon as it can."""
    ends = [0] * threads
    for piece in work:
        heapq.heapreplace(ends, ends[0] + piece)
    return sum(ends) / (threads * max(ends))


@lru_cache(maxsize=256)
def patches(rows: int, width: int, threads: int) -> list[Patch]:
    """Cut a triangle, itself cut off at some width, into the largest squares that keep the threads busy.

    A square packs only its own rows and columns, so the packing grows with the root of the number of threads.
    """
    count = -(-rows // _LARGEST_SIDE)
    while True:
        side = -(-rows // (8 * count)) * 8
        grid = [
            Patch(top, min(top + side, rows), left, min(left + side, width))
            for top in range(0, rows, side)
            for left in range(0, min(top + 1, width), side)
        ]
        grid.sort(key=lambda patch: -patch.area)
        count += 1
        if rows < count * _SMALLEST_SIDE or _busy_share([patch.area for patch in grid], threads) >= _LEAST_BUSY:
            return grid


class Band(NamedTuple):
    """Some rows of a lower triangle that is cut off at a width, and where their sums lie."""

    address: int
    """Of row 0."""
    row_step: int
    plane_step: int
    """How far before them their high parts lie, if they are compensated."""
    start: int
    stop: int
    width: int
    own_strips: bool
    """Whether a row past the width is also multiplied by its own strip, into the eight columns that follow."""


class Factors(NamedTuple):
    """Two blocks, packed in strips."""

    left: int
    right: int
    strip_step: int
    depth: int
    reach: int
    """The address of each column's bound for the compensated tile, or 0 if the sums are plain."""


class ToPack(NamedTuple):
    """The first strips of a block that is both factors, which the tiles on the diagonal are to pack."""

    strips: int
    """No more than `panel_strips`, and all in the band."""
    address: int
    row_step: int
    shift: int


@helper
def panel_strips(strip_step: int) -> int:
    return int(larger(1, _PANEL_BYTES // (VECTORS * strip_step)) * VECTORS)


@helper
def add_products(
    band: Band, factors: Factors, to_pack: ToPack | None, lines: int, line_count: int, in_single: bool | None = None
) -> None:
    """Add left' right to a band, and meanwhile prefetch the listed lines, of which there is at least one.

    The tiles that pack, and those in float32, are not even compiled where their argument is None.
    """
    start, stop, width = band.start, band.stop, band.width
    strip_step, depth, reach = factors.strip_step, factors.depth, factors.reach
    tallest = COMPENSATED_HEIGHT if reach != 0 else LANES
    panel = panel_strips(strip_step)
    last_strip, first_strip = (stop + LANES - 1) // LANES, start // LANES
    strips = smaller(last_strip, width // LANES)
    tiles = (last_strip - first_strip) * (strips + smaller(first_strip, strips) + 3) // (2 * VECTORS) + 1
    advance = smaller(((line_count - 1) << AHEAD_SHIFT) // (tiles * (LANES // tallest) * depth), 1 << AHEAD_SHIFT)
    position, last = 0, (line_count - 1 << AHEAD_SHIFT) - advance * depth
    for panel_start in range(0, strips, panel):
        for i in range(larger(start, panel_start * LANES), stop, tallest):
            height = smaller(tallest, (stop - i + 1) // 2 * 2)
            left = Left(factors.left + i // LANES * strip_step + i % LANES * 8, 8, VECTOR_BYTES)
            end = smaller(smaller(panel_start + panel, strips), i // LANES + 1)
            own_strip_is_due = band.own_strips & (i >= width) & (panel_start == 0)
            while end > panel_start or own_strip_is_due:  # from the diagonal, whose tile may pack the left values
                vectors = vectors_for(end - panel_start)
                j = end - vectors
                column = j * LANES
                if vectors == 0:
                    j, vectors, column, own_strip_is_due = i // LANES, 1, width + i // LANES * LANES % 8, False
                size, out = (
                    Size(height, vectors, depth),
                    Out(band.address + i * band.row_step + 8 * column, band.row_step),
                )
                right, ahead = (
                    Right(factors.right + j * strip_step, strip_step),
                    Ahead(lines, smaller(position, last), advance),
                )
                if strips > _CACHED_STRIPS:
                    for row in range(height):
                        for line in range(0, vectors * VECTOR_BYTES, LINE_BYTES):
                            prefetch(out.address + row * band.row_step + line)
                if in_single is not None:
                    single_tile(size, out, left, right, ahead)
                elif reach != 0:
                    bounds = (reach + 8 * i, reach + j * VECTOR_BYTES)
                    compensated_tile(size, out, left, right, ahead, band.plane_step, bounds)
                elif to_pack is not None and i // LANES < end <= to_pack.strips:
                    source = Unpacked(to_pack.address + 8 * i, to_pack.row_step, to_pack.shift + 8 * i)
                    packing_tile(size, out, left, right, ahead, source)
                else:
                    tile(size, out, left, right, ahead)
                position, end = position + advance * depth, smaller(j, end)
