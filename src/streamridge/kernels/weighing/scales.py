"""A key's scales: the typical size of each feature, label, error, and step from one label to the next.

A typical size is the mean binary exponent of the values that are not zero. An absurd value moves that by next to
nothing, so the scales can learn from every row, and a lasting change works its way into them however little weight its
first rows get.
"""

from typing import NamedTuple

import numpy as np

from streamridge.kernels.codegen.compiler import brief_kernel, helper
from streamridge.kernels.codegen.simd import EXPONENT_BIAS, biased_exponent, larger, magnitude
from streamridge.kernels.columns import LARGEST_VALUE, Floats, Integers

PLANES = 5
COUNT, TOTAL, JUDGED, LOST, NOTED = range(PLANES)
"""What a column holds. All but the last decay.

COUNT, TOTAL    Its values that are not zero, and their exponents. For a CENTRE, the labels' weights and weighted sum.
JUDGED, LOST    For a feature, the rows that had it and the total of their losses. For a STEP, JUDGED counts all labels.
NOTED           For a feature or a LABEL, the largest exponent that may yet turn out absurd. For a STEP, the last label.
"""

PARTS = 4
LABEL, ERROR, STEP, CENTRE = range(PARTS)
"""After the features and the ones, each of these has a column for every target."""

FEWEST_VALUES = 4
"""By which to judge one of them."""

FEWEST_REMEMBERED_ROWS = 20
"""Or a short memory could never judge."""


class Scales(NamedTuple):
    sizes: Floats
    """(keys, PLANES, columns)."""
    newest: Floats
    """The position to which each key's have decayed."""
    is_spoiled: np.ndarray
    """Set for a key whose first rows turn out to have been absurd."""
    places: Integers
    """Where the features, the ones and the labels lie in a block's row."""
    harmless: Floats
    """For each feature, the size up to which it is never absurd, however rare: 1 for what a term derives."""
    rate: float
    lends: bool


@helper
def ones_column(scales: Scales) -> int:
    return len(scales.harmless)


@helper
def column_of(scales: Scales, part: int, target: int) -> int:
    first = ones_column(scales) + 1
    return first + part * (len(scales.places) - first) + target


@helper
def age(scales: Scales, key: int, position: float) -> None:
    sizes, rows = scales.sizes, scales.sizes[key, COUNT, ones_column(scales)]
    if scales.rate != 0 and position > scales.newest[key] and rows > FEWEST_REMEMBERED_ROWS:
        left = larger(np.exp2((scales.newest[key] - position) * scales.rate), FEWEST_REMEMBERED_ROWS / rows)
        for plane in range(NOTED):
            for column in range(sizes.shape[2]):
                sizes[key, plane, column] *= left
    scales.newest[key] = larger(scales.newest[key], position)


@helper
def observe(scales: Scales, key: int, column: int, value: float) -> None:
    if 0 < magnitude(value) < LARGEST_VALUE:
        scales.sizes[key, COUNT, column] += 1
        scales.sizes[key, TOTAL, column] += biased_exponent(value)


@helper
def typical_exponent(scales: Scales, key: int, column: int) -> float:
    return float(scales.sizes[key, TOTAL, column] / scales.sizes[key, COUNT, column])


@helper
def typical_beside(scales: Scales, key: int, column: int, exponent: float) -> float:
    """The typical exponent of a column's values, but for one of this exponent."""
    return float((scales.sizes[key, TOTAL, column] - exponent) / (scales.sizes[key, COUNT, column] - 1))


@helper
def size_at(exponent: float) -> float:
    return float(np.exp2(exponent - EXPONENT_BIAS + 0.5))  # exponents are rounded down


@brief_kernel
def add_scales(scales: Scales, keys: Integers, others: Scales) -> None:
    """Add other scales, which are used up, one to each of these keys'."""
    for place in range(len(keys)):
        key = keys[place]
        age(scales, key, others.newest[place])
        age(others, place, scales.newest[key])
        for column in range(scales.sizes.shape[2]):
            for plane in range(NOTED):
                scales.sizes[key, plane, column] += others.sizes[place, plane, column]
            noted = larger(scales.sizes[key, NOTED, column], others.sizes[place, NOTED, column])
            scales.sizes[key, NOTED, column] = noted
