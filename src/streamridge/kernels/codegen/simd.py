"""Vector and memory instructions for kernels.

Where a function takes `*place`, that is an address, or an array followed by leading indices.
Lanes that a count leaves out are never read, so no load passes the end of a user's array.
"""

import math
import operator
from typing import Any

from llvmlite import ir
from numba import types

from streamridge.kernels.abi import call_python
from streamridge.kernels.codegen.emit import (
    F64,
    I32,
    I64,
    VECTOR,
    Array,
    Value,
    Variable,
    ViewType,
    emitted,
    vector,
    widest,
)
from streamridge.kernels.codegen.target import LANES, LINE_BYTES, VECTOR_BYTES

Number = Any
"""A float64 or a vector of them."""

View = Any
"""An array of Numbers that lies in another array's memory. Its indices are neither checked nor wrapped."""

EXPONENT_BIAS = 1023
_FRACTION_BITS = 52
_ROUNDER = 1.5 * 2.0**_FRACTION_BITS  # adding it leaves the nearest integer in the low bits
_SMALLEST_EXPONENT = -500.0


@emitted(types.int64)
def at(*place: Any) -> Any:
    """The address of a place."""
    base, *indices = place
    return base.address(*indices) if isinstance(base, Array) else base


@emitted(lambda _address, *lengths: ViewType(vector, len(lengths) + 1))
def vectors_at(address: Any, *lengths: Any) -> View:
    """A view of contiguous vectors, given the length of each axis but the first."""
    steps = [math.prod(lengths[axis + 1 :], start=lengths[axis] * VECTOR_BYTES) for axis in range(len(lengths))]
    return Array(vector, address, steps)


def _whole_lines(size: Value) -> Value:
    return size.new(size.builder.and_((size + (LINE_BYTES - 1)).ir, I64(-LINE_BYTES)))


@emitted(types.int64)
def first_line(array: Any) -> Any:
    """The first address in an array that starts a cache line."""
    return _whole_lines(at(array))


@emitted(types.int64)
def padded_bytes(count: Any) -> Any:
    """The size of `count` float64 values, padded to whole lines."""
    return _whole_lines(count * 8)


@emitted(vector)
def load(*place: Any) -> Number:
    return at(*place).read(VECTOR)


@emitted(types.float64)
def load_scalar(*place: Any) -> Number:
    return at(*place).read(F64)


@emitted(types.int64)
def load_integer(*place: Any) -> Any:
    return at(*place).read(I64)


@emitted(types.void)
def store(value: Number, *place: Any) -> None:
    at(*place).write(value)


def _mask(count: Value) -> Any:
    return count.builder.icmp_signed("<", ir.Constant(ir.VectorType(I64, LANES), list(range(LANES))), count.splat().ir)


@emitted(types.void)
def store_first(count: Any, values: Number, *place: Any) -> None:
    operands = [values.ir, at(*place).pointer(VECTOR), I32(1), _mask(count)]
    values.declared(f"llvm.masked.store.v{LANES}f64.p0", ir.VoidType(), operands)


def masked_load(address: Value, count: Value, element: Any) -> Value:
    """The first `count` values of LLVM type `element` at an address, then zeros."""
    kind = ir.VectorType(element, LANES)
    operands = [address.pointer(kind), I32(1), _mask(count), ir.Constant(kind, None)]
    return address.declared(f"llvm.masked.load.v{LANES}{element.intrinsic_name}.p0", kind, operands)


@emitted(vector)
def load_first(count: Any, *place: Any) -> Number:
    return masked_load(at(*place), count, F64)


@emitted(types.void)
def prefetch(address: Any) -> None:
    read, into_second_level, data = I32(0), I32(2), I32(1)
    operands = [address.pointer(ir.IntType(8)), read, into_second_level, data]
    address.declared("llvm.prefetch.p0", ir.VoidType(), operands)


@emitted(types.int64)
def claim(counter: Any) -> Any:
    """Atomically take the next number from a one-element array that threads share."""
    address = at(counter)
    return address.new(address.builder.atomic_rmw("add", address.pointer(I64), I64(1), "monotonic"))


@emitted(types.int64)
def release_gil(wanted: Any) -> Any:
    """Let other threads run, if `wanted`. Pass the result to `regain_gil`."""
    saved = Variable(wanted.new(I64(0)))
    with wanted.builder.if_then(wanted.builder.icmp_signed("!=", wanted.ir, I64(0))):
        saved.set(call_python(wanted, "PyEval_SaveThread"))
    return saved.get()


@emitted(types.void)
def regain_gil(saved: Any) -> None:
    with saved.builder.if_then(saved.builder.icmp_signed("!=", saved.ir, I64(0))):
        call_python(saved, "PyEval_RestoreThread", saved)


@emitted(vector)
def splat(value: Number) -> Number:
    return value.splat()


@emitted(widest)
def fma(a: Number, b: Number, c: Number) -> Number:
    """a * b + c with one rounding, in software where the CPU cannot."""
    return a.call("fma", b, c)


@emitted(widest)
def multiply_add(a: Number, b: Number, c: Number) -> Number:
    """a * b + c, fused only where that is fast."""
    return a.call("fmuladd", b, c)


@emitted(widest)
def magnitude(a: Number) -> Number:
    return a.call("fabs")


@emitted(widest)
def squared(a: Number) -> Number:
    return a * a


@emitted(widest)
def square_root(a: Number) -> Number:
    return a.call("sqrt")


@emitted(widest)
def rounded_down(a: Number) -> Number:
    return a.call("floor")


@emitted(widest)
def if_below(a: Number, b: Number, then: Number, otherwise: Number) -> Number:
    """Lane by lane, `then if a < b else otherwise`."""
    left, right, first, second = a.matched(b, then, otherwise)
    compare = a.builder.icmp_signed if left.type == I64 else a.builder.fcmp_ordered
    return a.new(a.builder.select(compare("<", left, right), first, second))


@emitted(widest)
def smaller(a: Number, b: Number) -> Number:
    """Also for integers, since Numba compiles a function for each form of `min` and `max` that it meets."""
    return if_below(a, b, a, b)


@emitted(widest)
def larger(a: Number, b: Number) -> Number:
    return if_below(a, b, b, a)


def _reduction(combine: Any) -> Any:
    def reduce(values: Number) -> Number:
        if values.ir.type != VECTOR:
            return values
        for half in halvings():
            values = combine(values, exchanged(values, half))
        return first_lane(values)

    return emitted(types.float64)(reduce)


total, least, greatest = _reduction(operator.add), _reduction(smaller), _reduction(larger)


@emitted(vector)
def lane_numbers(first: Number) -> Number:
    """first, first + 1, and so on."""
    return first + first.new(ir.Constant(VECTOR, [float(lane) for lane in range(LANES)]))


def halvings() -> list[int]:
    return [LANES >> level for level in range(1, LANES.bit_length())]


def exchanged(values: Value, distance: int) -> Value:
    return values.shuffle(values, [lane ^ distance for lane in range(LANES)])


def rotated(values: Value, distance: int) -> Value:
    """Each lane takes the value that is `distance` lanes further on, in a circle."""
    return values.shuffle(values, [(lane + distance) % LANES for lane in range(LANES)])


def rows_of_diagonals(diagonals: list[Value]) -> list[Value]:
    """The rows of a square, given its wrapped diagonals: lane l of diagonal d lies in row (l + d) % LANES."""
    rows = diagonals
    for half in halvings():
        picks = [LANES + lane if lane & half else lane for lane in range(LANES)]
        rows = [rows[i].shuffle(rows[i - half], picks) for i in range(LANES)]
    return rows


def first_lane(values: Value) -> Value:
    return values.new(values.builder.extract_element(values.ir, I32(0)))


def transposed(rows: list[Value]) -> list[Value]:
    """Transpose a square of `LANES` vectors, by swapping ever smaller off-diagonal blocks."""
    rows = list(rows)
    for half in halvings():
        upper = [LANES + lane - half if lane & half else lane for lane in range(LANES)]
        for i in (i for i in range(LANES) if not i & half):
            a, b = rows[i], rows[i + half]
            rows[i], rows[i + half] = a.shuffle(b, upper), a.shuffle(b, [lane + half for lane in upper])
    return rows


@emitted(types.void)
def interleave(addresses: Any, offset: Any, out: Any) -> None:
    """Take a vector from `offset` past each of `LANES` listed addresses, and write the transposed square."""
    rows = [load(load_integer(addresses + 8 * lane) + offset) for lane in range(LANES)]
    for entry, values in enumerate(transposed(rows)):
        store(values, out + entry * VECTOR_BYTES)


@emitted(widest)
def decayed(exponent: Number) -> Number:
    """2 ** exponent for exponent <= 0, and zero where its square would be a slow subnormal number."""
    whole = (exponent + _ROUNDER) - _ROUNDER
    fraction = exponent - whole
    *others, highest = [math.log(2) ** degree / math.factorial(degree) for degree in range(14)]
    series = highest
    for coefficient in reversed(others):
        series = multiply_add(fraction, series, coefficient)
    return if_below(exponent, _SMALLEST_EXPONENT, 0.0, power_of_two(whole) * series)


def _on_bits(value: Value, instruction: str, operand: int) -> Value:
    builder, kind = value.builder, value.ir.type
    bits = ir.VectorType(I64, LANES) if kind == VECTOR else I64
    result = getattr(builder, instruction)(builder.bitcast(value.ir, bits), ir.Constant(bits, operand))
    return value.new(builder.bitcast(result, kind))


@emitted(widest)
def power_of_two(exponent: Number) -> Number:
    """2 ** exponent, for a whole exponent in the range of float64."""
    return _on_bits(exponent + (_ROUNDER + EXPONENT_BIAS), "shl", _FRACTION_BITS)


@emitted(widest)
def biased_exponent(a: Number) -> Number:
    """floor(log2(abs(a))) + EXPONENT_BIAS, and 0 for zero."""
    as_low_bits = _on_bits(magnitude(a), "lshr", _FRACTION_BITS)
    bits_of_two_to_the_52 = (EXPONENT_BIAS + _FRACTION_BITS) << _FRACTION_BITS
    return _on_bits(as_low_bits, "or_", bits_of_two_to_the_52) - 2.0**_FRACTION_BITS
