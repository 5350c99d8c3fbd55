"""Scoring each alpha on rows that are all in hand, by scikit-learn's rules."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv

from streamridge import StreamingRidge
from streamridge.analysis.leave_one_out import LeaveOneOut
from streamridge.plugin import Floats
from streamridge.sklearn.base import CheckedRows

_ROUNDING_OF_SCORE = 1e-14


class AlphaScores(NamedTuple):
    """How each alpha did."""

    scores: Floats
    """(alphas,), or (alphas, targets) where each target chooses for itself. Higher is better."""
    cv_results: Floats | None = None
    """Each row's result at each alpha, if it was asked for."""
    rounding: float = 0.0
    """Scores that differ by less than this share are a tie."""

    def best(self, alphas: Floats) -> tuple[Any, Any]:
        """The first alpha with the best score, and that score; or one of each per target."""
        best_score = np.fmax.reduce(self.scores, axis=0)
        if np.isnan(best_score).any():
            warnings.warn(
                "no alpha has a score, so the first is used. Every fold needs some weight, R^2 needs folds of two "
                "rows or more, and leave-one-out needs an alpha large enough that no row is fitted exactly",
                stacklevel=4,
            )
        is_best = np.isclose(self.scores, best_score, rtol=self.rounding, atol=0)
        best_alpha = alphas[is_best.argmax(axis=0)]
        return best_alpha.item() if best_alpha.size == 1 else best_alpha, best_score


def search_folds(estimator: Any, rows: CheckedRows, alphas: Floats, learn: Callable[[CheckedRows], Any]) -> AlphaScores:
    """What `GridSearchCV` finds. `learn` streams a training set into a new estimator, which then serves every alpha."""
    scores = []
    for train, test in check_cv(estimator.cv, rows.y, classifier=is_classifier(estimator)).split(rows.X, rows.y):
        if rows.weights is not None and not (rows.weights[train].any() and rows.weights[test].any()):
            scores.append([np.nan] * len(alphas))
            continue
        ridge, held_out = learn(rows.select(train)), rows.select(test)
        scorer, weighing = check_scoring(ridge, estimator.scoring), _weighing(held_out)
        scores.append([scorer(ridge.set_params(alpha=alpha), held_out.X, held_out.y, **weighing) for alpha in alphas])
    return AlphaScores(np.mean(scores, axis=0))


def search_leaving_one_out(estimator: Any, stream: StreamingRidge, rows: CheckedRows, alphas: Floats) -> AlphaScores:
    """Without a scorer, a row's result is its weighted squared error. With one, it is the row's prediction."""
    left_out = LeaveOneOut(stream, rows.X, rows.targets, rows.weights, alphas)
    per_target = estimator.alpha_per_target and rows.targets.ndim == 2
    if estimator.scoring is None and not estimator.store_cv_results:
        mean_errors = left_out.mean_squared_errors()
        return AlphaScores(-mean_errors if per_target else -mean_errors.mean(axis=1), rounding=_ROUNDING_OF_SCORE)

    scorer = None if estimator.scoring is None else check_scoring(estimator, estimator.scoring)
    cv_results = np.full((*rows.targets.shape, len(alphas)), np.nan) if estimator.store_cv_results else None
    scores = np.full((len(alphas), *(rows.targets.shape[1:] if per_target else ())), np.nan)
    for position, errors in left_out.errors_by_alpha():
        if scorer is None:
            results = errors**2 if rows.weights is None else errors**2 * rows.weights[:, None]
            scores[position] = -results.mean(axis=0 if per_target else None)
        else:
            results = rows.targets - errors.reshape(rows.targets.shape)
            pairs = zip(results.T, rows.targets.T, strict=True) if per_target else [(results, rows.targets)]
            found = [_score(scorer, predicted, actual, rows) for predicted, actual in pairs]
            scores[position] = found if per_target else found[0]
        if cv_results is not None:
            cv_results[..., position] = results.reshape(rows.targets.shape)
    return AlphaScores(scores, cv_results, _ROUNDING_OF_SCORE)


class _Predicted(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A scorer wants an estimator and its X. This one's X is predictions that are already made."""

    def predict(self, predictions: Floats) -> Floats:
        return predictions


def _score(scorer: Any, predicted: Floats, actual: Floats, rows: CheckedRows) -> Any:
    return np.nan if np.isnan(predicted).any() else scorer(_Predicted(), predicted, actual, **_weighing(rows))


def _weighing(rows: CheckedRows) -> dict[str, Floats]:
    return {} if rows.weights is None else {"sample_weight": rows.weights}
