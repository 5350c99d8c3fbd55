"""A few rows of any form, as dense features in a buffer of the caller's."""

from typing import Any

import numpy as np

from streamridge.inputs.dicts import as_record
from streamridge.inputs.encoding import Features
from streamridge.inputs.forms import one_row as as_batch
from streamridge.inputs.forms import read_features
from streamridge.inputs.schema import Schema
from streamridge.inputs.sparse import Sparse
from streamridge.inputs.tables import Table
from streamridge.kernels.columns import Floats
from streamridge.kernels.reading.objects import read_into

_PLAIN_ROWS = frozenset({dict, np.ndarray, list, tuple})


def plain_length(X: Any) -> int:
    """The rows of a batch that the compiled reader may be able to read, and otherwise 0."""
    return len(X) if type(X) is list or (type(X) is np.ndarray and X.ndim == 2) else 0


def plain_or_table(X: Any) -> Any:
    """In a form that can be read twice, which a stream cannot."""
    return X if plain_length(X) else read_features(X)


def plain_row(x: Any, by_name: bool) -> Any:
    """A row whose values have names as a dict, for a model that goes by them."""
    return x if type(x) in _PLAIN_ROWS or not by_name else as_record(x) or x


def read_features_into(schema: Schema, X: Any, one_row: bool, out: Floats) -> int:
    """Write the first rows and columns of `out`, with NaN in a row that is invalid, and zeros for an unseen level.

    Returns the number of rows, or else minus that if `out` has no room for them or they are better sparse.
    """
    if one_row:
        X, length = plain_row(X, schema.columns.given), 1
    else:
        X = plain_or_table(X)
        length = X.length if isinstance(X, Table) else len(X)
    if length > len(out) or length > schema.most_dense_rows or isinstance(X, Sparse):
        return -length
    rows = out[:length, : schema.p]
    if schema.is_plain:
        is_read = read_into(schema.feature_reader, X, rows[0] if one_row else rows.T)
    else:
        is_read = schema.term_reader.write(X, one_row, rows) is not None
    if not is_read and length:
        table = read_features(as_batch(X, "x") if one_row else X)
        if isinstance(table, Sparse):
            return -table.length
        Features(table, schema).write(schema, rows)
    return length
