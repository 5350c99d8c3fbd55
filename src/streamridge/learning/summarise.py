"""Summarise groups of a batch's rows into records, on all threads.

How rows are split into parts depends on the data's shape alone, and parts are merged in order. Only the bands of
the output follow the number of threads, so that number changes no bit of the result.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamridge.inputs.batch import Batch
from streamridge.kernels import gram, sparse
from streamridge.kernels.columns import Floats, Integers, address_of, column_table, width_of
from streamridge.kernels.csr import matrix_table
from streamridge.kernels.pool import run_tasks
from streamridge.kernels.record import centre, merge, new_records, record_shape
from streamridge.kernels.triangle import bands
from streamridge.kernels.weights import Clock

# Work is counted in multiply-adds of the whole square, padding included.
_WORK_PER_THREAD = 3 << 20  # several times the cost of waking one
_WORK_PER_PART = 1 << 22
_WORK_PER_SPARSE_PAIR = 64
_ROWS_PER_PART = 2048  # clearing, centring and merging a part costs as much as a few hundred rows
_MOST_PARTS = 64
_PARTS_BYTES = 4 << 20


class Groups(NamedTuple):
    """Group g is the rows at positions `bounds[g]` to `bounds[g + 1]` of `order` (of all rows, if that is None)."""

    order: Integers | None
    bounds: Integers
    times: Floats | None
    clock: Clock


class _Plan(NamedTuple):
    tasks: Integers
    records: int
    heads: Integers
    """For each record past the groups' own, the group it is a part of."""
    threads: int


def _plan(bounds: Integers, extended: np.ndarray, m: int, row_work: int, threads: int) -> _Plan:
    sizes, total = np.diff(bounds), int(bounds[-1] - bounds[0])
    affordable = _PARTS_BYTES // (8 * math.prod(record_shape(m)))
    worthwhile = min(total // _ROWS_PER_PART, total * row_work // _WORK_PER_PART)
    parts = 1 << max(1, min(_MOST_PARTS, affordable, worthwhile)).bit_length() - 1
    counts = -(-sizes * parts // total)
    group = np.repeat(np.arange(len(sizes)), counts)
    part = np.arange(len(group)) - (np.cumsum(counts) - counts)[group]
    threads = max(1, min(threads, total * row_work // _WORK_PER_THREAD))
    cuts = bands(m + 1, min(threads // math.gcd(threads, len(group)), 1 + m // 32) if len(group) < 2 * threads else 1)
    tasks = np.empty((len(cuts) - 1, len(group), gram.TASK_FIELDS), np.int64)
    tasks[..., gram.FIRST] = bounds[group] + sizes[group] * part // counts[group]
    tasks[..., gram.STOP] = bounds[group] + sizes[group] * (part + 1) // counts[group]
    tasks[..., gram.RECORD] = np.where(part == 0, group, len(sizes) - 1 + np.cumsum(part > 0))
    tasks[..., gram.EXTENDED] = extended[group]
    tasks[..., gram.BAND_START], tasks[..., gram.BAND_STOP] = cuts[-2::-1, None], cuts[:0:-1, None]
    listed = tasks.reshape(-1, gram.TASK_FIELDS)
    return _Plan(listed, len(group), group[part > 0], min(threads, len(listed)))


@lru_cache(maxsize=256)
def _single_plan(n: int, extended: bool, m: int, row_work: int, threads: int) -> _Plan:
    return _plan(np.array([0, n]), np.array([extended]), m, row_work, threads)


def summarise(batch: Batch, groups: Groups, extended: bool | np.ndarray, m: int, threads: int) -> tuple[Floats, bool]:
    """One record for each group, and whether every value summed was surely valid. No group may be empty."""
    count, matrix = len(groups.bounds) - 1, batch.sparse
    if matrix is None:
        row_work = (m + 8) ** 2
    else:
        row_work = _WORK_PER_SPARSE_PAIR * (matrix.nnz // matrix.shape[0] + m - matrix.shape[1] + 2) ** 2 // 2
    if count == 1 and isinstance(extended, bool):
        plan = _single_plan(groups.bounds.item(1), extended, m, row_work, threads)
    else:
        plan = _plan(groups.bounds, np.broadcast_to(extended, count), m, row_work, threads)
    records = new_records(plan.records, m)
    blocks = [*batch.dense, *batch.targets, batch.rows.weights, groups.times]
    table = column_table(blocks, m + 2 - (0 if matrix is None else matrix.shape[1]))

    def work(counter: Integers) -> None:
        order = 0 if groups.order is None else address_of(groups.order)
        common = (counter, plan.tasks, records, table, order, groups.clock)
        if batch.sparse is None:  # naming the batch keeps its memory alive
            gram.sum_dense(*common, sum(map(width_of, batch.dense)), *gram.workspace(m))
        else:
            sparse.sum_sparse(*common, matrix_table(matrix), *sparse.workspace(m))

    run_tasks(work, plan.threads, threads)
    plausible = centre(records)
    if plan.records > count:
        merge(records, plan.heads, records, np.arange(count, plan.records), (groups.clock[0], -np.inf))
        records = records[:count].copy()
    return records, plausible
