"""What the estimators share: a stream that learns their rows, and fitted attributes that are solved on demand."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, is_regressor
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.validation import validate_data

from streamridge import InputError, RidgeModel, StreamingRidge
from streamridge.inputs.declared import MOST_FEATURES
from streamridge.inputs.forms import read_features
from streamridge.inputs.schema import MOST_TARGETS
from streamridge.plugin import Floats, Solver
from streamridge.sklearn.tensors import as_numpy, empty_like_rows, moved_beside, predicted_beside, stand_in

# Every solver here is exact, so scikit-learn's names say only whether to start with the robust one.
# Its "cholesky" falls back on singular data, as our "auto" does.
_SKLEARN_SOLVERS = {"svd": "qr"} | dict.fromkeys(
    ["auto", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"], "auto"
)
# Rows of any other type, such as numbers written as text, are converted to the first.
_TYPES_READ_IN_PLACE = [np.float64, np.float32, np.bool_, *map(np.dtype, np.typecodes["AllInteger"])]


class CheckedRows(NamedTuple):
    """A batch that has been checked. Its arrays have no index, so they pair up by position."""

    X: Any
    y: Any
    targets: Any
    """What the regression fits: y itself, or a classifier's columns of -1 and 1."""
    weights: Floats | None

    def select(self, positions: Any) -> "CheckedRows":
        return CheckedRows._make(None if field is None else field[positions] for field in self)

    @property
    def too_wide_to_stream(self) -> bool:
        n_targets = 1 if self.targets.ndim == 1 else self.targets.shape[1]
        return bool(self.X.shape[1] > MOST_FEATURES or n_targets > MOST_TARGETS)


class StreamingEstimator(BaseEstimator, ABC):  # type: ignore[misc]
    """Goes before a scikit-learn estimator among the bases, which supplies the parameters and the predictions."""

    _SOLVED: ClassVar[tuple[str, ...]]
    """The attributes that `_solve` gives. `partial_fit` drops them, and reading any of them solves."""

    _stream: StreamingRidge
    _dtype: type[np.floating]
    _mid_stream: bool
    _like_rows: Any = None
    """Under array API dispatch, an empty array of the rows' library and device, where the attributes belong."""

    @abstractmethod
    def _stream_settings(self) -> dict[str, Any]:
        """The parameters, as arguments of `StreamingRidge`."""

    @abstractmethod
    def _solve(self) -> dict[str, Any]:
        """The fitted attributes, by name."""

    def __getattr__(self, name: str) -> Any:
        if name in self._SOLVED and self._has_stream():
            self._complete()
        return object.__getattribute__(self, name)

    def set_params(self, **params: Any) -> Self:
        """Set parameters. After `partial_fit` they apply at once, to all the rows so far."""
        super().set_params(**params)
        if params and vars(self).get("_mid_stream"):
            self._drop(*self._SOLVED)
        return self

    def predict(self, X: Any) -> Any:
        return predicted_beside(X, getattr(self, "coef_", None), super().predict)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        if self._like_rows is None:
            X, y, sample_weight = map(as_numpy, (X, y, sample_weight))
        return super().score(X, y, sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support, tags.input_tags.sparse = True, True
        return tags

    def _has_stream(self) -> bool:
        return "_stream" in vars(self)

    def _drop(self, *names: str) -> None:
        for name in names:
            self.__dict__.pop(name, None)

    @contextmanager
    def _fitting(self, X: Any, *, partial: bool) -> Iterator[None]:
        """Wraps the body of `fit` or `partial_fit`. If that raises, the estimator stays as it was."""
        before = vars(self).copy()
        try:
            self._validate_params()
            if partial and "n_features_in_" in before and not self._has_stream():
                raise InputError(
                    f"fit was given more than {MOST_FEATURES:,} features or {MOST_TARGETS:,} "
                    "targets, so it kept no summary for partial_fit to add to; call fit with all the rows"
                )
            self._drop(*self._SOLVED, "cv_results_")
            self._mid_stream = partial
            if not partial:
                self._drop("_stream")
            self._like_rows = empty_like_rows(X)
            with config_context(array_api_dispatch=False):  # all but the rows themselves is handled on the host
                yield
            if not partial:
                self._complete()
        except BaseException:
            self.__dict__ = before
            raise

    def _read(self, X: Any, y: Any, sample_weight: Any) -> CheckedRows:
        """The batch as arrays. The stream finds NaN in X for free, so that pass is left out."""
        first = not self._has_stream()
        checks = {
            "accept_sparse": "csr",
            "dtype": _TYPES_READ_IN_PLACE,
            "ensure_all_finite": False,
            "multi_output": True,
        }
        shown, sample_weight = stand_in(X), as_numpy(sample_weight)
        if isinstance(shown, np.ndarray) and shown.ndim > 2:
            read_features(shown)  # it refuses them, with advice on reshaping
        checked, y = validate_data(self, shown, as_numpy(y), reset=first, **checks)
        X = checked if shown is X else X
        if is_regressor(self) and y.dtype.kind in "OSU":
            y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        self._dtype = np.float32 if checked.dtype == np.float32 and (first or self._dtype is np.float32) else np.float64
        if sample_weight is None:
            return CheckedRows(X, y, y, None)
        n = X.shape[0]
        given = np.full(n, sample_weight) if np.isscalar(sample_weight) else sample_weight
        weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
        if weights.shape != (n,):
            raise InputError(f"sample_weight has shape {weights.shape}; expected one weight for each of the {n} rows")
        if not (self._mid_stream or weights.any()):
            raise InputError("every sample weight is zero; expected at least one that is positive")
        return CheckedRows(X, y, y, weights)

    def _configured_stream(self) -> StreamingRidge:
        """The stream, under the parameters as they are now."""
        settings = self._stream_settings()
        wanted = StreamingRidge(**settings)
        if not self._has_stream():
            self._stream = wanted
        elif wanted.options != self._stream.options:
            self._stream.configure(**{name: value for name, value in settings.items() if name != "folds"})
        return self._stream

    def _learn(self, rows: CheckedRows, fold: Any = None) -> None:
        try:
            self._configured_stream().update(rows.X, rows.targets, weights=rows.weights, fold=fold)
        except InputError as error:
            if not error.refused:
                raise
            # It raises in words that scikit-learn's users know.
            assert_all_finite(as_numpy(rows.X), estimator_name=type(self).__name__, input_name="X")
            row, reason = error.refused[0]
            raise InputError(f"row {row}: {reason}", error.refused) from None

    def _complete(self) -> None:
        """Add the solved attributes that are missing. One that the user has assigned stays."""
        self._validate_params()
        solved = self._solve() if self._has_stream() else {}
        for name, value in solved.items():
            self.__dict__.setdefault(name, value)
        if self._like_rows is not None:
            for name in vars(self).keys() & {*self._SOLVED, "cv_results_"}:
                setattr(self, name, moved_beside(getattr(self, name), self._like_rows, self._dtype))

    def _by_output(self, by_target: Floats) -> Floats:
        """From the stream's targets to scikit-learn's."""
        return by_target

    def _coefficients(self, model: RidgeModel) -> dict[str, Any]:
        """In scikit-learn's shapes and types."""
        coef = self._by_output(np.atleast_2d(model.coef)).astype(self._dtype)
        intercept = self._by_output(np.array(model.intercept, self._dtype))[()] if self.fit_intercept else 0.0
        return {"coef_": coef[0] if len(coef) == 1 else coef, "intercept_": intercept}


class FixedAlphaEstimator(StreamingEstimator):
    """An estimator with the parameters of `Ridge`."""

    _SOLVED = ("coef_", "intercept_", "n_iter_", "solver_")
    _OWN_CONSTRAINTS: ClassVar = {"solver": [str, Solver], "precision": [str]}
    precision: str = "auto"  # for one that was pickled without it

    def _keep_parameters(self, given: dict[str, Any]) -> None:
        """scikit-learn finds the parameters in the signature of `__init__`, so to add one is to list them all."""
        self.__dict__.update({name: value for name, value in given.items() if name != "self"})

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Forget any earlier rows and fit these."""
        with self._fitting(X, partial=False):
            rows = self._read(X, y, sample_weight)
            # scikit-learn's own fit is not robust, so then the stream is left to refuse the rows.
            if rows.too_wide_to_stream and not getattr(self, "robust", False):
                super().fit(*map(as_numpy, (X, y, sample_weight)))
            else:
                self._learn(rows)
        return self

    def _stream_settings(self) -> dict[str, Any]:
        solver = self.solver
        is_sklearns = isinstance(solver, str) and solver in _SKLEARN_SOLVERS
        if self.positive:
            if not is_sklearns and solver != "positive":
                raise InputError(f"solver={solver!r} was given with positive=True; expected solver='auto'")
            solver = "positive"
        elif is_sklearns:
            solver = _SKLEARN_SOLVERS[solver]
        alpha = as_numpy(self.alpha)
        return {"alpha": alpha, "fit_intercept": self.fit_intercept, "solver": solver, "precision": self.precision}

    def _solve(self) -> dict[str, Any]:
        model = self._configured_stream().solve()
        n_iter = np.full(len(self._by_output(np.atleast_2d(model.coef))), model.report.iterations or 1, np.int32)
        return self._coefficients(model) | {"n_iter_": n_iter, "solver_": model.report.solver}
