"""How the rows determine the coefficients of one system at one alpha.

In scaled units, G is the Gram matrix and A = G + alpha * diag(penalty) = L' L. Where A is singular, ties complete it.
"""

from functools import cached_property
from typing import Any

import numpy as np

from streamridge.kernels.columns import Floats
from streamridge.kernels.solving.statistics import FEWEST_SPARE_ROWS
from streamridge.solving.inverse import Inverse, by_cholesky, by_square_root
from streamridge.solving.system import System
from streamridge.store.records import Moments

OPEN_COMPONENT = 1e-7
"""A smaller part in a direction that the rows leave open is rounding."""

# A float64 Cholesky factor loses a digit of A's inverse for each power of ten on the diagonal of that inverse, and
# nothing refines it here. Beyond this mean, the factor comes from the extended-precision square root instead.
CHOLESKY_INFLATION = 1e3
_FEW_FEATURES = 1024  # up to here, SciPy's BLAS would lose more to NumPy's spinning threads than its triangles save
_ANY_CHANGE = 2.0**100


def squared_error_noise(moments: Moments, coef: Floats, targets: Any = slice(None)) -> Floats:
    """How far the summary's noise may have moved the squared error of each row of `coef`."""
    roots = np.sqrt(moments.noise)
    floor: Floats = roots[moments.p :][targets] ** 2 + np.sum((coef * roots[: moments.p]) ** 2, axis=-1)
    return floor


def spare_rows(rows: float, effective_df: Any) -> Any:
    """The residual degrees of freedom, or NaN where there are none."""
    return np.where(rows - effective_df > FEWEST_SPARE_ROWS * rows, rows - effective_df, np.nan)


def inverse_of_triangles(uppers: Floats) -> Floats:
    """For a stack of upper triangles."""
    if uppers.shape[-1] <= _FEW_FEATURES and uppers.diagonal(axis1=1, axis2=2).all():
        return np.triu(np.linalg.inv(uppers))  # on a triangle it does no pivoting, and only substitutes
    from scipy.linalg.lapack import dtrtri  # importing it takes longer than a narrow fit of a million rows

    return np.array([dtrtri(upper, lower=False)[0] for upper in uppers])


def inverse_of_factor(inverse: Inverse, p: int) -> Floats:
    """L^-T, which whitens: A^-1 is its cross-product."""
    whitening: Floats = inverse_of_triangles(np.triu(inverse.factor[:p, :p].T)[None])[0]
    return whitening


class Influence:
    def __init__(self, system: System, alpha: float) -> None:
        self.system, self.alpha = system, alpha
        inverse = by_cholesky(system, alpha)
        whitening = None if inverse is None else inverse_of_factor(inverse, system.p)
        self._needs_root = whitening is None or np.sum(whitening**2) > CHOLESKY_INFLATION * system.p
        if inverse is None or whitening is None or self._needs_root:
            inverse = by_square_root(system, alpha)
            whitening = inverse_of_factor(inverse, system.p)
        self._ties = inverse.ties.reshape(-1, system.p)
        self._whitening: Floats = whitening * (system.scales != 0)

    @property
    def blur(self) -> float:
        """How far the summary's noise may have moved A, as a part of itself."""
        noise = self.system.moments.noise[: self.system.p] * self.system.scales**2
        return float(np.sum(self._whitening**2 @ noise))

    @cached_property
    def _hat(self) -> Floats:
        """L^-T G L^-1, which has the nonzero eigenvalues of the hat matrix."""
        if not self._needs_root:
            return self._whitening @ self.system.gram() @ self._whitening.T
        half = self.system.root().matrix @ self._whitening.T
        return half.T @ half

    @property
    def effective_df(self) -> float:
        """The trace of the hat matrix, the intercept included."""
        system = self.system
        slopes = np.count_nonzero(system.scales) - len(self._ties) if self.alpha == 0 else np.trace(self._hat)
        return float(slopes + system.objective.fit_intercept)

    @property
    def level_variance(self) -> float:
        """The variance of the prediction at the means. Like all variances here, it is for errors of variance 1."""
        return self.system.objective.fit_intercept / self.system.moments.weight

    def about_means(self, forms: Floats) -> Floats:
        """Forms in the intercept and the slopes, as forms in the prediction at the means and the slopes."""
        means = self.system.moments.means[: self.system.p]
        return np.column_stack([forms[:, 0], forms[:, 1:] - np.outer(forms[:, 0], means)])

    def _whitened(self, centred: Floats) -> Floats:
        return (centred[..., 1:] * self.system.scales) @ self._whitening.T

    def covariance(self, centred: Floats) -> Floats:
        """That of some forms `about_means`, where the slopes have the covariance A^-1 G A^-1."""
        whitened = self._whitened(centred)
        by_slopes = whitened @ self._hat @ whitened.T
        return self.level_variance * np.outer(centred[:, 0], centred[:, 0]) + (by_slopes + by_slopes.T) / 2

    def shifts(self, scores: Floats) -> Floats:
        """How far each score, on the last axis, moves the prediction at the means and the slopes."""
        slopes = self._whitened(scores) @ self._whitening * self.system.scales
        return np.concatenate([scores[..., :1] * self.level_variance, slopes], axis=-1)

    def leaves_open(self, forms: Floats) -> np.ndarray:
        """Which forms the rows say nothing of. One with the intercept in it is judged as a prediction is."""
        system, intercepts = self.system, np.abs(forms[:, 0])
        scaled = forms[:, 1:] * system.scales
        is_open = np.linalg.norm(scaled @ self.null_space.T, axis=1) > OPEN_COMPONENT * np.linalg.norm(scaled, axis=1)
        is_open |= forms[:, 1:][:, system.scales == 0].any(axis=1)
        beyond = np.abs(self.about_means(forms)[:, 1:] @ self.open_directions().T) > intercepts[:, None]
        return np.where(intercepts > 0, beyond.any(axis=1) | (not system.objective.fit_intercept), is_open)

    @cached_property
    def null_space(self) -> Floats:
        """Orthonormal rows: the combinations of scaled features that neither the rows nor the penalty determine."""
        return np.linalg.qr(self._whitening.T @ (self._whitening @ self._ties.T))[0].T

    def open_directions(self) -> Floats:
        """Rows in the data's units. The fit says nothing of a point whose offset from the means gives one over 1."""
        system = self.system
        free_constants = np.flatnonzero((system.scales == 0) & (self.alpha * system.factors == 0))
        changes = np.zeros((len(free_constants), system.p))
        changes[np.arange(len(free_constants)), free_constants] = _ANY_CHANGE
        per_deviation = system.scales * np.sqrt(system.moments.weight)
        return np.vstack([self.null_space * per_deviation / OPEN_COMPONENT, changes])

    def leverage_directions(self) -> Floats:
        """Rows in the data's units, whose squared products with an offset d from the means sum to d' A^-1 d."""
        system = self.system
        directions: Floats = self._whitening * system.scales
        penalty = self.alpha * system.factors
        constants = np.flatnonzero((system.scales == 0) & (penalty > 0))
        directions[constants, constants] = penalty[constants] ** -0.5
        return directions
