"""When `auto` tries plain float64 sums, and whether they kept enough digits.

They did if their noise N, as a diagonal matrix, satisfies N <= TOLERANCE * (X'X + penalty). Each slot of a store is
held to this by itself, with its share of the penalty. The inequality then survives decay, the expiry of other slots,
and any rows that come later.

Most records pass by their penalty alone. The others need a factorisation, in `store.precision`. That proves room for
more noise than they have, and leaves it in their `allowance`, by which they pass next time.
"""

from typing import Any, NamedTuple

from streamridge.kernels.codegen.compiler import direct_kernel, helper
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.codegen.simd import larger, smaller, square_root
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.record import EXTENDED_ROUNDOFF, PLAIN_ROUNDOFF, Record, Shape, record_at

TOLERANCE = 1e-9
DOUBLE, EXTENDED, SINGLE, AUTO = range(4)
PRECISIONS = {"auto": AUTO, "single": SINGLE, "double": DOUBLE, "extended": EXTENDED}
ROUNDOFFS = (PLAIN_ROUNDOFF, EXTENDED_ROUNDOFF)
"""That of SINGLE sums is measured."""

_CHEAP_WORK = 1 << 18  # multiply-adds: extended sums then add less than the cost of a call

# A target's noise moves the coefficients as far however small they are. Where the features explain so little of it
# that the norm of their correlations is below this, the tolerance tightens in proportion.
_WEAK_CORRELATION = 0.005
# Correlations no greater than chance may yet cancel against later rows, so only easy data is then summed plainly.
_CHANCE = 10
_CHANCE_TOLERANCE = 1e-13


class Policy(NamedTuple):
    """How precisely to sum."""

    precision: int
    """One of PRECISIONS."""
    penalty: Floats
    """One slot's share of the penalty on each feature, at the smallest alpha."""
    standardize: bool
    fit_intercept: bool


def starts_extended(shape: Shape, rows: Any, plain_from: Any) -> Any:
    """Whether `auto` does not even try plain sums in slots that are about to hold so many rows: numbers, or arrays.

    A slot's first rows are cheap to extend, and too few to vouch for themselves.
    """
    is_cheap = rows * (shape.p + 1) * (shape.p + 1 + shape.k) <= _CHEAP_WORK
    return is_cheap | (rows <= 2 * (shape.p + 1)) | (rows <= plain_from)


slot_starts_extended = helper(starts_extended)


@helper
def _as_fitted(record: Record, policy: Policy, centred: float, i: int, j: int) -> float:
    """A cross-product, about zero if the fit has no intercept."""
    if policy.fit_intercept:
        return centred
    return float(centred + record.weight[HIGH] * record.means[HIGH, i] * record.means[HIGH, j])


@helper
def is_doubtful(record: Record, policy: Policy, waiting: Floats) -> bool:
    """Whether neither its penalty nor its allowance covers its noise, with that of any sums that are `waiting`.

    It leaves each feature's penalty, and the margin that its noise needs, in the two planes of `offset`.
    """
    p, squares, tolerance, ceiling = record.p, record.squares, TOLERANCE, TOLERANCE
    penalties, margins = record.offset[0], record.offset[1]
    for j in range(p):
        margins[j] = 1 / larger(_as_fitted(record, policy, squares[HIGH, j], j, j), 1e-300)
    for y in range(p + 1, record.columns):
        explained, target_squares = 0.0, _as_fitted(record, policy, squares[HIGH, y], y, y)
        for j in range(p):
            product = _as_fitted(record, policy, record.products[HIGH, y, j], y, j)
            explained += product * margins[j] * product
        if target_squares > 0:
            correlation = square_root(explained / target_squares) + 1e-20
            tolerance = smaller(tolerance, TOLERANCE * correlation / _WEAK_CORRELATION)
            if correlation * correlation * record.rows < _CHANCE * p:
                ceiling = _CHANCE_TOLERANCE

    # Without an intercept, each mean's rounding is multiplied by every other mean.
    extra_roundoff = 0.0 if policy.fit_intercept else PLAIN_ROUNDOFF
    by_penalty, by_allowance = True, True
    for j in range(p):
        variance = squares[HIGH, j] / larger(record.weight[HIGH], 1e-300)
        noise = record.noise[j] + extra_roundoff * _as_fitted(record, policy, squares[HIGH, j], j, j)
        if j < len(waiting):
            noise += waiting[j]
        penalties[j] = policy.penalty[j] * variance if policy.standardize else policy.penalty[j]
        margins[j] = noise / smaller(tolerance, ceiling)
        by_penalty &= noise <= tolerance * penalties[j]
        by_allowance &= margins[j] <= record.allowance[j]
    return not (by_penalty or by_allowance)


@direct_kernel
def find_doubtful(shape: Shape, records: Floats, indices: Integers, policy: Policy, waiting: Floats) -> int:
    """Move the indices of doubtful records to the front, and return how many there are."""
    count = 0
    for index in indices:
        if is_doubtful(record_at(shape, records, index), policy, waiting):
            indices[count] = index
            count += 1
    return count
