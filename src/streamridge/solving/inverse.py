"""The core's own factorisation of a system, by which it judges and refines any solver's answer."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from streamridge.kernels.columns import Floats
from streamridge.kernels.record import padded
from streamridge.kernels.refine import amplify
from streamridge.solving.system import System

# Up to this condition number, a float64 Cholesky factor gains about four digits a step.
_CHOLESKY_CONDITION = 1e11
_PROBES = 5

NO_TIES: Floats = np.empty((0, 0))


@cache
def _lapack() -> Any:
    from scipy.linalg import lapack  # slow to import, and learning does not need it

    return lapack


@lru_cache(maxsize=16)
def _probes(p: int) -> Floats:
    return np.random.default_rng(p).standard_normal((_PROBES, p))


class Inverse(NamedTuple):
    """A lower triangle L with L L' = gram + alpha * diag(penalty) + ties' ties."""

    factor: Floats
    ties: Floats
    noise_gain: float
    """Times a target's lever, this is how far the summary's noise may have moved its scaled coefficients."""


def _gains(system: System, factor: Floats) -> tuple[float, float]:
    return amplify(system.moments.record, system.scales, factor, _probes(system.p), np.zeros(padded(system.p)))


def by_cholesky(system: System, alpha: float) -> Inverse | None:
    """The quick way, where the equations are far enough from singular."""
    matrix = system.lower_triangle(alpha)
    if _lapack().dpotrf(matrix.T, False, False, True)[1]:  # as the upper triangle of its transpose, in place
        return None
    noise_gain, condition = _gains(system, matrix)
    return Inverse(matrix, NO_TIES, noise_gain) if condition < _CHOLESKY_CONDITION else None


def by_square_root(system: System, alpha: float) -> Inverse:
    ties = system.ties(alpha).copy()
    augmented = np.vstack([system.root().matrix, np.diag(np.sqrt(alpha * system.penalty)), ties])
    factor = np.linalg.qr(augmented, mode="r").T.copy()
    return Inverse(factor, ties, _gains(system, factor)[0])


def invert(system: System, alpha: float) -> Inverse:
    return by_cholesky(system, alpha) or by_square_root(system, alpha)
