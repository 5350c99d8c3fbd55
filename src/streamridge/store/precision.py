"""When to sum plainly, and proving that this kept enough digits, by the rule in `kernels.precision`."""

import numpy as np

from streamridge.kernels.columns import Integers
from streamridge.kernels.record import Shape
from streamridge.kernels.solving.cholesky import factorise, new_matrix
from streamridge.kernels.solving.equations import write_triangle
from streamridge.kernels.summing.precision import Policy, find_doubtful
from streamridge.store.records import Records

_GROWTH = 32  # proving room for this much more noise spares looking again until the stream has grown as much
_CHEAP_BATCH = 1 << 18  # multiply-adds: extended sums then add less than the cost of a call
_CHEAP_GROUP = 1 << 16


def cheap_to_extend(bounds: Integers, shape: Shape) -> bool | np.ndarray:
    """Whether to use extended sums without looking, for the whole batch or for each of its groups."""
    row_work = (shape.p + 1) * shape.columns
    whole = bounds.item(-1) * row_work <= _CHEAP_BATCH
    if whole or len(bounds) == 2:
        return whole
    small = np.diff(bounds) <= max(2 * (shape.p + 1), _CHEAP_GROUP // row_work)  # or too few to vouch for themselves
    return True if small.all() else small


def precise_enough(records: Records, indices: Integers, policy: Policy, threads: int, as_if_plain: bool) -> bool:
    """Whether these records all are. One that took a factorisation to prove is given an allowance for next time."""
    shape, p = records.shape, records.shape.p
    count = find_doubtful(shape, records.values, indices, policy, as_if_plain)
    for index in indices[:count].tolist():
        penalties, margins = records.field("offset")[index, :, :p]
        judged = records.moments(index) if policy.fit_intercept else records.moments(index).uncentred()
        is_constant = margins == 0
        for growth in (_GROWTH, 1):
            matrix = new_matrix(p)
            write_triangle(shape, judged.values, np.ones(p), penalties + is_constant - growth * margins, 1.0, matrix)
            if factorise(matrix, p, threads):
                records.field("allowance")[index, :p] = growth * margins
                break
        else:
            return False
    return True


def restore_plain_sums(records: Records, index: int, policy: Policy) -> None:
    """Let the live loop go back to plain sums in a slot, if an allowance can be proved for it."""
    if precise_enough(records, np.array([index]), policy, 1, as_if_plain=True):
        records.field("plain_from")[index] = 0
