"""Where every update starts: a kernel reads plain arguments straight onto the stage.

If it cannot, or finds anything amiss, it changes nothing, and `admission` converts the arguments and judges each row.
"""

from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache
from itertools import repeat
from time import time as wall_clock
from typing import Any

import numpy as np

from streamridge.inputs.folds import fold_number
from streamridge.inputs.forms import PLAIN_ROWS, as_plain_row
from streamridge.inputs.labels import Label, as_label
from streamridge.inputs.names import Names
from streamridge.inputs.screening import Suspect
from streamridge.inputs.short import short_rows
from streamridge.inputs.short_frames import as_plain_rows, as_plain_targets, as_plain_vector
from streamridge.inputs.times import UNITS_PER_SECOND, as_seconds, seconds_of
from streamridge.kernels.admitting.staging import EXPIRED_SHIFT, FULL, NO_ROOM, REPLAYED, Intake, take
from streamridge.kernels.columns import Integers
from streamridge.kernels.storing.slots import POOL
from streamridge.learning.admission import Receipt, Scorer, admit
from streamridge.store.positions import NO_SOURCE, keep_table
from streamridge.store.state import State
from streamridge.terms.expansion import is_better_sparse

_MOMENTS = (date, np.datetime64)
_FEW_DATES = 4096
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


def _as_plain_batch(state: State, intake: Intake, X: Any, y: Any) -> tuple[Any, Any]:
    """Frames, categories and terms as the kernel can read them, where that is quick. Otherwise it turns them down."""
    schema, places, width = state.schema, state.store.places, intake.shape.p  # some of the columns may be spare
    targets = as_plain_targets(y, X, schema)
    if schema.is_plain:
        return as_plain_rows(X, schema), targets
    return short_rows(X, schema, places, width) if type(targets) in (np.ndarray, list) else None, targets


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
    as_given = X, y, keys, weights, time, source, offsets, fold
    with state.changing():
        intake = state.intake or _new_intake(state)
        ranges = NO_SOURCE if source is None else state.positions.tables.get(source) if type(source) is str else None
        if intake is None or ranges is None:
            return admit(state, one_row, *as_given, scorer)

        # Make plain whatever is quick to make so.
        rows = X
        if one_row:
            if type(X) not in PLAIN_ROWS:
                X = rows = as_plain_row(X)
                y = as_plain_row(y)
            if not state.schema.is_plain:
                rows = state.schema.encoder.event(X, state.store.places, intake.shape.p)
            if intake.allows_gaps:
                y = _with_gaps_as_nan(y, state.schema.targets)
            if fold is not None and type(fold) is not int:
                fold = fold_number(fold)
        elif not (type(X) is type(y) is np.ndarray and state.schema.is_plain):
            rows, y = _as_plain_batch(state, intake, X, y)
            keys, weights, time, offsets = map(as_plain_vector, (keys, weights, time, offsets), repeat(X))
        numbers = 0 if state.keys is None else state.keys.look_up(keys, one_row)
        if time is None:
            unit = now = 0.0
        elif type(time) is not float and (seconds := _seconds_if_dates(time, state.options.time_unit)) is not None:
            time, unit, now = seconds, 1.0, wall_clock()
        else:
            unit, now = UNITS_PER_SECOND[state.options.time_unit], wall_clock()
        if state.options.track_error and not _predicted_ahead(state, scorer, one_row, X, keys):
            rows = None

        feeder = state.feeder
        taken = take(
            intake, feeder.stage.arrays, one_row, rows, y, numbers, weights, time, fold, offsets, ranges, unit, now
        )
        if taken < 0 and rows is not None:
            others = (weights, time, fold, offsets, ranges, unit, now)
            if taken == NO_ROOM:
                taken = _take_into_overflow(state, intake, one_row, rows, y, numbers, others)
            elif one_row and numbers is None and (label := as_label(keys)) is not None:
                with suppress(Suspect):
                    taken = state.atomically(_take_for_new_key, state, label, rows, y, ranges, others)
        if taken > 0:
            if taken >= FULL or feeder.overflow:
                state.flush()
            return _receipt_for(taken)
        if taken == REPLAYED:
            return Receipt(replayed=1 if one_row else len(rows))
        return admit(state, one_row, *as_given, scorer)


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
