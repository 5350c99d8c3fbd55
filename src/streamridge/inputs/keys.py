"""The `keys` of a batch, in any form, as one key per row."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamridge.errors import InputError
from streamridge.inputs.forms import table_or_vector
from streamridge.inputs.tables import Key, Table
from streamridge.inputs.vectors import Vector, as_vector, objects


def read_keys(given: Any, length: int) -> Vector:
    """One key per row, for `as_labels`. Several columns give tuples, and a single value is repeated.

    >>> read_keys({"store": [1, 2], "item": ["tea", "jam"]}, 2).tolist()
    [(1, 'tea'), (2, 'jam')]
    """
    if isinstance(given, list | tuple):  # NumPy would turn tuples into rows, and give mixed values one type
        return as_vector(objects(list(given)), length, "keys")
    if not (isinstance(given, Mapping) or hasattr(type(given), "columns") or _has_columns(given)):
        return as_vector(given, length, "keys")
    table = table_or_vector(given, "keys")
    if not isinstance(table, Table) or not table.width:
        raise InputError("keys has no columns; expected one key per row, or a frame of the columns that make it")
    names: list[Key] = [*(table.names or range(table.width))]
    if len(names) == 1:
        return as_vector(table.column(names[0]), length, "keys")
    return as_vector(objects(list(zip(*(_parts(table, name) for name in names), strict=True))), length, "keys")


def _has_columns(given: Any) -> bool:
    return isinstance(given, np.ndarray) and (given.ndim == 2 or given.dtype.names is not None)


def _parts(table: Table, name: Key) -> list[Any]:
    """Each row's label in this column, or None."""
    labels = table.labels(name)
    parts: list[Any] = objects([*labels.values, None])[labels.codes].tolist()
    return parts
