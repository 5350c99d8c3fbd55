"""Recognising which form data has come in."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from streamridge.errors import InputError
from streamridge.inputs.dicts import Dicts
from streamridge.inputs.frames import read_frame
from streamridge.inputs.indexes import check_row_order
from streamridge.inputs.sparse import Sparse
from streamridge.inputs.tables import Columns, Matrix, Table
from streamridge.inputs.vectors import Vector, as_array, objects


def table_or_vector(given: Any, what: str) -> Table | Vector:
    """A table, or else an array that is not two-dimensional."""
    if not isinstance(given, np.ndarray):
        if hasattr(type(given), "tocsr"):
            return Sparse.read(given)
        if isinstance(given, list | tuple):
            if any(isinstance(item, Mapping) for item in given[:100]):
                return Dicts(given)
        elif isinstance(given, Mapping):
            return _read_columns(given, what)
        elif (hasattr(type(given), "columns") or hasattr(given, "__arrow_c_stream__")) and (
            frame := read_frame(given, what)
        ):
            return frame
    array = _cells(given, what)
    if array.dtype.names:
        return Columns({name: array[name] for name in array.dtype.names}, what)
    return Matrix(array) if array.ndim == 2 else array


def _cells(given: Any, what: str) -> Vector:
    """Like `as_array`, but one value that is no real number does not lend its type to a whole list."""
    array = as_array(given, what)
    if array.dtype.kind not in "cmM" or isinstance(given, np.ndarray):
        return array
    if array.ndim == 0:
        return objects([given]).reshape(())
    if isinstance(given, list | tuple) and array.ndim <= 2:
        return objects(list(given if array.ndim == 1 else chain.from_iterable(given))).reshape(array.shape)
    return array


def _read_columns(given: Mapping[Any, Any], what: str) -> Table:
    if given and all(isinstance(column, Mapping) for column in given.values()):
        raise InputError(
            f"{what} is a dict of dicts; expected a list of dicts, or a dict of lists. From pandas, pass the frame "
            "itself or to_dict('records')"
        )
    check_row_order({what: given})
    return Columns({str(name): _column(column, what) for name, column in given.items()}, what)


def _column(given: Any, what: str) -> Vector:
    """A tuple in a list is a label, where NumPy would make it a row."""
    has_tuples = type(given) is list and any(issubclass(kind, tuple) for kind in set(map(type, given)))
    return objects(given) if has_tuples else _cells(given, what)


def read_features(given: Any) -> Table:
    table = table_or_vector(given, "X")
    if isinstance(table, Table):
        return table
    if table.ndim == 1 and all(item is None or isinstance(item, Mapping) for item in table):
        return Dicts(table.tolist())  # an empty poll, or one of tombstones, among others
    came = f"has shape {table.shape}" if table.ndim else f"is a {type(given).__name__}"
    raise InputError(
        f"X {came}; expected rows and columns (a 2-D array, a frame, a sparse matrix or a list of dicts). "
        "For one row use update_one or predict_one, and for one feature X.reshape(-1, 1)"
    )


PLAIN_ROWS = frozenset({dict, np.ndarray, list, tuple})


def as_plain_row(given: Any) -> Any:
    """Any mapping or pandas row as a dict, and a named tuple as a tuple. Anything else stays as it is."""
    if hasattr(type(given), "items") and not (hasattr(type(given), "columns") or hasattr(type(given), "tocsr")):
        return dict(given.items())
    return tuple(given) if isinstance(given, tuple) else given


def one_row(given: Any, what: str) -> Any:
    """A row or its targets, as a batch of one."""
    if hasattr(type(given), "tocsr"):
        return given.reshape(1, -1) if given.ndim == 1 else given
    if type(given := as_plain_row(given)) is dict:
        return [given]
    array = _cells(given, what)
    if array.ndim > 1 or (what == "x" and array.ndim == 0):
        raise InputError(f"{what} has shape {array.shape}; expected one row. For several, use update or predict")
    return array[None]
