"""The method of `spectrum` for a stack of small fits, whose calls one by one would cost more than their arithmetic.

Arrays have the fits on their first axis, and then the alphas.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamridge.analysis.inference.influence import LARGEST_BLUR
from streamridge.analysis.tuning.spectrum import ROUNDOFF
from streamridge.kernels.codegen.pairs import HIGH, LOW
from streamridge.kernels.columns import Floats
from streamridge.solving.system import System
from streamridge.store.records import Moments, Records, data_columns


class _Stack:
    """What `Moments` has under the same names."""

    def __init__(self, parts: Sequence[Moments]) -> None:
        shape = parts[0].shape
        field, columns, p = (
            Records(shape, np.array([part.values for part in parts])).field,
            data_columns(shape),
            shape.p,
        )
        self.weight, self.noise = field("weight")[:, HIGH, None], field("noise")[:, columns]
        self.means, self.low_means = field("means")[:, HIGH, columns], field("means")[:, LOW, columns]
        self.squares = np.abs(field("squares")[:, HIGH, columns])
        lower = np.tril(field("products")[:, HIGH, :p, :p], -1)
        self.xx = lower + lower.mT + self.squares[:, None, :p] * np.eye(p)
        self.xy = field("products")[:, HIGH, p + 1 : shape.columns, :p]


class Scores(NamedTuple):
    squared_errors: Floats
    """(fits, alphas, targets)"""
    doubt: Floats
    """How far rounding may have moved each of those, or infinity."""
    effective_df: Floats
    """(fits, alphas, 1)"""
    drift: Floats
    """The same for those."""


@np.errstate(all="ignore")
def score_stack(systems: Sequence[System], scored: Sequence[Moments], alphas: Floats) -> Scores:
    """Each system's errors on its own one of `scored`. It raises LinAlgError if no alpha makes some system definite."""
    fitted, rows, p = _Stack([system.moments for system in systems]), _Stack(scored), systems[0].p
    typical = float(np.median(alphas[alphas > 0])) if alphas.any() else 1.0
    penalties = typical * np.array([system.factors for system in systems])
    scales = 1 / np.sqrt(fitted.squares[:, :p] + penalties)
    matrices = (fitted.xx + penalties[:, None] * np.eye(p)) * scales[:, None] * scales[:, :, None]
    whitening = np.linalg.inv(np.linalg.cholesky(matrices))
    shares, vectors = np.linalg.eigh((whitening * (penalties * scales**2)[:, None]) @ whitening.mT)
    shares, directions, ratios = shares.clip(0, 1)[:, None], vectors.mT @ whitening, alphas / typical
    compliance = 1 / np.maximum(1 - shares + ratios[:, None] * shares, ROUNDOFF)
    slack = np.vecdot(compliance, np.vecdot(directions, directions)[:, None])
    roundoff = ROUNDOFF + (fitted.noise[:, :p] * scales**2).max(axis=1, keepdims=True)
    drift = (roundoff * slack + ROUNDOFF * (1 + ratios) * compliance.max(axis=2))[..., None]

    directions *= scales[:, None]
    coordinates = compliance[:, :, None] * (fitted.xy @ directions.mT)[:, None]
    coefs = coordinates.reshape(len(systems), -1, p) @ directions
    offset = np.sqrt(rows.weight) * ((rows.means - fitted.means) + (rows.low_means - fitted.low_means))
    spread, coefs = (coefs @ rows.xx).reshape(coordinates.shape), coefs.reshape(coordinates.shape)
    misses = offset[:, None, p:] - np.vecdot(coefs, offset[:, None, None, :p])
    errors = rows.squares[:, None, p:] + np.vecdot(coefs, spread - 2 * rows.xy[:, None]) + misses**2

    squares = rows.squares + offset**2
    sizes = np.sqrt(fitted.squares[:, None, p:]) + np.linalg.norm(coefs / scales[:, None, None], axis=3)
    reach = sizes * np.sqrt(np.vecdot(squares[:, :p], scales**2))[:, None, None]
    cancelled = ROUNDOFF * (np.sqrt(squares[:, None, p:]) + reach) ** 2
    noise = rows.noise[:, None, p:] + np.vecdot(coefs**2, rows.noise[:, None, None, :p])
    doubt = drift * reach * (2 * np.sqrt(np.abs(errors)) + drift * reach) + cancelled + noise
    effective_df = np.vecdot(compliance, 1 - shares)[..., None] + systems[0].objective.fit_intercept
    return Scores(errors, np.where(drift <= LARGEST_BLUR, doubt, np.inf), effective_df, drift)
