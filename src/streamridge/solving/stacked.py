"""Solving keys side by side, from a bank or, where their rows lack some targets, cohort by cohort."""

from functools import cache

import numpy as np

from streamridge.kernels.admitting.ledger import POOL, Books
from streamridge.kernels.columns import Integers
from streamridge.kernels.predicting.predict import STAMP, plan_length
from streamridge.kernels.record import Shape, padded, shape_of
from streamridge.kernels.solving.stacks import Answers, Question, solve_keys
from streamridge.kernels.solving.verdict import OUTCOMES
from streamridge.kernels.storing.gaps import add_totals, join_cohort
from streamridge.kernels.storing.slots import Slots
from streamridge.kernels.threads import run_tasks
from streamridge.store.ledger import Ledger
from streamridge.store.records import Records, column_origins
from streamridge.store.scratch import thread_scratch
from streamridge.store.store import Store, Targets

WORK_PER_THREAD = 1 << 17
MOST_COHORT_KEYS = 2048
_KEYS_PER_TASK = 128


def work_per_key(shape: Shape) -> int:
    return (shape.p + 4) * (shape.p + 4 * shape.k)


def new_answers(keys: int, p: int, k: int) -> Answers:
    stamps = np.zeros(keys, STAMP)
    stamps["version"] = -1
    return Answers(
        stamps,
        np.zeros((keys, plan_length(p, k))),
        np.zeros((min(keys, 1), k, 2, padded(p))),
        np.zeros((keys, k, OUTCOMES)),
    )


def solve_slots(
    slots: Slots, books: Books, question: Question, places: Integers, answers: Answers, keys: Integers
) -> None:
    """Like `solve_keys`, on as many threads as are worthwhile."""
    work = len(keys) * work_per_key(slots.shape)
    if work < WORK_PER_THREAD:
        solve_keys(slots, books, question, places, answers, keys, thread_scratch().address, False)
        return
    tasks = iter([keys[start : start + _KEYS_PER_TASK] for start in range(0, len(keys), _KEYS_PER_TASK)])

    def take_tasks(_: Integers) -> None:
        for some in tasks:
            solve_keys(slots, books, question, places, answers, some, thread_scratch().address, True)

    run_tasks(take_tasks, work // WORK_PER_THREAD, question.objective.threads)


@cache
def _plain_books() -> Books:
    """For totals, which are as of their keys' clocks already."""
    return Ledger(None, 1, 1 + MOST_COHORT_KEYS).books


class CohortBank:
    """Room for one cohort's totals of some keys, which are solved as a bank of their own."""

    def __init__(self, store: Store, members: list[int], partial: list[Targets], question: Question, keys: int) -> None:
        self._store, self._members = store, np.array(members)
        self._question = question._replace(alphas=question.alphas[members])
        sources = [(store.complete, self._members)]
        sources += [(store.partial[targets], np.searchsorted(targets, members)) for targets in partial]
        self._sources = [(bank, column_origins(bank.shape, store.features, targets)) for bank, targets in sources]

        first = 1 if store.borrow else 0  # as in any bank, the keys then come after their POOL
        records = Records.empty(shape_of(store.p, len(members)), first + keys)
        self._slots = Slots(records.shape, records.values, records.values[:0], store.complete.slots.queues[:0])
        self._places, self._numbers = np.arange(store.p), np.arange(first, first + keys)
        self._answers = new_answers(first + keys, store.p, len(members))
        self._versions = self._answers.stamps["version"]
        self._keys_answers = Answers(*(array[first:] for array in self._answers))

    def answer(self, keys: Integers, answers: Answers, tolerant: bool, states: Integers) -> None:
        """Solve these keys, and `join_cohort` to their answers."""
        store, scratch = self._store, thread_scratch().address
        totalled = np.append(POOL, keys) if store.borrow else keys
        for number, (bank, origins) in enumerate(self._sources):
            add_totals(bank.slots, store.ledger.books, totalled, origins, self._slots, number == 0, scratch)
        self._versions.fill(-1)
        solve_slots(
            self._slots, _plain_books(), self._question, self._places, self._answers, self._numbers[: len(keys)]
        )
        join_cohort(self._keys_answers, self._members, store.p, answers, keys, tolerant, states)
