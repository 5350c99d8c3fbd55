"""Predictions for any input, from the plans of one or many models."""

from functools import cache
from typing import Any

import numpy as np

from streamridge.inputs.batch import Rows, stable_groups
from streamridge.inputs.pieces import features_in_pieces
from streamridge.inputs.rows import plain_length, plain_row, read_features_into
from streamridge.inputs.schema import Schema
from streamridge.inputs.screening import refusals
from streamridge.inputs.tables import Table
from streamridge.kernels.admitting.ledger import ACCOUNT
from streamridge.kernels.columns import Block, Floats, Integers, address_of, column_table
from streamridge.kernels.predicting import predict as kernels
from streamridge.kernels.predicting.csr import matrix_table, predict_sparse
from streamridge.kernels.predicting.predict import MOST_PLAIN_VALUES, STAMP, Predictor, predict_plain
from streamridge.kernels.threads import available_cores, run_tasks

_WORK_PER_THREAD = 1 << 21  # multiply-adds, padding included
_TASKS_PER_THREAD = 8
_FEW_TARGETS = 16  # for more, the tile is quicker

_NO_STAMPS, _NO_ACCOUNTS = np.empty(0, STAMP), np.empty(0, ACCOUNT)
_ONE_VALUE = np.empty(1)

Grouping = tuple[Integers, Integers, Integers]
"""An order of the rows, the plan for each run of them, and the runs' bounds."""


def run_plans(
    dense: list[Block], sparse: Any, p: int, plans: Floats, out: Floats, threads: int | None, grouping: Grouping | None
) -> bool:
    """Fill `out`, and return whether every prediction is a number in range."""
    (n, k), valid = out.shape, []
    wanted = n * (p if sparse is None else 8 * (sparse.nnz // n + 1)) * max(k, 8) // _WORK_PER_THREAD
    threads = threads or available_cores()
    if grouping is None and wanted <= 1:
        tasks = np.array([[0, n, 0]])
    else:
        _, numbers, bounds = grouping or (None, np.zeros(1, np.int64), np.array([0, n]))
        cuts = np.union1d(bounds, np.linspace(0, n, min(wanted, threads * _TASKS_PER_THREAD) + 1).astype(np.int64))
        tasks = np.column_stack([cuts[:-1], cuts[1:], numbers[np.searchsorted(bounds, cuts[:-1], "right") - 1]])

    def work(counter: Integers) -> None:
        order = 0 if grouping is None else address_of(grouping[0])
        if sparse is None:
            table, kernel = column_table(dense, p), kernels.predict_target if k == 1 else kernels.predict_targets
            valid.append(kernel(counter, tasks, out, table, order, plans, *kernels.workspace(p, k, n)))
        else:
            valid.append(predict_sparse(counter, tasks, out, matrix_table(sparse), order, plans, p))

    run_tasks(work, wanted, threads)
    return all(valid)


@cache
def _shared_scratch() -> tuple[Floats, int]:
    """A kernel that keeps the GIL can share it between all models and threads."""
    scratch = np.empty(2 * MOST_PLAIN_VALUES)
    return scratch, address_of(scratch)


class PlainPredictor:
    """Predicts a few rows that are plain objects, in one call of a kernel. Its methods give None for any others.

    Given the plans' `stamps` and the keys' `accounts`, it also gives None once the plans are stale.
    """

    __slots__ = ("_is_simple", "_schema", "arguments")

    def __init__(
        self, schema: Schema, plans: Floats, stamps: np.ndarray = _NO_STAMPS, accounts: np.ndarray = _NO_ACCOUNTS
    ) -> None:
        self._schema, self._is_simple = schema, schema.is_plain and schema.flat
        self.arguments = Predictor(
            schema.p, schema.k, id(schema.feature_reader), plans, stamps, accounts, _shared_scratch()[1]
        )

    def one(self, x: Any, key: int | None = 0) -> Any:
        schema, x = self._schema, plain_row(x, self._schema.columns.given)
        if not schema.is_plain:
            row = np.empty((1, schema.p))
            x = None if schema.term_reader.write(x, True, row) is None else row[0]
        out = _ONE_VALUE if schema.flat else np.empty(schema.k)
        first = predict_plain(self.arguments, True, x, key, out)
        return None if first != first else first if schema.flat else out

    def one_if_fresh(self, x: Any) -> Any:
        """For a first try, which should cost little if the plans are stale."""
        if not self._is_simple:
            return None
        prediction = predict_plain(self.arguments, True, x, 0, _ONE_VALUE)
        return prediction if prediction == prediction else None

    def many(self, X: Any, keys: Any = 0) -> Floats | None:
        schema = self._schema
        if not (schema.is_plain and plain_length(X)):
            if not (type(X) is list or hasattr(X, "shape")):  # a stream could not be read again
                return None
            rows = np.empty((MOST_PLAIN_VALUES // schema.p, schema.p))
            X = rows[: max(0, read_features_into(schema, X, False, rows))]
        if len(X) * schema.p > MOST_PLAIN_VALUES or schema.k > _FEW_TARGETS:
            return None
        out = np.empty(len(X) * schema.k)
        first = predict_plain(self.arguments, False, X, keys, out)
        return None if first != first else out if schema.flat else out.reshape(-1, schema.k)


def predict_table(
    table: Table, schema: Schema, plans: Floats, tolerant: bool, threads: int | None, numbers: Integers | None = None
) -> Floats:
    """(rows, targets), by the first plan or by each row's number. An invalid row is NaN if `tolerant`."""
    out = np.empty((table.length, schema.k))
    for start, stop, features in features_in_pieces(table, schema):
        grouping = None if numbers is None else stable_groups(numbers[start:stop])
        dense = features.blocks(schema, threads or available_cores())
        valid = run_plans(dense, features.sparse, schema.p, plans, out[start:stop], threads, grouping)
        if not valid or features.lacks_labels():
            for refusal in refusals(features.faults(), Rows(stop - start), start, tolerant):
                out[refusal.row] = np.nan
    return out
