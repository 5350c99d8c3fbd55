"""Every read of CPython's and NumPy's structs, and every call of Python's C interface on a user's object.

An object is known by its address, `id(given)`. Reading it there takes nanoseconds where `array.ctypes` takes a
microsecond, and spares a compilation for each dtype and layout. The offsets count from the end of the object header,
which is longer on free-threaded builds. `check` holds them against known objects when this module is imported.

No reference is taken, so a kernel may only read objects that its caller keeps alive and no other thread is changing.
"""

import ctypes
import platform
from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.callconv import RETCODE_EXC

from streamridge.errors import StreamridgeError
from streamridge.kernels.codegen.emit import F64, I32, I64, Value, emitted

_BODY = object.__basicsize__
_TYPE = _BODY - 8
_LIST_ITEMS, _TUPLE_ITEMS = _BODY + 8, tuple.__basicsize__
_DATA, _DIMENSIONS, _SHAPE, _STRIDES, _, _DTYPE = (_BODY + 8 * field for field in range(6))
_BYTE_ORDER, _TYPE_NUMBER = _BODY + 10, _BODY + 12
_BYTE = ir.IntType(8)


def _field(offset: int, kind: Any = I64) -> Any:
    """A function for kernels, from an object's address to the integer or pointer at this offset."""
    return emitted(types.int64)(lambda given: given.new(given.builder.zext((given + offset).read(kind).ir, I64)))


def call_python(anywhere: Value, name: str, *arguments: Value) -> Value:
    """Call a function of Python's C interface whose arguments and result are pointers or sizes."""
    builder = anywhere.builder
    signature = ir.FunctionType(I64, [I64] * len(arguments))
    # Numba may have declared it with pointers, which are passed in the same way.
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return anywhere.new(builder.call(builder.bitcast(function, signature.as_pointer()), [a.ir for a in arguments]))


def _python_function(name: str) -> Any:
    return emitted(types.int64)(lambda *arguments: call_python(arguments[0], name, *arguments))


type_of = _field(_TYPE)
numpy_integer = _field(_BODY)
"""The value of an `np.int64`."""
item_count = _field(_BODY)
"""Of a list or a tuple."""
array_data, array_dimensions, array_dtype = _field(_DATA), _field(_DIMENSIONS, I32), _field(_DTYPE)
dtype_number, dtype_byte_order = _field(_TYPE_NUMBER, I32), _field(_BYTE_ORDER, _BYTE)

dict_item = _python_function("PyDict_GetItem")
"""The value under a key, or 0."""
integer_value, new_float = _python_function("PyLong_AsLongLong"), _python_function("PyNumber_Float")
sequence_length, new_sequence_item = _python_function("PySequence_Size"), _python_function("PySequence_GetItem")
let_go = _python_function("Py_DecRef")
"""Of what a function named `new_...` gave."""


@emitted(types.float64)
def float_value(given: Any) -> Any:
    """Of a float or an `np.float64`."""
    return (given + _BODY).read(F64)


@emitted(types.int64)
def list_item(given: Any, position: Any) -> Any:
    return ((given + _LIST_ITEMS).read(I64) + position * 8).read(I64)


@emitted(types.int64)
def tuple_item(given: Any, position: Any) -> Any:
    return (given + _TUPLE_ITEMS + position * 8).read(I64)


@emitted(types.UniTuple(types.int64, 2))
def array_axis(given: Any, axis: Any) -> tuple[Any, ...]:
    """Its length and its step in bytes."""
    return tuple(((given + field).read(I64) + axis * 8).read(I64) for field in (_SHAPE, _STRIDES))


@emitted(types.int64)
def new_result(function: Any, argument: Any) -> Any:
    """Call a Python function. If it raises, so does the kernel."""
    result, builder = call_python(function, "PyObject_CallOneArg", function, argument), function.builder
    with builder.if_then(builder.icmp_signed("==", result.ir, I64(0)), likely=False):
        builder.ret(RETCODE_EXC)
    return result


@emitted(types.UniTuple(types.int64, 3))
def next_entry(record: Any, cursor: Any) -> tuple[Any, ...]:
    """Of a dict, from a cursor that starts at 0: the next cursor, the key and the value. Past the end the key is 0."""
    builder = record.builder
    cells = [cgutils.alloca_once_value(builder, start) for start in (cursor.ir, I64(0), I64(0))]
    call_python(record, "PyDict_Next", record, *(record.new(builder.ptrtoint(cell, I64)) for cell in cells))
    return tuple(record.new(builder.load(cell)) for cell in cells)


@emitted(types.int64)
def text_order(first: Any, second: Any) -> Any:
    """0 if two strs are equal."""
    builder, order = first.builder, call_python(first, "PyUnicode_Compare", first, second)
    return first.new(builder.sext(builder.trunc(order.ir, I32), I64))  # it returns a C int


@emitted(types.int64)
def error_occurred(anywhere: Any) -> Any:
    """Whether the last call into Python failed. The error is cleared."""
    error = call_python(anywhere, "PyErr_Occurred")
    call_python(anywhere, "PyErr_Clear")
    return error


def _peek(address: int, kind: Any = ctypes.c_int64) -> Any:
    return kind.from_address(address).value


def _findings() -> Iterator[tuple[str, bool]]:
    """Each part of a known object, and whether it lies where it should. A pointer comes after the fields around it."""
    number, whole, key = 0.1, np.int64(-7), "key"
    items, record = [number, whole, key], {key: number}
    fixed_items, addresses = tuple(items), list(map(id, items))
    array = np.zeros((6, 10), ">f4")[1::2, ::5]

    yield "an object's type", ctypes.sizeof(ctypes.c_void_p) == 8 and _peek(id(number) + _TYPE) == id(float)
    for given in (number, np.float64(number)):
        yield "a float's value", _peek(id(given) + _BODY, ctypes.c_double) == number
    yield "a NumPy integer's value", _peek(id(whole) + _BODY) == whole
    yield "a tuple's length", _peek(id(fixed_items) + _BODY) == 3
    yield "a tuple's items", [_peek(id(fixed_items) + _TUPLE_ITEMS + 8 * i) for i in range(3)] == addresses
    yield "a list's length", _peek(id(items) + _BODY) == 3 and list.__basicsize__ == _LIST_ITEMS + 16
    yield "a list's items", [_peek(_peek(id(items) + _LIST_ITEMS) + 8 * i) for i in range(3)] == addresses
    look_up = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)(("PyDict_GetItem", ctypes.pythonapi))
    yield "a dict's values", look_up(id(record), id(key)) == id(number)
    yield "an array's data", _peek(id(array) + _DATA) == array.ctypes.data
    yield "an array's dimensions", _peek(id(array) + _DIMENSIONS, ctypes.c_int32) == 2
    yield "an array's dtype", _peek(id(array) + _DTYPE) == id(array.dtype)
    for part, field, expected in (("shape", _SHAPE, array.shape), ("strides", _STRIDES, array.strides)):
        yield f"an array's {part}", tuple(_peek(_peek(id(array) + field) + 8 * axis) for axis in range(2)) == expected
    yield "a dtype's number", _peek(id(array.dtype) + _TYPE_NUMBER, ctypes.c_int32) == array.dtype.num
    yield "a dtype's byte order", _peek(id(array.dtype) + _BYTE_ORDER, ctypes.c_char) == array.dtype.byteorder.encode()


def check() -> None:
    """Refuse a Python or a NumPy whose objects kernels would misread."""
    for part, is_in_place in _findings():
        if not is_in_place:
            raise StreamridgeError(
                f"streamridge reads objects in place, but {platform.python_implementation()} "
                f"{platform.python_version()} with NumPy {np.__version__} does not keep {part} where it expects. "
                "Upgrade streamridge, or use an older 64-bit CPython or NumPy"
            )


check()
