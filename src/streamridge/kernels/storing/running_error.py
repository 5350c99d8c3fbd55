"""The banks of a running error, whose records have one column: the size of each error."""

import numpy as np

from streamridge.kernels.admitting.ledger import Books
from streamridge.kernels.codegen.compiler import brief_kernel, direct_kernel
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.codegen.simd import magnitude
from streamridge.kernels.columns import LARGEST_VALUE, Floats, Integers
from streamridge.kernels.merge import clear, hold_one_row
from streamridge.kernels.record import record_at
from streamridge.kernels.stage import FOLD, KEY, POSITION, WEIGHT, Staged
from streamridge.kernels.storing.slots import ALL_FOLDS, Slots, add_row, total_of


@direct_kernel
def add_errors(slots: Slots, books: Books, stage: Staged, p: int, predictions: Floats, target: int, spare: int) -> None:
    """Add one target's errors on a stage's first rows. Its predictions become NaN, so that none can count twice."""
    new = record_at(slots.shape, spare)
    clear(new)
    for r in range(len(predictions)):
        size = magnitude(stage.values[r, p + 1 + target] - predictions[r, target])
        predictions[r, target] = np.nan
        if size < LARGEST_VALUE:
            new.means[HIGH, 0] = size
            hold_one_row(new, stage.numbers[WEIGHT, r], stage.numbers[POSITION, r])
            add_row(slots, books, stage.labels[KEY, r], stage.labels[FOLD, r], new)


@brief_kernel
def sum_errors(slots: Slots, books: Books, keys: Integers, spare: int) -> tuple[float, float, float, float]:
    """The rows of these keys, their weight, and the weighted sums of their errors' sizes and squares."""
    rows = weight = absolute = squared = 0.0
    for key in keys:
        own = total_of(slots, books, key, ALL_FOLDS, record_at(slots.shape, spare))
        sizes = own.weight[HIGH] * own.means[HIGH, 0]
        rows, weight, absolute = rows + own.rows, weight + own.weight[HIGH], absolute + sizes
        squared += own.squares[HIGH, 0] + sizes * own.means[HIGH, 0]
    return rows, weight, absolute, squared
