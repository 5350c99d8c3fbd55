"""A buffer for small updates. Summarising has a cost per call, so a few rows are only checked and copied."""

import math
import struct
from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np

from streamridge.inputs.batch import Batch, Rows
from streamridge.inputs.encoding import invalid
from streamridge.inputs.vectors import Vector
from streamridge.kernels.columns import FIELDS, address_of, aligned_zeros, column_table
from streamridge.kernels.record import padded
from streamridge.kernels.staging import rows_are_valid, stage

_DENSE_BYTES = 512 << 10  # it should stay in the second-level cache
_FEWEST_ROWS = 2048
_MOST_BYTES = 32 << 20
_DEFAULTS = {"weights": 1.0, "times": 0.0, "folds": -1, "keys": 0}
_PLAIN_NUMBERS = (float, int, np.floating, np.integer)


class Stage:
    """Dense rows. Rows past `count` are scratch space.

    It is full at `limit` rows, and has room for half as many again, so a small batch always fits.
    """

    def __init__(self, p: int, k: int, limit: int, names: Sequence[str] = ()) -> None:
        self.p, self.k, self.limit, self.most, self.count = p, k, limit, max(1, limit // 2), 0
        self.vectors: dict[str, Vector] = {}
        self.buffer = aligned_zeros(limit + self.most + 1, padded(p + k))
        self._table = np.zeros((p + k, FIELDS), np.int64)
        self._start, self._row_bytes = address_of(self.buffer), self.buffer.strides[0]
        self._pick = itemgetter(*names) if len(names) > 1 and k == 1 else None
        self._write = struct.Struct(f"{p + k}d").pack_into
        self._bytes = self.buffer.reshape(-1).view(np.uint8).data

    @staticmethod
    def limit_for(m: int, summary_bytes: int) -> int:
        """Enough rows that summarising them outweighs visiting the records they go to."""
        return max(_FEWEST_ROWS, min(max(_DENSE_BYTES, summary_bytes), _MOST_BYTES) // (8 * padded(m)))

    @property
    def is_full(self) -> bool:
        return self.count >= self.limit

    def suits(self, batch: Batch) -> bool:
        return batch.sparse is None and batch.rows.count <= self.most and not self.is_full

    def take_row(self, x: Any, y: Any) -> bool:
        """Take a plain row if it is valid and there is room. Anything else is for the general path to judge."""
        count = self.count
        if count >= self.limit or not (type(y) is float or isinstance(y, _PLAIN_NUMBERS)):
            return False
        try:
            if type(x) is np.ndarray:
                taken = stage(self._table, self.buffer, count, 0, self.p, id(x), 0, float(y))
            elif type(x) is dict and self._pick is not None:
                offset = count * self._row_bytes
                self._write(self._bytes, offset, *self._pick(x), y)
                taken = rows_are_valid(self._start + offset, self._start + offset + self._row_bytes)
            else:
                return False
        except (KeyError, OverflowError, struct.error):
            return False
        self.count = count + taken
        return bool(taken)

    def take_arrays(self, X: Vector, y: Vector) -> int:
        """Like `take_row`, for two ndarrays; returns how many rows."""
        if self.count >= self.limit:
            return 0
        taken = stage(self._table, self.buffer, self.count, self.most, self.p, id(X), id(y), 0.0)
        self.count += taken
        return taken

    def take(self, batch: Batch) -> bool:
        """Take a batch that suits. Returns whether all its values are valid."""
        rows, start = batch.rows, self.count
        table = column_table([*batch.dense, *batch.targets], self.p + self.k)
        order = 0 if rows.chosen is None else address_of(rows.chosen)
        valid = stage(table, self.buffer, start, rows.count, self.p, 0, order, 0.0) > 0
        given = rows.vectors()
        if given or self.vectors:
            new = {name: np.full(len(self.buffer), _DEFAULTS[name]) for name in given if name not in self.vectors}
            self.vectors = self.vectors | new
            for name, vector in self.vectors.items():
                vector[start : start + rows.count] = rows.picked(given[name]) if name in given else _DEFAULTS[name]
        self.count = start + rows.count
        return valid

    def batch(self) -> Batch:
        """The rows taken, as views of the buffer."""
        values, rows = self.buffer[: self.count], Rows(self.count)
        for name, vector in self.vectors.items():
            setattr(rows, name, vector[: self.count])
        return Batch([values[:, : self.p]], None, [values[:, self.p : self.p + self.k]], rows)

    def clear(self) -> None:
        self.count, self.vectors = 0, {}


class SparseStage(Stage):
    """Sparse rows. It is full when their nonzeros are a fair share of the cells of the record they will go to."""

    def __init__(self, width: int, k: int) -> None:
        self.width, self._nonzeros = width, max(1 << 15, width * width // 16)
        super().__init__(0, k, max(_FEWEST_ROWS, math.ceil(self._nonzeros / padded(k))))
        self._pointers = np.zeros(len(self.buffer), np.int32)
        self._indices, self._values = np.empty(2 * self._nonzeros, np.int32), np.empty(2 * self._nonzeros)

    @property
    def is_full(self) -> bool:
        return super().is_full or bool(self._pointers[self.count] >= self._nonzeros)

    def suits(self, batch: Batch) -> bool:
        small = batch.sparse is not None and batch.sparse.nnz <= self._nonzeros and batch.rows.count <= self.most
        return small and not self.is_full

    def take(self, batch: Batch) -> bool:
        matrix = batch.sparse if batch.rows.chosen is None else batch.sparse[batch.rows.chosen]
        start = self._pointers[self.count]
        self._pointers[self.count : self.count + len(matrix.indptr)] = start + matrix.indptr
        self._indices[start : start + matrix.nnz], self._values[start : start + matrix.nnz] = (
            matrix.indices,
            matrix.data,
        )
        return super().take(batch) and not invalid(matrix.data).any()

    def batch(self) -> Batch:
        from scipy.sparse import csr_array

        end = self._pointers[self.count]
        parts = (self._values[:end], self._indices[:end], self._pointers[: self.count + 1])
        return super().batch()._replace(dense=[], sparse=csr_array(parts, shape=(self.count, self.width)))


def copy_of_row(batch: Batch, row: int, p: int, k: int) -> Batch:
    """One row, dense, in memory of its own."""
    rows = replace(batch.rows, chosen=np.array([row]))
    copy = Stage(p if batch.sparse is None else 0, k, 1)
    copy.take(batch._replace(rows=rows))
    return (
        copy.batch()
        if batch.sparse is None
        else copy.batch()._replace(dense=[batch.sparse[[row]].toarray().astype(np.float64)])
    )
