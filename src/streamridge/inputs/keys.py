"""The `keys` of a batch, in any form, as one key per row."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamridge.errors import InputError
from streamridge.inputs.forms import table_or_vector
from streamridge.inputs.names import listed
from streamridge.inputs.tables import Key, Table
from streamridge.inputs.vectors import Vector, as_vector, objects


def read_keys(given: Any, length: int | None, columns: Sequence[str] = (), what: str = "keys") -> Vector:
    """One key per row, for `as_labels`. A single value is repeated. Several columns give tuples, in the given order.

    `what` is the argument's name, for errors.

    >>> read_keys({"item": ["tea", "jam"], "store": [1, 2]}, 2, ["store", "item"]).tolist()
    [(1, 'tea'), (2, 'jam')]
    """
    if isinstance(given, list | tuple):  # NumPy would turn tuples into rows, and give mixed values one type
        given = objects(list(given))
    elif (table := _table(given, what)) is not None:
        names: list[Key] = [*(table.names or range(table.width))]
        if columns and table.names:
            if sorted(columns) != sorted(table.names):
                raise InputError(f"keys has the columns {listed(table.names)}; expected {listed(columns)}, as before")
            names = [*columns]
        if len(names) == 1:
            given = table.column(names[0])
        else:
            given = objects(list(zip(*(_parts(table, name) for name in names), strict=True)))
    return as_vector(given, len(given) if length is None else length, what)


def key_columns_of(given: Any) -> tuple[str, ...]:
    """The names of the columns that make these keys, if they have names and are several."""
    table = _table(given, "keys")
    return tuple(table.names) if table is not None and table.names and table.width > 1 else ()


def _table(given: Any, what: str) -> Table | None:
    if not (isinstance(given, Mapping) or hasattr(type(given), "columns") or _has_columns(given)):
        return None
    table = table_or_vector(given, what)
    if not isinstance(table, Table) or not table.width:
        raise InputError(f"{what} has no columns; expected one label per row, or a frame of the columns that make it")
    return table


def _has_columns(given: Any) -> bool:
    return isinstance(given, np.ndarray) and (given.ndim == 2 or given.dtype.names is not None)


def _parts(table: Table, name: Key) -> list[Any]:
    """Each row's label in this column, or None."""
    labels = table.labels(name)
    parts: list[Any] = objects([*labels.values, None])[labels.codes].tolist()
    return parts
