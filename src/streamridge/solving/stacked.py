"""Solving a store's keys side by side, cohort by cohort."""

import numpy as np

from streamridge.kernels.admitting.ledger import POOL
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.predicting.predict import SOLVED
from streamridge.kernels.record import shape_of
from streamridge.kernels.solving.answers import Answers, Recipe, solve_keys
from streamridge.kernels.solving.stacks import Question
from streamridge.kernels.storing.slots import ALL_FOLDS
from streamridge.kernels.threads import run_tasks
from streamridge.store.bank import Bank
from streamridge.store.records import column_origins
from streamridge.store.scratch import thread_scratch
from streamridge.store.store import Store

_WORK_PER_THREAD = 1 << 17
_KEYS_PER_TASK = 128


def versions_of(store: Store, keys: Integers) -> Integers:
    """What their answers are stamped with."""
    versions: Integers = store.ledger.accounts["version"]
    return versions[keys] + versions[POOL] if store.borrow else versions[keys]


def stale_keys(store: Store, answers: Answers, keys: Integers) -> Integers:
    return np.unique(keys[answers.stamps["version"][keys] != versions_of(store, keys)])


class Stacks:
    """If `tolerant`, a key is NaN for the targets that it has no rows for, and is otherwise DEFERRED."""

    def __init__(self, store: Store, question: Question, tolerant: bool) -> None:
        self._store, self._question, self._is_tolerant = store, question, tolerant
        self._work_per_key = (store.p + 4) * (store.p + 4 * store.k)
        self._plan_cohorts()

    def _plan_cohorts(self) -> None:
        store, cohorts = self._store, self._store.cohort_banks()
        planned: list[tuple[Bank, Question, Recipe]] = []
        for number, (targets, partial) in enumerate(cohorts):
            own_bank, shape = store.partial[partial[0]] if partial else store.complete, shape_of(store.p, len(targets))
            origins = [] if store.is_simple else [column_origins(store.complete.shape, store.features, targets)]
            if partial:
                origins.append(column_origins(own_bank.shape, store.features, range(shape.k)))
            recipe = Recipe(
                shape,
                np.array(origins, np.int64).reshape(-1, shape.columns),
                np.array(targets),
                is_first=number == 0,
                is_last=number == len(cohorts) - 1,
                may_be_empty=self._is_tolerant or len(cohorts) == 1,
            )
            planned.append((own_bank, self._question._replace(alphas=self._question.alphas[targets]), recipe))
        self._cohorts, self._planned_for = planned, store.cohort_of

    def expect(self, nulls: Floats) -> None:
        """Take these combinations of the features to be zero, wherever the rows bear that out."""
        self._question = self._question._replace(nulls=np.ascontiguousarray(nulls))
        self._plan_cohorts()

    def _solve(self, answers: Answers, keys: Integers, long: bool) -> int:
        complete, books, scratch = self._store.complete.slots, self._store.ledger.books, thread_scratch().address
        for bank, question, recipe in self._cohorts:
            unsolved = solve_keys((complete, bank.slots), books, question, recipe, answers, keys, scratch, long)
        return unsolved

    def solve(self, answers: Answers, keys: Integers) -> bool:
        """Bring these keys up to date, on as many threads as are worthwhile. Returns whether all are SOLVED."""
        store = self._store
        if self._planned_for is not store.cohort_of:
            self._plan_cohorts()
        if len(keys) * self._work_per_key < 2 * _WORK_PER_THREAD:
            return not self._solve(answers, keys, False)
        stale = stale_keys(store, answers, keys)
        if store.borrow:  # now, so that the threads only read the totals of the pool's window
            store.own_totals(np.array([POOL]), ALL_FOLDS)
        work, starts = len(stale) * self._work_per_key, list(range(0, len(stale), _KEYS_PER_TASK))

        def take_tasks(_: Integers) -> None:
            while True:
                try:
                    start = starts.pop()
                except IndexError:
                    return
                self._solve(answers, stale[start : start + _KEYS_PER_TASK], work >= _WORK_PER_THREAD)

        run_tasks(take_tasks, work // _WORK_PER_THREAD, self._question.objective.threads)
        return bool((answers.stamps["state"][keys] == SOLVED).all())
