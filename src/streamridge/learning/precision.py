"""Whether plain float64 sums keep enough digits.

They do if their noise N, as a diagonal matrix, satisfies N <= TOLERANCE * (X'X + penalty). Each cell of a summary
is held to this by itself, with its share of the penalty. The inequality then survives decay, the expiry of other
cells, and any rows that come later.
"""

from typing import NamedTuple

import numpy as np

from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.pairs import HIGH, LOW
from streamridge.kernels.record import FACTS, NOISE, PLAIN_ROUNDOFF, WEIGHT

TOLERANCE = 1e-9
_GROWTH = 32  # proving room for this much more noise spares looking again until the stream has grown as much
_CHEAP_BATCH = 1 << 18  # multiply-adds: extended sums then add less than the cost of a call
_CHEAP_GROUP = 1 << 16
_UNLIMITED = 1e290


class Policy(NamedTuple):
    precision: str
    penalty: Floats
    """On each feature, at the smallest alpha."""
    standardize: bool
    threads: int


def cheap_to_extend(bounds: Integers, m: int) -> bool | np.ndarray:
    """Whether to use extended sums without looking, for the whole batch or for each of its groups."""
    whole = bounds.item(-1) * m * m <= _CHEAP_BATCH
    if whole or len(bounds) == 2:
        return whole
    small = np.diff(bounds) <= max(2 * m, _CHEAP_GROUP // (m * m))  # or too few rows to vouch for themselves
    return True if small.all() else small


def precise_enough(records: Floats, which: Integers, policy: Policy, cells: int, as_if_plain: bool = False) -> bool:
    """Whether these records all are. Each one's allowance is set to a noise that would still pass."""
    p = len(policy.penalty)
    diagonal = np.arange(p)
    squares, noise = records[which[:, None], HIGH, diagonal, diagonal], records[which, HIGH, NOISE, :p]
    if as_if_plain:
        noise = noise + 2 * PLAIN_ROUNDOFF * squares
    ridge = np.broadcast_to(policy.penalty / cells, noise.shape)
    if policy.standardize:
        ridge = ridge * squares / np.maximum(records[which, HIGH, FACTS, WEIGHT], 1e-300)[:, None]
    by_penalty = (noise <= TOLERANCE * ridge).all(axis=1, keepdims=True)
    allowance = np.where(by_penalty, TOLERANCE * ridge, records[which, LOW, NOISE, :p])
    doubtful = np.flatnonzero((noise > allowance).any(axis=1))
    if len(doubtful):
        matrices = records[which[doubtful], HIGH, :p, :p]
        base = (squares + ridge + ((squares == 0) & (noise == 0)))[doubtful]  # a constant column is exact
        for growth in (_GROWTH, 1):
            matrices[:, diagonal, diagonal] = base - growth / TOLERANCE * noise[doubtful]
            if _are_positive_definite(matrices):
                allowance[doubtful] = growth * noise[doubtful]
                break
        else:
            return False
    records[which, LOW, NOISE, :p], records[which, LOW, NOISE, p:] = allowance, _UNLIMITED
    return True


def _are_positive_definite(lower_triangles: Floats) -> bool:
    try:
        np.linalg.cholesky(lower_triangles)
    except np.linalg.LinAlgError:
        return False
    return True
