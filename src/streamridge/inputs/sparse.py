"""SciPy's sparse matrices, in any format.

SciPy's compiled routines trust a matrix's indices, and write outside its memory if they are wrong. So each format
is checked before anything converts it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamridge.errors import InputError
from streamridge.inputs.tables import Key, Table
from streamridge.inputs.vectors import Vector, as_numbers


class Sparse(Table):
    """Compressed rows, with indices in range and rising."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix
        self.length, self.width = matrix.shape

    @classmethod
    def read(cls, given: Any) -> "Sparse":
        from scipy.sparse import issparse

        if given.ndim != 2:
            raise InputError(f"the sparse array has shape {given.shape}; expected (rows, columns)")
        try:
            matrix = _checked(given if issparse(given) else given.tocsr())
            if matrix.format != "csr":
                matrix = _checked(matrix.tocsr())
        except InputError:
            raise
        except (ValueError, TypeError, OverflowError) as error:
            raise InputError(
                f"the sparse matrix is malformed ({error}); expected indices that count from 0 and lie within its "
                f"shape {given.shape}, each with one value"
            ) from error
        if not matrix.has_canonical_format:
            matrix = matrix.astype(np.float64)
            matrix.sum_duplicates()
        return cls(matrix)

    def array(self, key: Key) -> Vector:
        raise InputError("sparse rows cannot have categorical columns; one-hot encode them, or pass a frame")

    def slice(self, start: int, stop: int) -> Table:
        return Sparse(self.matrix[start:stop])

    def text_in(self, keys: Sequence[Key]) -> None:
        return None


def _checked(given: Any) -> Any:
    """The same matrix as a new object, since SciPy trusts flags that editing the arrays leaves stale."""
    from scipy import sparse

    if given.format == "dok":
        given = given.tocoo()
    if given.format == "lil":
        lengths = list(map(len, given.rows))
        if len(lengths) != given.shape[0] or lengths != list(map(len, given.data)):
            raise ValueError("its lists of indices and of values differ in length")
        return given

    values = as_numbers(given.data, "the sparse matrix")
    if given.format != "csr":  # converting it sums repeated entries, which would overflow small integers
        values = values.astype(np.float64, copy=False)
    if given.format == "coo":
        return sparse.coo_array((values, (given.row, given.col)), shape=given.shape)
    if given.format == "dia":
        return sparse.dia_array((values, given.offsets), shape=given.shape)

    indices, pointers = np.ascontiguousarray(given.indices), np.ascontiguousarray(given.indptr)
    if (pointers[1:] < pointers[:-1]).any():  # SciPy's check leaves this out if the last pointer is 0
        raise ValueError("its pointers decrease")
    matrix = getattr(sparse, f"{given.format}_array")((values, indices, pointers), shape=given.shape)
    matrix.check_format(full_check=True)
    return matrix
