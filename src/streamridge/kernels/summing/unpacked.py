"""Sum narrow rows where they lie. With few features, packing them would cost more than the arithmetic.

A tile here loads one strip of a row, and shifts it in a register. With no packed block to broadcast its values from,
it rotates the strip instead, so that each sum is a wrapped diagonal of a square of the output:

              partners       own
            +-----+-----+   +-----+
    strip   |     |     |   |\\    |    The own square is symmetric, so about half its diagonals give the others.
            +-----+-----+   +-----+
    ones                    |-----|    The tile that has a strip's own square also has these two rows.
    target                  |-----|

What is left, the products of the ones and the target, is summed down the columns, with a row in each lane. So are the
features themselves, if they are so few that a strip would be mostly empty.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types

from streamridge.kernels.codegen.compiler import helper, kernel
from streamridge.kernels.codegen.emit import F64, I64, Value, cases, emitted
from streamridge.kernels.codegen.pairs import LOW
from streamridge.kernels.codegen.simd import (
    at,
    claim,
    load,
    load_first,
    load_scalar,
    prefetch,
    rotated,
    rows_of_diagonals,
    smaller,
    splat,
    store,
    total,
)
from streamridge.kernels.codegen.target import LANES, LINE_BYTES, VECTOR_BYTES
from streamridge.kernels.columns import ADDRESS, ADJACENT, FLOAT64, STEP, TYPE, Floats, Integers
from streamridge.kernels.record import Record, Shape
from streamridge.kernels.summing.blocks import Blocks
from streamridge.kernels.summing.gram import Workspace, close_sums, job_of, open_block, open_sums, square_column
from streamridge.kernels.summing.weights import Fading, as_contiguous
from streamridge.kernels.tile import PlainSum, Term, run_steps

_MOST_FEATURES = 32 if LANES >= 4 else 8
_BLOCK_LENGTH = 128  # for rows of several strips, which should stay in the first-level cache from tile to tile
_PARTNERS = 3 if LANES == 8 else 2  # as many as the registers hold the sums of
_MOST_SUMMED_DOWN = min(LANES - 1, 3)
_WIDEST_GAP = 2 * LINE_BYTES  # between rows: prefetching reads it too


class _Rows(NamedTuple):
    """A block of rows. All but `step` and `depth` are addresses."""

    features: Any
    step: Any
    depth: Any
    shift: Any
    weights: Any
    """0 if there are none."""
    targets: Any
    """Shifted and weighted."""


class _Given(NamedTuple):
    """The addresses of a block's contiguous targets and weights."""

    targets: Any
    weights: Any
    weights_step: Any
    """From vector to vector, or 0 if they are all one vector of ones."""


class _Tile(NamedTuple):
    strip: Any
    first_partner: Any
    partners: Any
    """`_PARTNERS`, or else fewer and its own square."""
    ahead: Any
    """The first address to prefetch."""
    advance: Any


def _add_square(diagonals: list[Value], rows: list[Value], strip: Value) -> None:
    for row, values in zip(rows, rows_of_diagonals(diagonals), strict=True):
        store(load(row + strip * VECTOR_BYTES) + values, row + strip * VECTOR_BYTES)


def _emit_tile(products: Any, p: Value, rows: _Rows, tile: _Tile, partners: int, weighted: bool) -> None:
    has_own, first = partners < _PARTNERS, tile.strip * LANES
    squares = [[PlainSum(p) for _ in range(LANES)] for _ in range(partners)]
    own_square = [PlainSum(p) for _ in range(LANES // 2 + 1)] if has_own else []
    ones, target = PlainSum(at(products, p, first)), PlainSum(at(products, p + 1, first))
    offsets = [(tile.first_partner + j) * VECTOR_BYTES for j in range(partners)]

    def terms(step: Value) -> Iterator[Term]:
        row = rows.features + rows.step * step
        own = load_first(p - first, row + first * 8) - own_shift
        left = own * load_scalar(rows.weights + step * 8) if weighted else own
        others = [load(row + offset) - load(rows.shift + offset) for offset in offsets]
        for distance in range(LANES):
            turned = rotated(left, distance)
            yield from ((square[distance], turned, other) for square, other in zip(squares, others, strict=True))
            if distance < len(own_square):
                yield own_square[distance], turned, own
        if has_own:
            yield ones, left, p.new(F64(1))
            yield target, own, load_scalar(rows.targets + step * 8)

    own_shift = load_first(p - first, rows.shift + first * 8)
    run_steps(rows.depth, lambda step: tile.ahead + tile.advance * step, terms)

    outs = [at(products, smaller(first + i, p)) for i in range(LANES)]  # lanes past the features hold zeros
    for j, square in enumerate(squares):
        _add_square([diagonal.value() for diagonal in square], outs, tile.first_partner + j)
    if has_own:
        summed = [diagonal.value() for diagonal in own_square]
        mirrored = [rotated(summed[LANES - distance], distance) for distance in range(len(summed), LANES)]
        _add_square(summed + mirrored, outs, tile.strip)
        ones.finish()
        target.finish()


@emitted(types.void)
def _run_tile(products: Any, p: Any, rows: _Rows, tile: _Tile) -> None:
    weighted = p.new(p.builder.zext(p.builder.icmp_signed("!=", rows.weights.ir, I64(0)), I64))
    for code in cases(tile.partners * 2 + weighted, range(2 * _PARTNERS + 2)):
        _emit_tile(products, p, rows, tile, code // 2, code % 2 == 1)


def _column_of(vectors: list[Value], j: int) -> Value:
    """From `LANES` contiguous rows, which fill as many vectors as they have columns."""
    column, places = vectors[0], [divmod(lane * len(vectors) + j, LANES) for lane in range(LANES)]
    for number, vector in enumerate(vectors):
        picks = [LANES + place if holder == number else lane for lane, (holder, place) in enumerate(places)]
        column = column.shuffle(vector, picks)
    return column


def _emit_sums_down(products: Any, p: Value, target_square: Value, rows: _Rows, given: _Given, features: int) -> None:
    columns = [*range(features), p, p + 1]
    cells = {(i, j): at(products, columns[i], columns[j]) for i in range(len(columns)) for j in range(i + 1)}
    cells[max(cells)] = at(products, p + 1, target_square)
    sums = {cell: PlainSum(address) for cell, address in cells.items()}
    shifts = [load_scalar(rows.shift + column * 8) for column in columns]

    def terms(step: Value) -> Iterator[Term]:
        first = step * LANES
        remaining, start = rows.depth - first, rows.features + first * (8 * features)
        vectors = [load_first(remaining * features - v * LANES, start + v * VECTOR_BYTES) for v in range(features)]
        for line in range(0, features * VECTOR_BYTES, LINE_BYTES):
            prefetch(start + rows.depth * (16 * features) + line)
        values = [_column_of(vectors, j) - shifts[j] for j in range(features)]
        values += [p.new(F64(1)), load_first(remaining, given.targets + first * 8) - shifts[-1]]
        weight = load_first(remaining, given.weights + step * given.weights_step)
        weighted = [weight * value for value in values]
        store(weighted[-1], rows.targets + first * 8)
        yield from ((cell, weighted[i], values[j]) for (i, j), cell in sums.items())

    steps = p.new(p.builder.udiv((rows.depth + (LANES - 1)).ir, I64(LANES)))
    run_steps(steps, lambda step: given.targets + step * VECTOR_BYTES + rows.depth * 16, terms)
    for cell in sums.values():
        store(load_scalar(cell.out) + total(cell.value()), cell.out)


@emitted(types.void)
def _sum_down(products: Any, p: Any, target_square: Any, rows: _Rows, given: _Given, features: Any) -> None:
    """Add the products of the ones, the target, and none or all of the features. It fills `rows.targets`."""
    for count in cases(features, range(_MOST_SUMMED_DOWN + 1)):
        _emit_sums_down(products, p, target_square, rows, given, count)


def can_sum_unpacked(shape: Shape, table: Integers) -> bool:
    """Whether these are a few float64 features side by side, in rows that all but touch, and one float64 target."""
    if shape.k != 1 or not 0 < shape.p <= _MOST_FEATURES:
        return False
    first, target = table[0].tolist(), table[shape.p + 1].tolist()
    side_by_side = first[ADJACENT] >= shape.p and 0 < first[STEP] <= 8 * shape.p + _WIDEST_GAP
    return bool(side_by_side and first[TYPE] == target[TYPE] == FLOAT64)


@helper
def _add_block(record: Record, table: Integers, first: int, depth: int, blocks: Blocks) -> None:
    shift, weights, targets = blocks.shift, blocks.weights, blocks.right
    p, step, sums, ones = record.p, table[0, STEP], record.products[LOW], targets + 8 * depth + VECTOR_BYTES
    store(splat(1.0), ones)
    given_targets = as_contiguous(table, p + 1, (0, first, depth), targets)
    given = _Given(given_targets, weights if weights != 0 else ones, VECTOR_BYTES if weights != 0 else 0)
    rows = _Rows(table[0, ADDRESS] + first * step, step, depth, shift, weights, targets)
    are_few = (p <= _MOST_SUMMED_DOWN) & (step == 8 * p)
    _sum_down(sums, p, square_column(record, p + 1), rows, given, p if are_few else 0)
    if are_few:
        return

    strips, tiles = (p + LANES - 1) // LANES, 0
    for strip in range(strips):
        tiles += strip // _PARTNERS + 1
    ahead, advance = rows.features + depth * step, smaller((step + tiles - 1) // tiles, LINE_BYTES)
    for strip in range(strips):
        for partner in range(0, strip + 1, _PARTNERS):
            _run_tile(sums, p, rows, _Tile(strip, partner, smaller(strip - partner, _PARTNERS), ahead, advance))
            ahead += advance * depth


@kernel
def sum_unpacked(
    counter: Integers,
    tasks: np.ndarray,
    shape: Shape,
    records: Floats,
    table: Integers,
    order: int,
    fading: Fading,
    space: Workspace,
) -> None:
    """Like `sum_dense`, for plain sums of whole records, whose rows come in order and `can_sum_unpacked`."""
    block_length = _BLOCK_LENGTH if shape.p > LANES else space.block_length
    while True:
        index = claim(counter)
        if index >= len(tasks):
            return
        job = job_of(tasks[index], shape, records, table, order, fading)
        blocks = open_sums(job, block_length, space)
        for done in range(0, job.rows[2], block_length):
            _, first, depth = open_block(job, blocks, done, block_length)
            _add_block(job.record, table, first, depth, blocks)
        close_sums(job.record, job.patch, job.precision)
