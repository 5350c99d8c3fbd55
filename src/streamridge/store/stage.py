"""Where a few rows wait, checked and counted, until there are enough of them to sum, or the model is read."""

from functools import lru_cache

import numpy as np

from streamridge.inputs.batch import Batch, Rows
from streamridge.inputs.vectors import invalid
from streamridge.kernels.admitting.block import Block
from streamridge.kernels.columns import address_of, aligned_zeros
from streamridge.kernels.record import Shape, record_size, shape_of
from streamridge.kernels.stage import COUNT, GAPS, WEIGHTED, copy_rows
from streamridge.store.bank import NARROW_COLUMNS
from streamridge.store.journal import Journal

_MOST_SLOTS = 8  # that a stage makes room for
_WIDE_ROWS = 2048
_WIDE_BYTES = 32 << 20
_SHARED_BYTES = 1 << 20
_MOST_SHARED_ROWS = 8192


def usual_capacity(shape: Shape, folds: int, keyed: bool) -> int:
    """Enough rows that summing them outweighs visiting their slots, in about the memory of a record or two."""
    if shape.columns <= NARROW_COLUMNS:
        return min(max(32, (shape.columns - 7) // 4 * 32), 512) * (_MOST_SLOTS if keyed else min(folds, _MOST_SLOTS))
    return min(_WIDE_ROWS, max(_WIDE_BYTES // 8, record_size(shape) // 4) // shape.span)


def shared_capacity(shape: Shape) -> int:
    """The rows of an overflow stage, which a narrow model takes for one batch. More are quicker summed in place."""
    return min(_SHARED_BYTES // (8 * shape.span), _MOST_SHARED_ROWS)


@lru_cache(maxsize=4)
def idle_stages(shape: Shape, copies: int, tracks_errors: bool) -> list["Stage"]:
    """Empty stages of `shared_capacity`. Whoever pops one may append it again."""
    return []


class Stage:
    """Dense rows, in the store's columns."""

    def __init__(self, shape: Shape, capacity: int, copies: int = 1, tracks_errors: bool = False) -> None:
        self.shape, self.capacity, self.copies = shape, capacity, copies
        """How often each row is staged: twice where the POOL learns it too."""
        weights, positions, pool_positions = (np.zeros(capacity) for _ in range(3))
        keys, folds, offsets = (np.zeros(capacity, np.int64) for _ in range(3))
        self.block = Block(
            values=aligned_zeros(capacity, shape.span),
            first_target=shape.p + 1,
            targets=shape.k,
            weights=weights,
            positions=positions,
            keys=keys,
            folds=folds,
            offsets=offsets,
            errors=np.full((capacity, shape.k) if tracks_errors else (0, 0), np.nan),
            verdicts=np.zeros(capacity, np.int8),
            pool_positions=pool_positions,
            status=np.zeros(3, np.int64),
        )

    @property
    def count(self) -> int:
        return int(self.block.status.item(COUNT))

    @property
    def has_gaps(self) -> bool:
        """Whether some row may lack a target."""
        return bool(self.block.status.item(GAPS))

    def batch(self) -> Batch:
        """The rows, as views of the stage."""
        block, used, p = self.block, slice(self.count), self.shape.p
        weights = block.weights[used] if block.status[WEIGHTED] else None
        rows = Rows(self.count, weights, block.positions[used], block.folds[used], block.keys[used])
        return Batch([block.values[used, :p]], None, [block.values[used, p + 1 : self.shape.columns]], rows)

    def keep(self, journal: Journal) -> None:
        """Get ready to be emptied. More rows may take the place of these before the change is complete."""
        block = self.block
        journal.keep(block.values, slice(self.count))
        for vector in (block.weights, block.positions, block.keys, block.folds, block.status):
            journal.keep(vector, slice(None))

    def clear(self) -> None:
        self.block.status[:] = 0


class SparseStage(Stage):
    """Sparse rows. It is full when their nonzeros are a fair share of the cells of the record they will go to."""

    def __init__(self, shape: Shape) -> None:
        self._width, nonzeros = shape.p, max(1 << 16, shape.p * shape.p // 8)
        targets = shape_of(0, shape.k)
        super().__init__(targets, max(min(_WIDE_ROWS, _WIDE_BYTES // (8 * targets.span)), nonzeros // targets.span))
        self._pointers = np.zeros(self.capacity + 1, np.int32)
        self._indices, self._entries = np.empty(nonzeros, np.int32), np.empty(nonzeros)

    def has_room_for(self, batch: Batch) -> bool:
        rows, nonzeros = self.count + batch.rows.count, self._pointers[self.count] + batch.sparse.nnz
        return bool(rows <= self.capacity and nonzeros <= len(self._entries))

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
        block, status, rows, shape = self.block, self.block.status, batch.rows, self.shape
        assert rows.times is not None
        assert rows.folds is not None
        new = slice(self.count, self.count + rows.count)
        table = batch.column_table(shape.p, shape.k)
        valid = copy_rows(block.values, new.start, table, address_of(rows.chosen), rows.count, np.zeros(shape.span))
        block.weights[new] = 1.0 if rows.weights is None else rows.picked(rows.weights)
        block.keys[new] = 0 if rows.keys is None else rows.picked(rows.keys)
        block.positions[new], block.folds[new] = rows.picked(rows.times), rows.picked(rows.folds)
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
