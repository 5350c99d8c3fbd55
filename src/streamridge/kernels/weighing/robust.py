"""The rules of `robust`. A row's *loss* is how often its weight is halved, and is the largest of:

    8 log2(size / 32 typical sizes)    for each feature and label, so that an absurd one has no leverage
    2 log2(error / 3 SDs)              for each error; twice that if the prediction lies further out than the label

The last is for a wrong feature that is not absurd by its size, and would still pull its coefficient towards zero.
"""

import numpy as np

from streamridge.kernels.admitting.block import Block
from streamridge.kernels.admitting.ledger import POOL
from streamridge.kernels.codegen.compiler import helper
from streamridge.kernels.codegen.simd import biased_exponent, larger, magnitude, smaller
from streamridge.kernels.columns import LARGEST_VALUE, Floats
from streamridge.kernels.weighing.scales import (
    CENTRE,
    COUNT,
    ERROR,
    FEWEST_VALUES,
    JUDGED,
    LABEL,
    LOST,
    NOTED,
    STEP,
    TOTAL,
    Scales,
    age,
    column_of,
    observe,
    ones_column,
    size_at,
    typical_beside,
    typical_exponent,
)

DOWNWEIGHTED = 1.0
"""A row whose loss is more is counted as such."""

_ABSURD_DOUBLINGS, _ABSURD_POWER = 5, 8
_FREE_SDS = 3.0
_SDS_PER_TYPICAL_ERROR = 1 / 0.53  # the geometric mean of a standard normal's size
_LARGEST_SURPRISE = 32.0  # of a loss beyond the usual one, so that one row of 1e100 does not excuse the others
_PROBATION_ROWS, _PROBATION_LABELS = 16, 1000  # in which a key may find its first rows absurd, or its fit useless
_USELESS_ERROR = 4.0  # in typical labels


@helper
def _observe_row(scales: Scales, key: int, block: Block, row: int, predictions: Floats, place: int) -> None:
    sizes, ones = scales.sizes, ones_column(scales)
    age(scales, key, block.positions[row])
    sizes[key, COUNT, ones] += 1
    for column in range(ones):
        observe(scales, key, column, block.values[row, scales.places[column]])
    for target in range(block.targets):
        label, step = block.values[row, block.first_target + target], column_of(scales, STEP, target)
        if magnitude(label) < LARGEST_VALUE:
            observe(scales, key, column_of(scales, LABEL, target), label)
            observe(scales, key, column_of(scales, ERROR, target), label - predictions[place, target])
            observe(scales, key, step, label - sizes[key, NOTED, step])
            sizes[key, JUDGED, step] += 1
            sizes[key, NOTED, step] = label


@helper
def _has_let_in_the_absurd(scales: Scales, key: int, column: int) -> bool:
    exponent, count = scales.sizes[key, NOTED, column], scales.sizes[key, COUNT, column]
    is_known = exponent > 0 and count >= FEWEST_VALUES
    return bool(is_known and exponent > typical_beside(scales, key, column, exponent) + _ABSURD_DOUBLINGS)


@helper
def _is_useless(scales: Scales, key: int, target: int) -> bool:
    """Whether the fit does much worse than a prediction of zero would."""
    sizes, label, error = scales.sizes, column_of(scales, LABEL, target), column_of(scales, ERROR, target)
    nonzero_share = sizes[key, COUNT, label] / sizes[key, JUDGED, column_of(scales, STEP, target)]
    usual_label = nonzero_share * size_at(typical_exponent(scales, key, label))
    return bool(size_at(typical_exponent(scales, key, error)) > _USELESS_ERROR * usual_label)


@helper
def _review_first_rows(scales: Scales, key: int, targets: int) -> None:
    """A key whose fit is spoiled starts again, and so does all that was measured by that fit."""
    sizes = scales.sizes
    if sizes[key, COUNT, ones_column(scales)] <= _PROBATION_ROWS:
        for column in range(len(scales.places)):
            scales.is_spoiled[key] |= _has_let_in_the_absurd(scales, key, column)
    for target in range(targets):
        label = column_of(scales, LABEL, target)
        if sizes[key, COUNT, label] <= _PROBATION_LABELS and _has_let_in_the_absurd(scales, key, label):
            scales.is_spoiled[key] |= _is_useless(scales, key, target)
    if scales.is_spoiled[key]:
        for column in range(len(scales.places)):
            sizes[key, NOTED, column] = sizes[key, JUDGED, column] = sizes[key, LOST, column] = 0
        for target in range(targets):
            for column in (column_of(scales, ERROR, target), column_of(scales, CENTRE, target)):
                sizes[key, COUNT, column] = sizes[key, TOTAL, column] = 0


@helper
def _judge_of(scales: Scales, key: int, column: int) -> int:
    """The key itself, or the pool until the key has values enough."""
    return POOL if scales.lends and scales.sizes[key, COUNT, column] < FEWEST_VALUES else key


@helper
def _loss_by_size(scales: Scales, key: int, block: Block, row: int) -> float:
    """It notes the largest value that it lets pass."""
    sizes, ones, loss = scales.sizes, ones_column(scales), 0.0
    for column in range(len(scales.places)):
        size = magnitude(block.values[row, scales.places[column]])
        if (scales.harmless[column] if column < ones else 0.0) < size < LARGEST_VALUE:
            judge, exponent = _judge_of(scales, key, column), biased_exponent(size)
            count = sizes[judge, COUNT, column]
            excess = exponent * count - sizes[judge, TOTAL, column]
            if count >= FEWEST_VALUES and excess > (_ABSURD_DOUBLINGS - 1) * (count - 1):
                limit = size_at(typical_beside(scales, judge, column, exponent) + _ABSURD_DOUBLINGS)
                loss = larger(loss, _ABSURD_POWER * np.log2(size / limit))
            else:
                sizes[key, NOTED, column] = larger(sizes[key, NOTED, column], exponent)
    return loss


@helper
def _least_sd(scales: Scales, key: int, target: int) -> float:
    """Labels that mostly repeat, as clicks do, would draw the fit onto that value, and the SD down to nothing."""
    step = column_of(scales, STEP, target)
    if scales.sizes[key, COUNT, step] == 0:
        return 0.0
    repeats = 1 - scales.sizes[key, COUNT, step] / scales.sizes[key, JUDGED, step]
    return float(repeats * repeats * size_at(typical_exponent(scales, key, step)))


@helper
def loss_by_error(scales: Scales, key: int, target: int, label: float, prediction: float) -> float:
    column, error = column_of(scales, ERROR, target), magnitude(label - prediction)
    judge = _judge_of(scales, key, column)
    if not 0 < error < LARGEST_VALUE or scales.sizes[judge, COUNT, column] < FEWEST_VALUES:
        return 0.0
    sd = _SDS_PER_TYPICAL_ERROR * size_at(typical_beside(scales, judge, column, biased_exponent(error)))
    if error <= _FREE_SDS * sd:
        return 0.0
    loss = larger(0.0, 2 * np.log2(error / (_FREE_SDS * larger(sd, _least_sd(scales, judge, target)))))
    sums = column_of(scales, CENTRE, target)
    centre = scales.sizes[judge, TOTAL, sums] / scales.sizes[judge, COUNT, sums]
    return float(2 * loss if magnitude(prediction - centre) > magnitude(label - centre) else loss)


@helper
def _excused(scales: Scales, key: int, block: Block, row: int, loss: float) -> float:
    """What is left of a loss. If most rows with some feature, such as one level, lose as much, the fit is wrong."""
    sizes, usual = scales.sizes, 0.0
    if loss > 0:
        for column in range(ones_column(scales)):
            if block.values[row, scales.places[column]] != 0:
                own = sizes[key, LOST, column] / larger(sizes[key, JUDGED, column], float(FEWEST_VALUES))
                sizes[key, LOST, column] += smaller(loss, own + _LARGEST_SURPRISE)
                usual = larger(usual, own)
    for column in range(ones_column(scales)):
        sizes[key, JUDGED, column] += block.values[row, scales.places[column]] != 0
    return float(larger(0.0, smaller(loss, 2 * (loss - usual))))


@helper
def _add_to_centres(scales: Scales, key: int, block: Block, row: int, share: float) -> None:
    for target in range(block.targets):
        label, column = block.values[row, block.first_target + target], column_of(scales, CENTRE, target)
        if magnitude(label) < LARGEST_VALUE:
            scales.sizes[key, COUNT, column] += share
            scales.sizes[key, TOTAL, column] += share * label


@helper
def weigh_robustly(scales: Scales, block: Block, first: int, predictions: Floats) -> tuple[int, bool]:
    """The scales first see all the rows, so that a batch helps to judge itself."""
    n, copies, downweighted, any_is_spoiled = len(predictions), 2 if scales.lends else 1, 0, False
    for place in range(n):
        if block.weights[first + place] > 0:
            for row in range(first + place, first + copies * n, n):
                key = block.keys[row]
                _observe_row(scales, key, block, row, predictions, place)
                _review_first_rows(scales, key, block.targets)
                any_is_spoiled |= scales.is_spoiled[key] != 0
    for place in range(n):
        own_row = first + place
        if block.weights[own_row] > 0:
            key, loss = block.keys[own_row], 0.0
            for target in range(block.targets):
                label = block.values[own_row, block.first_target + target]
                loss = larger(loss, loss_by_error(scales, key, target, label, predictions[place, target]))
            for row in range(own_row, first + copies * n, n):  # a key may be absurd throughout, so the pool looks again
                key = block.keys[row]
                loss = _excused(scales, key, block, row, larger(loss, _loss_by_size(scales, key, block, row)))
                downweighted += row == own_row and loss > DOWNWEIGHTED
                share = np.exp2(-loss) if loss > 0 else 1.0
                block.weights[row] *= share
                _add_to_centres(scales, key, block, row, share)
    return downweighted, any_is_spoiled
