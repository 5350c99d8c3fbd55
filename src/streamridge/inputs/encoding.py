"""A table's features in a schema's order, and why a row of them is not valid."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamridge.inputs.batch import Batch, Rows, columns_of
from streamridge.inputs.dicts import Dicts
from streamridge.inputs.fields import NestedFields
from streamridge.inputs.labels import VALID_LABEL, Labels
from streamridge.inputs.readings import VALID_NUMBER, Column, fault, read_column, value_faults
from streamridge.inputs.readings import Fault as Fault
from streamridge.inputs.schema import Schema
from streamridge.inputs.sparse import Sparse
from streamridge.inputs.tables import Key, Table
from streamridge.inputs.vectors import Vector
from streamridge.kernels.columns import LARGEST_VALUE, Block, Integers
from streamridge.terms.base import Factor, Reading
from streamridge.terms.categories import Category, Hashed
from streamridge.terms.costs import is_better_coded, is_better_sparse
from streamridge.terms.cyclic import Cyclic
from streamridge.terms.expansion import Inputs

_SCANNED_CELLS = 1 << 16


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
            subject = "y" if self.what == "target" and key == 0 and len(self.keys) == 1 else f"{self.what} {key!r}"
            yield row, fault(subject, originals[key][row], VALID_NUMBER)

    def columns(self) -> list[Vector]:
        return columns_of(self.blocks)


class Features:
    """A table's features. Terms wait as the columns that they read until the levels are settled."""

    sparse: Any
    """Compressed rows, or None if the features are dense. For a schema that is not plain, `blocks` sets it."""

    def __init__(self, table: Table, schema: Schema) -> None:
        self._non_records = table.non_records() if schema.terms and isinstance(table, Dicts) else []
        self._table = table = NestedFields(table, schema.columns.names) if schema.terms else table
        self._matrix = table.matrix if isinstance(table, Sparse) else None
        self._columns: dict[tuple[str, Reading], Column] = {}
        self._schema = schema
        keys = schema.columns.keys_in(table, "X")
        if schema.is_plain:
            self.sparse = self._matrix
        else:
            self._keys = dict(zip(schema.columns.names, keys, strict=True))
            keys = [self._keys[name] for name in schema.numeric]
            for name, reading in dict.fromkeys((factor.name, factor.reads) for factor in schema.layout.derived):
                self._columns[name, reading] = read_column(table, self._keys[name], reading, schema.time_unit)
        self._numbers = Numbers(table, keys if self._matrix is None else (), "column")

    def lacks_labels(self) -> bool:
        """Whether some row has a fault that would not show in its features."""
        in_columns = any(len(column.bad) for column in self._columns.values())
        return in_columns or bool(self._non_records) or any(self._overflows())

    def levels(self, chosen: Integers | None) -> dict[str, list[Any]]:
        levels: dict[str, list[Any]] = {name: [] for name in self._schema.levels}
        for factor in self._schema.layout.derived if levels else ():
            if isinstance(factor, Category) and isinstance(labels := self._read_by(factor), Labels):
                levels[factor.name] += labels.used(chosen)
        return levels

    def blocks(self, schema: Schema, threads: int = 1) -> list[Block]:
        """The dense features, or none if they are `sparse`. A level that the schema lacks is all zeros."""
        if schema.is_plain:
            return [*self._numbers.blocks]
        layout, length = schema.layout, self._table.length
        self.sparse, is_sparse = None, is_better_sparse(layout, schema.k, length)
        if layout.numbers_lead and not is_sparse:  # their blocks stay whole, which kernels read faster
            others, inputs = layout.places[len(layout.numbers) :], self._inputs(schema, with_numbers=False)
            return [*self._numbers.blocks, *schema.expansion.dense(others, inputs, length, threads)]
        inputs = self._inputs(schema)
        if not is_sparse:
            return schema.expansion.dense(layout.places, inputs, length, threads)
        self.sparse = schema.expansion.sparse(inputs, length, threads)
        return []

    def batch(self, schema: Schema, targets: list[Vector], rows: Rows, keys: int, threads: int) -> Batch:
        """The rows of so many keys, in the form that is quickest to learn."""
        if schema.is_plain or not is_better_coded(schema.layout, schema.k, rows.count, keys):
            dense = self.blocks(schema, threads)
            return Batch(dense, self.sparse, targets, rows)
        dense, coding = schema.expansion.coded(self._inputs(schema), rows.length, threads)
        return Batch(dense, None, targets, rows, coding=coding)

    def _inputs(self, schema: Schema, with_numbers: bool = True) -> Inputs:
        inputs = {factor: self._input(factor, schema) for factor in schema.layout.derived}
        return (
            dict(zip(schema.layout.numbers, self._numbers.columns(), strict=True)) | inputs if with_numbers else inputs
        )

    def _read_by(self, factor: Factor) -> Any:
        return self._columns[factor.name, factor.reads].values

    def _input(self, factor: Factor, schema: Schema) -> Vector:
        values: Any = self._read_by(factor)
        if isinstance(factor, Category):
            values = values.recoded(schema.level_numbers[factor.name])
        elif isinstance(factor, Hashed):
            values = np.append(factor.buckets(values.values), -1)[values.codes]
        elif isinstance(factor, Cyclic) and factor.time_zone:
            values = factor.all_on_wall_clock(values)
        return np.asarray(values)

    def faults(self) -> Iterator[Fault]:
        yield from ((row, "the record is no dict; expected a dict of its fields") for row in self._non_records)
        yield from self._numbers.faults()
        for (name, _), column in self._columns.items():
            if len(column.bad):
                key = self._keys[name]
                yield from value_faults(column.bad, self._table.column(key), f"column {key!r}", column.expected)
        yield from self._overflows()
        if (matrix := self._matrix) is not None:
            entries = np.flatnonzero(invalid(matrix.data))
            rows = np.searchsorted(matrix.indptr, entries, "right") - 1
            for row, entry in zip(rows.tolist(), entries, strict=True):
                yield row, fault(f"column {matrix.indices[entry]}", matrix.data[entry], VALID_NUMBER)

    def _overflows(self) -> Iterator[Fault]:
        """Rows whose valid values have a product that is too large."""
        for place in self._schema.layout.places if self._schema.terms else ():
            if len(unbounded := place.unbounded) > 1:
                with np.errstate(over="ignore", invalid="ignore"):
                    products = np.prod([np.nan_to_num(self._read_by(factor), nan=1) for factor in unbounded], axis=0)
                for row in np.flatnonzero(invalid(products)).tolist():
                    yield row, fault(repr(place.term), products[row], VALID_NUMBER)


def label_faults(codes: Integers, originals: Vector, subject: str) -> Iterator[Fault]:
    return value_faults(np.flatnonzero(codes < 0), originals, subject, VALID_LABEL)
