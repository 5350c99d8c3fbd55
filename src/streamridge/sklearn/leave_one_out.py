"""Exact leave-one-out errors for many alphas, from one decomposition.

Left out, a row's error is its residual divided by one minus its leverage. Along the principal axes of the rows, a ridge
fit only divides by (eigenvalue + alpha), so two matrix products give the residuals and leverages at every alpha. The
rows go through in blocks that stay in the cache, and X is never copied whole.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.linalg
from scipy import sparse

from streamridge.plugin import Floats

_VALUES_IN_BLOCK = 2**17
_FEWEST_ROWS_IN_BLOCK = 512
_FEWEST_FITS_IN_PASS = 64
_WORST_CONDITION = 1e8
"""Up to this ratio of its largest value to its smallest, any decomposition keeps about eight digits."""
_ROUNDING = 1e-14
"""A bound on the relative error of a sum or a product of matrices."""
_LEAST_SLACK = 1e-12
"""Where a leverage is closer to one than this, rounding hides the row's error."""


class LeaveOneOut:
    """The error of each row under the ridge fit of all the others. It is NaN where rounding hides it."""

    def __init__(self, X: Any, targets: Any, weights: Floats | None, alphas: Floats, fit_intercept: bool) -> None:
        n_rows, n_features = X.shape
        self._X, self._alphas = X, alphas
        self._is_sparse = sparse.issparse(X)
        self._is_weighted = weights is not None
        self._weights = np.ones(n_rows) if weights is None else weights
        self._targets = np.array(targets, np.float64).reshape(n_rows, -1)
        self._means = np.zeros(n_features)
        self._leverage_of_intercept = 0.0
        if fit_intercept:
            total_weight = self._weights.sum()
            self._means = self._weighted_sums() / total_weight
            self._targets -= self._weights @ self._targets / total_weight
            self._leverage_of_intercept = 1 / total_weight

        gram, cross = self._products()
        self._eigenvalues, self._axes = self._principal_axes(gram)
        self._cross_on_axes = self._axes.T @ cross

    def mean_squared_errors(self) -> Floats:
        """(alphas, targets). As in scikit-learn, the weighted sum is divided by the number of rows."""
        sums = [
            sum(self._weights[rows] @ np.square(errors, out=errors) for rows, errors in self._errors_by_block(alphas))
            for alphas in self._alphas_by_pass()
        ]
        return np.concatenate(sums).reshape(len(self._alphas), -1) / len(self._weights)

    def errors_by_alpha(self) -> Iterator[Floats]:
        """(rows, targets) for each alpha in turn."""
        n_rows, n_targets = self._targets.shape
        for alphas in self._alphas_by_pass():
            errors = np.empty((len(alphas), n_rows, n_targets))
            for rows, block in self._errors_by_block(alphas):
                errors[:, rows] = block.reshape(-1, len(alphas), n_targets).swapaxes(0, 1)
            yield from errors

    def _alphas_by_pass(self) -> Iterator[Floats]:
        """As many as repay turning the rows onto the axes, and so few that their errors take about the room of X."""
        fits_in_pass = max(self._X.shape[1], _FEWEST_FITS_IN_PASS)
        size = max(1, fits_in_pass // self._targets.shape[1])
        return (self._alphas[start : start + size] for start in range(0, len(self._alphas), size))

    def _errors_by_block(self, alphas: Floats) -> Iterator[tuple[slice, Floats]]:
        """Each block's rows, and their errors, with a column for each target at each alpha."""
        n_alphas, n_targets = len(alphas), self._targets.shape[1]
        gains = 1 / (self._eigenvalues[:, None] + alphas)
        coef = (gains[:, :, None] * self._cross_on_axes[:, None, :]).reshape(len(gains), n_alphas * n_targets)
        for rows in self._blocks():
            on_axes = self._along(self._axes, rows)
            errors = (on_axes @ coef).reshape(-1, n_alphas, n_targets)
            np.subtract(self._targets[rows, None, :], errors, out=errors)

            leverages = np.square(on_axes, out=on_axes) @ gains
            leverages += self._leverage_of_intercept
            if self._is_weighted:
                leverages *= self._weights[rows, None]
            slack = np.subtract(1, leverages, out=leverages)
            if slack.min() < _LEAST_SLACK:
                slack[slack < _LEAST_SLACK] = np.nan
            errors /= slack[:, :, None]
            yield rows, errors.reshape(len(errors), -1)

    def _blocks(self) -> Iterator[slice]:
        n_rows, n_features = self._X.shape
        size = max(_FEWEST_ROWS_IN_BLOCK, _VALUES_IN_BLOCK // max(n_features, _FEWEST_FITS_IN_PASS))
        return (slice(start, start + size) for start in range(0, n_rows, size))

    def _along(self, axes: Floats, rows: slice) -> Any:
        if self._is_sparse:  # centring would fill in the zeros
            on_axes = self._X[rows] @ axes
            on_axes -= self._means @ axes
            return on_axes
        return self._centred(rows) @ axes

    def _centred(self, rows: slice) -> Any:
        return np.subtract(self._X[rows], self._means, dtype=np.float64)

    def _weigh(self, block: Floats, rows: slice) -> Floats:
        if self._is_weighted:
            block *= np.sqrt(self._weights[rows, None])
        return block

    def _weighted_sums(self) -> Any:
        if self._is_sparse or self._X.dtype == np.float64:
            return self._weights @ self._X
        return sum(self._weights[rows] @ self._X[rows] for rows in self._blocks())  # converts one block at a time

    def _products(self) -> tuple[Floats, Floats]:
        """X'WX and X'WY, about the means."""
        root_weights = np.sqrt(self._weights)[:, None]
        targets = root_weights * self._targets
        if self._is_sparse:
            weighted = sparse.csr_array(self._X.multiply(root_weights))
            of_means = self._weights.sum() * np.outer(self._means, self._means)
            cross = weighted.T @ targets - np.outer(self._means, self._weights @ self._targets)
            return (weighted.T @ weighted).toarray() - of_means, cross

        n_features = len(self._means)
        gram, cross = np.zeros((n_features, n_features)), np.zeros((n_features, targets.shape[1]))
        for rows in self._blocks():
            block = self._weigh(self._centred(rows), rows)
            gram += block.T @ block
            cross += block.T @ targets[rows]
        return gram, cross

    def _principal_axes(self, gram: Floats) -> tuple[Floats, Floats]:
        """The eigenvalues of `gram`, and its eigenvectors as columns. Those that are only rounding may be left out."""
        squares_of_means = self._weights.sum() * self._means**2
        squares_about_zero = np.diag(gram) + squares_of_means
        squares_as_summed = squares_about_zero if self._is_sparse else np.diag(gram)
        eigenvalues, axes = np.linalg.eigh(gram)
        largest = max(eigenvalues[-1], squares_as_summed.max())
        if (eigenvalues[0] + self._alphas.min()) * _WORST_CONDITION > largest:
            return eigenvalues, np.ascontiguousarray(axes)

        root = self._root(gram, scales=np.sqrt(np.where(squares_as_summed > 0, squares_as_summed, 1)))
        _, singular_values, transposed_axes = np.linalg.svd(root)
        if np.hypot(singular_values[-1], np.sqrt(self._alphas.min())) * _WORST_CONDITION < singular_values[0]:
            # With the largest columns first, this slower SVD keeps the small values too, whatever the features' units.
            triangle, order = scipy.linalg.qr(root, mode="r", pivoting=True)
            _, singular_values, pivoted_axes = scipy.linalg.svd(triangle, lapack_driver="gesvd")
            transposed_axes = pivoted_axes[:, np.argsort(order)]
        axes = transposed_axes.T
        is_real = singular_values > _ROUNDING * np.sqrt(squares_about_zero @ axes**2)
        return singular_values[is_real] ** 2, np.ascontiguousarray(axes[:, is_real])

    def _root(self, gram: Floats, scales: Floats) -> Any:
        """R with R'R = X'WX, and the digits that `gram` lost.

        `gram` is still good enough to whiten the rows roughly, and whitened rows lose little by being squared.
        """
        variances, axes = np.linalg.eigh(gram / np.outer(scales, scales))
        spreads = np.sqrt(np.maximum(variances, _ROUNDING))
        whiten, unwhiten = axes / spreads / scales[:, None], (axes * spreads).T * scales
        whitened_gram = np.zeros_like(gram)
        for rows in self._blocks():
            block = self._weigh(self._along(whiten, rows), rows)
            whitened_gram += block.T @ block
        variances, axes = np.linalg.eigh(whitened_gram)
        return (axes * np.sqrt(np.maximum(variances, 0))).T @ unwhiten
