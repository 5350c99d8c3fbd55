"""Everything a stream remembers of its rows: a record for each key, pane of the window, and fold.

Records lie in banks, at cell (key * panes + pane % panes) * folds + fold. One bank holds complete rows. Rows that
lack some targets go to a narrower bank for each target that they do have.

Methods return a new summary. Large banks are too dear to copy, so they are written in place, and each write
first puts what it replaces in a journal from which the caller can undo it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamridge.errors import InputError
from streamridge.inputs.batch import Batch
from streamridge.inputs.encoding import invalid
from streamridge.inputs.screening import Suspect
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.pairs import HIGH, LOW
from streamridge.kernels.record import EXTRA_ROWS, FACTS, NEWEST, NOISE, ROWS, merge, new_records, record_shape
from streamridge.learning.panes import PaneQueue
from streamridge.learning.placement import EXPIRED, Placement, place
from streamridge.learning.precision import Policy, cheap_to_extend, precise_enough
from streamridge.learning.summarise import summarise
from streamridge.memory import Timeline
from streamridge.moments import Moments, Share, columns_of, facts, merged, rearranged
from streamridge.terms.layout import WAS_ONE

COMPLETE = -1
"""The bank of complete rows; the others are numbered by their target."""

MOST_BYTES = 16 << 30

Journal = list[tuple[Floats, Integers, Floats]]


@dataclass
class Summary:
    timeline: Timeline
    folds: int
    p: int
    k: int
    seen: Integers
    """Rows learned, by key."""
    clocks: Floats
    """The newest position, by key."""
    banks: dict[int, Floats] = field(default_factory=dict)
    careful: bool = False
    """Whether the last look found plain sums too coarse."""
    queues: dict[int, PaneQueue] = field(default_factory=dict)

    @classmethod
    def empty(cls, timeline: Timeline, folds: int, p: int, k: int, keys: int) -> "Summary":
        summary = cls(timeline, folds, p, k, np.zeros(keys, np.int64), np.full(keys, -np.inf))
        summary.check_size()
        return summary

    def changed(self, **changes: Any) -> "Summary":
        summary = object.__new__(Summary)  # dataclasses.replace costs as much as summing a small batch
        summary.__dict__ = self.__dict__ | changes
        return summary

    @property
    def cells_per_key(self) -> int:
        return self.timeline.panes * self.folds

    def columns_in(self, bank: int) -> int:
        return self.p + (self.k if bank == COMPLETE else 1)

    def check_size(self, *new_banks: int) -> None:
        records = sum(math.prod(record_shape(self.columns_in(bank))) for bank in {COMPLETE, *self.banks, *new_banks})
        size = 8 * records * self.cells_per_key * len(self.seen)
        if size > MOST_BYTES:
            raise InputError(
                f"{len(self.seen):,} keys x {self.timeline.panes:,} window steps x {self.folds} folds of {self.p:,} "
                f"features would take {size / 2**30:,.0f} GiB; the limit is {MOST_BYTES >> 30} GiB, so use fewer"
            )

    def with_keys(self, count: int) -> "Summary":
        extra = count - len(self.seen)
        if extra <= 0:
            return self
        seen, clocks = np.pad(self.seen, (0, extra)), np.pad(self.clocks, (0, extra), constant_values=-np.inf)
        summary = self.changed(seen=seen, clocks=clocks, queues={})
        summary.check_size()
        return summary

    def _bank(self, number: int) -> Floats:
        """A bank with room for every key, grown by half at least so that new keys cost amortised constant time."""
        bank, needed = self.banks.get(number), len(self.seen) * self.cells_per_key
        if bank is not None and len(bank) >= needed:
            return bank
        self.check_size(number)
        grown = new_records(
            needed if bank is None else max(needed, len(bank) // self.cells_per_key * 3 // 2 * self.cells_per_key),
            self.columns_in(number),
        )
        if bank is not None:
            grown[: len(bank)] = bank
        return grown

    def learned(self, batch: Batch, policy: Policy, journal: Journal, screened: bool) -> "Summary":
        """With these rows added. Unless they were `screened`, an invalid value raises `Suspect`."""
        present = None
        if screened and self.k > 1:
            present = ~np.column_stack([invalid(block) for block in batch.targets])
            present = None if batch.rows.picked(present).all() else present
        placement = place(batch.rows, self.timeline, self.folds, self.seen, self.clocks, present is not None)
        summary = self.changed(seen=placement.seen, clocks=placement.clocks)
        if present is None:
            summary._learn(COMPLETE, batch, placement, policy, journal, screened)
            return summary
        complete = np.logical_and.reduce(present, axis=1)
        summary._learn(COMPLETE, batch, placement.among(complete), policy, journal, screened)
        for target, column in enumerate(batch.target_columns()):
            partial = placement.among(present[:, target] & ~complete)
            summary._learn(target, batch._replace(targets=[column]), partial, policy, journal, screened)
        return summary

    def _learn(
        self, bank: int, batch: Batch, placement: Placement, policy: Policy, journal: Journal, screened: bool
    ) -> None:
        groups, cells, m = placement.groups, placement.cells, self.columns_in(bank)
        if len(cells) == 0:
            return
        dead = int(cells.item(0) == EXPIRED)
        precision = policy.precision if batch.sparse is None else "extended"
        cheap = cheap_to_extend(groups.bounds, m) if precision == "auto" else precision == "extended"
        for extended in (True if self.careful and precision == "auto" else cheap, True):
            records, plausible = summarise(batch, groups, extended, m, policy.threads)
            if not plausible and not screened:
                raise Suspect
            records = records[dead:]
            self._add_stored(bank, cells[dead:], records)
            if precision != "auto" or cheap is True:
                break
            plain = np.arange(len(records)) if cheap is False else np.flatnonzero(~cheap[dead:])
            self.careful = not precise_enough(records, plain, policy, as_if_plain=extended is True)
            if extended is True or not self.careful:
                break
        self._store(bank, cells[dead:], records, journal)

    def _add_stored(self, bank: int, cells: Integers, records: Floats) -> None:
        """Merge into each record what its cell holds."""
        if bank in self.banks:
            stored = self._bank(bank)
            self.banks = self.banks | {bank: stored}
            if self.timeline.step:  # the cell may still hold a pane that has left the window
                pane = self.timeline.pane
                cells = np.where(pane(facts(stored, NEWEST)[cells]) == pane(facts(records, NEWEST)), cells, -1)
            merge(records, np.arange(len(cells)), stored, cells, (self.timeline.rate, -np.inf))

    def _store(self, bank: int, cells: Integers, records: Floats, journal: Journal) -> None:
        if len(cells) == 0:
            return
        if len(cells) == len(self.seen) * self.cells_per_key and (len(cells) == 1 or np.all(cells[1:] > cells[:-1])):
            stored = records
        else:
            stored = self._bank(bank)
            journal.append((stored, cells, stored[cells]))
            stored[cells] = records
        self.banks = self.banks | {bank: stored}
        if bank in self.queues and (weighted := facts(records, ROWS) > 0).any():  # the others have no time
            panes = self.timeline.pane(facts(records, NEWEST)[weighted])
            self.queues[bank].invalidate(int(panes.min()), int(panes.max()))

    def live_cells(self) -> Iterator[tuple[int, Integers, Floats]]:
        """For each bank: its number, the cells that hold rows still remembered, and a copy of their records."""
        for number, bank in self.banks.items():
            cells = np.flatnonzero(facts(bank, ROWS))
            cells = cells[self._are_live(cells, facts(bank, NEWEST)[cells])]
            yield number, cells, bank[cells]

    def _are_live(self, cells: Integers, newest: Floats) -> Any:
        if not self.timeline.step:
            return slice(None)
        return self.timeline.pane(newest) >= self.timeline.first_pane(self.clocks[cells // self.cells_per_key])

    def restore(self, bank: int, cells: Integers, records: Floats) -> None:
        """Put back what `live_cells` gave. Only for a summary that is still being built."""
        self.banks = self.banks | {bank: self._bank(bank)}
        self.banks[bank][cells] = records

    def joined(self, other: "Summary", keys: Integers, journal: Journal) -> "Summary":
        """With the other's rows added; its key i is this one's `keys[i]`."""
        summary = self.with_keys(int(keys.max(initial=-1)) + 1)
        seen, clocks = summary.seen.copy(), summary.clocks.copy()
        seen[keys] += other.seen
        clocks[keys] = np.maximum(clocks[keys], other.clocks)
        summary = summary.changed(seen=seen, clocks=clocks, careful=self.careful or other.careful, queues={})
        for bank, cells, records in other.live_cells():
            key, within = np.divmod(cells, self.cells_per_key)
            cells = keys[key] * self.cells_per_key + within
            live = summary._are_live(cells, facts(records, NEWEST))
            cells, records = cells[live], records[live]
            records[:, LOW, NOISE] = 0  # an allowance holds only under the penalty that earned it
            summary._add_stored(bank, cells, records)
            summary._store(bank, cells, records, journal)
        return summary

    def copy_of(self, keys: Integers) -> "Summary":
        """An independent summary of these keys alone."""
        cells = (keys[:, None] * self.cells_per_key + np.arange(self.cells_per_key)).ravel()
        banks = {number: self._bank(number)[cells] for number in self.banks}
        for bank in banks.values():
            bank[:, LOW, NOISE] = 0
        return self.changed(seen=self.seen[keys], clocks=self.clocks[keys], banks=banks, queues={})

    def rearranged(self, origins: Integers) -> "Summary":
        """With the columns that `Schema.origins_in` describes."""
        p = len(origins) - self.k
        summary = self.changed(p=p, queues={})
        summary.check_size()
        renumbered = {COMPLETE: COMPLETE} | {int(old) - self.p: new for new, old in enumerate(origins[p:])}
        single = np.append(origins[:p], self.p)
        summary.banks = {
            renumbered[number]: rearranged(bank, origins if number == COMPLETE else single)
            for number, bank in self.banks.items()
        }
        for bank in summary.banks.values():
            for column in np.flatnonzero(origins == WAS_ONE):
                bank[:, HIGH, -EXTRA_ROWS, column] = bank[:, HIGH, FACTS, ROWS] > 0  # the mean
        return summary

    def shares(self, key: int) -> list[Share]:
        """One key's moments as of its clock, safe to keep."""
        complete = self._folds_of(COMPLETE, key)
        if len(self.banks) == 1 and COMPLETE in self.banks:
            return [Share(list(range(self.k)), [Moments(record, self.p) for record in complete])]
        stacks = [
            ([target], merged(self._select(complete, [target]), self._folds_of(target, key)))
            for target in range(self.k)
            if target in self.banks
        ]
        if others := [target for target in range(self.k) if target not in self.banks]:
            stacks.append((others, self._select(complete, others)))
        return [Share(targets, [Moments(record, self.p) for record in stack]) for targets, stack in stacks]

    def _select(self, stack: Floats, targets: list[int]) -> Floats:
        return rearranged(stack, np.concatenate([np.arange(self.p), self.p + np.array(targets)]))

    def _folds_of(self, number: int, key: int) -> Floats:
        bank, first, timeline = self.banks.get(number), key * self.cells_per_key, self.timeline
        if bank is None or first >= len(bank) or self.seen[key] == 0:
            return new_records(self.folds, self.columns_in(number))
        clock = self.clocks.item(key)
        if timeline.step:
            total = self._window_total(number, bank[first : first + self.cells_per_key], clock)
            return new_records(self.folds, columns_of(bank)) if total is None else total
        stack = bank[first : first + self.folds]
        if timeline.rate and facts(stack, NEWEST).min() < clock:
            return merged(stack, new_records(self.folds, columns_of(bank)), (timeline.rate, clock))
        return stack.copy() if len(bank) > 1 or len(self.seen) > 1 else stack  # a lone cell is replaced, never written

    def _window_total(self, number: int, cells: Floats, clock: float) -> Floats | None:
        timeline = self.timeline

        def pane(index: int) -> Floats | None:
            stack = cells[index % timeline.panes * self.folds :][: self.folds]
            newest = facts(stack, NEWEST)
            current = (
                (facts(stack, ROWS) > 0) & (newest >= index * timeline.step) & (newest < (index + 1) * timeline.step)
            )
            return np.where(current[:, None, None, None], stack, 0.0) if current.any() else None

        queue = PaneQueue(timeline.panes)
        if len(self.seen) == 1:
            queue = self.queues.setdefault(number, queue)
        return queue.total(int(timeline.first_pane(clock)), int(timeline.pane(clock)), pane)
