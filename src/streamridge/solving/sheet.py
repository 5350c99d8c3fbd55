"""The answer sheet: each key's latest fit, stamped with the version of the key that it was made from.

Stale keys are solved side by side if the solver has a `stack_method`. Any that this leaves, and all of them under
another solver, are solved alone. A key that is asked for after every row or few is given a factor to keep, which then
answers for it.
"""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from streamridge.errors import ClockError, NoDataError, Remedy, SolverError, StreamridgeError
from streamridge.inputs.schema import Schema
from streamridge.kernels.admitting.ledger import MANY_EXPIRED, POOL
from streamridge.kernels.codegen.compiler import address_of_compiled
from streamridge.kernels.codegen.emit import ViewType, int64, vector
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.predicting.predict import DEFERRED, FAILED, NO_DATA, SOLVED, make_plans, read_plans
from streamridge.kernels.solving.equations import Objective
from streamridge.kernels.solving.kept import ANSWERED, UNANSWERED, Kept, carry
from streamridge.kernels.solving.kept_sd import predict_sd
from streamridge.kernels.solving.stacks import Question, solve_keys
from streamridge.kernels.solving.ties import MOST_TIES
from streamridge.kernels.solving.verdict import INTERCEPT
from streamridge.kernels.storing.gaps import mark_holders
from streamridge.kernels.storing.slots import ALL_FOLDS
from streamridge.options import Options
from streamridge.plugin import Solver, StackMethod, find_solver
from streamridge.solving import keeping
from streamridge.solving.asking import is_bounded
from streamridge.solving.cohorts import ALL_FORGOTTEN, CohortFit, Lines, fit_cohorts
from streamridge.solving.fit import Fit
from streamridge.solving.inverse import probes
from streamridge.solving.stacked import (
    MOST_COHORT_KEYS,
    WORK_PER_THREAD,
    CohortBank,
    new_answers,
    solve_slots,
    work_per_key,
)
from streamridge.store.bank import NARROW_COLUMNS, Bank
from streamridge.store.scratch import thread_scratch
from streamridge.store.state import State
from streamridge.store.store import Store

_FEW_KEYS = 4
_SOLVES_BEFORE_KEEPING = 4  # a model that is asked less often need not compile for it
_WIDEST_STACKED_EVENT = 32  # beyond, no stack method is near a kept factor
_NO_KEYS: Integers = np.empty(0, np.int64)


@cache
def _addresses(method: StackMethod) -> tuple[int, int]:
    matrix, column = ViewType(vector, 2), ViewType(vector, 1)
    return address_of_compiled(method.factorise, matrix, int64), address_of_compiled(
        method.substitute, matrix, column, int64
    )


def question_for(schema: Schema, options: Options, objective: Objective, borrow: float) -> Question | None:
    """None unless the problems can be solved side by side."""
    solver = first_solver(options)
    method = getattr(solver, "stack_method", None)
    if not isinstance(method, StackMethod) or schema.p + 1 + schema.k > NARROW_COLUMNS:
        return None
    try:
        addresses = _addresses(method)
    except Exception as error:
        raise SolverError(
            f"the stack_method of solver {solver.name!r} does not compile; expected loops over range, and entries "
            "combined by + - * / or the functions of streamridge.plugin, with each other or with floats. Write 0.0 and "
            f"2.0 rather than 0 and 2, and compare no entries but by if_below. Numba says: {error}"
        ) from None
    alphas = np.array(schema.alphas(options.alpha), np.float64)
    return Question(objective, alphas, *addresses, probes(schema.p)[0], float(borrow), np.empty((0, schema.p)))


def _in_store_columns(question: Question | None, store: Store) -> Question | None:
    """Spare columns hold zeros, so they can be solved along with the others and change nothing."""
    if question is None or store.places is None:
        return question
    if store.complete.shape.columns > NARROW_COLUMNS:
        return None
    factors, probe = np.zeros((2, store.complete.shape.p))
    factors[store.places], probe[store.places] = question.objective.factors, question.probe
    nulls = np.zeros((len(question.nulls), store.complete.shape.p))
    nulls[:, store.places] = question.nulls
    return question._replace(objective=question.objective._replace(factors=factors), probe=probe, nulls=nulls)


def first_solver(options: Options) -> Solver:
    solver = options.solver
    return find_solver("cholesky" if solver == "auto" else solver) if isinstance(solver, str) else solver


class WarmStart:
    """A stream's last coefficients, whichever solver and alpha gave them."""

    _fits: Sequence[tuple[list[int], Floats]] = ()

    def keep(self, fits: list[CohortFit]) -> None:
        self._fits = [(targets, fit.coef) for targets, fit in fits]

    def coef(self, schema: Schema) -> Floats | None:
        """(k, p), unless the features have changed since."""
        if not self._fits or self._fits[0][1].shape[1] != schema.p:
            return None
        if len(self._fits[0][0]) == schema.k:
            return self._fits[0][1]
        coef = np.zeros((schema.k, schema.p))
        for targets, own in self._fits:
            coef[targets] = own
        return coef


class Sheet:
    """For a state's present schema, and one set of options. Only `answer` may be called while rows are staged."""

    def __init__(self, state: State, options: Options, warm_start: WarmStart | None = None) -> None:
        schema, objective, store = state.schema, state.objective, state.store
        self.schema, self.options, self.objective, self._state, self._store = schema, options, objective, state, store
        self.warm_start = warm_start or WarmStart()
        self._question = question_for(schema, options, objective, store.borrow)
        self._store_question = _in_store_columns(self._question, store)
        self._places, self._work_per_key = store.features, work_per_key(store.complete.shape)
        self._is_keyed = state.keys is not None
        self._is_tolerant = self._is_keyed and options.on_invalid == "skip"  # `fit` needs an answer for each target
        self._latest_fits: tuple[int, list[CohortFit]] = -1, []
        """A stream's, if they were found alone, with their version."""
        self.answers = new_answers(0, schema.p, schema.k)
        self.failures: dict[int, StreamridgeError] = {}
        """Why each key that FAILED did."""
        self._cohort_room: list[CohortBank] = []
        self._cohort_room_for: list[Bank] | None = None
        """The store's partial banks, when those were made."""
        self._kept: Kept | None = None
        self._solves, self._wants_sd = 0, False

    def _make_room(self) -> None:
        old, capacity = self.answers, len(self._store.ledger.books.accounts)
        if len(old.stamps) < capacity:
            new = new_answers(capacity, self.schema.p, self.schema.k)
            for grown, array in zip(new, old, strict=True):
                grown[: len(array)] = array
            self.answers = new
            if self._kept is not None:
                self._disown(self._kept.tallies["key"])
                self._kept, self._solves = None, 0

    def _have_gaps(self, keys: Integers) -> np.ndarray:
        """Whether each key's fit takes in rows that lack some target, and so are not in the `complete` bank."""
        store, marks = self._store, np.zeros(len(keys), bool)
        for bank in store.partial.values():
            mark_holders(bank.slots, store.ledger.books, keys, marks)
            if store.borrow:
                mark_holders(bank.slots, store.ledger.books, np.full(len(keys), POOL), marks)
        return marks

    def _solve_stacked(self, keys: Integers) -> bool:
        """The quick way to bring a few keys up to date. False unless all of them are then SOLVED."""
        store, question = self._store, self._store_question
        if question is None:
            return False
        self._make_room()
        if store.partial and np.count_nonzero(self._have_gaps(keys)):
            self._solve_stale(keys)
            return not np.count_nonzero(self.answers.stamps["state"][keys] != SOLVED)
        slots, books = store.complete.slots, store.ledger.books
        return not solve_keys(slots, books, question, self._places, self.answers, keys, thread_scratch().address, False)

    def flush(self) -> None:
        """Sum the staged rows, once the kept factors have seen them."""
        state = self._state
        if self._kept is not None:
            carry(self._kept, state.ledger.books, state.feeder.stage.arrays, self.answers, _NO_KEYS)
        self._empty_stage()

    def _empty_stage(self) -> None:
        self._state.flush()
        if self._kept is not None:
            self._kept.cursor[0] = 0  # not before, or an interrupt would have rows seen twice

    def answer(self, keys: Integers) -> bool:
        """Get these keys' plans ready to predict by, and return whether all of them are SOLVED."""
        state, wanting = self._state, UNANSWERED
        books = state.ledger.books
        if len(self.answers.stamps) < len(books.accounts):
            self._make_room()
        if (kept := self._kept) is not None:
            if (wanting := carry(kept, books, state.feeder.stage.arrays, self.answers, keys)) == ANSWERED:
                return True
        else:
            self._solves += 1
            if self._solves == _SOLVES_BEFORE_KEEPING and self._can_keep():
                self._kept = self._new_room()
        self._empty_stage()
        all_solved = self._refresh(keys)
        if wanting != UNANSWERED:
            self._keep(wanting)
        return all_solved

    def sd(self, key: int, features: Floats) -> Floats | None:
        """After `answer`, each target's SD at one row's features, (p,). None where it takes a whole model to tell."""
        if self._kept is None:
            if not self._can_keep(for_sd=True):
                return None
            self._kept = self._new_room()
        kept, version, out = self._kept, self._store.ledger.version(key), np.empty(self.schema.k)
        if predict_sd(kept, key, version, features, out):
            return out
        if not keeping.is_due_for_sd(kept, key, version):
            return None
        self._wants_sd = True
        self.flush()
        self.refresh(np.array([key]))
        self._keep(key)
        return out if predict_sd(kept, key, version, features, out) else None

    def _can_keep(self, for_sd: bool = False) -> bool:
        """A solver with a stack method runs that at each event of a narrow model, unless it says otherwise."""
        solver, alphas = first_solver(self.options), self.schema.alphas(self.options.alpha)
        if self._store.borrow or is_bounded(solver) or min(alphas) != max(alphas):
            return False
        is_stacked = self._question is not None and self.schema.p <= _WIDEST_STACKED_EVENT
        return for_sd or not is_stacked or getattr(solver, "keeps_factor", False)

    def _new_room(self) -> Kept:
        return keeping.new_room(self._store, self.objective, self.schema.alphas(self.options.alpha)[0])

    def _keep(self, key: int) -> None:
        """Start a factor for a key that is up to date."""
        kept, store, answers = self._kept, self._store, self.answers
        assert kept is not None
        evicted = kept.tallies["key"].item(key % len(kept.tallies))
        if evicted != key:
            self._disown(np.array([evicted]))
        cohorts = store.cohorts(key) if answers.stamps["state"][key] == SOLVED else []
        moments = cohorts[0].folds[0] if len(cohorts) == 1 else None
        coef = read_plans(answers.plans[key : key + 1], self.schema.p, self.schema.k)[2][0]
        keeping.start(kept, key, store.ledger.accounts[key], moments, coef, self._wants_sd)

    def _disown(self, keys: Integers) -> None:
        """Make stale any answers that came from kept factors."""
        if self._kept is not None:
            self.answers.stamps["version"][keeping.holders(self._kept, keys)] = -1

    def fit(self, keys: Integers) -> list[CohortFit]:
        """A stream's fits, with the moments that their statistics need."""
        key = keys.item()
        self._disown(keys)
        method = getattr(first_solver(self.options), "stack_method", None)
        needs_iterations = getattr(method, "iterates", False)  # a stack counts none
        if needs_iterations or self._latest_fits[0] == self._store.ledger.version(key) or not self._solve_stacked(keys):
            return self._fit_alone(key)
        cohorts = self._store.cohorts(key)
        alphas, name = self.schema.alphas(self.options.alpha), first_solver(self.options).name
        fits = []
        for targets, [moments] in cohorts:
            pairs, outcomes = self.answers.pairs[key].take(targets, 0), self.answers.outcomes[key].take(targets, 0)
            own_alphas = [alphas[target] for target in targets]
            fits.append(CohortFit(targets, Fit(moments, self.objective, own_alphas, pairs, outcomes, name)))
        self.warm_start.keep(fits)
        return fits

    def refresh(self, keys: Integers) -> bool:
        """Answer any number of keys from the summary, and return whether all of them are SOLVED."""
        self._disown(keys)
        return self._refresh(keys)

    def _refresh(self, keys: Integers) -> bool:
        if len(keys) * self._work_per_key < 2 * WORK_PER_THREAD and self._solve_stacked(keys):
            return True
        self._make_room()
        self._solve_stale(keys)
        stamps = self.answers.stamps
        deferred, question = np.unique(keys[stamps["state"][keys] == DEFERRED]), self._question
        if len(deferred) > 1:
            self._solve_alone(deferred.item(0))
            if self._question is not question:  # the others may well be collinear in the same way
                stamps["version"][deferred[1:]] = -1
                self._solve_stale(deferred[1:])
        for key in deferred[stamps["state"][deferred] == DEFERRED].tolist():
            self._solve_alone(key)
        return bool((stamps["state"][keys] == SOLVED).all())

    def _versions(self, keys: Integers) -> Integers:
        versions: Integers = self._store.ledger.accounts["version"]
        return versions[keys] + versions[POOL] if self._store.borrow else versions[keys]

    def _solve_stale(self, keys: Integers) -> None:
        """Side by side. Any that this leaves are DEFERRED."""
        store, stamps = self._store, self.answers.stamps
        stale = keys[stamps["version"][keys] != self._versions(keys)]
        stale = np.unique(stale) if len(stale) > 1 else stale
        if self._store_question is not None and np.count_nonzero(whole := ~self._have_gaps(stale)):
            if store.borrow:  # now, so that the threads only read the totals of the pool's window
                store.complete.totals(np.array([POOL]), ALL_FOLDS)
            slots, books = store.complete.slots, store.ledger.books
            solve_slots(slots, books, self._store_question, self._places, self.answers, stale[whole])
            stale = stale[~whole]
        stamps["state"][stale] = DEFERRED
        stamps["version"][stale] = self._versions(stale)
        for start in range(0, len(stale) if self._question else 0, MOST_COHORT_KEYS):
            self._solve_by_cohort(stale[start : start + MOST_COHORT_KEYS])

    def _cohort_banks(self, keys: int) -> Iterable[CohortBank]:
        """Those for a few keys are kept, as the live loop would spend longer making them than using them."""
        store, question = self._store, self._question
        assert question is not None
        if keys > _FEW_KEYS:
            return (CohortBank(store, *cohort, question, keys) for cohort in store.cohort_banks())
        if self._cohort_room_for != (partial := list(store.partial.values())):
            self._cohort_room = [CohortBank(store, *cohort, question, _FEW_KEYS) for cohort in store.cohort_banks()]
            self._cohort_room_for = partial
        return self._cohort_room

    def _solve_by_cohort(self, keys: Integers) -> None:
        """For keys that are DEFERRED. One whose clock may have stopped stays so."""
        expired = self._store.ledger.accounts["expired"]
        may_be_stopped = expired[keys] + (expired.item(POOL) if self._store.borrow else 0) >= MANY_EXPIRED
        states = np.where(may_be_stopped, DEFERRED, NO_DATA)
        for bank in self._cohort_banks(len(keys)):
            bank.answer(keys, self.answers, self._is_tolerant, states)
        self.answers.stamps["state"][keys[states == SOLVED]] = SOLVED

    def _fit_alone(self, key: int) -> list[CohortFit]:
        version = self._store.ledger.version(key)
        if self._latest_fits[0] == version:
            return self._latest_fits[1]
        start = self.warm_start.coef(self.schema)
        fits = fit_cohorts(self._store.cohorts(key), self.schema, self.objective, self.options, start)
        if not self._is_keyed:
            self._latest_fits = version, fits
            self.warm_start.keep(fits)
        self._learn_nulls(fits[0].fit)
        return fits

    def _learn_nulls(self, fit: Fit) -> None:
        """Let the stacks solve problems that are collinear as this one was."""
        if self._question and 0 in fit.alpha and 0 < len(fit.system.nulls) <= MOST_TIES:
            self._question = self._question._replace(nulls=np.ascontiguousarray(fit.system.nulls))
            self._store_question, self._cohort_room_for = _in_store_columns(self._question, self._store), None

    def _solve_alone(self, key: int) -> None:
        try:
            fits = self._fit_alone(key)
        except (ClockError, NoDataError, SolverError) as error:
            self.failures[key] = error.with_traceback(None)
            self.answers.stamps["state"][key] = FAILED
        else:
            self._write(np.array([key]), Lines.of_cohorts(fits, self.schema.k))

    def _write(self, keys: Integers, lines: Lines) -> None:
        answers = self.answers
        answers.plans[keys] = make_plans(lines.centres, lines.levels, lines.coefs)
        answers.outcomes[keys, :, INTERCEPT] = lines.intercepts
        answers.stamps["state"][keys] = SOLVED

    def lines(self, keys: Integers) -> Lines:
        """A copy of the answers for some keys that are up to date, with NaN for those that are not SOLVED."""
        answers = self.answers
        centres, levels, coefs = (array[keys] for array in read_plans(answers.plans, self.schema.p, self.schema.k))
        lines = Lines(centres, levels, answers.outcomes[keys, :, INTERCEPT], coefs)
        unsolved = answers.stamps["state"][keys] != SOLVED
        lines.levels[unsolved] = lines.intercepts[unsolved] = lines.coefs[unsolved] = np.nan
        return lines

    def why_unsolved(self, key: int) -> StreamridgeError:
        if self.answers.stamps["state"][key] == FAILED:
            return self.failures[key].with_traceback(None)  # or each raising would add to it
        if not self._is_keyed:
            return NoDataError(ALL_FORGOTTEN, remedy=Remedy.MORE_ROWS)
        return NoDataError(
            "no data: it has no rows, or they have all been forgotten or have no weight; update it first"
        )
