"""Answering rows one at a time from a live state, where their fits cannot be solved side by side."""

from collections.abc import Sequence

import numpy as np

from streamridge.analysis.backtest.answers import named_details
from streamridge.analysis.backtest.kernels.answering import Output
from streamridge.analysis.inference.intervals import leverages
from streamridge.analysis.inference.statistics import Statistics, r2
from streamridge.analysis.inference.uncertainty import uncertainties
from streamridge.errors import SolverError
from streamridge.kernels.admitting.ledger import ROWS_PER_FEATURE, SPARE_ROWS
from streamridge.kernels.columns import Floats
from streamridge.kernels.solving.equations import SMALLEST_SQUARES
from streamridge.options import Options
from streamridge.solving.cohorts import CohortFit, Lines, fit_cohorts
from streamridge.store.state import State


class Unsolved(Exception):
    """Its arguments are a row, and why the fit for it failed."""


def answer_alone(state: State, key: int, row: int, x: Floats, candidates: dict[int, Options], out: Output) -> None:
    """Answer a row by what its key has learned, for some of the output's candidates."""
    state.flush()
    schema, place, ready = state.schema, row - out.first_row, []
    for cohort in state.store.cohorts(key):
        [moments] = cohort.folds
        varying = np.count_nonzero(moments.squares[: moments.p] >= SMALLEST_SQUARES)
        if moments.rows < min(SPARE_ROWS + ROWS_PER_FEATURE * int(varying), out.longest_warm_up):
            out.scored[place, cohort.targets] = False
        if moments.rows >= out.min_rows and moments.weight > 0:
            ready.append(cohort)

    sample, is_between = divmod(place - out.first_sample, 1 << out.sample_shift)
    for candidate, options in candidates.items():
        fits = []
        try:
            fits = fit_cohorts(ready, schema, state.objective, options)
        except SolverError as error:
            if options.on_invalid == "raise":
                raise Unsolved(row, error) from None
        lines = Lines.of_cohorts(fits, schema.k) if fits else Lines.absent(1, schema.k, schema.p)
        out.predictions[place, candidate] = lines.levels[0] + lines.coefs[0] @ (x - lines.centres[0])
        if not is_between:
            out.details[sample, candidate] = np.nan
            named = named_details(out.details[sample, candidate], schema.p)
            named["intercept"][:], named["coef"][:] = lines.intercepts[0], lines.coefs[0]
            if "r2" in named:
                _describe(fits, x, named)


def _describe(fits: Sequence[CohortFit], x: Floats, named: dict[str, Floats]) -> None:
    for targets, fit in fits:
        named["r2"][targets] = r2(fit)
        for found in uncertainties(fit):
            some, statistics = np.take(targets, found.targets), Statistics.of(found)
            [leverage] = leverages(some, found)
            named["predict_sd"][some] = np.sqrt(leverage.of([x[None]], None, 1, 1)[0])
            named["residual_sd"][some] = statistics.residual_sd
            named["intercept_std_error"][some] = statistics.std_errors[:, 0]
            named["std_errors"][some] = statistics.std_errors[:, 1:]
