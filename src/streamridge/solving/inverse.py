"""The core's own factorisation of a system, by which it judges and refines any solver's answer."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamridge.kernels.columns import Floats
from streamridge.kernels.record import padded
from streamridge.kernels.solving.single import amplify
from streamridge.kernels.solving.verdict import CHOLESKY_CONDITION
from streamridge.solving.system import System

_PROBES = 5

NO_TIES: Floats = np.empty((0, 0))
NO_FACTOR: Floats = np.empty((0, 0))


@lru_cache(maxsize=16)
def probes(p: int) -> Floats:
    return np.random.default_rng(p).standard_normal((_PROBES, p))


class Inverse(NamedTuple):
    """A lower triangle L, padded as in `triangles`, with L' L = gram + alpha * diag(penalty) + ties' ties."""

    factor: Floats
    ties: Floats
    noise_gain: float
    """Times a target's exposure, this is how far the summary's noise may have moved its scaled coefficients."""


def _gains(system: System, alpha: float, factor: Floats) -> tuple[float, float]:
    equations = system.equations(alpha, factor, NO_TIES)
    return amplify(*system.moments, equations, probes(system.p), np.zeros(padded(system.p)))


def by_cholesky(system: System, alpha: float) -> Inverse | None:
    """The quick way, where the equations are far enough from singular."""
    factor, system.last_cholesky = system.cholesky(alpha), None
    if factor is None:
        return None
    noise_gain, condition = _gains(system, alpha, factor.padded_lower)
    return Inverse(factor.padded_lower, NO_TIES, noise_gain) if condition < CHOLESKY_CONDITION else None


def by_square_root(system: System, alpha: float) -> Inverse:
    ties = system.ties(alpha).copy()
    augmented = np.vstack([system.root().matrix, np.diag(np.sqrt(alpha * system.penalty)), ties])
    factor, p = np.eye(padded(system.p)), system.p
    factor[:p, :p] = np.flip(np.linalg.qr(augmented[:, ::-1], mode="r"))  # reversed, an upper triangle is a lower one
    return Inverse(factor, ties, _gains(system, alpha, factor)[0])


def invert(system: System, alpha: float) -> Inverse:
    return by_cholesky(system, alpha) or by_square_root(system, alpha)
