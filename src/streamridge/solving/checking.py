"""Measuring, refining and judging a solver's answer to one system."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from streamridge.errors import PrecisionError, Remedy, SolverError
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.solving.refine import MOST_STEPS, WORK_ROWS
from streamridge.kernels.solving.single import find_squared_errors, refine_targets, survey_targets
from streamridge.kernels.solving.verdict import (
    ACCEPTED,
    BLUR,
    ERROR,
    EXPOSURE,
    FINDINGS,
    FIRST_ERROR,
    GOOD_ENOUGH,
    PROMISED_ERROR,
    RESIDUAL,
    SIZE,
    WRONG,
    judge_all,
)
from streamridge.kernels.threads import run_tasks
from streamridge.plugin import Factor
from streamridge.solving.inverse import NO_FACTOR, NO_TIES, Inverse, by_cholesky, by_square_root
from streamridge.solving.system import System
from streamridge.store.records import Moments

_WORK_PER_THREAD = 1 << 18
_ROUNDING_RESIDUAL = 1e-13

# From these on, factorising again or refining each target is dear, so a proof that neither is needed is tried first.
_MANY_FEATURES = 200
_MANY_TARGETS, _MUCH_WORK = 32, 1 << 22
_MIXTURES = 4  # they put an error at under a hundredth of its size twice in 1e8 tries


def judged(found: Floats) -> tuple[Floats, Floats]:
    """The verdict on each row of FINDINGS, and its relative error."""
    verdicts, relative_errors = np.empty((2, len(found)))
    judge_all(found, verdicts, relative_errors)
    return verdicts, np.fmin(relative_errors, np.inf)  # which makes NaN infinite


def _for_each_target(work: Callable[[Floats, Integers], None], targets: int, width: int, threads: int) -> None:
    """Run a kernel that claims targets, with rows to work in for each thread."""
    wanted = min(targets, targets * width * width // _WORK_PER_THREAD)
    run_tasks(lambda counter: work(np.zeros((WORK_ROWS, width)), counter), wanted, threads)


def squared_errors(moments: Moments, pairs: Floats, threads: int) -> Floats:
    """Each target's weighted sum of squared errors over some rows, about their own means."""
    errors = np.empty(moments.k)
    _for_each_target(partial(find_squared_errors, *moments, pairs, errors), moments.k, pairs.shape[2], threads)
    return errors


class Check:
    """Of the coefficients, (k, 2, padded p) pairs, of those targets that have one system and one alpha."""

    def __init__(self, system: System, alpha: float, pairs: Floats) -> None:
        self._system, self._alpha, self._pairs = system, alpha, pairs

    def _refined(self, targets: Integers, factor: Floats, ties: Floats, steps: int) -> Floats:
        system, found = self._system, np.zeros((len(targets), FINDINGS))
        equations = system.equations(self._alpha, factor, ties)
        work = partial(refine_targets, *system.moments, equations, targets, steps, self._pairs, found)
        _for_each_target(work, len(targets), self._pairs.shape[2], system.objective.threads)
        return found

    def _least_penalty(self, among: np.ndarray) -> float:
        return self._alpha * float(self._system.penalty[among].min()) if among.any() else 0.0

    def _by_penalty(self, targets: Integers, floor: float) -> Floats:
        """FINDINGS that need no factor, given a floor under the eigenvalues."""
        system, found = self._system, self._refined(targets, NO_FACTOR, NO_TIES, 0)
        noise = math.sqrt(abs(float(np.sum(system.moments.noise[: system.p] * system.scales**2))))
        with np.errstate(all="ignore"):
            found[:, FIRST_ERROR] = found[:, ERROR] = found[:, ERROR] / floor
            found[:, BLUR] = noise * found[:, EXPOSURE] / floor
        return found

    def _together(self, targets: Integers, inverse: Inverse) -> Floats:
        """FINDINGS in which each target bears the errors of all, as a few random mixtures of the targets show them."""
        system, found = self._system, np.zeros((len(targets), FINDINGS))
        survey_targets(*system.moments, system.scales, targets, self._pairs, found)
        sizes, shares = found[:, SIZE], np.zeros((_MIXTURES, len(self._pairs)))
        random = np.random.default_rng(len(targets)).standard_normal((_MIXTURES, len(targets)))
        shares[:, targets] = random / np.where(sizes > 0, sizes, 1.0) / math.sqrt(_MIXTURES)
        coef = np.einsum("mk,kp->mp", shares, self._pairs[:, HIGH, : system.p])  # BLAS would leave its threads spinning
        coef /= np.where(system.scales, system.scales, np.inf)
        cross = np.einsum("mk,kp->mp", shares, system.moments.xy) * system.scales
        residuals = cross - system.times_gram(coef) - self._alpha * system.penalty * coef
        error = np.linalg.norm(Factor(inverse.factor, system.objective.threads).solve(residuals.T))
        found[:, RESIDUAL] = np.linalg.norm(residuals)
        found[:, FIRST_ERROR] = found[:, ERROR] = error * sizes
        found[:, BLUR] = inverse.noise_gain * found[:, EXPOSURE]
        return found

    def measure(self, targets: Integers, inverse: Inverse, steps: int = 0) -> Floats:
        """Take up to `steps` steps of refinement on some targets, and return a row of FINDINGS for each."""
        found = self._refined(targets, inverse.factor, inverse.ties, steps)
        found[:, BLUR] = inverse.noise_gain * found[:, EXPOSURE]
        if len(inverse.ties) and not self._system.counts_as_zero(self._alpha):
            # The exact answer is unique, and owes the ties nothing: only the penalty bounds its distance.
            untied = self._by_penalty(targets, self._least_penalty(self._system.penalty > 0))
            found[:, BLUR] += untied[:, ERROR] + untied[:, BLUR]
        return found

    def polish(self, targets: Integers, solver: str) -> tuple[Floats, Floats]:
        """Refine the answers that need it, or raise. Returns FINDINGS, and relative errors or -1 if unmeasured."""
        system, alpha = self._system, self._alpha
        found, errors = np.full((len(targets), FINDINGS), np.nan), np.full(len(targets), -1.0)
        is_many = len(targets) >= _MANY_TARGETS and len(targets) * system.p**2 >= _MUCH_WORK
        inverse = by_cholesky(system, alpha) if is_many else None
        if inverse:
            found = self._together(targets, inverse)
        elif system.p > _MANY_FEATURES and (floor := self._least_penalty(system.scales != 0)) > 0:
            found = self._by_penalty(targets, floor)
        if (in_doubt := ~_is_proven(found)).any():
            inverse = inverse or by_cholesky(system, alpha) or by_square_root(system, alpha)
            found[in_doubt] = refined = self.measure(targets[in_doubt], inverse, MOST_STEPS)
            errors[in_doubt] = self._accept(refined, inverse, solver)
        return found, errors

    def _accept(self, found: Floats, inverse: Inverse, solver: str) -> Floats:
        """Returns the relative errors, or else finds the words for the verdict."""
        system, (verdicts, errors) = self._system, judged(found)
        if WRONG in verdicts and not len(inverse.ties) and system.rank < np.count_nonzero(system.scales):
            # Collinear features differ by their rounding, which steers a lightly penalised answer. No solver sees it.
            found[found[:, RESIDUAL] <= _ROUNDING_RESIDUAL, FIRST_ERROR] = 0
            verdicts, errors = judged(found)
        if np.all(verdicts == ACCEPTED):
            return errors
        if WRONG in verdicts:
            wrong = found[np.argmax(verdicts == WRONG)]
            cause = (
                "; the equations are singular, and the minimum-norm answer was expected" if len(inverse.ties) else ""
            )
            relative_error = wrong[FIRST_ERROR] / wrong[SIZE] if wrong[SIZE] else math.inf
            raise SolverError(
                f"solver {solver!r} returned a wrong answer (relative residual {wrong[RESIDUAL]:.1e}, "
                f"relative error {relative_error:.1e}){cause}",
                remedy=Remedy.PENALTY if solver == "qr" else Remedy.QR,
            )
        tied = np.flatnonzero(np.abs(inverse.ties).sum(axis=0) > 1e-6).tolist()
        least_norm = " (for collinear features, an alpha of 0 gives the minimum-norm answer)" if tied else ""
        raise PrecisionError(
            f"the data is too ill-conditioned for the digits that were kept{least_norm}", tied, remedy=system.remedy
        )


def _is_proven(found: Floats) -> np.ndarray:
    """Which answers are accepted, and good enough or as good as the summary's noise allows."""
    sizes, blurs = found[:, SIZE], found[:, BLUR]
    is_close = (blurs <= PROMISED_ERROR * sizes) & (found[:, ERROR] <= np.maximum(blurs, GOOD_ENOUGH * sizes))
    proven: np.ndarray = is_close & (judged(found)[0] == ACCEPTED)
    return proven
