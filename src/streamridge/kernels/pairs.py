"""Double-double arithmetic: a number as an unevaluated sum (high, low), good to about 104 bits.

Arrays of pairs keep the two parts in planes, along their first axis. Everything here works on scalars and vectors.
"""

from typing import Any

from numba import types

from streamridge.kernels.emit import emitted, vector, widest
from streamridge.kernels.simd import Number, exchanged, first_lane, fma, halvings, load, load_scalar, store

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
    return add(a, (-b[0], -b[1]))


@_pair
def multiply(a: Pair, b: Pair) -> Pair:
    high, low = exact_product(a[0], b[0])
    return high, fma(a[1], b[0], fma(a[0], b[1], low))


@_pair
def scale(a: Pair, factor: Number) -> Pair:
    high, low = exact_product(a[0], factor)
    return high, fma(a[1], factor, low)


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


@emitted(types.UniTuple(vector, 2))
def load_pair(planes: Any, *indices: Any) -> Pair:
    return load(planes, HIGH, *indices), load(planes, LOW, *indices)


@emitted(_scalar_pair)
def pair_at(planes: Any, *indices: Any) -> Pair:
    return load_scalar(planes, HIGH, *indices), load_scalar(planes, LOW, *indices)


@emitted(types.void)
def store_pair(a: Pair, planes: Any, *indices: Any) -> None:
    store(a[0], planes, HIGH, *indices)
    store(a[1], planes, LOW, *indices)
