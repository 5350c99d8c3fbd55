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
from itertools import product
from typing import Any, NamedTuple

from numba import types

from streamridge.kernels.codegen.compiler import LANES, VECTOR_BYTES
from streamridge.kernels.codegen.emit import F64, I64, Value, Variable, cases, emitted, loop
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

VECTORS = 3
COMPENSATED_HEIGHT = max(2, LANES // 2)
AHEAD_SHIFT = 16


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

    def finish(self) -> None:
        store(load(self.out) + self.sum.get(), self.out)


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


def run_steps(depth: Value, line_ahead: Callable[[Value], Value], terms: Callable[[Value], Iterable[Term]]) -> None:
    """Emit a tile's loop. Both functions are given the number of the step."""
    with loop(depth) as step:
        prefetch(line_ahead(step))
        for cell, x, y in terms(step):
            cell.add(x, y)


def _emit_tile(sums: dict[tuple[int, int], Any], depth: Value, left: Left, right: Right, ahead: Ahead) -> None:
    height, vectors = (last + 1 for last in max(sums))

    def line_ahead(step: Value) -> Any:
        line = step.new(step.builder.lshr((ahead.position + ahead.advance * step).ir, I64(AHEAD_SHIFT)))
        return load_integer(ahead.lines + line * 8)

    def terms(step: Value) -> Iterator[Term]:
        ys = [load(right.address + right.strip_step * j + step * VECTOR_BYTES) for j in range(vectors)]
        for i in range(height):
            x = load_scalar(left.address + left.height_step * i + left.depth_step * step).splat()
            yield from ((sums[i, j], x, y) for j, y in enumerate(ys))

    run_steps(depth, line_ahead, terms)
    for cell in sums.values():
        cell.finish()


def _each_size(size: Size, out: Out, tallest: int) -> Iterator[dict[tuple[int, int], Value]]:
    """Emit the caller's loop body for each possible size, given the address of each cell."""
    sizes = {h * 4 + v: (h, v) for h, v in product(range(2, tallest + 1, 2), range(1, VECTORS + 1))}
    for code in cases(size.height * 4 + size.vectors, list(sizes)):
        cells = product(*map(range, sizes[code]))
        yield {(i, j): out.address + out.row_step * i + VECTOR_BYTES * j for i, j in cells}


@emitted(types.void)
def tile(size: Any, out: Any, left: Any, right: Any, ahead: Any) -> None:
    """Run a plain tile. Plain tuples may stand for the named ones."""
    size = Size(*size)
    for cells in _each_size(size, Out(*out), LANES):
        sums = {cell: PlainSum(address) for cell, address in cells.items()}
        _emit_tile(sums, size.depth, Left(*left), Right(*right), Ahead(*ahead))


@emitted(types.void)
def compensated_tile(size: Size, out: Out, left: Left, right: Right, ahead: Ahead, plane_step: Any, reach: Any) -> None:
    """Run a tile that keeps about 100 bits: low parts go to `out`, and high parts `plane_step` before it.

    `reach` holds the addresses of a bound for each left value and each right lane: no partial sum may
    exceed a quarter of their product.
    """
    left_reach, right_reach = reach

    def new_sum(low: Value, i: int, j: int) -> _CompensatedSum:
        return _CompensatedSum(
            low, low - plane_step, lambda: load(right_reach + VECTOR_BYTES * j) * load_scalar(left_reach + 8 * i)
        )

    for cells in _each_size(size, out, COMPENSATED_HEIGHT):
        sums = {cell: new_sum(address, *cell) for cell, address in cells.items()}
        _emit_tile(sums, size.depth, left, right, ahead)
