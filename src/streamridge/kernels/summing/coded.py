"""Sum the cross-products of coded features, at a cost that follows the entries of a row and not the levels.

The dense features and the targets have been summed already, into a narrow record. Here each entry of a row adds the
row's dense values to a running sum for its column, and its product with each other entry to a cell of the record. All
sums are in pairs. Each is one task's, and takes the rows in order, so the number of threads changes no bit.
"""

from typing import Any, NamedTuple

import numpy as np

from streamridge.kernels.codegen.compiler import helper, kernel
from streamridge.kernels.codegen.pairs import (
    HIGH,
    accumulate,
    add,
    exact_sum,
    load_pair,
    multiply,
    negated,
    pair_at,
    scale,
    store_pair,
)
from streamridge.kernels.codegen.simd import (
    at,
    biased_exponent,
    claim,
    larger,
    load,
    load_integer,
    load_scalar,
    magnitude,
    prefetch,
    smaller,
    splat,
    store,
)
from streamridge.kernels.codegen.target import LANES, VECTOR_BYTES
from streamridge.kernels.columns import ADDRESS, Floats, Integers, aligned_zeros
from streamridge.kernels.reading.pack import list_lines, pack, row_at
from streamridge.kernels.record import EXTENDED_ROUNDOFF, Record, Shape, record_at
from streamridge.kernels.summing.blocks import SAMPLE_ROWS, sample_rows
from streamridge.kernels.summing.weights import Fading, fill_weights, newest_time

ENTRY = np.dtype([(name, np.int64) for name in ("codes", "values", "first", "start", "stop")])
"""One of a row's nonzeros: the addresses of its codes and values, the feature of code 0, and its term's features.

Without values it is an indicator.
"""
TASK = np.dtype([(name, np.int64) for name in ("group", "first_entry", "stop_entry")])
"""The products of some whole terms' entries with the dense columns, and with the entries up to their own."""

_PART = np.dtype([("entry", np.int64), ("shifted", np.int64), ("shift", np.float64), ("is_shifted", np.int64)])
"""An entry is one part, unless it has a `shifted` column. That is then in every row, as a second part."""

_BLOCK_ROWS = 64
_NONE = -1


class Design(NamedTuple):
    entries: np.ndarray
    places: Integers
    """The record's column for each feature."""
    dense_places: Integers
    """The same for each column of the narrow record."""
    narrow: Shape
    narrow_records: Floats


class CodedWorkspace(NamedTuple):
    """What one thread sums in."""

    parts: np.ndarray
    sample: Integers
    lines: Integers
    weights: Floats
    shifts: Floats
    """Zeros, and then the shifts of the dense columns."""
    dense: Floats
    """Pairs, by row of the block and dense column."""
    columns: Integers
    """By part and row of the block, like the pairs in `values` and `weighted`."""
    values: Floats
    weighted: Floats
    sums: Floats
    """Pairs, by the record's column and dense column."""


def new_workspace(shape: Shape, design: Design) -> CodedWorkspace:
    parts, span = 2 * len(design.entries), design.narrow.span
    return CodedWorkspace(
        np.empty(parts, _PART),
        np.empty(SAMPLE_ROWS, np.int64),
        np.empty(_BLOCK_ROWS * (span // 8 + 5), np.int64),
        np.ones(3 * _BLOCK_ROWS),
        aligned_zeros(2, span),
        aligned_zeros(2, _BLOCK_ROWS + 1, span),
        np.empty((parts, _BLOCK_ROWS), np.int64),
        np.empty((2, parts, _BLOCK_ROWS)),
        np.empty((2, parts, _BLOCK_ROWS)),
        aligned_zeros(2, shape.p + 1, span),
    )


@helper
def _read(codes: int, values: int, first: int, places: int, row: int) -> tuple[int, float]:
    """An entry's column and value in this row."""
    code = load_integer(codes + 8 * row)
    value = load_scalar(values + 8 * row) if values else 1.0 if code >= 0 else 0.0
    return load_integer(places + 8 * (first + larger(code, 0))), value


@helper
def _choose_parts(record: Record, design: Design, task: Any, space: CodedWorkspace) -> tuple[int, int]:
    """List the parts, and return the range of the task's own. It notes their shifts and exponents in the record.

    A column is shifted if it is far from zero in all the sampled rows, so that a constant one sums to exactly zero.
    """
    first_own, count = 0, 0
    for number in range(task.stop_entry):
        entry, is_own = design.entries[number], number >= task.first_entry
        shifted, shift = _NONE, 0.0
        for i in range(SAMPLE_ROWS):
            column, value = _read(entry.codes, entry.values, entry.first, at(design.places), space.sample[i])
            if i == 0:
                shifted, shift = column, value
            if column != shifted or not magnitude(value - shift) * 4 < magnitude(shift):
                shifted = _NONE
            if is_own and value != 0 and not 0 < record.exponents[column] < biased_exponent(value):
                record.exponents[column] = biased_exponent(value)
        if is_own and shifted != _NONE:
            record.means[HIGH, shifted] = shift
        parts = 1 if shifted == _NONE else 2  # a shifted column is a part of its own
        for is_shifted in range(parts):
            part = space.parts[count]
            part.entry, part.shifted, part.shift, part.is_shifted = number, shifted, shift, is_shifted
            count += 1
        first_own = first_own if is_own else count
    return first_own, count


@helper
def _list_parts(design: Design, count: int, rows: tuple[int, int, int], space: CodedWorkspace) -> None:
    """Each part's column, value and weighted value in a block of rows."""
    (order, first, length), places = rows, at(design.places)
    for number in range(count):
        part = space.parts[number]
        entry, shifted, shift, is_shifted = design.entries[part.entry], part.shifted, part.shift, part.is_shifted
        codes, values, first_feature = entry.codes, entry.values, entry.first
        for r in range(length):
            column, given = _read(codes, values, first_feature, places, row_at(order, first + r))
            value = (0.0 if column == shifted else given, 0.0)
            if is_shifted:
                column, value = shifted, exact_sum(given if column == shifted else 0.0, -shift)
            store(column, space.columns, number, r)
            store_pair(value, space.values, number, r)
            store_pair(scale(value, load_scalar(space.weights, r)), space.weighted, number, r)


@helper
def _shift(length: int, width: int, ones: int, space: CodedWorkspace) -> None:
    """Shift a packed block without rounding, and add its weighted rows to the sums of the column of ones."""
    dense, sums = space.dense, space.sums
    for j in range(0, width, LANES):
        total, less = (splat(0.0), splat(0.0)), -load(space.shifts, 1, j)
        for r in range(length):
            values = exact_sum(load(dense, HIGH, r, j), less)
            store_pair(values, dense, r, j)
            total = accumulate(total, values, (load_scalar(space.weights, r), 0.0))
        store_pair(add(load_pair(sums, ones, j), exact_sum(total[0], total[1])), sums, ones, j)


@helper
def _add_dense(own: tuple[int, int], length: int, width: int, line_count: int, space: CodedWorkspace) -> None:
    """Add a shifted block's rows to the sums of their parts' columns, while fetching the next block's lines."""
    dense, sums, lines_per_row = space.dense, space.sums, line_count // _BLOCK_ROWS + 1
    for r in range(length):
        for line in range(r * lines_per_row, smaller((r + 1) * lines_per_row, line_count)):
            prefetch(load_integer(space.lines, line))
        for part in range(own[0], own[1]):
            column, factor = load_integer(space.columns, part, r), pair_at(space.weighted, part, r)
            for j in range(0, width, LANES):
                product = multiply(load_pair(dense, r, j), factor)
                store_pair(add(load_pair(sums, column, j), product), sums, column, j)


@helper
def _add_coded(record: Record, design: Design, own: Any, length: int, weighted: bool, space: CodedWorkspace) -> None:
    """Add a block's products of two parts."""
    products, squares, columns, values = record.products, record.squares, space.columns, space.values
    for a in range(own[0], own[1]):
        is_indicator = design.entries[space.parts[a].entry].values == 0
        if not is_indicator:
            for r in range(length):
                i, square = load_integer(columns, a, r), multiply(pair_at(space.weighted, a, r), pair_at(values, a, r))
                store_pair(add(pair_at(squares, i), square), squares, i)
        for b in range(a):
            is_count = is_indicator and design.entries[space.parts[b].entry].values == 0 and not weighted
            for r in range(length):
                ours, theirs = load_integer(columns, a, r), load_integer(columns, b, r)
                i, j = larger(ours, theirs), smaller(ours, theirs)
                if is_count:  # which cannot round
                    products[HIGH, i, j] += load_scalar(values, HIGH, a, r) * load_scalar(values, HIGH, b, r)
                else:
                    product = multiply(pair_at(space.weighted, a, r), pair_at(values, b, r))
                    store_pair(add(pair_at(products, i, j), product), products, i, j)


@helper
def _close_column(record: Record, i: int, is_indicator: bool, dense_places: Integers, sums: Floats) -> None:
    """Move a column's sums to where `centre` expects them, and leave zeros."""
    p = record.p
    for number in range(len(dense_places)):
        j, total = dense_places[number], pair_at(sums, i, number)
        store_pair((0.0, 0.0), sums, i, number)
        if i == j:
            store_pair(total, record.weight)
        elif p in (i, j):
            store_pair(total, record.offset, i + j - p)
        else:
            store_pair(total, record.products, larger(i, j), smaller(i, j))
    if i != p:
        squares, total = pair_at(record.squares, i), pair_at(record.offset, i)
        if is_indicator:  # its values are all 0 or 1, or once shifted all 0 or -1
            squares = negated(total) if total[0] < 0 else total
        record.noise[i] = squares[0] * EXTENDED_ROUNDOFF
        # A shifted part may share its column with another entry of the same term.
        store_pair(add(squares, scale(pair_at(record.products, i, i), 2.0)), record.squares, i)


@kernel
def sum_coded(
    counter: Integers,
    tasks: np.ndarray,
    bounds: Integers,
    shape: Shape,
    records: Floats,
    table: Integers,
    order: int,
    fading: Fading,
    design: Design,
    space: CodedWorkspace,
) -> None:
    """Claim TASKs until none is left. `table` describes the narrow record's columns, the weights and the times."""
    width, weighted = len(design.dense_places), table[-2, ADDRESS] != 0 or fading.rate != 0
    packed = (at(space.dense), 8 * design.narrow.span, VECTOR_BYTES)
    while True:
        index = claim(counter)
        if index >= len(tasks):
            return
        task = tasks[index]
        first, stop = bounds[task.group], bounds[task.group + 1]
        record, now = record_at(shape, records, task.group), newest_time(table, (order, first, stop - first), fading)
        narrow = record_at(design.narrow, design.narrow_records, task.group)
        for j in range(width):  # the shift of -1 turns the absent column's zeros into ones
            space.shifts[1, j] = -1.0 if j == narrow.p else narrow.means[HIGH, j]
        for i in range(SAMPLE_ROWS):
            space.sample[i] = row_at(order, first + i * (stop - first) // SAMPLE_ROWS)
        if weighted:
            sample_rows(table, (order, first, stop - first), fading.rate == 0, space.sample)
        own = _choose_parts(record, design, task, space)

        count, decay_sum, decay_squares = 0.0, 0.0, 0.0
        for position in range(first, stop, _BLOCK_ROWS):
            length = smaller(_BLOCK_ROWS, stop - position)
            block = (order, position, length)
            counts = fill_weights(table, block, fading, now, at(space.weights))
            count, decay_sum, decay_squares = count + counts[0], decay_sum + counts[1], decay_squares + counts[2]
            pack(table, (width, width), block, at(space.shifts), packed)
            _list_parts(design, own[1], block, space)
            _shift(length, width, shape.p, space)
            upcoming = (order, position + length, smaller(_BLOCK_ROWS, stop - position - length))
            _add_dense(own, length, width, list_lines(table, width, upcoming, space.lines), space)
            _add_coded(record, design, own, length, weighted, space)

        for number in range(task.first_entry, task.stop_entry):
            entry = design.entries[number]
            if entry.first == entry.start:  # entries that share their features close them once
                for feature in range(entry.start, entry.stop):
                    _close_column(record, design.places[feature], entry.values == 0, design.dense_places, space.sums)
        if task.first_entry != 0:
            for j in range(width):
                store_pair((0.0, 0.0), space.sums, shape.p, j)
        else:
            _close_column(record, shape.p, True, design.dense_places, space.sums)
            record.rows, record.newest, record.decay_sum, record.decay_squares = count, now, decay_sum, decay_squares
            for j in range(width):
                record.means[HIGH, design.dense_places[j]] = 0.0 if j == narrow.p else narrow.means[HIGH, j]


@kernel
def insert_dense(shape: Shape, records: Floats, design: Design) -> None:
    """Complete centred records with the products of two dense columns."""
    for index in range(len(records)):
        record, narrow = record_at(shape, records, index), record_at(design.narrow, design.narrow_records, index)
        for a in range(narrow.columns):
            if a != narrow.p:
                i = design.dense_places[a]
                store_pair(pair_at(narrow.squares, a), record.squares, i)
                record.noise[i], record.exponents[i] = narrow.noise[a], narrow.exponents[a]
                for b in range(smaller(a, narrow.p)):
                    j = design.dense_places[b]
                    store_pair(pair_at(narrow.products, a, b), record.products, larger(i, j), smaller(i, j))


@kernel
def decay_weights(table: Integers, order: int, bounds: Integers, fading: Fading, scratch: Floats, out: Floats) -> None:
    """Write the weight that `sum_coded` gives each row of these groups."""
    for group in range(len(bounds) - 1):
        first, stop = bounds[group], bounds[group + 1]
        now = newest_time(table, (order, first, stop - first), fading)
        for position in range(first, stop, len(scratch) // 3):
            length = smaller(len(scratch) // 3, stop - position)
            fill_weights(table, (order, position, length), fading, now, at(scratch))
            for r in range(length):
                out[row_at(order, position + r)] = scratch[r]
