"""Some systems' coefficients at every alpha, from one eigendecomposition each.

Take an anchor alpha a, with G + a D = L L' in scaled units. The eigenvectors V of L^-1 (a D) L^-T give directions
W = L^-T V that make G and D diagonal together, so (G + alpha D)^-1 = W diag(compliance) W'. Unlike the
eigenvectors of D^-1/2 G D^-1/2, these allow zeros in D, and features of very different sizes do not swamp each other.
"""

from collections.abc import Sequence

import numpy as np

from streamridge.analysis.inference.influence import inverse_of_factor, inverse_of_triangles
from streamridge.errors import PrecisionError
from streamridge.kernels.codegen.pairs import HIGH, LOW
from streamridge.kernels.columns import Floats
from streamridge.kernels.solving.statistics import LARGEST_BLUR
from streamridge.kernels.solving.verdict import CHOLESKY_CONDITION
from streamridge.solving.clusters import feature_products
from streamridge.solving.inverse import by_square_root
from streamridge.solving.system import System
from streamridge.store.records import Moments, Records, data_columns

ROUNDOFF = float(np.finfo(np.float64).eps)
_CACHED_CELLS = 1 << 16
_BLOCK = 32
_APART = 1.01  # two shares in this ratio lose two digits to their difference


class MomentStack:
    """What `Moments` has under the same names, for several of one shape."""

    def __init__(self, parts: Sequence[Moments]) -> None:
        shape, values = parts[0]
        records = Records(shape, values[None] if len(parts) == 1 else np.array([part.values for part in parts]))
        field, columns = records.field, data_columns(shape)
        self.weight, self.noise = field("weight")[:, HIGH, None], field("noise")[:, columns]
        self.means, self.low_means = field("means")[:, HIGH, columns], field("means")[:, LOW, columns]
        self.squares = np.abs(field("squares")[:, HIGH, columns])
        self.xx, self.xy = feature_products(records), field("products")[:, HIGH, shape.p + 1 : shape.columns, : shape.p]


def _whiten(systems: Sequence[System], matrices: Floats, alpha: float, most_inflation: float) -> tuple[Floats, Floats]:
    """Each L^-1, and how many ties complete its matrix: NaN if the summary has too few digits to say.

    Past `most_inflation`, it comes from the square root in extended precision.
    """
    try:
        whitenings = inverse_of_triangles(np.linalg.cholesky(matrices).mT).mT
    except np.linalg.LinAlgError:
        whitenings = np.full(matrices.shape, np.inf)
    ties = np.zeros(len(systems))
    for place in np.flatnonzero(~(np.sum(whitenings**2, axis=(1, 2)) <= most_inflation)).tolist():
        try:
            inverse = by_square_root(systems[place], alpha)
        except PrecisionError:
            whitenings[place], ties[place] = 0, np.nan
        else:
            whitenings[place], ties[place] = inverse_of_factor(inverse, systems[place].p), len(inverse.ties)
    return whitenings, ties


class Spectrum:
    """Arrays have the systems on their first axis, then the alphas. Only `reliable` alphas' entries mean anything.

    Args:
        anchor: By default, an alpha at which the penalty and the rows pull alike. If it is 0, so must the alphas be.
    """

    def __init__(
        self,
        systems: Sequence[System],
        alphas: Floats,
        anchor: float | None = None,
        most_inflation: float = CHOLESKY_CONDITION,
    ) -> None:
        self.fitted, p = MomentStack([system.moments for system in systems]), systems[0].p
        scales = np.array([system.scales for system in systems])
        penalties = np.array([system.factors for system in systems]) * scales * scales
        if anchor is None:
            anchor = 1 / float(np.median(penalties[penalties > 0])) if penalties.any() else 1.0
        matrices = self.fitted.xx * scales[:, None] * scales[:, :, None]
        matrices[:, np.arange(p), np.arange(p)] += anchor * penalties + (scales == 0)
        whitenings, ties = _whiten(systems, matrices, anchor, most_inflation)
        half = whitenings * np.sqrt(anchor * penalties)[:, None]
        shares, vectors = np.linalg.eigh(half @ half.mT)
        directions = (vectors.mT @ whitenings) * (scales != 0)[:, None]

        self._shares = shares = shares.clip(0, 1)
        """The penalty's part in each direction at the anchor, in rising order."""
        self.directions: Floats = directions * scales[:, None]
        """One to a row, in the data's units."""
        self.projections: Floats = self.fitted.xy @ self.directions.mT
        """(systems, targets, directions): the coordinates of each target's coefficients at the anchor."""
        self._ratios = ratios = alphas / anchor if anchor else np.ones(len(alphas))
        self.compliance: Floats = 1 / np.maximum(1 - shares[:, None] + ratios[:, None] * shares[:, None], ROUNDOFF)
        self._squared_lengths, self._squared_projections = np.vecdot(directions, directions), self.projections**2

        slack = np.vecdot(self.compliance, self._squared_lengths[:, None])  # the trace of (G + alpha D)^-1
        self.drift_from_anchor: Floats = ROUNDOFF * np.abs(ratios - 1) * self.compliance.max(axis=2)
        self.drift: Floats = ROUNDOFF * slack + self.drift_from_anchor
        """How far rounding may have moved the equations, as a part of themselves."""
        noise = np.max(self.fitted.noise[:, :p] * scales**2, axis=1, keepdims=True)
        self.is_known: np.ndarray = ~np.isnan(ties)
        self.reliable: np.ndarray = (self.drift + noise * slack <= LARGEST_BLUR) & self.is_known[:, None]
        idle = ties + np.count_nonzero(scales == 0, axis=1) - systems[0].objective.fit_intercept
        self.effective_df: Floats = np.vecdot(self.compliance, 1 - shares[:, None]) - idle[:, None]

    def coefs(self, target: int) -> Floats:
        """(systems, alphas, p), in the data's units."""
        return (self.compliance * self.projections[:, None, target]) @ self.directions

    def linear_forms(self, rows: Floats) -> Floats:
        """(systems, alphas, k): each target's coefficients times its row of these, which are (systems, k, p)."""
        return self.compliance @ (self.projections * (rows @ self.directions.mT)).mT

    def quadratic_forms(self, overlaps: Floats) -> tuple[Floats, Floats]:
        """(systems, alphas, k): b' S b for each target's coefficients b, and a bound on what that adds in rounding.

        `overlaps` is directions @ S @ directions'. For shares s and compliances c, c[i] c[j] is
        (s[i] c[i] - s[j] c[j]) / (s[i] - s[j]), so one product serves all the alphas for pairs whose shares are apart.
        """
        (count, alphas, p), k = self.compliance.shape, self.projections.shape[1]
        lower, shares = np.tril(overlaps) + np.tril(overlaps, -1), self._shares
        forms, by_fractions = np.zeros((count, k, alphas)), np.zeros(overlaps.shape)
        for first in range(0, p, _BLOCK):
            block = slice(first, min(first + _BLOCK, p))
            apart = int(np.count_nonzero(shares <= _APART * shares[:, block.stop - 1, None], axis=1).max())
            forms += self._forms_by_alpha(lower[:, first:apart, block], first)
            by_fractions[:, apart:, block] = lower[:, apart:, block] / (
                shares[:, apart:, None] - shares[:, None, block]
            )
        if not by_fractions.any():
            return forms.mT, np.zeros(1)
        by_fractions, weights = by_fractions - by_fractions.mT, self.compliance * shares[:, None]
        forms += (self.projections * (self.projections @ by_fractions.mT)) @ weights.mT
        squares = weights**2 * np.vecdot(by_fractions, by_fractions)[:, None] @ self._squared_projections.mT
        return forms.mT, ROUNDOFF * np.sqrt(squares * self._squared_projections.max(axis=2)[:, None])

    def _forms_by_alpha(self, overlaps: Floats, first: int) -> Floats:
        """(systems, k, alphas): the terms of a block of overlaps, whose rows and columns start at this direction."""
        (count, height, width), alphas = overlaps.shape, self.compliance.shape[1]
        rows, step, parts = slice(first, first + height), max(1, _CACHED_CELLS // (count * alphas * height)), []
        for start in range(0, self.projections.shape[1], step):
            coordinates = self.projections[:, start : start + step, None, rows] * self.compliance[:, None, :, rows]
            coordinates = coordinates.reshape(count, -1, height)
            parts.append(np.vecdot(coordinates @ overlaps, coordinates[..., :width]).reshape(count, -1, alphas))
        return np.concatenate(parts, axis=1)

    def squared_sizes(self, weights: Floats) -> Floats:
        """(systems, alphas, k): about sum(weights * coef**2), but with no credit for directions that cancel."""
        by_direction = np.vecdot(self.directions**2, weights[:, None])
        sizes: Floats = self.compliance**2 * by_direction[:, None] @ self._squared_projections.mT
        return sizes

    def prediction_drift(self, reach: Floats, sizes: Floats) -> Floats:
        """(systems, alphas, k): how far rounding may have moved the predictions on some rows, as a norm.

        `reach` is each direction's sum of squares over those rows, and `sizes` the norms of the scaled coefficients.
        A direction that is all but open moves far, yet does no harm if it has no reach, as in a one-hot block.
        """
        gains = self.compliance**2 * reach[:, None]
        coordinates = np.sqrt(self.compliance**2 @ self._squared_projections.mT)
        by_factoring = sizes * np.sqrt(gains @ self._squared_lengths[..., None])
        by_eigenvectors = coordinates * ((1 + self._ratios) * np.sqrt(gains.sum(axis=2)))[..., None]
        drift: Floats = ROUNDOFF * (by_factoring + by_eigenvectors)
        return drift
