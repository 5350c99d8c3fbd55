"""The register tile: where nearly all the arithmetic happens.

A tile adds the product of `height` left values and `vectors` right vectors, summed over `depth` steps, to `out`:

                      right: `vectors` strips, `strip_step` apart; each is `depth` vectors in a row
                    +-------+-------+-------+
    left: `height`  |       |       |       |    out: `height` rows, `out_step` apart
    values a step   +-------+-------+-------+

`height` is even and at most `LANES` (`COMPENSATED_HEIGHT` if compensated); `vectors` is 1 to `VECTORS`.
Each step also prefetches one line of the next block, so that memory and arithmetic overlap: `ahead` is
(address of a list of line addresses, position in it, advance per step), the last two in 1/65536ths.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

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


@emitted(types.int64)
def vectors_for(strips: Any) -> Any:
    """How many of the remaining strips the next tile takes. Two and two beat three and one."""
    return if_below(strips, VECTORS + 1, strips, if_below(strips, VECTORS + 2, 2, VECTORS))


class _PlainSum:
    def __init__(self, out: Value, _i: int, _j: int) -> None:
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


def _emit_tiles(tallest: int, new_sum: Any, shape: Any, out: Any, left: Any, right: Any, ahead: Any) -> None:
    (height, vectors, depth), (out_start, out_step) = shape, out
    (left_start, height_step, depth_step), (right_start, strip_step) = left, right
    lines, position, advance = ahead
    shapes = {h * 4 + v: (h, v) for h, v in product(range(2, tallest + 1, 2), range(1, VECTORS + 1))}
    for code in cases(height * 4 + vectors, list(shapes)):
        rows, strips = map(range, shapes[code])
        sums = {(i, j): new_sum(out_start + out_step * i + VECTOR_BYTES * j, i, j) for i in rows for j in strips}
        with loop(depth) as step:
            line = step.new(step.builder.lshr((position + advance * step).ir, I64(AHEAD_SHIFT)))
            prefetch(load_integer(lines + line * 8))
            ys = [load(right_start + strip_step * j + step * VECTOR_BYTES) for j in strips]
            for i in rows:
                x = load_scalar(left_start + height_step * i + depth_step * step).splat()
                for j in strips:
                    sums[i, j].add(x, ys[j])
        for cell in sums.values():
            cell.finish()


@emitted(types.void)
def tile(shape: Any, out: Any, left: Any, right: Any, ahead: Any) -> None:
    """Run a plain tile.

    shape: (height, vectors, depth)     out: (address, out_step)
    left: (address, height_step, depth_step)     right: (address, strip_step)
    """
    _emit_tiles(LANES, _PlainSum, shape, out, left, right, ahead)


@emitted(types.void)
def compensated_tile(shape: Any, out: Any, left: Any, right: Any, ahead: Any, plane_step: Any, reach: Any) -> None:
    """Run a tile that keeps about 100 bits: low parts go to `out`, and high parts `plane_step` before it.

    `reach` holds the addresses of a bound for each left value and each right lane: no partial sum may
    exceed a quarter of their product.
    """

    def new_sum(low: Value, i: int, j: int) -> _CompensatedSum:
        return _CompensatedSum(
            low, low - plane_step, lambda: load(reach[1] + VECTOR_BYTES * j) * load_scalar(reach[0] + 8 * i)
        )

    _emit_tiles(COMPENSATED_HEIGHT, new_sum, shape, out, left, right, ahead)
