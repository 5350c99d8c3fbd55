"""Ridge regression on a stream."""

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from datetime import timedelta
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from streamridge.analysis.inference.intervals import Interval
from streamridge.analysis.tuning import L1s, Tuning, tune
from streamridge.errors import ClockError, NoDataError, SolverError
from streamridge.formats.provenance import Provenance
from streamridge.inputs.forms import read_features
from streamridge.kernels.columns import Floats
from streamridge.learning.learner import Learner
from streamridge.learning.receipt import Receipt
from streamridge.learning.updating import update
from streamridge.memory import Decay, Window
from streamridge.model import RidgeModel
from streamridge.options import Options, checked_alpha
from streamridge.plugin import Solver
from streamridge.predicting.predictor import Predictor
from streamridge.solving.requests import Errors, fit_stream, is_clustered
from streamridge.solving.selection import select
from streamridge.store.state import ONLY_KEY, State
from streamridge.terms import Term

_NO_L1 = 0.0


class StreamingRidge(Learner):
    """Exact ridge regression in one pass, in memory that does not grow with the rows.

    For each target it minimises sum(weight * error**2) + alpha * sum(penalty_factor * coef**2).

    >>> ridge = StreamingRidge(alpha=0)
    >>> ridge.update([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0]).learned
    3
    >>> ridge.predict_one([10.0])
    21.0

    Args:
        alpha: The penalty, or one per target. It is not scaled by the number of rows.
        fit_intercept: Whether to fit an intercept, which is never penalised.
        standardize: Penalise as if each feature had a population SD of 1. Coefficients keep their own units.
        penalty_factor: A multiple of alpha for each column, in order or by name. Zero leaves one unpenalised.
        solver: "auto", the name of a solver plugin, or an instance of one.
        precision: "auto" pays for "extended" sums only where "double" would lose too many digits.
            "single" sums batches of float32 rows in float32: up to twice as fast, with about five digits.
        memory: None remembers every row; `Decay` and `Window` forget.
        folds: Keep this many folds apart, for exact cross-validation in `tune`.
        categorical: The columns to one-hot encode.
        terms: The features, as names and `streamridge.terms`, in place of all the columns of X.
        on_invalid: "raise" refuses a batch that has a bad row; "skip" learns its other rows.
        threads: The most threads to use; by default, all that the process may.
        track_error: Predict each batch before learning it, for `running_error`. This solves once per update.
        time_unit: The unit since the epoch of times that are given as numbers: "s", "ms", "us" or "ns".
        max_skew: How far a time may be ahead of both the wall clock and the stream's. By default, a day at most.
        robust: Weigh each row by how far the fit so far misses it. The result then depends on the rows' order.
    """

    _kind = "stream"
    _model: Callable[[], RidgeModel | None] = staticmethod(lambda: None)
    """Gives the fit of `_model_version` of the state, for as long as anyone else holds it."""
    _model_version = -1

    def __init__(
        self,
        alpha: ArrayLike = 1.0,
        *,
        fit_intercept: bool = True,
        standardize: bool = False,
        penalty_factor: ArrayLike | Mapping[str, float] | None = None,
        solver: str | Solver = "auto",
        precision: Literal["auto", "single", "double", "extended"] = "auto",
        memory: Decay | Window | None = None,
        folds: int | None = None,
        categorical: Sequence[str | int] = (),
        terms: Sequence[str | Term] = (),
        on_invalid: Literal["raise", "skip"] = "raise",
        threads: int | None = None,
        track_error: bool = False,
        time_unit: Literal["s", "ms", "us", "ns"] = "s",
        max_skew: timedelta | None = None,
        robust: bool = False,
    ) -> None:
        given = locals()
        self._state = State(Options(**{option.name: given[option.name] for option in fields(Options)}))

    def update(
        self,
        X: Any,
        y: Any,
        *,
        weights: Any = None,
        time: Any = None,
        source: str | None = None,
        offsets: Any = None,
        fold: Any = None,
        judge: Self | None = None,
    ) -> Receipt:
        """Learn a batch, all or nothing, and keep no reference to it.

        Args:
            X: An array, a sparse matrix, a frame, a dict of columns or a list of dicts.
            y: One value per row, or one row of targets in any of the forms of X.
            weights: Each row's weight.
            time: Each row's event time, as a datetime or since the epoch, for a memory measured in time.
            source: With `offsets`, one per row: rows at offsets that were seen are passed over.
            fold: Each row's label, such as its user or day. Equal labels share a fold. By default it is its number.
            judge: Under `robust` or `track_error`, another model whose predictions stand in for this one's.
        """
        return update(self, judge, (False, X, y, None, weights, time, source, offsets, fold))

    def update_one(
        self,
        x: Any,
        y: Any,
        *,
        weight: float | None = None,
        time: Any = None,
        source: str | None = None,
        offset: int | None = None,
        fold: Any = None,
        judge: Self | None = None,
    ) -> Receipt:
        """Learn one row: a dict or a 1-D array, with its target or targets. Otherwise like `update`."""
        return update(self, judge, (True, x, y, None, weight, time, source, offset, fold))

    def _expect(self, one_row: bool, X: Any, keys: None) -> Floats | None:
        try:
            predictor = self._fresh_predictor()
        except (ClockError, NoDataError, SolverError):
            return None
        return (
            np.array(predictor.one(X, ONLY_KEY, True), ndmin=2) if one_row else predictor.by_target(X, ONLY_KEY, True)
        )

    def solve(
        self,
        alpha: ArrayLike | None = None,
        solver: str | Solver | None = None,
        *,
        features: Iterable[str | int | Term] | None = None,
        l1: ArrayLike = _NO_L1,
        errors: Errors = "classical",
    ) -> RidgeModel:
        """The fit of all the rows remembered. `alpha` and `solver` override the model's own for this call alone.

        Args:
            features: Fit only these: columns by name or position, terms, or single levels such as "region=north".
            l1: Add l1 * sum(penalty_factor * abs(coef)) to what is minimised. It may have one value per target.
            errors: "cluster" gives standard errors that assume only that the `folds` are independent.
        """
        whole = self._whole()
        with whole._state.lock:
            if features is None and l1 is _NO_L1 and errors == "classical":
                model = whole._solved(alpha, solver)
            else:
                model = whole._solved_specially(alpha, solver, features, l1, is_clustered(errors))
            stamped = model._with_provenance(Provenance.of(whole._state))
            if whole._model() is model:
                whole._model = weakref.ref(stamped)
            return stamped

    def _solved_specially(
        self, alpha: ArrayLike | None, solver: str | Solver | None, features: Any, l1: ArrayLike, clustered: bool
    ) -> RidgeModel:
        sheet = self._flushed_sheet(alpha, solver)
        schema, options, cohorts = sheet.schema, sheet.options, self._state.store.cohorts(0, by_fold=clustered)
        if features is not None:
            chosen = select(features, schema, options)
            schema, options, cohorts = chosen.schema, chosen.options, list(map(chosen.of_cohort, cohorts))
            return RidgeModel(schema, options, fit_stream(cohorts, schema, options, l1, clustered, None))
        fits = fit_stream(cohorts, schema, options, l1, clustered, sheet.warm_start.coef(schema))
        sheet.warm_start.keep(fits)
        return RidgeModel(schema, options, fits)

    def _solved(self, alpha: ArrayLike | None = None, solver: str | Solver | None = None) -> RidgeModel:
        usual, version = alpha is None and solver is None, self._state.ledger.version(0)
        if usual and self._model_version == version and (latest := self._model()) is not None:
            return latest
        sheet = self._flushed_sheet(alpha, solver)
        model = RidgeModel(sheet.schema, sheet.options, sheet.fit(ONLY_KEY))
        if usual:
            self._model, self._model_version = weakref.ref(model), version
        return model

    def _fresh_predictor(self) -> Predictor:
        """Under the lock."""
        if (ready := self._ready_for(0)) is None:
            raise self._own_sheet().why_unsolved(0)
        return ready[0]

    def predict(self, X: Any) -> Any:
        """`solve().predict(X)`, which solves again only if something changed."""
        if not self._state.has_columns and read_features(X).length == 0:
            return np.empty(0)
        whole = self._whole()
        with whole._state.lock:
            return whole._fresh_predictor().many(X, ONLY_KEY, whole._state.options.on_invalid == "skip")

    def predict_one(self, x: Any, *, return_sd: bool = False) -> Any:
        """`solve().predict_one(x)`, which solves again only if something changed.

        With `return_sd`, it is a pair of that and its `predict_sd`.
        """
        whole = self._whole()
        state = whole._state
        with state.lock:
            prediction = whole._fresh_predictor().one(x, ONLY_KEY, state.options.on_invalid == "skip")
            if not return_sd:
                return prediction
            deviation = whole._kept_sd(x, 0)
            return whole._solved().predict_one(x, return_sd=True) if deviation is None else (prediction, deviation)

    def predict_sd(self, X: Any) -> Any:
        """`solve().predict_sd(X)`: how uncertain each prediction is as the mean of such rows."""
        return self.solve().predict_sd(X)

    def predict_interval(self, X: Any, level: float = 0.95, *, weights: Any = None) -> Interval:
        """`solve().predict_interval(...)`: bounds that should hold each row's actual value."""
        return self.solve().predict_interval(X, level, weights=weights)

    def tune(self, alphas: ArrayLike | None = None, per_target: bool = False, *, l1s: L1s = None) -> Tuning:
        """Find the alpha that should predict best: by cross-validation on the `folds`, or its generalised form.

        The model's own alpha stays as it is; `configure(alpha=tuning.best_alpha)` adopts the choice.

        Args:
            alphas: The candidates. By default, a logarithmic grid that suits the features' scales.
            per_target: Choose an alpha for each target, rather than the one with the least mean error over them all.
            l1s: Candidates for l1, each tried with every alpha, or "auto" for a path of 100. It needs `folds`.
        """
        whole = self._whole()
        with whole._state.lock:
            sheet, provenance = whole._flushed_sheet(), Provenance.of(whole._state)
            schema, cohorts = sheet.schema, whole._state.store.cohorts(0, by_fold=True)

        def solve(alpha: ArrayLike, l1: ArrayLike = _NO_L1) -> RidgeModel:
            options = replace(sheet.options, alpha=checked_alpha(alpha))
            fits = fit_stream(cohorts, schema, options, l1, False, None)
            return RidgeModel(schema, options, fits)._with_provenance(provenance)

        return tune(cohorts, schema, sheet.options, alphas, per_target, solve, l1s)

    def __repr__(self) -> str:
        return f"<StreamingRidge: alpha={self.options.alpha}, {len(self.features)} features, {self.n_rows:,} rows>"
