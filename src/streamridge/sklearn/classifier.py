"""Classification by ridge regression on targets of -1 and 1."""

from copy import copy
from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils import column_or_1d, compute_class_weight, compute_sample_weight
from sklearn.utils.multiclass import unique_labels

from streamridge import InputError
from streamridge.plugin import Solver
from streamridge.sklearn.base import CheckedRows, FixedAlphaEstimator, StreamingEstimator
from streamridge.sklearn.cross_validated import CrossValidatedEstimator


class LabelledEstimator(StreamingEstimator):
    """Turns labels into targets, and class weights into the rows' weights."""

    def _read(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> CheckedRows:
        if self._mid_stream and self.class_weight == "balanced":
            raise InputError(
                "class_weight='balanced' needs the class counts of all the rows, which partial_fit cannot know; "
                "pass a dict of weights, such as sklearn.utils.compute_class_weight gives for a sample"
            )
        rows = super()._read(X, y, sample_weight)
        y = column_or_1d(rows.y, warn=True) if rows.y.shape[1:] == (1,) else rows.y
        if not self._has_stream():
            may_lack_classes = self._mid_stream and y.ndim == 1
            if may_lack_classes and classes is None:
                raise InputError("classes must be passed on the first call to partial_fit; list every label")
            self._start(classes if may_lack_classes else y)
        if self._mid_stream:
            self._check_labels(y, classes)
        weights = rows.weights
        if self.class_weight:
            weights = self._class_weights(y) * (1.0 if weights is None else weights)
        return CheckedRows(rows.X, y, self._label_binarizer.transform(y), weights)

    def _start(self, labels: Any) -> None:
        self._label_binarizer = LabelBinarizer(neg_label=-1).fit(labels)  # scikit-learn's predict reads this name
        self.classes_ = self._label_binarizer.classes_
        self._learned_class_weight = copy(self.class_weight)

    def _stream_settings(self) -> dict[str, Any]:
        if self.class_weight != self._learned_class_weight:
            raise InputError(
                f"class_weight is {self.class_weight!r}, but the rows so far were learned with "
                f"{self._learned_class_weight!r}; set it back, or start again with a clone"
            )
        return super()._stream_settings()  # type: ignore[safe-super]  # the next base supplies it

    def _check_labels(self, y: Any, classes: Any) -> None:
        """Rows already learned cannot be given other targets."""
        known = self.classes_.tolist()
        if classes is not None and (given := unique_labels(classes).tolist()) != known:
            raise InputError(f"classes is {given}; expected {known}, as when the first rows were learned")
        if (y.ndim == 2) != self._label_binarizer.y_type_.startswith("multilabel"):
            raise InputError(f"y has shape {y.shape}; expected labels in every batch, or indicator matrices in all")
        if y.ndim == 1 and (unknown := set(np.unique(y).tolist()).difference(known)):
            raise InputError(
                f"y has the label {min(unknown)!r}; expected one of {known}. List every label in the first classes="
            )

    def _class_weights(self, y: Any) -> Any:
        """One per row. A batch may lack some classes, so the weights are worked out for all of them."""
        if y.ndim == 2:
            return compute_sample_weight(self.class_weight, y)
        return compute_class_weight(self.class_weight, classes=self.classes_, y=y)[np.searchsorted(self.classes_, y)]


class RidgeClassifier(LabelledEstimator, FixedAlphaEstimator, linear_model.RidgeClassifier):  # type: ignore[misc]
    """`sklearn.linear_model.RidgeClassifier`, fitted in one pass. `solver` may also be any streamridge solver.

    >>> classifier = RidgeClassifier().partial_fit([[0.0], [1.0]], ["low", "low"], classes=["low", "high"])
    >>> classifier.partial_fit([[5.0]], ["high"]).predict([[0.5], [6.0]]).tolist()
    ['low', 'high']
    """

    _parameter_constraints = linear_model.RidgeClassifier._parameter_constraints | {"solver": [str, Solver]}

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add rows. The result is that of `fit` on all the rows so far, solved when it is first needed.

        The first call needs `classes`, every label that will ever come, unless y is a multilabel indicator matrix.
        """
        with self._fitting(partial=True):
            self._learn(self._read(X, y, sample_weight, classes))
        return self


class RidgeClassifierCV(LabelledEstimator, CrossValidatedEstimator, linear_model.RidgeClassifierCV):  # type: ignore[misc]
    """`sklearn.linear_model.RidgeClassifierCV`: `fit` leaves one out exactly, and `partial_fit` chooses from a summary.

    >>> classifier = RidgeClassifierCV(alphas=[0.1, 1000]).fit([[0.0], [1.0], [5.0], [6.0]], ["a", "a", "b", "b"])
    >>> classifier.alpha_, classifier.predict([[0.5], [7.0]]).tolist()
    (0.1, ['a', 'b'])
    """

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, fold: Any = None) -> Self:
        """Add rows, with `classes` as for `RidgeClassifier` and `fold` as for `RidgeCV`.

        Alpha is chosen again from all the rows so far, by the targets' mean squared error, when it is first needed.
        """
        with self._fitting(partial=True):
            self._require_one_pass()
            self._learn(self._read(X, y, sample_weight, classes), fold)
        return self

    def _learn_training_set(self, rows: CheckedRows, alpha: float) -> RidgeClassifier:
        classifier = RidgeClassifier(alpha, fit_intercept=self.fit_intercept)
        return classifier.partial_fit(rows.X, rows.y, unique_labels(rows.y), rows.weights)
