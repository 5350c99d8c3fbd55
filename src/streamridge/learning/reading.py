"""From the arguments of an update to a block.

The compiled reader copies a few plain objects onto a stage. Anything else is converted: few rows are then copied onto a
stage too, and many stay where they lie.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from streamridge.inputs.batch import Batch
from streamridge.inputs.declared import Declared
from streamridge.inputs.delivery import Delivery, read_offsets
from streamridge.inputs.encoding import Fault, write_columns
from streamridge.inputs.folds import fold_numbers_if_plain
from streamridge.inputs.forms import one_row as as_batch
from streamridge.inputs.indexes import check_row_order
from streamridge.inputs.keys import key_numbers
from streamridge.inputs.labels import as_label
from streamridge.inputs.rows import plain_length, plain_row, write_terms
from streamridge.inputs.schema import Schema
from streamridge.inputs.screening import LISTED_IN_ERRORS, Parsed
from streamridge.inputs.sparse import Sparse
from streamridge.inputs.tables import Matrix
from streamridge.inputs.vectors import NUMBER
from streamridge.kernels.admitting.block import ACCEPTED, BAD_VALUE, NEW_KEY, NEW_LEVEL, Block
from streamridge.kernels.columns import Integers, column_table
from streamridge.kernels.reading.arguments import Readers, read_arguments
from streamridge.kernels.reading.objects import Reader
from streamridge.kernels.record import padded
from streamridge.kernels.stage import COUNT, copy_rows
from streamridge.learning.devices import left_on_device, stays_on_device
from streamridge.store.admission import Reading, block_in_place
from streamridge.store.stage import Stage
from streamridge.store.state import State

StagePlace = tuple[Stage | None, int, int]
"""A stage, and the first and the count of some rows that lie past its own. Without a stage, nothing was read."""

NOT_READ: StagePlace = None, 0, 0
_OF_PARSED_VECTORS = Readers(None, None, Reader((NUMBER,)), Reader((NUMBER,)))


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
            fold = [fold] if isinstance(fold, tuple | str) else fold
        elif hasattr(self.offsets, "iloc"):
            check_row_order({"X": X, "offsets": self.offsets})
        return Delivery.read(X, y, state.schema, keys=keys, weights=self.weights, time=self.time, fold=fold)

    def read_offsets(self, length: int) -> Integers | None:
        return None if self.source is None else read_offsets([self.offsets] if self.one_row else self.offsets, length)


def _room_for(state: State, length: int) -> StagePlace:
    if not 0 < length <= state.schema.most_dense_rows:
        return NOT_READ
    stage = state.staging.stage
    first = stage.block.status.item(COUNT)
    if first + length * stage.copies <= stage.capacity:
        return stage, first, length
    return state.staging.overflow_for(length), 0, length


def read_plain(state: State, given: tuple[Any, ...]) -> StagePlace:
    """Read `Arguments` that are plain objects onto a stage, unless they are many or have a new level."""
    one_row, X, y, keys, weights, time, _, offsets, fold = given
    if (schema := state.schema) is None:
        return NOT_READ
    if one_row:
        length = 1
        if type(X) is not dict:
            X = plain_row(X, schema.columns)
        if type(y) is not float:
            y = plain_row(y, schema.targets)
    else:
        length = plain_length(X)
        if type(X) is list and str in (type(keys), type(weights), type(time), type(fold)):
            return NOT_READ  # it may be meant as the name of a column

    stage, first, _ = place = _room_for(state, length)
    if stage is None:
        return NOT_READ
    if fold is not None and (fold := fold_numbers_if_plain(fold, one_row)) is None:
        return NOT_READ
    numbers = 0 if state.keys is None else key_numbers(state.keys.numbers, keys, one_row, NEW_KEY)
    block = stage.block
    if numbers is None or not read_arguments(
        schema.readers, block, first, length, one_row, X, y, numbers, weights, time, fold, offsets
    ):
        return NOT_READ
    places = state.store.places
    if schema.is_plain and places is None:
        return place
    features = block.values[first : first + length, : stage.shape.p]
    if schema.is_plain:
        write_columns(features[:, : schema.p].copy(), features, places)
        return place
    has_new_level = write_terms(schema, X, one_row, features, places)
    return place if has_new_level is False else NOT_READ


def read_converted(state: State, delivery: Delivery, offsets: Integers | None) -> StagePlace:
    """Copy dense rows of any other form onto a stage, unless they are many or have new names or a new level."""
    schema = state.schema
    if schema is None or state.schema_for(delivery) is not schema or stays_on_device(state, delivery):
        return NOT_READ
    stage, first, _ = place = NOT_READ if isinstance(delivery.X, Sparse) else _room_for(state, delivery.X.length)
    if stage is None:
        return NOT_READ
    has_new_level = _copy_to_stage(state, Parsed(delivery, schema, state.options.time_unit), offsets, stage, first)
    return NOT_READ if has_new_level else place


def _copy_to_stage(state: State, parsed: Parsed, offsets: Integers | None, stage: Stage, first: int) -> bool:
    """Returns whether some row has a level that the state lacks."""
    rows, block, p = parsed.rows, stage.block, stage.shape.p
    keys = _key_numbers(state, parsed)
    vectors = 0 if keys is None else keys, rows.weights, rows.times, rows.folds, offsets
    read_arguments(_OF_PARSED_VECTORS, block, first, rows.length, False, None, None, *vectors)
    values = block.values[first : first + rows.length]
    values[:, p + 1 : p + 1 + block.targets] = parsed.targets.matrix()
    return parsed.features.write(state.schema, values[:, :p], state.store.places)


def _key_numbers(state: State, parsed: Parsed) -> Integers | None:
    return None if parsed.keys is None or state.keys is None else parsed.keys.recoded(state.keys.numbers, NEW_KEY)


class StagedRows(Reading):
    """What `read_plain` has left on a stage, or `read_converted` from a delivery."""

    def __init__(self, state: State, given: tuple[Any, ...], delivery: Delivery | None, place: StagePlace) -> None:
        self._state, self._given, self._delivery = state, Arguments._make(given), delivery
        stage, self.first, self.length = place
        assert stage is not None
        self.block = stage.block

    def add_labels(self, rows: Integers | None) -> None:
        state, keys, places = self._state, self._given.keys, range(self.length) if rows is None else rows.tolist()
        assert state.keys is not None
        is_one_key = self._given.one_row or isinstance(keys, str | int)
        if self._delivery is not None:
            keys, is_one_key = self._delivery.vectors["keys"], False
        new = [row for row in places if self.block.keys.item(self.first + row) == NEW_KEY]
        labels: list[Any] = [as_label(keys if is_one_key else keys[row]) for row in new]
        state.add_keys(labels)
        for row, label in zip(new, labels, strict=True):
            self.block.keys[self.first + row] = state.keys.numbers[label]

    def reasons(self, rows: Integers) -> Iterable[Fault]:
        state, start = self._state, rows.item(0)
        piece = (self._delivery or self._given.delivery(state)).slice(start, rows.item(-1) + 1)
        parsed, allows_gaps = Parsed(piece, state.schema, state.options.time_unit), state.options.on_invalid == "skip"
        return [(start + row, why) for row, why in parsed.reasons(rows - start, self.verdicts[rows], allows_gaps)]


class ConvertedRows(Reading):
    """One piece of a delivery, in any form. Until the state has its columns and levels, each row is marked as new."""

    batch: Batch
    """Its values, if they stay where they lie, once there is room for its labels."""
    made_room = False

    def __init__(
        self, state: State, piece: Delivery, start: int, offsets: Integers | None, screened: bool, may_stage: bool
    ) -> None:
        self._state, self._offsets, self._may_stage, self.screened = state, offsets, may_stage, screened
        self.start, self.length = start, piece.X.length
        self._is_blank = not (state.schema or state.options.terms or piece.X.is_ordered or piece.X.width)
        if self._is_blank:  # they have no columns to set, so each is read as lacking one
            piece = piece._replace(X=Matrix(np.full((self.length, 1), np.nan)))
            self._schema = Schema.of(piece.X, piece.y, piece.flat, Declared(), True)
        else:
            self._schema = state.schema_for(piece)
        if not screened and stays_on_device(state, piece):
            piece, self._may_stage = left_on_device(piece), False
        self._parsed = Parsed(piece, self._schema, state.options.time_unit)

    def read(self) -> None:
        state, features = self._state, self._parsed.features
        is_new = self._schema is not state.schema or features.has_new_levels()
        is_trusted = not (self.screened or self._is_blank or features.lacks_labels())
        if is_new and is_trusted:
            self._make_room(None)
            return
        self._fill_block(has_room=not is_new)
        if is_new:
            self.verdicts[:] = NEW_LEVEL
        if not is_trusted:
            most = None if state.options.on_invalid == "skip" else LISTED_IN_ERRORS
            self.verdicts[[row for row, _ in islice(features.faults(), most)]] = BAD_VALUE

    def add_labels(self, rows: Integers | None) -> None:
        verdicts = self.verdicts.copy()
        self._make_room(rows)
        verdicts[slice(None) if rows is None else rows] = ACCEPTED
        self.verdicts[:] = verdicts

    def _make_room(self, rows: Integers | None) -> None:
        state, parsed = self._state, self._parsed
        if self._schema.levels:
            self._schema = self._schema.with_levels(parsed.features.levels(rows))
        state.reshape(self._schema)
        if parsed.keys is not None:
            state.add_keys(parsed.keys.used(rows))
        self.made_room = True
        self._fill_block(has_room=True)

    def reasons(self, rows: Integers) -> Iterator[Fault]:
        if self._is_blank:
            return ((row, "the record is empty; expected a dict of features") for row in rows.tolist())
        return self._parsed.reasons(rows, self.verdicts[rows], self._state.options.on_invalid == "skip")

    def _fill_block(self, has_room: bool) -> None:
        state, parsed = self._state, self._parsed
        may_stage = has_room and self._may_stage and parsed.features.sparse is None
        stage, self.first, _ = _room_for(state, self.length) if may_stage else NOT_READ
        if stage is None:
            parsed.rows.keys = _key_numbers(state, parsed)
            self.block = self._in_place(has_room)
        else:
            _copy_to_stage(state, parsed, self._offsets, stage, self.first)
            self.block = stage.block

    def _in_place(self, has_room: bool) -> Block:
        state, parsed, by_row = self._state, self._parsed, self.screened or self._state.weighs
        if has_room:
            keys, threads = 1 if parsed.keys is None else len(parsed.keys.values), state.objective.threads
            may_code = not state.options.robust  # which looks at each feature
            batch = parsed.features.batch(state.schema, parsed.targets.blocks, parsed.rows, keys, threads, may_code)
            self.batch = batch.placed(state.store.places, state.store.complete.shape.p)
            by_row = by_row or (batch.sparse is not None and state.staging.could_stage(self.batch))
        block = block_in_place(state, parsed.rows, by_row, self._offsets)
        if not self.screened:
            return block
        k = self._schema.k
        targets = np.empty((self.length, padded(k)))
        copy_rows(targets, 0, column_table(parsed.targets.blocks, k), 0, self.length, np.zeros(padded(k)))
        return block._replace(values=targets, targets=k)
