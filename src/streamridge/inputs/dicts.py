"""Lists of dicts."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from streamridge.inputs.tables import Key, Table
from streamridge.inputs.vectors import ABSENT, Vector, as_numbers, objects
from streamridge.kernels.codegen.compiler import PythonObject, direct_kernel
from streamridge.kernels.codegen.simd import at
from streamridge.kernels.columns import Floats
from streamridge.kernels.reading.objects import Reader, read_rows, reader_of


class Dicts(Table):
    is_named, is_ordered = True, False

    def __init__(self, records: Sequence[Any]) -> None:
        self.records, self.length = records, len(records)

    @cached_property
    def _dicts(self) -> Sequence[dict[str, Any]]:
        if self._are_plain_dicts and {str}.issuperset(map(type, set().union(*self.records))):
            return self.records
        items = (record.items() if hasattr(record, "items") else () for record in self.records)
        return [{str(key): value for key, value in pairs} for pairs in items]

    @cached_property
    def _key_counts(self) -> Counter[str]:
        counts = Counter(chain.from_iterable(self.records)) if self._are_plain_dicts else None
        return counts if counts and set(map(type, counts)) == {str} else Counter(chain.from_iterable(self._dicts))

    @property
    def names(self) -> list[str]:  # type: ignore[override]
        return list(self._key_counts)

    @property
    def width(self) -> int:  # type: ignore[override]
        return len(self._key_counts)

    def usual_names(self) -> list[str]:
        """The keys that at least half of the records have."""
        return [name for name, count in self._key_counts.items() if 2 * count >= self.length]

    def is_blank(self) -> bool:
        return not any(hasattr(record, "items") and len(record) for record in self.records)

    def lacks(self, names: Sequence[str]) -> list[str]:
        return []  # each record that lacks a key is refused by itself

    @cached_property
    def _are_plain_dicts(self) -> bool:
        return set(map(type, self.records)) == {dict}  # a defaultdict would invent the keys it lacks

    def column(self, key: Key) -> Vector:
        if self._are_plain_dicts:
            with suppress(KeyError):
                return objects(list(map(itemgetter(key), self.records)))
        return objects([record.get(str(key), ABSENT) for record in self._dicts])

    def non_records(self) -> list[int]:
        if self._are_plain_dicts:
            return []
        return [row for row, record in enumerate(self.records) if not hasattr(record, "items")]

    def slice(self, start: int, stop: int) -> Table:
        return Dicts(self.records[start:stop])

    def text_in(self, keys: Sequence[Key]) -> tuple[Key, object] | None:
        first = self.slice(0, 1)  # one number settles it, so most columns need no further look
        return super().text_in([key for key in keys if np.isnan(as_numbers(first.column(key), "X")[0])])

    def numbers(self, keys: Sequence[Key]) -> list[Vector]:
        if keys and self._are_plain_dicts:
            names, values = list(map(str, keys)), np.empty((self.length, len(keys)))
            if _read_plain_numbers(reader_of(names), self.records, values):
                return [values]
        return super().numbers(keys)


@direct_kernel
def _read_plain_numbers(reader: Reader, records: PythonObject, out: Floats) -> bool:
    """Whether every record has a float or an integer under each of the reader's names."""
    return read_rows(reader, at(records), False, len(out), (0, out.shape[1]), (at(out), out.strides[0]))
