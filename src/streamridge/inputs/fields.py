"""The columns that terms name. A dotted name is a column if there is one, and otherwise a field of a nested record."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from streamridge.errors import InputError
from streamridge.inputs.dicts import Dicts
from streamridge.inputs.labels import Labels
from streamridge.inputs.names import listed
from streamridge.inputs.sparse import Sparse
from streamridge.inputs.tables import Key, Table
from streamridge.inputs.vectors import ABSENT, Vector, is_null, objects
from streamridge.kernels.columns import Integers

_POSITION = re.compile(r"x(0|[1-9]\d{0,8})")


class NestedFields(Table):
    """Some columns and nested fields of a table, under their names."""

    is_named = True
    names: list[str]

    def __init__(self, table: Table, names: Sequence[str]) -> None:
        self.table, self.names, self.length, self.width = table, list(names), table.length, len(names)
        self._sources: Mapping[Any, tuple[Table, Key]] = (
            _by_name(table, names) if table.is_named else _by_place(table, names)
        )

    def column(self, key: Key) -> Vector:
        table, own_key = self._sources[key]
        return table.column(own_key)

    def labels(self, key: Key) -> Labels:
        table, own_key = self._sources[key]
        return table.labels(own_key)

    def nulls(self, key: Key, rows: Integers) -> Vector:
        table, own_key = self._sources[key]
        return table.nulls(own_key, rows)

    def numbers(self, keys: Sequence[Key]) -> list[Vector]:
        if self.table.is_named and all(self._sources[key][0] is self.table for key in keys):
            return self.table.numbers(keys)
        return super().numbers(keys)

    def slice(self, start: int, stop: int) -> Table:
        return NestedFields(self.table.slice(start, stop), self.names)


class _NestedDicts(Dicts):
    """Records in which a dotted name may also be a path."""

    def column(self, key: Key) -> Vector:
        return objects([field_of(record, str(key)) for record in self.records])

    def numbers(self, keys: Sequence[Key]) -> list[Vector]:
        return Table.numbers(self, keys)


@lru_cache(maxsize=1024)
def _splits(name: str) -> list[tuple[str, str]]:
    """Each way to cut the name at a dot, the longest first part first."""
    return [(name[:at], name[at + 1 :]) for at in reversed(range(len(name))) if name[at] == "."]


def field_of(record: Any, name: str) -> Any:
    """The value under this key or else at this path, or `ABSENT`.

    >>> field_of({"item": {"price": 2.5}}, "item.price"), field_of({"item": None}, "item.price")
    (2.5, absent)
    """
    if type(record) is not dict and not isinstance(record, Mapping):
        return ABSENT
    if name in record:
        return record[name]
    for outer, inner in _splits(name):
        if outer in record and (value := field_of(record[outer], inner)) is not ABSENT:
            return value
    return ABSENT


def _by_name(table: Table, names: Sequence[str]) -> dict[str, tuple[Table, Key]]:
    if isinstance(table, Dicts):
        nested = _NestedDicts(table.records)
        return {name: (nested if "." in name else table, name) for name in names}
    sources: dict[str, tuple[Table, Key]] = {name: (table, name) for name in names}
    found = {name: _find_nested(table, name) for name in table.lacks(names)}
    if lacking := [name for name, source in found.items() if source is None]:
        raise InputError(f"X lacks {listed(lacking)}; it has {listed(table.names or ())}, so add or rename")
    return sources | {name: source for name, source in found.items() if source is not None}


def _find_nested(table: Table, name: str) -> tuple[Table, Key] | None:
    for outer, inner in _splits(name):
        if table.lacks([outer]):
            continue
        if (struct := table.struct(outer)) is not None:
            if found := _find_nested(struct, inner) if struct.lacks([inner]) else (struct, inner):
                return found
        else:
            records = table.column(outer).tolist()
            if any(isinstance(record, Mapping) for record in records) or all(map(is_null, records)):
                return _NestedDicts(records), inner
    return None


def _by_place(table: Table, names: Sequence[str]) -> dict[str, tuple[Table, Key]]:
    """An array's columns are called x0, x1 and so on. Other names take them in order."""
    if isinstance(table, Sparse):
        raise InputError("sparse rows cannot have terms; pass a frame or records, or leave terms= out")
    if all(_POSITION.fullmatch(name) and int(name[1:]) < table.width for name in names):
        return {name: (table, int(name[1:])) for name in names}
    if table.width != len(names) or all(map(_POSITION.fullmatch, names)):
        raise InputError(
            f"X has {table.width} columns without names, and the terms read {listed(names)}; expected a frame or "
            "records, or an array of those columns"
        )
    return {name: (table, position) for position, name in enumerate(names)}
