"""The normal equations of a record: writing them out scaled, and taking their square root in pairs."""

from typing import NamedTuple

from streamridge.kernels.codegen.compiler import brief_kernel, helper, kernel
from streamridge.kernels.codegen.pairs import (
    HIGH,
    LOW,
    add,
    divide,
    exact_product,
    load_pair,
    multiply,
    pair_at,
    scale,
    store_pair,
    subtract,
)
from streamridge.kernels.codegen.simd import (
    EXPONENT_BIAS,
    Number,
    View,
    at,
    biased_exponent,
    claim,
    larger,
    load,
    load_first,
    load_scalar,
    magnitude,
    multiply_add,
    power_of_two,
    prefetch,
    rounded_down,
    splat,
    square_root,
    store,
    store_first,
    total,
)
from streamridge.kernels.codegen.target import LANES
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.merge import product_of
from streamridge.kernels.record import Record, Shape, record_at
from streamridge.kernels.solving.flags import Flag, both, is_below, is_positive, opposite, where

SMALLEST_SQUARES = 1e-270
"""A column whose squares sum to less counts as constant: its low parts would have underflowed."""

RECOMPUTED_ROUNDOFF = (8 * 2.0**-53) ** 2
"""The square of what a few operations in another order leave in a value. A column that varies less is constant.

Sums, ratios and logarithms leave up to 4 roundoffs. Much more would take in real data, like times in microseconds."""

_LEAST_PRODUCT = 1e-250
_FADED_ROW = 2.0**-10  # what ten half-lives leave


class Objective(NamedTuple):
    """What is minimised, apart from alpha."""

    fit_intercept: bool
    standardize: bool
    decays: bool
    factors: Floats
    """One penalty factor per feature."""
    threads: int
    """The most to solve it with."""


@helper
def varies(record: Record, j: int) -> Flag:
    mean = record.means[HIGH, j]
    rounding = RECOMPUTED_ROUNDOFF * record.weight[HIGH] * mean * mean
    return opposite(is_below(record.squares[HIGH, j], larger(rounding, SMALLEST_SQUARES)))


@helper
def find_factors(centred: Record, objective: Objective, out: View) -> None:
    """The penalty on each squared coefficient, in the data's units, at alpha 1."""
    for j in range(centred.p):
        out[j] = objective.factors[j]
        if objective.standardize:
            variance = varies(centred, j) * centred.squares[HIGH, j] / centred.weight[HIGH]
            if objective.decays:
                # As a level fades so does its variance. If its penalty did too, it would never be forgotten.
                # A column of zeros and ones, known by its variance, therefore counts as if one faded row differed.
                mean = centred.means[HIGH, j]
                mismatch = magnitude(variance - mean * ((1.0 - mean) - centred.means[LOW, j]))
                least = _FADED_ROW * centred.decay_squares / (centred.decay_sum * centred.decay_sum)
                is_indicator = is_below(mismatch, 1e-6 * variance + 1e-25 * mean * mean)
                variance = where(is_indicator, larger(variance, least), variance)
            # A column of zeros is the limit of an ever rarer level, whose penalty vanishes with its variance.
            is_nonzero = is_positive(magnitude(centred.means[HIGH, j]) + centred.squares[HIGH, j])
            out[j] = out[j] * where(is_positive(variance), variance, where(is_nonzero, 1.0, 0.0))


@helper
def find_scales(record: Record, out: View) -> None:
    """Powers of two that bring each feature's sum of squares near 1, or 0 if it is constant."""
    for j in range(record.p):
        squares = record.squares[HIGH, j]
        half_exponent = rounded_down((biased_exponent(squares) - (EXPONENT_BIAS - 1.0)) * 0.5)
        out[j] = where(varies(record, j), power_of_two(-half_exponent), 0.0)


@helper
def has_vanished(record: Record, y: int, j: int, penalty: Number) -> Flag:
    """Of an unpenalised feature whose squares underflowed. Unlike one that has faded, it has a product with y."""
    has_underflowed = both(is_below(record.squares[HIGH, j], SMALLEST_SQUARES), opposite(is_positive(penalty)))
    return both(has_underflowed, is_below(record.weight[HIGH] * _LEAST_PRODUCT, magnitude(record.products[HIGH, y, j])))


@brief_kernel
def scale_equations(
    shape: Shape, centred: Floats, fitted: Floats, objective: Objective, factors: Floats, scales: Floats
) -> None:
    find_factors(record_at(shape, centred), objective, factors)
    find_scales(record_at(shape, fitted), scales)


@brief_kernel
def find_vanished(shape: Shape, values: Floats, penalties: Floats) -> int:
    """The first feature that `has_vanished`, or -1."""
    record = record_at(shape, values)
    for y in range(record.p + 1, record.columns):
        for j in range(record.p):
            if has_vanished(record, y, j, penalties[j]) > 0:
                return j
    return -1


@kernel
def write_triangle(shape: Shape, values: Floats, scales: Floats, factors: Floats, alpha: float, out: Floats) -> None:
    """Write the lower triangle of the scaled and penalised Gram matrix. A column of scale 0 gets a diagonal of 1."""
    record = record_at(shape, values)
    for i in range(record.p):
        for j in range(0, i, LANES):
            store_first(i - j, load(record.products, HIGH, i, j) * scales[i] * load_first(i - j, scales, j), out, i, j)
        out[i, i] = (record.squares[HIGH, i] + alpha * factors[i]) * scales[i] * scales[i] if scales[i] != 0 else 1.0


@kernel
def multiply_gram(
    shape: Shape, values: Floats, rows: Floats, bounds: Integers, shares: Floats, counter: Integers
) -> None:
    """Claim bands of the features' cross-products, and add `rows` (padded) times each to its share of the result."""
    record = record_at(shape, values)
    while True:
        band = claim(counter)
        if band >= len(shares):
            return
        out = shares[band]
        for i in range(bounds[band], bounds[band + 1]):
            whole = i // LANES * LANES
            for t in range(len(rows)):
                own, products = load_scalar(rows, t, i), splat(0.0)
                for j in range(0, whole + 1, LANES):
                    prefetch(at(record.products, HIGH, i + 1, j))
                    row = at(record.products, HIGH, i, j)
                    cells = load(row) if j < whole else load_first(i - j, row)
                    products = multiply_add(cells, load(rows, t, j), products)
                    store(multiply_add(cells, own, load(out, t, j)), out, t, j)
                out[t, i] += total(products) + record.squares[HIGH, i] * own


@kernel
def square_root_of(
    shape: Shape, values: Floats, scales: Floats, columns: Integers, limits: Floats, root: Floats, rest: Floats
) -> int:
    """Pivoted Cholesky factorisation, in pairs, of the scaled cross-products of some columns. Returns the rank.

    The first `len(limits)` columns may be pivots, and the others are carried along as right-hand sides. `limits`
    says how much of each one's sum of squares may be rounding alone. The next pivot is the column that has most left
    (in `rest`) relative to that. `columns` and `limits` are permuted to match the upper trapezoid left in `root`.
    """
    record, width, candidates = record_at(shape, values), len(columns), len(limits)
    for j in range(candidates):
        store_pair(scale(pair_at(record.squares, columns[j]), scales[columns[j]] ** 2), rest, j)
    for step in range(candidates):
        best = step
        for j in range(step, candidates):
            if rest[HIGH, j] * limits[best] > rest[HIGH, best] * limits[j]:
                best = j
        pivot = pair_at(rest, best)
        if not pivot[0] > limits[best]:
            return step
        columns[step], columns[best] = columns[best], columns[step]
        limits[step], limits[best] = limits[best], limits[step]
        store_pair(pair_at(rest, step), rest, best)
        for above in range(step):
            displaced = pair_at(root, above, step)
            store_pair(pair_at(root, above, best), root, above, step)
            store_pair(displaced, root, above, best)

        a = columns[step]
        for j in range(step, width):
            b = columns[j]
            store_pair(scale(product_of(record, a, b), scales[a] * scales[b]), root, step, j)
        for above in range(step):
            multiplier = pair_at(root, above, step)
            for j in range(step, width, LANES):
                product = multiply(load_pair(root, above, j), multiplier)
                store_pair(subtract(load_pair(root, step, j), product), root, step, j)

        guess = square_root(pivot[0])
        diagonal = add((guess, 0.0), (subtract(pivot, exact_product(guess, guess))[0] / (2 * guess), 0.0))
        for j in range(step, width):
            entry = divide(pair_at(root, step, j), diagonal)
            store_pair(entry, root, step, j)
            if step < j < candidates:
                store_pair(subtract(pair_at(rest, j), multiply(entry, entry)), rest, j)
                limits[j] += limits[step] * (entry[0] / guess) ** 2
    return candidates
