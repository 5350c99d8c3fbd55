"""Learning the partitions of a data set apart, and merging them: what the command, Dask, Spark and Kafka share."""

from collections.abc import Callable, Collection, Iterable, Mapping
from copy import deepcopy
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np

from streamridge import InputError, KeyedModel, KeyedRidge, StreamingRidge

Model = TypeVar("Model", StreamingRidge, KeyedRidge)
Stream = StreamingRidge | KeyedRidge
AnyStream = TypeVar("AnyStream", bound=Stream)
Updates = Iterable[Mapping[str, Any]]
"""The arguments of each of some calls of `update`."""

BEFORE_ANY_ROW = datetime(1700, 1, 1, tzinfo=UTC)


class _NamedVector(np.ndarray[Any, Any]):
    name: str


def named_vector(values: np.ndarray[Any, Any], name: str) -> np.ndarray[Any, Any]:
    """As the target, it gives a model that knows the name and whose `coef` is a vector too."""
    vector = values.view(_NamedVector)
    vector.name = name
    return vector


def counts_rows(ridge: Stream) -> bool:
    """Whether it forgets by counting rows, which needs them all in one order."""
    memory = ridge.options.memory
    return memory is not None and not memory.timed


def term_columns(ridge: Stream) -> list[str]:
    """The columns and nested fields that its terms read, if it has terms."""
    return list(dict.fromkeys(factor.name for term in ridge.options.terms for factor in term.factors))


def feature_columns(ridge: Model, columns: Collection[Any], named: Collection[Any]) -> list[Any]:
    """Which of a frame's columns are X: those that the terms read or, without terms, those that no argument names."""
    if names := term_columns(ridge):
        return columns_holding(names, columns)
    return [column for column in columns if column not in named]


def columns_holding(names: Collection[str], columns: Collection[Any]) -> list[Any]:
    """The frame's columns of these names, or that hold them as nested fields or parts of vectors."""
    present, wanted = set(map(str, columns)), set[str]()
    for name in names:
        paths = {name, *(name[:at] for at, character in enumerate(name) if character in ".[")}
        if paths.isdisjoint(present):
            raise InputError(f"the frame lacks {name!r}; it has {list(columns)!r:.200}, so add or rename")
        wanted |= paths
    return [column for column in columns if str(column) in wanted]


def blank_for_partition(ridge: AnyStream) -> AnyStream:
    """A blank that judges its first time like any other.

    A stream believes its first row whatever the time. If each partition did so, one row from 2099 that happened to
    start a partition would expire all the rows of the merged model. So the clock is started too early to expire any
    or, if the model simulates the future, where the model's own stands.
    """
    blank = cast(AnyStream, ridge.blank())
    if ridge.options.memory is not None and ridge.options.memory.timed:
        is_in_future = ridge.clock is not None and ridge.clock > datetime.now(UTC)
        blank.advance_clock(ridge.clock if is_in_future else BEFORE_ANY_ROW)
    return blank


def row_arguments(ridge: Model, y: Any, **optional: Any) -> dict[str, Any]:
    """The arguments of `update`, apart from X, that were given."""
    check_keys(ridge, optional["keys"])
    return {"y": y} | {name: value for name, value in optional.items() if value is not None}


def check_keys(model: object, keys: object) -> None:
    if isinstance(model, KeyedRidge | KeyedModel) != (keys is not None):
        raise InputError(f"the model is {model!r}; expected keys= with a KeyedRidge, and only then")


def check_mergeable(ridge: Model) -> None:
    if counts_rows(ridge):
        raise InputError(
            f"{ridge.options.memory!r} counts rows, so partitions cannot be learned apart; "
            "expected a memory made with a timedelta, or none"
        )


def partition_learner(ridge: Model) -> Callable[[Updates], Model]:
    """What each task calls to get a model of its partition, which can be merged into `ridge`.

    It keeps to its task's thread, as the scheduler already runs one task on each core. Under `robust`, it weighs the
    rows by the fit so far, as they may be too few for a fit of their own.
    """
    judge = deepcopy(ridge).configure(threads=1) if ridge.options.robust and ridge.n_rows else None
    return partial(_learn_partition, blank_for_partition(ridge).configure(threads=1), judge)


def _learn_partition(template: Model, judge: Model | None, updates: Updates) -> Model:
    summary = blank_for_partition(template)
    for arguments in updates:
        try:
            summary.update(**arguments, judge=judge)
        except InputError as error:
            raise InputError(f"in one of the partitions, {error}", error.refused) from error
    return summary


def merged(template: Model, summaries: Iterable[Model]) -> Model:
    """Leaves the summaries as they are, since the scheduler uses them again if this task's worker dies."""
    total = template.blank()
    for summary in summaries:
        total.merge(summary)
    return total
