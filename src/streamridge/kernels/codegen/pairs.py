"""Double-double arithmetic: a number as an unevaluated sum (high, low), good to about 104 bits.

Arrays of pairs keep the two parts in planes, along their first axis. Everything here works on scalars and vectors.
"""

from typing import Any

from numba import types

from streamridge.kernels.codegen.emit import emitted, vector, widest
from streamridge.kernels.codegen.simd import (
    Number,
    exchanged,
    first_lane,
    fma,
    halvings,
    if_below,
    load,
    load_first,
    store,
)

Pair = tuple[Number, Number]
HIGH, LOW = 0, 1

_scalar_pair = types.UniTuple(types.float64, 2)
_pair = emitted(lambda *kinds: types.UniTuple(widest(*kinds), 2))


@_pair
def exact_sum(a: Number, b: Number) -> Pair:
    high = a + b
    taken = high - a
    return high, (a - (high - taken)) + (b - taken)


@_pair
def exact_product(a: Number, b: Number) -> Pair:
    high = a * b
    return high, fma(a, b, -high)


@_pair
def add(a: Pair, b: Pair) -> Pair:
    high, low = exact_sum(a[0], b[0])
    low = low + (a[1] + b[1])
    rounded = high + low
    return rounded, low - (rounded - high)


@_pair
def subtract(a: Pair, b: Pair) -> Pair:
    return add(a, negated(b))


@_pair
def multiply(a: Pair, b: Pair) -> Pair:
    high, low = exact_product(a[0], b[0])
    return high, fma(a[1], b[0], fma(a[0], b[1], low))


@_pair
def scale(a: Pair, factor: Number) -> Pair:
    high, low = exact_product(a[0], factor)
    return high, fma(a[1], factor, low)


@_pair
def accumulate(total: Pair, a: Pair, b: Pair) -> Pair:
    """total + a * b. The low part is left to grow, which is quicker, so pass the last total through `exact_sum`."""
    high = total[0] + a[0] * b[0]
    taken = high - total[0]
    left_over = fma(a[1], b[0], fma(a[0], b[1], fma(a[0], b[0], -taken)))
    return high, total[1] + ((total[0] - (high - taken)) + left_over)


@_pair
def multiply_add_pairs(a: Pair, b: Pair, total: Pair) -> Pair:
    """a * b + total."""
    high, low = accumulate(total, a, b)
    rounded = high + low
    return rounded, low - (rounded - high)


@_pair
def pair_if_below(a: Number, b: Number, then: Pair, otherwise: Pair) -> Pair:
    return if_below(a, b, then[0], otherwise[0]), if_below(a, b, then[1], otherwise[1])


@_pair
def negated(a: Pair) -> Pair:
    return -a[0], -a[1]


@_pair
def divide(a: Pair, b: Pair) -> Pair:
    first = a[0] / b[0]
    return exact_sum(first, subtract(a, scale(b, first))[0] / b[0])


@emitted(_scalar_pair)
def total_pair(a: Pair) -> Pair:
    """The sum of the lanes."""
    for half in halvings():
        a = add(a, (exchanged(a[0], half), exchanged(a[1], half)))
    return first_lane(a[0]), first_lane(a[1])


@emitted(lambda planes, _pair: types.UniTuple(widest(planes, types.float64), 2))
def run_total(planes: Any, a: Pair) -> Pair:
    """The sum of a vector's entries of these planes. In a view of vectors, it holds just one."""
    return a if planes.element == vector else total_pair(a)


@emitted(types.UniTuple(vector, 2))
def load_pair_run(count: Any, planes: Any, *indices: Any) -> Pair:
    """Like `load_pair`, with zeros after the first `count` entries."""
    if planes.element == vector:
        return load_pair(planes, *indices)
    return load_first(count, planes, HIGH, *indices), load_first(count, planes, LOW, *indices)


@emitted(types.UniTuple(vector, 2))
def load_pair(planes: Any, *indices: Any) -> Pair:
    return load(planes, HIGH, *indices), load(planes, LOW, *indices)


@emitted(lambda planes, *_: types.UniTuple(widest(planes, types.float64), 2))
def pair_at(planes: Any, *indices: Any) -> Pair:
    """One entry: two vectors in a view of vectors, and otherwise two scalars."""
    return planes[HIGH, *indices], planes[LOW, *indices]


@emitted(types.void)
def store_pair(a: Pair, planes: Any, *indices: Any) -> None:
    for plane in (HIGH, LOW):
        store(a[plane].splat() if planes.element == vector else a[plane], planes, plane, *indices)
