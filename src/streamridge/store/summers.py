"""The contract of a summer, from rows to records with their noise, and the choice of one for a batch.

    sums = summer(batch, placement, precisions, shape, threads)

- It sums each group of the placement, none of which is empty, with the rows' weights times their decay.
- It sums at least as precisely as asked, and notes in each record's `noise` what that left. It never judges its own
  digits, and never sums twice: `store.precision` decides that, for all summers alike.
- It need not check values, since a bad one must show in its sums. Those are then not plausible.
- It changes nothing but its result, which does not point into the batch, and whose bits do not depend on `threads`.

The tiled summer takes any dense rows, and the narrow one a few float64 features where they lie. Both are in
`summarise`, with the sparse one, and the coded one is in `coded`.

A summer may also resume: given `earlier` sums of its own, it returns new ones of those rows and these. Such sums wait
in the bank until the model is read, for as long as the precision check leaves room for their noise. A batch then costs
no centring and no merge.
"""

from typing import Protocol, Self

import numpy as np

from streamridge.inputs.batch import Batch
from streamridge.kernels.columns import Floats, OneHot
from streamridge.kernels.record import Shape
from streamridge.kernels.summing.precision import DOUBLE, EXTENDED, SINGLE
from streamridge.store.coded import is_dearer_to_prove, sum_coded
from streamridge.store.placement import Placement
from streamridge.store.precision import Precisions
from streamridge.store.records import Records
from streamridge.store.summarise import RawSums, sum_columns

_MOST_WAITING_BATCH = 1 << 14  # rows: beside the sums of more, a merge costs nothing


class Sums(Protocol):
    def records(self) -> tuple[Records, bool]:
        """A centred record for each group, and whether all are plausible. This may use the sums up."""


class WaitingSums(Sums, Protocol):
    """Those of one group, which can be resumed."""

    def noise(self, about_zero: bool) -> Floats | None:
        """A bound on what they will add to each column's noise, as the fit takes it. None if they are not plausible."""

    def copy(self) -> Self: ...


def precision_for(batch: Batch, placement: Placement, shape: Shape, wanted: int) -> int:
    """The model's precision, unless the batch's summer knows better."""
    if batch.sparse is not None or is_dearer_to_prove(batch, placement, shape):
        return EXTENDED
    if wanted == SINGLE and (batch.coding is not None or not all(map(_fits_float32, batch.dense))):
        return DOUBLE
    return wanted


def _fits_float32(block: np.ndarray | OneHot) -> bool:
    return isinstance(block, OneHot) or bool(np.can_cast(block.dtype, np.float32))


def resumed_sums(
    batch: Batch, placement: Placement, precision: int, shape: Shape, threads: int, earlier: WaitingSums | None
) -> WaitingSums | None:
    """The sums of one group, with any `earlier` ones. None, with no work done, unless its summer can so resume."""
    suits = batch.coding is None and not placement.fading.rate and placement.bounds.item(-1) <= _MOST_WAITING_BATCH
    if not suits or precision == EXTENDED or not (earlier is None or isinstance(earlier, RawSums)):
        return None
    return sum_columns(batch, placement, precision, shape, threads, earlier)


def new_sums(batch: Batch, placement: Placement, precisions: Precisions, shape: Shape, threads: int) -> Sums:
    summer = sum_columns if batch.coding is None else sum_coded
    return summer(batch, placement, precisions, shape, threads)
