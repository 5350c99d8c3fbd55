"""Read the numbers in plain Python objects, so that a small call need convert nothing in Python.

Plain objects are the usual numbers, ndarrays, ranges, and lists, tuples and dicts of them, of exactly those types.
Each reader returns False for anything else, and leaves it to `inputs` to convert or to explain. Objects are known by
their addresses, and may not be read by a kernel that has released the GIL.
"""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from streamridge.kernels import abi
from streamridge.kernels.codegen.compiler import LANES, VECTOR_BYTES, helper
from streamridge.kernels.codegen.simd import load, load_first, load_integer, store, store_first
from streamridge.kernels.columns import FLOAT64, Integers, layout, read_number

_PLAIN_TYPES = (type(None), float, np.float64, int, np.int64, np.ndarray, dict, list, tuple, range)
NONE, FLOAT, NUMPY_FLOAT, INT, NUMPY_INT, ARRAY, DICT, LIST, TUPLE, RANGE, CONVERTED = range(len(_PLAIN_TYPES) + 1)
_CONVERTED_TYPES = (np.float32, bool, np.bool_, Decimal, np.int32, np.int16, np.int8, np.uint32, np.uint16, np.uint8)
"""Numbers that Python is asked to make floats of. Their kinds run from CONVERTED on."""
OTHER = CONVERTED + len(_CONVERTED_TYPES)

_INT64 = np.dtype(np.int64).num
_MOST_SCATTERED_VALUES = 1 << 14  # `pack` reads a larger array quicker, unless its rows are contiguous float64


class Reader(NamedTuple):
    types: Integers
    """The addresses of the plain types, which differ from one process to the next."""
    names: Integers
    """The address of each column's name as a key of dicts, or 0. Whoever makes the reader keeps the names alive."""


_TYPE_ADDRESSES = np.array([id(kind) for kind in _PLAIN_TYPES + _CONVERTED_TYPES])


def reader_of(names: Sequence[str | None]) -> Reader:
    return Reader(_TYPE_ADDRESSES, np.array([0 if name is None else id(name) for name in names], np.int64))


@helper
def kind_of(reader: Reader, given: int) -> int:
    address, kind = abi.type_of(given), 0
    while kind < OTHER and load_integer(reader.types, kind) != address:
        kind += 1
    return kind


@helper
def _item(kind: int, sequence: int, position: int) -> int:
    """Of a list or a tuple."""
    return abi.list_item(sequence, position) if kind == LIST else abi.tuple_item(sequence, position)


@helper
def length_of(reader: Reader, given: int) -> int:
    """Of an ndarray, a list or a tuple, and otherwise 0."""
    kind = kind_of(reader, given)
    return layout(given).rows if kind == ARRAY else abi.item_count(given) if kind in (LIST, TUPLE) else 0


@helper
def _read_scalar(reader: Reader, given: int, as_integer: bool, out: int) -> bool:
    kind = kind_of(reader, given)
    if kind in (FLOAT, NUMPY_FLOAT):
        store(abi.float_value(given), out)
        return not as_integer
    if CONVERTED <= kind < OTHER and not as_integer:
        widened = abi.new_float(given)
        if widened == 0:
            return not abi.error_occurred(given)
        store(abi.float_value(widened), out)
        abi.let_go(widened)
        return True
    if kind not in (INT, NUMPY_INT):
        return False
    whole = abi.integer_value(given) if kind == INT else abi.numpy_integer(given)
    if as_integer:
        store(whole, out)
    else:
        store(np.float64(whole), out)
    return not (whole == -1 and abi.error_occurred(given))


@helper
def _read_range(reader: Reader, given: int, count: int, out: int, step: int) -> bool:
    valid = abi.sequence_length(given) == count
    for place in (0, count - 1):
        if valid:
            item = abi.new_sequence_item(given, place)
            valid = _read_scalar(reader, item, True, out + place * step) and load_integer(out + place * step) >= 0
            abi.let_go(item)
    if abi.error_occurred(given) or not valid:
        return False
    first = load_integer(out)
    stride = (load_integer(out + (count - 1) * step) - first) // (count - 1) if count > 1 else 0
    for place in range(count):
        store(first + place * stride, out + place * step)
    return True


@helper
def read_values(reader: Reader, given: int, count: int, as_integers: bool, repeat: bool, out: int, step: int) -> bool:
    """Copy `count` numbers in a row, as float64 or int64. With `repeat`, one bare number serves for all."""
    kind = kind_of(reader, given)
    if kind == ARRAY:
        array = layout(given)
        if array.dimensions != 1 or array.rows != count or (as_integers and array.type_number != _INT64):
            return False
        for place in range(count):
            if as_integers or array.type_number == FLOAT64:
                store(load_integer(array.start + place * array.down), out + place * step)
            else:
                store(read_number(array.start + place * array.down, array.type_number), out + place * step)
        return True
    if kind == RANGE:
        return as_integers and _read_range(reader, given, count, out, step)
    if kind in (LIST, TUPLE):
        valid = abi.item_count(given) == count
        for place in range(count):
            valid = valid and _read_scalar(reader, _item(kind, given, place), as_integers, out + place * step)
        return bool(valid)
    if not (repeat and _read_scalar(reader, given, as_integers, out)):
        return False
    for place in range(1, count):
        store(load_integer(out), out + place * step)
    return True


@helper
def read_rows(
    reader: Reader, given: int, one_row: bool, n: int, columns: tuple[int, int], out: tuple[int, int]
) -> bool:
    """Copy one row, or n of them, to some of the columns of a buffer.

    columns: (first, count)     out: (the address of the buffer, the step between its rows)
    """
    (first, count), kind = columns, kind_of(reader, given)
    target, row_step = out[0] + 8 * first, out[1]
    if not one_row and kind == ARRAY:
        array = layout(given)
        contiguous, whole = array.type_number == FLOAT64 and array.across == 8, count // LANES * VECTOR_BYTES
        if array.dimensions != 2 or array.rows != n or array.columns != count:
            return False
        if not contiguous and n * count > _MOST_SCATTERED_VALUES:
            return False
        for r in range(n):
            source, row = array.start + r * array.down, target + r * row_step
            if contiguous:
                for j in range(0, whole, VECTOR_BYTES):
                    store(load(source + j), row + j)
                store_first(count % LANES, load_first(count % LANES, source + whole), row + whole)
            else:
                for j in range(count):
                    store(read_number(source + j * array.across, array.type_number), row + 8 * j)
        return True
    if not one_row and length_of(reader, given) != n:
        return False
    for r in range(n):
        source, row = given if one_row else _item(kind, given, r), target + r * row_step
        if kind_of(reader, source) != DICT:
            if not read_values(reader, source, count, False, False, row, 8):
                return False
            continue
        for j in range(count):
            name = load_integer(reader.names, first + j)
            value = abi.dict_item(source, name) if name != 0 else 0
            if value == 0 or not _read_scalar(reader, value, False, row + 8 * j):
                return False
    return True
