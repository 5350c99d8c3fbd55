"""Ridge regression that chooses its alpha."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv

from streamridge import InputError
from streamridge.plugin import Floats
from streamridge.sklearn.base import StreamingEstimator
from streamridge.sklearn.regressor import Ridge


class RidgeCV(StreamingEstimator, linear_model.RidgeCV):  # type: ignore[misc]
    """`sklearn.linear_model.RidgeCV`, by default in one pass, with generalised cross-validation for leave-one-out.

    >>> ridge = RidgeCV(alphas=[0.01, 100]).partial_fit([[0.0], [1.0]], [1.0, 3.1])
    >>> ridge.partial_fit([[2.0], [3.0]], [4.9, 7.0]).alpha_
    0.01
    """

    _SOLVED = ("coef_", "intercept_", "alpha_", "best_score_")

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Forget any earlier rows and fit these. `cv` and `scoring` mean what they do in scikit-learn."""
        with self._fitting(partial=False):
            rows = self._read(X, y, sample_weight, ensure_min_samples=2)
            self._learn(*rows)
            if params or self._needs_sklearns_search(rows[0].shape, weighted=sample_weight is not None):
                search = linear_model.RidgeCV(**self.get_params(deep=False)).fit(X, y, sample_weight, **params)
                self.alpha_, self.best_score_ = search.alpha_, search.best_score_
                if self.store_cv_results:
                    self.cv_results_ = search.cv_results_
            elif self.cv is not None:
                self.alpha_, self.best_score_ = self._search_folds(*rows)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, fold: Any = None) -> Self:
        """Add rows. Alpha is chosen again from all the rows so far, by mean squared error, when it is first needed.

        With `cv=K`, row i of the stream goes to fold i mod K, unless `fold` gives each row's label.
        """
        with self._fitting(partial=True):
            self._require_one_pass()
            self._learn(*self._read(X, y, sample_weight), fold)
        return self

    @property
    def _grid(self) -> Floats:
        grid = np.atleast_1d(np.asarray(self.alphas, np.float64))
        if grid.ndim != 1 or not grid.size or not np.all(np.isfinite(grid) & (grid >= 0)):
            raise InputError(f"alphas is {self.alphas!r}; expected one or more finite numbers that are not negative")
        return grid

    @property
    def _folds(self) -> int | None:
        return int(self.cv) if isinstance(self.cv, Integral) else None

    def _stream_settings(self) -> dict[str, Any]:
        # The smallest alpha decides how many digits the stream keeps.
        return {"alpha": self._grid.min(), "fit_intercept": self.fit_intercept, "folds": self._folds}

    def _require_one_pass(self) -> None:
        """Refuse the parameters that a summary of the rows cannot honour."""
        for name, possible, expected in (
            ("scoring", self.scoring in (None, "neg_mean_squared_error"), "None or 'neg_mean_squared_error'"),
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

    def _needs_sklearns_search(self, shape: tuple[int, int], weighted: bool) -> bool:
        """For each row's leave-one-out prediction, and for its rules on what a scorer is given and on what clashes.

        With fewer rows than features it is also far quicker, as it decomposes a matrix of rows by rows.
        """
        if self.store_cv_results or callable(self.scoring) or shape[0] < shape[1]:
            return True
        if self.cv is None:
            return self.scoring is not None
        return bool(self.alpha_per_target) or (weighted and self.scoring is not None)

    def _search_folds(self, X: Any, y: Any, weights: Floats | None) -> tuple[float, float]:
        """What `GridSearchCV` finds, with one pass over each training set for all the alphas."""
        grid, scorer, scores = self._grid, check_scoring(Ridge(), self.scoring), []
        for train, test in check_cv(self.cv).split(X, y):
            ridge = Ridge(grid.min(), fit_intercept=self.fit_intercept)
            ridge.partial_fit(X[train], y[train], None if weights is None else weights[train])
            held_out = X[test], y[test]
            weighing = {} if weights is None else {"sample_weight": weights[test]}
            scores.append([scorer(ridge.set_params(alpha=alpha), *held_out, **weighing) for alpha in grid])
        if np.isnan(means := np.mean(scores, axis=0)).all():
            raise InputError(
                f"cv={self.cv!r} gives no score, as R^2 does for a fold of one row; "
                "use larger folds, or scoring='neg_mean_squared_error'"
            )
        best = np.nanargmax(means)
        return float(grid[best]), float(means[best])

    def _solve(self) -> dict[str, Any]:
        if "alpha_" in vars(self):
            return self._coefficients(self._configured_stream().solve(self.alpha_))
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
