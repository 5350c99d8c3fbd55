"""Exact ridge regression as a river estimator."""

from collections.abc import Collection, Hashable, Mapping
from operator import attrgetter
from typing import Any, Literal

import numpy as np
from river import base
from river.utils.dataframe import into_frame, to_native_series

from streamridge import Decay, InputError, NoDataError, RidgeModel, StreamingRidge, Window
from streamridge.plugin import Solver

__all__ = ["RidgeRegressor"]

_MUTABLE = ("alpha", "fit_intercept", "standardize", "solver", "precision", "on_invalid")
_PARAMETERS = (*_MUTABLE, "memory")
_read_parameters = attrgetter(*_PARAMETERS)

_NO_FEATURE = Ellipsis
"""The key of a column of zeros, for a stream whose first row is empty: a model needs at least one column."""


class RidgeRegressor(base.Regressor):
    """Ridge regression that always equals the batch fit of the rows so far.

    As everywhere in river, an absent key means zero and new keys may come at any time.
    The parameters are those of `StreamingRidge`.

    >>> model = RidgeRegressor(alpha=0)
    >>> for x, y in [({}, 1.0), ({"rain": 1}, 3.0), ({"wind": 2}, 0.0)]:
    ...     model.learn_one(x, y)
    >>> round(model.predict_one({"rain": 2, "wind": 2}), 9)
    4.0
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        standardize: bool = False,
        solver: str | Solver = "auto",
        precision: Literal["auto", "double", "extended"] = "auto",
        memory: Decay | Window | None = None,
        on_invalid: Literal["raise", "skip"] = "raise",
    ) -> None:
        self.alpha, self.fit_intercept, self.standardize = alpha, fit_intercept, standardize
        self.solver, self.precision, self.memory, self.on_invalid = solver, precision, memory, on_invalid
        self._applied = _read_parameters(self)
        self._stream = StreamingRidge(**dict(zip(_PARAMETERS, self._applied, strict=True)))
        self._columns: dict[Hashable, str] = {}
        """The stream's name for each key. river's keys need not be text, and 1 is not "1"."""

    @property
    def _mutable_attributes(self) -> set[str]:
        return set(_MUTABLE)

    @property
    def stream(self) -> StreamingRidge:
        """The model underneath, under the current parameters: for `tune`, `solve().summary()` or `n_refused`."""
        parameters = _read_parameters(self)
        if parameters != self._applied:
            pairs = zip(_PARAMETERS, parameters, self._applied, strict=True)
            self._stream.configure(**{name: new for name, new, old in pairs if new != old})
            self._applied = parameters
        return self._stream

    @property
    def weights(self) -> dict[Hashable, float]:
        """The coefficient of each key seen so far."""
        model = self._model()
        pairs = () if model is None else zip(self._columns, model.coef.tolist(), strict=True)
        return {key: weight for key, weight in pairs if key is not _NO_FEATURE}

    @property
    def intercept(self) -> float:
        model = self._model()
        return 0.0 if model is None else float(model.intercept)

    def learn_one(self, x: dict[Hashable, Any], y: Any, w: float | None = None, t: Any = None) -> None:
        """Learn one row, with weight `w`. `t` is its event time, for a memory measured in time."""
        if hasattr(y, "__len__") and not isinstance(y, str):
            raise InputError(f"y is a {type(y).__name__}; expected one number. For several targets, use StreamingRidge")
        self._admit(x.keys())
        self.stream.update_one(self._record(x), y, weight=w, time=t)

    def learn_many(self, X: Any, y: Any, w: Any = None, t: Any = None) -> None:
        """Learn a frame of rows, all or nothing. The result is that of `learn_one` on each."""
        if np.ndim(y) != 1:
            raise InputError(f"y has shape {np.shape(y)}; expected a series. For several targets, use StreamingRidge")
        frame = into_frame(X)
        self._admit(frame.columns)
        self.stream.update(self._table(frame), y, weights=w, time=t)

    def predict_one(self, x: dict[Hashable, Any]) -> Any:
        """The prediction, or 0.0 before any row has been learned. Keys that were never learned have no effect."""
        model = self._model()
        return 0.0 if model is None else model.predict_one(self._record(x))

    def predict_many(self, X: Any) -> Any:
        """The predictions, as a series of the frame's library and with its index."""
        frame, model = into_frame(X), self._model()
        predictions = np.zeros(len(frame)) if model is None else model.predict(self._table(frame))
        return to_native_series(predictions, name=None if model is None else model.targets[0], like=frame)

    def _model(self) -> RidgeModel | None:
        try:
            return self.stream.solve()
        except NoDataError:
            return None

    def _admit(self, keys: Collection[Hashable]) -> None:
        """Give each new key a column."""
        started = bool(self._stream.columns)
        if started and all(map(self._columns.__contains__, keys)):
            return
        columns = dict(self._columns) if started else {}
        taken = set(columns.values())
        for key in [key for key in keys or [_NO_FEATURE] if key not in columns]:
            name = str(key)
            while name in taken:
                name += "'"
            columns[key] = name
            taken.add(name)
        if started:
            self._stream.add_columns(columns.values())
        self._columns = columns

    def _record(self, x: Mapping[Hashable, Any]) -> dict[str, Any]:
        return {name: x.get(key, 0.0) for key, name in self._columns.items()}

    def _table(self, frame: Any) -> dict[str, Any]:
        present, zeros = set(frame.columns), np.zeros(len(frame))
        return {
            name: frame.get_column(key).to_native() if key in present else zeros for key, name in self._columns.items()
        }
