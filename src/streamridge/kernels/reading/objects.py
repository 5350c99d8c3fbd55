"""The compiled reader of plain Python objects: dicts, lists, tuples, ranges and ndarrays, of exactly those types.

It copies the usual numbers itself, and calls a column's converter in Python for any other value. It knows no rules:
what is no number becomes NaN. Objects are known by their addresses, so a kernel must keep the GIL while it reads them.
A converter may still run a signal handler or let other threads in, so write only to memory that the caller owns.
"""

from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from streamridge.kernels import abi
from streamridge.kernels.codegen.compiler import PythonObject, direct_kernel, helper
from streamridge.kernels.codegen.simd import at, load, load_first, load_integer, load_scalar, store, store_first
from streamridge.kernels.codegen.target import LANES, VECTOR_BYTES
from streamridge.kernels.columns import FLOAT64, Floats, layout, read_number

_PLAIN_TYPES = (float, np.float64, int, type(None), dict, np.ndarray, list, tuple, str, np.int64, range)
FLOAT, NUMPY_FLOAT, INT, NONE, DICT, ARRAY, LIST, TUPLE, TEXT, NUMPY_INT, RANGE, WIDENED = range(len(_PLAIN_TYPES) + 1)
_WIDENED_TYPES = (np.float32, bool, np.bool_, Decimal, np.int32, np.int16, np.int8, np.uint32, np.uint16, np.uint8)
"""Numbers that Python's `float` is asked for. Their kinds run from WIDENED on."""
OTHER = WIDENED + len(_WIDENED_TYPES)

_INT64 = np.dtype(np.int64).num
_MOST_SCATTERED_VALUES = 1 << 14  # `pack` reads a larger array quicker, unless its rows are contiguous float64


class InputField(NamedTuple):
    """How to read the values of one column."""

    convert: Callable[[Any], float]
    name: str | None = None
    """Its key in a dict."""
    known: dict[Any, float] | None = None
    """What some texts, ints, floats and None convert to. With this, no number stands for itself."""
    unit: float = 1.0
    """Numbers are divided by it."""


class Reader(NamedTuple):
    """How to read rows. Kernels know it by its address, so keep it for as long."""

    fields: tuple[InputField, ...]
    values_of: Callable[[Any], list[Any]] | None = None
    """Each field's value in a record that is no dict, or lacks a name. None if there are no names to go by."""
    by_position: bool = True
    """Whether a row may be a sequence of the fields' numbers."""
    types: tuple[type, ...] = _PLAIN_TYPES + _WIDENED_TYPES
    """Kernels find these and the two below here, since their addresses differ from one process to the next."""
    none: None = None
    true: bool = True


_CONVERT, _NAME, _KNOWN, _UNIT = range(len(InputField._fields))
_FIELDS, _VALUES_OF, _BY_POSITION, _TYPES, _NONE, _TRUE = range(len(Reader._fields))


@helper
def kind_of(reader: int, given: int) -> int:
    types, address, kind = abi.tuple_item(reader, _TYPES), abi.type_of(given), 0
    while kind < OTHER and abi.tuple_item(types, kind) != address:
        kind += 1
    return kind


@helper
def _item(reader: int, kind: int, sequence: int, position: int) -> int:
    """Of a list or a tuple, or None if a converter has let it be shortened."""
    if position >= abi.item_count(sequence):
        return abi.tuple_item(reader, _NONE)
    return abi.list_item(sequence, position) if kind == LIST else abi.tuple_item(sequence, position)


@helper
def length_of(reader: int, given: int) -> int:
    """Of an ndarray, a list or a tuple, and otherwise 0."""
    kind = kind_of(reader, given)
    return layout(given).rows if kind == ARRAY else abi.item_count(given) if kind in (LIST, TUPLE) else 0


@helper
def _read_value(reader: int, field: int, given: int, out: int) -> bool:
    """Returns whether it is a value at all, and not something that could as well be a row."""
    kind, known, unit = kind_of(reader, given), abi.tuple_item(field, _KNOWN), abi.tuple_item(field, _UNIT)
    if known != abi.tuple_item(reader, _NONE):
        found = abi.dict_item(known, given) if kind <= NONE or kind == TEXT else 0
        if found != 0:
            store(abi.float_value(found), out)
            return True
    elif kind <= NUMPY_FLOAT or kind == NONE:
        store(np.nan if kind == NONE else abi.float_value(given) / abi.float_value(unit), out)
        return True
    elif kind == INT:
        whole = abi.integer_value(given)
        if whole != -1 or not abi.error_occurred(given):
            store(whole / abi.float_value(unit), out)
            return True
    elif kind == NUMPY_INT or WIDENED <= kind < OTHER:
        widened = abi.new_float(given)
        if widened != 0:
            store(abi.float_value(widened) / abi.float_value(unit), out)
            abi.let_go(widened)
            return True
        abi.error_occurred(given)
    converted = abi.new_result(abi.tuple_item(field, _CONVERT), given)
    value = abi.float_value(converted)
    abi.let_go(converted)
    store(value, out)
    return value == value or kind == TEXT


@helper
def _read_items(reader: int, given: int, count: int, field_step: int, out: tuple[int, int]) -> bool:
    """The items of a list or a tuple to (address, step): each by its own field, or with a step of 0 by the first."""
    kind, fields, are_values = kind_of(reader, given), abi.tuple_item(reader, _FIELDS), True
    for place in range(count):
        field = abi.tuple_item(fields, place * field_step)
        are_values &= _read_value(reader, field, _item(reader, kind, given, place), out[0] + place * out[1])
    return are_values


@helper
def read_values(reader: int, given: int, count: int, repeat: bool, out: tuple[int, int]) -> bool:
    """Read `count` values by the first field to (address, step), or with `repeat` one for all. False if it cannot."""
    kind, field, (target, step) = kind_of(reader, given), abi.tuple_item(abi.tuple_item(reader, _FIELDS), 0), out
    if kind == ARRAY:
        array, unit = layout(given), abi.float_value(abi.tuple_item(field, _UNIT))
        if array.dimensions != 1 or array.rows != count:
            return False
        for place in range(count):
            store(read_number(array.start + place * array.down, array.type_number), target + place * step)
        if unit != 1:
            for place in range(count):
                store(load_scalar(target + place * step) / unit, target + place * step)
        return True
    if kind in (LIST, TUPLE):
        return abi.item_count(given) == count and _read_items(reader, given, count, 0, out)
    if not (repeat and _read_value(reader, field, given, target)):
        return False
    for place in range(1, count):
        store(load_scalar(target), target + place * step)
    return True


@helper
def _read_count(reader: int, given: int) -> int:
    """-1 for what is no integer, or too large."""
    kind = kind_of(reader, given)
    whole = abi.integer_value(given) if kind == INT else abi.numpy_integer(given) if kind == NUMPY_INT else -1
    if whole == -1:
        abi.error_occurred(given)
    return whole


@helper
def _read_range(reader: int, given: int, count: int, out: int) -> None:
    ends = abi.new_sequence_item(given, 0), abi.new_sequence_item(given, count - 1)
    first, last = _read_count(reader, ends[0]), _read_count(reader, ends[1])
    abi.let_go(ends[0])
    abi.let_go(ends[1])
    stride = (last - first) // (count - 1) if count > 1 else 0
    for place in range(count):
        store(first + place * stride if first >= 0 and last >= 0 else -1, out + 8 * place)


@helper
def read_integers(reader: int, given: int, count: int, repeat: bool, out: int) -> bool:
    """Like `read_values`, for int64 side by side. Any value that is no such integer becomes -1."""
    kind = kind_of(reader, given)
    if kind == RANGE:
        if abi.sequence_length(given) != count:
            abi.error_occurred(given)
            return False
        _read_range(reader, given, count, out)
    elif kind == ARRAY:
        array = layout(given)
        if array.dimensions != 1 or array.rows != count or array.type_number != _INT64:
            return False
        for place in range(count):
            store(load_integer(array.start + place * array.down), out + 8 * place)
    elif kind in (LIST, TUPLE):
        if abi.item_count(given) != count:
            return False
        for place in range(count):
            store(_read_count(reader, _item(reader, kind, given, place)), out + 8 * place)
    else:
        if not repeat:
            return False
        whole = _read_count(reader, given)
        for place in range(count):
            store(whole, out + 8 * place)
    return True


@helper
def _read_record(reader: int, record: int, out: tuple[int, int]) -> None:
    fields, is_read = abi.tuple_item(reader, _FIELDS), kind_of(reader, record) == DICT
    count, place, cursor = abi.item_count(fields), 0, 0
    text = abi.tuple_item(abi.tuple_item(reader, _TYPES), TEXT)
    while is_read and place < count:
        field = abi.tuple_item(fields, place)
        name = abi.tuple_item(field, _NAME)
        cursor, key, value = abi.next_entry(record, cursor)  # usually the one wanted, and quicker than a look-up
        is_in_order = key == name or (key != 0 and abi.type_of(key) == text and abi.text_order(key, name) == 0)
        if not is_in_order:
            value = abi.dict_item(record, name)
        is_read = value != 0
        if is_read:
            _read_value(reader, field, value, out[0] + place * out[1])
        place += 1
    if not is_read:
        values = abi.new_result(abi.tuple_item(reader, _VALUES_OF), record)
        _read_items(reader, values, count, 1, out)
        abi.let_go(values)


@helper
def _read_matrix(given: int, n: int, count: int, out: tuple[int, int, int]) -> bool:
    array, whole = layout(given), count // LANES * VECTOR_BYTES
    is_contiguous = array.type_number == FLOAT64 and array.across == out[2] == 8
    if array.dimensions != 2 or array.rows != n or array.columns != count:
        return False
    if not is_contiguous and n * count > _MOST_SCATTERED_VALUES:
        return False
    for r in range(n):
        source, row = array.start + r * array.down, out[0] + r * out[1]
        if is_contiguous:
            for j in range(0, whole, VECTOR_BYTES):
                store(load(source + j), row + j)
            store_first(count % LANES, load_first(count % LANES, source + whole), row + whole)
        else:
            for j in range(count):
                store(read_number(source + j * array.across, array.type_number), row + j * out[2])
    return True


@helper
def read_rows(reader: int, given: int, one_row: bool, n: int, out: tuple[int, int, int]) -> bool:
    """Read one row, or n of them, to (address, step between rows, step between fields). False for any other shape.

    If the first row is a dict, all are records, and are read by name.
    """
    kind, count = kind_of(reader, given), abi.item_count(abi.tuple_item(reader, _FIELDS))
    by_name = abi.tuple_item(reader, _VALUES_OF) != abi.tuple_item(reader, _NONE)
    by_position = abi.tuple_item(reader, _BY_POSITION) == abi.tuple_item(reader, _TRUE)
    if not one_row and kind == ARRAY:
        return by_position and _read_matrix(given, n, count, out)
    if n == 0 or not (one_row or length_of(reader, given) == n):
        return False
    are_records = kind_of(reader, given if one_row else _item(reader, kind, given, 0)) == DICT
    if not (by_name if are_records else by_position):
        return False
    for r in range(n):
        row, target = given if one_row else _item(reader, kind, given, r), (out[0] + r * out[1], out[2])
        if are_records:
            _read_record(reader, row, target)
        elif not read_values(reader, row, count, False, target):
            return False
    return True


@direct_kernel
def _read_into(reader: PythonObject, given: PythonObject, grid: PythonObject, are_rows: bool) -> bool:
    out = layout(at(grid))
    if are_rows:
        return read_rows(at(reader), at(given), out.dimensions == 1, out.columns, (out.start, out.across, out.down))
    return read_values(at(reader), at(given), out.rows, False, (out.start, out.down))


def read_into(reader: Reader, given: Any, grid: Floats) -> bool:
    """`read_rows` to a line of the grid for each field. It is (lines, rows), or for one row a vector."""
    return _read_into(reader, given, grid, True)


def converted(values: list[Any], field: InputField) -> Floats:
    out = np.empty(len(values))
    _read_into(Reader((field,)), values, out, False)
    return out
