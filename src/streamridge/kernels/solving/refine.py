"""Check and improve coefficients against a record, with residuals computed in pairs.

Coefficients are pairs in the data's own units. Errors and sizes are measured in scaled units, where each
column has a sum of squares near 1. A column of scale 0 is held at zero. The first helpers work on bundles too.
"""

from typing import Any, NamedTuple

from streamridge.kernels.codegen.compiler import LANES, helper, kernel
from streamridge.kernels.codegen.pairs import (
    HIGH,
    LOW,
    accumulate,
    accumulate_anchored,
    add,
    exact_sum,
    load_pair,
    load_pair_run,
    multiply,
    negated,
    pair_at,
    run_total,
    scale,
    store_pair,
    subtract,
    total_pair,
)
from streamridge.kernels.codegen.simd import (
    Number,
    View,
    at,
    claim,
    if_below,
    load,
    load_first,
    magnitude,
    splat,
    square_root,
    squared,
    store,
    total,
)
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.record import Record, Shape, record_at
from streamridge.kernels.solving.cholesky import dot, subtract_multiple
from streamridge.kernels.solving.triangles import substitute
from streamridge.kernels.solving.verdict import (
    ERROR,
    EXPOSURE,
    FIRST_ERROR,
    INTERCEPT,
    LEVEL,
    RESIDUAL,
    SIZE,
    SPREAD,
    SQUARED_ERROR,
)
from streamridge.kernels.solving.verdict import OUTCOMES as OUTCOMES

_CONVERGED = 2.0**-75  # well past float64, for an intercept that cancels


class Equations(NamedTuple):
    """(X'X + alpha diag(factors) + ties' ties) b = X'y, for one record."""

    shape: Shape
    record: Floats
    scales: Floats
    factors: Floats
    alpha: float
    factor: Floats
    """Their scaled Cholesky factor. Where it is empty, the errors found are plain residual norms."""
    ties: Floats


@helper
def gradient(record: Record, y: int, b: View, out: View) -> None:
    """out = X'y - X'X b, from the lower triangle."""
    p, products = record.p, record.products
    for j in range(0, p, record.step):
        store_pair(load_pair_run(p - j, products, y, j), out, j)
    for i in range(p):
        own, row_sum = negated(pair_at(b, i)), (splat(0.0), splat(0.0))
        for j in range(0, i, record.step):
            cells = load_pair_run(i - j, products, i, j)
            row_sum = accumulate(row_sum, cells, load_pair(b, j))
            store_pair(accumulate(load_pair(out, j), cells, own), out, j)
        own_sum = accumulate(negated(run_total(products, row_sum)), pair_at(record.squares, i), own)
        store_pair(add(pair_at(out, i), own_sum), out, i)


@helper
def first_gradient(bundle: Record, y: int, b: View, scales: View, reach: Number, out: View) -> None:
    """The `gradient` of a bundle at coefficients without low parts, whose scaled magnitudes sum to `reach`.

    No cross-product exceeds the root of its columns' squares, which bounds the terms of each sum beforehand.
    """
    for i in range(bundle.p):
        own, anchor = b[HIGH, i], _anchor(bundle, scales, reach, i)
        row_sum = accumulate_anchored((anchor, splat(0.0)), pair_at(bundle.squares, i), own)
        for j in range(i):
            cell = pair_at(bundle.products, i, j)
            row_sum = accumulate_anchored(row_sum, cell, b[HIGH, j])
            store_pair(accumulate_anchored(pair_at(out, j), cell, own), out, j)
        store_pair(row_sum, out, i)
    for j in range(bundle.p):
        fitted = out[HIGH, j] - _anchor(bundle, scales, reach, j), out[LOW, j]
        store_pair(subtract(pair_at(bundle.products, y, j), fitted), out, j)


@helper
def _anchor(bundle: Record, scales: View, reach: Number, j: int) -> Number:
    """Scaled squares lie between 1/2 and 2, so this is at least four times the terms of feature j's sum."""
    return 8.0 * reach * (bundle.squares[HIGH, j] * scales[j])


@helper
def scaled_residual(
    record: Record, y: int, alpha: float, scales: View, factors: View, b: View, pull: View, out: View, size: Number
) -> Number:
    """Take the penalty off a `gradient`, and scale it into `out`. Returns its norm beside that of the terms."""
    terms, squares = size * size, size * 0.0
    for j in range(record.p):
        high, low = pair_at(pull, j)
        out[j] = subtract(exact_sum(high, low), scale(pair_at(b, j), alpha * factors[j]))[0] * scales[j]
        terms, squares = terms + squared(record.products[HIGH, y, j] * scales[j]), squares + squared(out[j])
    return square_root(squares / if_below(0.0, terms, terms, 1.0))


@helper
def survey(record: Record, y: int, b: View, found: View) -> None:
    """Find the LEVEL, the INTERCEPT, the EXPOSURE and the SPREAD."""
    p, zero = record.p, splat(0.0)
    at_means, below_high_parts, exposure = (zero, zero), zero, zero
    for j in range(0, p, record.step):
        slopes, means = load_pair_run(p - j, b, j), load_pair_run(p - j, record.means, j)
        at_means = accumulate(at_means, slopes, means)
        below_high_parts = below_high_parts + slopes[0] * means[1]
        exposure = exposure + load(record.noise, j) * squared(slopes[0])
    found[INTERCEPT] = subtract(pair_at(record.means, y), run_total(b, at_means))[0]
    found[LEVEL] = record.means[HIGH, y] + (record.means[LOW, y] - run_total(b, (below_high_parts, zero))[0])
    found[EXPOSURE] = square_root(magnitude(record.noise[y] + run_total(b, (exposure, zero))[0]))
    found[SPREAD] = square_root(magnitude(record.squares[HIGH, y]) + record.noise[y])


@kernel
def survey_all(shape: Shape, values: Floats, scales: Floats, targets: Integers, pairs: Floats, found: Floats) -> None:
    """`survey` some targets, and find their SIZE."""
    record = record_at(shape, values)
    for index in range(len(targets)):
        b, squares = pairs[targets[index]], splat(0.0)
        survey(record, record.p + 1 + targets[index], b, found[index])
        for j in range(0, record.p, LANES):
            squares += squared(_scaled(b, scales, j))
        found[index, SIZE] = square_root(total(squares))


@helper
def _scaled(b: Floats, scales: Floats, j: int) -> Number:
    divisors = load_first(len(scales) - j, scales, j)
    return if_below(0.0, divisors, load(b, HIGH, j) / divisors, 0.0)


@helper
def _norm(x: int, length: int) -> float:
    return float(square_root(dot(x, x, length)))


@kernel
def amplify(equations: Equations, probes: Floats, x: Floats) -> tuple[float, float]:
    """Probe the Frobenius norms of (L' L)^-1 times the roots of the noise, and of the diagonal."""
    record = record_at(equations.shape, equations.record)
    noise, condition, p = 0.0, 0.0, record.p
    for probe in range(len(probes)):
        for j in range(p):
            size = record.noise[j] if probe else record.squares[HIGH, j] + equations.alpha * equations.factors[j]
            x[j] = probes[probe, j] * square_root(magnitude(size)) * equations.scales[j]
        substitute(equations.factor, x)
        if probe:
            noise += dot(at(x), at(x), p) / (len(probes) - 1)
        else:
            condition = _norm(at(x), p)
    return square_root(noise), condition


@helper
def refine_target(equations: Equations, target: int, steps: int, b: Floats, work: Floats, found: Any) -> None:
    """`work` is four padded rows, of which the first two hold the `gradient` at b."""
    record, scales, ties = record_at(equations.shape, equations.record), equations.scales, equations.ties
    p, y, scaled, step, previous = record.p, record.p + 1 + target, work[2], work[3], 0.0
    for attempt in range(steps + 1):
        for j in range(0, p, LANES):
            store(_scaled(b, scales, j), scaled, j)
        size = _norm(at(scaled), p)
        residual = scaled_residual(record, y, equations.alpha, scales, equations.factors, b, work, step, size)
        for tie in range(len(ties)):
            distance = dot(at(ties, tie), at(scaled), p)
            subtract_multiple(at(step), distance, at(ties, tie), p)
            residual += magnitude(distance) / size if size > 0 else 0.0
        if len(equations.factor):
            substitute(equations.factor, step)
        error = _norm(at(step), p)
        if attempt == 0:
            found[RESIDUAL], found[FIRST_ERROR] = residual, error
        found[ERROR], found[SIZE] = error, size
        if attempt == steps or not error > _CONVERGED * size or (attempt > 0 and error > previous / 2):
            break
        for j in range(p):
            store_pair(add(pair_at(b, j), (step[j] * scales[j], 0.0)), b, j)
        gradient(record, y, b, work)
        previous = error

    explained = (splat(0.0), splat(0.0))
    for j in range(0, p, LANES):
        pulls = add(load_pair_run(p - j, record.products, y, j), load_pair_run(p - j, work, j))
        explained = add(explained, multiply(load_pair_run(p - j, b, j), pulls))
    found[SQUARED_ERROR] = subtract(pair_at(record.squares, y), total_pair(explained))[0]
    survey(record, y, b, found)


@kernel
def refine(
    counter: Integers, equations: Equations, targets: Integers, steps: int, pairs: Floats, work: Floats, found: Floats
) -> None:
    """Claim targets until none is left, take up to `steps` steps of refinement on each, and fill its row of `found`."""
    while True:
        index = claim(counter)
        if index >= len(targets):
            return
        record, target = record_at(equations.shape, equations.record), targets[index]
        gradient(record, record.p + 1 + target, pairs[target], work)
        refine_target(equations, target, steps, pairs[target], work, found[index])
