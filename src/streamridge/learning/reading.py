"""From the arguments of an update to a block. Few rows are copied onto a stage, and many stay where they lie."""

from collections.abc import Iterable, Iterator
from datetime import date, datetime
from itertools import islice, repeat
from typing import Any, NamedTuple

import numpy as np

from streamridge.inputs.batch import Batch, Rows
from streamridge.inputs.declared import Declared
from streamridge.inputs.delivery import Delivery
from streamridge.inputs.folds import fold_number
from streamridge.inputs.forms import PLAIN_ROWS, as_plain_row
from streamridge.inputs.forms import one_row as as_batch
from streamridge.inputs.indexes import check_row_order
from streamridge.inputs.labels import as_label
from streamridge.inputs.names import Names
from streamridge.inputs.schema import Schema
from streamridge.inputs.screening import LISTED_IN_ERRORS, Fault, Parsed
from streamridge.inputs.short import short_rows
from streamridge.inputs.short_frames import as_plain_rows, as_plain_targets, as_plain_vector
from streamridge.inputs.tables import Matrix
from streamridge.inputs.times import UNITS_PER_SECOND, as_seconds, seconds_of
from streamridge.kernels.admitting.block import ACCEPTED, BAD_VALUE, BY_ROW_NUMBER, NEW_KEY, NEW_LEVEL, NO_LABEL
from streamridge.kernels.columns import Floats, Integers, column_table
from streamridge.kernels.reading.arguments import read_arguments
from streamridge.kernels.record import padded
from streamridge.kernels.stage import COUNT, copy_rows
from streamridge.store.admission import Reading, block_in_place
from streamridge.store.stage import Stage
from streamridge.store.state import State
from streamridge.terms.expansion import is_better_sparse

_MOMENTS = (date, np.datetime64)
_FEW_DATES = 4096
_TEXT = frozenset({str})
_SEQUENCES = frozenset({list, tuple})
_NOT_READ = None, 0, 0


class Arguments(NamedTuple):
    """Those of `update`, or of `update_one`."""

    one_row: bool
    X: Any
    y: Any
    keys: Any
    weights: Any
    time: Any
    source: Any
    offsets: Any
    fold: Any

    def delivery(self, state: State) -> Delivery:
        X, y, keys, fold = self.X, self.y, self.keys, self.fold
        if self.one_row:
            X, y, keys = as_batch(X, "x"), as_batch(y, "y"), None if state.keys is None else [keys]
            fold = [fold] if isinstance(fold, tuple) else fold
        elif hasattr(self.offsets, "iloc"):
            check_row_order({"X": X, "offsets": self.offsets})
        return Delivery.read(X, y, state.schema, keys=keys, weights=self.weights, time=self.time, fold=fold)


def _seconds_if_dates(time: Any, unit: str) -> Any:
    """For a date or a time, or a few of them. None for numbers and anything else."""
    if isinstance(time, _MOMENTS):
        return seconds_of(time)
    if type(time) is np.ndarray and time.ndim == 1 and time.dtype.kind in "MO" and len(time) <= _FEW_DATES:
        return as_seconds(time, unit)
    if type(time) is list and 0 < len(time) <= _FEW_DATES and type(time[0]) is datetime:
        return list(map(seconds_of, time, repeat(unit)))
    return None


def _with_gaps_as_nan(y: Any, targets: Names) -> Any:
    """One row's targets, of which a dict may leave some out, and any may be None."""
    if type(y) is dict and targets.given and _TEXT.issuperset(map(type, y)):
        y = list(map(y.get, targets.names))
    return [np.nan if value is None else value for value in y] if type(y) in (list, tuple) else y


def read_plain(state: State, given: tuple[Any, ...]) -> tuple[Stage | None, int, int]:
    """Read `Arguments` that are plain objects, or quick to make so. Returns the stage, their place and their count.

    The stage is None if they are many, or for `ConvertedRows` to read.
    """
    one_row, X, y, keys, weights, time, _, offsets, fold = given
    if (schema := state.schema) is None:
        return _NOT_READ
    places, rows = state.store.places, X
    if not (places is None if schema.is_plain else not is_better_sparse(schema.layout, schema.k, rows=1)):
        return _NOT_READ
    if one_row:
        length = 1
        if type(X) not in PLAIN_ROWS:
            rows, y = as_plain_row(X), as_plain_row(y)
        if not schema.is_plain:
            rows = schema.encoder.event(rows, places, state.store.complete.shape.p)
        if schema.k > 1:
            y = _with_gaps_as_nan(y, schema.targets)
        if fold is not None and type(fold) is not int:
            fold = fold_number(fold)
    else:
        if not (type(X) is type(y) is np.ndarray and schema.is_plain):
            y, width = as_plain_targets(y, X, schema), state.store.complete.shape.p
            if schema.is_plain:
                rows = as_plain_rows(X, schema)
            else:
                rows = short_rows(X, schema, places, width) if type(y) in (np.ndarray, list) else None
            keys, weights, time, offsets = map(as_plain_vector, (keys, weights, time, offsets), repeat(X))
        length = len(rows) if type(rows) in _SEQUENCES or (type(rows) is np.ndarray and rows.ndim) else 0
    numbers = 0 if state.keys is None else state.keys.look_up(keys, one_row, NEW_KEY)
    unit = 1.0
    if time is not None:
        if type(time) is not float and (seconds := _seconds_if_dates(time, schema.time_unit)) is not None:
            time = seconds
        else:
            unit = UNITS_PER_SECOND[schema.time_unit]

    stage = state.feeder.stage
    first = stage.block.status.item(COUNT)
    if first + length * stage.copies > stage.capacity:
        stage, first = state.feeder.overflow_for(length), 0
    if stage is None or length == 0:
        return _NOT_READ
    vectors = numbers, weights, time, fold, offsets
    is_read = read_arguments(schema.reader, stage.block, first, length, one_row, rows, y, *vectors, unit)
    return (stage, first, length) if is_read else _NOT_READ


class PlainRows(Reading):
    """What `read_plain` has left on a stage."""

    def __init__(self, state: State, given: Arguments, stage: Stage, first: int, length: int) -> None:
        self._state, self._given = state, given
        self.block, self.first, self.length = stage.block, first, length

    def add_labels(self, rows: Integers) -> None:
        state, keys = self._state, self._given.keys
        assert state.keys is not None
        if self._given.one_row or isinstance(keys, str | int):
            labels: list[Any] = [as_label(keys)] * len(rows)
        else:
            listed = list(as_plain_vector(keys, self._given.X))
            labels = [as_label(listed[row]) for row in rows.tolist()]
        state.add_keys(labels)
        self.verdicts[rows] = ACCEPTED
        self.block.keys[self.first :][rows] = list(map(state.keys.numbers.__getitem__, labels))

    def reasons(self, rows: Integers) -> Iterable[Fault]:
        parsed = Parsed(self._given.delivery(self._state), self._state.schema, self._state.options.time_unit)
        return parsed.reasons(rows, self.verdicts[rows], self._state.options.on_invalid == "skip")


class ConvertedRows(Reading):
    """One piece of a delivery, in any form. Until the state has its columns and levels, each row is marked as new."""

    batch: Batch
    """Its values, once there is room for its labels."""

    def __init__(
        self, state: State, piece: Delivery, start: int, offsets: Integers | None, screened: bool, may_stage: bool
    ) -> None:
        self._state, self._offsets, self._may_stage, self.screened = state, offsets, may_stage, screened
        self.start, self.first, self.length = start, 0, piece.X.length
        self.errors: Floats | None = None
        self._is_blank = not (state.has_columns or state.options.terms or piece.X.is_ordered or piece.X.width)
        if self._is_blank:  # they have no columns to set, so each is read as lacking one
            piece = piece._replace(X=Matrix(np.full((self.length, 1), np.nan)))
        self._schema = schema = (
            state.schema_for(piece) if not self._is_blank else Schema.of(piece.X, piece.y, piece.flat, Declared(), True)
        )
        self._parsed = Parsed(piece, schema, state.options.time_unit)
        self.made_room = False

    def read(self) -> None:
        state, parsed, marks = self._state, self._parsed, np.zeros(self.length, np.int8)
        is_new = self._schema_with(None) is not state.schema
        marks[:] = NEW_LEVEL if is_new else ACCEPTED
        if self.screened or self._is_blank or parsed.features.lacks_labels():
            most = None if state.options.on_invalid == "skip" else LISTED_IN_ERRORS
            marks[[row for row, _ in islice(parsed.features.faults(), most)]] = BAD_VALUE
        self._fill(marks, has_room=not is_new)

    def _schema_with(self, rows: Integers | None) -> Any:
        schema = self._schema
        return schema.with_levels(self._parsed.features.levels(rows)) if schema.levels else schema

    def _fill(self, marks: np.ndarray, has_room: bool) -> None:
        state, parsed = self._state, self._parsed
        rows = parsed.rows
        if parsed.keys is not None and state.keys is not None:
            numbers = [*map(state.keys.numbers.get, parsed.keys.values, repeat(NEW_KEY)), NO_LABEL]
            rows.keys = np.array(numbers, np.int64)[parsed.keys.codes]
        stage, may_wait = None, False
        if has_room:
            keys, threads = 1 if parsed.keys is None else len(parsed.keys.values), state.objective.threads
            batch = parsed.features.batch(state.schema, parsed.targets.blocks, rows, keys, threads)
            self.batch = batch.placed(state.store.places, state.store.complete.shape.p)
            may_wait = batch.sparse is not None and state.feeder.could_stage(self.batch)
            if self._may_stage and batch.sparse is None and batch.coding is None:
                stage = state.feeder.stage_for(self.length)
        if stage is None:
            self._leave_in_place(rows, by_row=may_wait or self.screened or self.errors is not None)
        else:
            self._copy_onto(stage, rows)
        self.verdicts[:] = marks

    def _leave_in_place(self, rows: Rows, by_row: bool) -> None:
        self.block, self.first = block_in_place(self._state, rows, by_row, self._offsets), 0
        if self.errors is not None:
            self.block = self.block._replace(errors=self.errors)
        if self.screened:
            k = self._schema.k
            targets = np.empty((self.length, padded(k)))
            copy_rows(targets, 0, column_table(self._parsed.targets.blocks, k), 0, self.length, np.zeros(padded(k)))
            self.block = self.block._replace(values=targets, targets=k)

    def _copy_onto(self, stage: Stage, rows: Rows) -> None:
        self.block, self.first = block, first = stage.block, stage.count
        new, shape = slice(first, first + self.length), stage.shape
        copy_rows(block.values, first, self.batch.column_table(shape.p, shape.k), 0, self.length, np.zeros(shape.span))
        for vector, given, default in (
            (block.weights, rows.weights, 1.0),
            (block.positions, rows.times, 0.0),
            (block.keys, rows.keys, 0),
            (block.folds, rows.folds, BY_ROW_NUMBER),
            (block.offsets, self._offsets, 0),
        ):
            vector[new] = default if given is None else given
        if len(block.errors):
            block.errors[new] = np.nan if self.errors is None else self.errors

    def add_labels(self, rows: Integers) -> None:
        state, parsed, marks = self._state, self._parsed, self.verdicts.copy()
        self._schema, self.made_room = self._schema_with(rows), True
        state.reshape(self._schema)
        if parsed.keys is not None:
            state.add_keys(parsed.keys.used(rows))
        marks[rows] = ACCEPTED
        self._fill(marks, has_room=True)

    def reasons(self, rows: Integers) -> Iterator[Fault]:
        if self._is_blank:
            return ((row, "the record is empty; expected a dict of features") for row in rows.tolist())
        return self._parsed.reasons(rows, self.verdicts[rows], self._state.options.on_invalid == "skip")
