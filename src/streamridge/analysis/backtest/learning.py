"""Giving a state some of a backtest's rows."""

import numpy as np

from streamridge.analysis.backtest.examples import Examples
from streamridge.analysis.backtest.kernels.ordering import UNLABELLED, count_runs
from streamridge.kernels.admitting.ledger import POOL
from streamridge.kernels.columns import Integers
from streamridge.store.admission import learn_judged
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
    """Learn some labelled rows, in this order, as `update` would."""
    if len(rows):
        batch = examples.taken(rows).batch(None, state.ledger.timed)
        state.atomically(learn_judged, state, batch, has_gaps(examples, rows))
