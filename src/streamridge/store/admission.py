"""Python's part in admitting rows: giving `kernels.admitting.admit` what it needs, and storing what it accepts."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streamridge.errors import Refusal
from streamridge.inputs.batch import Batch, Rows
from streamridge.inputs.encoding import Fault
from streamridge.inputs.screening import LISTED_IN_ERRORS, invalid_rows_error
from streamridge.inputs.vectors import invalid
from streamridge.kernels.admitting import admit as kernel
from streamridge.kernels.admitting.block import ACCEPTED, BAD_VALUE, BY_ROW_NUMBER, NEW_LEVEL, Block
from streamridge.kernels.admitting.ledger import POOL
from streamridge.kernels.columns import Floats, Integers
from streamridge.store import ledger as clocks
from streamridge.store.ledger import Ledger
from streamridge.store.positions import NEW_SOURCE, NO_SOURCE
from streamridge.store.state import ONLY_KEY, State

NO_FLOATS: Floats = np.empty(0)
NO_INTEGERS: Integers = np.empty(0, np.int64)
NO_ROWS: Floats = np.empty((0, 0))

Outcome = tuple[int, int, int, int]
"""Of a call of the kernel."""
UNTRIED: Outcome = -1, 0, 0, 0


class Tally(NamedTuple):
    learned: int
    replayed: int
    expired: int


class Reading(ABC):
    """Rows that a reader has left in a block, and what only that reader knows of them."""

    block: Block
    first: int
    length: int
    start: int = 0
    """The number of the first among all the rows of its call."""

    @abstractmethod
    def add_labels(self, rows: Integers | None) -> None:
        """Give the state the keys and levels of some rows or of all, and leave a block where they are not new."""

    @abstractmethod
    def reasons(self, rows: Integers) -> Iterable[Fault]:
        """Why each of these rows is invalid."""

    @property
    def verdicts(self) -> np.ndarray:
        return self.block.verdicts[self.first : self.first + self.length]

    def refusals(self, most: int | None = None) -> list[Refusal]:
        rows = (self.verdicts >= BAD_VALUE).nonzero()[0][:most]
        return [Refusal(self.start + row, reason) for row, reason in self.reasons(rows)]


def admit(state: State, reading: Reading, source: str | None, outcome: Outcome = UNTRIED) -> Tally:
    """A step for `State.atomically`, which calls the kernel until it needs nothing more."""
    need, learned, replayed, expired = outcome
    positions, journal, order = state.positions, state.journal, NO_INTEGERS
    while True:
        if need == kernel.VALID_ROWS:
            raise invalid_rows_error(reading.refusals(LISTED_IN_ERRORS))
        if need == kernel.ROOM_FOR_LABELS:
            reading.add_labels(None if learned == reading.length else (reading.verdicts <= NEW_LEVEL).nonzero()[0])
        block, first, length = reading.block, reading.first, reading.length
        if need == kernel.ROOM_FOR_GAPS:
            targets = block.values[first : first + length, block.first_target :][:, : block.targets]
            state.store.make_room_for_gaps(~invalid(targets[reading.verdicts == ACCEPTED]), journal)
        offsets, cohort_of = NO_SOURCE, state.store.cohort_of if state.has_columns else NO_INTEGERS
        if source is not None:
            if need == kernel.CERTAIN_OFFSETS:
                raise positions.doubt(source)
            if need == kernel.SORTED_OFFSETS:
                order = block.offsets[first : first + length].argsort(kind="stable")
            if need == kernel.ROOM_FOR_RANGES:
                positions.make_room(source, length, journal)
            positions.keep(source, journal)
            offsets = positions.sources.get(source, NEW_SOURCE)
        state.ledger.keep(ONLY_KEY if state.keys is None else block.keys[first : first + length], journal)
        if state.borrow:
            state.ledger.keep(np.array([POOL]), journal)
        journal.keep(block.status, slice(None))

        need, learned, replayed, expired = kernel.admit(
            state.ledger.books, cohort_of, block, first, length, offsets, order, clocks.wall_clock(), True
        )
        if need == kernel.NOTHING:
            if source is not None:
                positions.limit_gaps(source, journal)
            return Tally(learned, replayed, expired)


def block_in_place(state: State, rows: Rows, by_row: bool, offsets: Integers | None = None) -> Block:
    """For rows whose values stay where they lie. Those of one key and fold get a position each only `by_row`."""
    ledger, n = state.ledger, rows.length
    by_row = by_row or rows.keys is not None or ledger.folds > 1
    positions = np.empty(n if by_row else 0)
    if ledger.timed and rows.times is not None:
        positions = rows.times
    return Block(
        values=NO_ROWS,
        first_target=0,
        targets=0,
        weights=NO_FLOATS if rows.weights is None else rows.weights,
        positions=positions,
        keys=NO_INTEGERS if rows.keys is None else rows.keys,
        folds=np.full(n if by_row else 0, BY_ROW_NUMBER) if rows.folds is None else rows.folds.copy(),
        offsets=NO_INTEGERS if offsets is None else offsets,
        errors=NO_ROWS,
        verdicts=np.zeros(n, np.int8),
        pool_positions=np.empty(n if state.borrow else 0),
        status=NO_INTEGERS,
    )


def _unless_empty(vector: np.ndarray) -> Any:
    return vector if len(vector) else None


def learn_in_place(
    state: State,
    batch: Batch,
    block: Block,
    learned: int,
    has_gaps: bool,
    screened: bool,
    pool_weights: Floats | None = None,
) -> None:
    """Sum the rows that were just admitted. Unless their values were `screened`, a bad one raises `Suspect`."""
    n, journal = len(block.verdicts), state.journal
    rows = Rows(n, *map(_unless_empty, (block.weights, block.positions, block.folds, block.keys)))
    rows.chosen = None if learned == n else np.flatnonzero(block.verdicts == ACCEPTED)
    rows.first_number = state.ledger.accounts["rows"].item(0) - learned
    if rows.folds is None and rows.times is not None and not rows.times_rise():
        rows.folds = np.zeros(n, np.int64)  # they do not come in runs, so each must be placed by itself
    state.staging.add(batch._replace(rows=rows), has_gaps, screened, journal)
    if state.borrow:
        pooled = replace(rows, keys=np.full(n, POOL), times=block.pool_positions)
        pooled.weights = rows.weights if pool_weights is None else pool_weights
        state.staging.add(batch._replace(rows=pooled), has_gaps, screened, journal)
    if len(block.errors):
        state.store.learn_errors(rows, block.errors, journal)


def judge(ledger: Ledger, block: Block, now: float | None = None) -> None:
    """Give the rows of a block in place their verdicts, and change nothing else. `now` stands for the wall clock."""
    now = clocks.wall_clock() if now is None else now
    kernel.admit(ledger.books, NO_INTEGERS, block, 0, len(block.verdicts), NO_SOURCE, NO_INTEGERS, now, False)


def learn_judged(state: State, batch: Batch, has_gaps: bool, pool_weights: Floats | None = None) -> None:
    """A step that counts and sums rows which were found valid earlier."""
    rows, ledger = batch.rows, state.ledger
    block = block_in_place(state, rows, by_row=has_gaps)
    ledger.keep(ONLY_KEY if rows.keys is None else np.append(rows.keys, POOL), state.journal)
    need, learned, *_ = kernel.admit(
        ledger.books, NO_INTEGERS, block, 0, rows.length, NO_SOURCE, NO_INTEGERS, np.inf, True
    )
    assert need == kernel.NOTHING and learned == rows.count
    batch = batch.placed(state.store.places, state.store.complete.shape.p)
    learn_in_place(state, batch, block, learned, has_gaps, screened=True, pool_weights=pool_weights)
