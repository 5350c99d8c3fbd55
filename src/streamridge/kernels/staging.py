"""Check a few rows and copy them into a buffer, at the lowest cost per call.

A buffer holds plain rows of padded width. Its last row stays zero, and serves as the shift.
"""

from streamridge.kernels.columns import AS_COLUMNS, AS_ROW, Floats, Integers, count_invalid, describe, layout
from streamridge.kernels.compiler import LANES, VECTOR_BYTES, brief_kernel
from streamridge.kernels.pack import pack
from streamridge.kernels.simd import at, load, splat, total


@brief_kernel
def rows_are_valid(start: int, stop: int) -> bool:
    """Whether all the values between two addresses in a buffer are numbers within range."""
    invalid = splat(0.0)
    for address in range(start, stop, VECTOR_BYTES):
        invalid = count_invalid(invalid, load(address))
    return bool(total(invalid) == 0)


@brief_kernel
def stage(table: Integers, buffer: Floats, first: int, most: int, p: int, x_id: int, y_id: int, y: float) -> int:
    """Copy rows to `buffer[first:]`, and return how many: none if they are invalid, misshapen or over `most`.

    The rows are, by the arguments given:
      x_id 0           the `most` rows that `table` describes, taken in the order at address `y_id`
      x_id, most 0     one row: a 1-D ndarray, and `y`
      x_id, y_id       a 2-D ndarray, and an ndarray of targets
    """
    m, order, n = len(table), 0, most
    columns = m
    if x_id == 0:
        order = y_id
    else:
        dimensions, n, width = layout(x_id)
        if most == 0:
            if dimensions != 1 or n != p or m != p + 1:
                return 0
            n, columns = 1, p
        else:
            y_dimensions, y_length, k = layout(y_id)
            if dimensions != 2 or y_dimensions < 0 or width != p or y_length != n or p + k != m or n > most:
                return 0
            describe(table, p, k, y_id, AS_COLUMNS)
        describe(table, 0, p, x_id, AS_COLUMNS if most else AS_ROW)
    start, row_step = at(buffer, first), buffer.strides[0]
    pack(
        table,
        (columns, -(-m // LANES) * LANES),
        (order, 0, n),
        at(buffer, len(buffer) - 1),
        (start, row_step, VECTOR_BYTES),
    )
    if columns < m:
        buffer[first, p] = y
    return n if rows_are_valid(start, start + n * row_step) else 0
