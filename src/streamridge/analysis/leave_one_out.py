"""Exact leave-one-out errors for many alphas, from a stream's summary and a second pass over its rows.

Left out, a row's error is its residual divided by one minus its leverage. Along the directions of a `Spectrum`, two
matrix products give both at every alpha. The rows go through in blocks that stay in the cache, and X is never copied.
"""

import statistics
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from streamridge.analysis.inference.influence import CHOLESKY_INFLATION
from streamridge.analysis.tuning.spectrum import Spectrum
from streamridge.kernels.columns import Floats, Integers
from streamridge.solving.system import System
from streamridge.store.records import Moments
from streamridge.stream import StreamingRidge

_VALUES_IN_BLOCK = 2**17
_FEWEST_ROWS_IN_BLOCK = 512
_FEWEST_FITS_IN_PASS = 64
_LARGEST_DRIFT = 1e-9
_LEAST_SLACK = 1e-12
"""Where a leverage is closer to one than this, rounding hides the row's error."""


class LeaveOneOut:
    """The error of each row under the ridge fit of all the others. It is NaN where rounding hides it.

    The stream must have learned just these rows: an array or a CSR matrix, with their targets and weights.
    """

    def __init__(self, stream: StreamingRidge, X: Any, targets: Any, weights: Floats | None, alphas: Floats) -> None:
        state = stream._copy_with_rows()._state
        [(_, folds)] = state.store.cohorts(0)
        self._system = system = System(Moments.total(folds), state.objective)
        self._X, self._alphas, moments = X, alphas, system.moments
        self._weights = np.ones(X.shape[0]) if weights is None else weights
        self._targets = (
            np.reshape(targets, (X.shape[0], -1)) - moments.means[system.p :] - moments.low_means[system.p :]
        )

    def mean_squared_errors(self) -> Floats:
        """(alphas, targets). As in scikit-learn, the weighted sum is divided by the number of rows."""
        sums: Floats = np.full((len(self._alphas), self._targets.shape[1]), np.nan)
        for places, blocks in self._passes():
            squares = (self._weights[rows] @ np.square(errors, out=errors) for rows, errors in blocks)
            sums[places] = np.reshape(sum(squares), (len(places), -1))
        return sums / len(self._weights)

    def errors_by_alpha(self) -> Iterator[tuple[int, Floats]]:
        """Each alpha's place and its errors, (rows, targets). It skips any that the summary lacks the digits for."""
        for places, blocks in self._passes():
            errors = np.empty((len(places), *self._targets.shape))
            for rows, block in blocks:
                errors[:, rows] = block.reshape(len(block), len(places), -1).swapaxes(0, 1)
            yield from zip(places.tolist(), errors, strict=True)

    def _passes(self) -> Iterator[tuple[Integers, Iterator[tuple[slice, Floats]]]]:
        """The places of some alphas, and their errors by block. A spectrum serves those that are near its anchor."""
        pending, p = np.arange(len(self._alphas)), self._system.p
        # As many alphas as repay turning the rows, and so few that their errors take about the room of X.
        in_pass = max(1, max(p, _FEWEST_FITS_IN_PASS) // self._targets.shape[1])
        while len(pending):
            alphas = self._alphas[pending]
            anchor = statistics.median_low(alphas[alphas > 0].tolist() or [0.0])
            spectrum = Spectrum([self._system], alphas, anchor, CHOLESKY_INFLATION * p)
            if not spectrum.is_known.item():
                pending = pending[alphas != anchor]
                continue
            served = np.flatnonzero(spectrum.drift_from_anchor[0] <= _LARGEST_DRIFT)
            for some in np.split(served, range(in_pass, len(served), in_pass)):
                yield pending[some], self._errors_by_block(spectrum, some)
            pending = np.delete(pending, served)

    def _errors_by_block(self, spectrum: Spectrum, alphas: Integers) -> Iterator[tuple[slice, Floats]]:
        """Each block's rows, and their errors, with a column for each target at each of these alphas."""
        (n_rows, p), system = self._X.shape, self._system
        axes, gains = np.ascontiguousarray(spectrum.directions[0].T), spectrum.compliance[0, alphas].T
        coordinates = (gains[:, :, None] * spectrum.projections[0][:, None]).reshape(p, -1)
        size = max(_FEWEST_ROWS_IN_BLOCK, _VALUES_IN_BLOCK // max(p, _FEWEST_FITS_IN_PASS))
        for rows in (slice(start, start + size) for start in range(0, n_rows, size)):
            on_axes = self._along(axes, rows)
            errors = (on_axes @ coordinates).reshape(len(on_axes), len(alphas), -1)
            np.subtract(self._targets[rows, None, :], errors, out=errors)

            leverages = np.square(on_axes, out=on_axes) @ gains
            leverages += system.objective.fit_intercept / system.moments.weight
            leverages *= self._weights[rows, None]
            slack = np.subtract(1, leverages, out=leverages)
            if slack.min() < _LEAST_SLACK:
                slack[slack < _LEAST_SLACK] = np.nan
            errors /= slack[:, :, None]
            yield rows, errors.reshape(len(errors), -1)

    def _along(self, axes: Floats, rows: slice) -> Any:
        means = self._system.moments.means[: len(axes)]
        if sparse.issparse(self._X):  # centring would fill in the zeros
            on_axes = self._X[rows] @ axes
            on_axes -= means @ axes
            return on_axes
        return np.subtract(self._X[rows], means, dtype=np.float64) @ axes
