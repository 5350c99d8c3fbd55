"""A table's features in a schema's order, and why a row of them is not valid."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamridge.inputs.batch import Batch, Rows
from streamridge.inputs.converters import LabelConverter
from streamridge.inputs.dicts import Dicts
from streamridge.inputs.fields import ColumnView
from streamridge.inputs.labels import VALID_LABEL, labels_in, level_text
from streamridge.inputs.levels import LevelIndex
from streamridge.inputs.schema import Schema
from streamridge.inputs.sparse import Sparse
from streamridge.inputs.tables import Key, Table
from streamridge.inputs.vectors import ABSENT, VALID_NUMBER, Vector, invalid, shown
from streamridge.kernels.columns import ColumnBlock, Floats, Integers
from streamridge.terms.base import Level, TermFactor
from streamridge.terms.categories import UNREADABLE, UNSEEN, Category, Indicators
from streamridge.terms.costs import is_better_coded, is_better_sparse
from streamridge.terms.expansion import Expansion, Inputs
from streamridge.terms.layout import Layout

Fault = tuple[int, str]
"""A row, and what is wrong with it."""

_SCANNED_CELLS = 1 << 16


def fault(subject: str, value: object, expected: str) -> str:
    return f"{subject} is {'missing' if value is ABSENT else shown(value)}; expected {expected}"


def value_faults(rows: Integers, originals: Vector, subject: str, expected: str) -> Iterator[Fault]:
    for row in rows.tolist():
        yield row, fault(subject, originals[row], expected)


def label_faults(codes: Integers, originals: Vector, subject: str) -> Iterator[Fault]:
    return value_faults(np.flatnonzero(codes < 0), originals, subject, VALID_LABEL)


def write_columns(values: Vector, out: Floats, columns: Integers | None) -> None:
    """To all of `out`, or to some of its columns, with zeros in the others."""
    if columns is None:
        out[...] = values
    else:
        out[...] = 0
        out[:, columns] = values


class Numbers:
    """Some numeric columns of a table."""

    def __init__(self, table: Table, keys: Sequence[Key], what: str) -> None:
        self.table, self.keys, self.what = table, keys, what
        self.blocks = table.numbers(keys) if keys else []

    def _invalid_cells(self) -> Iterator[tuple[int, int]]:
        """The first invalid (row, column) of each row."""
        if not self.blocks:
            return
        rows = _SCANNED_CELLS // len(self.keys) + 1
        for start in range(0, self.table.length, rows):
            parts = [block[start : start + rows] for block in self.blocks]
            bad = invalid(parts[0].reshape(len(parts[0]), -1) if len(parts) == 1 else np.column_stack(parts))
            last_row = -1
            for cell in bad.ravel().nonzero()[0].tolist():
                row, column = divmod(cell, len(self.keys))
                if row != last_row:
                    yield start + row, column
                last_row = row

    def faults(self) -> Iterator[Fault]:
        originals: dict[Key, Vector] = {}
        for row, column in self._invalid_cells():
            key, expected = self.keys[column], VALID_NUMBER
            if isinstance(self.table, ColumnView) and (part := self.table.part_of(key)):
                vector, table, key = part
                expected = (
                    f"a vector of {'' if vector.is_whole else 'at least '}{vector.length} values, each {expected}"
                )
            else:
                table = self.table
            if key not in originals:
                originals[key] = table.column(key)
            subject = "y" if self.what == "target" and key == 0 and len(self.keys) == 1 else f"{self.what} {key!r}"
            yield row, fault(subject, originals[key][row], expected)

    def columns(self) -> list[Vector]:
        return [column for block in self.blocks for column in (block.T if block.ndim == 2 else [block])]

    def matrix(self) -> Vector:
        """All of them side by side. There must be some."""
        if len(self.blocks) > 1:
            return np.array(self.columns()).T
        return self.blocks[0].reshape(self.table.length, len(self.keys))


class Features:
    """A table's features. The columns that terms read wait until the levels are settled."""

    sparse: Any = None
    """Compressed rows, or None if the features are dense. For a schema that is not plain, `blocks` sets it."""

    def __init__(self, table: Table, schema: Schema) -> None:
        self._given, self._schema = table, schema
        table, keys = schema.columns.match(table, "X", bool(schema.terms))
        self._table = table
        self._fetched: dict[TermFactor, Any] = {}
        self._inputs: dict[TermFactor, Vector] = {}
        if not schema.is_plain:
            self._keys = dict(zip(schema.columns.names, keys, strict=True))
            keys = [self._keys[name] for name in schema.numeric]
            for factor in schema.layout.derived:
                converter = schema.converters[factor]
                self._fetched[factor] = fetched = converter.fetch(table, self._keys[factor.name])
                self._inputs[factor] = converter.finish(fetched)
        elif isinstance(table, Sparse):
            self.sparse, keys = table.matrix, ()
        self._numbers = Numbers(table, keys, "column")

    def lacks_labels(self) -> bool:
        """Whether some row has a fault that would not show in its features."""
        return self._has_label(UNREADABLE) or bool(self._non_records())

    def has_new_levels(self) -> bool:
        return self._has_label(UNSEEN)

    def _has_label(self, number: int) -> bool:
        return any(number in numbers for factor, numbers in self._inputs.items() if isinstance(factor, Indicators))

    def _non_records(self) -> list[int]:
        """They only need a check of their own where a null may be valid."""
        return self._given.non_records() if self._schema.terms and isinstance(self._given, Dicts) else []

    def levels(self, rows: Integers | None) -> dict[str, list[Level]]:
        """Those of these valid rows, or of all, in each column in which any is new."""
        levels: dict[str, list[Level]] = {}
        rows = None if rows is None or len(rows) == self._table.length else rows
        for factor, numbers in self._inputs.items():
            if isinstance(factor, Category) and UNSEEN in numbers:
                labels = labels_in(self._fetched[factor])
                has_nulls = (labels.codes if rows is None else labels.codes[rows]).min(initial=0) < 0
                found: list[Level] = list(map(level_text, labels.used(rows)))
                levels[factor.name] = [*found, None] if has_nulls else found
        return levels

    def _inputs_for(self, schema: Schema, with_numbers: bool = True) -> Inputs:
        if schema is not self._schema:
            self._schema = schema
            for factor, fetched in self._fetched.items():
                if isinstance(factor, Category):
                    self._inputs[factor] = schema.converters[factor].finish(fetched)
        if not with_numbers:
            return self._inputs
        return dict(zip(schema.layout.numbers, self._numbers.columns(), strict=True)) | self._inputs

    def blocks(self, schema: Schema, threads: int = 1) -> list[ColumnBlock]:
        """The dense features, or none if they are `sparse`. A level that the schema lacks is all zeros."""
        if schema.is_plain:
            return [*self._numbers.blocks]
        layout, expansion, length = schema.layout, schema.expansion, self._table.length
        if is_better_sparse(layout, schema.k, length):
            self.sparse = expansion.sparse(self._inputs_for(schema), length, threads)
            return []
        self.sparse = None
        if not layout.numbers_lead:
            return expansion.dense(layout.places, self._inputs_for(schema), length, threads)
        # The numbers' blocks stay whole, which kernels read faster.
        others, inputs = layout.places[len(layout.numbers) :], self._inputs_for(schema, with_numbers=False)
        return [*self._numbers.blocks, *expansion.dense(others, inputs, length, threads)]

    def in_wider(self, layout: Layout) -> Any:
        """As compressed rows, for a layout with more levels. A column's last takes the labels that it still lacks."""
        inputs = dict(self._inputs_for(self._schema))
        for factor, fetched in self._fetched.items():
            if (
                isinstance(factor, Category)
                and (levels := layout.levels[factor.name]) != self._schema.levels[factor.name]
            ):
                numbers = LabelConverter(factor, LevelIndex(tuple(levels))).finish(fetched)
                inputs[factor] = np.where(numbers == UNSEEN, len(levels) - 1, numbers)
        return Expansion(layout).sparse(inputs, self._table.length, 1)

    def write(self, schema: Schema, out: Floats, columns: Integers | None = None) -> bool:
        """Write dense rows, like `Program.run`. An invalid one gets a NaN, or a value that is too large."""
        if schema.is_plain:
            write_columns(self._numbers.matrix(), out, columns)
            return False
        program = schema.expansion.whole
        grid = np.empty((program.lines, len(out)))
        if self._numbers.blocks:
            grid[schema.expansion.number_lines] = self._numbers.matrix().T
        for factor, inputs in self._inputs_for(schema, with_numbers=False).items():
            grid[program.line_of[factor]] = inputs
        has_unseen = program.run(grid, out, columns)
        if non_records := self._non_records():
            out[non_records] = np.nan
        return has_unseen

    def batch(
        self, schema: Schema, targets: list[Vector], rows: Rows, keys: int, threads: int, may_code: bool
    ) -> Batch:
        """The rows of so many keys, in the form that is quickest to learn."""
        if schema.is_plain or not (may_code and is_better_coded(schema.layout, schema.k, rows.count, keys)):
            dense = self.blocks(schema, threads)
            return Batch(dense, self.sparse, targets, rows)
        dense, coding = schema.expansion.coded(self._inputs_for(schema), rows.length, threads)
        return Batch(dense, None, targets, rows, coding=coding)

    def faults(self) -> Iterator[Fault]:
        yield from ((row, "the record is no dict; expected a dict of its fields") for row in self._non_records())
        yield from self._numbers.faults()
        for factor, inputs in self._inputs.items():
            converter, key = self._schema.converters[factor], self._keys[factor.name]
            if len(bad := converter.invalid(inputs).nonzero()[0]):
                yield from value_faults(bad, self._table.column(key), f"column {key!r}", converter.expected)
        yield from self._overflows()
        if isinstance(self._table, Sparse):
            matrix = self._table.matrix
            entries = np.flatnonzero(invalid(matrix.data))
            rows = np.searchsorted(matrix.indptr, entries, "right") - 1
            for row, entry in zip(rows.tolist(), entries, strict=True):
                yield row, fault(f"column {matrix.indices[entry]}", matrix.data[entry], VALID_NUMBER)

    def _overflows(self) -> Iterator[Fault]:
        """Rows whose valid values have a product that is too large."""
        if not self._schema.terms:
            return
        for place in self._schema.layout.places:
            if len(unbounded := place.unbounded) > 1:
                with np.errstate(over="ignore", invalid="ignore"):
                    columns = [np.nan_to_num(self._inputs[factor], nan=1) for factor in unbounded]
                    products = np.prod(columns, axis=0, dtype=np.float64)
                for row in np.flatnonzero(invalid(products)).tolist():
                    yield row, fault(repr(place.term), products[row], VALID_NUMBER)
