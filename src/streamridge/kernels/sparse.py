"""Sum and predict compressed sparse rows, at a cost that follows their nonzeros.

A column table of three rows describes the matrix: its row pointers, its indices (rising within each row, and
in range) and its values. Scattered updates wait on memory, not arithmetic, so they are always made in pairs.
"""

from typing import Any

from numba import types

from streamridge.kernels.columns import ADDRESS, STEP, TYPE, Floats, Integers, column_table, count_invalid, read_number
from streamridge.kernels.compiler import LANES, helper, kernel
from streamridge.kernels.emit import I32, I64, Variable, cases, emitted
from streamridge.kernels.gram import BAND_START, BAND_STOP, FIRST, RECORD, SAMPLE_ROWS, STOP, close_sums, sample_rows
from streamridge.kernels.pack import row_at
from streamridge.kernels.pairs import add, exact_product, exact_sum, multiply, pair_at, scale, store_pair, subtract
from streamridge.kernels.predict import PLAN
from streamridge.kernels.record import EXTRA_ROWS
from streamridge.kernels.simd import at, claim, load_integer, load_scalar, smaller
from streamridge.kernels.weights import Clock, fill_weights, newest_time

POINTERS, INDICES, VALUES = range(3)
WEIGHT_ROWS = 64


def matrix_table(matrix: Any) -> Integers:
    return column_table([matrix.indptr, matrix.indices, matrix.data], 3)


@emitted(types.int64)
def _index(table: Any, column: Any, position: Any) -> Any:
    """An entry of a contiguous int32 or int64 column."""
    start, step = load_integer(table, column, ADDRESS), load_integer(table, column, STEP)
    address, result = start + position * step, Variable(position)
    for size in cases(step, (4, 8)):
        result.set(step.new(step.builder.sext(address.read(I32 if size == 4 else I64).ir, I64)))
    return result.get()


@emitted(types.float64)
def _value(table: Any, column: Any, position: Any) -> Any:
    start, step = load_integer(table, column, ADDRESS), load_integer(table, column, STEP)
    return read_number(start + position * step, load_integer(table, column, TYPE))


@helper
def _choose_shift(matrix: Integers, table: Integers, rows: Any, shift: Floats, shifted: Integers) -> int:
    """Shift the targets, and each column that all the sampled rows have, by one row's values.

    Lists those columns in `shifted`, ending with p, and returns p.
    """
    (order, first, length), p = rows, len(shift) - (len(table) - 2)
    sample_rows(table, rows, shifted)
    leader = shifted[0]
    for j in range(p):
        shift[j], shifted[j] = 0.0, 0
    for sample in range(SAMPLE_ROWS):
        row = row_at(order, first + sample * length // SAMPLE_ROWS)
        for entry in range(_index(matrix, POINTERS, row), _index(matrix, POINTERS, row + 1)):
            shifted[_index(matrix, INDICES, entry)] += 1
    count = 0
    for entry in range(_index(matrix, POINTERS, leader), _index(matrix, POINTERS, leader + 1)):
        column = _index(matrix, INDICES, entry)
        if shifted[column] == SAMPLE_ROWS:
            shift[column], shifted[count] = _value(matrix, VALUES, entry), column
            count += 1
    shifted[count] = p
    for j in range(p, len(shift)):
        shift[j] = _value(table, j - p, leader)
    return p


@kernel
def sum_sparse(
    counter: Integers,
    tasks: Integers,
    records: Floats,
    table: Integers,
    order: int,
    clock: Clock,
    matrix: Integers,
    scratch: Floats,
    integers: Integers,
) -> None:
    """Like `sum_dense`, where `table` describes only the targets, weights and times."""
    m = records.shape[2] - EXTRA_ROWS
    shift, weights, columns, shifted = scratch[2, :m], at(scratch, 3), integers[0], integers[1]
    while True:
        index = claim(counter)
        if index >= len(tasks):
            return
        first, stop, record = tasks[index, FIRST], tasks[index, STOP], records[tasks[index, RECORD]]
        band_start, band_stop = tasks[index, BAND_START], tasks[index, BAND_STOP]
        now = newest_time(table, (order, first, stop - first), clock)
        p = _choose_shift(matrix, table, (order, first, stop - first), shift, shifted)
        counted, squared = 0.0, 0.0
        for position in range(first, stop):
            if (position - first) % WEIGHT_ROWS == 0:
                totals = fill_weights(
                    table, (order, position, smaller(WEIGHT_ROWS, stop - position)), clock, now, weights
                )
                counted, squared = counted + totals[0], squared + totals[1]
            weight, row = load_scalar(weights + (position - first) % WEIGHT_ROWS * 8), row_at(order, position)

            # The shifted row: its nonzeros, the shifted columns that it lacks, its targets, and a one.
            entry, end, due, count = _index(matrix, POINTERS, row), _index(matrix, POINTERS, row + 1), 0, 0
            while entry < end or shifted[due] < p:
                stored = _index(matrix, INDICES, entry) if entry < end else p
                column, value = smaller(stored, shifted[due]), 0.0
                due += column == shifted[due]
                if column == stored:
                    value = _value(matrix, VALUES, entry)
                    entry += 1
                columns[count] = column
                store_pair(exact_sum(value, -load_scalar(shift, column)), scratch, count)
                count += 1
            for column in range(p, m + 1):
                columns[count] = column
                pair = exact_sum(_value(table, column - p, row), -shift[column]) if column < m else (1.0, 0.0)
                store_pair(pair, scratch, count)
                count += 1

            for a in range(count):
                i = load_integer(columns, a)
                if band_start <= i < band_stop:
                    left = scale(pair_at(scratch, a), weight)
                    for b in range(a + 1):
                        j = load_integer(columns, b)
                        store_pair(add(pair_at(record, i, j), multiply(left, pair_at(scratch, b))), record, i, j)
        if band_stop > m:
            close_sums(record, at(shift), (counted, squared, now), True)


@kernel
def predict_sparse(
    counter: Integers, tasks: Integers, out: Floats, matrix: Integers, order: int, plans: Floats, p: int
) -> bool:
    """Like `predict_dense`. Summing in pairs keeps the digits that centring keeps there."""
    k, invalid = out.shape[1], 0.0
    while True:
        index = claim(counter)
        if index >= len(tasks):
            return invalid == 0
        centre = at(plans, tasks[index, PLAN])
        level = centre + (p + 7) // 8 * 64
        for target in range(k):
            coef = level + (k + 7) // 8 * 64 + 8 * (target // LANES * p * LANES + target % LANES)
            intercept = (load_scalar(level + 8 * target), 0.0)
            for j in range(p):
                intercept = subtract(
                    intercept, exact_product(load_scalar(centre + 8 * j), load_scalar(coef + 8 * LANES * j))
                )
            for position in range(tasks[index, FIRST], tasks[index, STOP]):
                row, result = row_at(order, position), intercept
                for entry in range(_index(matrix, POINTERS, row), _index(matrix, POINTERS, row + 1)):
                    slope = load_scalar(coef + 8 * LANES * _index(matrix, INDICES, entry))
                    result = add(result, exact_product(_value(matrix, VALUES, entry), slope))
                out[row, target] = result[0]
                invalid = count_invalid(invalid, result[0])
