"""A track: one memory's model, which is all that carries its learned rows from one piece to the next.

There is one exception. Where a window's steps are so short that its rows take less room than its panes would, those
rows are kept as they came, and the model only counts the ones that have left.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from streamridge.analysis.backtest.alone import LiveLoop, tolerant_sheet
from streamridge.analysis.backtest.examples import Examples
from streamridge.analysis.backtest.kernels.answering import Asked, Output
from streamridge.analysis.backtest.kernels.ordering import LABELLED, RELEASED, UNLABELLED, count_runs
from streamridge.analysis.backtest.learning import has_gaps, take_in
from streamridge.analysis.backtest.schedule import Schedule
from streamridge.analysis.backtest.walking import Walk, reach_of
from streamridge.kernels.codegen.target import LANES
from streamridge.kernels.columns import Integers
from streamridge.kernels.record import record_size, shape_of
from streamridge.options import Alpha
from streamridge.solving.sheet import question_for
from streamridge.store.admission import NO_FLOATS
from streamridge.store.records import Records
from streamridge.store.state import State

_MOST_RING_BYTES = 512 << 20


def are_new_to(state: State, kinds: np.ndarray) -> np.ndarray:
    """Which rows a state has yet to take in. One with no label only moves the clock of a memory in time."""
    also = UNLABELLED if state.ledger.timed else RELEASED if reach_of(state) else LABELLED
    return np.asarray((kinds == LABELLED) | (kinds == also))


def follow(state: State, alphas: Sequence[Alpha], examples: Examples, plan: Schedule, reach: int, out: Output) -> None:
    """Answer a schedule's rows, and learn those that it releases. Each key's last `reach` will be kept as they came."""
    plan = plan.releasing(are_new_to(state, examples.kinds))
    unanswered = np.zeros((len(out.predictions), len(alphas)), bool)
    ends = _answer_side_by_side(state, alphas, examples, plan, unanswered, out)
    for alpha in np.unique(np.flatnonzero(unanswered) % len(alphas)).tolist():
        copy = state.copy()
        loop = LiveLoop(copy, tolerant_sheet(copy, alphas[alpha]), examples, out, out.first_candidate + alpha)
        loop.answer(plan, np.flatnonzero(unanswered[plan.predicted - out.first_row, alpha]))
    if reach_of(state):
        count_runs(state.ledger.books, plan.keys, np.maximum(0, np.diff(plan.released_bounds) - reach), NO_FLOATS)
    else:
        catch_up(state, examples, plan, ends)


def catch_up(state: State, examples: Examples, plan: Schedule, ends: Records | None) -> None:
    """Learn the rows that a schedule releases. `ends` are its keys' records after them, if a walk came by those."""
    books, firsts, stops = state.ledger.books, plan.released_bounds[:-1], plan.released_bounds[1:]
    if ends is not None and state.store.is_simple and state.ledger.folds == 1:
        clocks = NO_FLOATS
        if state.ledger.timed and examples.times is not None:
            clocks = np.where(stops > firsts, examples.times[np.append(0, plan.released)[stops]], -np.inf)
        count_runs(books, plan.keys, np.diff(plan.releasing(examples.kinds != UNLABELLED).released_bounds), clocks)
        state.atomically(_replace_records, state, plan.keys, ends)
    else:
        take_in(state, examples, plan.released)
        state.flush()


def _answer_side_by_side(
    state: State, alphas: Sequence[Alpha], examples: Examples, plan: Schedule, unanswered: np.ndarray, out: Output
) -> Records | None:
    """Mark the rows that this leaves unanswered. Returns each key's record at the end, if the walk came by it."""
    schema, ledger, ends = state.schema, state.ledger, None
    question = question_for(schema, state.options, state.objective, state.borrow)
    if question is None:
        unanswered[:] = True
        return None
    grid = np.array([schema.alphas(alpha) for alpha in alphas], np.float64)
    ring_bytes = 2 * 8 * LANES * ledger.panes * record_size(shape_of(schema.p, schema.k))
    moves_in_step = (reach_of(state) and ring_bytes <= _MOST_RING_BYTES) if ledger.step else not state.borrow
    for targets, own in _cohorts(state, examples, plan):
        asked = Asked(question, np.ascontiguousarray(grid[:, targets]), targets[0], unanswered)
        walk = Walk.of(state, own, plan, targets, asked, out)
        if moves_in_step:
            records = walk.in_lanes()
            ends = records if len(targets) == schema.k else None
        else:
            walk.one_by_one()
    return ends


def _cohorts(state: State, examples: Examples, plan: Schedule) -> Iterator[tuple[list[int], Examples]]:
    """All the targets, or each alone if some rows have lacked some. To a target that it lacks, a row has no weight."""
    every = list(range(state.schema.k))
    are_apart = bool(state.store.partial) or has_gaps(examples, plan.released)
    if not are_apart and not (state.ledger.timed and (examples.kinds == UNLABELLED).any()):
        yield every, examples
        return
    for targets in [[target] for target in every] if are_apart else [every]:
        labels = np.ascontiguousarray(examples.targets[:, targets])
        weights = np.where(np.isnan(labels[:, 0]), 0.0, 1.0 if examples.weights is None else examples.weights)
        yield targets, examples._replace(targets=np.nan_to_num(labels), weights=weights)


def _replace_records(state: State, keys: Integers, records: Records) -> None:
    state.store.complete.clear(keys, state.journal)
    state.store.complete.absorb(keys, records, state.journal)
