"""Whether plain float64 sums keep enough digits.

They do if their noise N, as a diagonal matrix, satisfies N <= TOLERANCE * (X'X + penalty). Each cell of a summary
is held to this by itself, with its share of the penalty. The inequality then survives decay, the expiry of other
cells, and any rows that come later.
"""

from typing import NamedTuple

import numpy as np

from streamridge.kernels.cholesky import factorise, new_matrix
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.doubt import find_doubtful
from streamridge.kernels.equations import write_triangle
from streamridge.kernels.pairs import LOW
from streamridge.kernels.record import NOISE, PLAIN_ROUNDOFF, uncentre

_GROWTH = 32  # proving room for this much more noise spares looking again until the stream has grown as much
_CHEAP_BATCH = 1 << 18  # multiply-adds: extended sums then add less than the cost of a call
_CHEAP_GROUP = 1 << 16


class Policy(NamedTuple):
    precision: str
    penalty: Floats
    """One cell's share of the penalty on each feature, at the smallest alpha."""
    standardize: bool
    fit_intercept: bool
    threads: int


def cheap_to_extend(bounds: Integers, m: int) -> bool | np.ndarray:
    """Whether to use extended sums without looking, for the whole batch or for each of its groups."""
    whole = bounds.item(-1) * m * m <= _CHEAP_BATCH
    if whole or len(bounds) == 2:
        return whole
    small = np.diff(bounds) <= max(2 * m, _CHEAP_GROUP // (m * m))  # or too few rows to vouch for themselves
    return True if small.all() else small


def precise_enough(records: Floats, which: Integers, policy: Policy, as_if_plain: bool) -> bool:
    """Whether these records all are. One that took a factorisation to prove is given an allowance for next time."""
    p = len(policy.penalty)
    found, judged = np.empty((len(which), 2, p)), records
    if not policy.fit_intercept:
        judged = records.copy()
        for index in which.tolist():
            uncentre(judged[index])
        if policy.standardize:  # the variances that scale the penalty are gone from an uncentred record
            policy = policy._replace(penalty=np.zeros(p))
    count = find_doubtful(judged, which, policy.penalty, policy.standardize, 2 * PLAIN_ROUNDOFF * as_if_plain, found)
    for index, (ridge, strain) in zip(which[:count].tolist(), found, strict=False):
        record, exact = judged[index], strain == 0  # a constant column
        for growth in (_GROWTH, 1):
            matrix = new_matrix(p)
            write_triangle(record, np.ones(p), ridge + exact - growth * strain, 1.0, matrix)
            if factorise(matrix, p, policy.threads):
                records[index, LOW, NOISE, :p] = growth * strain
                break
        else:
            return False
    return True
