"""The narrow, tiled and sparse summers, which share their work among threads alike. `summarise` has their contract.

How a group is split into stretches of rows depends on the data's shape alone, and stretches are merged in order. Only
the patches of the output follow the number of threads, so that number changes no bit of the result.
"""

import math
from enum import Enum
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamridge.inputs.batch import Batch
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.columns import Floats, Integers, address_of, column_table
from streamridge.kernels.merge import merge_all
from streamridge.kernels.predicting.csr import matrix_table
from streamridge.kernels.record import Shape, padded, record_size
from streamridge.kernels.summing import gram, sparse, unpacked
from streamridge.kernels.summing.precision import DOUBLE, SINGLE
from streamridge.kernels.summing.triangle import Patch, bands, patches
from streamridge.kernels.threads import run_tasks
from streamridge.store.placement import Placement
from streamridge.store.precision import Precisions
from streamridge.store.records import Records

_WORK_PER_THREAD = 3 << 20
"""In multiply-adds of the whole square, padding included: several times the cost of waking one."""

_WORK_PER_STRETCH = 1 << 22
_WORK_PER_SPARSE_PAIR = 64
_ROWS_PER_STRETCH = 2048  # clearing, centring and merging a stretch costs as much as a few hundred rows
_MOST_STRETCHES = 64
_STRETCHES_BYTES = 4 << 20

_LEAST_SINGLE_ROUNDOFF = 2.0**-30
_MOST_SINGLE_ROUNDOFF = 2.0**-17  # a block is too short to round by more, so something left the range of float32
_LUCK = 16  # the squares of a few columns may all happen to round well


class _Method(Enum):
    TILED, NARROW, SPARSE = range(3)


class _Schedule(NamedTuple):
    tasks: np.ndarray
    records: int
    groups_of_extras: Integers
    """For each record past the groups' own, the group it is a stretch of."""
    threads: int
    packed_columns: int
    """The most that any task packs."""


def _patches_of(shape: Shape, method: _Method, threads: int) -> list[Patch]:
    """How so many threads share one record."""
    width = padded(shape.p + 1)
    if method is _Method.SPARSE:
        cuts = bands(shape.columns, min(threads, 1 + shape.columns // 32), width).tolist()
        return [Patch(top, bottom, 0, width) for top, bottom in pairwise(cuts)][::-1]
    return patches(shape.columns, width, threads if method is _Method.TILED else 1)


def _schedule(
    bounds: Integers, precisions: Precisions, resumed: int, shape: Shape, row_work: int, method: _Method, threads: int
) -> _Schedule:
    sizes, total = np.diff(bounds), int(bounds[-1] - bounds[0])
    affordable = _STRETCHES_BYTES // (8 * record_size(shape))
    worthwhile = min(total // _ROWS_PER_STRETCH, total * row_work // _WORK_PER_STRETCH)
    stretches = 1 << max(1, min(_MOST_STRETCHES, affordable, worthwhile)).bit_length() - 1
    counts = -(-sizes * stretches // total)
    group = np.repeat(np.arange(len(sizes)), counts)
    stretch = np.arange(len(group)) - (np.cumsum(counts) - counts)[group]

    threads = max(1, min(threads, total * row_work // _WORK_PER_THREAD))
    sharing = threads // math.gcd(threads, len(group)) if len(group) < 2 * threads else 1
    parts = _patches_of(shape, method, sharing)

    tasks = np.empty((len(parts), len(group)), gram.TASK)
    tasks["first"] = bounds[group] + sizes[group] * stretch // counts[group]
    tasks["stop"] = bounds[group] + sizes[group] * (stretch + 1) // counts[group]
    tasks["record"] = np.where(stretch == 0, group, len(sizes) - 1 + np.cumsum(stretch > 0))
    tasks["precision"], tasks["resumes"] = np.broadcast_to(precisions, len(sizes))[group], tasks["record"] < resumed
    for name, edges in zip(Patch._fields, np.transpose(parts), strict=True):
        tasks[name] = edges[:, None]
    packed = max(patch.columns for patch in parts)
    return _Schedule(tasks.ravel(), len(group), group[stretch > 0], min(threads, tasks.size), packed)


@lru_cache(maxsize=256)
def _schedule_of_one_group(rows: int, *others: Any) -> _Schedule:
    return _schedule(np.array([0, rows]), *others)


def _measured_roundoffs(sums: Records) -> Floats:
    """(records, span): by how much each column's single squares missed those in float64, as a part of them."""
    rounded, precise = sums.field("squares")[:, HIGH], sums.field("noise")
    with np.errstate(all="ignore"):
        roundoffs: Floats = np.where(precise == 0, 0, np.abs(rounded / precise - 1))
    roundoffs[:, sums.shape.p] = 0  # the ones have no squares
    return roundoffs


def _are_in_range(roundoffs: Floats) -> bool:
    return bool(roundoffs.max() <= _MOST_SINGLE_ROUNDOFF)


def _close_single_sums(sums: Records) -> bool:
    """Give them their weight and their noise. Returns whether float32 had the range for their products.

    No fixed roundoff would do: it averages out over many blocks, unless few distinct values repeat it.
    """
    roundoffs, totals, noise, p = _measured_roundoffs(sums), sums.field("offset"), sums.field("noise"), sums.shape.p
    if not _are_in_range(roundoffs):
        return False
    # A column whose squares came out exact, or nearly, still has its products with the others rounded.
    inexact = np.count_nonzero(roundoffs, axis=1).clip(min=1)
    typical = np.sqrt(np.vecdot(roundoffs, roundoffs) / inexact) * (1 + _LUCK / inexact**2) + _LEAST_SINGLE_ROUNDOFF
    noise *= np.maximum(roundoffs, typical[:, None])
    sums.field("weight")[:] = totals[:, :, p]
    totals[:, :, p] = noise[:, p] = 0
    return True


class RawSums(NamedTuple):
    """Sums about some shifts, not yet centred: a record for each group, then one for each further stretch."""

    stretches: Records
    groups_of_extras: Integers
    rate: float
    in_single: bool
    """If so, they are as `pack_singles` leaves them, and only more of their kind can resume them."""

    def noise(self, about_zero: bool, clock: float) -> Floats | None:
        """A bound on what they add to each column's noise, as the fit takes it, beside a record decayed to `clock`.

        None if they cannot wait, as when they are not plausible.
        """
        if self.in_single and not _are_in_range(_measured_roundoffs(self.stretches)):
            return None
        shape, noise = self.stretches.shape, np.zeros(self.stretches.shape.span)
        return noise if gram.measure_noise(shape, self.stretches.values, about_zero, noise) else None

    def copy(self) -> "RawSums":
        return self._replace(stretches=self.stretches.copy())

    def records(self) -> tuple[Records, bool]:
        """A centred record for each group, and whether all are plausible. This uses the sums up."""
        records, shape = self.stretches, self.stretches.shape
        in_range = not self.in_single or _close_single_sums(records)
        plausible = gram.centre_all(shape, records.values) and in_range
        groups = len(records) - len(self.groups_of_extras)
        if groups < len(records):
            merge_all(shape, records.values, self.groups_of_extras, records.values[groups:], self.rate)
            records = records[:groups].copy()
        return records, plausible


def sum_columns(
    batch: Batch, placement: Placement, precisions: Precisions, shape: Shape, threads: int, earlier: Any = None
) -> RawSums:
    """The summer of dense and of sparse rows. It resumes the `RawSums` of dense ones that do not decay."""
    matrix, fading, is_uniform = batch.sparse, placement.fading, isinstance(precisions, int)
    weights_and_times, in_single = [batch.rows.weights, batch.rows.times], is_uniform and precisions == SINGLE
    if matrix is None:
        row_work = (shape.p + 9) * (shape.p + 7 + 2 * shape.k)
        table = batch.column_table(shape.p, shape.k, weights_and_times)
        as_they_lie = is_uniform and precisions == DOUBLE and placement.order is None
        method = _Method.NARROW if as_they_lie and unpacked.can_sum_unpacked(shape, table) else _Method.TILED
    else:
        method, entries = _Method.SPARSE, matrix.nnz // matrix.shape[0] + 2
        row_work = _WORK_PER_SPARSE_PAIR * entries * (entries // 2 + shape.k)
        table = column_table([*batch.targets, *weights_and_times], shape.k + 2)
    resumed = 0 if earlier is None else len(earlier.stretches)
    details = resumed, shape, row_work, method, threads
    if len(placement.slots) == 1 and isinstance(precisions, int):
        schedule = _schedule_of_one_group(placement.bounds.item(1), precisions, *details)
    else:
        schedule = _schedule(placement.bounds, precisions, *details)
    if earlier is not None and resumed >= schedule.records:
        sums: RawSums = earlier.copy()
    else:
        sums = RawSums(Records.empty(shape, schedule.records), schedule.groups_of_extras, fading.rate, in_single)
        if earlier is not None:
            sums.stretches.values[:resumed] = earlier.stretches.values

    def work(counter: Integers) -> None:
        common = (counter, schedule.tasks, shape, sums.stretches.values, table, address_of(placement.order), fading)
        if batch.sparse is not None:  # naming the batch keeps its memory alive
            sparse.sum_sparse(*common, matrix_table(matrix), sparse.new_sparse_workspace(shape))
        elif method is _Method.NARROW:
            unpacked.sum_unpacked(*common, gram.new_workspace(shape, schedule.packed_columns))
        else:
            gram.sum_dense(*common, gram.new_workspace(shape, schedule.packed_columns, in_single), in_single or None)

    run_tasks(work, schedule.threads, threads)
    return sums
