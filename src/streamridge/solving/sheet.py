"""The answer sheet: each key's latest fit, stamped with the version of the key that it was made from.

Stale keys are solved side by side if the solver has a `stack_method`. Any that this leaves, and all of them under
another solver, are solved alone. A key that is asked for after every row or few is given a factor to keep, which then
answers for it.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from streamridge.errors import ClockError, NoDataError, Remedy, SolverError, StreamridgeError
from streamridge.inputs.schema import Schema
from streamridge.kernels.codegen.compiler import address_of_compiled
from streamridge.kernels.codegen.emit import ViewType, int64, vector
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.predicting.predict import (
    DEFERRED,
    FAILED,
    SOLVED,
    STAMP,
    make_plans,
    plan_length,
    read_plans,
)
from streamridge.kernels.record import padded
from streamridge.kernels.solving.answers import Answers
from streamridge.kernels.solving.equations import Objective
from streamridge.kernels.solving.kept_answers import ANSWERED, UNANSWERED
from streamridge.kernels.solving.stacks import Question
from streamridge.kernels.solving.ties import MOST_TIES
from streamridge.kernels.solving.verdict import INTERCEPT, OUTCOMES
from streamridge.options import Options
from streamridge.plugin import StackMethod
from streamridge.solving.asking import first_solver, is_bounded
from streamridge.solving.cohorts import ALL_FORGOTTEN, CohortFit, Lines, fit_cohorts
from streamridge.solving.fit import Fit
from streamridge.solving.inverse import probes
from streamridge.solving.keeping import Keeper
from streamridge.solving.stacked import Stacks, stale_keys, versions_of
from streamridge.store.bank import NARROW_COLUMNS
from streamridge.store.state import State

_SOLVES_BEFORE_KEEPING = 4  # a model that is asked less often need not compile for it
_WIDEST_STACKED_EVENT = 32  # beyond, no stack method is near a kept factor
_NO_KEYS: Integers = np.empty(0, np.int64)


@cache
def _addresses(method: StackMethod) -> tuple[int, int]:
    matrix, column = ViewType(vector, 2), ViewType(vector, 1)
    factorise = address_of_compiled(method.factorise, matrix, int64)
    substitute = address_of_compiled(method.substitute, matrix, column, int64)
    return factorise, substitute


def question_for(schema: Schema, options: Options, objective: Objective, borrow: float) -> Question | None:
    """None unless the problems can be solved side by side."""
    solver = first_solver(options.solver)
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


class WarmStart:
    """A stream's last coefficients, whichever solver and alpha gave them."""

    _fits: Sequence[tuple[list[int], Floats]] = ()

    def keep(self, fits: list[CohortFit]) -> None:
        self._fits = [(targets, fit.coef) for targets, fit in fits]

    def coef(self, schema: Schema) -> Floats | None:
        """(k, p), unless the features have changed since."""
        if not self._fits or self._fits[0][1].shape[1] != schema.p:
            return None
        coef = np.zeros((schema.k, schema.p))
        for targets, own in self._fits:
            coef[targets] = own
        return coef


def _new_answers(keys: int, p: int, k: int) -> Answers:
    stamps = np.zeros(keys, STAMP)
    stamps["version"] = -1
    plans, pairs = np.zeros((keys, plan_length(p, k))), np.zeros((min(keys, 1), k, 2, padded(p)))
    return Answers(stamps, plans, pairs, np.zeros((keys, k, OUTCOMES)))


class Sheet:
    """For a state's present schema, and one set of options. `fit` and `refresh` need a `flush` first."""

    def __init__(self, state: State, options: Options, warm_start: WarmStart | None = None) -> None:
        schema, objective, store = state.schema, state.objective, state.store
        self.schema, self.options, self.objective, self._state, self._store = schema, options, objective, state, store
        self._solver, self._alphas = first_solver(options.solver), schema.alphas(options.alpha)
        self._is_keyed, self.warm_start = state.keys is not None, warm_start or WarmStart()
        self._stacks: Stacks | None = None
        question = question_for(schema, options, objective, store.borrow)
        if question and store.complete.shape.columns <= NARROW_COLUMNS:
            # A stream's `fit` needs an answer for each target.
            self._stacks = Stacks(store, question, tolerant=self._is_keyed and options.on_invalid == "skip")
        self._keeper: Keeper | None = None
        self._solves = 0
        self._latest_fits: tuple[int, list[CohortFit]] = -1, []
        """A stream's, if they were found alone, with their version."""
        self.answers = _new_answers(0, schema.p, schema.k)
        self.failures: dict[int, StreamridgeError] = {}
        """Why each key that FAILED did."""

    def _make_room(self) -> None:
        old, capacity = self.answers, len(self._store.ledger.books.accounts)
        if len(old.stamps) < capacity:
            if self._keeper:
                self._keeper.disown(np.arange(len(old.stamps)))
            new = _new_answers(capacity, self.schema.p, self.schema.k)
            for grown, array in zip(new, old, strict=True):
                grown[: len(array)] = array
            self.answers, self._keeper, self._solves = new, None, 0

    def flush(self) -> None:
        """Sum the staged rows, once the kept factors have seen them."""
        if self._keeper:
            self._keeper.carry(_NO_KEYS)
        self._empty_stage()

    def _empty_stage(self) -> None:
        self._state.flush()
        if self._keeper:
            self._keeper.rewind()

    def answer(self, keys: Integers) -> bool:
        """Get these keys' plans ready to predict by, and return whether all of them are SOLVED."""
        outcome = self._keeper.carry(keys) if self._keeper else UNANSWERED
        if outcome == ANSWERED:
            return True
        self._make_room()
        self._empty_stage()
        all_solved, keeper = self._refresh(keys), self._keeper
        if keeper and outcome != UNANSWERED:
            keeper.start(outcome)
        self._solves += 1
        if self._solves == _SOLVES_BEFORE_KEEPING and not keeper and not self._takes_each_event():
            self._keeper = self._new_keeper()
        return all_solved

    def sd(self, key: int, features: Floats) -> Floats | None:
        """After `answer`, each target's SD at one row's features, (p,). None where it takes a whole model to tell."""
        self._keeper = keeper = self._keeper or self._new_keeper()
        if keeper is None:
            return None
        if (found := keeper.sd(key, features)) is not None or keeper.is_fresh(key):
            return found
        self.flush()
        self.refresh(np.array([key]))
        keeper.start(key)
        return keeper.sd(key, features)

    def _takes_each_event(self) -> bool:
        """Whether the solver's own stack method is to run at each event."""
        is_stacked = self._stacks is not None and self.schema.p <= _WIDEST_STACKED_EVENT
        return is_stacked and not getattr(self._solver, "keeps_factor", False)

    def _new_keeper(self) -> Keeper | None:
        """None where a row is no update of rank one to a single factor."""
        if self._store.borrow or is_bounded(self._solver) or min(self._alphas) != max(self._alphas):
            return None
        return Keeper(self._state, self._alphas[0], self.answers)

    def fit(self, keys: Integers) -> list[CohortFit]:
        """A stream's fits, with the moments that their statistics need."""
        key, stacks = keys.item(), self._stacks
        if self._keeper:
            self._keeper.disown(keys)
        needs_iterations = getattr(getattr(self._solver, "stack_method", None), "iterates", False)
        if stacks is None or needs_iterations or self._latest_fits[0] == self._store.ledger.version(key):
            return self._fit_alone(key)
        self._make_room()
        if not stacks.solve(self.answers, keys):
            return self._fit_alone(key)
        fits = []
        for targets, [moments] in self._store.cohorts(key):
            pairs, outcomes = self.answers.pairs[key].take(targets, 0), self.answers.outcomes[key].take(targets, 0)
            alphas = [self._alphas[target] for target in targets]
            fits.append(CohortFit(targets, Fit(moments, self.objective, alphas, pairs, outcomes, self._solver.name)))
        self.warm_start.keep(fits)
        return fits

    def refresh(self, keys: Integers) -> bool:
        """Answer any number of keys from the summary, and return whether all of them are SOLVED."""
        self._make_room()
        if self._keeper:
            self._keeper.disown(keys)
        return self._refresh(keys)

    def _refresh(self, keys: Integers) -> bool:
        stacks, stamps = self._stacks, self.answers.stamps
        if stacks is None:
            stale = stale_keys(self._store, self.answers, keys)
            stamps["state"][stale] = DEFERRED
            stamps["version"][stale] = versions_of(self._store, stale)
        elif stacks.solve(self.answers, keys):
            return True
        deferred = np.unique(keys[stamps["state"][keys] == DEFERRED])
        if stacks and len(deferred) > 1 and self._solve_alone(deferred.item(0)):
            stamps["version"][deferred[1:]] = -1  # they may well be collinear in the same way
            stacks.solve(self.answers, deferred[1:])
        for key in deferred[stamps["state"][deferred] == DEFERRED].tolist():
            self._solve_alone(key)
        return bool((stamps["state"][keys] == SOLVED).all())

    def _fit_alone(self, key: int) -> list[CohortFit]:
        version = self._store.ledger.version(key)
        if self._latest_fits[0] == version:
            return self._latest_fits[1]
        start = self.warm_start.coef(self.schema)
        fits = fit_cohorts(self._store.cohorts(key), self.schema, self.objective, self.options, start)
        if not self._is_keyed:
            self._latest_fits = version, fits
            self.warm_start.keep(fits)
        return fits

    def _solve_alone(self, key: int) -> bool:
        """Returns whether it found collinear features, which the stacks will now expect."""
        answers = self.answers
        try:
            fits = self._fit_alone(key)
        except (ClockError, NoDataError, SolverError) as error:
            self.failures[key] = error.with_traceback(None)
            answers.stamps["state"][key] = FAILED
            return False
        lines, nulls = Lines.of_cohorts(fits, self.schema.k), fits[0].fit.system.nulls
        answers.plans[key] = make_plans(lines.centres, lines.levels, lines.coefs)[0]
        answers.outcomes[key, :, INTERCEPT] = lines.intercepts[0]
        answers.stamps["state"][key] = SOLVED
        if self._stacks is None or 0 not in self._alphas or not 0 < len(nulls) <= MOST_TIES:
            return False
        self._stacks.expect(nulls)
        return True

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
