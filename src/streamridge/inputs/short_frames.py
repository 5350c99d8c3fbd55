"""Short frames and series as arrays. Fetching each of their columns would cost far more than learning them."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamridge.inputs.schema import Schema
from streamridge.inputs.vectors import Vector, objects
from streamridge.kernels.columns import is_readable

_SHORT_FRAME_CELLS = 1 << 14
_MOST_OBJECTS = 1 << 12


def _is_a(given: object, library: str, kind: str) -> bool:
    return type(given) is getattr(sys.modules.get(library), kind, None)


def block_of(frame: Any, names: Sequence[str]) -> Vector | None:
    """These columns side by side, or None unless they are all numbers in a short frame of those libraries."""
    is_pandas = _is_a(frame, "pandas", "DataFrame")
    if not (is_pandas or _is_a(frame, "polars", "DataFrame")) or len(frame) * len(names) > _SHORT_FRAME_CELLS:
        return None
    present, wanted = frame.columns.tolist() if is_pandas else frame.columns, list(names)
    if present != wanted:
        if len(set(map(str, present))) < len(present) or not set(present).issuperset(wanted):
            return None
        frame = frame[wanted]
    if not is_pandas:  # it would turn times into numbers, and may not widen beside float32
        polars = sys.modules["polars"]
        if not {polars.Float64, polars.Int64, polars.Int32, polars.Boolean}.issuperset(map(type, frame.dtypes)):
            return None
    block: Vector = frame.to_numpy()
    return block if is_readable(block.dtype) else None


def _block_of_dict(given: dict[Any, Any], names: Sequence[str]) -> Vector | None:
    """Like `block_of`, for a dict of lists or arrays that are all of one length."""
    columns = list(given.values())
    if not ({list, np.ndarray}.issuperset(map(type, columns)) and all(map(given.__contains__, names))):
        return None
    try:
        lengths = set(map(len, columns))
        if len(lengths) > 1 or lengths.pop() * len(names) > _SHORT_FRAME_CELLS:
            return None
        block = np.array([given[name] for name in names])
    except (TypeError, ValueError):  # an array with no axis, or a list of uneven lists
        return None
    return block.T if block.ndim == 2 and is_readable(block.dtype) else None


def as_columns(X: Any) -> Any:
    """A small frame as a dict of columns of Python values, if that means just the same; or else X."""
    is_pandas = _is_a(X, "pandas", "DataFrame")
    if not (is_pandas or _is_a(X, "polars", "DataFrame")) or math.prod(X.shape) > _MOST_OBJECTS:
        return X
    if is_pandas:
        columns = dict(zip(map(str, X.columns.tolist()), X.to_numpy(object).T, strict=True))
        return columns if len(columns) == X.shape[1] else X
    polars = sys.modules["polars"]
    plain_types = {polars.Float64, polars.Int64, polars.Int32, polars.Boolean, polars.String, polars.Categorical}
    if not plain_types.issuperset(map(type, X.dtypes)):
        return X
    return {name: objects(values) for name, values in X.to_dict(as_series=False).items()}


def as_plain_rows(X: Any, schema: Schema) -> Any:
    """X as an array, if that means just the same and is quick to make; or else X."""
    if not (schema.is_plain and schema.columns.given):
        return X
    block = _block_of_dict(X, schema.numeric) if type(X) is dict else block_of(X, schema.numeric)
    return X if block is None else block


def _is_short_series(given: Any, X: Any) -> bool:
    """And it has no index that must be checked against another."""
    if _is_a(given, "pandas", "Series"):
        return len(given) <= _SHORT_FRAME_CELLS and (given.index.equals(X.index) if hasattr(X, "iloc") else True)
    if not _is_a(given, "polars", "Series") or len(given) > _SHORT_FRAME_CELLS:
        return False
    return not (given.dtype.is_nested() or str(given.dtype).endswith("Int128"))  # NumPy has no type for those


def as_plain_targets(y: Any, X: Any, schema: Schema) -> Any:
    """Likewise for a series, unless it has a name for the model to take."""
    return y.to_numpy() if _is_short_series(y, X) and (y.name in (None, "") or schema.targets.given) else y


def as_plain_vector(given: Any, X: Any) -> Any:
    """Likewise for a series of keys, weights or times. A pandas one needs an index of X's to be checked by."""
    if given is None:
        return None
    is_comparable = hasattr(X, "iloc") or not hasattr(given, "iloc")
    return given.to_numpy() if is_comparable and _is_short_series(given, X) else given
