"""A bank: a record for each slot, of the rows that have the same targets."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamridge.inputs.batch import Batch, Rows
from streamridge.inputs.screening import Suspect
from streamridge.kernels.admitting.ledger import EXPIRED, find_slots
from streamridge.kernels.columns import Integers
from streamridge.kernels.record import Shape, record_size
from streamridge.kernels.storing.slots import QUEUE, Slots, add_stored, write_totals
from streamridge.kernels.summing.precision import AUTO, DOUBLE, EXTENDED, SINGLE, Policy
from streamridge.store.journal import Journal
from streamridge.store.ledger import Ledger, facts_of
from streamridge.store.placement import ONLY_SLOT, Placement
from streamridge.store.precision import Precisions, first_precisions, leaves_room, too_coarse
from streamridge.store.records import Records
from streamridge.store.summarise import Sums, can_resume, can_wait, new_sums, precision_for, summarise

NARROW_COLUMNS = 128
"""Up to this many columns, the live loop's kernels work on records in place, and on several side by side."""


def _new_slots(records: Records, ledger: Ledger) -> Slots:
    queues = len(records) // ledger.slots_per_key if ledger.step else 0
    pane_totals = Records.empty(records.shape, queues * ledger.panes)
    return Slots(records.shape, records.values, pane_totals.values, np.zeros(queues, QUEUE))


class Bank:
    def __init__(
        self, shape: Shape, ledger: Ledger, records: Records | None = None, targets: Sequence[int] | None = None
    ) -> None:
        self.shape, self._ledger = shape, ledger
        self.targets: Integers = np.arange(shape.k) if targets is None else np.array(targets)
        """Which of the model's it has."""
        self.slots = _new_slots(records or self._empty_records(), ledger)
        self.waiting: Sums | None = None
        """Sums of some rows that are not yet in the records."""

    @property
    def records(self) -> Records:
        return Records(self.shape, self.slots.records)

    def _empty_records(self) -> Records:
        return Records.empty(self.shape, len(self._ledger.accounts) * self._ledger.slots_per_key)

    def _copied(self) -> Slots:
        """With room for all the ledger's keys. The pages of empty slots stay untouched."""
        old, new = self.records, self._empty_records()
        whole_record = np.dtype((np.void, 8 * record_size(self.shape)))  # so that NumPy copies runs of them at once
        into, source = (records.values[: len(old)].view(whole_record)[:, 0] for records in (new, old))
        np.copyto(into, source, where=old.field("rows") > 0)
        return _new_slots(new, self._ledger)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Bank":
        copy = memo[id(self)] = object.__new__(Bank)
        if (records := memo.get(id(self.slots.records))) is None:
            slots = self._copied()
            memo[id(self.slots.records)] = slots.records
        else:  # by way of a journal, which will undo its change in that copy
            slots = _new_slots(Records(self.shape, records), self._ledger)
        vars(copy).update(vars(self), slots=slots, _ledger=memo[id(self._ledger)])  # waiting sums never change
        return copy

    def grow(self, journal: Journal) -> None:
        journal.set(self, slots=self._copied())

    def learn(
        self, batch: Batch, placement: Placement, policy: Policy, threads: int, screened: bool, journal: Journal
    ) -> None:
        """Add rows. Unless they were `screened`, an invalid value raises `Suspect`, and their sums may be left waiting.

        Only the complete bank is given rows that were not, so no other has to `settle`.
        """
        if len(placement.slots) == 0:
            return
        precision = precision_for(batch, placement, self.shape, policy.precision)
        precisions = first_precisions(self.records, placement) if precision == AUTO else precision
        waits = not screened and self._lets_sums_wait() and can_wait(batch, placement, precisions)
        if waits and self.waiting is not None and not can_resume(self.waiting, batch, precisions):
            self.settle(journal)
        earlier, live = self.waiting, slice(placement.expired_groups, None)

        def summed_alone(precisions: Precisions) -> tuple[Records, bool]:
            journal.set(self, waiting=earlier)
            return summarise(batch, placement, precisions, self.shape, threads)

        if waits:
            sums = new_sums(batch, placement, precisions, self.shape, threads, earlier)
            if leaves_room(self.records, sums.noise(not policy.fit_intercept, self.records.moments(0).newest), policy):
                journal.set(self, waiting=sums)
                return
            journal.set(self, waiting=None)
            records, plausible = sums.records()
        else:
            records, plausible = summed_alone(precisions)
        if not plausible and precision == SINGLE:  # valid values may be out of float32's range
            records, plausible = summed_alone(DOUBLE)
        if not plausible and not screened:
            raise Suspect

        slots, records, tried = placement.slots[live], records[live], np.full(len(records), precisions)[live]
        self._add_stored(slots, records)
        if precision == AUTO and len(coarse := too_coarse(records, tried, policy, threads)):
            records = summed_alone(EXTENDED)[0][live]
            self._add_stored(slots, records)
            records.field("plain_from")[coarse] = 2 * records.field("rows")[coarse]
        self._put(slots, records, journal)

    def _lets_sums_wait(self) -> bool:
        """Sums wait only beside rows that have been checked, and never in a window, whose slots change hands."""
        return len(self.slots.records) == 1 and not self._ledger.step and self.records.moments(0).rows > 0

    def _add_stored(self, slots: Integers, records: Records) -> None:
        add_stored(self.slots, self._ledger.books, slots, records.values)

    def settle(self, journal: Journal) -> None:
        """Merge in the sums that are waiting, as must be done before the records are read."""
        if self.waiting is not None:
            records, _ = self.waiting.copy().records()
            self._add_stored(ONLY_SLOT, records)
            self._put(ONLY_SLOT, records, journal)
            journal.set(self, waiting=None)

    def absorb(self, slots: Integers, records: Records, journal: Journal) -> None:
        """Merge in records, which are used up. Those that are out of the window are left out."""
        if not (live := self._are_live(slots, records.field("newest"))).all():
            slots, records = slots[live], records[live]
        records.field("allowance")[:] = 0  # it holds only under the penalty that earned it
        self._add_stored(slots, records)
        self._put(slots, records, journal)

    def clear(self, slots: Integers, journal: Journal) -> None:
        slots = slots[self.records.field("rows")[slots] > 0]
        self._put(slots, Records.empty(self.shape, len(slots)), journal)
        if self._ledger.step:
            self.slots.queues[slots // self._ledger.slots_per_key] = 0

    def revoke_allowances(self) -> None:
        """For a change of penalty. It needs no undoing, as they are only a short cut."""
        records = self.records
        records.field("allowance")[np.flatnonzero(records.field("rows"))] = 0

    def keep(self, slots: Integers, journal: Journal) -> None:
        """Get ready for a kernel to change these slots in place."""
        self._put(slots, self.records[slots].copy(), journal)

    def _put(self, slots: Integers, records: Records, journal: Journal) -> None:
        count = len(self.slots.records)
        if len(slots) == count and not self._ledger.step and np.array_equal(slots, np.arange(count)):
            # Replaced, so that nothing is copied and a model may go on using the old record.
            journal.set(self, slots=self.slots._replace(records=records.values))
        else:
            journal.keep(self.slots.records, slots)
            self.slots.records[slots] = records.values

    def live_slots(self, keys: Integers | None = None) -> Integers:
        """The slots that hold rows still remembered, of some keys or of all."""
        rows, newest = self.records.field("rows"), self.records.field("newest")
        slots = np.arange(len(rows)) if keys is None else self._ledger.slots_of(keys)
        slots = slots[rows[slots] > 0]
        return np.compress(self._are_live(slots, newest[slots]), slots)

    def _are_live(self, slots: Integers, newest: np.ndarray) -> np.ndarray:
        if not self._ledger.step:
            return np.ones(len(slots), bool)
        rows = Rows(len(slots), times=np.ascontiguousarray(newest), keys=slots // self._ledger.slots_per_key)
        places = np.empty(len(slots), np.int64)
        find_slots(self._ledger.books, facts_of(rows), places)
        return np.asarray(places != EXPIRED)

    def take_back(self) -> None:
        """Get ready to change a wide record in place. `totals` may have lent it to a model, which keeps the old one."""
        if len(self.slots.records) == 1:
            self.slots = self.slots._replace(records=self.records.copy().values)

    def totals(self, keys: Integers, fold: int) -> Records:
        """Each key's rows in one fold or in ALL_FOLDS, as of its clock. They are safe to keep, but not to change."""
        ledger = self._ledger
        if self.shape.columns > NARROW_COLUMNS and len(self.slots.records) == 1 and not ledger.step:
            records = self.records
            if not ledger.rate or records.field("newest")[0] == ledger.accounts["clock"][0]:
                return records
        totals = Records.empty(self.shape, len(keys))
        write_totals(self.slots, ledger.books, keys, fold, totals.values)
        return totals
