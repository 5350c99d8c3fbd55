"""Collinear features in a stack, such as a category's levels at alpha 0.

A null is a combination of features that was zero in every row of some earlier problem. In each lane where it still
is, it gives a tie: a unit vector to which the minimum-norm answer is orthogonal. With the ties' outer products added,
the equations have that answer alone, or are still singular and fail their check.
"""

from streamridge.kernels.codegen.compiler import helper
from streamridge.kernels.codegen.pairs import HIGH, add, scale
from streamridge.kernels.codegen.simd import View, multiply_add, smaller, splat, square_root, squared
from streamridge.kernels.columns import Floats
from streamridge.kernels.merge import product_of
from streamridge.kernels.record import Record
from streamridge.kernels.solving.flags import both, is_below, is_positive, where

MOST_TIES = 16

VALUE_ROUNDOFF = (4 * 2.0**-53) ** 2
"""Columns that agree but for the rounding of their own float64 values are collinear."""
RANK_NOISE = 1e-20
"""Moments noisier than this, relative to a column's sum of squares, cannot tell collinear from nearly so."""


@helper
def find_tie(bundle: Record, null: Floats, scales: View, factors: View, tie: View) -> None:
    """Write a null's tie in scaled units, or zeros in a lane where the rows vary along it."""
    variation, rounding, length = (splat(0.0), splat(0.0)), splat(0.0), splat(0.0)
    for i in range(bundle.p):
        tie[i] = factors[i] * scales[i] * null[i]
        if null[i] != 0:
            for j in range(i + 1):
                both_ways = 1.0 if i == j else 2.0
                variation = add(variation, scale(scale(product_of(bundle, i, j), null[i]), both_ways * null[j]))
            squares = bundle.squares[HIGH, i]
            rounding += (smaller(bundle.noise[i], RANK_NOISE * squares) + VALUE_ROUNDOFF * squares) * squared(null[i])
            length += squared(tie[i])
    holds = both(is_positive(length), is_below(variation[0], rounding))
    to_unit = where(holds, 1.0 / square_root(length), 0.0)
    for i in range(bundle.p):
        tie[i] = tie[i] * to_unit


@helper
def add_tie(matrix: View, tie: View, p: int) -> None:
    for i in range(p):
        for j in range(i + 1):
            matrix[i, j] = multiply_add(tie[i], tie[j], matrix[i, j])
