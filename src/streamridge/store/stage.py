"""Where a few rows wait, checked and counted, until there are enough of them to sum, or the model is read."""

from functools import lru_cache
from typing import Any

import numpy as np

from streamridge.inputs.batch import Batch, Rows
from streamridge.inputs.vectors import invalid
from streamridge.kernels.admitting.block import Block
from streamridge.kernels.columns import address_of, aligned_zeros
from streamridge.kernels.record import Shape, record_size, shape_of
from streamridge.kernels.stage import COUNT, FOLD, GAPS, KEY, POSITION, WEIGHT, WEIGHTED, Staged, copy_rows
from streamridge.store.bank import NARROW_COLUMNS
from streamridge.store.journal import Journal
from streamridge.store.summarise import WORK_PER_THREAD, dense_row_work

_MOST_SLOTS = 8  # that a stage makes room for
_WIDE_ROWS = 2048
_WIDE_BYTES = 32 << 20
_SHARED_BYTES = 1 << 20


def usual_capacity(shape: Shape, folds: int, keyed: bool) -> int:
    """Enough rows that summing them outweighs visiting their slots, in about the memory of a record or two."""
    if shape.columns <= NARROW_COLUMNS:
        return min(max(32, (shape.columns - 7) // 4 * 32), 512) * (_MOST_SLOTS if keyed else min(folds, _MOST_SLOTS))
    return min(_WIDE_ROWS, max(_WIDE_BYTES // 8, record_size(shape) // 4) // shape.span)


def shared_capacity(shape: Shape) -> int:
    """The rows of an overflow stage, which a narrow model takes for one batch. More would be worth a second thread."""
    if shape.columns > NARROW_COLUMNS:
        return 0
    return min(_SHARED_BYTES // (8 * shape.span), 2 * WORK_PER_THREAD // dense_row_work(shape))


@lru_cache(maxsize=4)
def idle_stages(shape: Shape, copies: int, tracks_errors: bool) -> list["Stage"]:
    """Empty stages of `shared_capacity`. Whoever pops one may append it again."""
    return []


class Stage:
    """Dense rows, in the store's columns."""

    def __init__(self, shape: Shape, capacity: int, copies: int = 1, tracks_errors: bool = False) -> None:
        self.shape, self.capacity, self.copies = shape, capacity, copies
        """How often each row is staged: twice where the POOL learns it too."""
        self._values, self._status = aligned_zeros(capacity, shape.span), np.zeros(3, np.int64)
        self._numbers, self._labels = np.zeros((3, capacity)), np.zeros((3, capacity), np.int64)
        self._errors = np.full((capacity, shape.k) if tracks_errors else (0, 0), np.nan)
        self._verdicts = np.zeros(capacity, np.int8)
        self._make_views()

    def _make_views(self) -> None:
        self.arrays = Staged(self._status, self._values, self._numbers, self._labels)
        (weights, positions, pool_positions), (keys, folds, offsets) = self._numbers, self._labels
        vectors = weights, positions, keys, folds, offsets, self._errors, self._verdicts, pool_positions
        self.block = Block(self._values, self.shape.p + 1, self.shape.k, *vectors, self._status)

    def __setstate__(self, copied: dict[str, Any]) -> None:
        """A deep copy of a view is no view of the copy."""
        vars(self).update(copied)
        self._make_views()

    @property
    def count(self) -> int:
        return int(self.arrays.status.item(COUNT))

    @property
    def has_gaps(self) -> bool:
        """Whether some row may lack a target."""
        return bool(self.arrays.status.item(GAPS))

    def batch(self) -> Batch:
        """The rows, as views of the stage."""
        (status, values, numbers, labels), count, p = self.arrays, self.count, self.shape.p
        weights = numbers[WEIGHT, :count] if status[WEIGHTED] else None
        rows = Rows(count, weights, numbers[POSITION, :count], labels[FOLD, :count], labels[KEY, :count])
        return Batch([values[:count, :p]], None, [values[:count, p + 1 : self.shape.columns]], rows)

    def keep(self, journal: Journal) -> None:
        """Get ready to be emptied. More rows may take the place of these before the change is complete."""
        status, values, numbers, labels = self.arrays
        for array, index in (
            (values, np.s_[: self.count]),
            (numbers, np.s_[:]),
            (labels, np.s_[:]),
            (status, np.s_[:]),
        ):
            journal.keep(array, index)

    def clear(self) -> None:
        self.arrays.status[:] = 0


class SparseStage(Stage):
    """Sparse rows. It is full when their nonzeros are a fair share of the cells of the record they will go to."""

    def __init__(self, shape: Shape) -> None:
        self._width, nonzeros = shape.p, max(1 << 16, shape.p * shape.p // 8)
        targets = shape_of(0, shape.k)
        super().__init__(targets, max(min(_WIDE_ROWS, _WIDE_BYTES // (8 * targets.span)), nonzeros // targets.span))
        self._pointers = np.zeros(self.capacity + 1, np.int32)
        self._indices, self._entries = np.empty(nonzeros, np.int32), np.empty(nonzeros)

    def has_room_for(self, batch: Batch) -> bool:
        return self.count + batch.rows.count <= self.capacity and self._pointers[self.count] + batch.sparse.nnz <= len(
            self._entries
        )

    def could_hold(self, batch: Batch) -> bool:
        """Whether it suits the batch once it is empty. A batch that all but fills it gains nothing by waiting."""
        return bool(batch.rows.count <= self.capacity // 2 and batch.sparse.nnz <= len(self._entries) // 2)

    def put(self, batch: Batch, has_gaps: bool, journal: Journal) -> bool:
        """Take rows that were counted by row. Returns whether all their values are valid."""
        matrix = batch.sparse if batch.rows.chosen is None else batch.sparse[batch.rows.chosen]
        new = slice(self._pointers[self.count], self._pointers[self.count] + matrix.nnz)
        self._pointers[self.count : self.count + len(matrix.indptr)] = new.start + matrix.indptr
        self._indices[new], self._entries[new] = matrix.indices[: matrix.nnz], matrix.data[: matrix.nnz]
        return self._put_targets(batch, has_gaps, journal) and not invalid(self._entries[new]).any()

    def _put_targets(self, batch: Batch, has_gaps: bool, journal: Journal) -> bool:
        (status, values, numbers, labels), rows, shape = self.arrays, batch.rows, self.shape
        assert rows.times is not None
        assert rows.folds is not None
        new = slice(self.count, self.count + rows.count)
        table = batch.column_table(shape.p, shape.k)
        valid = copy_rows(values, new.start, table, address_of(rows.chosen), rows.count, np.zeros(shape.span))
        numbers[WEIGHT, new] = 1.0 if rows.weights is None else rows.picked(rows.weights)
        labels[KEY, new] = 0 if rows.keys is None else rows.picked(rows.keys)
        numbers[POSITION, new], labels[FOLD, new] = rows.picked(rows.times), rows.picked(rows.folds)
        journal.keep(status, slice(None))
        status[COUNT], status[WEIGHTED] = new.stop, status[WEIGHTED] or rows.weights is not None
        status[GAPS] |= has_gaps
        return valid

    def batch(self) -> Batch:
        from scipy.sparse import csr_array

        end = self._pointers[self.count]
        parts = (self._entries[:end], self._indices[:end], self._pointers[: self.count + 1])
        return super().batch()._replace(dense=[], sparse=csr_array(parts, shape=(self.count, self._width)))

    def keep(self, journal: Journal) -> None:
        end = self._pointers[self.count]
        for array, stop in ((self._entries, end), (self._indices, end), (self._pointers, self.count + 1)):
            journal.keep(array, slice(stop))
        super().keep(journal)
