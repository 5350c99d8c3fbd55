"""One `update`, from its arguments to its receipt: skip replays, refuse bad rows, widen the schema, learn the rest."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streamridge.errors import InputError, Refusal
from streamridge.inputs.batch import Batch, Rows
from streamridge.inputs.delivery import Delivery, read_offsets
from streamridge.inputs.schema import Schema
from streamridge.inputs.screening import Reading, Suspect, refusals
from streamridge.inputs.tables import Table
from streamridge.kernels.columns import Floats, Integers, is_readable
from streamridge.learning.jumps import best_witness, find_jumps, longest_believed
from streamridge.learning.running_error import error_sums
from streamridge.learning.stage import copy_of_row
from streamridge.learning.state import State

# Keys and folds need a few numbers per row, so long batches are taken in pieces. That also keeps gathers in cache.
_GROUPED_PIECE_ROWS = 1 << 18

Scorer = Callable[[Table], Floats]
"""Predicts (rows, targets) as the model stood before the update, with NaN for invalid rows."""


class Receipt(NamedTuple):
    """What became of the rows of one update."""

    learned: int = 0
    refused: tuple[Refusal, ...] = ()
    replayed: int = 0
    """Rows passed over because their offsets had been seen."""
    held: int = 0
    """1 if the last row jumped so far ahead in time that it waits for the next update to confirm it."""


def update(state: State, X: Any, y: Any, source: Any, offsets: Any, scorer: Scorer | None, **vectors: Any) -> Receipt:
    if not state.timeline.forgets:
        vectors["time"] = None
    delivery = Delivery.read(X, y, **vectors)
    if source is not None or offsets is not None:
        offsets = read_offsets(source, offsets, delivery.X.length)
    if delivery.X.length == 0:
        return Receipt()
    _check_arguments(state, delivery)
    try:
        return state.atomically(_Admission(state, scorer, screened=False).run, delivery, source, offsets)
    except Suspect:
        pass
    return state.atomically(_Admission(state, scorer, screened=True).run, delivery, source, offsets)


def learn_arrays(state: State, X: np.ndarray, y: np.ndarray) -> int:
    """The short way for plain arrays while the stage is open. Returns 0 to leave them for `update` to judge."""
    n, schema = len(X) if X.ndim else 0, state.schema
    fits = X.shape == (n, schema.p) and (y.shape == (n, schema.k) or (y.shape == (n,) and schema.k == 1))
    if fits and 0 < n <= _GROUPED_PIECE_ROWS and is_readable(X.dtype) and is_readable(y.dtype):
        with suppress(Suspect):
            state.atomically(state.learn, Batch([X], None, [y], Rows(n)), False, False)
            return n
    return 0


def _check_arguments(state: State, delivery: Delivery) -> None:
    memory = state.options.memory
    if state.timeline.timed and "time" not in delivery.vectors:
        raise InputError(f"time= is missing; {memory!r} needs each row's time, as epoch seconds or a datetime")
    if not state.timeline.timed and "time" in delivery.vectors:
        raise InputError(f"time= was given, but {memory!r} counts rows; give it a timedelta, or leave out time=")
    if state.options.folds is None and "fold" in delivery.vectors:
        raise InputError("fold= was given, but this model has no folds; create it with folds=K")


class _Admission:
    def __init__(self, state: State, scorer: Scorer | None, screened: bool) -> None:
        self.state, self.scorer, self.screened = state, scorer, screened
        self.tolerant = state.options.on_invalid == "skip"
        self.learned = 0
        self.refused: list[Refusal] = []

    def run(self, delivery: Delivery, source: str, offsets: Integers | None) -> Receipt:
        state, fresh, held_before = self.state, None, self.state.held
        if offsets is not None:
            fresh = state.positions.unseen(source, offsets)
            state.positions = state.positions.advanced(source, offsets.item(0), int(offsets.max()) + 1)
        grouped = state.keys is not None or state.options.folds is not None
        expands = state.options.terms or state.options.categorical
        for start, piece in delivery.pieces(
            _GROUPED_PIECE_ROWS if grouped else None, self._schema_for if expands else None
        ):
            chosen = None if fresh is None else np.flatnonzero(fresh[start : start + piece.X.length])
            if chosen is None or len(chosen):
                self._admit(piece, chosen, start, may_stage=piece is delivery)
        state.n_refused += len(self.refused)
        replayed = 0 if fresh is None else len(fresh) - int(fresh.sum())
        held = state.held is not None and state.held is not held_before
        return Receipt(self.learned, tuple(sorted(self.refused)), replayed, int(held))

    def _schema_for(self, piece: Delivery) -> Schema:
        X, y, state = piece.X, piece.y, self.state
        schema = (
            state.schema if state.has_columns else Schema.of(X, y, piece.flat, state.options.declared, self.tolerant)
        )
        if schema.columns.given and schema.targets.given:
            return schema
        return schema.adopting(X.names_to_adopt(), [piece.target_name] if piece.target_name else y.names_to_adopt())

    def _refuse(self, faults: Any, rows: Rows, start: int) -> Rows:
        refused = refusals(faults, rows, start, self.tolerant)
        self.refused += refused
        return rows.without([refusal.row - start for refusal in refused]) if refused else rows

    def _admit(self, piece: Delivery, chosen: Integers | None, start: int, may_stage: bool) -> None:
        if (
            not self.state.has_columns
            and not self.state.options.terms
            and not piece.X.is_ordered
            and piece.X.width == 0
        ):
            faults = ((row, "the record is empty; expected a dict of features") for row in range(piece.X.length))
            self._refuse(faults, Rows(piece.X.length, chosen=chosen), start)
            return
        state, schema = self.state, self._schema_for(piece)
        reading = Reading(piece, schema, chosen)
        rows, held_row = reading.rows, None
        if self.screened:
            rows = self._refuse(reading.faults(allow_gaps=self.tolerant), rows, start)
        elif not reading.looks_clean():
            raise Suspect
        if rows.times is not None and rows.count:
            longest = longest_believed(state.timeline)
            state.doubt_first_row(rows.time_span.highest)
            may_stage &= state.held is None
            self.learned += state.settle_held(best_witness(rows, state.held, state.clock, longest))
            jumps, held_row = find_jumps(rows, state.clock, longest)
            if (jumps or held_row is not None) and not self.screened:
                raise Suspect
            rows = self._refuse(jumps, rows, start) if jumps else rows
        if rows.count == 0:
            return

        state.reshape(schema.with_levels(reading.features.levels(rows.chosen)) if schema.levels else schema)
        if reading.keys is not None:
            state.number_keys(reading.keys.used(rows.chosen))
            rows = replace(rows, keys=reading.keys.recoded(state.keys or {}))
        dense = reading.features.blocks(state.schema, state.policy.threads)
        batch = Batch(dense, reading.features.sparse, reading.targets.blocks, rows)
        if held_row is not None:
            state.held = copy_of_row(batch, held_row, state.schema.p, state.schema.k)
            batch = batch._replace(rows=rows.without(held_row))
        if batch.rows.count:
            self._learn(batch, piece.X, may_stage)

    def _learn(self, batch: Batch, table: Table, may_stage: bool) -> None:
        state, rows = self.state, batch.rows
        state.learn(batch, self.screened, may_stage)
        self.learned += rows.count
        if rows.times is not None:
            is_first, p, k = state.clock == -np.inf and rows.count == 1, state.schema.p, state.schema.k
            state.first_row = copy_of_row(batch, rows.positions().item(), p, k) if is_first else None
            state.clock = max(state.clock, rows.time_span.highest)
        if self.scorer is not None:
            actual, weights = (
                np.column_stack(batch.targets),
                None if rows.weights is None else rows.picked(rows.weights),
            )
            sums = error_sums(rows.picked(self.scorer(table)), rows.picked(actual), weights)
            state.error_sums = sums if state.error_sums is None else state.error_sums + sums
