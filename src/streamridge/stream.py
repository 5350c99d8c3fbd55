"""Ridge regression on a stream."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from streamridge.base import Learner
from streamridge.errors import InputError, NoDataError, SolverError
from streamridge.inputs.forms import one_row, read_features
from streamridge.kernels.columns import Floats
from streamridge.learning import admission
from streamridge.learning.admission import Receipt
from streamridge.learning.running_error import SUMS, RunningError
from streamridge.learning.state import State
from streamridge.memory import Decay, Window
from streamridge.model import RidgeModel, fit_parts
from streamridge.moments import Share
from streamridge.options import STRUCTURAL, Options
from streamridge.plugin import Solver
from streamridge.terms import Term
from streamridge.tuning import Tuning, tune

_ONE_ROW = Receipt(1)
_receipt_for = lru_cache(maxsize=1024)(Receipt)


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
        memory: None remembers every row; `Decay` and `Window` forget.
        folds: Keep this many folds apart, for exact cross-validation in `tune`.
        categorical: The columns to one-hot encode.
        terms: The features, as names and `streamridge.terms`, in place of all the columns of X.
        on_invalid: "raise" refuses a batch that has a bad row; "skip" learns its other rows.
        threads: The most threads to use; by default, all that the process may.
        track_error: Predict each batch before learning it, for `running_error`. This solves once per update.
    """

    _kind = "stream"

    def __init__(
        self,
        alpha: ArrayLike = 1.0,
        *,
        fit_intercept: bool = True,
        standardize: bool = False,
        penalty_factor: ArrayLike | Mapping[str, float] | None = None,
        solver: str | Solver = "auto",
        precision: Literal["auto", "double", "extended"] = "auto",
        memory: Decay | Window | None = None,
        folds: int | None = None,
        categorical: Sequence[str | int] = (),
        terms: Sequence[str | Term] = (),
        on_invalid: Literal["raise", "skip"] = "raise",
        threads: int | None = None,
        track_error: bool = False,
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
    ) -> Receipt:
        """Learn a batch, all or nothing, and keep no reference to it.

        Args:
            X: An array, a sparse matrix, a frame, a dict of columns or a list of dicts.
            y: One value per row, or one row of targets in any of the forms of X.
            weights: Each row's weight.
            time: Each row's event time, as epoch seconds or a datetime, for a memory measured in time.
            source: With `offsets`, one per row: rows below this source's position are passed over.
            fold: Each row's fold label, an integer taken modulo `folds`. By default it is the row's number.
        """
        state = self._state
        plain = weights is None and time is None and source is None and offsets is None and fold is None
        if plain and type(X) is np.ndarray and type(y) is np.ndarray:
            with state.lock:
                if (stage := state.open_stage) is not None:
                    solved, state.solved = state.solved, None
                    if taken := stage.take_arrays(X, y):
                        if stage.count >= stage.limit:
                            state.atomically(state.flush)
                        return _receipt_for(taken)
                    state.solved = solved
                    if taken := admission.learn_arrays(state, X, y):
                        return _receipt_for(taken)
        if not state.options.track_error:
            return admission.update(state, X, y, source, offsets, None, weights=weights, time=time, fold=fold)
        with state.lock:
            scorer = None
            with suppress(NoDataError, SolverError):
                scorer = self.solve()._predict
            return admission.update(state, X, y, source, offsets, scorer, weights=weights, time=time, fold=fold)

    def update_one(
        self,
        x: Any,
        y: Any,
        *,
        weight: float | None = None,
        time: Any = None,
        source: str | None = None,
        offset: int | None = None,
        fold: int | None = None,
    ) -> Receipt:
        """Learn one row: a dict or a 1-D array, with its target or targets. Otherwise like `update`."""
        if weight is None and time is None and source is None and offset is None and fold is None:
            state = self._state
            with state.lock:
                if (stage := state.open_stage) is not None:
                    state.solved = None
                    if stage.take_row(x, y):
                        if stage.count >= stage.limit:
                            state.atomically(state.flush)
                        return _ONE_ROW
        offsets = None if offset is None else [offset]
        X, Y = one_row(x, "x"), one_row(y, "y")
        return self.update(X, Y, weights=weight, time=time, source=source, offsets=offsets, fold=fold)

    def solve(self, alpha: ArrayLike | None = None, solver: str | Solver | None = None) -> RidgeModel:
        """The fit of all the rows remembered. `alpha` and `solver` override the model's own for this call alone."""
        state = self._state
        with state.lock:
            usual = alpha is None and solver is None
            if usual and state.solved is not None:
                model: RidgeModel = state.solved
                return model
            options = state.options
            if not usual:
                overrides: dict[str, Any] = {"alpha": alpha, "solver": solver}
                options = replace(options, **{name: value for name, value in overrides.items() if value is not None})
            shares = self._shares()
            model = RidgeModel(
                state.schema, options, fit_parts(shares, state.schema, state.objective, options, state.last_coef)
            )
            state.last_coef = model._coef
            if usual:
                state.solved = model
            return model

    def tune(self, alphas: ArrayLike | None = None, per_target: bool = False) -> Tuning:
        """Find the alpha that should predict best: by cross-validation on the `folds`, or its generalised form.

        The model's own alpha stays as it is; `configure(alpha=tuning.best_alpha)` adopts the choice.

        Args:
            alphas: The candidates. By default, a logarithmic grid that suits the features' scales.
            per_target: Choose an alpha for each target, rather than the one with the least mean error over them all.
        """
        state = self._state
        with state.lock:
            snapshot = self._shares(), state.schema, state.objective, state.options
        return tune(*snapshot, alphas, per_target)

    def _shares(self) -> list[Share]:
        state = self._state
        if not state.has_columns:
            raise NoDataError("no data: no rows have been learned yet; call update first")
        if state.stage.count:
            state.atomically(state.flush)
        return state.summary.shares(0)

    def predict(self, X: Any) -> Floats:
        """`solve().predict(X)`, which solves again only if something changed."""
        model: RidgeModel | None = self._state.solved
        if model is None and not self._state.has_columns and read_features(X).length == 0:
            return np.empty(0)
        return (model or self.solve()).predict(X)

    def predict_one(self, x: Any) -> Any:
        """`solve().predict_one(x)`, which solves again only if something changed."""
        return (self._state.solved or self.solve()).predict_one(x)

    def configure(self, **changes: Any) -> Self:
        """Change options mid-stream: any but `memory`, `folds`, `categorical` and `terms`. Returns self."""
        allowed = [option.name for option in fields(Options) if option.name not in STRUCTURAL]
        if refused := [name for name in changes if name not in allowed]:
            raise InputError(f"{refused[0]} cannot be configured; expected any of {', '.join(allowed)}")
        state = self._state
        state.atomically(lambda: state.configure(replace(state.options, **changes)))
        return self

    def add_columns(self, names: Iterable[str | Term]) -> None:
        """Add columns that were zero so far, or `Filled` terms that were missing. Those it has are passed over."""
        state = self._state
        if not state.has_columns:
            raise NoDataError("no data: the first batch sets the columns, so put them in that")
        new = [names] if isinstance(names, str | Term) else list(names)
        state.atomically(lambda: state.reshape(state.schema.with_columns(new)))

    @property
    def running_error(self) -> RunningError:
        """The test-then-train error of every row that came after the first update. It needs `track_error=True`."""
        state = self._state
        with state.lock:
            if not state.options.track_error:
                raise InputError("the running error is not tracked; create the model with track_error=True")
            k, flat = (state.schema.k, state.schema.flat) if state.has_columns else (1, True)
            return RunningError.of(np.zeros((SUMS, k)) if state.error_sums is None else state.error_sums, flat)

    def __repr__(self) -> str:
        return f"<StreamingRidge: alpha={self.options.alpha}, {len(self.features)} features, {self.n_rows:,} rows>"
