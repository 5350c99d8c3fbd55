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
LARGEST_SCORED_BLUR = 0.03
"""About where `solve` gives up. A score bears more noise than a variance, and moves by a fiftieth of this at most."""
_BLOCK = 8
_APART = 1.01  # two shares in this ratio lose two digits to their difference


class MomentStack:
    """What `Moments` has under the same names, for several of one shape."""

    def __init__(self, parts: Sequence[Moments]) -> None:
        shape, values = parts[0]
        self.records = Records(shape, values[None] if len(parts) == 1 else np.array([part.values for part in parts]))
        field, columns = self.records.field, data_columns(shape)
        self.weight, self.noise = field("weight")[:, HIGH, None], field("noise")[:, columns]
        self.means, self.low_means = field("means")[:, HIGH, columns], field("means")[:, LOW, columns]
        self.squares = np.abs(field("squares")[:, HIGH, columns])
        self.xy = field("products")[:, HIGH, shape.p + 1 : shape.columns, : shape.p]


def _whiten(systems: Sequence[System], matrices: Floats, alpha: float, most_inflation: float) -> tuple[Floats, Floats]:
    """Each L^-1, and how many ties complete its matrix: NaN if the summary has too few digits to say.

    Past `most_inflation`, it comes from the square root in extended precision.
    """
    try:
        whitenings = inverse_of_triangles(np.asarray(np.linalg.cholesky(matrices, upper=True))).mT
    except np.linalg.LinAlgError:
        whitenings = np.full(matrices.shape, np.inf)
    ties = np.zeros(len(systems))
    for place in np.flatnonzero(~(np.vecdot(whitenings, whitenings).sum(axis=1) <= most_inflation)).tolist():
        try:
            inverse = by_square_root(systems[place], alpha)
        except PrecisionError:
            whitenings[place], ties[place] = 0, np.nan
        else:
            whitenings[place], ties[place] = inverse_of_factor(inverse, systems[place].p), len(inverse.ties)
    return whitenings, ties


def _diagonalise(whitenings: Floats, penalties: Floats) -> tuple[Floats, Floats]:
    """The penalty's share in each direction, in rising order, and the directions as rows."""
    half = whitenings * np.sqrt(penalties)[:, None]
    shares, vectors = np.linalg.eigh(half @ half.mT)
    return shares.clip(0, 1), vectors.mT @ whitenings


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
        matrices = feature_products(self.fitted.records)
        matrices *= scales[:, None]
        matrices *= scales[:, :, None]
        matrices[:, np.arange(p), np.arange(p)] += anchor * penalties + (scales == 0)
        whitenings, ties = _whiten(systems, matrices, anchor, most_inflation)
        shares, directions = _diagonalise(whitenings, anchor * penalties)
        self._shares, self._scaled_lengths = shares, np.vecdot(directions**2, (scales != 0)[:, None])
        self.directions: Floats = np.multiply(directions, scales[:, None], out=directions)
        """One to a row, in the data's units."""
        self.projections: Floats = self.directions @ self.fitted.xy.mT
        """(systems, directions, targets): the coordinates of each target's coefficients at the anchor."""
        self._ratios = ratios = alphas / anchor if anchor else np.ones(len(alphas))
        self.compliance: Floats = 1 / np.maximum(1 - shares[:, None] + ratios[:, None] * shares[:, None], ROUNDOFF)
        self._squared_directions, self._squared_projections = directions**2, self.projections**2

        slack = np.vecdot(self.compliance, self._scaled_lengths[:, None])  # the trace of (G + alpha D)^-1
        self.drift_from_anchor: Floats = ROUNDOFF * np.abs(ratios - 1) * self.compliance.max(axis=2)
        self.drift: Floats = ROUNDOFF * slack + self.drift_from_anchor
        """How far rounding may have moved the equations, as a part of themselves."""
        blur = np.vecdot(self.compliance, self.squared_lengths(self.fitted.noise[:, :p])[:, None])
        self.is_known: np.ndarray = ~np.isnan(ties)
        is_steady = (self.drift <= LARGEST_BLUR) & self.is_known[:, None]
        self.reliable: np.ndarray = is_steady & (blur <= LARGEST_SCORED_BLUR)
        self.blurred: np.ndarray = is_steady & ~self.reliable
        """Where the summary lacks the digits, so that no other way of solving would do better."""
        idle = ties + np.count_nonzero(scales == 0, axis=1) - systems[0].objective.fit_intercept
        self.effective_df: Floats = np.vecdot(self.compliance, 1 - shares[:, None]) - idle[:, None]

    def coefs(self, target: int) -> Floats:
        """(systems, alphas, p), in the data's units."""
        return (self.compliance * self.projections[:, None, :, target]) @ self.directions

    def predictions(self, along: Floats) -> Floats:
        """(systems, alphas, k): each target's coefficients times one row, given its product with each direction."""
        return (self.compliance * along[:, None]) @ self.projections

    def linear_forms(self, rows: Floats) -> Floats:
        """(systems, alphas, k): each target's coefficients times its row of these, which are (systems, k, p)."""
        return self._times_coordinates(self.directions @ rows.mT)

    def _times_coordinates(self, by_direction: Floats) -> Floats:
        """(systems, alphas, k): each target's coordinates times its column of these, which are used up."""
        return self.compliance @ np.multiply(by_direction, self.projections, out=by_direction)

    def quadratic_forms(self, overlaps: Floats) -> tuple[Floats, Floats]:
        """(systems, alphas, k): b' S b for each target's coefficients b, and a bound on what that adds in rounding.

        `overlaps` is directions @ S @ directions'. For shares s and compliances c, c[i] c[j] is
        (s[i] c[i] - s[j] c[j]) / (s[i] - s[j]), so one product serves all the alphas for pairs whose shares are apart.
        """
        (count, alphas, p), k = self.compliance.shape, self.projections.shape[2]
        forms, by_fractions, shares = np.zeros((count, alphas, k)), np.zeros(overlaps.shape), self._shares
        for first in range(0, p, _BLOCK):
            block = slice(first, min(first + _BLOCK, p))
            apart = int(np.count_nonzero(shares <= _APART * shares[:, block.stop - 1, None], axis=1).max())
            forms += self._forms_by_alpha(overlaps, slice(first, apart), block)
            fractions = 2 * overlaps[:, apart:, block] / (shares[:, apart:, None] - shares[:, None, block])
            by_fractions[:, apart:, block], by_fractions[:, block, apart:] = fractions, -fractions.mT
        by_fractions *= shares[..., None]
        forms += self._times_coordinates(by_fractions @ self.projections)
        squares = self.compliance**2 * np.vecdot(by_fractions, by_fractions)[:, None] @ self._squared_projections
        return forms, ROUNDOFF * np.sqrt(squares * self._squared_projections.max(axis=1, keepdims=True))

    def _forms_by_alpha(self, overlaps: Floats, rows: slice, columns: slice) -> Floats:
        """(systems, alphas, k): the terms of one block of the overlaps, which starts on their diagonal."""
        (count, alphas, _), by_direction = self.compliance.shape, self.compliance.mT
        terms = np.multiply(by_direction[:, rows, None], by_direction[:, None, columns], order="C")
        terms *= overlaps[:, rows, columns, None]
        terms[:, _BLOCK:] *= 2  # for their mirror images above the diagonal
        halves = terms.reshape(count, terms.shape[1], -1).mT @ self.projections[:, rows]
        by_column = halves.reshape(count, terms.shape[2], alphas, -1)
        forms: Floats = np.einsum("scak,sck->sak", by_column, self.projections[:, columns])
        return forms

    def squared_lengths(self, weights: Floats) -> Floats:
        """(systems, directions): sum(weights * direction**2)."""
        lengths: Floats = np.vecdot(self._squared_directions, weights[:, None])
        return lengths

    def squared_sizes(self, weights: Floats) -> Floats:
        """(systems, alphas, k): about sum(weights * coef**2), but with no credit for directions that cancel."""
        sizes: Floats = self.compliance**2 * self.squared_lengths(weights)[:, None] @ self._squared_projections
        return sizes

    def prediction_drift(self, reach: Floats, sizes: Floats) -> Floats:
        """(systems, alphas, k): how far rounding may have moved the predictions on some rows, as a norm.

        `reach` is each direction's sum of squares over those rows, and `sizes` the norms of the scaled coefficients.
        A direction that is all but open moves far, yet does no harm if it has no reach, as in a one-hot block.
        """
        gains = self.compliance**2 * reach[:, None]
        coordinates = np.sqrt(self.compliance**2 @ self._squared_projections)
        by_factoring = sizes * np.sqrt(gains @ self._scaled_lengths[..., None])
        by_eigenvectors = coordinates * ((1 + self._ratios) * np.sqrt(gains.sum(axis=2)))[..., None]
        drift: Floats = ROUNDOFF * (by_factoring + by_eigenvectors)
        return drift
