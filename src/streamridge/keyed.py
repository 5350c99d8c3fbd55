"""One ridge model per key, learned from mixed batches."""

from collections.abc import Iterable, Iterator, Set, Sized
from dataclasses import replace
from numbers import Real
from typing import Any, Literal, Never, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from streamridge.analysis.inference.intervals import Interval
from streamridge.analysis.inference.many_keys import describe_keys
from streamridge.analysis.tuning import Tuning, tune
from streamridge.errors import ClockError, InputError, NoDataError, Remedy
from streamridge.formats.provenance import Provenance
from streamridge.inputs.forms import one_row
from streamridge.inputs.keys import key_numbers, read_keys
from streamridge.inputs.labels import Label, as_label, as_labels
from streamridge.inputs.tensors import beside
from streamridge.inputs.vectors import shown
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.predicting.predict import SOLVED
from streamridge.kernels.storing.slots import ALL_FOLDS
from streamridge.keyed_model import KeyedModel, KeyedStatisticsModel
from streamridge.learning.learner import NO_ROWS_YET, Learner
from streamridge.learning.receipt import Receipt
from streamridge.learning.updating import update
from streamridge.plugin import Solver
from streamridge.predicting.keys import KeyedRows, for_key
from streamridge.predicting.predictor import only_prediction
from streamridge.shared_model import SharedModel
from streamridge.solving.cohorts import Lines
from streamridge.solving.requests import Errors, is_clustered
from streamridge.solving.selection import Wanted, select
from streamridge.solving.shared import fit_shared, folds_of_keys
from streamridge.solving.sheet import Sheet
from streamridge.store.keys import NOBODY, Keys
from streamridge.store.merging import take_key
from streamridge.store.state import State
from streamridge.stream import StreamingRidge

_MOST_BORROWED = 1e12


def _refuse(unserved: dict[str, Never]) -> None:
    for name in unserved:
        raise InputError(
            f"{name}= is not served here. For one key, keyed[key].solve takes features=, l1= and errors=; "
            "for slopes that all the keys share, solve_shared takes features= and errors="
        )


class KeyedRidge(Learner):
    """A model for each key, all with the options of `template`, and with shared columns and positions.

    >>> keyed = KeyedRidge(StreamingRidge(alpha=0))
    >>> keyed.update([[0.0], [0.0], [1.0], [1.0]], [0.0, 5.0, 1.0, 3.0], keys=["a", "b", "a", "b"]).learned
    4
    >>> keyed.predict([[2.0], [2.0]], keys=["a", "b"])
    array([2., 1.])

    Args:
        template: A model with no rows.
        borrow: Each key's fit also counts this many rows' worth of all the keys' rows. A new key starts from those.
    """

    _kind = "keyed"

    def __init__(self, template: StreamingRidge, borrow: float = 0) -> None:
        if not isinstance(template, StreamingRidge) or template.n_rows:
            raise InputError(
                f"the template is {template!r}; expected a StreamingRidge with no rows, such as ridge.blank()"
            )
        if isinstance(borrow, bool) or not isinstance(borrow, Real) or not 0 <= borrow <= _MOST_BORROWED:
            raise InputError(f"borrow is {shown(borrow)}; expected a number of rows, such as 30, or 0")
        self._state = State(template.options, keyed=True, borrow=float(borrow))

    @property
    def borrow(self) -> float:
        return self._state.borrow

    @property
    def _keys(self) -> Keys:
        assert self._state.keys is not None
        return self._state.keys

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
        judge: Self | None = None,
    ) -> Receipt:
        """Like `StreamingRidge.update`, with a key for each row, or a frame of the columns that make it."""
        return update(self, judge, (False, X, y, keys, weights, time, source, offsets, fold))

    def update_one(
        self,
        x: Any,
        y: Any,
        *,
        key: Any,
        weight: float | None = None,
        time: Any = None,
        source: str | None = None,
        offset: int | None = None,
        fold: Any = None,
        judge: Self | None = None,
    ) -> Receipt:
        """Like `StreamingRidge.update_one`, with a key: a string, an integer, a date or a tuple of them."""
        return update(self, judge, (True, x, y, key, weight, time, source, offset, fold))

    def _expect(self, one_row: bool, X: Any, keys: Any) -> Floats | None:
        if not self._state.has_columns or keys is None:
            return None
        return np.array(self._predict_one(X, keys, True), ndmin=2) if one_row else self._predict(X, keys, True)

    def _predict(self, X: Any, keys: Any, tolerant: bool) -> Floats:
        """Under the lock: (rows, targets)."""
        state = self._state
        rows = KeyedRows.read(X, keys, state.schema, self._keys.numbers, NOBODY, tolerant)
        if not state.has_columns:
            if len(rows.numbers) and not tolerant:
                raise NoDataError(NO_ROWS_YET, remedy=Remedy.FIRST_ROWS)
            return np.full((len(rows.numbers), 1), np.nan)
        predictor, sheet, all_solved = self._answered(rows.numbers)
        lacks_fit = None if all_solved else sheet.answers.stamps["state"][rows.numbers] != SOLVED
        return rows.predicted(predictor, lacks_fit, sheet.why_unsolved, tolerant)

    def _predict_one(self, x: Any, key: Any, tolerant: bool) -> Any:
        """Under the lock."""
        state = self._state
        number: Any = key_numbers(self._keys.numbers, key, True, NOBODY)
        if number >= 0 and state.schema is not None and (ready := self._ready_for(number)):
            predictor, numbers = ready
            return predictor.one(x, numbers, tolerant)
        return only_prediction(self._shaped(self._predict(one_row(x, "x"), [key], tolerant)))  # the words, or the NaN

    def _shaped(self, by_target: Floats) -> Floats:
        return by_target if self._state.has_columns and not self._state.schema.flat else by_target[:, 0]

    def predict(self, X: Any, *, keys: Any) -> Any:
        """Predict each row by its key's model, solving only the keys that changed.

        A key that has no rows or cannot be solved raises, or under `on_invalid="skip"` is predicted as NaN.
        """
        whole = self._whole()
        with whole._state.lock:
            return beside(X, whole._shaped(whole._predict(X, keys, self.options.on_invalid == "skip")))

    def predict_one(self, x: Any, *, key: Any, return_sd: bool = False) -> Any:
        """The prediction for a dict or a 1-D array: a float for one-dimensional y, and otherwise (k,).

        With `return_sd`, it is a pair of that and its `predict_sd`.
        """
        whole = self._whole()
        state = whole._state
        with state.lock:
            prediction = whole._predict_one(x, key, state.options.on_invalid == "skip")
            if not return_sd:
                return prediction
            number: Any = key_numbers(whole._keys.numbers, key, True, NOBODY)
            deviation = whole._kept_sd(x, number) if number > NOBODY else None
        if deviation is None:
            deviation = only_prediction(whole.predict_sd(one_row(x, "x"), keys=[key]))
        return prediction, deviation

    def _fits(self, sheet: Sheet, numbers: Integers, labels: list[Label]) -> Lines:
        """Under the lock: those of some keys, of which the last is NOBODY."""
        if not sheet.refresh(numbers) and sheet.options.on_invalid == "raise":
            for place in np.flatnonzero(sheet.answers.stamps["state"][numbers[:-1]] != SOLVED).tolist():
                raise for_key(sheet.why_unsolved(numbers.item(place)), labels[place])
        return sheet.lines(numbers)

    def _described(self, sheet: Sheet, numbers: Integers, labels: list[Label]) -> KeyedStatisticsModel:
        lines = self._fits(sheet, numbers, labels)
        found = describe_keys(self._state.store, numbers, lines, sheet.schema, sheet.options)
        return KeyedStatisticsModel(sheet.schema, sheet.options, labels, lines, found)

    def _table_for(self, X: Any, keys: Any) -> KeyedStatisticsModel | None:
        """That of just the keys that some rows have, or None before any row has been learned."""
        whole = self._whole()
        with whole._state.lock:
            if not whole._state.has_columns:
                return None
            sheet, known = whole._flushed_sheet(), whole._keys.numbers
            numbers = np.unique(KeyedRows.read(X, keys, sheet.schema, known, NOBODY, tolerant=True).numbers)
            numbers = numbers[numbers != NOBODY]
            labels: list[Any] = [whole._keys.labels[number] for number in numbers.tolist()]
            return whole._described(sheet, np.append(numbers, NOBODY), labels)

    def predict_sd(self, X: Any, *, keys: Any) -> Any:
        """`solve(statistics=True).predict_sd`, which solves only these keys."""
        table = self._table_for(X, keys)
        return self.predict(X, keys=keys) * np.nan if table is None else table.predict_sd(X, keys=keys)

    def predict_interval(self, X: Any, level: float = 0.95, *, keys: Any, weights: Any = None) -> Interval:
        """`solve(statistics=True).predict_interval`, which solves only these keys."""
        if (table := self._table_for(X, keys)) is None:
            return Interval(*(self.predict(X, keys=keys) * np.nan for _ in Interval._fields))
        return table.predict_interval(X, level, keys=keys, weights=weights)

    @overload
    def solve(
        self, alpha: ArrayLike | None = ..., solver: str | Solver | None = ..., *, statistics: Literal[True]
    ) -> KeyedStatisticsModel: ...

    @overload
    def solve(
        self, alpha: ArrayLike | None = ..., solver: str | Solver | None = ..., *, statistics: bool = ...
    ) -> KeyedModel: ...

    def solve(
        self,
        alpha: ArrayLike | None = None,
        solver: str | Solver | None = None,
        *,
        statistics: bool = False,
        **unserved: Never,
    ) -> KeyedModel:
        """The fits of all the keys. `alpha` and `solver` override the model's own for this call alone.

        A key that has no rows left or cannot be solved raises, or under `on_invalid="skip"` is NaN.
        With `statistics`, the table also has standard errors and intervals, for p**2 more numbers a key.
        """
        _refuse(unserved)
        whole = self._whole()
        with whole._state.lock:
            sheet, labels = whole._flushed_sheet(alpha, solver), whole._keys.listed()
            numbers = np.append(whole._keys.used_numbers(), NOBODY)
            if statistics:
                table: KeyedModel = whole._described(sheet, numbers, labels)
            else:
                table = KeyedModel(sheet.schema, sheet.options, labels, whole._fits(sheet, numbers, labels))
            return table._with_provenance(Provenance.of(whole._state))

    def solve_shared(
        self,
        alpha: ArrayLike | None = None,
        solver: str | Solver | None = None,
        *,
        features: Wanted | None = None,
        errors: Errors = "classical",
        **unserved: Never,
    ) -> SharedModel:
        """One set of slopes for all the keys, with an intercept for each: fixed effects. No key borrows rows for it.

        Args:
            features: Fit only these, as in `StreamingRidge.solve`.
            errors: "cluster" gives standard errors that assume only that the keys are independent, or the folds if
                the rows came with `fold=`.
        """
        _refuse(unserved)
        whole, clustered = self._whole(), is_clustered(errors)
        state = whole._state
        with state.lock:
            sheet, labels = whole._flushed_sheet(alpha, solver), whole._keys.listed()
            numbers, provenance = np.append(whole._keys.used_numbers(), NOBODY), Provenance.of(state)
            totals = state.store.own_totals(numbers, ALL_FOLDS)
            folds = folds_of_keys(state.store, numbers, labels, state.ledger.folds_given) if clustered else None
        schema, options = sheet.schema, replace(sheet.options, fit_intercept=True)
        if features is not None:
            chosen = select(features, schema, options)
            schema, options = chosen.schema, chosen.options
            totals = [(targets, chosen.of_records(records)) for targets, records in totals]
        fits, lines = fit_shared(totals, schema, options, clustered, folds)
        return SharedModel(schema, options, labels, lines, fits)._with_provenance(provenance)

    def tune(self, alphas: ArrayLike | None = None, per_target: bool = False) -> Tuning:
        """Like `StreamingRidge.tune`: the one alpha under which all the keys' rows should be predicted best."""
        copy = self._copy_with_rows()
        state, cohorts = copy._state, []
        if state.borrow and not state.options.folds:
            raise InputError("keys that borrow are tuned by cross-validation; give the template folds=5, or backtest")
        for label, number in copy._keys.numbers.items():
            try:
                cohorts += state.store.cohorts(number, by_fold=True)
            except ClockError as error:
                if state.options.on_invalid == "raise":
                    raise for_key(error, label) from None
        return tune(cohorts, state.schema, state.options, alphas, per_target, copy.solve, loans=state.store.loans())

    def keys(self) -> list[Label]:
        whole = self._whole()
        with whole._state.lock:
            return whole._keys.listed()

    def __iter__(self) -> Iterator[Label]:
        return iter(self.keys())

    def __len__(self) -> int:
        whole = self._whole()
        with whole._state.lock:
            return len(whole._keys.numbers)

    def __contains__(self, key: object) -> bool:
        whole = self._whole()
        with whole._state.lock:
            return as_label(key) in whole._keys.numbers

    def __getitem__(self, key: Label) -> StreamingRidge:
        """A copy of one key's own rows as a model, without positions and without what it borrows."""
        whole = self._whole()
        state = whole._state
        with state.lock:
            if (label := as_label(key)) is None or (number := whole._keys.numbers.get(label)) is None:
                raise KeyError(f"no rows have had the key {shown(key)}")
            state.flush()
            single = State(state.options)
            single.atomically(take_key, single, state, number)
            return StreamingRidge._of(single)

    def drop(self, keys: Any) -> None:
        """Forget one key, or several in any form that `keys=` takes. Unknown keys are passed over; positions stay."""
        state = self._state
        if isinstance(keys, tuple) and keys not in self and any(part in self for part in keys):
            raise InputError(f"{shown(keys)} is read as one key, which the model lacks; to drop several, give a list")
        if isinstance(keys, str | tuple) or not isinstance(keys, Iterable):
            labels = {as_label(keys)}
        else:
            several = keys if isinstance(keys, Sized) and not isinstance(keys, Set) else list(keys)
            labels = {*as_labels(read_keys(several, None, state.schema.key_columns if self.columns else ())).values}
        state.change(state.drop_keys, labels)

    def __repr__(self) -> str:
        return f"<KeyedRidge: {len(self):,} keys, {len(self.features)} features, {self.n_rows:,} rows>"
