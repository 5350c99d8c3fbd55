"""A few rows of any form, as dense features in a buffer of the caller's."""

from typing import Any

import numpy as np

from streamridge.inputs.dicts import as_record, with_lost_names
from streamridge.inputs.encoding import Features
from streamridge.inputs.fields import positions_for_terms
from streamridge.inputs.forms import one_row as as_batch
from streamridge.inputs.forms import read_features
from streamridge.inputs.names import Names
from streamridge.inputs.schema import Schema
from streamridge.inputs.sparse import Sparse
from streamridge.inputs.vectors import as_array
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.reading.objects import read_into

_UNNAMED_ROWS = frozenset({np.ndarray, list, tuple})
_PLAIN_ROWS = _UNNAMED_ROWS | {dict}


def plain_length(X: Any) -> int:
    """The rows of a batch that the compiled reader may be able to read, and otherwise 0."""
    return len(X) if type(X) is list or (type(X) is np.ndarray and X.ndim == 2) else 0


def plain_or_table(X: Any) -> Any:
    """In a form that can be read twice, which a stream cannot."""
    return X if plain_length(X) else read_features(X)


def plain_row(x: Any, columns: Names) -> Any:
    """A row whose values have names as a dict, for a model that goes by them."""
    return x if type(x) in _PLAIN_ROWS or not columns.given else as_record(with_lost_names(x, columns.names)) or x


def _with_names(schema: Schema, x: Any) -> dict[str, Any] | None:
    """A row whose values have no names, as a record. None if it has another shape, or values that are no objects."""
    row, names = as_array(x, "x"), schema.columns.names
    if row.ndim != 1 or row.dtype.kind not in "biufO":
        return None
    values = row.tolist()
    if schema.terms:
        values = [values[position] for position in positions_for_terms(names, len(values))]
    return dict(zip(names, values, strict=True)) if len(values) == len(names) else None


def write_terms(schema: Schema, X: Any, one_row: bool, out: Floats, columns: Integers | None = None) -> bool | None:
    """Like `Program.run`, from one row or a list of records. None if that is not what is given."""
    if one_row and type(X) in _UNNAMED_ROWS:
        X = _with_names(schema, X)
    elif not schema.columns.given:
        return None
    program = schema.expansion.whole
    grid = np.empty(program.lines if one_row else (program.lines, len(out)))
    return program.run(grid, out, columns) if read_into(schema.term_reader, X, grid) else None


def read_features_into(schema: Schema, X: Any, one_row: bool, out: Floats) -> bool | None:
    """Fill `out`, with NaN in a row that is invalid, and zeros for an unseen level.

    Returns whether there was such a level, or None if the rows are better sparse.
    """
    if len(out) > schema.most_dense_rows:
        return None
    if one_row:
        X = plain_row(X, schema.columns)
    if schema.is_plain:
        if read_into(schema.feature_reader, X, out[0] if one_row else out.T):
            return False
    elif (has_unseen := write_terms(schema, X, one_row, out)) is not None:
        return has_unseen
    table = read_features(as_batch(X, "x") if one_row else X)
    return None if isinstance(table, Sparse) else Features(table, schema).write(schema, out)
