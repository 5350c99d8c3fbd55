"""Records: dicts, and any other rows whose values have names."""

import math
import re
from collections import Counter, namedtuple
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from itertools import chain, repeat
from operator import contains, itemgetter
from typing import Any

import numpy as np

from streamridge.errors import InputError
from streamridge.inputs.paths import VectorColumn, field_of
from streamridge.inputs.series import is_kind, objects
from streamridge.inputs.tables import Key, Table
from streamridge.inputs.vectors import NUMBER, Vector, as_numbers, listed
from streamridge.kernels.reading.objects import InputField, Reader, read_into

_TEXT = frozenset({str})
_UNNAMED_ROWS = frozenset({list, tuple, np.ndarray, float, int, type(None)})


def as_record(row: Any) -> dict[Any, Any] | None:
    """A dict of any row whose values have names: a mapping, a named tuple, a series, a structured or a database's row.

    >>> as_record(np.array((2.5, 3), [("temp", float), ("load", int)])[()]), as_record((2.5, 3))
    ({'temp': 2.5, 'load': 3}, None)
    """
    kind = type(row)
    if kind is dict:
        return row  # type: ignore[no-any-return]
    if kind is np.ndarray and row.ndim == 0 and row.dtype.names:
        return as_record(row[()])
    if kind in _UNNAMED_ROWS:
        return None
    if isinstance(row, Sequence) and (names := getattr(row, "_fields", None) or getattr(row, "__fields__", None)):
        return dict(zip(names, row, strict=True))  # the second is Spark's
    if isinstance(row, Mapping):
        return dict(row.items())
    if is_kind(kind, "pandas", "Series"):
        return dict(zip(row.index.tolist(), row.tolist(), strict=True))
    if isinstance(row, np.void):
        return row.dtype.names and dict(zip(row.dtype.names, row.tolist(), strict=True))  # type: ignore[return-value]
    return dict(row) if is_kind(kind, "sqlite3", "Row") else None


def with_lost_names(row: Any, names: tuple[str, ...]) -> Any:
    """The row, or a dict of it if it is a named tuple that has `_0` or the like for some of these names.

    That is what pandas' `itertuples` calls a column whose name is no identifier.
    """
    if isinstance(row, tuple) and _has_lost(getattr(row, "_fields", ()), names):
        return dict(zip(names, row, strict=False))
    return row


@lru_cache(maxsize=64)
def _has_lost(fields: tuple[str, ...], names: tuple[str, ...]) -> bool:
    lost = [name for name in names if name not in fields and re.split(r"[.\[]", name)[0] not in fields]
    if not lost or not any(field == f"_{position}" for position, field in enumerate(fields)):
        return False
    if fields[: len(names)] != namedtuple("Row", names, rename=True)._fields:  # type: ignore[attr-defined]
        raise InputError(
            f"the named tuples lack {listed(lost)}, and their fields {listed(fields)} do not tell where that is; "
            f"expected the order {listed(names)}, with no index before it, or pass the frame itself"
        )
    return True


def has_records(rows: Sequence[Any]) -> bool:
    first = rows[:100]
    return not _UNNAMED_ROWS.issuperset(map(type, first)) and any(as_record(row) is not None for row in first)


def _by_text(record: dict[Any, Any]) -> dict[str, Any]:
    return record if _TEXT.issuperset(map(type, record)) else {str(key): value for key, value in record.items()}


def _values_of(names: Sequence[str], paths: Sequence[int], vectors: Iterable[VectorColumn], row: Any) -> list[Any]:
    if (record := as_record(row)) is None:
        return [math.inf] * len(names)  # which is valid in no column, as a null might be
    record = _by_text(record)
    for vector in vectors:
        record = vector.parts_of(field_of(record, vector.name)) | record
    values = list(map(record.get, names))
    for place in paths:
        values[place] = field_of(record, names[place])
    return values


def record_reader(
    fields: Iterable[InputField], vectors: Iterable[VectorColumn] = (), by_position: bool = False
) -> Reader:
    """For fields that have names."""
    fields = tuple(fields)
    names = [str(field.name) for field in fields]
    paths = [place for place, name in enumerate(names) if "." in name]
    return Reader(fields, partial(_values_of, names, paths, tuple(vectors)), by_position)


@lru_cache(maxsize=64)
def _reader_of_numbers(keys: tuple[Key, ...]) -> Reader:
    return record_reader(NUMBER._replace(name=str(key)) for key in keys)


class Dicts(Table):
    """A row that is no record has no values."""

    is_named = True

    def __init__(self, rows: Sequence[Any]) -> None:
        self.rows, self.length = rows, len(rows)

    @cached_property
    def records(self) -> Sequence[dict[Any, Any]]:
        return self.rows if set(map(type, self.rows)) == {dict} else [as_record(row) or {} for row in self.rows]

    @cached_property
    def is_ordered(self) -> bool:  # type: ignore[override]
        """The order of a mapping's keys means nothing, unlike that of a tuple's fields."""
        return any(self.records) and not any(issubclass(kind, Mapping) for kind in set(map(type, self.rows)))

    @cached_property
    def _key_counts(self) -> Counter[str]:
        counts = Counter(chain.from_iterable(self.records))
        return counts if _TEXT.issuperset(map(type, counts)) else Counter(map(str, counts.elements()))

    @property
    def names(self) -> list[str]:  # type: ignore[override]
        return list(self._key_counts)

    @property
    def width(self) -> int:  # type: ignore[override]
        return len(self._key_counts)

    def usual_names(self) -> list[str]:
        """The keys that at least half of the records have."""
        return [name for name, count in self._key_counts.items() if 2 * count >= self.length]

    def with_lost_names(self, names: tuple[str, ...]) -> "Dicts":
        if not self.rows or with_lost_names(self.rows[0], names) is self.rows[0]:
            return self
        return Dicts([with_lost_names(row, names) for row in self.rows])

    def is_blank(self) -> bool:
        return not any(self.records)

    def has(self, name: str) -> bool:
        return any(map(contains, self.records, repeat(name)))

    def has_just(self, names: Sequence[Key]) -> bool:
        return False

    def lacks(self, names: Sequence[str]) -> list[str]:
        return []  # each record that lacks a key is refused by itself

    def array(self, key: Key) -> Vector:
        with suppress(KeyError):
            return objects(list(map(itemgetter(key), self.records)))
        return objects([field_of(_by_text(record), str(key)) for record in self.records])

    def head(self, key: Key, rows: int) -> Vector:
        return Dicts(self.records[:rows]).array(key)

    def non_records(self) -> list[int]:
        return [] if self.records is self.rows else [n for n, row in enumerate(self.rows) if as_record(row) is None]

    def slice(self, start: int, stop: int) -> Table:
        return Dicts(self.rows[start:stop])

    def text_in(self, keys: Sequence[Key]) -> tuple[Key, object] | None:
        first = self.slice(0, 1)  # one number settles it, so most columns need no further look
        return super().text_in([key for key in keys if np.isnan(as_numbers(first.column(key), "X")[0])])

    def numbers(self, keys: Sequence[Key]) -> list[Vector]:
        if not keys:
            return []
        values = np.empty((self.length, len(keys)))
        read_into(_reader_of_numbers(tuple(keys)), self.records, values.T)
        return [values]
