"""The `keys` of a batch, in any form, as one key per row."""

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from streamridge.errors import InputError
from streamridge.inputs.dicts import Dicts
from streamridge.inputs.forms import table_or_vector
from streamridge.inputs.labels import Label, as_label, is_column, label_numbers, labels_in
from streamridge.inputs.series import objects
from streamridge.inputs.tables import Key, Table
from streamridge.inputs.tensors import is_tensor
from streamridge.inputs.vectors import Vector, as_vector, listed
from streamridge.kernels.admitting.block import NO_LABEL
from streamridge.kernels.columns import Integers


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


def key_numbers(
    known: Mapping[Label, int], keys: Any, one_key: bool, unknown: int
) -> int | list[int] | Integers | None:
    """The number of one key, or those of a list or a vector of keys: NO_LABEL for what is no key.

    None for any other form, which is for `read_keys`.
    """
    kind = type(keys)
    if kind is str or kind is int:
        return known.get(keys, unknown)
    if one_key:
        return NO_LABEL if (label := as_label(keys)) is None else known.get(label, unknown)
    if is_column(keys):
        return label_numbers(keys, lambda labels: list(map(known.get, labels, repeat(unknown))))
    return None


def refuse_column_name(table: Table, what: str, given: Any) -> None:
    """Text for a whole batch that is also the name of one of its columns could mean either."""
    if isinstance(given, str) and table.has(given):
        own = f"[row[{given!r}] for row in X]" if isinstance(table, Dicts) else f"X[{given!r}]"
        raise InputError(
            f"{what}={given!r} is ambiguous, since X has a column of that name. For that column's values, pass "
            f"{what}={own}. To give every row that text, pass {what}=[{given!r}] * {table.length}"
        )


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
    if isinstance(given, np.ndarray):
        return given.ndim == 2 or given.dtype.names is not None
    return is_tensor(given) and given.ndim == 2


def _parts(table: Table, name: Key) -> list[Any]:
    """Each row's label in this column, or None."""
    labels = labels_in(table.distinct(name))
    parts: list[Any] = objects([*labels.values, None])[labels.codes].tolist()
    return parts
