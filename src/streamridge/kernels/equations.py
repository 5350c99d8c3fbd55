"""The normal equations of a record: writing them out scaled, and taking their square root in pairs."""

import math

from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.compiler import LANES, brief_kernel, kernel
from streamridge.kernels.pairs import (
    HIGH,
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
from streamridge.kernels.simd import (
    at,
    claim,
    larger,
    load,
    load_first,
    load_scalar,
    multiply_add,
    prefetch,
    smaller,
    splat,
    square_root,
    store,
    store_first,
    total,
)

SMALLEST_SQUARES = 1e-270
"""A column whose squares sum to less counts as constant: its low parts would have underflowed."""


@brief_kernel
def scale_equations(record: Floats, factors: Floats, scales: Floats, penalty: Floats, cross: Floats) -> int:
    """Find powers of two that bring each feature's sum of squares near 1, or 0 if it is constant. Counts those.

    Also scales the penalty factors and the right-hand sides. Columns whose scale comes in as 0 keep it.
    """
    (p, k), constant = cross.shape, 0
    for j in range(p):
        squares = record[HIGH, j, j]
        if squares < SMALLEST_SQUARES:
            scales[j] = 0.0
            constant += 1
        elif scales[j] != 0:
            scales[j] = math.ldexp(1.0, -(math.frexp(squares)[1] >> 1))
        penalty[j] = factors[j] * scales[j] * scales[j]
        for target in range(k):
            cross[j, target] = record[HIGH, p + target, j] * scales[j]
    return constant


@kernel
def write_triangle(record: Floats, scales: Floats, factors: Floats, alpha: float, out: Floats) -> None:
    """Write the lower triangle of the scaled and penalised Gram matrix. A column of scale 0 gets a diagonal of 1."""
    for i in range(len(scales)):
        for j in range(0, i, LANES):
            store_first(i - j, load(record, HIGH, i, j) * scales[i] * load_first(i - j, scales, j), out, i, j)
        out[i, i] = (record[HIGH, i, i] + alpha * factors[i]) * scales[i] * scales[i] if scales[i] != 0 else 1.0


@kernel
def multiply_gram(record: Floats, rows: Floats, bounds: Integers, shares: Floats, counter: Integers) -> None:
    """Claim bands of the features' cross-products, and add `rows` (padded) times each to its share of the result."""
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
                    prefetch(at(record, HIGH, i + 1, j))
                    cells = load(record, HIGH, i, j) if j < whole else load_first(i - j, record, HIGH, i, j)
                    products = multiply_add(cells, load(rows, t, j), products)
                    store(multiply_add(cells, own, load(out, t, j)), out, t, j)
                out[t, i] += total(products) + record[HIGH, i, i] * own


@kernel
def square_root_of(
    record: Floats, scales: Floats, columns: Integers, limits: Floats, root: Floats, rest: Floats
) -> int:
    """Pivoted Cholesky factorisation, in pairs, of the scaled cross-products of some columns. Returns the rank.

    The first `len(limits)` columns may be pivots, and the others are carried along as right-hand sides. `limits`
    says how much of each one's sum of squares may be rounding alone. The next pivot is the column that has most left
    (in `rest`) relative to that. `columns` and `limits` are permuted to match the upper trapezoid left in `root`.
    """
    width, candidates = len(columns), len(limits)
    for j in range(candidates):
        store_pair(scale(pair_at(record, columns[j], columns[j]), scales[columns[j]] ** 2), rest, j)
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
            store_pair(scale(pair_at(record, larger(a, b), smaller(a, b)), scales[a] * scales[b]), root, step, j)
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
