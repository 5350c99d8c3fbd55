"""Weighing rows by the fit so far: each one's errors, and under `robust` the share of its weight that it keeps.

A row is held against its key's scales: the typical size of each feature, label and error. A typical size is the mean
binary exponent of the values that are not zero. An absurd value moves that by next to nothing, so the scales can learn
from every row, and a lasting change works its way into them however little weight its first rows get.

A row keeps the least of these shares:

    (32 typical sizes / size) ** 8     for each feature and label beyond 1, so that an absurd one has no leverage
    (3 SDs / error) ** 2               for each error; squared again if the prediction lies further out than the label

The last is for a wrong feature that is not absurd by its size, and would still pull its coefficient towards zero.
"""

from typing import NamedTuple

import numpy as np

from streamridge.kernels.admitting.admit import NOTHING, admit_rows
from streamridge.kernels.admitting.block import ACCEPTED, Block
from streamridge.kernels.admitting.ledger import POOL, Books
from streamridge.kernels.admitting.offsets import Source
from streamridge.kernels.codegen.compiler import brief_kernel, direct_kernel, helper
from streamridge.kernels.codegen.simd import EXPONENT_BIAS, biased_exponent, larger, magnitude, smaller
from streamridge.kernels.columns import LARGEST_VALUE, Floats, Integers
from streamridge.kernels.stage import WEIGHTED

PLANES = 3
COUNT, TOTAL, UNJUDGED = range(PLANES)
"""A column's count of values and the total of their exponents, both decayed; and the largest that went unjudged."""

PROBATION_ROWS = 16
"""In which a key may find that its first rows were absurd, and give them up."""

DOWNWEIGHTED = 0.5
"""A row that keeps less of its weight is counted as such."""

_FEWEST_VALUES = 4  # by which to judge one of them
_FEWEST_REMEMBERED_ROWS = 20  # or a short memory could never judge
_ABSURD_DOUBLINGS, _ABSURD_POWER = 5, 8
_FREE_SDS = 3.0
_SDS_PER_TYPICAL_ERROR = 1 / 0.53  # the geometric mean of a standard normal's size


class Scales(NamedTuple):
    sizes: Floats
    """(keys, PLANES, columns): the features, the ones, the labels, the errors, and last the labels' weighted sums."""
    newest: Floats
    """The position to which each key's have decayed."""
    is_spoiled: np.ndarray
    """Set for a key whose first rows turn out to have been absurd."""
    places: Integers
    """Where the features, the ones and the labels lie in a block's row."""
    rate: float
    lends: bool


@helper
def _age(scales: Scales, key: int, position: float) -> None:
    sizes, rows = scales.sizes, scales.sizes[key, COUNT, _ones(scales)]
    if scales.rate != 0 and position > scales.newest[key] and rows > _FEWEST_REMEMBERED_ROWS:
        left = larger(np.exp2((scales.newest[key] - position) * scales.rate), _FEWEST_REMEMBERED_ROWS / rows)
        for column in range(sizes.shape[2]):
            sizes[key, COUNT, column] *= left
            sizes[key, TOTAL, column] *= left
    scales.newest[key] = larger(scales.newest[key], position)


@helper
def _targets(scales: Scales) -> int:
    return int(scales.sizes.shape[2] - len(scales.places)) // 2


@helper
def _ones(scales: Scales) -> int:
    return len(scales.places) - _targets(scales) - 1


@helper
def _observe(scales: Scales, key: int, column: int, value: float) -> None:
    if 0 < magnitude(value) < LARGEST_VALUE:
        scales.sizes[key, COUNT, column] += 1
        scales.sizes[key, TOTAL, column] += biased_exponent(value)


@helper
def _typical_beside(scales: Scales, key: int, column: int, exponent: float) -> float:
    """The typical exponent of a column's values, but for one of this exponent."""
    return float((scales.sizes[key, TOTAL, column] - exponent) / (scales.sizes[key, COUNT, column] - 1))


@helper
def _typical_size(exponent: float) -> float:
    return float(np.exp2(exponent - EXPONENT_BIAS + 0.5))  # exponents are rounded down


@helper
def _observe_values(scales: Scales, key: int, block: Block, row: int) -> None:
    _age(scales, key, block.positions[row])
    rows = scales.sizes[key, COUNT, _ones(scales)] = scales.sizes[key, COUNT, _ones(scales)] + 1
    for column in range(len(scales.places)):
        _observe(scales, key, column, block.values[row, scales.places[column]])
    if rows <= PROBATION_ROWS:
        _review_first_rows(scales, key)


@helper
def _review_first_rows(scales: Scales, key: int) -> None:
    """A key whose fit is spoiled starts again, and so does all that was measured by that fit."""
    sizes = scales.sizes
    for column in range(len(scales.places)):
        exponent = sizes[key, UNJUDGED, column]
        if exponent > EXPONENT_BIAS and sizes[key, COUNT, column] >= _FEWEST_VALUES:
            scales.is_spoiled[key] |= exponent > _typical_beside(scales, key, column, exponent) + _ABSURD_DOUBLINGS
    if scales.is_spoiled[key]:
        for column in range(sizes.shape[2]):
            sizes[key, UNJUDGED, column] = 0
            if column >= len(scales.places):
                sizes[key, COUNT, column] = sizes[key, TOTAL, column] = 0


@helper
def _judge_of(scales: Scales, key: int, column: int) -> int:
    """The key itself, or the pool until the key has values enough."""
    return POOL if scales.lends and scales.sizes[key, COUNT, column] < _FEWEST_VALUES else key


@helper
def _share_by_size(scales: Scales, key: int, block: Block, row: int) -> float:
    sizes, share = scales.sizes, 1.0
    for column in range(len(scales.places)):
        size = magnitude(block.values[row, scales.places[column]])
        if 1 < size < LARGEST_VALUE:  # an indicator, a spline or a wave is never absurd, however rare
            judge, exponent = _judge_of(scales, key, column), biased_exponent(size)
            count = sizes[judge, COUNT, column]
            if count < _FEWEST_VALUES:
                sizes[key, UNJUDGED, column] = larger(sizes[key, UNJUDGED, column], exponent)
            elif exponent * count - sizes[judge, TOTAL, column] > (_ABSURD_DOUBLINGS - 1) * (count - 1):
                limit = _typical_size(_typical_beside(scales, judge, column, exponent) + _ABSURD_DOUBLINGS)
                share = smaller(share, (limit / size) ** _ABSURD_POWER)
    return share


@helper
def share_by_error(scales: Scales, key: int, target: int, label: float, prediction: float) -> float:
    column, error = len(scales.places) + target, magnitude(label - prediction)
    judge, sums = _judge_of(scales, key, column), column + _targets(scales)
    if not 0 < error < LARGEST_VALUE or scales.sizes[judge, COUNT, column] < _FEWEST_VALUES:
        return 1.0
    sd = _SDS_PER_TYPICAL_ERROR * _typical_size(_typical_beside(scales, judge, column, biased_exponent(error)))
    if error <= _FREE_SDS * sd:
        return 1.0
    share, centre = (_FREE_SDS * sd / error) ** 2, scales.sizes[judge, TOTAL, sums] / scales.sizes[judge, COUNT, sums]
    return float(share * share if magnitude(prediction - centre) > magnitude(label - centre) else share)


@helper
def _add_to_centres(scales: Scales, key: int, block: Block, row: int, share: float) -> None:
    for target in range(block.targets):
        label, column = block.values[row, block.first_target + target], len(scales.places) + block.targets + target
        if magnitude(label) < LARGEST_VALUE:
            scales.sizes[key, COUNT, column] += share
            scales.sizes[key, TOTAL, column] += share * label


@helper
def weigh_robustly(
    scales: Scales, accounts: np.ndarray, block: Block, first: int, predictions: Floats
) -> tuple[int, bool]:
    """The scales first see all the rows, so that a batch helps to judge itself."""
    n, copies, downweighted, any_is_spoiled = len(predictions), 2 if scales.lends else 1, 0, False
    for row in range(first, first + n):
        if block.weights[row] > 0:
            for copy in range(copies):
                _observe_values(scales, block.keys[row + copy * n], block, row + copy * n)
    for row in range(first, first + n):
        for copy in range(copies):
            key = block.keys[row + copy * n]
            any_is_spoiled |= scales.is_spoiled[key] != 0
            if block.weights[row] > 0 and not scales.is_spoiled[key]:
                for target in range(block.targets):
                    error = block.values[row, block.first_target + target] - predictions[row - first, target]
                    _observe(scales, key, len(scales.places) + target, error)
    for row in range(first, first + n):
        if block.weights[row] > 0:
            key = block.keys[row]
            # Where `robust` was turned on late, a key has too much to give up, so it takes no row on trust.
            is_unjudged = scales.sizes[key, COUNT, _ones(scales)] < _FEWEST_VALUES
            share = 0.0 if is_unjudged and accounts[key].rows > PROBATION_ROWS else 1.0
            for target in range(block.targets):
                label, prediction = block.values[row, block.first_target + target], predictions[row - first, target]
                if not scales.is_spoiled[key]:
                    share = smaller(share, share_by_error(scales, key, target, label, prediction))
            for copy in range(copies):  # a key may be absurd throughout, so the pool looks at the sizes again
                key = block.keys[row + copy * n]
                share = smaller(share, _share_by_size(scales, key, block, row))
                downweighted += copy == 0 and share < DOWNWEIGHTED
                block.weights[row + copy * n] *= share
                _add_to_centres(scales, key, block, row, share)
    return downweighted, any_is_spoiled


@helper
def _weigh(scales: Scales, accounts: np.ndarray, block: Block, first: int, predictions: Floats) -> tuple[int, bool]:
    """Weigh admitted rows from `first` on, one for each row of predictions. The pool's copies follow them.

    It writes their errors if the block has room, and lessens their weights unless the scales are empty. Returns how
    many lost over half their weight, and whether a key `is_spoiled`.
    """
    for row in range(len(predictions)):
        for target in range(block.errors.shape[1]):
            label = block.values[first + row, block.first_target + target]
            block.errors[first + row, target] = magnitude(label - predictions[row, target])
    if len(scales.newest) == 0:
        return 0, False
    block.status[WEIGHTED] = True
    return weigh_robustly(scales, accounts, block, first, predictions)


weigh = direct_kernel(_weigh)


@direct_kernel
def admit_and_weigh(
    books: Books,
    cohort_of: Integers,
    block: Block,
    first: int,
    source: Source,
    now: float,
    scales: Scales,
    predictions: Floats,
) -> tuple[tuple[int, int, int, int], tuple[int, bool]]:
    """Both steps for rows on a stage, in one call, which needs no journal. It closes up the predictions too."""
    length, learned = len(predictions), 0
    outcome = admit_rows(books, cohort_of, block, first, length, source, cohort_of[:0], now, True)
    if outcome[0] != NOTHING:
        return outcome, (0, False)
    for row in range(length):
        if block.verdicts[first + row] == ACCEPTED:
            for target in range(block.targets):
                predictions[learned, target] = predictions[row, target]
            learned += 1
    return outcome, _weigh(scales, books.accounts, block, first, predictions[:learned])


@brief_kernel
def add_scales(scales: Scales, keys: Integers, others: Scales) -> None:
    """Add other scales, which are used up, one to each of these keys'."""
    for place in range(len(keys)):
        key = keys[place]
        _age(scales, key, others.newest[place])
        _age(others, place, scales.newest[key])
        for column in range(scales.sizes.shape[2]):
            for plane in (COUNT, TOTAL):
                scales.sizes[key, plane, column] += others.sizes[place, plane, column]
            unjudged = larger(scales.sizes[key, UNJUDGED, column], others.sizes[place, UNJUDGED, column])
            scales.sizes[key, UNJUDGED, column] = unjudged
