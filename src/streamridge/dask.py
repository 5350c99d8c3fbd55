"""Learn from Dask arrays and frames: a summary per partition, merged in a tree. Needs the `dask` extra."""

# mypy: allow-untyped-calls

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.delayed import delayed

from streamridge import InputError
from streamridge.distributed.partitioned import (
    Model,
    Updates,
    check_mergeable,
    feature_columns,
    merged,
    partition_learner,
    row_arguments,
)

FAN_IN = 8


def fit(
    ridge: Model, X: Any, y: Any, *, weights: Any = None, time: Any = None, fold: Any = None, keys: Any = None
) -> Model:
    """Learn all the rows into `ridge`, on Dask's current scheduler, and return it. After an error it is unchanged.

    >>> from streamridge import StreamingRidge
    >>> X = da.arange(6.0, chunks=2)[:, None]
    >>> fit(StreamingRidge(alpha=0), X, 2 * X[:, 0] + 1).solve().coef
    array([2.])

    Args:
        ridge: A `StreamingRidge`, or a `KeyedRidge` if there are `keys`.
        X: A two-dimensional Dask array, or a Dask frame.
        y: For an array, an array with as many rows. For a frame, a series or a frame with the same partitions and
            index, or else the name or names of columns of X, which are then no features unless terms read them.
        weights, time, fold, keys: One value per row, as in `update`, given in the same ways as `y`.
    """
    arguments = row_arguments(ridge, y, weights=weights, time=time, fold=fold, keys=keys)
    if isinstance(X, dd.DataFrame):
        summaries = _summarise_frame(ridge, X, arguments)
    elif isinstance(X, da.Array) and X.ndim == 2:
        summaries = _summarise_array(ridge, X, arguments)
    else:
        raise InputError(f"X is {X!r:.100}; expected a 2-D Dask array or a Dask frame. For rows in memory, use update")

    level = list(summaries.to_delayed())
    if len(level) > 1:
        check_mergeable(ridge)
    while len(level) > 1:
        level = [delayed(_merge)(*level[start : start + FAN_IN]) for start in range(0, len(level), FAN_IN)]
    return ridge.merge(level[0].compute().item())


def _summarise_array(ridge: Model, X: Any, arguments: dict[str, Any]) -> Any:
    """An array of one model for each block of rows."""
    arrays = {"X": X} | {name: da.asarray(value) for name, value in arguments.items()}
    for name, array in arrays.items():
        if array.ndim not in (1, 2):
            raise _wrong_shape(name, array, X)
    if len({(array.numblocks[0], np.isnan(array.shape[0])) for array in arrays.values()}) > 1:
        arrays = {name: _with_known_length(array) for name, array in arrays.items()}
    X = arrays["X"]
    length = X.shape[0]
    if ridge.options.folds and "fold" not in arrays and not np.isnan(length):
        arrays["fold"] = da.arange(ridge.n_rows, ridge.n_rows + length, chunks=X.chunks[:1])
    indexed = []
    for name, array in arrays.items():
        if abs(array.shape[0] - length) > 0:  # an unknown length is NaN, and passes
            raise _wrong_shape(name, array, X)
        indexed += [array, "rp" if name == "X" else "rk"[: array.ndim]]
    task = partial(_summarise, partition_learner(ridge), list(arrays))
    return da.blockwise(task, "r", *indexed, concatenate=True, adjust_chunks={"r": 1}, meta=np.empty(0, object))


def _with_known_length(array: Any) -> Any:
    """Dask can line up unlike blocks only once it knows their sizes, which takes a pass over the array."""
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape[0]) else array


def _wrong_shape(name: str, array: Any, X: Any) -> InputError:
    return InputError(f"{name} has shape {array.shape}; expected one row for each of the {X.shape[0]} rows of X")


def _summarise_frame(ridge: Model, frame: Any, arguments: dict[str, Any]) -> Any:
    """A series of one model for each partition.

    All the arguments go into one expression. Optimised apart, they would read their source once each, and Dask might
    cut each into different partitions.
    """
    named, columns = [], []
    for name, value in arguments.items():
        if not isinstance(value, dd.Series | dd.DataFrame):
            labels = value if isinstance(value, list) else [value]
            if not all(isinstance(label, str | int) and label in frame.columns for label in labels):
                raise InputError(f"{name} is {value!r:.100}; expected a Dask series or some of {list(frame.columns)}")
            named += labels
            value = frame[value]
        if value.npartitions != frame.npartitions:
            raise _misaligned(name)
        columns.append(value)
    X = frame[feature_columns(ridge, frame.columns, named)]
    task = partial(_summarise_aligned, partition_learner(ridge), ["X", *arguments])
    return dd.map_partitions(task, X, *columns, meta=pd.Series(dtype=object))


def _misaligned(name: str) -> InputError:
    return InputError(
        f"{name} and X differ in their partitions or index; join them in one frame, and pass column names"
    )


def _summarise(learn: Callable[[Updates], Model], names: list[str], *blocks: Any) -> Any:
    return _boxed(learn([dict(zip(names, blocks, strict=True))]))


def _summarise_aligned(learn: Callable[[Updates], Model], names: list[str], *parts: Any) -> Any:
    for name, part in zip(names, parts, strict=True):
        if not part.index.equals(parts[0].index):
            raise _misaligned(name)
    return pd.Series(_summarise(learn, names, *parts))


def _merge(*boxes: Any) -> Any:
    summaries = [box.item() for box in boxes]
    return _boxed(merged(summaries[0], summaries))


def _boxed(model: object) -> Any:
    """The model as a block of a Dask collection."""
    return np.fromiter([model], object)
