"""The estimated prediction error of each alpha.

The spectrum scores all the alphas at once in float64. An alpha whose score its rounding may have spoilt is solved by
itself, as `solve` would, and scored in extended precision. So is every alpha when the coefficients are bounded.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from streamridge.errors import NoDataError, SolverError
from streamridge.inference.influence import effective_rows, influences, spare_rows, squared_error_noise
from streamridge.kernels.columns import Floats
from streamridge.kernels.pairs import HIGH, LOW
from streamridge.kernels.refine import FINDINGS, SQUARED_ERROR, refine
from streamridge.moments import Moments
from streamridge.plugin import Solver
from streamridge.solving.fit import Fit, fit
from streamridge.solving.inverse import NO_TIES
from streamridge.solving.system import Objective, System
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
        m = scored.p + scored.k
        offsets = scored.record[:, m, :m] - self._system.moments.record[:, m, :m]
        self._offset = np.sqrt(scored.weight) * (offsets[HIGH] + offsets[LOW])
        """From the point that every fit passes through to the scored rows' means, weighted."""
        self.squared_errors, self.effective_df = np.full((2, len(search.alphas), scored.k), np.nan)
        settled = np.zeros(len(search.alphas), bool)
        if spectrum := search.spectrum(self._system):
            settled = self._score_spectrum(spectrum)
            if scored is training:  # the degrees of freedom then enter the score
                settled &= spectrum.drift <= _TOLERANCE * np.abs(effective_rows(scored) - spectrum.effective_df)
        self.squared_errors[~settled] = np.nan
        for index, solved in search.solve_each(self._system, settled):
            self._score_fit(index, solved)

    def _score_spectrum(self, spectrum: Spectrum) -> np.ndarray:
        """Score every alpha, and return which of the scores are beyond doubt."""
        p = self._scored.p
        products = self._scored.cross_products() + np.outer(self._offset, self._offset)
        gram, norms, directions = products[:p, :p], np.sqrt(np.abs(products.diagonal())), spectrum.directions
        reach = np.abs(np.sum(directions @ gram * directions, axis=1))
        reach += ROUNDOFF * np.sum((directions * norms[:p]) ** 2, axis=1)
        sizes = np.sqrt(np.abs(self._system.moments.squares))
        settled = spectrum.reliable.copy()
        for target, y in enumerate(range(p, len(products))):
            coefs = spectrum.coefs(target)
            errors = products[y, y] - np.sum(coefs * (2 * products[y, :p] - coefs @ gram), axis=1)
            drift = spectrum.prediction_drift(target, reach, sizes[y] + np.linalg.norm(coefs * sizes[:p], axis=1))
            cancelled = ROUNDOFF * (norms[y] + np.linalg.norm(coefs * norms[:p], axis=1)) ** 2
            settled &= 2 * drift * np.sqrt(np.abs(errors)) + cancelled <= _TOLERANCE * errors
            self.squared_errors[:, target] = np.maximum(errors, squared_error_noise(self._scored, coefs, target))
        self.effective_df[:] = spectrum.effective_df[:, None]
        return settled

    def _score_fit(self, index: int, solved: Fit) -> None:
        p = self._scored.p
        errors = self._centred_errors(solved) + (self._offset[p:] - solved.coef @ self._offset[:p]) ** 2
        # An error below the noise could be anything down to zero, so it competes as the most that it could be.
        errors = np.maximum(errors, squared_error_noise(self._scored, solved.coef))
        for targets, influence in influences(solved):
            if influence.is_sharp:
                self.squared_errors[index, targets] = errors[targets]
                self.effective_df[index, targets] = influence.effective_df

    def _centred_errors(self, solved: Fit) -> Floats:
        found, scales = np.empty((self._scored.k, FINDINGS)), self._system.scales
        for target, pairs in enumerate(solved.pairs):
            work = np.zeros((4, pairs.shape[1]))
            refine(self._scored.record, target, scales, scales, 0.0, NO_TIES, NO_TIES, 0, pairs, work, found[target])
        return found[:, SQUARED_ERROR]


def generalised_errors(moments: Moments, search: Search) -> Floats:
    """The training error, inflated as if each row were left out in turn and all had the mean leverage."""
    trial, rows = _Trial(moments, moments, search), effective_rows(moments)
    errors: Floats = trial.squared_errors / moments.weight * (rows / spare_rows(rows, trial.effective_df)) ** 2
    return errors


def _complements(folds: Sequence[Moments]) -> Iterator[Moments]:
    """For each fold, all the others: by three merges a fold, and no subtraction."""

    def join(first: Moments, second: Moments) -> Moments:
        return Moments.total([first, second])

    after = list(accumulate(folds[:0:-1], join))
    yield after.pop()
    for before in accumulate(folds[:-1], join):
        yield join(before, after.pop()) if after else before


def held_out_errors(folds: Sequence[Moments], search: Search) -> Floats:
    """The weighted mean, over all the rows, of the squared error of a fit that left out the row's fold."""
    folds = [fold for fold in folds if fold.weight > 0]
    if len(folds) < 2:
        raise NoDataError("only one fold has rows; cross-validation needs two. Learn more rows, or vary fold=")
    trials = (_Trial(others, fold, search) for others, fold in zip(_complements(folds), folds, strict=True))
    return np.asarray(sum(trial.squared_errors for trial in trials) / sum(fold.weight for fold in folds))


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
