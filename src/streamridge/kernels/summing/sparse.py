"""Sum the cross-products of sparse rows in pairs, at a cost that follows their nonzeros.

Adding each row's products where they belong would miss the cache every time. So a chunk of rows is first listed
as entries, and their visits sorted by column; then one row of the output at a time takes all its products.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from streamridge.kernels.codegen.compiler import helper, kernel
from streamridge.kernels.codegen.emit import Value, cases, emitted, loop
from streamridge.kernels.codegen.pairs import HIGH, LOW, Pair, accumulate, exact_sum, scale
from streamridge.kernels.codegen.simd import (
    at,
    biased_exponent,
    claim,
    if_below,
    larger,
    load_integer,
    load_scalar,
    magnitude,
    prefetch,
    smaller,
    store,
)
from streamridge.kernels.codegen.target import LINE_BYTES
from streamridge.kernels.columns import ADDRESS, Floats, Integers
from streamridge.kernels.predicting.csr import INDICES, POINTERS, VALUES, index_at, value_at
from streamridge.kernels.reading.pack import row_at
from streamridge.kernels.record import Record, Shape, record_at
from streamridge.kernels.summing.blocks import SAMPLE_ROWS, sample_rows
from streamridge.kernels.summing.gram import carry_patch, close_sums, square_column
from streamridge.kernels.summing.precision import EXTENDED
from streamridge.kernels.summing.triangle import Patch
from streamridge.kernels.summing.weights import Fading, fill_weights, newest_time

_WEIGHT_ROWS = 64
_DEPTHS = 16  # visits are also sorted by their place in the row, which makes the inner loop's length predictable
_VISITS_PER_CARRY = 256
_VISITS_AHEAD = 24
_ENTRY_BYTES = 16  # a column and a value; each row begins with its length and its weight


class SparseWorkspace(NamedTuple):
    """What one thread sums in."""

    scratch: Floats
    """The shifts, then the weights."""
    entries: Floats
    lows: Floats
    """The entries' low parts."""
    visits: Integers
    buckets: Integers
    shifted: Integers


class _OutputRow(NamedTuple):
    """The addresses of a row's high parts and of its own square's, and how far on the low parts lie."""

    highs: Any
    square: Any
    plane_step: Any


def new_sparse_workspace(shape: Shape) -> SparseWorkspace:
    columns = shape.columns
    entries = min(max(columns * shape.p // 8, 1 << 14), 1 << 22) + columns + 2
    visits, buckets = np.zeros(entries + _VISITS_AHEAD, np.int64), np.zeros((columns + 1) * _DEPTHS, np.int64)
    scratch, shifted = np.empty(columns + 3 * _WEIGHT_ROWS), np.empty(columns + SAMPLE_ROWS, np.int64)
    return SparseWorkspace(scratch, np.empty((entries, 2)), np.empty(entries), visits, buckets, shifted)


@helper
def _choose_shift(
    record: Record, matrix: Integers, table: Integers, rows: Any, rate: float, space: SparseWorkspace, leads: bool
) -> int:
    """Shift each column that is far from zero in all the sampled rows. Lists and counts the features among them.

    A shifted feature is an entry of every row, so no more are shifted than a typical row has entries. Of the bands of
    a record, the one that `leads` notes the shifts and the sample's exponents there.
    """
    (order, first, length), p, shift, shifted = rows, record.p, space.scratch, space.shifted
    most, sample = 0, shifted[-SAMPLE_ROWS:]
    weighted = table[-2, ADDRESS] != 0 or rate != 0
    if weighted:
        sample_rows(table, rows, rate == 0, sample)
    for number in range(SAMPLE_ROWS):
        row = row_at(order, first + number * length // SAMPLE_ROWS)
        most = larger(most, 8 + 2 * (index_at(matrix, POINTERS, row + 1) - index_at(matrix, POINTERS, row)))
        if not weighted:
            sample[number] = row
    for j in range(record.columns):
        shift[j], shifted[j] = 0.0, 0
    for number in range(SAMPLE_ROWS):
        row = sample[number]
        start, stop = index_at(matrix, POINTERS, row), index_at(matrix, POINTERS, row + 1)
        for entry in range(start, stop + record.k):
            j = index_at(matrix, INDICES, entry) if entry < stop else p + 1 + entry - stop
            value = value_at(matrix, VALUES, entry) if entry < stop else value_at(table, entry - stop, row)
            if number == 0:
                shift[j] = value
            shifted[j] += magnitude(value - shift[j]) * 4 < magnitude(shift[j])
            if leads and value != 0 and not 0 < record.exponents[j] < biased_exponent(value):
                record.exponents[j] = biased_exponent(value)
    count = 0
    for j in range(record.columns):
        if shifted[j] < SAMPLE_ROWS or (j < p and count == most):
            shift[j] = 0.0
        elif j < p:
            shifted[count] = j
            count += 1
        if leads:
            record.means[HIGH, j] = shift[j]
    shifted[count] = p
    return count


@helper
def _sort_visits(entries: int, used: int, band: tuple[int, int], buckets: Integers, visits: Integers) -> None:
    """List the band's entries as (row's start, depth in it). `buckets` goes from counts to ends."""
    total = 0
    for bucket in range(band[0] * _DEPTHS, band[1] * _DEPTHS):
        buckets[bucket], total = total, total + buckets[bucket]
    start = 0
    while start < used:
        length = load_integer(entries + start * _ENTRY_BYTES)
        for depth in range(length, 0, -1):
            column = load_integer(entries + (start + depth) * _ENTRY_BYTES)
            if column < band[0]:
                break
            bucket = at(buckets, column * _DEPTHS + smaller(depth, _DEPTHS - 1))
            place = load_integer(bucket)
            prefetch(at(visits, place))  # stores that miss the cache would wait for each other
            store(start << 32 | depth, visits, place)
            store(place + 1, bucket)
        start += length + 1


@emitted(types.void)
def _add_visit(out: _OutputRow, left: Pair, entries: Any, lows: Any, first: Any, stop: Any, own: Any) -> None:
    """Add `left` times some entries to their columns' cells, and times its `own` entry to its square."""
    for has_lows in cases(if_below(lows, 1, 0, 1), (0, 1)):

        def add(cell: Value, entry: Value, has_lows: int = has_lows) -> None:
            value = load_scalar(entries + entry * _ENTRY_BYTES + 8)
            right = value, load_scalar(lows + entry * 8) if has_lows else 0.0
            high, low = accumulate((load_scalar(cell), load_scalar(cell + out.plane_step)), left, right)
            store(high, cell)
            store(low, cell + out.plane_step)

        with loop(stop - first) as number:
            add(out.highs + load_integer(entries + (first + number) * _ENTRY_BYTES) * 8, first + number)
        add(out.square, own)


@helper
def _add_visits(record: Record, band: Any, entries: int, lows: int, buckets: Integers, visits: Integers) -> None:
    """Add each visited entry times the entries up to it in its row. `lows` is 0 if all low parts are."""
    first, plane_step = 0, at(record.products, LOW) - at(record.products, HIGH)
    for i in range(band[0], band[1]):
        stop, highs = buckets[(i + 1) * _DEPTHS - 1], at(record.products, HIGH, i)
        out = _OutputRow(highs, highs + 8 * square_column(record, i), plane_step)
        other_targets = larger(i - record.p - 1, 0)
        next_row, row_lines = highs + 8 * record.width, smaller(i, record.p) // 8 + 1
        for number in range(first, stop):
            prefetch(next_row + smaller(number - first, row_lines) * LINE_BYTES)
            prefetch(next_row + smaller(number - first, row_lines) * LINE_BYTES + plane_step)
            if (number - first) % _VISITS_PER_CARRY == 0:  # which also brings the row into the cache
                carry_patch(record, Patch(i, i + 1, 0, record.width))
            upcoming = load_integer(visits, number + _VISITS_AHEAD)
            for line in range(3):
                prefetch(entries + (upcoming >> 32) * _ENTRY_BYTES + line * (upcoming & 0xFFFFFFFF) * 8)
            visit = load_integer(visits, number)
            start, own = visit >> 32, (visit >> 32) + (visit & 0xFFFFFFFF)
            value = (load_scalar(entries + own * _ENTRY_BYTES + 8), load_scalar(lows + 8 * own) if lows else 0.0)
            left = scale(value, load_scalar(entries + start * _ENTRY_BYTES + 8))
            _add_visit(out, left, entries, lows, start + 1, own - other_targets, own)
        first = stop
        for bucket in range(i * _DEPTHS, (i + 1) * _DEPTHS):
            buckets[bucket] = 0


@kernel
def sum_sparse(
    counter: Integers,
    tasks: np.ndarray,
    shape: Shape,
    records: Floats,
    table: Integers,
    order: int,
    fading: Fading,
    matrix: Integers,
    space: SparseWorkspace,
) -> None:
    """Like `sum_dense`, where `table` describes only the targets, weights and times."""
    shift, entries, lows, visits, buckets, shifted = space
    p, columns = shape.p, shape.p + 1 + shape.k
    weights = at(shift, columns)
    while True:
        index = claim(counter)
        if index >= len(tasks):
            return
        task = tasks[index]
        first, stop, band = task.first, task.stop, (task.top, task.bottom)
        record, now = record_at(shape, records, task.record), newest_time(table, (order, first, stop - first), fading)
        shifted_count = _choose_shift(
            record, matrix, table, (order, first, stop - first), fading.rate, space, band[0] == 0
        )
        count, decay_sum, decay_squares, used, reserved, inexact = 0.0, 0.0, 0.0, 0, 0, False
        for position in range(first, stop):
            if (position - first) % _WEIGHT_ROWS == 0:
                rows = (order, position, smaller(_WEIGHT_ROWS, stop - position))
                counts = fill_weights(table, rows, fading, now, weights)
                count, decay_sum, decay_squares = count + counts[0], decay_sum + counts[1], decay_squares + counts[2]

            # The shifted row, as far as the band needs: nonzeros, shifted columns that it lacks, a one, and targets.
            row, header, due = row_at(order, position), used, 0
            entry, end, dense = index_at(matrix, POINTERS, row), index_at(matrix, POINTERS, row + 1), shifted[0]
            reserved += end - entry + shifted_count + shape.k + 2
            while True:
                stored = index_at(matrix, INDICES, entry) if entry < end else columns
                column, value = smaller(stored, dense), 0.0
                if column >= band[1]:
                    break
                if column == stored:
                    value = value_at(matrix, VALUES, entry)
                    entry += 1
                low = 0.0
                if column == dense:
                    if column < p:
                        due += 1
                    else:
                        value = value_at(table, column - p - 1, row) if column > p else 1.0
                    dense = shifted[due] if column < p else column + 1
                    value, low = exact_sum(value, -shift[column])
                    inexact |= low != 0
                used += 1
                store(column, entries, used, 0)
                store(value, entries, used, 1)
                store(low, lows, used)
                bucket = at(buckets, column * _DEPTHS + smaller(used - header, _DEPTHS - 1))
                store(load_integer(bucket) + (column >= band[0]), bucket)
            store(used - header, entries, header, 0)
            store(load_scalar(weights + (position - first) % _WEIGHT_ROWS * 8), entries, header, 1)
            used += 1

            # Chunks end by a count that no band affects, so neither does the order of the sums.
            if reserved + columns + 2 > len(lows) or position == stop - 1:
                _sort_visits(at(entries), used, band, buckets, visits)
                _add_visits(record, band, at(entries), at(lows) if inexact else 0, buckets, visits)
                used, reserved, inexact = 0, 0, False
        close_sums(record, Patch(task.top, task.bottom, task.left, task.right), EXTENDED)
        if band[0] == 0:
            record.rows, record.newest, record.decay_sum, record.decay_squares = count, now, decay_sum, decay_squares
