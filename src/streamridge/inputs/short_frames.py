"""A short pandas or Polars frame as one array. Fetching each of its columns would cost far more than learning it."""

import sys
from collections.abc import Sequence
from typing import Any

from streamridge.inputs.schema import Schema
from streamridge.inputs.vectors import Vector
from streamridge.kernels.columns import is_readable

_SHORT_FRAME_CELLS = 1 << 14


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


def as_plain_rows(X: Any, schema: Schema) -> Any:
    """X as an array, if that means just the same and is quick to make; or else X."""
    block = block_of(X, schema.numeric) if schema.is_plain and schema.columns.given else None
    return X if block is None else block


def as_plain_targets(y: Any, X: Any, schema: Schema) -> Any:
    """Likewise for a series, unless it has a name for the model to take, or an index to be checked."""
    is_pandas = _is_a(y, "pandas", "Series")
    if not (is_pandas or _is_a(y, "polars", "Series")) or len(y) > _SHORT_FRAME_CELLS:
        return y
    if (y.name not in (None, "") and not schema.targets.given) or (
        is_pandas and hasattr(X, "iloc") and not y.index.equals(X.index)
    ):
        return y
    return y.to_numpy()
