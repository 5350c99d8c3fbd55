"""The answer sheet: each key's latest fit, stamped with the version of the key that it was made from.

Stale keys are solved side by side if the solver has a `stack_method`. Any that this leaves, and all of them under
another solver, are solved alone.
"""

from functools import cache

import numpy as np

from streamridge.errors import ClockError, NoDataError, SolverError
from streamridge.inputs.schema import Schema
from streamridge.kernels.codegen.compiler import address_of_compiled
from streamridge.kernels.codegen.emit import ViewType, int64, vector
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.equations import Objective
from streamridge.kernels.ledger import MANY_EXPIRED, Books
from streamridge.kernels.pool import run_tasks
from streamridge.kernels.predict import DEFERRED, FAILED, NO_DATA, SOLVED, STAMP, make_plans, plan_length, read_plans
from streamridge.kernels.record import padded
from streamridge.kernels.refine import INTERCEPT, OUTCOMES
from streamridge.kernels.slots import ALL_FOLDS, POOL, Slots
from streamridge.kernels.stacks import Answers, Question, solve_keys
from streamridge.moments.bank import NARROW_COLUMNS, Bank
from streamridge.moments.ledger import Ledger
from streamridge.moments.records import Records
from streamridge.moments.scratch import own_scratch, shared_scratch
from streamridge.moments.store import Store
from streamridge.options import Options
from streamridge.plugin import Solver, StackMethod, find_solver
from streamridge.solving.cohorts import CohortFit, Lines, fit_cohorts
from streamridge.solving.fit import Fit
from streamridge.solving.inverse import probes

_LONE_FEATURES = 64  # with more, one problem is quicker solved alone than with idle lanes beside it
_WORK_PER_THREAD = 1 << 17
_KEYS_PER_TASK = 128
_KEYS_PER_PIECE = 2048


@cache
def _addresses(method: StackMethod) -> tuple[int, int]:
    matrix, column = ViewType(vector, 2), ViewType(vector, 1)
    return address_of_compiled(method.factorise, matrix, int64), address_of_compiled(
        method.substitute, matrix, column, int64
    )


def question_for(schema: Schema, options: Options, objective: Objective, borrow: float) -> Question | None:
    """None unless the problems can be solved side by side."""
    method = getattr(first_solver(options), "stack_method", None)
    if not isinstance(method, StackMethod) or schema.p + 1 + schema.k > NARROW_COLUMNS:
        return None
    alphas = np.array(schema.alphas(options.alpha), np.float64)
    return Question(objective, alphas, *_addresses(method), probes(schema.p)[0], float(borrow))


def first_solver(options: Options) -> Solver:
    solver = options.solver
    return find_solver("cholesky" if solver == "auto" else solver) if isinstance(solver, str) else solver


def _new_answers(keys: int, p: int, k: int) -> Answers:
    stamps = np.zeros(keys, STAMP)
    stamps["version"] = -1
    return Answers(
        stamps,
        np.zeros((keys, plan_length(p, k))),
        np.zeros((min(keys, 1), k, 2, padded(p))),
        np.zeros((keys, k, OUTCOMES)),
    )


class Sheet:
    """For one schema and one set of options. Nothing may be staged while it is used."""

    def __init__(self, schema: Schema, options: Options, objective: Objective, store: Store, keyed: bool) -> None:
        self.schema, self.options, self.objective, self._store = schema, options, objective, store
        is_worthwhile = keyed or schema.p <= _LONE_FEATURES
        self._question = question_for(schema, options, objective, store.borrow) if is_worthwhile else None
        self.answers = _new_answers(0, schema.p, schema.k)
        self.failures: dict[int, Exception] = {}
        """Why each key that FAILED did."""

    def _make_room(self) -> None:
        old, capacity = self.answers, len(self._store.ledger.accounts)
        if len(old.stamps) < capacity:
            new = _new_answers(capacity, self.schema.p, self.schema.k)
            for grown, array in zip(new, old, strict=True):
                grown[: len(array)] = array
            self.answers = new

    def solve_stacked(self, keys: Integers) -> bool:
        """The quick way to bring a few keys up to date. False unless all of them are then SOLVED."""
        store, question = self._store, self._question
        if question is None or not store.is_simple:
            return False
        self._make_room()
        return not solve_keys(
            store.complete.slots, store.ledger.books, question, self.answers, keys, shared_scratch().address, False
        )

    def fit(self, keys: Integers, last_coef: Floats | None) -> list[CohortFit]:
        """One key's fits, with the moments that their statistics need."""
        key = keys.item()
        cohorts = self._store.cohorts(key)
        if not self.solve_stacked(keys):
            return fit_cohorts(cohorts, self.schema, self.objective, self.options, last_coef)
        answers, [(targets, [moments])] = self.answers, cohorts
        alphas, name = self.schema.alphas(self.options.alpha), first_solver(self.options).name
        solved = Fit(moments, self.objective, alphas, answers.pairs[key].copy(), answers.outcomes[key].copy(), name)
        return [CohortFit(targets, solved)]

    def refresh(self, keys: Integers) -> bool:
        """Bring any number of keys up to date, and return whether all of them are SOLVED."""
        if len(keys) * self._work_per_key < 2 * _WORK_PER_THREAD and self.solve_stacked(keys):
            return True
        self._make_room()
        store, stamps, accounts = self._store, self.answers.stamps, self._store.ledger.accounts
        versions = accounts["version"][keys] + (accounts["version"][POOL] if store.borrow else 0)
        stale, firsts = np.unique(keys[stamps["version"][keys] != versions], return_index=True)
        if self._question is not None and store.is_simple:
            self._solve_on_threads(store.complete.slots, store.ledger.books, self._question, self.answers, stale)
        else:
            new_versions = versions[stamps["version"][keys] != versions][firsts]
            stamps["state"][stale] = DEFERRED
            stamps["version"][stale] = new_versions
            for start in range(0, len(stale) if self._question else 0, _KEYS_PER_PIECE):
                self._solve_by_cohort(stale[start : start + _KEYS_PER_PIECE])
        for key in np.unique(keys[stamps["state"][keys] == DEFERRED]).tolist():
            self._solve_alone(key)
        return bool((stamps["state"][keys] == SOLVED).all())

    @property
    def _work_per_key(self) -> int:
        return (self.schema.p + 4) * (self.schema.p + 4 * self.schema.k)

    def _solve_on_threads(
        self, slots: Slots, books: Books, question: Question, answers: Answers, keys: Integers
    ) -> None:
        if question.borrow:  # now, so that the threads only read the totals of the pool's window
            self._store.complete.totals(np.array([POOL]), ALL_FOLDS)
        tasks = iter([keys[start : start + _KEYS_PER_TASK] for start in range(0, len(keys), _KEYS_PER_TASK)])

        def work(_: Integers) -> None:
            with own_scratch() as scratch:
                for some in tasks:
                    solve_keys(slots, books, question, answers, some, scratch.address, True)

        run_tasks(work, len(keys) * self._work_per_key // _WORK_PER_THREAD, self.objective.threads)

    def _solve_by_cohort(self, keys: Integers) -> None:
        """For a store that is not simple: each cohort's totals are solved as a bank of their own."""
        cohorts, settled = [], self._store.ledger.accounts["expired"][keys] < MANY_EXPIRED
        for targets, records in self._store.totals(keys):
            answers = self._solve_records(records, targets)
            states = answers.stamps["state"]
            settled &= (states == SOLVED) | ((states == NO_DATA) & (self.options.on_invalid == "skip"))
            cohorts.append((targets, _lines_of(answers, slice(None), self.schema.p, len(targets))))
        lines = Lines.joined(cohorts, self.schema.k)
        settled &= ~np.isnan(lines.levels).all(axis=1)
        self._write(keys[settled], Lines(*(array[settled] for array in lines)))

    def _solve_records(self, records: Records, targets: list[int]) -> Answers:
        assert self._question is not None
        question = self._question._replace(alphas=self._question.alphas[targets], borrow=0.0)
        ledger, answers = Ledger(None, 1, len(records)), _new_answers(len(records), self.schema.p, len(targets))
        slots = Bank(records.shape, ledger, records).slots
        self._solve_on_threads(slots, ledger.books, question, answers, np.arange(len(records)))
        return answers

    def _solve_alone(self, key: int) -> None:
        try:
            fits = fit_cohorts(self._store.cohorts(key), self.schema, self.objective, self.options)
        except (ClockError, NoDataError, SolverError) as error:
            self.failures[key] = error.with_traceback(None)
            self.answers.stamps["state"][key] = FAILED
        else:
            self._write(
                np.array([key]), Lines.joined([(targets, Lines.of(fit)) for targets, fit in fits], self.schema.k)
            )

    def _write(self, keys: Integers, lines: Lines) -> None:
        answers = self.answers
        answers.plans[keys] = make_plans(lines.centres, lines.levels, lines.coefs)
        answers.outcomes[keys, :, INTERCEPT] = lines.intercepts
        answers.stamps["state"][keys] = SOLVED

    def lines(self, keys: Integers) -> Lines:
        """A copy of the answers for some keys that are up to date, with NaN for those that are not SOLVED."""
        return _lines_of(self.answers, keys, self.schema.p, self.schema.k)

    def why_unsolved(self, key: int) -> Exception:
        if self.answers.stamps["state"][key] == FAILED:
            return self.failures[key]
        return NoDataError(
            "no data: it has no rows, or they have all been forgotten or have no weight; update it first"
        )


def _lines_of(answers: Answers, keys: Integers | slice, p: int, k: int) -> Lines:
    centres, levels, coefs = (array[keys] for array in read_plans(answers.plans, p, k))
    lines = Lines(centres, levels, answers.outcomes[keys, :, INTERCEPT], coefs)
    unsolved = answers.stamps["state"][keys] != SOLVED
    lines.levels[unsolved] = lines.intercepts[unsolved] = lines.coefs[unsolved] = np.nan
    return lines
