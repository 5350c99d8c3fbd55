"""Giving a state some of a backtest's rows."""

import numpy as np

from streamridge.analysis.backtest.examples import Examples
from streamridge.analysis.backtest.kernels.ordering import UNLABELLED, count_runs
from streamridge.kernels.admitting.admit import admit
from streamridge.kernels.admitting.block import ACCEPTED, BY_ROW_NUMBER
from streamridge.kernels.admitting.ledger import POOL
from streamridge.kernels.columns import Integers
from streamridge.kernels.stage import WEIGHTED
from streamridge.store.admission import NO_INTEGERS, learn_judged
from streamridge.store.positions import NO_SOURCE
from streamridge.store.state import State


def has_gaps(examples: Examples, rows: Integers) -> bool:
    """Whether any of these rows has some targets and lacks others."""
    if examples.targets.shape[1] == 1:
        return False
    return bool((np.isnan(examples.targets[rows]).any(axis=1) & (examples.kinds[rows] != UNLABELLED)).any())


def take_in(state: State, examples: Examples, rows: Integers) -> None:
    """Learn those of some rows that have labels, and let the others' times pass for their keys."""
    is_labelled = examples.kinds[rows] != UNLABELLED
    learn(state, examples, rows[is_labelled])
    if examples.times is not None and len(silent := rows[~is_labelled]):
        keys = np.zeros_like(silent) if examples.keys is None else examples.keys[silent]
        for aged in (keys, np.full_like(keys, POOL)) if state.borrow else (keys,):
            count_runs(state.ledger.books, aged, np.zeros_like(keys), examples.times[silent])


def learn(state: State, examples: Examples, rows: Integers) -> None:
    """Learn some labelled rows, in this order. As in an update, few wait on the stage and many are summed at once."""
    stage, lacks_some = state.staging.stage, has_gaps(examples, rows)
    if lacks_some or stage.count + len(rows) * stage.copies > stage.capacity:
        taken = examples.taken(rows)
        state.atomically(learn_judged, state, taken.batch(None, state.ledger.timed), lacks_some, taken.pool_weights)
    elif len(rows):
        block, first, store = stage.block, stage.count, state.store
        new = slice(first, first + len(rows))
        block.values[new] = 0
        block.values[new, store.features] = examples.features[rows]
        block.values[new, block.first_target : block.first_target + block.targets] = examples.targets[rows]
        block.weights[new] = 1.0 if examples.weights is None else examples.weights[rows]
        block.positions[new] = 0.0 if examples.times is None else examples.times[rows]
        block.keys[new] = 0 if examples.keys is None else examples.keys[rows]
        block.folds[new], block.verdicts[new] = BY_ROW_NUMBER, ACCEPTED
        admit(state.ledger.books, store.cohort_of, block, first, len(rows), NO_SOURCE, NO_INTEGERS, np.inf, True)
        if state.borrow and examples.pool_weights is not None:
            block.weights[new.stop : stage.count], block.status[WEIGHTED] = examples.pool_weights[rows], True
