"""Where a batch's columns lie in memory, as a table that one compiled kernel can read whatever their dtype and layout.

Each row of the table is one column: its address, the step between its values, its type, how many columns
from here on are adjacent in memory, and for a one-hot column the code that makes it 1. An absent column is all zeros.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from streamridge.kernels import abi
from streamridge.kernels.codegen.compiler import brief_kernel, helper
from streamridge.kernels.codegen.emit import F64, I64, VECTOR, Variable, cases, emitted
from streamridge.kernels.codegen.simd import Number, magnitude, smaller
from streamridge.kernels.codegen.target import LANES, LINE_BYTES

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

FIELDS = 5
ADDRESS, STEP, TYPE, ADJACENT, LEVEL = range(FIELDS)

LARGEST_VALUE = 1e120
"""Leaves room to square a value, weight it and sum any number of them."""

_READABLE: dict[int, np.dtype[Any]] = {dtype.num: dtype for dtype in map(np.dtype, "?bBhHiIlLqQfd")}
FLOAT64, FLOAT32 = np.dtype("d").num, np.dtype("f").num
_READABLE_BITS = sum(1 << number for number in _READABLE)
_BYTE = ir.IntType(8)
_SWAPPED = ord(np.dtype("d").newbyteorder().byteorder)


def is_readable(dtype: np.dtype[Any]) -> bool:
    """Whether kernels can read this dtype in place."""
    return dtype.num in _READABLE and dtype.isnative


@emitted(types.float64)
def read_number(address: Any, type_number: Any) -> Any:
    """The value at an address, of any readable dtype, as a float64."""
    builder, result = address.builder, Variable(address.new(F64(0)))
    for number in cases(type_number, list(_READABLE)):
        dtype = _READABLE[number]
        if dtype.kind == "f":
            value = builder.fpext(address.read(F64 if number == FLOAT64 else ir.FloatType()).ir, F64)
        elif dtype.kind == "b":  # any byte but zero is true
            value = builder.uitofp(builder.icmp_unsigned("!=", address.read(_BYTE).ir, _BYTE(0)), F64)
        else:
            convert = builder.sitofp if dtype.kind == "i" else builder.uitofp
            value = convert(address.read(ir.IntType(8 * dtype.itemsize)).ir, F64)
        result.set(address.new(value))
    return result.get()


@emitted(types.int64)
def invalid_lanes(values: Number) -> Any:
    """A bit for each lane whose value is out of range or not a number. A scalar is one lane."""
    builder, lanes = values.builder, LANES if values.ir.type == VECTOR else 1
    is_invalid = builder.fcmp_unordered(">=", *magnitude(values).matched(LARGEST_VALUE))
    return values.new(builder.zext(builder.bitcast(is_invalid, ir.IntType(lanes)), I64))


class ArrayLayout(NamedTuple):
    """Where an ndarray's values lie. A vector is one column."""

    dimensions: int
    """-1 if kernels cannot read it."""
    start: int
    type_number: int
    rows: int
    down: int
    columns: int
    across: int


@helper
def layout(array_id: int) -> ArrayLayout:
    dtype, dimensions = abi.array_dtype(array_id), abi.array_dimensions(array_id)
    type_number = abi.dtype_number(dtype)
    readable = _READABLE_BITS >> smaller(type_number, 62) & 1 and abi.dtype_byte_order(dtype) != _SWAPPED
    if not readable or not 1 <= dimensions <= 2:
        return ArrayLayout(-1, 0, 0, 0, 0, 0, 0)
    rows, down = abi.array_axis(array_id, 0)
    columns, across = abi.array_axis(array_id, 1) if dimensions == 2 else (1, 0)
    return ArrayLayout(dimensions, abi.array_data(array_id), type_number, rows, down, columns, across)


@brief_kernel
def describe(table: Integers, first: int, count: int, array_id: int, one_hot: bool) -> None:
    """Fill `count` rows of the table from a readable ndarray of columns, or of the codes of one-hot columns."""
    array = layout(array_id)
    adjacent = (array.type_number == FLOAT64 and array.across == 8) or (
        array.type_number == FLOAT32 and array.across == 4
    )
    for j in range(count):
        table[first + j, ADDRESS] = array.start + j * array.across
        table[first + j, STEP] = array.down
        table[first + j, TYPE] = array.type_number
        table[first + j, ADJACENT] = count - j if adjacent else 1
        table[first + j, LEVEL] = j if one_hot else -1


@brief_kernel
def _data_address(array_id: int) -> int:
    return abi.array_data(array_id)


def address_of(array: NDArray[Any] | None) -> int:
    """Of its first value, or 0 for None."""
    return 0 if array is None else _data_address(id(array))


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line."""
    storage = np.zeros(math.prod(shape) + LINE_BYTES // 8)
    return np.ndarray(shape, np.float64, storage, -_data_address(id(storage)) % LINE_BYTES)


class OneHot(NamedTuple):
    """`width` columns, of which row i has a 1 in column `codes[i]`, if there is one."""

    codes: Integers
    width: int


ColumnBlock = NDArray[Any] | OneHot
"""Columns side by side: one (a 1-D array) or several."""


def width_of(block: ColumnBlock) -> int:
    if isinstance(block, OneHot):
        return block.width
    return int(block.shape[1]) if block.ndim == 2 else 1


def column_table(blocks: Sequence[ColumnBlock | None], columns: int) -> Integers:
    """Describe `columns` columns in all; None is one absent column. The caller keeps the blocks alive."""
    table, first = np.zeros((columns, FIELDS), np.int64), 0
    for block in blocks:
        count = 1 if block is None else width_of(block)
        if first + count > columns:
            raise ValueError(f"the blocks hold more than {columns} columns")
        if isinstance(block, OneHot):
            describe(table, first, count, id(block.codes), True)
        elif block is not None:
            describe(table, first, count, id(block), False)
        first += count
    return table
