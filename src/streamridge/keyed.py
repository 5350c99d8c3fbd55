"""One ridge model per key, learned from mixed batches."""

from collections.abc import Iterable, Iterator, Set, Sized
from dataclasses import replace
from numbers import Real
from typing import Any, Literal, Never, overload

import numpy as np
from numpy.typing import ArrayLike

from streamridge.analysis.inference.intervals import Interval
from streamridge.analysis.inference.many_keys import describe_keys
from streamridge.analysis.tuning import Tuning, tune
from streamridge.coefficients import only_prediction
from streamridge.errors import ClockError, InputError, NoDataError, Remedy
from streamridge.formats.provenance import Provenance
from streamridge.inputs.delivery import Delivery
from streamridge.inputs.forms import one_row
from streamridge.inputs.keys import read_keys
from streamridge.inputs.labels import Label, as_label, as_labels
from streamridge.inputs.vectors import shown
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.predicting.predict import SOLVED
from streamridge.kernels.storing.slots import ALL_FOLDS
from streamridge.keyed_model import KeyedModel, KeyedRows, KeyedStatisticsModel, for_key
from streamridge.learning.admission import Receipt, update
from streamridge.learning.learner import NO_ROWS_YET, Learner
from streamridge.plugin import Solver
from streamridge.predicting.rows import PlainPredictor, predict_table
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
    _predictor: PlainPredictor | None = None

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
    ) -> Receipt:
        """Like `StreamingRidge.update`, with a key for each row, or a frame of the columns that make it."""
        return update(self._state, self, False, X, y, keys, weights, time, source, offsets, fold)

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
    ) -> Receipt:
        """Like `StreamingRidge.update_one`, with a key: a string, an integer, a date or a tuple of them."""
        return update(self._state, self, True, x, y, key, weight, time, source, offset, fold)

    def _score(self, delivery: Delivery) -> Floats:
        return self._predict(KeyedRows(delivery.X, delivery.vectors["keys"]), tolerant=True)

    def _predict_plain(self, one_row: bool, X: Any, keys: Any) -> Any:
        if type(keys) is str and not (one_row or type(X) is np.ndarray):  # it may be meant as the name of a column
            return None
        if not self._state.has_columns or (numbers := self._keys.look_up(keys, one_row, NOBODY)) is None:
            return None
        sheet, listed = self._flushed_sheet(), np.array(numbers, np.int64, ndmin=1)
        all_solved, predictor = sheet.refresh(listed), self._plain(sheet)
        if not all_solved and sheet.options.on_invalid == "raise":
            return None
        out = predictor.one(X, numbers) if one_row else predictor.many(X, listed if type(numbers) is list else numbers)
        if all_solved or out is None:
            return out
        is_unsolved = sheet.answers.stamps["state"][listed] != SOLVED
        return out * np.nan if one_row else np.where(is_unsolved, np.nan, out.T).T

    def predict(self, X: Any, *, keys: Any) -> Floats:
        """Predict each row by its key's model, solving only the keys that changed.

        A key that has no rows or cannot be solved raises, or under `on_invalid="skip"` is predicted as NaN.
        """
        whole = self._whole()
        state, tolerant = whole._state, self.options.on_invalid == "skip"
        with state.lock:
            plain: Floats | None = whole._predict_plain(False, X, keys)
            if plain is not None:
                return plain
            rows = KeyedRows.read(X, keys, state.schema)
            if not state.has_columns:
                if rows.table.length and not tolerant:
                    raise NoDataError(NO_ROWS_YET, remedy=Remedy.FIRST_ROWS)
                return np.full(rows.table.length, np.nan)
            out = whole._predict(rows, tolerant)
            return out[:, 0] if state.schema.flat else out

    def predict_one(self, x: Any, *, key: Any, return_sd: bool = False) -> Any:
        """The prediction for a dict or a 1-D array: a float for one-dimensional y, and otherwise (k,).

        With `return_sd`, it is a pair of that and its `predict_sd`.
        """
        if return_sd:
            table = self._table_for(one_row(x, "x"), [key])
            return (
                (self.predict_one(x, key=key), np.nan)
                if table is None
                else table.predict_one(x, key=key, return_sd=True)
            )
        whole = self._whole()
        with whole._state.lock:
            if (plain := whole._predict_plain(True, x, key)) is not None:
                return plain
        return only_prediction(self.predict(one_row(x, "x"), keys=[key]))

    def _plain(self, sheet: Sheet) -> PlainPredictor:
        """It takes every plan as it is, so the caller looks at the stamps."""
        if self._predictor is None or self._predictor.arguments.plans is not sheet.answers.plans:
            self._predictor = PlainPredictor(sheet.schema, sheet.answers.plans)
        return self._predictor

    def _predict(self, rows: KeyedRows, tolerant: bool) -> Floats:
        sheet = self._flushed_sheet()
        numbers, keyless = rows.numbers(self._keys.numbers, NOBODY, tolerant)
        sheet.refresh(numbers)
        lacking = sheet.answers.stamps["state"][numbers] != SOLVED
        if not tolerant:
            rows.refuse(lacking, lambda row: sheet.why_unsolved(numbers.item(row)))
        out = predict_table(rows.table, sheet.schema, sheet.answers.plans, tolerant, self.options.threads, numbers)
        out[lacking | keyless] = np.nan
        return out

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
            labels = [key for key in as_labels(KeyedRows.read(X, keys, sheet.schema).keys).values if key in known]
            return whole._described(sheet, np.array([*(known[label] for label in labels), NOBODY], np.int64), labels)

    def predict_sd(self, X: Any, *, keys: Any) -> Floats:
        """`solve(statistics=True).predict_sd`, which solves only these keys."""
        table = self._table_for(X, keys)
        return self.predict(X, keys=keys) * np.nan if table is None else table.predict_sd(X, keys=keys)

    def predict_interval(self, X: Any, level: float = 0.95, *, keys: Any, weights: Any = None) -> Interval:
        """`solve(statistics=True).predict_interval`, which solves only these keys."""
        if (table := self._table_for(X, keys)) is None:
            return Interval(*np.tile(self.predict(X, keys=keys) * np.nan, (2, 1)))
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
            if (number := whole._keys.look_up(key, True)) is None:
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
