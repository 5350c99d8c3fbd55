"""One ridge model per key, learned from mixed batches."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from streamridge.base import Learner
from streamridge.errors import InputError, NoDataError
from streamridge.inputs.forms import read_features
from streamridge.inputs.indexes import check_row_order
from streamridge.inputs.keys import read_keys
from streamridge.inputs.labels import Label, as_label, as_labels
from streamridge.inputs.vectors import shown
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.predict import make_plan
from streamridge.learning import admission
from streamridge.learning.admission import Receipt
from streamridge.learning.keys import keep_keys, of_key
from streamridge.learning.state import State
from streamridge.model import RidgeModel, fit_parts
from streamridge.predicting import predict_table
from streamridge.stream import StreamingRidge


class _Plans:
    """The keys' prediction plans, and how each key stood when its plan was made."""

    def __init__(self, state: State) -> None:
        self.basis = (state.schema, state.keys)
        count, p, k = len(state.keys or ()) + 1, state.schema.p, state.schema.k
        self.plans = np.zeros((count, len(make_plan(np.zeros(p), np.zeros(k), np.zeros((k, p))))))
        self.made_at = np.full((count, 2), -1.0)
        self.has_data = np.zeros(count, bool)  # the last entry stands for unknown keys


class KeyedRidge(Learner):
    """An independent model for each key, all with the options of `template`, and with shared columns and positions.

    >>> keyed = KeyedRidge(StreamingRidge(alpha=0))
    >>> keyed.update([[0.0], [0.0], [1.0], [1.0]], [0.0, 5.0, 1.0, 3.0], keys=["a", "b", "a", "b"]).learned
    4
    >>> keyed.predict([[2.0], [2.0]], keys=["a", "b"])
    array([2., 1.])
    """

    _kind = "keyed"
    _plans: _Plans | None = None

    def __init__(self, template: StreamingRidge) -> None:
        if not isinstance(template, StreamingRidge) or template.n_rows or template.options.track_error:
            raise InputError(
                f"the template is {template!r}; expected a StreamingRidge with no rows and without track_error, "
                "such as ridge.blank()"
            )
        self._state = State(template.options, keyed=True)

    def update(
        self,
        X: Any,
        y: Any,
        *,
        keys: Any,
        weights: Any = None,
        time: Any = None,
        source: str | None = None,
        offsets: Any = None,
        fold: Any = None,
    ) -> Receipt:
        """Like `StreamingRidge.update`, with a key for each row: a string or an integer."""
        if keys is None:
            raise InputError("keys is None; expected a string or an integer for each row")
        return admission.update(
            self._state, X, y, source, offsets, None, keys=keys, weights=weights, time=time, fold=fold
        )

    def predict(self, X: Any, *, keys: Any) -> Floats:
        """Predict each row by its key's model, solving only the keys that changed.

        A key with no data raises `NoDataError`, or under `on_invalid="skip"` is predicted as NaN.
        """
        state, table = self._state, read_features(X)
        given = read_keys(keys, table.length)
        check_row_order({"X": X, "keys": keys})
        labels, tolerant = as_labels(given), state.options.on_invalid == "skip"
        with state.lock:
            if not state.has_columns:
                if table.length and not tolerant:
                    raise NoDataError("no data: no rows have been learned yet; call update first")
                return np.full(table.length, np.nan)
            state.atomically(state.flush)
            numbers = labels.recoded(self._numbers)
            plans = self._current_plans(np.flatnonzero(np.bincount(numbers + 1)[1:]))
            numbers %= len(plans.plans)
            lacking = ~plans.has_data[numbers]
            if lacking.any() and not tolerant:
                row = int(lacking.argmax())
                raise NoDataError(
                    f"row {row}: no data for key {shown(given[row])}; update it first, "
                    "or pass on_invalid='skip' to predict NaN for such rows"
                )
            out = predict_table(table, state.schema, plans.plans, tolerant, state.options.threads, numbers)
            out[lacking] = np.nan
            return out[:, 0] if state.schema.flat else out

    def _current_plans(self, numbers: Integers) -> _Plans:
        state, old = self._state, self._plans
        if old is not None and old.basis[0] is state.schema and old.basis[1] is state.keys:
            plans = old
        else:
            plans = _Plans(state)
            if old is not None and old.basis[0] is state.schema:  # only new keys, as dropping any clears the plans
                for name in ("plans", "made_at", "has_data"):
                    getattr(plans, name)[: len(old.plans) - 1] = getattr(old, name)[:-1]
            self._plans = plans
        summary = state.summary.with_keys(len(self._numbers))
        standing = np.column_stack([summary.seen[numbers], summary.clocks[numbers]])
        stale = (plans.made_at[numbers] != standing).any(axis=1)
        for number, now in zip(numbers[stale].tolist(), standing[stale], strict=True):
            plans.has_data[number] = False
            with suppress(NoDataError):
                parts = fit_parts(summary.shares(number), state.schema, state.objective, state.options)
                plans.plans[number] = RidgeModel(state.schema, state.options, parts)._plans[0]
                plans.has_data[number] = True
            plans.made_at[number] = now
        return plans

    @property
    def _numbers(self) -> dict[Label, int]:
        return self._state.keys or {}

    def keys(self) -> list[Label]:
        with self._state.lock:
            return list(self._numbers)

    def __iter__(self) -> Iterator[Label]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self._numbers)

    def __contains__(self, key: object) -> bool:
        return as_label(key) in self._numbers

    def __getitem__(self, key: Label) -> StreamingRidge:
        """A copy of one key's model, without positions."""
        state = self._state
        with state.lock:
            number = self._numbers.get(as_label(key))  # type: ignore[arg-type]
            if number is None:
                raise KeyError(f"no rows have had the key {shown(key)}")
            state.atomically(state.flush)
            return StreamingRidge._of(of_key(state, number))

    def drop(self, keys: Label | Iterable[Label]) -> None:
        """Forget a key, or several. Keys that the model lacks are passed over, and positions stay."""
        several = isinstance(keys, Iterable) and not isinstance(keys, str) and keys not in self
        unwanted = set(map(as_label, keys if several else [keys]))  # type: ignore[arg-type]
        state = self._state
        with state.lock:
            self._plans = None
            state.atomically(state.flush)
            state.atomically(keep_keys, state, [key for key in self._numbers if key not in unwanted])

    def __repr__(self) -> str:
        return f"<KeyedRidge: {len(self):,} keys, {len(self.features)} features, {self.n_rows:,} rows>"
