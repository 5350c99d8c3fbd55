"""Reading compressed sparse rows, and predicting them.

A column table of three rows describes the matrix: its row pointers, its indices (rising within each row, and
in range) and its values.
"""

from typing import Any

from numba import types

from streamridge.kernels.codegen.compiler import kernel
from streamridge.kernels.codegen.emit import I32, I64, Variable, cases, emitted
from streamridge.kernels.codegen.pairs import add, exact_product, subtract
from streamridge.kernels.codegen.simd import at, claim, load_integer, load_scalar
from streamridge.kernels.codegen.target import LANES
from streamridge.kernels.columns import ADDRESS, STEP, TYPE, Floats, Integers, column_table, invalid_lanes, read_number
from streamridge.kernels.predicting.predict import FIRST, PLAN, STOP, coef_address, parts_of
from streamridge.kernels.reading.pack import row_at

POINTERS, INDICES, VALUES = range(3)


def matrix_table(matrix: Any) -> Integers:
    return column_table([matrix.indptr, matrix.indices, matrix.data], 3)


@emitted(types.int64)
def index_at(table: Any, column: Any, position: Any) -> Any:
    """An entry of a contiguous int32 or int64 column."""
    start, step = load_integer(table, column, ADDRESS), load_integer(table, column, STEP)
    address, result = start + position * step, Variable(position)
    for size in cases(step, (4, 8)):
        result.set(step.new(step.builder.sext(address.read(I32 if size == 4 else I64).ir, I64)))
    return result.get()


@emitted(types.float64)
def value_at(table: Any, column: Any, position: Any) -> Any:
    start, step = load_integer(table, column, ADDRESS), load_integer(table, column, STEP)
    return read_number(start + position * step, load_integer(table, column, TYPE))


@kernel
def predict_sparse(
    counter: Integers, tasks: Integers, out: Floats, matrix: Integers, order: int, plans: Floats, p: int
) -> bool:
    """Like `predict_target`. Summing in pairs keeps the digits that centring keeps there."""
    k, invalid = out.shape[1], 0
    while True:
        index = claim(counter)
        if index >= len(tasks):
            return invalid == 0
        centre = at(plans, tasks[index, PLAN])
        level = parts_of(centre, p, k)[1]
        for target in range(k):
            coef, step = coef_address(centre, p, k, target, 0), 8 if k == 1 else 8 * LANES
            intercept = (load_scalar(level + 8 * target), 0.0)
            for j in range(p):
                intercept = subtract(
                    intercept, exact_product(load_scalar(centre + 8 * j), load_scalar(coef + step * j))
                )
            for position in range(tasks[index, FIRST], tasks[index, STOP]):
                row, result = row_at(order, position), intercept
                for entry in range(index_at(matrix, POINTERS, row), index_at(matrix, POINTERS, row + 1)):
                    slope = load_scalar(coef + step * index_at(matrix, INDICES, entry))
                    result = add(result, exact_product(value_at(matrix, VALUES, entry), slope))
                out[row, target] = result[0]
                invalid |= invalid_lanes(result[0])
