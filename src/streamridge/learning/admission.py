"""One `update`, from its arguments to its receipt: read, admit, weigh, sum."""

from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamridge.errors import InputError, Refusal
from streamridge.inputs.delivery import Delivery
from streamridge.inputs.encoding import invalid
from streamridge.inputs.screening import Suspect
from streamridge.inputs.vectors import shown
from streamridge.kernels.admitting import admit as kernel
from streamridge.kernels.admitting.block import ACCEPTED, REPLAYED, SAME_MESSAGE
from streamridge.kernels.columns import Floats, Integers
from streamridge.learning.reading import NOT_READ, Arguments, ConvertedRows, StagedRows, read_delivery, read_plain
from streamridge.store import ledger as clocks
from streamridge.store.admission import NO_INTEGERS, admit, learn_in_place
from streamridge.store.positions import NEW_SOURCE, NO_SOURCE
from streamridge.store.state import State

# Keys and folds need a few numbers per row, so long batches are taken in pieces. That also keeps gathers in cache.
_GROUPED_PIECE_ROWS = 1 << 20


class Scorer(Protocol):
    """A learner, which predicts as it stands for the sake of its running error."""

    def _score(self, delivery: Delivery) -> Floats | None:
        """(rows, targets), with NaN wherever it cannot."""


class Receipt(NamedTuple):
    """What became of the rows of one update."""

    learned: int = 0
    refused: tuple[Refusal, ...] = ()
    replayed: int = 0
    """Rows passed over because their offsets had been seen."""
    expired: int = 0
    """Those of the learned rows that were already too old to matter: out of the window, or ten half-lives old."""


_shared_receipt = lru_cache(maxsize=1024)(Receipt)  # making one takes longer than admitting a row


def update(state: State, scorer: Scorer, *given: Any) -> Receipt:
    """`given` are the `Arguments`, which are named only where that is not to slow every event."""
    with state.changing():
        _, _, _, keys, _, time, source, offsets, fold = given
        if time is not None and not state.ledger.forgets:
            given, time = Arguments._make(given)._replace(time=None), None
        if (source is not None or offsets is not None) and (offsets is None or not isinstance(source, str)):
            raise InputError(
                f"source is {shown(source)} and offsets is {shown(offsets)}; "
                "expected a string such as 'orders/3' with one offset per row, or neither"
            )
        is_scored, delivery = state.options.track_error, None
        stage, first, length = place = NOT_READ if is_scored else read_plain(state, given)
        if stage is None:
            arguments = Arguments._make(given)
            delivery = arguments.delivery(state)
            offsets = arguments.read_offsets(delivery.X.length)
            stage, first, length = place = NOT_READ if is_scored else read_delivery(state, delivery, offsets)
            if stage is None:
                return _update_converted(state, scorer, arguments, delivery, offsets)

        _check_keywords(state, keys, time, fold)
        seen = NO_SOURCE if source is None else state.positions.sources.get(source, NEW_SOURCE)
        now = 0.0 if time is None else clocks.wall_clock()
        need, learned, replayed, expired = kernel.admit(
            state.ledger.books, state.store.cohort_of, stage.block, first, length, seen, NO_INTEGERS, now, True
        )
        receipt = _shared_receipt(learned, (), replayed, expired)
        if need != kernel.NOTHING or learned + replayed < length:
            rows = StagedRows(state, given, delivery, place)
            if need != kernel.NOTHING:
                learned, replayed, expired = state.atomically(admit, state, rows, source, need)
            refused = tuple(rows.refusals()) if learned + replayed < length else ()
            receipt = Receipt(learned, refused, replayed, expired)
        if first + (learned + length) * stage.copies > stage.capacity or state.feeder.overflow is not None:
            state.flush()
        return receipt


def _check_keywords(state: State, keys: Any, time: Any, fold: Any) -> None:
    if state.keys is not None and keys is None:
        raise InputError("the key is None; expected one for each row, such as a string or an integer")
    if state.ledger.timed == (time is None):
        memory = state.options.memory
        if time is None:
            raise InputError(f"time= is missing; {memory!r} needs each row's time, as a datetime or since the epoch")
        raise InputError(f"time= was given, but {memory!r} counts rows; give it a timedelta, or leave out time=")
    if fold is not None and state.options.folds is None:
        raise InputError("fold= was given, but this model has no folds; create it with folds=K")


def _update_converted(
    state: State, scorer: Scorer, given: Arguments, delivery: Delivery, offsets: Integers | None
) -> Receipt:
    """Long batches are checked by their sums, which show a bad value for free. Only then is each value looked at."""
    length = delivery.X.length
    if length == 0:
        return Receipt()
    _check_keywords(state, delivery.vectors.get("keys"), given.time, given.fold)
    predictions = receipt = None
    if state.options.track_error and state.has_columns:
        predictions = scorer._score(delivery)
    with suppress(Suspect):
        receipt = state.atomically(_learn_pieces, state, delivery, given.source, offsets, predictions, False)
    if receipt is None:
        receipt = state.atomically(_learn_pieces, state, delivery, given.source, offsets, predictions, True)
    if state.has_columns and state.feeder.is_full_after(length):
        state.flush()
    return receipt


def _learn_pieces(
    state: State,
    delivery: Delivery,
    source: str | None,
    offsets: Integers | None,
    predictions: Floats | None,
    screened: bool,
) -> Receipt:
    options, tally, refused = state.options, np.zeros(3, np.int64), list[Refusal]()
    longest = _GROUPED_PIECE_ROWS if state.keys is not None or options.folds is not None else None
    open_message = None
    for start, piece in delivery.pieces(longest, state.schema_for if options.terms or options.categorical else None):
        part = slice(start, start + piece.X.length)
        own_offsets = None if offsets is None else _continuing(offsets[part], open_message)
        rows = ConvertedRows(state, piece, start, own_offsets, screened, may_stage=piece is delivery)
        if predictions is not None:
            rows.errors = np.abs(np.column_stack(rows._parsed.targets.blocks) - predictions[part])
        rows.read()
        try:
            own = admit(state, rows, source)
        except InputError as error:
            if error.refused and not screened:  # the error is to name the first bad row, whatever its fault
                raise Suspect from None
            raise
        is_staged = len(rows.block.status) > 0
        if own.learned + own.replayed < rows.length:
            if rows.made_room and is_staged and not screened:
                raise Suspect
            refused += rows.refusals()
        if own.learned and not is_staged:
            has_gaps = screened and bool(invalid(rows.block.values[rows.verdicts == ACCEPTED]).any())
            learn_in_place(state, rows.batch, rows.block, own.learned, has_gaps, screened)
        tally += own
        if offsets is not None:
            open_message = None if rows.verdicts[-1] == REPLAYED else offsets[part][-1]
    learned, replayed, expired = tally.tolist()
    return Receipt(learned, tuple(refused), replayed, expired)


def _continuing(offsets: Integers, open_message: int | None) -> Integers:
    """A piece's offsets, given that of the message which the piece before it ended in, if that was new."""
    if offsets[0] != open_message:
        return offsets
    return np.where(np.logical_and.accumulate(offsets == open_message), SAME_MESSAGE, offsets)
