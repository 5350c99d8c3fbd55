"""Getting admitted rows into the store: many at once on all threads, and few by way of a stage."""

import numpy as np

from streamridge.inputs.batch import Batch
from streamridge.inputs.screening import Suspect
from streamridge.kernels.admitting.block import Block
from streamridge.kernels.admitting.ledger import EXPIRED
from streamridge.kernels.columns import Integers
from streamridge.kernels.stage import COUNT, GAPS, WEIGHTED
from streamridge.kernels.storing.running_error import add_errors
from streamridge.kernels.storing.staged import FEWEST_TILED_ROWS, add_staged
from streamridge.kernels.summing.precision import Policy
from streamridge.store.bank import NARROW_COLUMNS
from streamridge.store.journal import Journal
from streamridge.store.placement import place
from streamridge.store.scratch import thread_scratch
from streamridge.store.stage import SparseStage, Stage, idle_stages, shared_capacity, usual_capacity
from streamridge.store.store import Store

_MOST_SCATTERED_BYTES = 64 << 20
_LONG_STAGE = 8192  # rows that take long enough to add for other threads to be let in
_FEW_WIDE_ROWS, _MOST_COLUMNS_IN_PLACE = 3, 512  # within these, merging wide rows one by one beats summarising them


class Staging:
    """Staged rows are already in the ledger. Their order does not matter, so they need not be flushed before others.

    Stages are flushed after an update that fills them, never before one, so that a refused update changes no bit.
    """

    def __init__(self, store: Store, keyed: bool, policy: Policy, threads: int, tracks_errors: bool) -> None:
        self.store, self.policy, self.threads = store, policy, threads
        self._shape = shape = store.complete.shape
        self._is_narrow, self._shared_capacity = shape.columns <= NARROW_COLUMNS, shared_capacity(shape)
        self._kind = 2 if store.borrow else 1, tracks_errors
        self.stage = Stage(shape, usual_capacity(shape, store.ledger.folds, keyed), *self._kind)
        self.overflow: Stage | None = None
        """For one batch that the stage has no room for."""
        self._sparse_stage: SparseStage | None = None

    def overflow_for(self, length: int) -> Stage | None:
        """An empty stage for an update that the usual one has no room for."""
        shape, capacity, n = self._shape, self._shared_capacity, length * self.stage.copies
        if not self._is_narrow or (self.overflow is not None and self.overflow.count):
            return None
        self.release_overflow()
        if n <= capacity:
            try:
                self.overflow = idle_stages(shape, *self._kind).pop()
            except IndexError:
                self.overflow = Stage(shape, capacity, *self._kind)
        elif n < FEWEST_TILED_ROWS * self.store.keys and 8 * n * shape.span <= _MOST_SCATTERED_BYTES:
            self.overflow = Stage(shape, n, *self._kind)
        return self.overflow

    def could_stage(self, batch: Batch) -> bool:
        """Whether sparse rows are few enough to wait for more."""
        if self._sparse_stage is None:
            self._sparse_stage = SparseStage(self._shape)
        return self._sparse_stage.could_hold(batch)

    def add(self, batch: Batch, has_gaps: bool, screened: bool, journal: Journal) -> None:
        """Learn admitted rows, in the store's columns. Unless they are `screened`, a bad value raises `Suspect`."""
        if batch.sparse is None or batch.rows.folds is None or not self.could_stage(batch):
            self.store.learn(batch, has_gaps, self.policy, self.threads, screened, journal)
            return
        stage = self._sparse_stage
        assert stage is not None
        if not stage.has_room_for(batch):
            stage.keep(journal)
            self._learn_staged(stage, journal)
        if has_gaps:
            self.store.make_room_for_gaps(batch.rows.picked(batch.present_targets()), journal)
        if not stage.put(batch, has_gaps, journal) and not screened:
            raise Suspect

    def is_full_after(self, n: int) -> bool:
        """Whether to flush after an update of n rows."""
        return self.overflow is not None or self.stage.count + n * self.stage.copies > self.stage.capacity >= n

    def _learn_staged(self, stage: Stage, journal: Journal) -> None:
        if stage.count:
            self.store.learn(stage.batch(), stage.has_gaps, self.policy, self.threads, True, journal)
            stage.clear()

    def void(self, keys: Integers, block: Block, first: int, journal: Journal) -> None:
        """Leave no weight to some keys' rows that wait, but for those of a block from `first` on."""
        for stage in filter(None, (self.stage, self.overflow, self._sparse_stage)):
            stage.keep(journal)
            rows = np.flatnonzero(np.isin(stage.block.keys[: first if stage.block is block else stage.count], keys))
            stage.block.weights[rows], stage.block.status[WEIGHTED] = 0, True

    def add_errors(self) -> None:
        """Move the staged rows' errors to their banks. It changes nothing that can be read, and may be done again."""
        books, spare = self.store.ledger.books, thread_scratch().address
        for stage in filter(None, (self.stage, self.overflow)):
            if len(stage.block.errors):
                for (target,), bank in self.store.errors.items():
                    add_errors(bank.slots, books, stage.block, target, spare)

    def flush(self, journal: Journal) -> None:
        """Leave all that waits in the records, with the very bits that `flush_in_place` would."""
        self.add_errors()
        for stage in (self.stage, self.overflow, self._sparse_stage):
            if stage is not None and stage.count:
                stage.keep(journal)
                if stage is not self._sparse_stage and self._suits_kernel(stage.count):
                    slots = place(stage.batch().rows, self.store.ledger).slots
                    for bank in (self.store.complete, *self.store.partial.values()):
                        bank.keep(slots[slots != EXPIRED], journal)
                    self._empty_in_place(stage)
                self._learn_staged(stage, journal)
        self.store.complete.settle(journal)
        journal.set(self, overflow=None)

    def flush_in_place(self) -> bool:
        """As much of `flush` as a kernel can do. It cannot be undone, and so is no part of a larger change.

        Returns whether that was all.
        """
        if self.store.errors:
            self.add_errors()
        if not self._empty_in_place(self.stage):
            return False
        if self.overflow is not None:
            if not self._empty_in_place(self.overflow):
                return False
            self.release_overflow()
        return self.store.complete.waiting is None and (self._sparse_stage is None or self._sparse_stage.count == 0)

    def release_overflow(self) -> None:
        """Let go of the overflow stage, which must be empty."""
        stage, self.overflow = self.overflow, None
        if stage is not None and stage.capacity == self._shared_capacity:
            idle_stages(self._shape, *self._kind).append(stage)

    def _suits_kernel(self, count: int) -> bool:
        return self._is_narrow or (count <= _FEW_WIDE_ROWS and self._shape.columns <= _MOST_COLUMNS_IN_PLACE)

    def _empty_in_place(self, stage: Stage) -> bool:
        if not (count := stage.block.status.item(COUNT)):
            return True
        if not self._suits_kernel(count):
            return False
        store, scratch, long = self.store, thread_scratch(), count > _LONG_STAGE
        partial = store.partial.values() if stage.block.status.item(GAPS) else ()
        for bank in (*partial, store.complete):
            if not self._is_narrow:
                bank.take_back()
            arguments = store.ledger.books, self.policy, stage.block, scratch.workspace, scratch.address, long
            if not add_staged(bank.slots, bank.targets, *arguments):
                return False
        return True
