"""A system's coefficients at every alpha, from one eigendecomposition.

Take a typical alpha a, with G + a D = L L' in scaled units. The eigenvectors V of L^-1 (a D) L^-T give directions
W = L^-T V that make G and D diagonal together, so (G + alpha D)^-1 = W diag(compliance) W'. Unlike the
eigenvectors of D^-1/2 G D^-1/2, these allow zeros in D, and features of very different sizes do not swamp each other.
"""

import numpy as np

from streamridge.analysis.inference.influence import LARGEST_BLUR, inverse_of_factor
from streamridge.kernels.columns import Floats
from streamridge.solving.inverse import invert
from streamridge.solving.system import System

ROUNDOFF = float(np.finfo(np.float64).eps)
_CACHED_CELLS = 1 << 16
_BLOCK = 64


class Spectrum:
    """Arrays over the alphas have them on their first axis. Only the `reliable` alphas' entries mean anything."""

    def __init__(self, system: System, alphas: Floats) -> None:
        cross = system.cross
        penalties = system.penalty[system.penalty > 0]
        typical = 1 / float(np.median(penalties)) if len(penalties) else 1.0
        inverse = invert(system, typical)
        whitening = inverse_of_factor(inverse, system.p)
        half = whitening * np.sqrt(typical * system.penalty)
        shares, vectors = np.linalg.eigh(half @ half.T)
        shares = np.clip(shares, 0, 1)
        directions = (vectors.T @ whitening) * (system.scales != 0)

        self.directions: Floats = directions * system.scales
        """One to a row, in the data's units."""
        self._projections: Floats = (cross.T @ directions.T).T
        self._ratios = alphas / typical
        self._squared_lengths = np.sum(directions**2, axis=1)
        self._compliance: Floats = 1 / np.maximum(1 - shares + self._ratios[:, None] * shares, ROUNDOFF)

        slack = self._compliance @ self._squared_lengths  # the trace of (G + alpha D)^-1
        self.drift: Floats = ROUNDOFF * (slack + (1 + self._ratios) * self._compliance.max(axis=1))
        """How far rounding may have moved the equations, as a part of themselves."""
        noise = np.max(system.moments.noise[: system.p] * system.scales**2)
        self.reliable: np.ndarray = self.drift + noise * slack <= LARGEST_BLUR
        idle = len(inverse.ties) + np.count_nonzero(system.scales == 0)
        self.effective_df: Floats = self._compliance @ (1 - shares) - idle + system.objective.fit_intercept

    def coefs(self, target: int) -> Floats:
        """(alphas, p), in the data's units."""
        return (self._compliance * self._projections[:, target]) @ self.directions

    def linear_forms(self, rows: Floats) -> Floats:
        """(alphas, k): each target's coefficients times its row of these, which are (k, p)."""
        return self._compliance @ (self._projections * (rows @ self.directions.T).T)

    def quadratic_forms(self, overlaps: Floats) -> Floats:
        """(alphas, k): b' S b for each target's coefficients b, where `overlaps` is directions @ S @ directions'."""
        (count, p), k = self._compliance.shape, self._projections.shape[1]
        triangle = np.tril(overlaps) + np.tril(overlaps, -1)  # the same forms, with about half of the products
        forms, step = np.zeros((count, k)), max(1, _CACHED_CELLS // (count * min(p, 2 * _BLOCK)))
        for start in range(0, k, step):
            targets = slice(start, start + step)
            coordinates = (self._projections.T[targets, None] * self._compliance).reshape(-1, p)
            for first in range(0, p, _BLOCK):
                block = slice(first, first + _BLOCK)
                products = coordinates[:, first:] @ triangle[first:, block]
                forms[:, targets] += np.vecdot(products, coordinates[:, block]).reshape(-1, count).T
        return forms

    def squared_sizes(self, weights: Floats) -> Floats:
        """(alphas, k): about sum(weights * coef**2), but with no credit for directions that cancel."""
        return self._compliance**2 * (self.directions**2 @ weights) @ self._projections**2

    def prediction_drift(self, reach: Floats, sizes: Floats) -> Floats:
        """(alphas, k): how far rounding may have moved the predictions on some rows, as a norm.

        `reach` is each direction's sum of squares over those rows, and `sizes` the norms of the scaled coefficients.
        A direction that is all but open moves far, yet does no harm if it has no reach, as in a one-hot block.
        """
        gains = self._compliance**2 * reach
        coordinates = np.sqrt(self._compliance**2 @ self._projections**2)
        by_factoring = sizes * np.sqrt(gains @ self._squared_lengths)[:, None]
        by_eigenvectors = coordinates * ((1 + self._ratios) * np.sqrt(gains.sum(axis=1)))[:, None]
        drift: Floats = ROUNDOFF * (by_factoring + by_eigenvectors)
        return drift
