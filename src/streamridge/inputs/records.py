"""Lists of dicts."""

import struct
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, starmap
from operator import itemgetter
from typing import Any

import numpy as np

from streamridge.inputs.tables import Key, Table
from streamridge.inputs.vectors import ABSENT, Vector, as_numbers, objects


class Records(Table):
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
        return Records(self.records[start:stop])

    def text_in(self, keys: Sequence[Key]) -> tuple[Key, object] | None:
        first = self.slice(0, 1)  # one number settles it, so most columns need no further look
        return super().text_in([key for key in keys if np.isnan(as_numbers(first.column(key), "X")[0])])

    def numbers(self, keys: Sequence[Key]) -> list[Vector]:
        if len(keys) > 1 and self._are_plain_dicts:
            with suppress(KeyError, TypeError, OverflowError, struct.error):
                rows = list(map(itemgetter(*keys), self.records))
                if _are_real(rows):
                    packed = b"".join(starmap(struct.Struct(f"{len(keys)}d").pack, rows))
                    return [np.frombuffer(packed).reshape(self.length, -1)]
        return super().numbers(keys)


def _are_real(rows: list[tuple[Any, ...]]) -> bool:
    """struct would also take NumPy's complex numbers and times. A sum finds them faster than a look at each type."""
    with np.errstate(all="ignore"):
        return isinstance(sum(map(sum, rows), 0.0), float | np.floating)
