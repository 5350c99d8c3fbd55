"""Answering rows one at a time, by the stages of a live loop, where their fits cannot be solved side by side."""

from dataclasses import replace

import numpy as np

from streamridge.analysis.backtest.examples import Examples
from streamridge.analysis.backtest.findings import named_details
from streamridge.analysis.backtest.kernels.answering import Output
from streamridge.analysis.backtest.learning import take_in
from streamridge.analysis.backtest.schedule import Schedule
from streamridge.analysis.inference.intervals import Leverage
from streamridge.analysis.inference.many_keys import describe_keys
from streamridge.errors import SolverError
from streamridge.kernels.admitting.ledger import ROWS_PER_FEATURE, SPARE_ROWS
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.solving.equations import SMALLEST_SQUARES
from streamridge.options import Alpha
from streamridge.solving.cohorts import Lines, fit_cohorts
from streamridge.solving.sheet import Sheet
from streamridge.store.state import State


class Unsolved(Exception):
    """Its arguments are a row, and why the fit for it failed."""


def tolerant_sheet(state: State, alpha: Alpha) -> Sheet:
    """A target without a fit must not keep the others from theirs."""
    return Sheet(state, replace(state.options, alpha=alpha, on_invalid="skip"))


class LiveLoop:
    """One candidate's answers from a state, which learns as it goes."""

    def __init__(self, state: State, sheet: Sheet, examples: Examples, out: Output, candidate: int) -> None:
        self._state, self._sheet, self._examples, self._out, self._candidate = state, sheet, examples, out, candidate
        self._options = replace(sheet.options, on_invalid=state.options.on_invalid)
        self._settled = set[int]()
        """The keys whose fits will have enough rows from now on."""

    def answer(self, plan: Schedule, places: Integers) -> None:
        """For some places of the schedule's `predicted`. The state learns what those rows need, and no more."""
        group_starts = plan.released_bounds[np.searchsorted(plan.predicted_bounds, places, "right") - 1]
        learned = 0
        for row, start, known in np.column_stack([plan.predicted[places], group_starts, plan.known[places]]).tolist():
            take_in(self._state, self._examples, plan.released[max(learned, start) : known])
            learned = known
            self.answer_row(row)

    def count_rows_again(self) -> None:
        self._settled.clear()

    def answer_row(self, row: int) -> None:
        out, schema, examples = self._out, self._state.schema, self._examples
        place, key = row - out.first_row, examples.key_of(row)
        is_ready = self._count_rows(key.item(), place)
        lines = Lines.absent(1, schema.k, schema.p)
        if is_ready.any():
            self._sheet.answer(key)
            lines = self._sheet.lines(key)
            if np.isnan(lines.levels[0, is_ready]).any() and self._options.on_invalid == "raise":
                self._raise_any_failure(row, key.item(), is_ready)
            lines.levels[0, ~is_ready] = lines.intercepts[0, ~is_ready] = lines.coefs[0, ~is_ready] = np.nan
        out.predictions[place, self._candidate] = examples.predicted(row, lines)

        sample, is_between = divmod(place - out.first_sample, 1 << out.sample_shift)
        if not is_between:
            details = out.details[sample, self._candidate]
            details[:] = np.nan
            named = named_details(details, schema.p)
            named["intercept"][:], named["coef"][:] = lines.intercepts[0], lines.coefs[0]
            if "r2" in named and is_ready.any():
                self._describe(key, lines, examples.features[row], named)
                details[np.isnan(lines.levels[0])] = np.nan

    def _count_rows(self, key: int, place: int) -> np.ndarray:
        """Leave a row unscored for the targets whose fits are not yet warm. Returns which have `min_rows`."""
        state, out = self._state, self._out
        if key in self._settled:
            return np.ones(state.schema.k, bool)
        self._sheet.flush()
        rows = np.empty(state.schema.k)
        for targets, [moments] in state.store.cohorts(key):
            rows[targets], varying = moments.rows, np.count_nonzero(moments.squares[: moments.p] >= SMALLEST_SQUARES)
            if moments.rows < min(SPARE_ROWS + ROWS_PER_FEATURE * int(varying), out.longest_warm_up):
                out.scored[place, targets] = False
        always_warm = min(SPARE_ROWS + ROWS_PER_FEATURE * state.schema.p, out.longest_warm_up)
        if not state.ledger.step and rows.min() >= max(out.min_rows, always_warm):
            self._settled.add(key)
        return rows >= out.min_rows

    def _raise_any_failure(self, row: int, key: int, is_ready: np.ndarray) -> None:
        state = self._state
        self._sheet.flush()
        cohorts = [each for each in state.store.cohorts(key) if is_ready[each.targets[0]] and each.folds[0].weight > 0]
        try:
            fit_cohorts(cohorts, state.schema, state.objective, self._options)
        except SolverError as error:
            raise Unsolved(row, error) from None

    def _describe(self, key: Integers, lines: Lines, x: Floats, named: dict[str, Floats]) -> None:
        self._sheet.flush()
        statistics, spreads = describe_keys(self._state.store, key, lines, self._state.schema, self._sheet.options)
        named["r2"][:], named["residual_sd"][:] = statistics.r2[0], statistics.residual_sd[0]
        errors = statistics.std_errors[0]
        named["intercept_std_error"][:], named["std_errors"][:] = errors[:, 0], errors[:, 1:]
        for each in spreads:
            named["predict_sd"][each.targets] = np.sqrt(Leverage(each).of([x[None]], None, 1, 1)[0])
