"""Predictions for any input, from the plans of one or many models."""

from typing import Any

import numpy as np

from streamridge.inputs.batch import Rows, stable_groups
from streamridge.inputs.pieces import features_in_pieces
from streamridge.inputs.schema import Schema
from streamridge.inputs.screening import refusals
from streamridge.inputs.tables import Table
from streamridge.kernels import predict as kernels
from streamridge.kernels.columns import Block, Floats, Integers, address_of, column_table, is_readable
from streamridge.kernels.csr import matrix_table, predict_sparse
from streamridge.kernels.pool import available_cores, run_tasks

_WORK_PER_THREAD = 1 << 21  # multiply-adds, padding included
_TASKS_PER_THREAD = 8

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


def predict_array(X: Any, schema: Schema, plans: Floats, threads: int | None) -> Floats | None:
    """The quick way for a plain, valid array. None leaves anything else for `predict_table` to judge."""
    if type(X) is np.ndarray and X.shape[1:] == (schema.p,) and len(X) and schema.is_plain and is_readable(X.dtype):
        out = np.empty((len(X), schema.k))
        if run_plans([X], None, schema.p, plans, out, threads, None):
            return out
    return None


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
