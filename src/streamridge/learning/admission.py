"""One `update`, from its arguments to its receipt: skip replays, refuse bad rows, widen the schema, learn the rest.

`intake` has the first try. What it leaves is converted by `inputs`, and each row is accounted for here. The rules of
time are the ledger's alone.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamridge.errors import InputError, Refusal
from streamridge.inputs.batch import Batch, Rows
from streamridge.inputs.delivery import Delivery, read_offsets
from streamridge.inputs.encoding import Fault, invalid
from streamridge.inputs.forms import one_row as as_batch
from streamridge.inputs.indexes import check_row_order
from streamridge.inputs.screening import Parsed, Suspect, refusals
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.storing.slots import POOL
from streamridge.store.ledger import as_datetime
from streamridge.store.state import State

# Keys and folds need a few numbers per row, so long batches are taken in pieces. That also keeps gathers in cache.
_GROUPED_PIECE_ROWS = 1 << 20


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


def admit(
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
    """Under the lock."""
    if one_row:
        X, y = as_batch(X, "x"), as_batch(y, "y")
        keys, offsets = None if state.keys is None else [keys], None if offsets is None else [offsets]
        fold = [fold] if isinstance(fold, tuple) else fold
    elif hasattr(offsets, "iloc"):
        check_row_order({"X": X, "offsets": offsets})
    time = time if state.ledger.forgets else None
    delivery = Delivery.read(X, y, state.schema, keys=keys, weights=weights, time=time, fold=fold)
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
            fresh = state.positions.admit(source, offsets, state.journal)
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
