"""The penalties to compare, and the ways to fit them: all at once in float64, or one by one as `solve` would."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from streamridge.analysis.tuning.spectrum import Spectrum
from streamridge.errors import SolverError
from streamridge.kernels.columns import Floats
from streamridge.kernels.solving.equations import Objective
from streamridge.options import LARGEST_PENALTY
from streamridge.plugin import Problem, Solver
from streamridge.solving.asking import ask, l1_solver
from streamridge.solving.clusters import feature_products
from streamridge.solving.fit import Fit, fit
from streamridge.solving.optimality import Corner
from streamridge.solving.system import System
from streamridge.store.records import Records

_MOST_STEPS = 200
_L1_STEPS = 100
_L1_RANGE = 1e4
_CLEAR_OF_ROUNDING = 1 + 1e-10
_LARGEST_VIOLATION = 1e-10


def default_alphas(system: System, steps_per_decade: int) -> Floats:
    """From a thousandth of one row's pull on the weakest feature, to ten times the pull of all rows on all of them."""
    pulls = 1 / system.penalty[system.penalty > 1 / LARGEST_PENALTY]
    if len(pulls) == 0:
        return np.ones(1)
    low = math.floor(math.log10(pulls.min() / max(system.moments.effective_rows, 1))) - 3
    high = min(math.ceil(math.log10(pulls.sum())) + 1, math.log10(LARGEST_PENALTY))
    return np.logspace(low, high, min(steps_per_decade * int(high - low), _MOST_STEPS) + 1)


def _first_pulls(system: System, is_penalised: np.ndarray, solver: str | Solver) -> Floats:
    """(k, p): the l1, before its factor, at which each feature would enter the fit of the unpenalised ones alone."""
    moments = system.moments
    unpenalised = fit(System(system.centred, system.objective, np.flatnonzero(is_penalised)), [1.0] * moments.k, solver)
    [products] = feature_products(Records(moments.shape, moments.values[None]))
    pulls: Floats = 2 * (moments.xy - unpenalised.coef @ products)
    return pulls.clip(min=0) if unpenalised.corner else np.abs(pulls)


def default_l1s(systems: Iterable[System], solver: str | Solver) -> Floats:
    """From the least l1 that leaves no target a penalised feature, to one that barely holds that of least spread."""
    highs, lows = [], []
    for system in systems:
        penalised = (system.l1_factors > 0) & (system.scales != 0)
        factors, spreads = system.l1_factors[penalised], np.sqrt(system.moments.squares[: system.p][penalised])
        for pulls in _first_pulls(system, penalised, solver)[:, penalised]:
            if pulls.any():
                highs.append(np.max(pulls / factors) * _CLEAR_OF_ROUNDING)
                lows.append(np.max(pulls / spreads) * np.min(spreads / factors))
    if not highs:
        return np.zeros(1)
    return np.geomspace(min(max(highs), LARGEST_PENALTY), min(*lows, LARGEST_PENALTY) / _L1_RANGE, _L1_STEPS)


class Search(NamedTuple):
    """The fits to compare, which are its candidates: one for each entry of `alphas`, with that entry of `l1s`."""

    alphas: Floats
    l1s: Floats
    objective: Objective
    solver: str | Solver | None
    """The model's, if there is an l1 or it may bound the coefficients. Otherwise all solvers give one answer."""
    is_single: bool = False
    """Whether the model's precision is."""

    def spectrum(self, systems: Sequence[System]) -> Spectrum | None:
        """None unless these are plain ridge fits."""
        return None if self.solver else Spectrum(systems, self.alphas)

    def path(self, system: System, target: int) -> Floats:
        """(candidates, p): one target's coefficients where there is an l1, and NaN where they are in doubt.

        The solver gets them as one problem, from large l1 to small, so that each can start from the one before.
        """
        coefs, order = np.full((len(self.alphas), system.p), np.nan), np.lexsort((-self.l1s, self.alphas))
        l1s = self.l1s[order].tolist()
        problem = Problem(system, self.alphas[order].tolist(), None, l1s, np.full(len(order), target))
        with suppress(SolverError):
            solution = ask(l1_solver(self.solver or "auto"), problem)
            optimal = Corner(l1s, solution.nonnegative).violations(problem, solution.coef) <= _LARGEST_VIOLATION
            coefs[order[optimal]] = solution.coef.T[optimal] * system.scales
        return coefs

    def solve(self, system: System, candidate: int) -> Fit | None:
        """None if it cannot be solved."""
        k = system.moments.k
        with suppress(SolverError):
            alphas, l1s = [self.alphas.item(candidate)] * k, [self.l1s.item(candidate)] * k
            return fit(system, alphas, self.solver or "auto", l1=l1s)
        return None

    def trace(self, system: System, target: int) -> Floats:
        """(candidates, p): one target's coefficients, to the few digits that a drawing needs."""
        coefs = self.path(system, target) if self.l1s.any() else np.full((len(self.alphas), system.p), np.nan)
        if spectrum := self.spectrum([system]):
            coefs[spectrum.reliable[0]] = spectrum.coefs(target)[spectrum.reliable]
        for candidate in np.flatnonzero(np.isnan(coefs[:, 0])).tolist():
            if solved := self.solve(system, candidate):
                coefs[candidate] = solved.coef[target]
        return coefs
