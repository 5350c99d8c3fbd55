"""Learn from Dask arrays and frames: a summary per partition, merged in a tree. Needs the `dask` extra."""

# mypy: allow-untyped-calls

from functools import partial
from typing import Any, TypeVar

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.delayed import delayed

from streamridge import InputError, KeyedRidge, StreamingRidge

Model = TypeVar("Model", StreamingRidge, KeyedRidge)

FAN_IN = 8


def fit(
    ridge: Model, X: Any, y: Any, *, weights: Any = None, time: Any = None, fold: Any = None, keys: Any = None
) -> Model:
    """Learn all the rows into `ridge`, on Dask's current scheduler, and return it. After an error it is unchanged.

    >>> X = da.arange(6.0, chunks=2)[:, None]
    >>> fit(StreamingRidge(alpha=0), X, 2 * X[:, 0] + 1).solve().coef
    array([2.])

    Args:
        ridge: A `StreamingRidge`, or a `KeyedRidge` if there are `keys`.
        X: A two-dimensional Dask array, or a Dask frame.
        y: For an array, an array with as many rows. For a frame, a series or a frame with the same partitions and
            index, or else the name or names of columns of X, which are then no features.
        weights, time, fold, keys: One value per row, as in `update`, given in the same ways as `y`.
    """
    if isinstance(ridge, KeyedRidge) != (keys is not None):
        raise InputError(f"ridge is {ridge!r}; expected keys= with a KeyedRidge, and only then")
    given = {"y": y, "weights": weights, "time": time, "fold": fold, "keys": keys}
    arguments = {name: value for name, value in given.items() if value is not None or name == "y"}
    if isinstance(X, dd.DataFrame):
        summaries = _summarise_frame(ridge, X, arguments)
    elif isinstance(X, da.Array) and X.ndim == 2:
        summaries = _summarise_array(ridge, X, arguments)
    else:
        raise InputError(f"X is {X!r:.100}; expected a 2-D Dask array or a Dask frame. For rows in memory, use update")

    level, memory = list(summaries.to_delayed()), ridge.options.memory
    if len(level) > 1 and memory is not None and not memory.timed:
        raise InputError(
            f"{memory!r} counts rows, so partitions cannot be learned apart; "
            "expected a memory made with a timedelta, or none"
        )
    while len(level) > 1:
        level = [delayed(_merge)(*level[start : start + FAN_IN]) for start in range(0, len(level), FAN_IN)]
    return ridge.merge(level[0].compute().item())


def _summarise_array(ridge: Model, X: Any, arguments: dict[str, Any]) -> Any:
    """An array of one model for each block of rows."""
    length, folds = X.shape[0], ridge.options.folds
    if folds and "fold" not in arguments and not np.isnan(length):
        arguments["fold"] = da.arange(ridge.n_rows, ridge.n_rows + length, chunks=X.chunks[:1])
    indexed = [X, "rp"]
    for name, value in arguments.items():
        array = da.asarray(value)
        if array.ndim not in (1, 2) or abs(array.shape[0] - length) > 0:  # an unknown length is NaN, and passes
            raise InputError(f"{name} has shape {array.shape}; expected one row for each of the {length} rows of X")
        indexed += [array, "rk"[: array.ndim]]
    task = partial(_summarise, _for_tasks(ridge), ["X", *arguments])
    return da.blockwise(task, "r", *indexed, concatenate=True, adjust_chunks={"r": 1}, meta=np.empty(0, object))


def _summarise_frame(ridge: Model, frame: Any, arguments: dict[str, Any]) -> Any:
    """A series of one model for each partition.

    All the arguments go into one expression. Optimised apart, they would read their source once each, and Dask might
    cut each into different partitions.
    """
    X, columns = frame, []
    for name, value in arguments.items():
        if not isinstance(value, dd.Series | dd.DataFrame):
            labels = value if isinstance(value, list) else [value]
            if not all(isinstance(label, str | int) and label in frame.columns for label in labels):
                raise InputError(f"{name} is {value!r:.100}; expected a Dask series or some of {list(frame.columns)}")
            X, value = X.drop(columns=labels, errors="ignore"), frame[value]
        if value.npartitions != frame.npartitions:
            raise _misaligned(name)
        columns.append(value)
    task = partial(_summarise_aligned, _for_tasks(ridge), ["X", *arguments])
    return dd.map_partitions(task, X, *columns, meta=pd.Series(dtype=object))


def _misaligned(name: str) -> InputError:
    return InputError(
        f"{name} and X differ in their partitions or index; join them in one frame, and pass column names"
    )


def _for_tasks(ridge: Model) -> Model:
    """A blank that keeps to its task's thread, as Dask already runs one task on each core."""
    serial = StreamingRidge(**vars(ridge.options)).configure(threads=1)
    return KeyedRidge(serial) if isinstance(ridge, KeyedRidge) else serial


def _summarise(template: Model, names: list[str], *blocks: Any) -> Any:
    model = template.blank()
    try:
        model.update(**dict(zip(names, blocks, strict=True)))
    except InputError as error:
        raise InputError(f"in one of the partitions, {error}", error.refused) from error
    return _boxed(model)


def _summarise_aligned(template: Model, names: list[str], *parts: Any) -> Any:
    for name, part in zip(names, parts, strict=True):
        if not part.index.equals(parts[0].index):
            raise _misaligned(name)
    return pd.Series(_summarise(template, names, *parts))


def _merge(*boxes: Any) -> Any:
    """Leaves its inputs as they are, since Dask uses them again if this task's worker dies."""
    merged = boxes[0].item().blank()
    for box in boxes:
        merged.merge(box.item())
    return _boxed(merged)


def _boxed(model: object) -> Any:
    """The model as a block of a Dask collection."""
    return np.fromiter([model], object)
