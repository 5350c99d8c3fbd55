"""Conditions on problems that lie side by side. A flag is 1 in each lane where it holds, and 0 in the others."""

from numba import types

from streamridge.kernels.codegen.emit import emitted, widest
from streamridge.kernels.codegen.simd import Number, if_below, larger

Flag = Number

on_numbers = emitted(lambda *kinds: widest(*kinds, types.float64))
"""Marks a formula without loops, which is written out wherever it is used and so costs next to nothing to compile."""


@on_numbers
def is_below(value: Number, limit: Number) -> Flag:
    """0 for NaN."""
    return if_below(value, limit, 1.0, 0.0)


@on_numbers
def is_positive(value: Number) -> Flag:
    return if_below(-value, 0.0, 1.0, 0.0)


@on_numbers
def opposite(flag: Flag) -> Flag:
    return -flag + 1.0


@on_numbers
def both(first: Flag, second: Flag) -> Flag:
    return first * second


@on_numbers
def either(first: Flag, second: Flag) -> Flag:
    return larger(first, second)


@on_numbers
def where(flag: Flag, then: Number, otherwise: Number) -> Number:
    return if_below(-flag, 0.0, then, otherwise)
