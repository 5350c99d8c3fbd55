"""The estimated prediction error of each candidate.

The spectrum, or with an l1 the path, scores them all at once in float64. One whose score that rounding may have spoilt
is solved by itself, as `solve` would, and scored in extended precision. So is every one of a bounded ridge.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, compress, islice
from typing import NamedTuple

import numpy as np

from streamridge.analysis.inference.influence import influences, spare_rows, squared_error_noise
from streamridge.analysis.tuning.search import Search
from streamridge.analysis.tuning.spectrum import ROUNDOFF, Spectrum
from streamridge.analysis.tuning.stacked import score_stack
from streamridge.kernels.columns import Floats, Integers
from streamridge.solving.system import System
from streamridge.store.records import Moments

_TOLERANCE = 1e-8  # on a cautious bound of a score's relative error
_FEWEST_STACKED = 32
_STACKED_CELLS = 1 << 18


class _Trial:
    """Fits on some rows, scored on others or the same. Results are (candidates, targets), and NaN where unsupported."""

    def __init__(self, training: Moments, scored: Moments, search: Search) -> None:
        self._system, self._scored, self._search = System(training, search.objective), scored, search
        fitted, p = self._system.moments, scored.p
        offset = np.sqrt(scored.weight) * ((scored.means - fitted.means) + (scored.low_means - fitted.low_means))
        self._offset = offset
        """From the point that every fit passes through to the scored rows' means, weighted."""
        self._gram = scored.xx + np.outer(offset[:p], offset[:p])
        self._cross, self._squares = scored.xy + np.outer(offset[p:], offset[:p]), np.abs(scored.squares + offset**2)

        self.squared_errors, self.effective_df = np.full((2, len(search.alphas), scored.k), np.nan)
        if search.l1s.any():
            for target in range(scored.k):
                self._score_path(target)
        elif spectrum := search.spectrum(self._system):
            self._score_spectrum(spectrum)
            if scored is training:  # the degrees of freedom then enter the score
                spare = np.abs(scored.effective_rows - spectrum.effective_df)
                self.squared_errors[~(spectrum.drift <= _TOLERANCE * spare)] = np.nan
        in_doubt = np.isnan(self.squared_errors)
        for candidate in np.flatnonzero(in_doubt.any(axis=1)).tolist():
            self._score_alone(candidate, np.flatnonzero(in_doubt[candidate]))

    def _score_spectrum(self, spectrum: Spectrum) -> None:
        p, directions, noise = self._scored.p, spectrum.directions, self._scored.noise
        squares, trained_squares = self._squares, np.abs(self._system.moments.squares)
        overlaps = directions @ self._gram @ directions.T
        errors = squares[p:] - 2 * spectrum.linear_forms(self._cross) + spectrum.quadratic_forms(overlaps)

        reach = np.abs(overlaps.diagonal()) + ROUNDOFF * (directions**2 @ squares[:p])
        sizes = np.sqrt(trained_squares[p:]) + np.sqrt(spectrum.squared_sizes(trained_squares[:p]))
        cancelled = ROUNDOFF * (np.sqrt(squares[p:]) + np.sqrt(spectrum.squared_sizes(squares[:p]))) ** 2
        doubt = 2 * spectrum.prediction_drift(reach, sizes) * np.sqrt(np.abs(errors)) + cancelled
        floor = noise[p:] + spectrum.squared_sizes(noise[:p])
        settled = spectrum.reliable[:, None] & (doubt <= _TOLERANCE * errors)
        self.squared_errors[:] = np.where(settled, np.maximum(errors, floor), np.nan)
        self.effective_df[:] = spectrum.effective_df[:, None]

    def _score_path(self, target: int) -> None:
        p, coefs = self._scored.p, self._search.path(self._system, target)
        errors = self._squares[p + target] - np.vecdot(coefs, 2 * self._cross[target] - coefs @ self._gram)
        cancelled = ROUNDOFF * (np.sqrt(self._squares[p + target]) + np.sqrt(coefs**2 @ self._squares[:p])) ** 2
        doubt = cancelled + squared_error_noise(self._scored, coefs, target)
        self.squared_errors[:, target] = np.where(doubt <= _TOLERANCE * errors, errors, np.nan)

    def _score_alone(self, candidate: int, targets: Integers) -> None:
        system, scored, p = self._system, self._scored, self._scored.p
        if len(targets) < scored.k:
            system = System(system.centred.of_targets(targets.tolist()), system.objective)
            scored = scored.of_targets(targets.tolist())
        if not (solved := self._search.solve(system, candidate)):
            return
        errors = solved.squared_errors_on(scored) + (self._offset[p + targets] - solved.coef @ self._offset[:p]) ** 2
        # An error below the noise could be anything down to zero, so it competes as the most that it could be.
        errors = np.maximum(errors, squared_error_noise(scored, solved.coef))
        for some, influence in influences(solved):
            if influence.is_sharp:
                self.squared_errors[candidate, targets[some]] = errors[some]
                self.effective_df[candidate, targets[some]] = influence.effective_df


class Pair(NamedTuple):
    training: Moments
    scored: Moments


def _trials_of(folds: Sequence[Moments], loan: Sequence[Moments] | None) -> Iterator[Pair]:
    """Each fold with rows, under a fit of the others and of what that would borrow. A lone fold fits itself."""
    trainings = Moments.complements(folds) if len(folds) > 1 else iter(folds)
    if loan:
        trainings = map(Moments.total, zip(trainings, loan, strict=True))
    return (Pair(others, fold) for others, fold in zip(trainings, folds, strict=True) if fold.weight > 0)


def _score_stacked(pairs: list[Pair], search: Search, squared_errors: Floats, effective_df: Floats) -> list[Pair]:
    """Add in the results that are sure enough beside the mean of them all, and return the other pairs."""
    if len(pairs) < _FEWEST_STACKED or search.solver:
        return pairs
    systems = [System(pair.training, search.objective) for pair in pairs]
    try:
        scores = score_stack(systems, [pair.scored for pair in pairs], search.alphas)
    except np.linalg.LinAlgError:
        return pairs
    least_mean = np.fmax(scores.squared_errors - scores.doubt, 0).mean(axis=0)
    settled = ((scores.doubt <= _TOLERANCE * least_mean) & (scores.drift <= _TOLERANCE)).all(axis=(1, 2))
    squared_errors += scores.squared_errors[settled].sum(axis=0)
    effective_df += scores.effective_df[settled].sum(axis=0)
    return list(compress(pairs, ~settled))


def mean_errors(keys: Sequence[Sequence[Moments]], loan: Sequence[Moments] | None, search: Search) -> Floats:
    """(candidates, targets), over the folds of some keys. With one fold, it is by generalised cross-validation."""
    first, candidates = keys[0][0], len(search.alphas)
    squared_errors, effective_df = np.zeros((2, candidates, first.k))
    pairs = chain.from_iterable(_trials_of(folds, loan) for folds in keys)
    stack_size = max(1, _STACKED_CELLS // (len(first.values) + candidates * first.k * first.p))
    while stack := list(islice(pairs, stack_size)):
        for pair in _score_stacked(stack, search, squared_errors, effective_df):
            trial = _Trial(pair.training, pair.scored, search)
            squared_errors += trial.squared_errors
            effective_df += trial.effective_df
    errors: Floats = squared_errors / sum(fold.weight for folds in keys for fold in folds)
    if len(keys[0]) == 1:  # inflated as if each row had been left out in turn, and all had the mean leverage
        rows = sum(whole.effective_rows for [whole] in keys)
        errors *= (rows / spare_rows(rows, effective_df)) ** 2
    return errors
