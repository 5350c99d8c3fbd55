"""The one policy of precision: what each group of rows is first summed in, and which must be summed again.

`kernels.summing.precision` has the rules for one slot, which the kernel that empties the stage follows too. That kernel
never sums twice: it leaves rows that are in doubt to come this way.
"""

import numpy as np

from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.solving.cholesky import factorise, new_matrix
from streamridge.kernels.solving.equations import write_triangle
from streamridge.kernels.summing.precision import AUTO, DOUBLE, EXTENDED, Policy, find_doubtful, starts_extended
from streamridge.store.placement import Placement
from streamridge.store.records import Moments, Records

Precisions = int | Integers
"""DOUBLE, EXTENDED or SINGLE: for all groups of rows, or for each."""

_NOTHING_WAITING = np.empty(0)
_GROWTH = 32  # proving room for this much more noise spares looking again until the stream has grown as much


def first_precision(slot: Moments, rows: int) -> int:
    """What `auto` tries for so many rows that are bound for this record."""
    return EXTENDED if starts_extended(slot.shape, slot.rows + rows, slot.plain_from) else DOUBLE


def first_precisions(stored: Records, placement: Placement) -> Precisions:
    """The same for each group."""
    if len(placement.slots) == 1:
        return first_precision(stored.moments(placement.slots.item()), placement.bounds.item(-1))
    rows, plain_from = (stored.field(name)[placement.slots] for name in ("rows", "plain_from"))
    extended = starts_extended(stored.shape, rows + np.diff(placement.bounds), plain_from)
    return np.where(extended, EXTENDED, DOUBLE) if extended.any() else DOUBLE


def leaves_room(stored: Records, noise: Floats | None, policy: Policy) -> bool:
    """Whether a bank's only record is known to bear the noise of more sums, whose rows then need not stay in hand."""
    if noise is None or policy.precision != AUTO:
        return noise is not None
    return not find_doubtful(stored.shape, stored.values, np.zeros(1, np.int64), policy, noise)


def too_coarse(records: Records, precisions: Integers, policy: Policy, threads: int) -> Integers:
    """The records whose plain sums are not proved precise enough. After one fails, none is tried."""
    plain = np.flatnonzero(precisions == DOUBLE)
    doubtful = plain[: find_doubtful(records.shape, records.values, plain, policy, _NOTHING_WAITING)]
    for proved, index in enumerate(doubtful.tolist()):
        if not _earns_allowance(records, index, policy, threads):
            return doubtful[proved:]
    return doubtful[:0]


def _earns_allowance(records: Records, index: int, policy: Policy, threads: int) -> bool:
    shape, p = records.shape, records.shape.p
    penalties, margins = records.field("offset")[index, :, :p]
    judged = records.moments(index) if policy.fit_intercept else records.moments(index).uncentred()
    is_constant = margins == 0
    for growth in (_GROWTH, 1):
        matrix = new_matrix(p)
        write_triangle(shape, judged.values, np.ones(p), penalties + is_constant - growth * margins, 1.0, matrix)
        if factorise(matrix, p, threads):
            records.field("allowance")[index, :p] = growth * margins
            return True
    return False
