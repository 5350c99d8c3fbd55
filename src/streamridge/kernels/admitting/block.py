"""The block: some rows as a reader leaves them for `admit`, and the verdict on each."""

from typing import NamedTuple

import numpy as np

from streamridge.kernels.columns import Floats, Integers

ACCEPTED, NEW_LEVEL, REPLAYED, BAD_VALUE, BAD_KEY, BAD_FOLD, BAD_WEIGHT, BAD_TIME, FAR_AHEAD = range(9)
"""The verdicts. Up to NEW_LEVEL a row is to be learned, and from BAD_VALUE on it is invalid."""

NO_LABEL = -1
NEW_KEY = BY_ROW_NUMBER = -2
"""In place of the number of a key or a fold."""

SAME_MESSAGE = -1
"""In place of the offset of a row whose message began in an earlier block, and was new there."""


class Block(NamedTuple):
    """Its rows lie at the end of a stage, whose arrays these are, or else wherever they came.

    In that case `status` is empty, and so is any vector that has nothing to say.
    """

    values: Floats
    """A padded row of columns for each row, with NaN for whatever is no number. Empty if their sums are to tell."""
    first_target: int
    targets: int
    """Where the targets start among those columns, and how many they are."""
    weights: Floats
    positions: Floats
    """Times in seconds. Where a memory does not count time, `admit` writes each row's number among its key's."""
    keys: Integers
    folds: Integers
    """The numbers of fold labels, which `admit` turns into folds."""
    offsets: Integers
    errors: Floats
    """(rows, targets): where `weigh` writes by how much the fit missed each. Empty unless errors are tracked."""
    verdicts: np.ndarray
    """One byte each. A reader starts them as ACCEPTED, NEW_LEVEL, or BAD_VALUE for a value that is not in `values`."""
    pool_positions: Floats
    """Where keys borrow, `admit` writes each row's position in the pool."""
    status: Integers
