"""Check and improve coefficients against a record, with residuals computed in pairs.

Coefficients are pairs in the data's own units. Errors and sizes are measured in scaled units, where each
column has a sum of squares near 1. A column of scale 0 is held at zero.
"""

from streamridge.kernels.cholesky import dot, substitute, subtract_multiple
from streamridge.kernels.columns import Floats
from streamridge.kernels.compiler import LANES, helper, kernel
from streamridge.kernels.pairs import (
    HIGH,
    LOW,
    add,
    load_pair,
    multiply,
    pair_at,
    scale,
    store_pair,
    subtract,
    total_pair,
)
from streamridge.kernels.record import EXTRA_ROWS, NOISE
from streamridge.kernels.simd import at, load_first, magnitude, splat, square_root, squared

FINDINGS = 9
RESIDUAL, FIRST_ERROR, ERROR, SIZE, LEVER, SQUARED_ERROR, LEVEL, INTERCEPT, SPREAD = range(FINDINGS)
"""What `refine` finds for each target:

RESIDUAL       the backward error of the coefficients as they came
FIRST_ERROR    their distance from the record's solution, and ERROR that distance at the end
SIZE           their norm, and SPREAD the target's, which is known only down to its noise
LEVER          the norm with which they multiply the record's noise
SQUARED_ERROR  the weighted sum of squared errors over the rows
LEVEL          the prediction at the means (their high parts), and INTERCEPT the prediction at zero
"""

_CONVERGED = 2.0**-75  # well past float64, for an intercept that cancels


@helper
def _norm(x: int, length: int) -> float:
    return float(square_root(dot(x, x, length)))


@kernel
def amplify(
    record: Floats, scales: Floats, factors: Floats, alpha: float, factor: Floats, probes: Floats, x: Floats
) -> tuple[float, float]:
    """Probe the Frobenius norms of (L' L)^-1 times the roots of the noise, and of the diagonal."""
    noise, condition, p = 0.0, 0.0, len(scales)
    for probe in range(len(probes)):
        for j in range(p):
            size = record[HIGH, NOISE, j] if probe else record[HIGH, j, j] + alpha * factors[j]
            x[j] = probes[probe, j] * square_root(magnitude(size)) * scales[j]
        substitute(factor, p, at(x))
        if probe:
            noise += dot(at(x), at(x), p) / (len(probes) - 1)
        else:
            condition = _norm(at(x), p)
    return square_root(noise), condition


@helper
def _gradient(record: Floats, p: int, target: int, b: Floats, out: Floats) -> None:
    """out = X'y - X'X b, from the lower triangle."""
    for j in range(0, p, LANES):
        store_pair((load_first(p - j, record, HIGH, target, j), load_first(p - j, record, LOW, target, j)), out, j)
    for i in range(p):
        own, row_sum = pair_at(b, i), (splat(0.0), splat(0.0))
        for j in range(0, i, LANES):
            cells = (load_first(i - j, record, HIGH, i, j), load_first(i - j, record, LOW, i, j))
            row_sum = add(row_sum, multiply(cells, load_pair(b, j)))
            store_pair(subtract(load_pair(out, j), multiply(cells, own)), out, j)
        store_pair(subtract(pair_at(out, i), add(total_pair(row_sum), multiply(pair_at(record, i, i), own))), out, i)


@kernel
def refine(
    record: Floats,
    target: int,
    scales: Floats,
    factors: Floats,
    alpha: float,
    factor: Floats,
    ties: Floats,
    steps: int,
    b: Floats,
    work: Floats,
    found: Floats,
) -> None:
    """Take up to `steps` steps of iterative refinement on one target's coefficients `b`, and fill `found`.

    The equations are (X'X + alpha diag(factors) + ties' ties) b = X'y, and `factor` is their scaled Cholesky factor.
    Where it is empty, the errors found are plain residual norms.
    """
    p, m = len(scales), record.shape[1] - EXTRA_ROWS
    y, scaled, step = p + target, work[2], work[3]
    spread, previous = square_root(magnitude(record[HIGH, y, y]) + record[HIGH, NOISE, y]), 0.0
    for attempt in range(steps + 1):
        _gradient(record, p, y, b, work)
        terms = 0.0
        for j in range(p):
            scaled[j] = b[HIGH, j] / scales[j] if scales[j] != 0 else 0.0
            step[j] = subtract(pair_at(work, j), scale(pair_at(b, j), alpha * factors[j]))[0] * scales[j]
            terms += squared(scaled[j]) + squared(record[HIGH, y, j] * scales[j])
        for tie in range(len(ties)):
            subtract_multiple(at(step), dot(at(ties, tie), at(scaled), p), at(ties, tie), p)
        residual, size = _norm(at(step), p), _norm(at(scaled), p)
        if len(factor):
            substitute(factor, p, at(step))
        error = _norm(at(step), p)
        if attempt == 0:
            found[RESIDUAL], found[FIRST_ERROR] = residual / square_root(terms) if residual != 0 else 0.0, error
        found[ERROR], found[SIZE], found[SPREAD] = error, size, spread
        if attempt == steps or not error > _CONVERGED * size or (attempt > 0 and error > previous / 2):
            break
        for j in range(p):
            store_pair(add(pair_at(b, j), (step[j] * scales[j], 0.0)), b, j)
        previous = error

    squared_error, lever = pair_at(record, y, y), record[HIGH, NOISE, y]
    level = intercept = pair_at(record, m, y)
    for j in range(p):
        slope = pair_at(b, j)
        squared_error = subtract(squared_error, multiply(slope, add(pair_at(record, y, j), pair_at(work, j))))
        lever += record[HIGH, NOISE, j] * squared(slope[0])
        level = subtract(level, scale(slope, record[LOW, m, j]))
        intercept = subtract(intercept, multiply(slope, pair_at(record, m, j)))
    found[LEVER], found[SQUARED_ERROR] = square_root(magnitude(lever)), squared_error[0]
    found[LEVEL], found[INTERCEPT] = level[0], intercept[0]
