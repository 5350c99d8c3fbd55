"""Learn from Spark frames and streams, and predict in them. Needs the `spark` extra."""

import math
import os
import pickle
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple

import numpy as np
import pyarrow as pa
from py4j.protocol import Py4JJavaError  # type: ignore[import-untyped]
from pyspark import StorageLevel, TaskContext
from pyspark.errors import PythonException
from pyspark.sql import DataFrame
from pyspark.sql.functions import array, arrow_udf, struct  # type: ignore[attr-defined]
from pyspark.sql.types import ArrayType, DoubleType

from streamridge import (
    CheckpointError,
    InputError,
    KeyedModel,
    KeyedRidge,
    MergeError,
    RidgeModel,
    StreamingRidge,
    load,
)
from streamridge.distributed.partitioned import (
    Model,
    Updates,
    check_keys,
    check_mergeable,
    columns_holding,
    feature_columns,
    merged,
    named_vector,
    partition_learner,
    row_arguments,
)

__all__ = ["Sink", "fit", "predict"]

FAN_IN = 32  # each level of the tree is a shuffle, which costs more than many merges
MOST_BYTES_MERGED_AT_ONCE = 128 << 20  # by default a driver takes 1 GB of results, and has no more heap than that
SOURCE_PREFIX = "spark/"
INPUT_ERROR_IN_TRACEBACK = re.compile(r"InputError: (in one of the partitions, .*)")
MONTHS_IN_TYPE = re.compile(r"\binterval (year|month)\b")

Names = str | Sequence[str]


class _Node(NamedTuple):
    """A pickled model, and its place in its level of the tree."""

    place: int
    summary: bytes


class _Packing(NamedTuple):
    """The columns that travel to Python. Spark writes doubles to Arrow faster as one array than as a column each."""

    doubles: list[str]
    others: list[str]

    @classmethod
    def of(cls, frame: DataFrame, needed: list[str]) -> "_Packing":
        is_double = {field.name: field.dataType == DoubleType() for field in frame.schema}
        names = list(dict.fromkeys(needed))
        return cls([name for name in names if is_double[name]], [name for name in names if not is_double[name]])

    def pack(self, frame: DataFrame) -> DataFrame:
        doubles = array(*map(_quoted, self.doubles)).cast(ArrayType(DoubleType()))
        return _numbered(frame.select(doubles, *map(_quoted, self.others)))

    def unpack(self, batch: pa.RecordBatch) -> pa.Table:
        """A null double becomes NaN, which a model takes alike."""
        packed, *others = batch.columns
        rows = packed.flatten().to_numpy(zero_copy_only=False).reshape(len(batch), len(self.doubles))
        return pa.table([*np.ascontiguousarray(rows.T), *others], [*self.doubles, *self.others])


def _quoted(name: str) -> str:
    """Or Spark would take a dot for a step into a struct."""
    return "`{}`".format(name.replace("`", "``"))


def _numbered(frame: DataFrame) -> DataFrame:
    """With plain names, as `mapInArrow` fails on one that has a dot."""
    return frame.toDF(*(f"c{number}" for number in range(len(frame.columns))))


def fit(
    ridge: Model,
    frame: DataFrame,
    y: Names,
    *,
    weights: str | None = None,
    time: str | None = None,
    fold: str | None = None,
    keys: Names | None = None,
) -> Model:
    """Learn all the rows of a frame into `ridge`, and return it. After an error it is unchanged.

    Args:
        ridge: A `StreamingRidge`, or a `KeyedRidge` if there are `keys`.
        frame: A Spark frame. Unless the model has terms, the columns that no argument names are the features.
        y: The target's column, or a list of them.
        weights, time, fold, keys: The columns with these arguments of `update`.
    """
    arguments = row_arguments(ridge, y, weights=weights, time=time, fold=fold, keys=keys)
    _check_frame(frame, arguments)
    _check_classic(frame)
    if frame.isStreaming:
        raise InputError("the frame is a stream; expected one at rest, so use writeStream.foreachBatch(Sink(...))")
    check_mergeable(ridge)
    named: list[str] = [column for value in arguments.values() for column in _as_list(value)]
    features: list[str] = feature_columns(ridge, frame.columns, named)
    _check_readable(frame, [*features, *named])
    packing = _Packing.of(frame, [*features, *named])
    first_fold = ridge.n_rows if ridge.options.folds and fold is None else None
    task = partial(_summarise_partition, partition_learner(ridge), packing, {"X": features} | arguments, first_fold)
    try:
        summaries = _merge_in_a_tree(ridge.blank(), packing.pack(frame).mapInArrow(task, "place long, summary binary"))
    except (PythonException, Py4JJavaError) as error:
        if found := INPUT_ERROR_IN_TRACEBACK.search(str(error)):  # only its text comes back from an executor
            raise InputError(found[1]) from None
        raise
    return ridge.merge(summaries)


def _check_frame(frame: DataFrame, arguments: dict[str, Any]) -> None:
    if not isinstance(frame, DataFrame):
        raise InputError(
            f"the frame is {frame!r:.100}; expected a Spark frame. For rows in memory, use the model itself"
        )
    for name, value in arguments.items():
        if not all(isinstance(column, str) and column in frame.columns for column in _as_list(value)):
            raise InputError(f"{name} is {value!r:.100}; expected the name of one of the columns {frame.columns}")


def _check_classic(frame: DataFrame) -> None:
    if not hasattr(frame.sparkSession, "sparkContext"):
        raise InputError(
            "the frame belongs to a Spark Connect session, which has no RDDs to merge summaries in; expected a classic "
            "session. Run the job with spark-submit, or without spark.remote"
        )


def _check_readable(frame: DataFrame, needed: list[str]) -> None:
    counts, kinds = Counter(frame.columns), dict(frame.dtypes)
    for name in needed:
        if counts[name] > 1:
            raise InputError(f"the frame has {counts[name]} columns called {name!r}; expected one, so drop or rename")
        if MONTHS_IN_TYPE.search(kind := kinds[name]):
            raise InputError(f"column {name!r} is {kind}, which Python cannot read; cast it to a number, or drop it")


def _as_list(names: Names) -> list[str]:
    return list(names) if isinstance(names, list | tuple) else [names]  # type: ignore[list-item]


def _summarise_partition(
    learn: Callable[[Updates], Model],
    packing: _Packing,
    arguments: dict[str, Any],
    first_fold: int | None,
    batches: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    partition = TaskContext.get().partitionId()  # type: ignore[union-attr]
    updates: Iterable[dict[str, Any]] = (_update_arguments(packing.unpack(batch), arguments) for batch in batches)
    if first_fold is not None:
        updates = _dealt_into_folds(updates, first_fold + partition)
    yield pa.record_batch({"place": [partition], "summary": [pickle.dumps(learn(updates))]})


def _selected(table: pa.Table, names: Names) -> pa.ChunkedArray | pa.Table:
    return table[names] if isinstance(names, str) else table.select(names)


def _update_arguments(table: pa.Table, arguments: dict[str, Any]) -> dict[str, Any]:
    update = {name: _selected(table, value) for name, value in arguments.items()}
    if isinstance(target := arguments["y"], str):
        update["y"] = named_vector(table[target].to_numpy(), target)  # an Arrow column has no name to give the target
    return update


def _dealt_into_folds(updates: Iterable[dict[str, Any]], first: int) -> Iterator[dict[str, Any]]:
    """Were each partition to count from 0, a stream's small batches would all fall into the first folds."""
    for update in updates:
        yield update | {"fold": np.arange(first, first + len(update["X"]))}
        first += len(update["X"])


def _merge_in_a_tree(template: Model, pickled: DataFrame) -> Model:
    """Keys and levels make a summary's size unknown beforehand, so each level of the tree is kept and measured."""
    level: Any = pickled.rdd
    with ExitStack() as cleanup:
        while True:
            cleanup.callback(level.persist(StorageLevel.DISK_ONLY).unpersist)
            largest = level.map(lambda node: len(node.summary)).fold(1, max)
            fan_in = min(max(MOST_BYTES_MERGED_AT_ONCE // largest, 1), FAN_IN)
            if level.getNumPartitions() <= fan_in:
                return _merge_nodes(template, level.collect())
            level = _next_level(template, level, max(fan_in, 2))


def _next_level(template: Model, level: Any, fan_in: int) -> Any:
    width = math.ceil(level.getNumPartitions() / fan_in)
    groups = level.groupBy(lambda node: node.place // fan_in, width, partitionFunc=int)
    return groups.map(lambda group: _Node(group[0], pickle.dumps(_merge_nodes(template, group[1]))))


def _merge_nodes(template: Model, nodes: Iterable[_Node]) -> Model:
    """In the order of their places, so that the result does not depend on which task ended first."""
    return merged(template, (pickle.loads(node.summary) for node in sorted(nodes, key=lambda node: node.place)))


class Sink(Generic[Model]):
    """What `foreachBatch` takes to learn a stream into a file, counting each micro-batch once through restarts.

    Args:
        ridge: The model to start from, which stays as it is. Once the file exists, it only gives the options.
        y, weights, time, fold, keys: Columns, as in `fit`.
        path: The checkpoint on the driver, saved after each micro-batch. Any process may `streamridge.load` it.
    """

    def __init__(
        self,
        ridge: Model,
        y: Names,
        *,
        path: str | os.PathLike[str],
        weights: str | None = None,
        time: str | None = None,
        fold: str | None = None,
        keys: Names | None = None,
    ) -> None:
        self._arguments = row_arguments(ridge, y, weights=weights, time=time, fold=fold, keys=keys)
        check_mergeable(ridge)
        self._start: Model = deepcopy(ridge)
        self._path = Path(path).absolute()

    def __call__(self, batch: DataFrame, batch_id: int) -> None:
        _check_classic(batch)
        # A query keeps its id, and its numbering of batches, for as long as it keeps its checkpointLocation.
        query_id = batch.sparkSession.sparkContext.getLocalProperty("sql.streaming.queryId")
        ridge, source = self.latest(), f"{SOURCE_PREFIX}{query_id}"
        self._check_same_query(ridge, source, batch_id)
        if batch_id < ridge.positions.get(source, 0):
            batch.write.format("noop").mode("append").save()  # a stateful query commits only the batches that ran
            return
        fit(ridge, batch, **self._arguments)
        ridge.advance(source, batch_id + 1)
        ridge.save(self._path)

    def latest(self) -> Model:
        """A new model of all the micro-batches saved so far. Any thread may call this."""
        saved: Any = load(self._path) if self._path.exists() else self._start
        try:
            return self._start.blank().merge(saved)
        except MergeError as error:
            raise CheckpointError(
                f"the model does not suit {self._path}: {error}. Restore the old settings, or learn the stream again "
                "with a new path and a new checkpointLocation"
            ) from error

    def _check_same_query(self, ridge: Model, source: str, batch_id: int) -> None:
        if any(name.startswith(SOURCE_PREFIX) and name != source for name in ridge.positions):
            raise CheckpointError(
                f"{self._path} was learned by another query, whose rows this one may read again. Give the query the "
                "checkpointLocation that it had. If its rows are all new, start a Sink with a new path from that "
                "model, after reset_source for each of its positions"
            )
        if batch_id > (position := ridge.positions.get(source, 0)):
            raise CheckpointError(
                f"{self._path} lacks the micro-batches {position} to {batch_id - 1}, which the query will not send "
                "again. Restore that file, or learn the stream again with a new path and a new checkpointLocation"
            )


def predict(
    model: StreamingRidge | KeyedRidge | RidgeModel | KeyedModel,
    frame: DataFrame,
    *,
    keys: Names | None = None,
    column: str = "prediction",
) -> DataFrame:
    """The frame or stream with one more column: the model's predictions, as it stands now.

    Args:
        model: A model, solved or not. Its columns are found by name.
        frame: A Spark frame, at rest or streaming.
        keys: The column with the keys, or a list of them, for a keyed model.
        column: The new column's name. It holds a double, or an array of them for several targets, and null for a row
            that `on_invalid="skip"` leaves unpredicted.
    """
    check_keys(model, keys)
    _check_frame(frame, {} if keys is None else {"keys": keys})
    if column.casefold() in map(str.casefold, frame.columns):
        raise InputError(f"the frame already has a column {column!r}; expected another name as column=")
    snapshot = pickle.dumps(model.solve() if isinstance(model, StreamingRidge) else model)
    # Only these go to Python, which cannot read all of Spark's types.
    needed = list(dict.fromkeys([*columns_holding(model.columns, frame.columns), *_as_list(keys or [])]))
    _check_readable(frame, needed)

    def predict_batches(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
        return _predict_partition(snapshot, needed, keys, batches)

    kind = DoubleType() if len(model.targets) == 1 else ArrayType(DoubleType())
    # Or else Spark may run it on rows that an earlier filter leaves out.
    predictor = arrow_udf(predict_batches, kind).asNondeterministic()
    numbered = _numbered(frame)
    places = {name: place for place, name in enumerate(frame.columns)}
    rows = struct(*(numbered[places[name]] for name in needed))
    return numbered.select("*", predictor(rows)).toDF(*frame.columns, column)


def _predict_partition(
    snapshot: bytes, names: list[str], keys: Names | None, batches: Iterable[pa.StructArray]
) -> Iterator[pa.Array]:
    model = pickle.loads(snapshot)
    for batch in batches:
        table = pa.table(batch.flatten(), names)
        predictions = model.predict(table) if keys is None else model.predict(table, keys=_selected(table, keys))
        values, n_targets = pa.array(predictions.ravel(), from_pandas=True), len(model.targets)
        if n_targets > 1:
            values = pa.FixedSizeListArray.from_arrays(values, n_targets).cast(pa.list_(pa.float64()))
        yield values
