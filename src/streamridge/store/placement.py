"""Grouping rows that the ledger has counted by the slot that they belong in."""

from typing import NamedTuple

import numpy as np

from streamridge.inputs.batch import Rows, stable_groups
from streamridge.kernels.admitting.ledger import EXPIRED, find_runs, find_slots
from streamridge.kernels.columns import Integers
from streamridge.kernels.summing.weights import Fading
from streamridge.store.ledger import Ledger, facts_of

ONLY_SLOT: Integers = np.zeros(1, np.int64)


class Placement(NamedTuple):
    """Group g is the rows at places `bounds[g]` to `bounds[g + 1]` of `order` (of all rows, if that is None)."""

    order: Integers | None
    bounds: Integers
    slots: Integers
    """Each group's, none twice. The first may be EXPIRED: those rows are summed only to be checked."""
    fading: Fading

    @property
    def expired_groups(self) -> int:
        return int(self.slots.item(0) == EXPIRED)

    def among(self, wanted: np.ndarray) -> "Placement":
        """The same places, for some of the rows. They must have been counted `by_row`."""
        assert self.order is not None
        kept = wanted[self.order]
        bounds = np.concatenate([[0], np.cumsum(kept)])[self.bounds]
        return Placement(self.order[kept], np.unique(bounds), self.slots[np.diff(bounds) > 0], self.fading)


def place(rows: Rows, ledger: Ledger) -> Placement:
    if rows.folds is None:
        return _place_runs(rows, ledger)
    slots = np.empty(rows.count, np.int64)
    find_slots(ledger.books, facts_of(rows), slots)
    order, slots, bounds = stable_groups(slots)
    return Placement(
        order if rows.chosen is None else rows.chosen[order], bounds, slots, Fading(ledger.rate, 0.0, False)
    )


def _place_runs(rows: Rows, ledger: Ledger) -> Placement:
    """For rows that were not counted one by one, since each slot's are consecutive."""
    fading = Fading(ledger.rate, float(rows.first_number), True)
    if not ledger.step:
        return Placement(rows.chosen, np.array([0, rows.count]), ONLY_SLOT, fading)
    most = min(rows.count, ledger.panes + 1)
    bounds, slots = np.empty(most + 1, np.int64), np.empty(most, np.int64)
    count = find_runs(ledger.books, facts_of(rows), fading.origin, bounds, slots)
    return Placement(rows.chosen, bounds[: count + 1], slots[:count], fading)
