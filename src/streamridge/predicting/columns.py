"""Predicting rows where they lie, on all threads."""

from typing import Any

import numpy as np

from streamridge.kernels.codegen.target import LANES
from streamridge.kernels.columns import ColumnBlock, Floats, Integers, address_of, column_table
from streamridge.kernels.predicting import predict as kernels
from streamridge.kernels.predicting.csr import matrix_table, predict_sparse
from streamridge.kernels.threads import available_cores, run_tasks

_WORK_PER_THREAD = 1 << 21  # multiply-adds, padding included
_TASKS_PER_THREAD = 8

Grouping = tuple[Integers, Integers, Integers]
"""An order of the rows, the plan for each run of them, and the runs' bounds."""


def run_plans(
    dense: list[ColumnBlock],
    sparse: Any,
    p: int,
    plans: Floats,
    out: Floats,
    threads: int | None,
    grouping: Grouping | None,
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
            table, kernel = column_table(dense, p), kernels.predict_by_rows if k <= LANES else kernels.predict_by_tiles
            valid.append(kernel(counter, tasks, out, table, order, plans, *kernels.workspace(p, k, n)))
        else:
            valid.append(predict_sparse(counter, tasks, out, matrix_table(sparse), order, plans, p))

    run_tasks(work, wanted, threads)
    return all(valid)
