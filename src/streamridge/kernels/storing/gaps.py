"""Where rows lack some targets: solving each cohort by itself."""

import numpy as np

from streamridge.kernels.admitting.ledger import Books, first_pane, pane_of
from streamridge.kernels.codegen.compiler import direct_kernel
from streamridge.kernels.codegen.pairs import HIGH, LOW
from streamridge.kernels.codegen.simd import at, load_scalar, store
from streamridge.kernels.columns import Integers
from streamridge.kernels.merge import clear, merge, rearrange
from streamridge.kernels.predicting.predict import DEFERRED, NO_DATA, SOLVED, coef_address, parts_of
from streamridge.kernels.record import record_at
from streamridge.kernels.solving.stacks import Answers
from streamridge.kernels.solving.verdict import LEVEL, OUTCOMES
from streamridge.kernels.storing.slots import ALL_FOLDS, Slots, total_of


@direct_kernel
def add_totals(
    slots: Slots, books: Books, keys: Integers, origins: Integers, cohort: Slots, is_first: bool, scratch: int
) -> None:
    """Add some columns of each key's total in one bank to its record in a cohort's, which the first bank replaces."""
    spare = record_at(slots.shape, scratch)
    for index, key in enumerate(keys):
        into = record_at(cohort.shape, cohort.records, index)
        part = into if is_first else record_at(cohort.shape, scratch + 8 * spare.size)
        clear(part)
        rearrange(part, total_of(slots, books, key, ALL_FOLDS, spare), origins)
        if not is_first:
            merge(into, part, 0.0)


@direct_kernel
def mark_holders(slots: Slots, books: Books, keys: Integers, marks: np.ndarray) -> None:
    """Mark the keys of which this bank remembers some row."""
    timeline = books.timeline[0]
    slots_per_key = timeline.panes * timeline.folds
    for index, key in enumerate(keys):
        for slot in range(key * slots_per_key, (key + 1) * slots_per_key):
            record = record_at(slots.shape, slots.records, slot)
            if record.rows > 0 and pane_of(timeline, record.newest) >= first_pane(timeline, books.accounts[key].clock):
                marks[index] = True


@direct_kernel
def join_cohort(
    cohort: Answers, targets: Integers, p: int, answers: Answers, keys: Integers, tolerant: bool, states: Integers
) -> None:
    """Enter a cohort's answers, one for each of the keys, about the centre of the first cohort that has a fit.

    A key's state starts as NO_DATA. It is SOLVED once some cohort is, unless another has to be DEFERRED. If `tolerant`,
    a cohort without rows is NaN instead.
    """
    k = answers.outcomes.shape[1]
    for index, key in enumerate(keys):
        state, plan, own = cohort.stamps[index].state, at(answers.plans, key), at(cohort.plans, index)
        if state == SOLVED and states[index] == NO_DATA:
            states[index] = SOLVED
            for j in range(p):
                answers.plans[key, j] = cohort.plans[index, j]
        elif state != SOLVED and not (tolerant and state == NO_DATA):
            states[index] = DEFERRED
        nan_unless_solved = 0.0 if state == SOLVED else np.nan
        for place, target in enumerate(targets):
            shift = nan_unless_solved
            for j in range(p):
                coef = load_scalar(coef_address(own, p, len(targets), place, j)) + nan_unless_solved
                store(coef, coef_address(plan, p, k, target, j))
                shift += coef * (answers.plans[key, j] - cohort.plans[index, j])
                for plane in (HIGH, LOW):
                    if key < len(answers.pairs):
                        answers.pairs[key, target, plane, j] = cohort.pairs[key, place, plane, j]
            store(cohort.outcomes[index, place, LEVEL] + shift, parts_of(plan, p, k)[1] + 8 * target)
            for outcome in range(OUTCOMES):
                answers.outcomes[key, target, outcome] = cohort.outcomes[index, place, outcome] + nan_unless_solved
