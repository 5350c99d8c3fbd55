"""The arguments of one `update`, read and checked against each other."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamridge.errors import InputError
from streamridge.inputs.forms import read_features, table_or_vector
from streamridge.inputs.indexes import check_row_order
from streamridge.inputs.keys import key_columns_of, read_keys, refuse_column_name
from streamridge.inputs.pieces import spans
from streamridge.inputs.schema import Schema
from streamridge.inputs.sparse import Sparse
from streamridge.inputs.tables import Matrix, Table
from streamridge.inputs.vectors import Vector, as_array, as_counts, as_vector, shown
from streamridge.kernels.columns import Integers


class Delivery(NamedTuple):
    X: Table
    y: Table
    flat: bool
    target_name: str | None
    """The name of a y that is a series."""
    vectors: dict[str, Vector]
    """Those of weights, time, fold and keys that were given, as they came."""
    key_columns: tuple[str, ...] = ()
    """The names of the columns that made the keys, in the order of their parts."""

    @classmethod
    def read(cls, X: Any, y: Any, schema: Schema | None, **vectors: Any) -> "Delivery":
        features, targets, name = read_features(X), table_or_vector(y, "y"), None
        flat = not isinstance(targets, Table)
        if not isinstance(targets, Table):
            if targets.ndim != 1:
                came = f"has shape {targets.shape}" if targets.ndim else f"is {shown(y)}"
                raise InputError(f"y {came}; expected one target value, or one row of them, for each row of X")
            targets, name = Matrix(targets[:, None]), getattr(y, "name", None)
        elif isinstance(targets, Sparse):
            targets = Matrix(targets.matrix.toarray())
        if targets.length != features.length:
            raise InputError(f"X has {features.length} rows and y has {targets.length}; expected the same number")
        given: dict[str, Vector] = {}
        key_columns: tuple[str, ...] = ()
        arguments = {"X": X, "y": y}
        for what, value in vectors.items():
            if value is None:
                continue
            refuse_column_name(features, what, value)
            arguments[what] = value
            if what == "keys":
                key_columns = (schema.key_columns if schema else ()) or key_columns_of(value)
            if what in ("keys", "fold"):
                given[what] = read_keys(value, features.length, key_columns if what == "keys" else (), what)
            else:
                given[what] = as_vector(value, features.length, what)
        check_row_order(arguments)
        return cls(features, targets, flat, name if name and isinstance(name, str) else None, given, key_columns)

    def slice(self, start: int, stop: int) -> "Delivery":
        vectors = {what: vector[start:stop] for what, vector in self.vectors.items()}
        return self._replace(X=self.X.slice(start, stop), y=self.y.slice(start, stop), vectors=vectors)

    def pieces(
        self, longest: int | None, schema_for: Callable[["Delivery"], Schema] | None = None
    ) -> Iterator[tuple[int, "Delivery"]]:
        """Consecutive pieces, each with the position of its first row.

        `schema_for` gives the schema as it stands before each piece, so that no piece's terms expand to much.
        """
        for start, stop in spans(self.X, longest, schema_for and partial(schema_for, self)):
            yield start, self if stop - start == self.X.length else self.slice(start, stop)


def read_offsets(offsets: Any, length: int) -> Integers:
    values = as_array(offsets, "offsets")
    if values.shape != (length,):
        raise InputError(f"offsets has shape {values.shape}; expected one offset for each of the {length} rows")
    return np.ascontiguousarray(as_counts(values, "offsets")) if length else np.empty(0, np.int64)
