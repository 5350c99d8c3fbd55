"""Names that reach into a column: `item.price` is a field of a nested record, and `pixels[3]` part of a vector."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from streamridge.inputs.tensors import is_tensor
from streamridge.inputs.vectors import ABSENT, Vector, as_array, as_number, as_numbers

_PART = re.compile(r"(.+)\[(0|[1-9]\d{0,8})\]", re.DOTALL)
_SCALARS = frozenset({float, int, bool, str, type(None)})


@lru_cache(maxsize=1024)
def splits(name: str) -> list[tuple[str, str]]:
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
    for outer, inner in splits(name):
        if outer in record and (value := field_of(record[outer], inner)) is not ABSENT:
            return value
    return ABSENT


def _length_of(cell: Any) -> int:
    """0 for what is no vector."""
    is_array = isinstance(cell, np.ndarray) or is_tensor(cell)
    if is_array:
        return int(cell.shape[0]) if cell.ndim == 1 else 0
    return len(cell) if type(cell) in (list, tuple) else 0


class VectorColumn(NamedTuple):
    """A column of vectors, some or all of whose parts a model reads."""

    name: str
    positions: dict[str, int]
    """Of each part, by its name."""
    length: int
    is_whole: bool
    """Whether the parts are all there should be. Otherwise a vector may be longer."""

    @classmethod
    def found_in(cls, name: str, array: Vector) -> "VectorColumn | None":
        """Of the usual length in the first rows of a column, if that holds vectors of numbers."""
        length = array.shape[1] if array.ndim == 2 else 0
        if array.ndim == 1 and array.dtype == object and not _SCALARS.issuperset(map(type, array)):
            cells = [cell for cell in array if _length_of(cell) or not np.isnan(as_number(cell))]
            length = Counter(map(_length_of, cells)).most_common(1)[0][0] if cells else 0
        return cls(name, {f"{name}[{j}]": j for j in range(length)}, length, True) if length else None

    def fits(self, length: int) -> bool:
        return length == self.length if self.is_whole else length >= self.length

    def parts_of(self, cell: Any) -> dict[str, Any]:
        """Empty unless it is a vector that fits."""
        if not self.fits(_length_of(cell)):
            return {}
        values = cell if type(cell) in (list, tuple) else as_array(cell, self.name).tolist()
        return dict(zip(self.positions, map(values.__getitem__, self.positions.values()), strict=True))

    def matrix_of(self, array: Vector) -> Vector:
        """A column's vectors as rows of numbers, with NaN for one that does not fit."""
        if array.ndim == 2 and self.fits(array.shape[1]):
            return as_numbers(array, f"column {self.name!r}")
        matrix = np.full((len(array), self.length), np.nan)
        for row, cell in enumerate(array):
            if self.fits(_length_of(cell)) and (vector := as_array(cell, f"column {self.name!r}")).ndim == 1:
                matrix[row] = as_numbers(vector[: self.length], f"column {self.name!r}")
        return matrix


@lru_cache(maxsize=64)
def vector_columns(names: tuple[str, ...], are_whole: bool) -> list[VectorColumn]:
    """Those that some of these names would be parts of."""
    positions: dict[str, dict[str, int]] = {}
    for name in names:
        if name.endswith("]") and (part := _PART.fullmatch(name)):
            positions.setdefault(part[1], {})[name] = int(part[2])
    lengths = {name: max(parts.values()) + 1 for name, parts in positions.items()}
    return [
        VectorColumn(name, parts, lengths[name], are_whole and len(parts) == lengths[name])
        for name, parts in positions.items()
    ]


def vectors_by_part(columns: tuple[str, ...]) -> dict[str, str]:
    """The name that stands for each part together with the rest of its vector, unless a column has that name."""
    vectors = (vector for vector in vector_columns(columns, False) if vector.name not in columns)
    return {part: vector.name for vector in vectors for part in vector.positions}
