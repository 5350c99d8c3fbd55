"""The estimated prediction error of each candidate.

The spectrum, or with an l1 the path, scores them all at once in float64. One whose score that rounding may have spoilt
is solved by itself, as `solve` would, and scored in extended precision. So is every one of a bounded ridge.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from streamridge.analysis.inference.influence import Influence, spare_rows, squared_error_noise
from streamridge.analysis.tuning.search import Search
from streamridge.analysis.tuning.spectrum import LARGEST_SCORED_BLUR, ROUNDOFF, MomentStack, Spectrum
from streamridge.kernels.columns import Floats, Integers
from streamridge.solving.clusters import feature_products
from streamridge.solving.system import System
from streamridge.store.records import Moments

_TOLERANCE = 1e-8  # on a cautious bound of a score's relative error
_STACKED_CELLS = 1 << 18


class _Trial(NamedTuple):
    """Fits on some rows, to be scored on others or the same."""

    training: Moments
    scored: Moments


class _Scores:
    """Those of a stack of trials. Results are (trials, candidates, targets), and NaN where unsupported."""

    def __init__(self, trials: Sequence[_Trial], search: Search) -> None:
        self._trials, self._search = trials, search
        self._systems = [System(trial.training, search.objective) for trial in trials]
        self._rows = rows = MomentStack([trial.scored for trial in trials])
        fitted, k = MomentStack([system.moments for system in self._systems]), trials[0].scored.k
        self._offset = np.sqrt(rows.weight) * ((rows.means - fitted.means) + (rows.low_means - fitted.low_means))
        """From the point that every fit passes through to the scored rows' means, weighted.

        A fit's squared error is that about those means, plus the square of its miss there.
        """
        self._xx, self._squares = feature_products(rows.records), rows.squares + self._offset**2

        self.squared_errors, self.effective_df = np.full((2, len(trials), len(search.alphas), k), np.nan)
        is_hopeless = np.zeros((len(trials), len(search.alphas)), bool)
        if search.l1s.any():
            for trial, target in np.ndindex(len(trials), k):
                self._score_path(trial, target)
        elif spectrum := search.spectrum(self._systems):
            self._score_spectrum(spectrum)
            is_hopeless = spectrum.blurred
        in_doubt = np.isnan(self.squared_errors)
        for trial, candidate in np.argwhere(in_doubt.any(axis=2) & ~is_hopeless).tolist():
            self._score_alone(trial, candidate, np.flatnonzero(in_doubt[trial, candidate]))

    def _above_noise(self, errors: Floats, noise: Floats) -> Floats:
        """An error below the noise could be anything down to zero, so it competes as the most that it could be.

        The noise of single precision is so high that the least of such bounds may be a poor fit, so it gives no score.
        """
        return np.where(errors < noise, np.inf if self._search.is_single else noise, errors)

    def _score_spectrum(self, spectrum: Spectrum) -> None:
        p, directions, rows = self._systems[0].p, spectrum.directions, self._rows
        squares, trained_squares = self._squares, spectrum.fitted.squares
        overlaps, offset_along = directions @ self._xx @ directions.mT, np.vecdot(directions, self._offset[:, None, :p])
        fitted_squares, rounding = spectrum.quadratic_forms(overlaps)
        misses = self._offset[:, None, p:] - spectrum.predictions(offset_along)
        errors = rows.squares[:, None, p:] - 2 * spectrum.linear_forms(rows.xy) + fitted_squares + misses**2

        reach = np.abs(overlaps.diagonal(axis1=1, axis2=2)) + offset_along**2
        reach += ROUNDOFF * spectrum.squared_lengths(squares[:, :p])
        sizes = np.sqrt(trained_squares[:, None, p:]) + np.sqrt(spectrum.squared_sizes(trained_squares[:, :p]))
        cancelled = ROUNDOFF * (np.sqrt(squares[:, None, p:]) + np.sqrt(spectrum.squared_sizes(squares[:, :p]))) ** 2
        doubt = 2 * spectrum.prediction_drift(reach, sizes) * np.sqrt(np.abs(errors)) + cancelled + rounding
        is_reliable = spectrum.reliable
        if self._trials[0].scored is self._trials[0].training:  # the degrees of freedom then enter the score
            counts = np.array([trial.scored.effective_rows for trial in self._trials])
            spare = np.where(is_reliable, np.abs(counts[:, None] - spectrum.effective_df), 0)
            is_reliable = is_reliable & (spectrum.drift <= _TOLERANCE * np.maximum(spare, spare.mean(axis=0)))
        # Only the sum of the errors is wanted, so each is judged beside the least that their mean can be.
        least_errors = np.where(is_reliable[..., None], np.fmax(errors - doubt, 0), 0)
        settled = is_reliable[..., None] & (doubt <= _TOLERANCE * np.maximum(errors, least_errors.mean(axis=0)))
        floor = rows.noise[:, None, p:] + spectrum.squared_sizes(rows.noise[:, :p])
        self.squared_errors[:] = np.where(settled, self._above_noise(errors, floor), np.nan)
        self.effective_df[:] = spectrum.effective_df[..., None]

    def _score_path(self, trial: int, target: int) -> None:
        scored, squares, offset = self._trials[trial].scored, self._squares[trial], self._offset[trial]
        p, coefs = scored.p, self._search.path(self._systems[trial], target)
        explained = np.vecdot(coefs, 2 * scored.xy[target] - coefs @ self._xx[trial])
        errors = scored.squares[p + target] - explained + (offset[p + target] - coefs @ offset[:p]) ** 2
        cancelled = ROUNDOFF * (np.sqrt(squares[p + target]) + np.sqrt(coefs**2 @ squares[:p])) ** 2
        doubt = cancelled + squared_error_noise(scored, coefs, target)
        self.squared_errors[trial, :, target] = np.where(doubt <= _TOLERANCE * errors, errors, np.nan)

    def _score_alone(self, trial: int, candidate: int, targets: Integers) -> None:
        system, scored, offset = self._systems[trial], self._trials[trial].scored, self._offset[trial]
        if len(targets) < scored.k:
            system = System(system.centred.of_targets(targets.tolist()), system.objective)
            scored = scored.of_targets(targets.tolist())
        if not (solved := self._search.solve(system, candidate)):
            return
        errors = solved.squared_errors_on(scored) + (offset[scored.p + targets] - solved.coef @ offset[: scored.p]) ** 2
        errors = self._above_noise(errors, squared_error_noise(scored, solved.coef))
        for some, free, alpha in solved.groups():
            influence = Influence(free, alpha)
            if influence.blur <= LARGEST_SCORED_BLUR:
                self.squared_errors[trial, candidate, targets[some]] = errors[some]
                self.effective_df[trial, candidate, targets[some]] = influence.effective_df


def _trials_of(folds: Sequence[Moments], loan: Sequence[Moments] | None) -> Iterator[_Trial]:
    """Each fold with rows, under a fit of the others and of what that would borrow. A lone fold fits itself."""
    trainings = Moments.complements(folds) if len(folds) > 1 else iter(folds)
    if loan:
        trainings = map(Moments.total, zip(trainings, loan, strict=True))
    return (_Trial(others, fold) for others, fold in zip(trainings, folds, strict=True) if fold.weight > 0)


def mean_errors(keys: Sequence[Sequence[Moments]], loan: Sequence[Moments] | None, search: Search) -> Floats:
    """(candidates, targets), over the folds of some keys. With one fold, it is by generalised cross-validation."""
    first, candidates = keys[0][0], len(search.alphas)
    squared_errors, effective_df = np.zeros((2, candidates, first.k))
    trials = chain.from_iterable(_trials_of(folds, loan) for folds in keys)
    stack_size = max(1, _STACKED_CELLS // (len(first.values) + candidates * first.k * first.p))
    while stack := list(islice(trials, stack_size)):
        scores = _Scores(stack, search)
        squared_errors += scores.squared_errors.sum(axis=0)
        effective_df += scores.effective_df.sum(axis=0)
        del stack, scores  # before the next are made
    squared_errors[np.isinf(squared_errors)] = np.nan
    errors: Floats = squared_errors / sum(fold.weight for folds in keys for fold in folds)
    if len(keys[0]) == 1:  # inflated as if each row had been left out in turn, and all had the mean leverage
        rows = sum(whole.effective_rows for [whole] in keys)
        errors *= (rows / spare_rows(rows, effective_df)) ** 2
    return errors
