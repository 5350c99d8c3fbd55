"""A track: one memory's model, which is all that carries its learned rows from one piece to the next.

There is one exception. Where a window's steps are so short that its rows take less room than its panes would, those
rows are kept as they came, and the model only counts the ones that have left.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from streamridge.analysis.backtest.examples import Examples
from streamridge.analysis.backtest.kernels.answering import Asked, Output
from streamridge.analysis.backtest.schedule import Schedule
from streamridge.analysis.backtest.walks import Walk
from streamridge.kernels.admitting.ledger import ACCOUNT
from streamridge.kernels.codegen.compiler import LANES
from streamridge.kernels.columns import Integers
from streamridge.kernels.merge import merge_all
from streamridge.kernels.record import record_size, shape_of
from streamridge.kernels.storing.slots import POOL
from streamridge.memory import Window
from streamridge.options import Alpha
from streamridge.solving.sheet import question_for
from streamridge.store.bank import Bank
from streamridge.store.ledger import Ledger
from streamridge.store.records import Records
from streamridge.store.state import State

_LONGEST_SHORT_STEP = 32
_MOST_RING_BYTES = 256 << 20


def reach_of(state: State) -> int:
    """How many of each key's learned rows are to be kept as they came."""
    memory, ledger = state.options.memory, state.ledger
    has_short_steps = isinstance(memory, Window) and not memory.timed and ledger.step <= _LONGEST_SHORT_STEP
    return int(ledger.horizon) if has_short_steps and not state.borrow else 0


def follow(
    state: State, alphas: Sequence[Alpha], min_rows: int, examples: Examples, plan: Schedule, reach: int, out: Output
) -> None:
    """Answer a schedule's rows, and learn those that it releases. `reach` is the one that it was made with."""
    schema, ledger, keeps_rows = state.schema, state.ledger, reach_of(state) > 0
    candidates = [replace(state.options, alpha=alpha) for alpha in alphas]
    question = question_for(schema, state.options, state.objective, 0.0)
    grid = np.array([schema.alphas(alpha) for alpha in alphas], np.float64)
    ring_bytes = 8 * LANES * ledger.panes * record_size(shape_of(schema.p, schema.k))
    suits_lanes = (keeps_rows and ring_bytes <= _MOST_RING_BYTES) if ledger.step else not state.borrow
    firsts, ends = plan.learned_bounds[:-1] if keeps_rows else plan.first_new, None

    for targets, own in _cohorts(state, examples, plan):
        asked = question and Asked(question, np.ascontiguousarray(grid[:, targets]))
        own_out = out._replace(first_target=targets[0], unanswered=np.zeros((len(out.predictions), len(alphas)), bool))
        settings = (schema, state.objective, candidates, asked, min_rows, state.borrow)
        walk = Walk(*settings, targets, own, plan, firsts, *_copy_of(state, plan.keys, targets), own_out)
        if asked and suits_lanes:
            records = walk.in_lanes()
            ends = records if own is examples else None
        else:
            walk.through_bank(np.arange(len(plan.predicted)))

    stops = plan.learned_bounds[1:]
    if keeps_rows:
        state.atomically(_count, state, examples, plan, firsts, np.maximum(firsts, stops - reach))
    elif ends is not None and state.store.is_simple and ledger.folds == 1:
        state.atomically(_count, state, examples, plan, firsts, stops)
        state.atomically(_replace_records, state, plan.keys, ends)
    else:
        is_new = np.arange(len(plan.learned)) >= np.repeat(firsts, np.diff(plan.learned_bounds))
        learn(state, examples, plan.learned[is_new])


def _has_gaps(examples: Examples, rows: Integers) -> bool:
    return examples.targets.shape[1] > 1 and bool(np.isnan(examples.targets)[rows].any())


def _cohorts(state: State, examples: Examples, plan: Schedule) -> Iterator[tuple[list[int], Examples]]:
    """All the targets, or each alone if some rows have lacked some. To a target that it lacks, a row has no weight."""
    if not state.store.partial and not _has_gaps(examples, plan.learned):
        yield list(range(state.schema.k)), examples
        return
    for target, labels in enumerate(examples.targets.T):
        weights = np.where(np.isnan(labels), 0.0, 1.0 if examples.weights is None else examples.weights)
        yield [target], examples._replace(targets=np.nan_to_num(labels)[:, None], weights=weights)


def _copy_of(state: State, keys: Integers, targets: list[int]) -> tuple[Ledger, Bank]:
    """What some keys have learned of some targets, with all the folds together."""
    p, ledger = state.schema.p, Ledger(state.options.memory, 1, len(state.ledger.accounts))
    ledger.accounts[:] = state.ledger.accounts
    bank = Bank(shape_of(p, len(targets)), ledger)
    for holding in () if reach_of(state) else state.store.holdings(np.append(POOL, keys) if state.borrow else keys):
        if targets[0] in holding.targets:
            records = holding.records
            if len(holding.targets) > len(targets):
                records = records.rearranged(np.arange(p), [holding.targets.index(targets[0])])
            merge_all(bank.shape, bank.slots.records, holding.slots // state.ledger.folds, records.values, ledger.rate)
    return ledger, bank


def _count(state: State, examples: Examples, plan: Schedule, firsts: Integers, stops: Integers) -> None:
    """Enter in each key's account its rows between these places of `learned`."""
    has_rows, ledger = stops > firsts, state.ledger
    keys, accounts = plan.keys[has_rows], np.zeros(np.count_nonzero(has_rows), ACCOUNT)
    accounts["rows"] = (stops - firsts)[has_rows]
    if ledger.timed and examples.times is not None:
        accounts["clock"] = examples.times[plan.learned[stops[has_rows] - 1]]
    else:
        accounts["clock"] = ledger.accounts["rows"][keys] + accounts["rows"] - 1
    ledger.absorb(keys, accounts, accounts["clock"].max(initial=-np.inf) if ledger.timed else -np.inf, state.journal)


def _replace_records(state: State, keys: Integers, records: Records) -> None:
    state.store.complete.clear(keys, state.journal)
    state.store.complete.absorb(keys, records, state.journal)


def learn(state: State, examples: Examples, rows: Integers) -> None:
    """Learn some labelled rows, in this order, as `update` would."""
    if len(rows):
        batch, has_gaps = examples.batch(rows, state.ledger.timed), _has_gaps(examples, rows)
        counted, _ = state.atomically(state.feeder.add, batch, has_gaps, True, False, False, state.journal)
        if state.borrow:
            pooled = batch._replace(rows=replace(batch.rows, keys=np.full(examples.length, POOL), folds=counted.folds))
            state.atomically(state.feeder.add, pooled, has_gaps, True, False, False, state.journal)
