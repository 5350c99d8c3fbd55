"""Ridge regression that chooses its alpha."""

from abc import abstractmethod
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn import get_config, linear_model
from sklearn.base import is_classifier

from streamridge import InputError
from streamridge.plugin import Floats
from streamridge.sklearn.base import CheckedRows, StreamingEstimator
from streamridge.sklearn.regressor import Ridge
from streamridge.sklearn.search import search_folds, search_leaving_one_out
from streamridge.sklearn.tensors import as_numpy


class CrossValidatedEstimator(StreamingEstimator):
    """An estimator with the parameters of `RidgeCV`."""

    _SOLVED = ("coef_", "intercept_", "alpha_", "best_score_")

    @abstractmethod
    def _learn_training_set(self, rows: CheckedRows, alpha: float) -> Any:
        """An estimator of this kind with a fixed alpha, after `partial_fit` on these rows."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Forget any earlier rows and fit these, at the alpha that scikit-learn would choose."""
        with self._fitting(X, partial=False):
            X, y, sample_weight = map(as_numpy, (X, y, sample_weight))  # the search reads the rows on the host
            rows = self._read(X, y, sample_weight)
            if rows.too_wide_to_stream:
                super().fit(X, y, sample_weight, **params)
                return self
            self._learn(rows)
            if params or self._needs_sklearns_search(rows):
                super().fit(X, y, sample_weight, **params)
                self._drop("coef_", "intercept_")  # the stream's are exact
            else:
                self._search(rows)
        return self

    @property
    def _grid(self) -> Floats:
        grid = np.atleast_1d(as_numpy(self.alphas))
        is_list_of_numbers = grid.dtype.kind in "iuf" and grid.ndim == 1 and grid.size > 0
        if not (is_list_of_numbers and np.all(np.isfinite(grid) & (grid >= 0))):
            raise InputError(f"alphas is {self.alphas!r}; expected one or more finite numbers that are not negative")
        return np.asarray(grid, np.float64)

    @property
    def _folds(self) -> int | None:
        return int(self.cv) if isinstance(self.cv, Integral) else None

    def _stream_settings(self) -> dict[str, Any]:
        # The smallest alpha decides how many digits the stream keeps.
        return {"alpha": self._grid.min(), "fit_intercept": self.fit_intercept, "folds": self._folds}

    def _require_one_pass(self) -> None:
        """Refuse the parameters that a summary of the rows cannot honour."""
        scorings = [None] if is_classifier(self) else [None, "neg_mean_squared_error"]
        for name, possible, expected in (
            ("scoring", self.scoring in scorings, " or ".join(map(repr, scorings))),
            ("cv", self.cv is None or self._folds is not None, "None or an integer, with groups given as fold="),
            ("store_cv_results", not self.store_cv_results, "False"),
        ):
            if not possible:
                raise InputError(
                    f"{name}={getattr(self, name)!r} needs all the rows at once, so only fit can use it; "
                    f"partial_fit expects {expected}"
                )
        if self._has_stream() and self._folds != self._stream.options.folds:
            raise InputError(
                f"cv is {self.cv!r}, but the rows so far were kept for cv={self._stream.options.folds}; "
                "set it back, or start again with a clone"
            )

    def _needs_sklearns_search(self, rows: CheckedRows) -> bool:
        """For its rules on what a scorer is given and on which parameters clash, and for wide rows."""
        has_scorer = self.scoring is not None
        if has_scorer and get_config()["enable_metadata_routing"]:
            return True
        if self.cv is None:
            n_rows, n_features = rows.X.shape  # with so few rows, it decomposes a matrix of rows by rows
            return n_rows <= n_features or (has_scorer and is_classifier(self))
        clashes = self.store_cv_results or self.alpha_per_target
        return bool(clashes) or callable(self.scoring) or (has_scorer and rows.weights is not None)

    def _search(self, rows: CheckedRows) -> None:
        alphas = self._grid
        if self.cv is None:
            search = search_leaving_one_out(self, self._stream, rows, alphas)
        else:
            search = search_folds(self, rows, alphas, partial(self._learn_training_set, alpha=alphas.min()))
        self.alpha_, self.best_score_ = search.best(alphas)
        if search.cv_results is not None:
            self.cv_results_ = search.cv_results.astype(self._dtype, copy=False)

    def _solve(self) -> dict[str, Any]:
        if "alpha_" in vars(self):
            return self._coefficients(self._configured_stream().solve(as_numpy(self.alpha_)))
        self._require_one_pass()
        stream = self._configured_stream()
        per_target = bool(self.alpha_per_target) and len(stream.targets) > 1
        tuning = stream.tune(self._grid, per_target=per_target)
        errors = tuning.errors.reshape(len(tuning.alphas), -1)
        if per_target:
            choice = {"alpha_": tuning.best_alpha.copy(), "best_score_": -np.nanmin(errors, axis=0)}
        else:
            choice = {"alpha_": tuning.best_alpha, "best_score_": -np.nanmin(errors.mean(axis=1))}
        return self._coefficients(tuning.model) | choice


class RidgeCV(CrossValidatedEstimator, linear_model.RidgeCV):  # type: ignore[misc]
    """`sklearn.linear_model.RidgeCV`: `fit` leaves one out exactly, and `partial_fit` chooses from a summary.

    >>> RidgeCV(alphas=[0.01, 100]).fit([[0.0], [1.0], [2.0], [3.0]], [1.0, 3.1, 4.9, 7.0]).alpha_
    0.01
    """

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, fold: Any = None) -> Self:
        """Add rows. Alpha is chosen again from all the rows so far, by mean squared error, when it is first needed.

        With `cv=K`, row i of the stream goes to fold i mod K, unless `fold` gives each row's label.
        """
        with self._fitting(X, partial=True):
            self._require_one_pass()
            self._learn(self._read(X, y, sample_weight), fold)
        return self

    def _learn_training_set(self, rows: CheckedRows, alpha: float) -> Ridge:
        return Ridge(alpha, fit_intercept=self.fit_intercept).partial_fit(rows.X, rows.y, rows.weights)
