"""The estimated prediction error of each alpha.

The spectrum scores all the alphas at once in float64. An alpha whose score its rounding may have spoilt is solved by
itself, as `solve` would, and scored in extended precision. So is every alpha when the coefficients are bounded.
"""

import operator
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from streamridge.errors import SolverError
from streamridge.inference.influence import influences, spare_rows, squared_error_noise
from streamridge.kernels.columns import Floats
from streamridge.kernels.equations import Objective
from streamridge.moments.records import Moments
from streamridge.plugin import Solver
from streamridge.solving.fit import Fit, fit
from streamridge.solving.system import System
from streamridge.tuning.spectrum import ROUNDOFF, Spectrum

_TOLERANCE = 1e-8  # on a cautious bound of a score's relative error


class Search(NamedTuple):
    """The fits to compare."""

    alphas: Floats
    objective: Objective
    bounded_solver: str | Solver | None
    """The model's solver if it bounds the coefficients. All others give one answer, so none of them is needed."""

    def spectrum(self, system: System) -> Spectrum | None:
        """None if the coefficients are bounded, or the summary lacks the digits for it."""
        with suppress(SolverError):
            return None if self.bounded_solver else Spectrum(system, self.alphas)
        return None

    def solve_each(self, system: System, settled: np.ndarray) -> Iterator[tuple[int, Fit]]:
        """The position and fit of each alpha that is not yet `settled`, passing over those that cannot be solved."""
        for index in np.flatnonzero(~settled).tolist():
            with suppress(SolverError):
                yield index, fit(system, [self.alphas.item(index)] * system.moments.k, self.bounded_solver or "auto")


class _Trial:
    """Fits on some rows, scored on others or on the same. Results are (alphas, targets), and NaN where unsupported."""

    def __init__(self, training: Moments, scored: Moments, search: Search) -> None:
        self._system, self._scored = System(training, search.objective), scored
        fitted = self._system.moments
        self._offset = np.sqrt(scored.weight) * ((scored.means - fitted.means) + (scored.low_means - fitted.low_means))
        """From the point that every fit passes through to the scored rows' means, weighted."""
        self.squared_errors, self.effective_df = np.full((2, len(search.alphas), scored.k), np.nan)
        settled = np.zeros(len(search.alphas), bool)
        if spectrum := search.spectrum(self._system):
            settled = self._score_spectrum(spectrum)
            if scored is training:  # the degrees of freedom then enter the score
                settled &= spectrum.drift <= _TOLERANCE * np.abs(scored.effective_rows - spectrum.effective_df)
        self.squared_errors[~settled] = np.nan
        for index, solved in search.solve_each(self._system, settled):
            self._score_fit(index, solved)

    def _score_spectrum(self, spectrum: Spectrum) -> np.ndarray:
        """Score every alpha, and return which of the scores are beyond doubt."""
        p = self._scored.p
        offset, directions = self._offset, spectrum.directions
        gram, cross = (
            self._scored.xx + np.outer(offset[:p], offset[:p]),
            self._scored.xy + np.outer(offset[p:], offset[:p]),
        )
        squares = self._scored.squares + offset**2
        norms = np.sqrt(np.abs(squares))
        reach = np.abs(np.sum(directions @ gram * directions, axis=1))
        reach += ROUNDOFF * np.sum((directions * norms[:p]) ** 2, axis=1)
        sizes = np.sqrt(np.abs(self._system.moments.squares))
        settled = spectrum.reliable.copy()
        for target, y in enumerate(range(p, len(squares))):
            coefs = spectrum.coefs(target)
            errors = squares[y] - np.sum(coefs * (2 * cross[target] - coefs @ gram), axis=1)
            drift = spectrum.prediction_drift(target, reach, sizes[y] + np.linalg.norm(coefs * sizes[:p], axis=1))
            cancelled = ROUNDOFF * (norms[y] + np.linalg.norm(coefs * norms[:p], axis=1)) ** 2
            settled &= 2 * drift * np.sqrt(np.abs(errors)) + cancelled <= _TOLERANCE * errors
            self.squared_errors[:, target] = np.maximum(errors, squared_error_noise(self._scored, coefs, target))
        self.effective_df[:] = spectrum.effective_df[:, None]
        return settled

    def _score_fit(self, index: int, solved: Fit) -> None:
        p = self._scored.p
        errors = solved.squared_errors_on(self._scored) + (self._offset[p:] - solved.coef @ self._offset[:p]) ** 2
        # An error below the noise could be anything down to zero, so it competes as the most that it could be.
        errors = np.maximum(errors, squared_error_noise(self._scored, solved.coef))
        for targets, influence in influences(solved):
            if influence.is_sharp:
                self.squared_errors[index, targets] = errors[targets]
                self.effective_df[index, targets] = influence.effective_df


class Tally(NamedTuple):
    """What a mean error is made from. Those of several keys add up to that of their models together."""

    squared_errors: Floats
    """(alphas, targets)"""
    weight: float
    rows: float
    used_rows: Floats | float
    """The degrees of freedom that the fits took from the very rows that they are scored on."""

    def plus(self, other: "Tally") -> "Tally":
        return Tally._make(map(operator.add, self, other))

    def mean_errors(self) -> Floats:
        """Inflated as if each row had been left out in turn, and all had the mean leverage."""
        errors: Floats = self.squared_errors / self.weight * (self.rows / spare_rows(self.rows, self.used_rows)) ** 2
        return errors


def training_tally(moments: Moments, search: Search) -> Tally:
    """For generalised cross-validation."""
    trial = _Trial(moments, moments, search)
    return Tally(trial.squared_errors, moments.weight, moments.effective_rows, trial.effective_df)


def _complements(folds: Sequence[Moments]) -> Iterator[Moments]:
    """For each fold, all the others: by three merges a fold, and no subtraction."""

    def join(first: Moments, second: Moments) -> Moments:
        return Moments.total([first, second])

    after = list(accumulate(folds[:0:-1], join))
    yield after.pop()
    for before in accumulate(folds[:-1], join):
        yield join(before, after.pop()) if after else before


def held_out_tally(folds: Sequence[Moments], search: Search) -> Tally:
    """Each row's error under a fit that left out the row's fold. Two folds at least must have rows."""
    folds = [fold for fold in folds if fold.weight > 0]
    trials = (_Trial(others, fold, search) for others, fold in zip(_complements(folds), folds, strict=True))
    squared_errors = np.asarray(sum(trial.squared_errors for trial in trials))
    return Tally(squared_errors, sum(fold.weight for fold in folds), sum(fold.rows for fold in folds), 0.0)


def coefficient_path(moments: Moments, search: Search, target: int) -> Floats:
    """(alphas, p): one target's coefficients from all the rows, to the few digits that a drawing needs."""
    system = System(moments, search.objective)
    path, settled = np.full((len(search.alphas), moments.p), np.nan), np.zeros(len(search.alphas), bool)
    if spectrum := search.spectrum(system):
        settled = spectrum.reliable
        path[settled] = spectrum.coefs(target)[settled]
    for index, solved in search.solve_each(system, settled):
        path[index] = solved.coef[target]
    return path
