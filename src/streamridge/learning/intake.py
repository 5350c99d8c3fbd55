"""Where every update starts: a kernel reads plain arguments straight onto the stage.

If it cannot, or finds anything amiss, it changes nothing, and `admission` converts the arguments and judges each row.
"""

from contextlib import suppress
from datetime import date
from functools import lru_cache
from time import time as wall_clock
from typing import Any

import numpy as np

from streamridge.inputs.folds import fold_number
from streamridge.inputs.forms import PLAIN_ROWS, as_plain_row
from streamridge.inputs.labels import Label, as_label
from streamridge.inputs.names import Names
from streamridge.inputs.screening import Suspect
from streamridge.inputs.short import short_rows
from streamridge.inputs.short_frames import as_plain_rows, as_plain_targets
from streamridge.inputs.times import UNITS_PER_SECOND, seconds_of
from streamridge.kernels.columns import Integers
from streamridge.kernels.slots import POOL
from streamridge.kernels.staging import EXPIRED_SHIFT, FULL, NO_ROOM, REPLAYED, Intake, take
from streamridge.learning.admission import Receipt, Scorer, admit
from streamridge.learning.positions import NO_SOURCE, keep_table
from streamridge.learning.state import State
from streamridge.terms.expansion import is_better_sparse

_MOMENTS = (date, np.datetime64)
_TEXT = frozenset({str})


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
        reader = schema.reader
        if spare := shape.p - schema.p:  # the features are then not read by name, so the targets' names just move up
            reader = reader._replace(names=np.append(np.zeros(spare, np.int64), reader.names))
        allows_gaps = schema.k > 1 and state.options.on_invalid == "skip"
        state.intake = Intake(shape, reader, state.ledger.books, 2 if state.borrow else 1, allows_gaps)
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


def _with_gaps_as_nan(y: Any, targets: Names) -> Any:
    """One row's targets, of which a dict may leave some out, and any may be None."""
    if type(y) is dict and targets.given and _TEXT.issuperset(map(type, y)):
        y = list(map(y.get, targets.names))
    return [np.nan if value is None else value for value in y] if type(y) in (list, tuple) else y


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
        if intake is None or ranges is None:
            return admit(state, one_row, X, y, keys, weights, time, source, offsets, fold, scorer)

        if one_row and type(X) not in PLAIN_ROWS:
            X, y = as_plain_row(X), as_plain_row(y)
        is_ready = state.schema.is_plain and (one_row or type(X) is type(y) is np.ndarray)
        rows, targets = (X, y) if is_ready else _as_plain(state, intake, one_row, X, y)
        if intake.allows_gaps and one_row:
            targets = _with_gaps_as_nan(y, state.schema.targets)
        numbers = 0 if state.keys is None else state.keys.look_up(keys, one_row)
        folds = fold if fold is None or type(fold) is int or not one_row else fold_number(fold)
        if time is None:
            times, unit, now = None, 0.0, 0.0
        elif type(time) is not float and isinstance(time, _MOMENTS):
            times, unit, now = seconds_of(time), 1.0, wall_clock()
        else:
            times, unit, now = time, UNITS_PER_SECOND[state.options.time_unit], wall_clock()
        if state.options.track_error and not _predicted_ahead(state, scorer, one_row, X, keys):
            rows = None

        feeder = state.feeder
        stage = feeder.stage.arrays
        taken = take(intake, stage, one_row, rows, targets, numbers, weights, times, folds, offsets, ranges, unit, now)
        if taken < 0 and rows is not None:
            others = (weights, times, folds, offsets, ranges, unit, now)
            if taken == NO_ROOM:
                taken = _take_into_overflow(state, intake, one_row, rows, targets, numbers, others)
            elif one_row and numbers is None and (label := as_label(keys)) is not None:
                with suppress(Suspect):
                    taken = state.atomically(_take_for_new_key, state, label, rows, targets, ranges, others)
        if taken > 0:
            if taken >= FULL or feeder.overflow:
                state.flush()
            return _receipt_for(taken)
        if taken == REPLAYED:
            return Receipt(replayed=1 if one_row else len(rows))
        return admit(state, one_row, X, y, keys, weights, time, source, offsets, fold, scorer)


def _take_into_overflow(
    state: State, intake: Intake, one_row: bool, X: Any, y: Any, numbers: Any, others: tuple[Any, ...]
) -> int:
    feeder = state.feeder
    if (overflow := feeder.overflow_for(intake.copies * (1 if one_row else len(X)))) is None:
        return NO_ROOM
    feeder.overflow = overflow
    if (taken := take(intake, overflow.arrays, one_row, X, y, numbers, *others)) < 0:
        feeder.release_overflow()
    return taken


def _take_for_new_key(state: State, label: Label, x: Any, y: Any, ranges: Integers, others: tuple[Any, ...]) -> int:
    """A step that adds a key with its first row, or else raises `Suspect`."""
    assert state.keys is not None
    state.add_keys([label])
    number, stage, journal = state.keys.numbers[label], state.feeder.stage.arrays, state.journal
    state.ledger.touch(np.array([POOL, number] if state.borrow else [number]), journal)
    journal.keep(stage.status, slice(None))
    keep_table(ranges, journal)
    intake = _new_intake(state)  # the ledger may have grown
    assert intake is not None
    if (taken := take(intake, stage, True, x, y, number, *others)) < 0:
        raise Suspect
    return taken
