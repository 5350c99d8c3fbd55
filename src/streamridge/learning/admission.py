"""One `update`, from its arguments to its receipt: skip replays, refuse bad rows, widen the schema, learn the rest.

A kernel reads plain arguments straight onto the stage. If it cannot, or finds anything amiss, it changes nothing; the
arguments are then converted by `inputs`, and each row is accounted for here. The rules of time are the ledger's alone.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import lru_cache
from time import time as wall_clock
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamridge.errors import InputError, Refusal
from streamridge.inputs.batch import Batch, Rows
from streamridge.inputs.delivery import Delivery, read_offsets
from streamridge.inputs.encoding import Fault, invalid
from streamridge.inputs.forms import PLAIN_ROWS, as_plain_row
from streamridge.inputs.forms import one_row as as_batch
from streamridge.inputs.indexes import check_row_order
from streamridge.inputs.screening import Parsed, Suspect, refusals
from streamridge.inputs.short import short_rows
from streamridge.inputs.short_frames import as_plain_rows, as_plain_targets
from streamridge.inputs.times import UNITS_PER_SECOND, seconds_of
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.slots import POOL
from streamridge.kernels.staging import EXPIRED_SHIFT, FULL, NO_ROOM, Intake, take
from streamridge.learning.positions import NO_SOURCE, runs_of
from streamridge.learning.state import State
from streamridge.moments.ledger import as_datetime
from streamridge.predicting import reader_for
from streamridge.terms.expansion import is_better_sparse

# Keys and folds need a few numbers per row, so long batches are taken in pieces. That also keeps gathers in cache.
_GROUPED_PIECE_ROWS = 1 << 20

_MOMENTS = (date, np.datetime64)


class Scorer(Protocol):
    """A learner, which predicts as it stands for the sake of its running error."""

    def _score(self, delivery: Delivery) -> Floats | None:
        """(rows, targets), with NaN wherever it cannot."""

    def _predict_plain(self, one_row: bool, X: Any, keys: Any) -> Any:
        """What `predict` or `predict_one` would give, or None if that takes more than `PlainPredictor` does."""


class Receipt(NamedTuple):
    """What became of the rows of one update."""

    learned: int = 0
    refused: tuple[Refusal, ...] = ()
    replayed: int = 0
    """Rows passed over because their offsets had been seen."""
    expired: int = 0
    """Those of the learned rows that were already too old to matter: out of the window, or ten half-lives old."""


@lru_cache(maxsize=1024)
def _receipt_for(taken: int) -> Receipt:
    expired, learned = divmod(taken % FULL, 1 << EXPIRED_SHIFT)
    return Receipt(learned, expired=expired)


def _new_intake(state: State) -> Intake | None:
    """None for a model whose every update needs more than the kernel does."""
    if not state.has_columns or (state.options.track_error and len(state.store.errors) < state.store.k):
        return None
    schema, shape = state.schema, state.store.complete.shape
    suits = state.store.places is None if schema.is_plain else not is_better_sparse(schema.layout, schema.k, rows=1)
    if suits:
        reader = reader_for(schema, spare=shape.p - schema.p)
        state.intake = Intake(shape, reader, state.ledger.books, 2 if state.borrow else 1)
    return state.intake


def _predicted_ahead(state: State, scorer: Scorer, one_row: bool, X: Any, keys: Any) -> bool:
    """Leave the feeder with predictions for the rows that are about to be staged, if they are quick to make."""
    state.flush()
    predictions = scorer._predict_plain(one_row, X, keys)
    if predictions is not None:
        state.feeder.predictions = np.array(predictions).reshape(-1, state.schema.k)
    return predictions is not None


def _as_plain(state: State, intake: Intake, one_row: bool, X: Any, y: Any) -> tuple[Any, Any]:
    """Frames, categories and terms as the kernel can read them, where that is quick. Otherwise it turns them down."""
    schema, places, width = state.schema, state.store.places, intake.shape.p  # some of the columns may be spare
    if one_row:
        return schema.encoder.event(X, places, width), y
    targets = as_plain_targets(y, X, schema)
    if schema.is_plain:
        return as_plain_rows(X, schema), targets
    return short_rows(X, schema, places, width) if type(targets) in (np.ndarray, list) else None, targets


def update(
    state: State,
    one_row: bool,
    X: Any,
    y: Any,
    keys: Any,
    weights: Any,
    time: Any,
    source: Any,
    offsets: Any,
    fold: Any,
    scorer: Scorer,
) -> Receipt:
    with state.changing():
        intake = state.intake or _new_intake(state)
        ranges = NO_SOURCE if source is None else state.positions.tables.get(source) if type(source) is str else None
        if intake is not None and ranges is not None:
            if one_row and type(X) not in PLAIN_ROWS:
                X, y = as_plain_row(X), as_plain_row(y)
            is_ready = state.schema.is_plain and (one_row or type(X) is type(y) is np.ndarray)
            rows, targets = (X, y) if is_ready else _as_plain(state, intake, one_row, X, y)
            numbers = 0 if state.keys is None else state.keys.look_up(keys, one_row)
            feeder, times = state.feeder, time
            if time is None:
                unit = now = 0.0
            elif type(time) is not float and isinstance(time, _MOMENTS):
                times, unit, now = seconds_of(time), 1.0, wall_clock()
            else:
                unit, now = UNITS_PER_SECOND[state.options.time_unit], wall_clock()
            if state.options.track_error and not _predicted_ahead(state, scorer, one_row, X, keys):
                rows = None
            stage = feeder.stage.arrays
            taken = take(
                intake, stage, one_row, rows, targets, numbers, weights, times, fold, offsets, ranges, unit, now
            )
            if taken == NO_ROOM and (overflow := feeder.overflow_for(intake.copies * (1 if one_row else len(rows)))):
                feeder.overflow, stage = overflow, overflow.arrays
                taken = take(
                    intake, stage, one_row, rows, targets, numbers, weights, times, fold, offsets, ranges, unit, now
                )
                if taken < 0:
                    feeder.release_overflow()
            if taken > 0:
                if taken >= FULL or feeder.overflow:
                    state.flush()
                return _receipt_for(taken)
        if one_row:
            X, y = as_batch(X, "x"), as_batch(y, "y")
            keys, offsets = None if state.keys is None else [keys], None if offsets is None else [offsets]
        elif hasattr(offsets, "iloc"):
            check_row_order({"X": X, "offsets": offsets})
        time = time if state.ledger.forgets else None
        delivery = Delivery.read(X, y, state.schema, keys=keys, weights=weights, time=time, fold=fold)
        return _convert_and_learn(state, delivery, source, offsets, scorer)


def _convert_and_learn(state: State, delivery: Delivery, source: Any, offsets: Any, scorer: Scorer) -> Receipt:
    n = delivery.X.length
    if source is not None or offsets is not None:
        offsets = read_offsets(source, offsets, n)
    if n == 0:
        return Receipt()
    _check_arguments(state, delivery)
    predictions = receipt = None
    if state.options.track_error and state.has_columns:
        state.flush()  # which also discards predictions for rows that were not staged after all
        predictions = scorer._score(delivery)
    with suppress(Suspect):
        receipt = state.atomically(_Admission(state, predictions, screened=False).run, delivery, source, offsets)
    if receipt is None:
        receipt = state.atomically(_Admission(state, predictions, screened=True).run, delivery, source, offsets)
    if state.has_columns and state.feeder.is_full_after(n):
        state.flush()
    return receipt


def _check_arguments(state: State, delivery: Delivery) -> None:
    memory = state.options.memory
    if state.keys is not None and "keys" not in delivery.vectors:
        raise InputError("the key is None; expected one for each row, such as a string or an integer")
    if state.ledger.timed and "time" not in delivery.vectors:
        raise InputError(f"time= is missing; {memory!r} needs each row's time, as a datetime or since the epoch")
    if not state.ledger.timed and "time" in delivery.vectors:
        raise InputError(f"time= was given, but {memory!r} counts rows; give it a timedelta, or leave out time=")
    if state.options.folds is None and "fold" in delivery.vectors:
        raise InputError("fold= was given, but this model has no folds; create it with folds=K")


class _Admission:
    def __init__(self, state: State, predictions: Floats | None, screened: bool) -> None:
        self.state, self.predictions, self.screened = state, predictions, screened
        self.tolerant = state.options.on_invalid == "skip"
        self.learned = self.expired = 0
        self.refused: list[Refusal] = []

    def run(self, delivery: Delivery, source: str, offsets: Integers | None) -> Receipt:
        state, options, fresh = self.state, self.state.options, None
        if offsets is not None:
            fresh = state.positions.unseen(source, offsets)
            state.positions.cover(source, runs_of(offsets), state.journal)
        longest = _GROUPED_PIECE_ROWS if state.keys is not None or options.folds is not None else None
        for start, piece in delivery.pieces(
            longest, state.schema_for if options.terms or options.categorical else None
        ):
            chosen = None if fresh is None else np.flatnonzero(fresh[start : start + piece.X.length])
            if chosen is None or len(chosen):
                self._admit(piece, chosen, start, may_stage=piece is delivery)
        if self.refused:
            state.journal.set(state, n_refused=state.n_refused + len(self.refused))
        replayed = 0 if fresh is None else len(fresh) - int(fresh.sum())
        return Receipt(self.learned, tuple(sorted(self.refused)), replayed, self.expired)

    def _refuse(self, faults: Iterable[Fault], rows: Rows, start: int) -> Rows:
        refused = refusals(faults, rows, start, self.tolerant)
        self.refused += refused
        return rows.without([refusal.row - start for refusal in refused]) if refused else rows

    def _admit(self, piece: Delivery, chosen: Integers | None, start: int, may_stage: bool) -> None:
        state = self.state
        if not (state.has_columns or state.options.terms or piece.X.is_ordered or piece.X.width):
            faults = ((row, "the record is empty; expected a dict of features") for row in range(piece.X.length))
            self._refuse(faults, Rows(piece.X.length, chosen=chosen), start)
            return
        schema = state.schema_for(piece)
        parsed = Parsed(piece, schema, chosen, state.options.time_unit)
        rows = parsed.rows
        if self.screened:
            rows = self._refuse(parsed.faults(allow_gaps=self.tolerant), rows, start)
        elif not parsed.looks_clean():
            raise Suspect
        if rows.times is not None and rows.count and len(unbelieved := state.ledger.unbelieved(rows)):
            if not self.screened:  # an invalid row must not vouch for a time
                raise Suspect
            rows = self._refuse(((row, _too_far_ahead(rows.times[row])) for row in unbelieved.tolist()), rows, start)
        if rows.count == 0:
            return

        state.reshape(schema.with_levels(parsed.features.levels(rows.chosen)) if schema.levels else schema)
        if parsed.keys is not None and state.keys is not None:
            state.add_keys(parsed.keys.used(rows.chosen))
            rows = replace(rows, keys=parsed.keys.recoded(state.keys.numbers))
        keys = 1 if parsed.keys is None else len(parsed.keys.values)
        batch = parsed.features.batch(state.schema, parsed.targets.blocks, rows, keys, state.objective.threads)
        self._learn(batch, start, may_stage and batch.coding is None)

    def _learn(self, batch: Batch, start: int, may_stage: bool) -> None:
        state, rows, is_scored = self.state, batch.rows, self.predictions is not None
        has_gaps = self.screened and state.schema.k > 1 and not rows.picked(batch.present_targets()).all()
        counted, expired = state.feeder.add(batch, has_gaps, self.screened, may_stage, is_scored, state.journal)
        self.learned, self.expired = self.learned + rows.count, self.expired + expired
        if state.borrow:
            pooled = batch._replace(rows=replace(rows, keys=np.full(rows.length, POOL), folds=counted.folds))
            state.feeder.add(pooled, has_gaps, self.screened, may_stage, False, state.journal)
        if self.predictions is not None:
            actual = np.column_stack(batch.targets)
            errors = np.where(invalid(actual), np.nan, actual) - self.predictions[start : start + rows.length]
            state.store.learn_errors(counted, np.abs(errors), state.journal)


def _too_far_ahead(time: float) -> str:
    return (
        f"the time {as_datetime(time).isoformat()} is far in the future, beyond both the wall clock and the stream's "
        "own; expected a true time. To simulate the future, first call advance_clock with that time"
    )
