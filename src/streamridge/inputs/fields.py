"""A table seen through the names that a model reads, some of which reach into its columns."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import groupby

from streamridge.errors import InputError
from streamridge.inputs.dicts import Dicts
from streamridge.inputs.paths import VectorColumn, splits
from streamridge.inputs.series import Distinct
from streamridge.inputs.sparse import Sparse
from streamridge.inputs.tables import Key, Matrix, Table
from streamridge.inputs.vectors import Vector, is_null, listed

_POSITION = re.compile(r"x(0|[1-9]\d{0,8})")

Origin = tuple[Table, Key]


class _Parts(Matrix):
    """The parts of a column of vectors."""

    def __init__(self, vector: VectorColumn, table: Table, key: Key) -> None:
        super().__init__(vector.matrix_of(table.array(key)))
        self.vector, self.source = vector, (table, key)


class ColumnView(Table):
    is_named = True
    names: list[str]

    def __init__(self, table: Table, sources: Mapping[str, Origin]) -> None:
        self.names, self.length, self.width = list(sources), table.length, len(sources)
        self._sources = sources

    def array(self, key: Key) -> Vector:
        table, own_key = self._sources[str(key)]
        return table.array(own_key)

    def distinct(self, key: Key) -> Distinct:
        table, own_key = self._sources[str(key)]
        return table.distinct(own_key)

    def numbers(self, keys: Sequence[Key]) -> list[Vector]:
        runs = groupby((self._sources[str(key)] for key in keys), key=lambda source: source[0])
        return [block for table, run in runs for block in table.numbers([own_key for _, own_key in run])]

    def part_of(self, key: Key) -> tuple[VectorColumn, Table, Key] | None:
        """The column of vectors that this is a part of, and where that is."""
        table, _ = self._sources[str(key)]
        return (table.vector, *table.source) if isinstance(table, _Parts) else None


def by_name(table: Table, names: Sequence[str], vectors: Sequence[VectorColumn]) -> Table:
    """The table, with any of these names that it lacks looked for within its columns."""
    lacking = table.lacks(names)
    if not lacking and not (vectors and isinstance(table, Dicts)):
        return table
    sources: dict[str, Origin | None] = {name: (table, name) for name in names}
    sources |= {name: _find(table, name) for name in lacking}
    for vector in vectors:
        first_part = next(iter(vector.positions))
        if first_part not in (table.names or ()) and (source := _find(table, vector.name)):
            parts = _Parts(vector, *source)
            sources |= {name: (parts, position) for name, position in vector.positions.items()}
    found = {name: source for name, source in sources.items() if source is not None}
    return ColumnView(table, found) if len(found) == len(names) else table


def _find(table: Table, name: str) -> Origin | None:
    if not table.lacks([name]):
        return table, name
    for outer, inner in splits(name):
        if table.lacks([outer]):
            continue
        if (struct := table.struct(outer)) is not None:
            if found := _find(struct, inner):
                return found
        else:
            records = table.column(outer).tolist()
            if any(isinstance(record, Mapping) for record in records) or all(map(is_null, records)):
                return Dicts(records), inner
    return None


def by_place(table: Table, names: tuple[str, ...]) -> Table:
    """A table without names, for terms that read these."""
    if isinstance(table, Sparse):
        raise InputError("sparse rows cannot have terms; pass a frame or records, or leave terms= out")
    positions = positions_for_terms(names, table.width)
    return ColumnView(table, {name: (table, position) for name, position in zip(names, positions, strict=True)})


@lru_cache(maxsize=64)
def positions_for_terms(names: tuple[str, ...], width: int) -> Sequence[int]:
    """An array's columns are called x0, x1 and so on, and other names take them in order."""
    if all(_POSITION.fullmatch(name) and int(name[1:]) < width for name in names):
        return [int(name[1:]) for name in names]
    if width != len(names) or all(map(_POSITION.fullmatch, names)):
        raise InputError(
            f"X has {width} columns without names, and the terms read {listed(names)}; expected a frame or "
            "records, or an array of those columns"
        )
    return range(width)
