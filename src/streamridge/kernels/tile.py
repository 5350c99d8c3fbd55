"""The register tile: where nearly all the arithmetic happens.

A tile holds a sum in each of many registers. At each of `depth` steps it adds one product to each, and prefetches a
line of the next block, so that memory and arithmetic overlap. At the end it adds the sums to its output. `run_steps`
is that loop, whatever the operands. Here they come from packed strips, and in `unpacked` straight from the rows.

                      right: `vectors` strips, `strip_step` apart; each is `depth` vectors in a row
                    +-------+-------+-------+
    left: `height`  |       |       |       |    out: `height` rows, `row_step` apart
    values a step   +-------+-------+-------+

Each cell is summed by itself, step after step, so how an output is cut into tiles changes no bit of it.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from streamridge.kernels.codegen.emit import F64, I64, VECTOR, Value, Variable, cases, emitted, loop
from streamridge.kernels.codegen.pairs import exact_sum
from streamridge.kernels.codegen.simd import (
    fma,
    if_below,
    load,
    load_integer,
    load_scalar,
    multiply_add,
    prefetch,
    store,
)
from streamridge.kernels.codegen.target import LANES, VECTOR_BYTES

VECTORS = 3
COMPENSATED_HEIGHT = max(2, LANES // 2)
_MOST_COMPENSATED_SUMS = 12 if LANES == 8 else 4
AHEAD_SHIFT = 16
TWO_SINGLES_A_LANE = ir.VectorType(ir.FloatType(), 2 * LANES)


class Size(NamedTuple):
    height: Any
    """Even, and at most `LANES`, or `COMPENSATED_HEIGHT` if compensated."""
    vectors: Any
    """1 to `VECTORS`."""
    depth: Any


class Out(NamedTuple):
    address: Any
    row_step: Any


class Left(NamedTuple):
    address: Any
    height_step: Any
    depth_step: Any


class Right(NamedTuple):
    address: Any
    strip_step: Any


class Unpacked(NamedTuple):
    """Where a tile finds its last right strip, if it is to pack that as it goes. The left values may lie in it."""

    address: Any
    row_step: Any
    shift: Any
    """The address of what to subtract."""


class Ahead(NamedTuple):
    """What to prefetch. The position and its advance at each step are shifted left by AHEAD_SHIFT."""

    lines: Any
    """The address of a list of addresses."""
    position: Any
    advance: Any


@emitted(types.int64)
def vectors_for(strips: Any) -> Any:
    """How many of the remaining strips the next tile takes. Two and two beat three and one."""
    return if_below(strips, VECTORS + 1, strips, if_below(strips, VECTORS + 2, 2, VECTORS))


class PlainSum:
    def __init__(self, out: Value) -> None:
        self.out = out
        self.sum = Variable(out.new(F64(0)).splat())

    def add(self, x: Value, y: Value) -> None:
        self.sum.set(multiply_add(x, y, self.sum.get()))

    def value(self) -> Value:
        return self.sum.get()

    def finish(self) -> None:
        store(load(self.out) + self.value(), self.out)


def add_halves(singles: Value) -> Value:
    """The sum of the two float32 values in each lane, as a float64."""
    # Adding before widening would become an instruction that reaches only half of AVX-512's registers.
    first, second = (singles.shuffle(singles, range(start, 2 * LANES, 2)).ir for start in (0, 1))
    return singles.new(singles.builder.fpext(first, VECTOR)) + singles.new(singles.builder.fpext(second, VECTOR))


class _SingleSum:
    """Its factors were laid out by `summing.singles`, with two rows in each lane."""

    def __init__(self, out: Value) -> None:
        self.out = out
        self.sum = Variable(out.new(ir.Constant(TWO_SINGLES_A_LANE, None)))

    def add(self, x: Value, y: Value) -> None:
        operands = [*(x.builder.bitcast(factor.ir, TWO_SINGLES_A_LANE) for factor in (x, y)), self.sum.get().ir]
        self.sum.set(x.declared(f"llvm.fmuladd.v{2 * LANES}f32", TWO_SINGLES_A_LANE, operands))

    def finish(self) -> None:
        store(load(self.out) + add_halves(self.sum.get()), self.out)


class _CompensatedSum:
    """A sum that starts at a bias over three times any partial sum.

    Successive values are then within a factor of two, so `old - new` is exact, and one more FMA recovers
    what the first one rounded away.
    """

    def __init__(self, low: Value, high: Value, bias: Callable[[], Value]) -> None:
        self.low, self.high, self.bias = low, high, bias  # the bias is computed twice, to spare a register
        self.sum, self.lost = Variable(bias()), Variable(low.new(F64(0)).splat())

    def add(self, x: Value, y: Value) -> None:
        old = self.sum.get()
        new = fma(x, y, old)
        self.sum.set(new)
        self.lost.set(self.lost.get() + fma(x, y, old - new))

    def finish(self) -> None:
        high, low = exact_sum(load(self.high), self.sum.get() - self.bias())
        store(high, self.high)
        store(load(self.low) + (low + self.lost.get()), self.low)


Term = tuple[Any, Value, Value]
"""A sum, and two factors whose product is added to it."""


def run_steps(
    depth: Value, line_ahead: Callable[[Value], Value | None], terms: Callable[[Value], Iterable[Term]]
) -> None:
    """Emit a tile's loop. Both functions are given the number of the step."""
    with loop(depth) as step:
        if (line := line_ahead(step)) is not None:
            prefetch(line)
        for cell, x, y in terms(step):
            cell.add(x, y)


def _emit_tile(
    sums: dict[tuple[int, int], Any],
    depth: Value,
    left: Left,
    right: Right,
    ahead: Ahead | None,
    source: Unpacked | None = None,
) -> None:
    height, vectors = (last + 1 for last in max(sums))
    shift = load(source.shift) if source else None

    def line_ahead(step: Value) -> Any:
        if ahead is None:
            return None
        line = step.new(step.builder.lshr((ahead.position + ahead.advance * step).ir, I64(AHEAD_SHIFT)))
        return load_integer(ahead.lines + line * 8)

    def terms(step: Value) -> Iterator[Term]:
        places = [right.address + right.strip_step * j + step * VECTOR_BYTES for j in range(vectors)]
        if source:
            store(load(source.address + source.row_step * step) - shift, places[-1])
        ys = [load(place) for place in places]
        for i in range(height):
            x = load_scalar(left.address + left.height_step * i + left.depth_step * step).splat()
            yield from ((sums[i, j], x, y) for j, y in enumerate(ys))

    run_steps(depth, line_ahead, terms)
    for cell in sums.values():
        cell.finish()


Cells = dict[tuple[int, int], Value]
"""The address of each vector of a tile's output, by row and strip."""


def _cells(out: Out, height: int, vectors: int) -> Cells:
    return {(i, j): out.address + out.row_step * i + VECTOR_BYTES * j for i in range(height) for j in range(vectors)}


def _each_size(size: Size, out: Out, heights: Iterable[int]) -> Iterator[Cells]:
    """Emit the caller's loop body for each possible size."""
    sizes = {h * 4 + v: (h, v) for h, v in product(heights, range(1, VECTORS + 1))}
    for code in cases(size.height * 4 + size.vectors, list(sizes)):
        yield _cells(out, *sizes[code])


def _plain(cells: Cells) -> dict[tuple[int, int], PlainSum]:
    return {cell: PlainSum(address) for cell, address in cells.items()}


def _compensated(cells: Cells, plane_step: Value, reach: tuple[Value, Value]) -> dict[tuple[int, int], _CompensatedSum]:
    def bias(i: int, j: int) -> Any:
        return load(reach[1] + VECTOR_BYTES * j) * load_scalar(reach[0] + 8 * i)

    return {cell: _CompensatedSum(low, low - plane_step, partial(bias, *cell)) for cell, low in cells.items()}


def _emit_compensated(
    cells: Cells, depth: Value, left: Left, right: Right, ahead: Ahead | None, plane_step: Value, reach: Any
) -> None:
    """Each sum takes two registers. Where they would spill, the rows go one after the other."""
    if len(cells) <= _MOST_COMPENSATED_SUMS:
        _emit_tile(_compensated(cells, plane_step, reach), depth, left, right, ahead)
        return
    for row in sorted({i for i, _ in cells}):
        own = {(0, j): address for (i, j), address in cells.items() if i == row}
        own_left = left._replace(address=left.address + left.height_step * row)
        own_reach = reach[0] + 8 * row, reach[1]
        _emit_tile(_compensated(own, plane_step, own_reach), depth, own_left, right, ahead)


@emitted(types.void)
def tile(size: Any, out: Any, left: Any, right: Any, ahead: Any) -> None:
    """Run a plain tile. Plain tuples may stand for the named ones."""
    size = Size(*size)
    for cells in _each_size(size, Out(*out), range(2, LANES + 1, 2)):
        _emit_tile(_plain(cells), size.depth, Left(*left), Right(*right), Ahead(*ahead))


@emitted(types.void)
def single_tile(size: Size, out: Out, left: Left, right: Right, ahead: Ahead) -> None:
    """Run a tile in float32, and add its sums to an output in float64."""
    for cells in _each_size(size, out, range(2, LANES + 1, 2)):
        _emit_tile({cell: _SingleSum(address) for cell, address in cells.items()}, size.depth, left, right, ahead)


@emitted(types.void)
def packing_tile(size: Size, out: Out, left: Left, right: Right, ahead: Ahead, source: Unpacked) -> None:
    """Run a plain tile of full height that packs its last right strip, in the shadow of the arithmetic."""
    for cells in _each_size(size, out, [LANES]):
        _emit_tile(_plain(cells), size.depth, left, right, ahead, source)


@emitted(types.void)
def compensated_tile(size: Size, out: Out, left: Left, right: Right, ahead: Ahead, plane_step: Any, reach: Any) -> None:
    """Run a tile that keeps about 100 bits: low parts go to `out`, and high parts `plane_step` before it.

    `reach` holds the addresses of a bound for each left value and each right lane: no partial sum may
    exceed a quarter of their product.
    """
    for cells in _each_size(size, out, range(2, COMPENSATED_HEIGHT + 1, 2)):
        _emit_compensated(cells, size.depth, left, right, ahead, plane_step, reach)


@emitted(types.void)
def full_tile(depth: Any, out: Out, left: Left, right: Right) -> None:
    """A `tile` of the largest size alone, which compiles sooner, with nothing to prefetch."""
    _emit_tile(_plain(_cells(out, LANES, VECTORS)), depth, left, right, None)
