"""Read the arguments of an update that are plain objects into a block. It converts, and judges nothing."""

from typing import NamedTuple

import numpy as np

from streamridge.kernels import abi
from streamridge.kernels.admitting.block import ACCEPTED, BY_ROW_NUMBER, Block
from streamridge.kernels.codegen.compiler import PythonObject, direct_kernel, helper
from streamridge.kernels.codegen.simd import at
from streamridge.kernels.reading.objects import (
    INT,
    NONE,
    NUMPY_INT,
    Reader,
    kind_of,
    read_integers,
    read_rows,
    read_values,
)

_LARGEST_OFFSET = 2**63 - 2  # so that it can be raised by one


class Readers(NamedTuple):
    """Where one is None, the caller writes those values."""

    features: Reader | None
    targets: Reader | None
    weights: Reader
    times: Reader


_FEATURES, _TARGETS, _WEIGHTS, _TIMES = range(len(Readers._fields))


@helper
def _fill(values: np.ndarray, count: int, value: float) -> None:
    """A loop over one array, from its start, compiles to vector instructions."""
    for place in range(count):
        values[place] = value


@direct_kernel
def read_arguments(
    readers: PythonObject,
    block: Block,
    first: int,
    n: int,
    one_row: bool,
    X: PythonObject,
    y: PythonObject,
    keys: PythonObject,
    weights: PythonObject,
    times: PythonObject,
    folds: PythonObject,
    offsets: PythonObject,
) -> bool:
    """Fill n rows from `first` on, or return False if some argument has another shape. Keys and folds are numbers."""
    of_features, of_targets = abi.tuple_item(at(readers), _FEATURES), abi.tuple_item(at(readers), _TARGETS)
    numbers, of_times = abi.tuple_item(at(readers), _WEIGHTS), abi.tuple_item(at(readers), _TIMES)
    _fill(block.verdicts[first:], n, ACCEPTED)
    _fill(block.weights[first:], n, 1.0)
    _fill(block.folds[first:], n, BY_ROW_NUMBER)

    is_read = read_integers(numbers, at(keys), n, True, at(block.keys, first))
    if kind_of(numbers, at(weights)) != NONE:
        is_read &= read_values(numbers, at(weights), n, True, (at(block.weights, first), 8))
    if kind_of(numbers, at(times)) != NONE:
        is_read &= read_values(of_times, at(times), n, True, (at(block.positions, first), 8))
    if kind_of(numbers, at(folds)) != NONE:
        is_read &= read_integers(numbers, at(folds), n, True, at(block.folds, first))
    if kind_of(numbers, at(offsets)) != NONE:
        is_read &= not one_row or kind_of(numbers, at(offsets)) in (INT, NUMPY_INT)
        is_read &= read_integers(numbers, at(offsets), n, one_row, at(block.offsets, first))
        for row in range(first, first + n):
            is_read &= 0 <= block.offsets[row] <= _LARGEST_OFFSET

    targets, row_step = at(block.values, first, block.first_target), block.values.strides[0]
    if is_read and kind_of(numbers, of_targets) != NONE:
        is_flat = block.targets == 1 and read_values(numbers, at(y), n, one_row, (targets, row_step))
        is_read = is_flat or read_rows(of_targets, at(y), one_row, n, (targets, row_step, 8))
    if is_read and kind_of(numbers, of_features) != NONE:
        is_read = read_rows(of_features, at(X), one_row, n, (at(block.values, first), row_step, 8))
    return is_read
