"""A table's columns in a schema's order, and why a row of them is not valid."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamridge.inputs.labels import VALID_LABEL
from streamridge.inputs.records import Absent
from streamridge.inputs.schema import Schema
from streamridge.inputs.sparse import Sparse
from streamridge.inputs.tables import Key, Table
from streamridge.inputs.vectors import Vector, shown
from streamridge.kernels.columns import LARGEST_VALUE, Block, Integers, OneHot

Fault = tuple[int, str]
"""A row, and what is wrong with it."""

_SCANNED_CELLS = 1 << 16
_EXPECTED = f"expected a finite number of size below {LARGEST_VALUE:g}"


def invalid(values: Vector) -> np.ndarray:
    return ~(np.abs(values, dtype=np.float64) < LARGEST_VALUE)


class Numbers:
    """Some numeric columns of a table."""

    def __init__(self, table: Table, keys: Sequence[Key], what: str) -> None:
        self.table, self.keys, self.what = table, keys, what
        self.blocks = table.numbers(keys)

    def invalid_cells(self) -> Iterator[tuple[int, int]]:
        """The first invalid (row, column) of each row of each block."""
        first_column = 0
        for block in self.blocks:
            block = block.reshape(len(block), -1) if block.ndim == 1 else block
            rows = max(1, _SCANNED_CELLS // block.shape[1])
            for start in range(0, len(block) if block.dtype.kind == "f" else 0, rows):
                bad = invalid(block[start : start + rows])
                if bad.any():
                    where = np.flatnonzero(bad.any(axis=1))
                    yield from zip(
                        (start + where).tolist(), (first_column + bad[where].argmax(axis=1)).tolist(), strict=True
                    )
            first_column += block.shape[1]

    def faults(self) -> Iterator[Fault]:
        originals: dict[Key, Vector] = {}
        for row, column in self.invalid_cells():
            key = self.keys[column]
            if key not in originals:
                originals[key] = self.table.column(key)
            value = originals[key][row]
            subject = "y" if self.what == "target" and key == 0 and len(self.keys) == 1 else f"{self.what} {key!r}"
            yield row, f"{subject} is {'missing' if isinstance(value, Absent) else shown(value)}; {_EXPECTED}"


class Features:
    """A table's features. Categorical columns wait as labels until their levels are settled."""

    def __init__(self, table: Table, schema: Schema) -> None:
        keys = schema.columns.keys_in(table, "X")
        self.table, self.sparse = table, table.matrix if isinstance(table, Sparse) else None
        self._label_keys: dict[str, Key] = {}
        if schema.levels:
            by_name = dict(zip(schema.columns.names, keys, strict=True))
            self._label_keys = {name: by_name[name] for name in schema.levels}
            keys = [by_name[name] for name in schema.numeric]
        self._labels = {name: table.labels(key).as_text() for name, key in self._label_keys.items()}
        self._numbers = Numbers(table, keys if self.sparse is None else (), "column")

    def lacks_labels(self) -> bool:
        return any(labels.codes.min() < 0 for labels in self._labels.values())

    def levels(self, chosen: Integers | None) -> dict[str, list[Any]]:
        return {name: labels.used(chosen) for name, labels in self._labels.items()}

    def blocks(self, schema: Schema) -> list[Block]:
        """The dense features. A level that the schema lacks is all zeros."""
        blocks: list[Block] = [*self._numbers.blocks]
        for name, labels in self._labels.items():
            numbers = schema.level_numbers[name]
            blocks.append(OneHot(labels.recoded(numbers), len(numbers)))
        return blocks

    def faults(self) -> Iterator[Fault]:
        yield from self._numbers.faults()
        for name, key in self._label_keys.items():
            yield from label_faults(self._labels[name].codes, self.table.column(key), f"column {key!r}")
        if self.sparse is not None:
            entries = np.flatnonzero(invalid(self.sparse.data))
            rows = np.searchsorted(self.sparse.indptr, entries, "right") - 1
            for row, entry in zip(rows.tolist(), entries, strict=True):
                yield row, f"column {self.sparse.indices[entry]} is {shown(self.sparse.data[entry])}; {_EXPECTED}"


def label_faults(codes: Integers, originals: Vector, subject: str) -> Iterator[Fault]:
    for row in np.flatnonzero(codes < 0).tolist():
        value = originals[row]
        came = "missing" if isinstance(value, Absent) else shown(value)
        yield row, f"{subject} is {came}; expected {VALID_LABEL}"
