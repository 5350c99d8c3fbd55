"""Read the arguments of an update that are plain objects into a block. It converts, and judges nothing."""

from streamridge.kernels.admitting.block import ACCEPTED, BY_ROW_NUMBER, Block
from streamridge.kernels.codegen.compiler import PythonObject, direct_kernel, helper
from streamridge.kernels.codegen.simd import at
from streamridge.kernels.columns import Integers
from streamridge.kernels.reading.objects import INT, NONE, NUMPY_INT, Reader, kind_of, read_rows, read_values


@helper
def _read_counts(reader: Reader, given: int, repeat: bool, out: Integers, first: int, n: int) -> bool:
    """Integers from 0 that can be raised by one."""
    is_read = read_values(reader, given, n, True, repeat, at(out, first), 8)
    for row in range(first, first + n):
        is_read &= 0 <= out[row] < 2**63 - 1
    return is_read


@direct_kernel
def read_arguments(
    reader: Reader,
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
    units_per_second: float,
) -> bool:
    """Fill n rows from `first` on, or return False if some argument must be converted first. `keys` are numbers."""
    p, k, row_step = block.first_target - 1, block.targets, block.values.strides[0]
    rows, targets = at(block.values, first), at(block.values, first, block.first_target)
    for row in range(first, first + n):
        block.verdicts[row], block.weights[row], block.folds[row] = ACCEPTED, 1.0, BY_ROW_NUMBER

    if not read_rows(reader, at(X), one_row, n, (0, p), (rows, row_step)):
        return False
    is_flat = k == 1 and read_values(reader, at(y), n, False, one_row, targets, row_step)
    first_name = len(reader.names) - k
    if not (is_flat or read_rows(reader, at(y), one_row, n, (first_name, k), (targets - 8 * first_name, row_step))):
        return False

    is_read = read_values(reader, at(keys), n, True, True, at(block.keys, first), 8)
    if kind_of(reader, at(weights)) != NONE:
        is_read &= read_values(reader, at(weights), n, False, True, at(block.weights, first), 8)
    if kind_of(reader, at(times)) != NONE:
        is_read &= read_values(reader, at(times), n, False, True, at(block.positions, first), 8)
        for row in range(first, first + n):
            block.positions[row] /= units_per_second
    if kind_of(reader, at(folds)) != NONE:
        is_read &= _read_counts(reader, at(folds), True, block.folds, first, n)
    if kind_of(reader, at(offsets)) != NONE:
        is_read &= not one_row or kind_of(reader, at(offsets)) in (INT, NUMPY_INT)
        is_read &= _read_counts(reader, at(offsets), one_row, block.offsets, first, n)
    return is_read
