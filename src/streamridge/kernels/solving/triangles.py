"""One vector against a lower triangle L: substitution, and rotating a row into it.

L and the vectors are padded to a multiple of BLOCK, and L's diagonal with ones. BLOCK rows are taken at a time. Their
corner on the diagonal is worked in registers, and the rest of them in whole vectors, so that each unknown waits only
on a product and a sum.
"""

from typing import Any

from numba import types

from streamridge.kernels.codegen.compiler import helper
from streamridge.kernels.codegen.emit import F64, I64, Value, Variable, emitted, loop
from streamridge.kernels.codegen.simd import at, load, multiply_add, square_root, store, total
from streamridge.kernels.codegen.target import LANES, VECTOR_BYTES
from streamridge.kernels.columns import Floats

BLOCK = 8
_UPWARDS = range(BLOCK - 1, -1, -1)


def _vectors_before(top: Value) -> Value:
    return top.new(top.builder.udiv(top.ir, I64(LANES)))


def _reciprocal(value: Value) -> Value:
    return value.new(F64(1)) / value


@emitted(types.void)
def _eliminate_block(factor: Any, top: Any, x: Any) -> None:
    """Find a block's unknowns of L' y = x, and take them off those above."""
    own = [x[top + i] for i in range(BLOCK)]
    for i in _UPWARDS:
        own[i] = x[top + i] = own[i] * _reciprocal(factor[top + i, top + i])
        for j in range(i):
            own[j] = multiply_add(-own[i], factor[top + i, top + j], own[j])
    with loop(_vectors_before(top)) as turn:
        rest = load(at(x) + turn * VECTOR_BYTES)
        for i in _UPWARDS:
            rest = multiply_add(-own[i], load(at(factor, top + i) + turn * VECTOR_BYTES), rest)
        store(rest, at(x) + turn * VECTOR_BYTES)


@emitted(types.void)
def _solve_block(factor: Any, top: Any, x: Any) -> None:
    """Find a block's unknowns of L y = x, from those above."""
    sums = [Variable(top.new(F64(0)).splat()) for _ in range(BLOCK)]
    with loop(_vectors_before(top)) as turn:
        known = load(at(x) + turn * VECTOR_BYTES)
        for i, each in enumerate(sums):
            each.set(multiply_add(known, load(at(factor, top + i) + turn * VECTOR_BYTES), each.get()))
    own = [x[top + i] - total(each.get()) for i, each in enumerate(sums)]
    for i in range(BLOCK):
        own[i] = x[top + i] = own[i] * _reciprocal(factor[top + i, top + i])
        for below in range(i + 1, BLOCK):
            own[below] = multiply_add(-own[i], factor[top + below, top + i], own[below])


@emitted(types.float64)
def _rotate_block(factor: Any, top: Any, z: Any, length: Any) -> Any:
    """Givens rotations, in a form that keeps their square roots out of each other's way.

    What is left of the new row is z / sqrt(length), and z itself is eliminated as in a substitution.
    """
    own, turns, shrink = [z[top + i] for i in range(BLOCK)], [], _reciprocal(square_root(length))
    for i in _UPWARDS:
        multiple = own[i] * _reciprocal(factor[top + i, top + i])
        longer = multiply_add(multiple, multiple, length)
        next_shrink = _reciprocal(square_root(longer))
        cosine, gain = length * shrink * next_shrink, multiple * shrink * next_shrink
        for j in range(i + 1):
            entry = factor[top + i, top + j]
            factor[top + i, top + j] = multiply_add(gain, own[j], cosine * entry)
            own[j] = multiply_add(-multiple, entry, own[j])
        z[top + i], length, shrink = gain, longer, next_shrink
        turns.append((i, multiple, cosine, gain))
    with loop(_vectors_before(top)) as turn:
        rest = load(at(z) + turn * VECTOR_BYTES)
        for i, multiple, cosine, gain in turns:
            place = at(factor, top + i) + turn * VECTOR_BYTES
            entries = load(place)
            store(multiply_add(gain, rest, cosine * entries), place)
            rest = multiply_add(-multiple, entries, rest)
        store(rest, at(z) + turn * VECTOR_BYTES)
    return length


@helper
def _solve_lower(factor: Floats, x: Floats) -> None:
    for top in range(0, len(factor), BLOCK):
        _solve_block(factor, top, x)


@helper
def substitute(factor: Floats, x: Floats) -> None:
    """Replace x by (L' L)^-1 x."""
    for top in range(len(factor) - BLOCK, -1, -BLOCK):
        _eliminate_block(factor, top, x)
    _solve_lower(factor, x)


@helper
def rotate_in(factor: Floats, z: Floats) -> float:
    """Add z z' to L' L, and replace z by the new (L' L)^-1 z. Returns 1 + z' (L' L)^-1 z, by the old."""
    length = 1.0
    for top in range(len(factor) - BLOCK, -1, -BLOCK):
        length = _rotate_block(factor, top, z, length)
    _solve_lower(factor, z)
    return length
