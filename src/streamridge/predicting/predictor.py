"""Predictions for any input. Few rows are read into room of the call's own, and many are predicted where they lie."""

from typing import Any

import numpy as np

from streamridge.errors import InputError
from streamridge.inputs.batch import stable_groups
from streamridge.inputs.encoding import Features
from streamridge.inputs.forms import one_row as as_batch
from streamridge.inputs.forms import read_features
from streamridge.inputs.pieces import features_in_pieces
from streamridge.inputs.rows import plain_or_table, read_features_into
from streamridge.inputs.schema import Schema
from streamridge.inputs.screening import refusals
from streamridge.inputs.tables import Table
from streamridge.inputs.tensors import beside
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.predicting.predict import ALL_VALID, UNREAD, predict_objects
from streamridge.kernels.threads import available_cores
from streamridge.predicting.columns import run_plans

_FEW_PRODUCTS = 1 << 16  # for which starting on a table of columns takes longer than the rest

FIRST_PLAN: Integers = np.zeros(1, np.int64)
"""As the numbers of the rows' plans. One number serves for all."""


def only_prediction(predictions: Floats) -> Any:
    """What `predict_one` returns, from what `predict` does."""
    if len(predictions) != 1:
        raise InputError(f"x has {len(predictions)} rows; expected one. For several, use predict")
    return predictions.item(0) if predictions.ndim == 1 else predictions[0]


class Predictor:
    """The plans of one model or many. An invalid row is NaN if `tolerant`, and otherwise an error."""

    __slots__ = ("_idle_rooms", "_reader", "_threads", "plans", "schema")

    def __init__(self, schema: Schema, plans: Floats, threads: int | None) -> None:
        self.schema, self.plans, self._threads = schema, plans, threads
        self._reader = id(schema.feature_reader) if schema.is_plain else 0
        self._idle_rooms: list[tuple[Floats, Floats]] = []

    def _read_and_predict(
        self, one_row: bool, X: Any, numbers: Integers, rows: Floats, out: Floats
    ) -> tuple[int, float]:
        """The kernel reads plain objects itself, and any other form is converted first."""
        if self._reader:
            result = predict_objects(self._reader, one_row, X, numbers, self.plans, rows, out)
            if result[0] != UNREAD:
                return result
        if read_features_into(self.schema, X, one_row, rows) is None:
            return UNREAD, 0.0
        return predict_objects(0, one_row, None, numbers, self.plans, rows, out)

    def one(self, x: Any, number: Integers, tolerant: bool) -> Any:
        """A float for one-dimensional y, and otherwise (k,)."""
        try:  # a call has its room to itself, whatever threads and signal handlers do meanwhile
            row, out = room = self._idle_rooms.pop()
        except IndexError:
            row, out = room = np.empty((1, self.schema.p)), np.empty((1, self.schema.k))
        outcome, first = self._read_and_predict(True, x, number, row, out)
        prediction = first if self.schema.flat else out[0].copy()
        self._idle_rooms.append(room)
        if outcome == ALL_VALID or (tolerant and outcome != UNREAD):
            return prediction
        return only_prediction(self.many(as_batch(x, "x"), number, tolerant))

    def many(self, X: Any, numbers: Integers, tolerant: bool) -> Any:
        """(n,) for one-dimensional y, and otherwise (n, k). Those of a tensor's rows are a tensor too."""
        out = self.by_target(X, numbers, tolerant)
        return beside(X, out[:, 0] if self.schema.flat else out)

    def by_target(self, X: Any, numbers: Integers, tolerant: bool) -> Floats:
        """(n, k)."""
        schema, X = self.schema, plain_or_table(X)
        length = X.length if isinstance(X, Table) else len(X)
        out = np.empty((length, schema.k))
        if 0 < length * schema.p * (1 + schema.k // 8) <= _FEW_PRODUCTS:
            outcome, _ = self._read_and_predict(False, X, numbers, np.empty((length, schema.p)), out)
            if outcome != UNREAD:
                if not (outcome == ALL_VALID or tolerant):
                    refusals(Features(read_features(X), schema).faults(), 0, tolerant)
                return out
        self._in_place(read_features(X), numbers, tolerant, out)
        return out

    def _in_place(self, table: Table, numbers: Integers, tolerant: bool, out: Floats) -> None:
        """A value that is invalid shows in its prediction, so only then is each looked at."""
        schema, threads = self.schema, self._threads or available_cores()
        for start, stop, features in features_in_pieces(table, schema):
            if len(numbers) == 1:
                plans, grouping = self.plans[numbers.item() :], None
            else:
                plans, grouping = self.plans, stable_groups(numbers[start:stop])
            dense = features.blocks(schema, threads)
            is_valid = run_plans(dense, features.sparse, schema.p, plans, out[start:stop], threads, grouping)
            if not is_valid or features.lacks_labels():
                for refusal in refusals(features.faults(), start, tolerant):
                    out[refusal.row] = np.nan
