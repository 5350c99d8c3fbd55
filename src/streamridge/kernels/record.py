"""The record: one float64 array that summarises weighted rows of m columns, and how two are merged.

It has a high and a low plane (see `pairs`), each with these rows:

    0 .. m-1   centred cross-products; only the lower triangle means anything, less products of two targets
    m          means
    m + 1      scratch
    SHIFT      what was subtracted from each column while summing
    NOISE      high: rounding has moved cross-product (i, j) by about sqrt(noise[i] * noise[j]) at most
               low:  the allowance, a strain up to which the record is known to be precise enough (see `doubt`)
    FACTS      WEIGHT (a pair), SQUARED_WEIGHT, ROWS, and NEWEST: the time or row number at which a decay weight is 1

Kernels first fill rows 0 to m with shifted sums, as if column m held ones; `centre` makes that a record.
"""

from functools import cache

import numpy as np

from streamridge.kernels.columns import LARGEST_VALUE, Floats, Integers, aligned_zeros
from streamridge.kernels.compiler import LANES, helper, kernel
from streamridge.kernels.pairs import (
    HIGH,
    LOW,
    Pair,
    add,
    divide,
    exact_sum,
    load_pair,
    multiply,
    pair_at,
    scale,
    store_pair,
    subtract,
)
from streamridge.kernels.simd import decayed, larger, magnitude, smaller

EXTRA_ROWS = 5
SHIFT, NOISE, FACTS = -3, -2, -1
WEIGHT, SQUARED_WEIGHT, ROWS, NEWEST, ROUNDOFF = range(5)

Decay = tuple[float, float]
"""(half-lives per unit of time, a time to decay to even if both records are older)"""

PLAIN_ROUNDOFF = 2.0**-49
EXTENDED_ROUNDOFF = 2.0**-98
_MERGE_ROUNDOFF = 2.0**-106


def padded(columns: int) -> int:
    """Room for whole vectors of any width."""
    return -(-columns // 8) * 8


def row_length(columns: int) -> int:
    """Padded, and never a multiple of a large power of two, which would put all rows in the same cache sets."""
    width = padded(columns)
    return width + 8 if width % 128 == 0 else width


@cache
def record_shape(m: int) -> tuple[int, int, int]:
    return 2, m + EXTRA_ROWS, row_length(m + 1)


def new_records(count: int, m: int) -> Floats:
    """Records of no rows."""
    return aligned_zeros(count, *record_shape(m))


@helper
def carry(sums: Floats, i: int) -> None:
    """Move what it can of a row from the low plane to the high, so that error does not creep as sums grow."""
    for j in range(0, i + 1, LANES):
        high, low = load_pair(sums, i, j)
        store_pair(exact_sum(high, low), sums, i, j)


@helper
def _combine(into: Floats, own: float, other: Floats, others: float, coefficient: Pair) -> None:
    """Cross-products = own * into's + others * other's + coefficient * d d', with d in into's scratch row."""
    m = into.shape[1] - EXTRA_ROWS
    for i in range(m):
        left = multiply(pair_at(into, m + 1, i), coefficient)
        for j in range(0, i + 1, LANES):
            high, low = load_pair(into, i, j)
            value = add(scale(exact_sum(high, low), own), multiply(left, load_pair(into, m + 1, j)))
            if others != 0:
                value = add(value, scale(load_pair(other, i, j), others))
            store_pair(value, into, i, j)


@kernel
def centre(records: Floats) -> bool:
    """Turn shifted sums into records. False if some value summed may have been out of range or not a number."""
    m, plausible = records.shape[2] - EXTRA_ROWS, True
    for index in range(len(records)):
        record = records[index]
        weight = exact_sum(record[HIGH, m, m], record[LOW, m, m])
        inverse = divide((1.0, 0.0), weight) if weight[0] > 0 else (0.0, 0.0)
        record[HIGH, FACTS, WEIGHT], record[LOW, FACTS, WEIGHT] = weight
        for j in range(m):
            shift, squares = record[HIGH, SHIFT, j], record[HIGH, j, j] + record[LOW, j, j]
            plausible &= squares + shift * shift < LARGEST_VALUE**2 / 4
            record[HIGH, NOISE, j] = squares * record[HIGH, FACTS, ROUNDOFF]
            sums = exact_sum(record[HIGH, m, j], record[LOW, m, j])
            store_pair(sums, record, m + 1, j)
            store_pair(add((shift, 0.0), multiply(sums, inverse)), record, m, j)
        _combine(record, 1.0, record, 0.0, (-inverse[0], -inverse[1]))
    return plausible


@kernel
def merge(intos: Floats, into_indices: Integers, others: Floats, other_indices: Integers, decay: Decay) -> None:
    """Merge records pairwise by Chan's formula, after decaying both to the same time.

    A negative index is passed over.
    """
    m, (rate, earliest) = intos.shape[2] - EXTRA_ROWS, decay
    for pair in range(len(into_indices)):
        if other_indices[pair] < 0:
            continue
        into, other = intos[into_indices[pair]], others[other_indices[pair]]
        facts, other_facts = into[HIGH, FACTS], other[HIGH, FACTS]
        own_time = facts[NEWEST] if facts[ROWS] > 0 else -np.inf
        their_time = other_facts[NEWEST] if other_facts[ROWS] > 0 else -np.inf
        now = larger(larger(own_time, their_time), earliest)
        own = decayed((own_time - now) * rate) if facts[ROWS] > 0 else 0.0
        theirs = decayed((their_time - now) * rate) if other_facts[ROWS] > 0 else 0.0
        facts[NEWEST] = now
        facts[ROWS] += other_facts[ROWS]
        facts[SQUARED_WEIGHT] = facts[SQUARED_WEIGHT] * own * own + other_facts[SQUARED_WEIGHT] * theirs * theirs

        a = scale((facts[WEIGHT], into[LOW, FACTS, WEIGHT]), own)
        b = scale((other_facts[WEIGHT], other[LOW, FACTS, WEIGHT]), theirs)
        weight = add(a, b)
        facts[WEIGHT], into[LOW, FACTS, WEIGHT] = weight
        # The new mean is a step from the heavier side's, so that a faded outlier leaves no rounding behind.
        heavier, lighter, heavy, light = (into, other, a, b) if a[0] >= b[0] else (other, into, b, a)
        share = divide(light, weight) if weight[0] > 0 else (0.0, 0.0)
        for j in range(0, m, LANES):
            mean = load_pair(heavier, m, j)
            difference = subtract(load_pair(lighter, m, j), mean)
            store_pair(difference, into, m + 1, j)
            store_pair(add(mean, multiply(difference, share)), into, m, j)
        _combine(into, own, other, theirs, multiply(heavy, share))
        for j in range(m):
            noise = into[HIGH, NOISE, j] * own + other[HIGH, NOISE, j] * theirs
            into[HIGH, NOISE, j] = noise + (_MERGE_ROUNDOFF * magnitude(into[HIGH, j, j]) if light[0] > 0 else 0.0)
            into[LOW, NOISE, j] = into[LOW, NOISE, j] * own + other[LOW, NOISE, j] * theirs


@kernel
def uncentre(record: Floats) -> None:
    """Take the cross-products about zero instead of the means, for a fit without an intercept."""
    m, roundoff = record.shape[1] - EXTRA_ROWS, EXTENDED_ROUNDOFF
    for j in range(m):  # each mean's rounding is now multiplied by every other mean
        if record[HIGH, j, j] > 0:
            roundoff = larger(roundoff, smaller(record[HIGH, NOISE, j] / record[HIGH, j, j], PLAIN_ROUNDOFF))
    for j in range(0, m, LANES):
        store_pair(load_pair(record, m, j), record, m + 1, j)
    _combine(record, 1.0, record, 0.0, (record[HIGH, FACTS, WEIGHT], record[LOW, FACTS, WEIGHT]))
    for j in range(m):
        record[HIGH, NOISE, j] += roundoff * record[HIGH, j, j]
        store_pair((0.0, 0.0), record, m, j)


@kernel
def rearrange(targets: Floats, sources: Floats, origins: Integers) -> None:
    """Fill new records whose column j is the sources' column `origins[j]`, or all zeros where that is negative."""
    m, source_m = len(origins), sources.shape[2] - EXTRA_ROWS
    for index in range(len(sources)):
        target, source = targets[index], sources[index]
        if source[HIGH, FACTS, ROWS] == 0:
            continue
        for fact in range(ROUNDOFF):
            target[HIGH, FACTS, fact], target[LOW, FACTS, fact] = source[HIGH, FACTS, fact], source[LOW, FACTS, fact]
        for i in range(m):
            a = origins[i]
            if a >= 0:
                store_pair(pair_at(source, source_m, a), target, m, i)
                target[HIGH, NOISE, i] = source[HIGH, NOISE, a]
                for j in range(i + 1):
                    b = origins[j]
                    if b >= 0:
                        store_pair(pair_at(source, larger(a, b), smaller(a, b)), target, i, j)
