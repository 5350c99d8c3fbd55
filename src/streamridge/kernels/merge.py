"""The arithmetic of records: centring sums, and the one merge that serves threads, batches, steps, folds and keys.

The helpers work on bundles too, so they choose by `if_below` where other code would branch.
"""

import numpy as np

from streamridge.kernels.codegen.compiler import helper, kernel
from streamridge.kernels.codegen.pairs import (
    HIGH,
    LOW,
    Pair,
    add,
    divide,
    load_pair,
    multiply,
    multiply_add_pairs,
    negated,
    pair_at,
    pair_if_below,
    scale,
    store_pair,
    subtract,
)
from streamridge.kernels.codegen.simd import (
    Number,
    at,
    biased_exponent,
    decayed,
    greatest,
    if_below,
    larger,
    load,
    magnitude,
    prefetch,
    smaller,
    splat,
    store,
)
from streamridge.kernels.codegen.target import LANES, VECTOR_BYTES
from streamridge.kernels.columns import LARGEST_VALUE, Floats, Integers
from streamridge.kernels.record import EXTENDED_ROUNDOFF, PLAIN_ROUNDOFF, SINGLE_ROUNDOFF, Record, Shape, record_at

_MERGE_ROUNDOFF = 2.0**-106
_MOST_PLAIN_NOISE = 2.0**-42  # relative to the squares: a shift far from the mean leaves more than the roundoff
_LEAST_WEIGHT = 1e-300  # the inverse of less would overflow, and so little may as well sit at the shift


@helper
def clear(record: Record) -> None:
    for entry in range(0, record.size, record.step):
        store(splat(0.0), record.weight, entry)


@helper
def copy(into: Record, source: Record) -> None:
    """Of a bundle, which takes much of the cache, it copies only the entries that are in use."""
    if into.address == source.address:
        return
    is_bundle = into.step == 1
    leading_entries = (at(into.offset) - into.address) // VECTOR_BYTES if is_bundle else into.size
    for entry in range(0, leading_entries, into.step):
        store(load(source.weight, entry), into.weight, entry)
    if is_bundle:
        for i in range(into.columns):
            if i != into.p:
                for j in range(smaller(i, into.p)):
                    store_pair(load_pair(source.products, i, j), into.products, i, j)


@helper
def fetch(record: Record) -> None:
    """Start bringing a record into the cache, for use soon."""
    for entry in range(0, (at(record.products) - record.address) // 8, 8):
        prefetch(at(record.weight, entry))
    for i in range(record.columns):
        for j in range(0, smaller(i, record.p), 8):
            prefetch(at(record.products, HIGH, i, j))
            prefetch(at(record.products, LOW, i, j))


@helper
def _combine(into: Record, own: Number, other: Record, theirs: Number, coefficient: Pair) -> None:
    """Products and squares = own * into's + theirs * other's + coefficient * d d', where d is into's `offset`."""
    offset, products, has_other = into.offset, into.products, greatest(theirs) > 0
    for i in range(into.columns):
        if i != into.p:
            left = multiply(pair_at(offset, i), coefficient)
            for j in range(0, smaller(i, into.p), into.step):
                value = multiply_add_pairs(left, load_pair(offset, j), scale(load_pair(products, i, j), own))
                if has_other:
                    value = add(value, scale(load_pair(other.products, i, j), theirs))
                store_pair(value, products, i, j)
    for j in range(0, into.columns, into.step):
        distance = load_pair(offset, j)
        value = multiply_add_pairs(multiply(distance, coefficient), distance, scale(load_pair(into.squares, j), own))
        store_pair(add(value, scale(load_pair(other.squares, j), theirs)), into.squares, j)


@helper
def centre(record: Record) -> bool:
    """Make a record of what `gram` leaves. False if some value summed may have been out of range or not a number.

    It leaves the shifts in `means`, the shifted sums in `offset`, and the shifted products and squares in their places.
    """
    weight, plausible = pair_at(record.weight), True
    inverse = divide((1.0, 0.0), weight) if weight[0] > _LEAST_WEIGHT else (0.0, 0.0)
    for j in range(0, record.columns, LANES):
        store_pair(add(load_pair(record.means, j), multiply(load_pair(record.offset, j), inverse)), record.means, j)
    for j in range(record.columns):
        mean = record.means[HIGH, j]
        plausible &= record.squares[HIGH, j] + mean * mean < LARGEST_VALUE**2 / 4
    _combine(record, 1.0, record, 0.0, negated(inverse))
    return plausible


@helper
def hold_one_row(record: Record, weight: Number, position: Number) -> None:
    """Make a record of the one row whose values are in its `means`. Its `products` are neither written nor read."""
    store_pair((weight, weight * 0.0), record.weight)
    record.rows = record.decay_sum = record.decay_squares = if_below(0.0, weight, 1.0, 0.0)
    record.newest, record.plain_from = position, weight * 0.0
    for j in range(0, record.columns, record.step):
        store(biased_exponent(load(record.means, HIGH, j)), record.exponents, j)
        for field in (record.means[LOW], record.squares[HIGH], record.squares[LOW], record.noise, record.allowance):
            store(splat(0.0), field, j)


@helper
def merge(into: Record, other: Record, rate: float) -> None:
    """Add the other's rows by Chan's formula, after decaying both to the newer of them by `rate` half-lives a unit."""
    own, theirs = if_below(0.0, into.rows, 1.0, 0.0), if_below(0.0, other.rows, 1.0, 0.0)
    now = larger(if_below(0.0, own, into.newest, -np.inf), if_below(0.0, theirs, other.newest, -np.inf))
    if rate != 0:
        own = if_below(0.0, own, decayed((into.newest - now) * rate), 0.0)
        theirs = if_below(0.0, theirs, decayed((other.newest - now) * rate), 0.0)
    into.rows, into.plain_from = into.rows + other.rows, larger(into.plain_from, other.plain_from)
    into.newest = if_below(0.0, into.rows, now, 0.0)
    into.decay_sum = into.decay_sum * own + other.decay_sum * theirs
    into.decay_squares = into.decay_squares * own * own + other.decay_squares * theirs * theirs

    a, b = scale(pair_at(into.weight), own), scale(pair_at(other.weight), theirs)
    weight = add(a, b)
    store_pair(weight, into.weight)
    # The new mean is a step from the heavier side's, so that a faded outlier leaves no rounding behind.
    light, heavy = pair_if_below(a[0], b[0], a, b), pair_if_below(a[0], b[0], b, a)
    share = divide(light, pair_if_below(0.0, weight[0], weight, (1.0, 0.0)))
    their_share = if_below(a[0], b[0], 1.0 - share[0], share[0])
    for j in range(0, into.columns, into.step):
        ours, others = load_pair(into.means, j), load_pair(other.means, j)
        heavier = pair_if_below(a[0], b[0], others, ours)
        distance = subtract(pair_if_below(a[0], b[0], ours, others), heavier)
        store_pair(distance, into.offset, j)
        store_pair(multiply_add_pairs(distance, share, heavier), into.means, j)
    _combine(into, own, other, if_below(1.0, other.rows, theirs, 0.0), multiply(heavy, share))

    roundoff = if_below(0.0, light[0], _MERGE_ROUNDOFF, 0.0)
    for j in range(0, into.columns, into.step):
        noise = load(into.noise, j) * own + load(other.noise, j) * theirs
        store(noise + magnitude(load(into.squares, HIGH, j)) * roundoff, into.noise, j)
        store(load(into.allowance, j) * own + load(other.allowance, j) * theirs, into.allowance, j)
        mine, yours = load(into.exponents, j) * if_below(0.0, own, 1.0, 0.0), load(other.exponents, j)
        between = if_below(0.0, mine, mine + (yours - mine) * their_share, yours)
        store(if_below(0.0, yours * theirs, between, mine), into.exponents, j)


@helper
def reweigh(record: Record, factor: Number) -> None:
    """Multiply every row's weight by a factor."""
    store_pair(scale(pair_at(record.weight), factor), record.weight)
    record.decay_sum, record.decay_squares = record.decay_sum * factor, record.decay_squares * factor * factor
    for j in range(0, record.columns, record.step):
        store(load(record.noise, j) * factor, record.noise, j)
        store(load(record.allowance, j) * factor, record.allowance, j)
    _combine(record, factor, record, factor * 0.0, (factor * 0.0, factor * 0.0))


@helper
def borrow_from(record: Record, pool: Record, weight: float) -> None:
    """Add the pool's rows, scaled to this total weight. The pool is left so scaled."""
    share = if_below(0.0, pool.weight[HIGH], weight / pool.weight[HIGH], 0.0)
    reweigh(pool, share)
    # A loan is a prior: it counts as the rows that it is worth, however many it was drawn from, and never as more than
    # those. The key's own rows are among them, which adds to their weight but not to their number.
    pool.decay_squares = larger(pool.decay_squares, pool.decay_sum) + 2.0 * share * record.decay_squares
    merge(record, pool, 0.0)


@helper
def uncentre(record: Record) -> None:
    """Take the cross-products about zero instead of the means, for a fit without an intercept."""
    zero = record.rows * 0.0
    roundoff = zero + EXTENDED_ROUNDOFF
    for j in range(record.columns):  # each mean's rounding is now multiplied by every other mean
        squares = record.squares[HIGH, j]
        relative_noise = if_below(0.0, squares, record.noise[j] / squares, 0.0)
        coarsest = if_below(relative_noise, _MOST_PLAIN_NOISE, PLAIN_ROUNDOFF, SINGLE_ROUNDOFF)
        roundoff = larger(roundoff, smaller(relative_noise, coarsest))
    for j in range(0, record.columns, record.step):
        store_pair(load_pair(record.means, j), record.offset, j)
        store_pair((splat(0.0), splat(0.0)), record.means, j)
    _combine(record, zero + 1.0, record, zero, pair_at(record.weight))
    for j in range(0, record.columns, record.step):
        store(load(record.noise, j) + load(record.squares, HIGH, j) * roundoff, record.noise, j)


@helper
def product_of(record: Record, a: int, b: int) -> Pair:
    """The cross-product of two columns, in either order, of which at most one is a target."""
    return pair_at(record.squares, a) if a == b else pair_at(record.products, larger(a, b), smaller(a, b))


@kernel
def merge_all(shape: Shape, intos: Floats, into_indices: Integers, others: Floats, rate: float) -> None:
    """Merge each of `others`, in order, into the record that `into_indices` gives for it."""
    for index in range(len(others)):
        merge(record_at(shape, intos, into_indices[index]), record_at(shape, others, index), rate)


@kernel
def borrow_all(shape: Shape, records: Floats, pool: Floats, weight: float) -> None:
    """`pool` is a record, then room for another."""
    for index in range(len(records)):
        copy(record_at(shape, pool, 1), record_at(shape, pool, 0))
        borrow_from(record_at(shape, records, index), record_at(shape, pool, 1), weight)


@kernel
def uncentre_all(shape: Shape, records: Floats) -> None:
    for index in range(len(records)):
        uncentre(record_at(shape, records, index))


@helper
def rearrange(into: Record, source: Record, origins: Integers) -> None:
    """Fill an empty record whose column j is the source's column `origins[j]`, or all zeros where that is negative."""
    if source.rows == 0:
        return
    store_pair(pair_at(source.weight), into.weight)
    into.rows, into.newest = source.rows, source.newest
    into.decay_sum, into.decay_squares = source.decay_sum, source.decay_squares
    for i in range(into.columns):
        a = origins[i]
        if a >= 0:
            store_pair(pair_at(source.means, a), into.means, i)
            store_pair(pair_at(source.squares, a), into.squares, i)
            into.noise[i], into.exponents[i] = source.noise[a], source.exponents[a]
            for j in range(smaller(i, into.p)):
                if origins[j] >= 0:
                    store_pair(product_of(source, a, origins[j]), into.products, i, j)


@kernel
def rearrange_all(shape: Shape, intos: Floats, source_shape: Shape, sources: Floats, origins: Integers) -> None:
    for index in range(len(sources)):
        rearrange(record_at(shape, intos, index), record_at(source_shape, sources, index), origins)
