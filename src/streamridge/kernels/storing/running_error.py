"""The banks of a running error, whose records have one column: the size of each error."""

import numpy as np

from streamridge.kernels.admitting.block import Block
from streamridge.kernels.admitting.ledger import Books
from streamridge.kernels.codegen.compiler import brief_kernel, direct_kernel
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.columns import LARGEST_VALUE, Integers
from streamridge.kernels.merge import clear, hold_one_row
from streamridge.kernels.record import record_at
from streamridge.kernels.stage import COUNT
from streamridge.kernels.storing.slots import ALL_FOLDS, Slots, add_row, total_of


@direct_kernel
def add_errors(slots: Slots, books: Books, stage: Block, target: int, spare: int) -> None:
    """Add one target's errors on a stage's rows. They become NaN, so that none can count twice."""
    new = record_at(slots.shape, spare)
    clear(new)
    for row in range(stage.status[COUNT]):
        size, stage.errors[row, target] = stage.errors[row, target], np.nan
        if size < LARGEST_VALUE:
            new.means[HIGH, 0] = size
            hold_one_row(new, stage.weights[row], stage.positions[row])
            add_row(slots, books, stage.keys[row], stage.folds[row], new)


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
