"""Copy rows from a column table into a block of shifted float64 values. Only this knows about dtypes and layouts.

A block is cut into strips of `LANES` columns. Column j of row r lies at

    target + (j // LANES) * strip_step + r * row_step + (j % LANES) * 8

so the same code writes the strips that tiles read and plain rows. Absent columns read as zero.
"""

from typing import Any

from llvmlite import ir
from numba import types

from streamridge.kernels.codegen.compiler import helper
from streamridge.kernels.codegen.emit import F64, I64, VECTOR, Value, Variable, cases, emitted, loop
from streamridge.kernels.codegen.simd import (
    at,
    if_below,
    larger,
    load,
    load_integer,
    load_scalar,
    magnitude,
    masked_load,
    smaller,
    store,
    transposed,
)
from streamridge.kernels.codegen.target import LANES, LINE_BYTES, VECTOR_BYTES
from streamridge.kernels.columns import (
    ADDRESS,
    ADJACENT,
    FLOAT32,
    FLOAT64,
    LEVEL,
    STEP,
    TYPE,
    Integers,
    read_number,
)

_CHUNK_ROWS = 64  # few enough that the rows stay in cache from one strip to the next
_NOTHING = 4  # a load from an absent column's null address is very slow, even with all its lanes masked


@emitted(types.int64)
def row_at(order: Any, position: Any) -> Any:
    """The row at a position of `order`, which is an address, or 0 for rows taken as they come."""
    row = Variable(position)
    with order.builder.if_then(order.builder.icmp_signed("!=", order.ir, I64(0))):
        row.set(load_integer(order + position * 8))
    return row.get()


def _source(table: Any, column: Value, order: Value, first: Value) -> Any:
    start, step = load_integer(table, column, ADDRESS), load_integer(table, column, STEP)
    return lambda r: start + row_at(order, first + r) * step


def _widened(values: Value) -> Value:
    return values if values.ir.type == VECTOR else values.new(values.builder.fpext(values.ir, VECTOR))


@emitted(types.void)
def _copy_vectors(table: Any, column: Any, count: Any, rows: Any, shift: Any, out: Any) -> None:
    """Fill a strip whose first `count` columns are adjacent floats."""
    (order, first, length), (target, row_step) = rows, out
    source, builder = _source(table, column, order, first), count.builder
    single = builder.icmp_signed("==", load_integer(table, column, TYPE).ir, I64(FLOAT32))
    partial = builder.icmp_signed("<", count.ir, I64(LANES))
    variant = count.new(builder.zext(single, I64)) * 2 + count.new(builder.zext(partial, I64))
    for code in cases(if_below(count, 1, _NOTHING, variant), range(5)):
        element = ir.FloatType() if code & 2 else F64
        with loop(length) as r:
            if code == _NOTHING:
                values = count.new(F64(0)).splat()
            elif code & 1:
                values = masked_load(source(r), count, element)
            else:
                values = source(r).read(ir.VectorType(element, LANES))
            store(_widened(values) - shift, target + r * row_step)


@emitted(types.void)
def _copy_squares(table: Any, column: Any, lanes: Any, rows: Any, shift: Any, out: Any) -> None:
    """Fill a strip from the contiguous float64 columns whose bits are set in `lanes`, a square at a time."""
    (_, first, length), (target, row_step) = rows, out
    builder, sources = lanes.builder, []
    for lane in range(LANES):
        wanted = lanes.new(builder.and_(builder.lshr(lanes.ir, I64(lane)), I64(1)))
        start = load_integer(table, column + wanted * lane, ADDRESS) + first * 8
        sources.append((if_below(wanted, 1, target, start), wanted * LANES))  # never null: see _NOTHING
    with loop(length.new(builder.udiv(length.ir, I64(LANES)))) as square:
        columns = [masked_load(start + square * VECTOR_BYTES, count, F64) for start, count in sources]
        for r, values in enumerate(transposed(columns)):
            store(values - shift, target + (square * LANES + r) * row_step)


@emitted(types.void)
def copy_column(table: Any, column: Any, rows: Any, shift: Any, out: Any) -> None:
    """Copy one column of any type. rows: (order, first, length)     out: (address, row_step)"""
    (order, first, length), (target, row_step) = rows, out
    source, builder = _source(table, column, order, first), column.builder
    type_number, level = load_integer(table, column, TYPE), load_integer(table, column, LEVEL)
    one_hot = builder.icmp_signed(">=", level.ir, I64(0))
    double = builder.icmp_signed("==", type_number.ir, I64(FLOAT64))
    variant = builder.select(one_hot, I64(2), builder.zext(double, I64))
    for code in cases(column.new(variant), range(3)):
        with loop(length) as r:
            if code == 2:
                distance = column.new(builder.sitofp((load_integer(source(r)) - level).ir, F64))
                value = if_below(magnitude(distance), 0.5, 1.0, 0.0)
            else:
                value = load_scalar(source(r)) if code else read_number(source(r), type_number)
            store(value - shift, target + r * row_step)


@helper
def pack(table: Integers, columns: tuple[int, int], rows: tuple[int, int, int], shift: int, out: Any) -> None:
    """Pack rows, less the shifts at address `shift`.

    columns: (how many the table has, how many to fill)     rows: (order, first, length)
    out: (target, row_step, strip_step)
    """
    (m, stop), (order, first, length), (target, row_step, strip_step) = columns, rows, out
    for done in range(0, length, _CHUNK_ROWS):
        chunk = (order, first + done, smaller(_CHUNK_ROWS, length - done))
        for start in range(0, stop, LANES):
            strip = target + start // LANES * strip_step + done * row_step
            shifts, count = load(shift + 8 * start), smaller(LANES, m - start)
            filled = 0  # a bit for each column that is done
            adjacent = smaller(count, table[start, ADJACENT]) if count > 0 else 0
            if adjacent == 1 and order == 0 and chunk[2] % LANES == 0:
                for lane in range(count):
                    if table[start + lane, TYPE] == FLOAT64 and table[start + lane, STEP] == 8:
                        filled |= 1 << lane
            if filled > 1:
                _copy_squares(table, start, filled, chunk, shifts, (strip, row_step))
            else:
                leader = smaller(start, m - 1)
                if table[leader, TYPE] != FLOAT64 and table[leader, TYPE] != FLOAT32:
                    adjacent = 0
                _copy_vectors(table, leader, adjacent, chunk, shifts, (strip, row_step))
                filled = (1 << adjacent) - 1
            if adjacent == count and filled & 1:  # one copy took them all
                continue
            for lane in range(count):
                column = start + lane
                if not filled >> lane & 1 and table[column, ADDRESS] != 0:
                    copy_column(table, column, chunk, load_scalar(shift + 8 * column), (strip + 8 * lane, row_step))


@helper
def list_lines(table: Integers, m: int, rows: tuple[int, int, int], lines: Integers) -> int:
    """List the cache lines that packing these rows will read, as many as fit, and return how many (at least one)."""
    order, first, length = rows
    lines[0] = at(lines)
    count, column = 0, 0
    while column < m and length > 0:
        start, step = table[column, ADDRESS], table[column, STEP]
        adjacent = smaller(table[column, ADJACENT], m - column)
        pieces, span = length, adjacent * (4 if table[column, TYPE] == FLOAT32 else 8)
        if order == 0 and 0 < step <= span + LINE_BYTES:  # the rows all but touch
            pieces, span = 1, step * length
        elif adjacent > 1:
            span += LINE_BYTES - 8
        listed = column > 0 and adjacent == 1 and 0 <= start - table[column - 1, ADDRESS] <= 8  # with its neighbour
        if start != 0 and not listed:
            for piece in range(pieces):
                address = start + row_at(order, first + piece) * step
                needed = smaller((span + LINE_BYTES - 1) // LINE_BYTES, len(lines) - LANES - count)
                _count_up(at(lines, count), needed, address)
                count += needed
        column += larger(adjacent, 1)
    return larger(count, 1)


@emitted(types.void)
def _count_up(target: Any, count: Any, address: Any) -> None:
    """Write the addresses of `count` lines in a row, and up to `LANES - 1` more."""
    builder = count.builder
    offsets = ir.Constant(ir.VectorType(I64, LANES), [lane * LINE_BYTES for lane in range(LANES)])
    with loop(count.new(builder.sdiv((count + (LANES - 1)).ir, I64(LANES)))) as i:
        first = (address + i * (LANES * LINE_BYTES)).splat()
        store(count.new(builder.add(first.ir, offsets)), target + i * VECTOR_BYTES)
