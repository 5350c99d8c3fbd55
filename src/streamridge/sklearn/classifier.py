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
from streamridge.sklearn.base import CheckedRows, FixedAlphaEstimator, StreamingEstimator
from streamridge.sklearn.cross_validated import CrossValidatedEstimator
from streamridge.sklearn.tensors import as_numpy, predicted_beside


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
            self._start(as_numpy(classes) if may_lack_classes else y)
        if self._mid_stream:
            if classes is not None:
                self._take_classes(unique_labels(as_numpy(classes)))
            self._check_labels(y)
        weights = rows.weights
        if self.class_weight:
            weights = self._class_weights(y) * (1.0 if weights is None else weights)
        return CheckedRows(rows.X, y, self._targets_of(y), weights)

    def _start(self, labels: Any) -> None:
        self._label_binarizer = LabelBinarizer(neg_label=-1).fit(labels)  # scikit-learn's predict reads this name
        self.classes_ = self._label_binarizer.classes_
        self._learned_class_weight = copy(self.class_weight)

    @property
    def _is_multilabel(self) -> bool:
        return bool(self._label_binarizer.y_type_.startswith("multilabel"))

    def decision_function(self, X: Any) -> Any:
        return predicted_beside(X, getattr(self, "coef_", None), super().decision_function)

    def _targets_of(self, y: Any) -> Any:
        return self._label_binarizer.transform(y)

    def _stream_settings(self) -> dict[str, Any]:
        if self.class_weight != self._learned_class_weight:
            raise InputError(
                f"class_weight is {self.class_weight!r}, but the rows so far were learned with "
                f"{self._learned_class_weight!r}; set it back, or start again with a clone"
            )
        return super()._stream_settings()  # type: ignore[safe-super]  # the next base supplies it

    def _take_classes(self, classes: Any) -> None:
        if (given := classes.tolist()) != (known := self.classes_.tolist()):
            raise InputError(f"classes is {given}; expected {known}, as when the first rows were learned")

    def _check_labels(self, y: Any) -> None:
        known = self.classes_.tolist()
        if (y.ndim == 2) != self._is_multilabel:
            raise InputError(f"y has shape {y.shape}; expected labels in every batch, or indicator matrices in all")
        if y.ndim == 1 and (unknown := set(np.unique(y).tolist()).difference(known)):
            raise InputError(f"y has the label {min(unknown)!r}; expected one of {known}. List it in classes=")

    def _class_weights(self, y: Any) -> Any:
        """One per row. A batch may lack some classes, so the weights are worked out for all of them."""
        if y.ndim == 2:
            return compute_sample_weight(self.class_weight, y)
        return compute_class_weight(self.class_weight, classes=self.classes_, y=y)[np.searchsorted(self.classes_, y)]


class RidgeClassifier(LabelledEstimator, FixedAlphaEstimator, linear_model.RidgeClassifier):  # type: ignore[misc]
    """`sklearn.linear_model.RidgeClassifier`, fitted in one pass. `solver` may also be any streamridge solver.

    `precision` is that of `StreamingRidge`.

    >>> classifier = RidgeClassifier().partial_fit([[0.0], [1.0]], ["low", "low"], classes=["low", "high"])
    >>> classifier.partial_fit([[5.0]], ["high"]).predict([[0.5], [6.0]]).tolist()
    ['low', 'high']
    """

    _parameter_constraints = linear_model.RidgeClassifier._parameter_constraints | FixedAlphaEstimator._OWN_CONSTRAINTS

    _stream_classes: list[Any] | None = None
    """The class of each of the stream's targets. None if those are scikit-learn's: for multilabel y, or from 0.2.0."""

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        class_weight: Any = None,
        solver: str | Solver = "auto",
        positive: bool = False,
        random_state: Any = None,
        precision: str = "auto",
    ) -> None:
        self._keep_parameters(locals())

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add rows. The result is that of `fit` on all the rows so far, solved when it is first needed.

        The first call needs `classes`, unless y is a multilabel indicator matrix. A later call may list more.
        """
        with self._fitting(X, partial=True):
            self._learn(self._read(X, y, sample_weight, classes))
        return self

    def _start(self, labels: Any) -> None:
        super()._start(labels)
        self._stream_classes = None if self._is_multilabel else self.classes_.tolist()

    def _take_classes(self, classes: Any) -> None:
        known = self.classes_.tolist()
        if self._is_multilabel or not set(known) < set(classes.tolist()):
            return super()._take_classes(classes)
        if self._stream_classes is None and len(known) <= 2:
            raise InputError("a classifier of two classes that 0.2.0 stored cannot take more; start again with a clone")
        new, old = [label for label in classes.tolist() if label not in known], self._stream_classes or known
        # A copy, since the batch may yet be refused. Its alpha must suit any number of targets.
        self._stream = copy(self._stream).configure(alpha=np.min(self._stream.options.alpha))
        self._stream.add_targets([f"y{number}" for number in range(len(old), len(classes))], past=-1)
        self._label_binarizer, self.classes_ = LabelBinarizer(neg_label=-1).fit(classes), classes
        self._stream_classes = old + new

    def _class_weights(self, y: Any) -> Any:
        """Mid-stream, `class_weight` may name classes that are yet to come, which scikit-learn would refuse."""
        if not self._mid_stream or y.ndim == 2:
            return super()._class_weights(y)
        by_class = np.array([self.class_weight.get(label, 1) for label in self.classes_.tolist()], np.float64)
        return by_class[np.searchsorted(self.classes_, y)]

    def _targets_of(self, y: Any) -> Any:
        """Even two classes have a target each, which they will need once there is a third."""
        if self._stream_classes is None:
            return super()._targets_of(y)
        places = np.searchsorted(self.classes_, self._stream_classes)
        return np.where(np.searchsorted(self.classes_, y)[:, None] == places, np.int8(1), np.int8(-1))

    def _stream_settings(self) -> dict[str, Any]:
        settings = super()._stream_settings()
        alpha = np.ravel(settings["alpha"])
        if self._stream_classes is None or len(alpha) == 1:
            return settings | {"alpha": alpha.item() if len(alpha) == 1 else alpha}
        if len(alpha) != len(self.classes_) or len(alpha) == 2:
            raise InputError(
                f"alpha has {len(alpha)} values for {len(self.classes_)} classes; expected one, "
                "or one for each class if there are over two"
            )
        return settings | {"alpha": alpha[np.searchsorted(self.classes_, self._stream_classes)]}

    def _by_output(self, by_target: Floats) -> Floats:
        """scikit-learn has one output for two classes, which is the second's; and for one, that of no class."""
        if self._stream_classes is None:
            return by_target
        by_class = by_target[np.argsort(np.searchsorted(self.classes_, self._stream_classes))]
        if len(by_class) == 1:
            return -by_class
        return by_class[1:] if len(by_class) == 2 else by_class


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
        with self._fitting(X, partial=True):
            self._require_one_pass()
            self._learn(self._read(X, y, sample_weight, classes), fold)
        return self

    def _learn_training_set(self, rows: CheckedRows, alpha: float) -> RidgeClassifier:
        classifier = RidgeClassifier(alpha, fit_intercept=self.fit_intercept)
        return classifier.partial_fit(rows.X, rows.y, unique_labels(rows.y), rows.weights)
