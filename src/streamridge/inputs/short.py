"""A short batch for a model with levels or terms, as dense rows that a kernel can stage or predict."""

from collections.abc import Sized
from typing import Any

import numpy as np

from streamridge.errors import InputError
from streamridge.inputs.dicts import Dicts
from streamridge.inputs.fields import NestedFields
from streamridge.inputs.forms import read_features
from streamridge.inputs.schema import Schema
from streamridge.inputs.short_frames import as_columns
from streamridge.kernels.columns import Floats, Integers
from streamridge.terms.costs import is_better_sparse

_MOST_ROWS = 256
_FEW_EVENTS = 32  # which are quicker read one by one than by column


def _length_of(X: Any) -> int:
    """0 for a form that may not be read twice, that is sparse, or whose columns have indexes to be checked."""
    if type(X) is dict:
        if any(hasattr(column, "iloc") for column in X.values()):
            return 0
        first = next(iter(X.values()), None)
        is_plain = isinstance(first, Sized) and getattr(first, "ndim", 1) == 1
        return len(first) if is_plain else 0  # type: ignore[arg-type]
    if type(X) is list:
        return len(X)
    shape = getattr(X, "shape", None)
    return (
        shape[0]
        if type(shape) is tuple and len(shape) == 2 and type(shape[0]) is int and not hasattr(X, "tocsr")
        else 0
    )


def short_rows(X: Any, schema: Schema, columns: Integers | None, width: int) -> Floats | None:
    """The rows as `RowEncoder` gives them, or None if they are for the general path to learn or to explain."""
    length = _length_of(X)
    if not 0 < length <= _MOST_ROWS or is_better_sparse(schema.layout, schema.k, length):
        return None
    encoder = schema.encoder
    if type(X) is list and length <= _FEW_EVENTS and schema.columns.given:
        events = [encoder.event(event, columns, width) for event in X]
        return None if any(event is None for event in events) else np.array(events)
    if encoder.reads_times:
        return None
    try:
        table = read_features(as_columns(X))
        if (table.is_named and not schema.columns.given) or (isinstance(table, Dicts) and table.non_records()):
            return None
        if schema.terms:
            table = NestedFields(table, schema.columns.names)
        keys = dict(zip(schema.columns.names, schema.columns.keys_in(table, "X"), strict=True))
        vectors = [table.column(keys[factor.name]) for factor in encoder.factors]
    except InputError:
        return None
    return encoder.rows(vectors, columns, width)
