"""Classification by ridge regression on targets of -1 and 1."""

from copy import copy
from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils import column_or_1d, compute_class_weight, compute_sample_weight
from sklearn.utils.multiclass import unique_labels

from streamridge import InputError
from streamridge.plugin import Floats, Solver
from streamridge.sklearn.base import FixedAlphaEstimator


class RidgeClassifier(FixedAlphaEstimator, linear_model.RidgeClassifier):  # type: ignore[misc]
    """`sklearn.linear_model.RidgeClassifier`, fitted in one pass. `solver` may also be any streamridge solver.

    >>> classifier = RidgeClassifier().partial_fit([[0.0], [1.0]], ["low", "low"], classes=["low", "high"])
    >>> classifier.partial_fit([[5.0]], ["high"]).predict([[0.5], [6.0]]).tolist()
    ['low', 'high']
    """

    _parameter_constraints = linear_model.RidgeClassifier._parameter_constraints | {"solver": [str, Solver]}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Forget any earlier rows and fit these."""
        with self._fitting(partial=False):
            X, y, weights = self._read_labelled(X, y, sample_weight)
            self._start(y)
            self._learn_labelled(X, y, weights)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add rows. The result is that of `fit` on all the rows so far, solved when it is first needed.

        The first call needs `classes`, every label that will ever come, unless y is a multilabel indicator matrix.
        """
        with self._fitting(partial=True):
            if self.class_weight == "balanced":
                raise InputError(
                    "class_weight='balanced' needs the class counts of all the rows, which partial_fit cannot know; "
                    "pass a dict of weights, such as sklearn.utils.compute_class_weight gives for a sample"
                )
            X, y, weights = self._read_labelled(X, y, sample_weight)
            if not self._has_stream():
                if classes is None and y.ndim == 1:
                    raise InputError("classes must be passed on the first call to partial_fit; list every label")
                self._start(y if y.ndim == 2 else classes)
            self._check_labels(y, classes)
            self._learn_labelled(X, y, weights)
        return self

    def _read_labelled(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Floats | None]:
        X, y, weights = self._read(X, y, sample_weight)
        return X, column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y, weights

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
        return super()._stream_settings()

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

    def _learn_labelled(self, X: Any, y: Any, weights: Floats | None) -> None:
        if self.class_weight:
            weights = self._class_weights(y) * (1.0 if weights is None else weights)
        self._learn(X, self._label_binarizer.transform(y), weights)

    def _class_weights(self, y: Any) -> Any:
        """One per row. A batch may lack some classes, so the weights are worked out for all of them."""
        if y.ndim == 2:
            return compute_sample_weight(self.class_weight, y)
        return compute_class_weight(self.class_weight, classes=self.classes_, y=y)[np.searchsorted(self.classes_, y)]
