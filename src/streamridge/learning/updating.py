"""One `update`, from its arguments to its receipt: read, admit, weigh, sum."""

from contextlib import suppress
from functools import lru_cache, reduce
from operator import add
from typing import Any, Protocol

import numpy as np

from streamridge.errors import InputError, Refusal
from streamridge.inputs.delivery import Delivery
from streamridge.inputs.rows import plain_length
from streamridge.inputs.screening import Suspect
from streamridge.inputs.vectors import invalid, shown
from streamridge.kernels.admitting.admit import NOTHING
from streamridge.kernels.admitting.admit import admit as admit_rows
from streamridge.kernels.admitting.block import ACCEPTED, REPLAYED, SAME_MESSAGE
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.weighing.weigh import admit_and_weigh
from streamridge.learning.reading import Arguments, ConvertedRows, StagedRows, read_converted, read_plain
from streamridge.learning.receipt import Receipt
from streamridge.learning.refitting import refit, rows_for_a_trial
from streamridge.store import ledger as clocks
from streamridge.store.admission import NO_INTEGERS, UNTRIED, Outcome, Reading, Tally, admit, learn_in_place
from streamridge.store.positions import NEW_SOURCE, NO_SOURCE
from streamridge.store.state import State
from streamridge.store.weighing import Expectation, Lender, give_up_spoiled_rows, weigh, weigh_in_place

# Keys and folds need a few numbers per row, so long batches are taken in pieces. That also keeps gathers in cache.
_GROUPED_PIECE_ROWS = 1 << 20
_WEIGHED_PIECE_VALUES = 1 << 22  # `robust` copies each piece
_WEIGHED_PIECE_ROWS = 1 << 12  # where the width is not known until its levels have been seen

_shared_receipt = lru_cache(maxsize=1024)(Receipt)  # making one takes longer than admitting a row


class Judge(Protocol):
    """A learner, by whose fit rows are weighed."""

    _state: State

    def _whole(self) -> "Judge": ...

    def _expect(self, one_row: bool, X: Any, keys: Any) -> Floats | None:
        """Under its lock: (rows, targets), with NaN wherever it cannot predict; or None if it has no fit at all."""


def update(learner: Judge, judge: Judge | None, given: tuple[Any, ...]) -> Receipt:
    """`given` are the `Arguments`, which are named only where that is not to slow every event."""
    state, delivery, predictions, lender = learner._state, None, None, None
    one_row, _, _, keys, _, time, source, offsets, fold = given
    if time is not None and not state.ledger.forgets:
        given, time = Arguments._make(given)._replace(time=None), None
    if (source is not None or offsets is not None) and (offsets is None or not isinstance(source, str)):
        raise InputError(
            f"source is {shown(source)} and offsets is {shown(offsets)}; "
            "expected a string such as 'orders/3' with one offset per row, or neither"
        )
    if judge is not None and state.weighs:
        delivery, predictions, lender = _ask_another(state, judge, given)

    with state.changing():
        if judge is None and state.weighs:
            delivery, predictions = _ask(state, learner, given)
        stage, first, length = place = read_plain(state, given)
        if stage is None:
            arguments = Arguments._make(given)
            delivery = delivery or arguments.delivery(state)
            offsets = arguments.read_offsets(delivery.X.length)
            stage, first, length = place = read_converted(state, delivery, offsets)
            if stage is None:
                return _update_in_pieces(state, arguments, delivery, offsets, _expectation(state, lender, predictions))
        _check_keywords(state, one_row or keys is not None, time, fold)

        # One call of a kernel is the whole change, unless it needs something of Python.
        state.changes += 1
        seen = NO_SOURCE if source is None else state.positions.sources.get(source, NEW_SOURCE)
        now = 0.0 if time is None else clocks.wall_clock()
        books, cohort_of, block = state.ledger.books, state.store.cohort_of, stage.block
        outcome, downweighted = UNTRIED, 0
        if not state.weighs:
            outcome = admit_rows(books, cohort_of, block, first, length, seen, NO_INTEGERS, now, True)
        elif predictions is not None and lender is None and (one_row or length < rows_for_a_trial(state)):
            outcome, (downweighted, any_is_spoiled) = admit_and_weigh(
                books, cohort_of, block, first, seen, now, state.scales, predictions
            )
            if any_is_spoiled:
                state.atomically(give_up_spoiled_rows, state, block, first)
        need, learned, replayed, expired = outcome
        if need != NOTHING:
            rows, expected = StagedRows(state, given, delivery, place), _expectation(state, lender, predictions)
            tally, downweighted = state.atomically(_admit_and_weigh, state, rows, source, outcome, expected)
            learned, replayed, expired = tally

        if learned + replayed == length:
            receipt = _shared_receipt(learned, (), replayed, expired, downweighted)
        else:
            refused = tuple(StagedRows(state, given, delivery, place).refusals())
            receipt = Receipt(learned, refused, replayed, expired, downweighted)
        if first + (learned + length) * stage.copies > stage.capacity or state.staging.overflow is not None:
            state.flush()
        return receipt


def _expectation(state: State, lender: Lender | None, predictions: Floats | None) -> Expectation | None:
    """Another model's predictions stand, however many the rows."""
    trial = refit if lender is None or predictions is None else None
    return Expectation(predictions, trial, lender) if state.weighs else None


def _ask(state: State, judge: Judge, given: tuple[Any, ...]) -> tuple[Delivery | None, Floats | None]:
    """The predictions for the rows. Rows that are no plain objects may not bear reading twice, so it keeps those."""
    one_row, X, _, keys, *_ = given
    if one_row or plain_length(X):
        return None, judge._expect(one_row, X, keys)
    delivery = Arguments._make(given).delivery(state)
    return delivery, judge._expect(False, delivery.X, delivery.vectors.get("keys"))


def _ask_another(state: State, judge: Any, given: tuple[Any, ...]) -> tuple[Delivery | None, Floats | None, Lender]:
    """Before taking the learner's own lock, since no thread may wait for one while it holds another."""
    theirs = getattr(judge, "_state", None)
    if not isinstance(theirs, State) or (theirs.keys is None) != (state.keys is None):
        raise InputError(f"judge is {shown(judge)}; expected a model of the same class as this one")
    whole = judge._whole()
    with whole._state.lock:
        theirs = whole._state
        lender = Lender(theirs.scales, theirs.schema, {} if theirs.keys is None else theirs.keys.numbers)
        return *_ask(state, whole, given), lender


def _check_keywords(state: State, has_keys: bool, time: Any, fold: Any) -> None:
    if state.keys is not None and not has_keys:
        raise InputError("the key is None; expected one for each row, such as a string or an integer")
    if state.ledger.timed == (time is None):
        memory = state.options.memory
        if time is None:
            raise InputError(f"time= is missing; {memory!r} needs each row's time, as a datetime or since the epoch")
        raise InputError(f"time= was given, but {memory!r} counts rows; give it a timedelta, or leave out time=")
    if fold is not None and state.options.folds is None:
        raise InputError("fold= was given, but this model has no folds; create it with folds=K")


def _admit_and_weigh(
    state: State, rows: Reading, source: str | None, outcome: Outcome, expected: Expectation | None
) -> tuple[Tally, int]:
    """A step. It weighs the rows if they lie on a stage, and returns too how many that downweighted."""
    tally = admit(state, rows, source, outcome)
    if expected is None or tally.learned == 0 or len(rows.block.status) == 0:
        return tally, 0
    if tally.learned < rows.length:
        expected = expected.of(rows.verdicts == ACCEPTED)
    return tally, weigh(state, rows.block, rows.first, tally.learned, expected)


def _update_in_pieces(
    state: State, given: Arguments, delivery: Delivery, offsets: Integers | None, expected: Expectation | None
) -> Receipt:
    """Long batches are checked by their sums, which show a bad value for free. Only then is each value looked at."""
    length, receipt = delivery.X.length, None
    if length == 0:
        return Receipt()
    _check_keywords(state, "keys" in delivery.vectors, given.time, given.fold)
    with suppress(Suspect):
        receipt = state.atomically(_learn_pieces, state, delivery, given.source, offsets, expected, False)
    if receipt is None:
        receipt = state.atomically(_learn_pieces, state, delivery, given.source, offsets, expected, True)
    if state.has_columns and state.staging.is_full_after(length):
        state.flush()
    return receipt


def _learn_pieces(
    state: State,
    delivery: Delivery,
    source: str | None,
    offsets: Integers | None,
    expected: Expectation | None,
    screened: bool,
) -> Receipt:
    options, receipts, open_message = state.options, [], None
    longest = _longest_piece(state, delivery)
    for start, piece in delivery.pieces(longest, state.schema_for if options.terms or options.categorical else None):
        part = slice(start, start + piece.X.length)
        own_offsets = None if offsets is None else _continuing(offsets[part], open_message)
        rows = ConvertedRows(state, piece, start, own_offsets, screened, may_stage=piece is delivery)
        receipts.append(_learn_piece(state, rows, source, expected and expected.of(part)))
        if offsets is not None:
            open_message = None if rows.verdicts[-1] == REPLAYED else offsets[part][-1]
    return reduce(_joined, receipts)


def _longest_piece(state: State, delivery: Delivery) -> int | None:
    options = state.options
    if options.robust:
        width = max(state.schema.p if state.has_columns else 0, delivery.X.width)
        longest = max(1, _WEIGHED_PIECE_VALUES // (width + 2))
        return min(longest, _WEIGHED_PIECE_ROWS) if options.terms or options.categorical else longest
    return _GROUPED_PIECE_ROWS if state.keys is not None or options.folds is not None else None


def _joined(earlier: Receipt, later: Receipt) -> Receipt:
    return Receipt._make(map(add, earlier, later))


def _learn_piece(state: State, rows: ConvertedRows, source: str | None, expected: Expectation | None) -> Receipt:
    screened, refused = rows.screened, list[Refusal]()
    rows.read()
    try:
        tally, downweighted = _admit_and_weigh(state, rows, source, UNTRIED, expected)
    except InputError as error:
        if error.refused and not screened:  # the error is to name the first bad row, whatever its fault
            raise Suspect from None
        raise
    block, is_staged = rows.block, len(rows.block.status) > 0
    if rows.made_room and not screened and tally.learned < rows.length:  # it may have been for a row that is left out
        raise Suspect
    if tally.learned + tally.replayed < rows.length:
        refused = rows.refusals()
    if tally.learned and not is_staged:
        has_gaps, pool_weights = screened and bool(invalid(block.values[block.verdicts == ACCEPTED]).any()), None
        if expected is not None:
            block, pool_weights, downweighted = weigh_in_place(state, rows.batch, block, expected, screened)
        learn_in_place(state, rows.batch, block, tally.learned, has_gaps, screened, pool_weights)
    return Receipt(tally.learned, tuple(refused), tally.replayed, tally.expired, downweighted)


def _continuing(offsets: Integers, open_message: int | None) -> Integers:
    """A piece's offsets, given that of the message which the piece before it ended in, if that was new."""
    if offsets[0] != open_message:
        return offsets
    return np.where(np.logical_and.accumulate(offsets == open_message), SAME_MESSAGE, offsets)
