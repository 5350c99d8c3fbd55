"""Recognising which form data has come in."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from streamridge.errors import InputError
from streamridge.inputs.dicts import Dicts, as_record, has_records
from streamridge.inputs.frames import read_frame
from streamridge.inputs.indexes import check_row_order
from streamridge.inputs.series import library_of, objects
from streamridge.inputs.sparse import Sparse
from streamridge.inputs.tables import Columns, Matrix, Table, TensorMatrix
from streamridge.inputs.tensors import is_tensor
from streamridge.inputs.vectors import Vector, as_array

_PLAIN_COLUMNS = frozenset({list, np.ndarray})


def table_or_vector(given: Any, what: str) -> Table | Vector:
    """A table, or else an array that is not two-dimensional."""
    kind = type(given)
    if kind is np.ndarray:
        array = given
    elif kind is dict:
        return _read_columns(given, what)
    elif (library := library_of(given)) is not None:
        array = library.array(given)
    elif isinstance(given, (list, tuple)):
        if has_records(given):
            return Dicts(given)
        array = _cells(given, what)
    elif (hasattr(kind, "columns") or hasattr(kind, "__arrow_c_stream__")) and (frame := read_frame(given, what)):
        return frame
    elif hasattr(kind, "tocsr"):
        return Sparse.read(given)
    elif isinstance(given, Mapping):
        return _read_columns(given, what)
    elif is_tensor(given) and given.ndim == 2 and not getattr(given, "is_nested", False):  # PyTorch's ragged rows
        return TensorMatrix(given)
    else:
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
    columns = dict(zip(map(str, given), given.values(), strict=True))
    if not _PLAIN_COLUMNS.issuperset(map(type, columns.values())):
        if all(isinstance(column, Mapping) for column in columns.values()):
            raise InputError(
                f"{what} is a dict of dicts; expected a list of dicts, or a dict of lists. From pandas, pass the frame "
                "itself or to_dict('records')"
            )
        check_row_order({what: columns})
        columns = {name: column if type(column) is list else _cells(column, what) for name, column in columns.items()}
    return Columns(columns, what)


def read_features(given: Any) -> Table:
    table = given if isinstance(given, Table) else table_or_vector(given, "X")
    if isinstance(table, Table):
        return table
    if table.ndim == 1 and (len(table) == 0 or table.dtype == object):
        rows = table.tolist()
        if all(row is None or as_record(row) is not None for row in rows):
            return Dicts(rows)  # an empty poll, or one of tombstones, among others
        if all(type(row) in (list, np.ndarray) for row in rows):
            return read_features(rows)
    came = f"has shape {table.shape}" if table.ndim else f"is a {type(given).__name__}"
    remedy = "For one row use update_one or predict_one, and for one feature X.reshape(-1, 1)"
    if table.ndim > 2:
        items, last = table.shape[0], table.shape[-1]
        remedy = (
            f"For a row from each vector on the last axis, such as each token's, pass X.reshape(-1, {last}). "
            f"For a row from each of the {items} items, pool over the other axes or pass X.reshape({items}, -1)"
        )
    raise InputError(
        f"X {came}; expected rows and columns (a 2-D array, a frame, a sparse matrix or a list of dicts). {remedy}"
    )


def one_row(given: Any, what: str) -> Any:
    """A row or its targets, as a batch of one."""
    if hasattr(type(given), "tocsr"):
        return given.reshape(1, -1) if given.ndim == 1 else given
    if as_record(given) is not None:
        return [given]
    array = _cells(given, what)
    if array.ndim > 1 or (what == "x" and array.ndim == 0):
        raise InputError(f"{what} has shape {array.shape}; expected one row. For several, use update or predict")
    return array[None]
