"""From rows to records with their noise, by the summer that suits the batch. All summers keep one contract:

- It sums each group of the placement, none of which is empty, with the rows' weights times their decay.
- It sums at least as precisely as asked, and notes in each record's `noise` what that left. It never judges its own
  digits, and never sums twice: `store.precision` decides that, for all summers alike.
- It need not check values, since a bad one must show in its sums. Those are then not plausible.
- It changes nothing but its result, which does not point into the batch, and whose bits do not depend on `threads`.

The tiled summer takes any dense rows, and the narrow one a few float64 features where they lie. Both are in
`column_sums`, with the sparse one. The coded one is in `coded`, and that of rows on a device in `device_sums`.

A summer may also resume: given `earlier` sums of its own, it returns new ones of those rows and these. Such sums wait
in the bank until the model is read, for as long as the precision check leaves room for their noise. A batch then costs
no centring and no merge, and moves no matrix from its device.
"""

from typing import Any

import numpy as np

from streamridge.inputs.batch import Batch
from streamridge.kernels.columns import OneHot
from streamridge.kernels.record import Shape
from streamridge.kernels.summing.precision import DOUBLE, EXTENDED, SINGLE
from streamridge.store.coded import is_dearer_to_prove, sum_coded
from streamridge.store.column_sums import RawSums, sum_columns
from streamridge.store.device_sums import DeviceSums, copied_over, has_device_rows, lie_together, sum_on_device
from streamridge.store.placement import Placement
from streamridge.store.precision import Precisions
from streamridge.store.records import Records

_MOST_WAITING_BATCH = 1 << 14  # rows: beside the sums of more, a merge costs nothing

Sums = RawSums | DeviceSums
"""They are not yet centred, and so can be resumed."""


def precision_for(batch: Batch, placement: Placement, shape: Shape, wanted: int) -> int:
    """The model's precision, unless the batch's summer knows better."""
    if batch.sparse is not None or is_dearer_to_prove(batch, placement, shape):
        return EXTENDED
    if wanted == SINGLE and (batch.coding is not None or not all(map(_fits_float32, batch.dense))):
        return DOUBLE
    return wanted


def _fits_float32(block: np.ndarray | OneHot) -> bool:
    return isinstance(block, OneHot) or (isinstance(block, np.ndarray) and np.can_cast(block.dtype, np.float32))


def can_wait(batch: Batch, placement: Placement, precisions: Precisions) -> bool:
    """Whether `new_sums` can sum these rows of a bank's only slot, and they gain by waiting."""
    if placement.expired_groups or batch.coding is not None or precisions == EXTENDED:
        return False
    return has_device_rows(batch) or (not placement.fading.rate and placement.bounds.item(-1) <= _MOST_WAITING_BATCH)


def can_resume(earlier: Sums, batch: Batch, precisions: Precisions) -> bool:
    """For a batch whose sums `can_wait`."""
    if isinstance(earlier, DeviceSums):
        return lie_together(earlier.sample, batch.dense[0])
    return not has_device_rows(batch) and earlier.in_single == (precisions == SINGLE)


def new_sums(
    batch: Batch, placement: Placement, precisions: Precisions, shape: Shape, threads: int, earlier: Any = None
) -> Sums:
    """Those of a batch that is not coded, together with the `earlier` ones, which it `can_resume`."""
    if has_device_rows(batch):
        if len(placement.slots) == 1 and precisions == DOUBLE:
            return sum_on_device(batch, placement, shape, earlier)
        batch = copied_over(batch)
    return sum_columns(batch, placement, precisions, shape, threads, earlier)


def summarise(
    batch: Batch, placement: Placement, precisions: Precisions, shape: Shape, threads: int
) -> tuple[Records, bool]:
    """A centred record for each group, and whether all are plausible."""
    if batch.coding is not None:
        return sum_coded(batch, placement, precisions, shape, threads)
    return new_sums(batch, placement, precisions, shape, threads).records()
