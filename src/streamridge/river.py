"""Exact ridge regression as a river estimator."""

from collections.abc import Callable, Collection, Hashable, Mapping
from copy import deepcopy
from functools import cached_property
from itertools import zip_longest
from operator import attrgetter
from typing import Any, Literal

import numpy as np
from river import base
from river.utils.dataframe import into_frame, to_native_series

from streamridge import Decay, InputError, NoDataError, Receipt, RidgeModel, StreamingRidge, Window
from streamridge.plugin import Solver

__all__ = ["RidgeRegressor"]

_PARAMETERS = ("alpha", "fit_intercept", "standardize", "solver", "precision", "on_invalid", "memory", "robust")
_read_parameters = attrgetter(*_PARAMETERS)

_NO_FEATURE = Ellipsis
"""The key of a column of zeros, for a stream whose first row is empty: a model needs at least one column."""

_Columns = dict[Hashable, str]
"""The stream's name for each key. river's keys need not be text, and 1 is not "1"."""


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

    robust = False  # for one that was pickled without it, whose `_applied` is shorter too

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        standardize: bool = False,
        solver: str | Solver = "auto",
        precision: Literal["auto", "single", "double", "extended"] = "auto",
        memory: Decay | Window | None = None,
        on_invalid: Literal["raise", "skip"] = "raise",
        robust: bool = False,
    ) -> None:
        self.alpha, self.fit_intercept, self.standardize, self.robust = alpha, fit_intercept, standardize, robust
        self.solver, self.precision, self.memory, self.on_invalid = solver, precision, memory, on_invalid
        self._applied = _read_parameters(self)
        self._stream = StreamingRidge(**dict(zip(_PARAMETERS, self._applied, strict=True)))
        self._columns: _Columns = {}

    @property
    def _mutable_attributes(self) -> set[str]:
        return set(_PARAMETERS) - {"memory"}

    @property
    def stream(self) -> StreamingRidge:
        """The model underneath, under the current parameters: for `tune`, `solve().summary()` or `n_refused`."""
        parameters = _read_parameters(self)
        if parameters != self._applied:
            pairs = zip_longest(_PARAMETERS, parameters, self._applied)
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
        record = self._known_record(x)
        if record:
            self.stream.update_one(record, y, weight=w, time=t)
        else:
            self._learn_new_keys(
                x.keys(), lambda stream, columns: stream.update_one(_record(x, columns), y, weight=w, time=t), t
            )

    def learn_many(self, X: Any, y: Any, w: Any = None, t: Any = None) -> None:
        """Learn a frame of rows, all or nothing. The result is that of `learn_one` on each."""
        if np.ndim(y) != 1:
            raise InputError(f"y has shape {np.shape(y)}; expected a series. For several targets, use StreamingRidge")
        frame = into_frame(X)

        def update(stream: StreamingRidge, columns: _Columns) -> Receipt:
            return stream.update(_table(frame, columns), y, weights=w, time=t)

        if self._columns and self._columns.keys() >= set(frame.columns):
            update(self.stream, self._columns)
        else:
            self._learn_new_keys(frame.columns, update, t)

    def predict_one(self, x: dict[Hashable, Any]) -> Any:
        """The prediction, or 0.0 before any row has been learned. Keys that were never learned have no effect."""
        try:
            return self.stream.predict_one(self._known_record(x) or _record(x, self._columns))
        except NoDataError:
            return 0.0

    def predict_many(self, X: Any) -> Any:
        """The predictions, as a series of the frame's library and with its index."""
        frame, model = into_frame(X), self._model()
        predictions = np.zeros(len(frame)) if model is None else model.predict(_table(frame, self._columns))
        return to_native_series(predictions, name=None if model is None else model.targets[0], like=frame)

    def _model(self) -> RidgeModel | None:
        try:
            return self.stream.solve()
        except NoDataError:
            return None

    @cached_property
    def _zeros(self) -> dict[Any, float]:
        """A row of zeros, with the keys that are their own column's name."""
        return {name: 0.0 for key, name in self._columns.items() if key == name}

    def _known_record(self, x: Mapping[Any, Any]) -> dict[str, Any] | None:
        """The row as the stream takes it, or None if it has a new key."""
        zeros, columns = self._zeros, self._columns
        record = {**zeros, **x}
        if len(record) == len(zeros) == len(columns):  # the usual case, without a loop in Python
            return record
        return _record(x, columns) if x.keys() <= columns.keys() else None

    def _learn_new_keys(
        self, keys: Collection[Hashable], update: Callable[[StreamingRidge, _Columns], Receipt], t: Any
    ) -> None:
        """A stream cannot give a column back, so rows must pass a rehearsal before their new keys get one."""
        stream, keys = self.stream, keys or [_NO_FEATURE]
        columns = _with_keys(self._columns if stream.columns else {}, keys)
        if not stream.columns:
            stand_in, rehearsed = stream.blank(), columns
        elif t is None:
            stand_in, rehearsed = stream.blank(), {key: columns[key] for key in keys}
            stand_in.update_one(_record({}, rehearsed), 0.0)  # a first row is judged more strictly than later ones
        else:  # only the stream itself knows which times it accepts
            stand_in, rehearsed = deepcopy(stream), columns
            stand_in.add_columns(columns.values())

        receipt = update(stand_in, rehearsed)
        if receipt.refused and not receipt.learned:
            self._count_as_refused(len(receipt.refused), t)
            return
        if stream.columns:
            stream.add_columns(columns.values())
        try:
            update(stream, columns)
        finally:  # after an interrupt too, the keys are those of the stream
            self._adopt(columns if stream.columns else {})

    def _count_as_refused(self, n_rows: int, t: Any) -> None:
        """Have the stream skip as many rows, without seeing their keys."""
        columns = self._columns or _with_keys({}, [_NO_FEATURE])
        invalid = np.full(n_rows, np.nan)
        self._stream.update(dict.fromkeys(columns.values(), invalid), np.zeros(n_rows), time=t)
        self._adopt(columns)

    def _adopt(self, columns: _Columns) -> None:
        self._columns = columns
        vars(self).pop("_zeros", None)


def _with_keys(columns: _Columns, keys: Collection[Hashable]) -> _Columns:
    """A copy in which each new key has a name of its own."""
    columns, taken = dict(columns), set(columns.values())
    for key in keys:
        if key not in columns:
            name = str(key)
            while name in taken:
                name += "'"
            columns[key] = name
            taken.add(name)
    return columns


def _record(x: Mapping[Hashable, Any], columns: _Columns) -> dict[str, Any]:
    return {name: x.get(key, 0.0) for key, name in columns.items()}


def _table(frame: Any, columns: _Columns) -> dict[str, Any]:
    present, zeros = set(frame.columns), np.zeros(len(frame))
    return {name: frame.get_column(key).to_native() if key in present else zeros for key, name in columns.items()}
