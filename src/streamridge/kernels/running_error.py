"""The banks of a running error, whose records have one column: the size of each error."""

import numpy as np

from streamridge.kernels.codegen.compiler import brief_kernel, direct_kernel
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.codegen.simd import magnitude
from streamridge.kernels.columns import LARGEST_VALUE, Floats, Integers
from streamridge.kernels.ledger import EXPIRED, Books, slot_of
from streamridge.kernels.merge import clear, hold_one_row, merge
from streamridge.kernels.record import record_at
from streamridge.kernels.slots import ALL_FOLDS, Slots, open_slot, total_of
from streamridge.kernels.staging import FOLD, KEY, POSITION, WEIGHT, Staged


@direct_kernel
def add_errors(slots: Slots, books: Books, stage: Staged, p: int, predictions: Floats, target: int, spare: int) -> None:
    """Add one target's errors on a stage's first rows. Its predictions become NaN, so that none can count twice."""
    timeline, new = books.timeline[0], record_at(slots.shape, spare)
    clear(new)
    for r in range(len(predictions)):
        size = magnitude(stage.values[r, p + 1 + target] - predictions[r, target])
        predictions[r, target] = np.nan
        key, position = stage.labels[KEY, r], stage.numbers[POSITION, r]
        slot = slot_of(timeline, key, books.accounts[key].clock, position, stage.labels[FOLD, r])
        if slot != EXPIRED and size < LARGEST_VALUE:
            stored = record_at(slots.shape, slots.records, slot)
            if not open_slot(slots, timeline, slot, position):
                clear(stored)
            new.means[HIGH, 0] = size
            hold_one_row(new, stage.numbers[WEIGHT, r], position)
            merge(stored, new, timeline.rate)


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
