"""The stage, where small updates wait: summing has a cost per slot, which many rows should share."""

from streamridge.kernels.codegen.compiler import brief_kernel, helper
from streamridge.kernels.codegen.simd import at, load
from streamridge.kernels.codegen.target import VECTOR_BYTES
from streamridge.kernels.columns import Floats, Integers, invalid_lanes
from streamridge.kernels.reading.pack import pack

COUNT, WEIGHTED, GAPS = range(3)
"""A stage's `status`: how many rows it holds, and whether any has a weight other than 1, or lacks a target."""


@helper
def are_valid(start: int, stop: int) -> bool:
    """Whether all the values between two addresses in a padded buffer are numbers within range."""
    invalid = 0
    for address in range(start, stop, VECTOR_BYTES):
        invalid |= invalid_lanes(load(address))
    return invalid == 0


@brief_kernel
def copy_rows(values: Floats, first: int, table: Integers, order: int, n: int, zeros: Floats) -> bool:
    """Copy the rows that a column table describes to a stage's values. False if some value is invalid."""
    start, row_step = at(values, first), values.strides[0]
    pack(table, (len(table), values.shape[1]), (order, 0, n), at(zeros), (start, row_step, VECTOR_BYTES))
    return are_valid(start, start + n * row_step)
