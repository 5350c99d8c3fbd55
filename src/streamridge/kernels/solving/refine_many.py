"""Refine any number of targets, on all threads. For many, the first gradients are found together, on the tile."""

import numpy as np

from streamridge.kernels.codegen.compiler import LANES, VECTOR_BYTES, helper, kernel
from streamridge.kernels.codegen.pairs import HIGH, LOW, load_pair_run, negated, store_pair
from streamridge.kernels.codegen.simd import (
    at,
    claim,
    load,
    magnitude,
    multiply_add,
    smaller,
    splat,
    square_root,
    store,
    total,
)
from streamridge.kernels.columns import Floats, Integers, aligned_zeros
from streamridge.kernels.merge import product_of
from streamridge.kernels.record import Record, Shape, record_at
from streamridge.kernels.solving.refine import Equations, refine, refine_target
from streamridge.kernels.solving.verdict import FINDINGS
from streamridge.kernels.threads import run_tasks
from streamridge.kernels.tile import COMPENSATED_HEIGHT, VECTORS, Left, Out, Right, full_compensated_tile, full_tile

_GROUP = 16
_WORK_PER_THREAD = 1 << 18
_LEAST_TILED_WORK = 1 << 22  # less is not worth compiling the tile for
_MOST_FEATURES_PER_TARGET = 4  # so that the packed matrix is never much larger than the coefficients
_NEGATED = 2  # the first of the two rows of a target's work that hold its coefficients, until it is refined


def refine_targets(equations: Equations, targets: Integers, steps: int, pairs: Floats, threads: int) -> Floats:
    """Take up to `steps` steps of refinement on some targets' coefficients, and return a row of FINDINGS for each."""
    p, width, count = equations.shape.p, pairs.shape[2], len(targets)
    found, work = np.zeros((count, FINDINGS)), count * width * width

    def one_by_one(counter: Integers) -> None:
        refine(counter, equations, targets, steps, pairs, np.zeros((4, width)), found)

    def in_groups(counter: Integers) -> None:
        works = aligned_zeros(_GROUP, 4, len(lengths))
        _refine_groups(counter, equations, targets, steps, pairs, gram, lengths, works, np.zeros(_GROUP), found)

    is_worth_tiling = work >= _LEAST_TILED_WORK and count >= max(_GROUP, p // _MOST_FEATURES_PER_TARGET)
    if is_worth_tiling:
        strips = -(-width // (VECTORS * LANES)) * VECTORS
        gram, lengths = aligned_zeros(2, strips, p, LANES), np.zeros(strips * LANES)
        _pack_gram(equations.shape, equations.record, gram, lengths)
    run_tasks(in_groups if is_worth_tiling else one_by_one, min(count, work // _WORK_PER_THREAD), threads)
    return found


@kernel
def _pack_gram(shape: Shape, values: Floats, gram: Floats, lengths: Floats) -> None:
    """Write both planes of the whole X'X in strips. No entry exceeds a quarter of the product of two `lengths`."""
    record = record_at(shape, values)
    for j in range(record.p):
        lengths[j] = 2 * square_root(magnitude(record.squares[HIGH, j]) + magnitude(record.noise[j]))
        for i in range(record.p):
            store_pair(product_of(record, i, j), gram, j // LANES, i, j % LANES)


@helper
def _begin_gradient(record: Record, y: int, b: Floats, lengths: Floats, work: Floats) -> tuple[float, bool]:
    """Write X'y and -b. Returns their reach, as the compensated tile needs it, and whether b has low parts."""
    reach, low_parts = splat(0.0), splat(0.0)
    for j in range(0, len(lengths), LANES):
        count, column = record.p - j, j if j < record.p else 0
        high, low = negated(load_pair_run(count, b, column))
        store_pair(load_pair_run(count, record.products, y, column), work, j)
        store(high, work, _NEGATED + HIGH, j)
        store(low, work, _NEGATED + LOW, j)
        reach, low_parts = multiply_add(magnitude(high), load(lengths, j), reach), low_parts + magnitude(low)
    return total(reach), total(low_parts) != 0


@helper
def _finish_gradients(gram: Floats, lengths: Floats, works: Floats, reaches: Floats, has_low_parts: bool) -> None:
    """Add -b X'X: high by high without rounding, and then the one or two products with a low part."""
    p, step = gram.shape[2], works.strides[0]
    for strip in range(0, gram.shape[1], VECTORS):
        for top in range(0, _GROUP, COMPENSATED_HEIGHT):
            out, left = Out(at(works, top, LOW, strip * LANES), step), Left(at(works, top, _NEGATED + HIGH), step, 8)
            right, reach = (
                Right(at(gram, HIGH, strip), gram.strides[1]),
                (at(reaches, top), at(lengths) + strip * VECTOR_BYTES),
            )
            full_compensated_tile(p, out, left, right, works.strides[1], reach)
        for low_factor in range(1 + has_low_parts):
            b_plane, gram_plane = (HIGH, LOW) if low_factor == 0 else (LOW, HIGH)
            for top in range(0, _GROUP, LANES):
                out, left = (
                    Out(at(works, top, LOW, strip * LANES), step),
                    Left(at(works, top, _NEGATED + b_plane), step, 8),
                )
                full_tile(p, out, left, Right(at(gram, gram_plane, strip), gram.strides[1]))


@kernel
def _refine_groups(
    counter: Integers,
    equations: Equations,
    targets: Integers,
    steps: int,
    pairs: Floats,
    gram: Floats,
    lengths: Floats,
    works: Floats,
    reaches: Floats,
    found: Floats,
) -> None:
    record = record_at(equations.shape, equations.record)
    while True:
        first = smaller(claim(counter), len(targets)) * _GROUP
        if first >= len(targets):
            return
        count, has_low_parts = smaller(_GROUP, len(targets) - first), False
        for member in range(count):
            target = targets[first + member]
            reaches[member], low = _begin_gradient(record, record.p + 1 + target, pairs[target], lengths, works[member])
            has_low_parts |= low
        _finish_gradients(gram, lengths, works, reaches, has_low_parts)
        for member in range(count):
            target = targets[first + member]
            refine_target(equations, target, steps, pairs[target], works[member], found[first + member])
