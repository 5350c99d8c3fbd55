"""The store: the banks of one model.

The `complete` bank holds the rows that have every target. The other rows, and those from before a target joined, tell
the targets apart into cohorts: sets of targets that were learned from the same rows. A cohort has at most one `partial`
bank, for its rows that lack some other target, so there are never more banks than targets.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streamridge.errors import ClockError, InputError, Remedy
from streamridge.inputs.batch import Batch, Rows
from streamridge.inputs.vectors import invalid
from streamridge.kernels.admitting.ledger import MANY_EXPIRED, POOL, ROWS_PER_FEATURE, SPARE_ROWS
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.merge import borrow_all
from streamridge.kernels.record import Shape, record_size, shape_of
from streamridge.kernels.storing.slots import ALL_FOLDS
from streamridge.kernels.summing.precision import DOUBLE, Policy
from streamridge.store.bank import Bank
from streamridge.store.journal import Journal
from streamridge.store.ledger import Ledger, as_datetime
from streamridge.store.placement import place
from streamridge.store.records import Cohort, Loans, Moments, Records
from streamridge.terms.layout import WAS_ONE, WAS_ZERO

MOST_BYTES = 16 << 30
ERROR_SHAPE = shape_of(1, 0)
"""A running error is the moments of one column: the size of each error."""

NO_BANK = -1

_QUICKLY_COPIED_BYTES = 1 << 20
_HOLDING_BYTES = 8 << 20
_SMALL_BANK_BYTES = 64 << 20
_ERROR_POLICY = Policy(DOUBLE, np.zeros(1), False, True)

Targets = tuple[int, ...]
"""In rising order."""


class Holding(NamedTuple):
    """The records in some slots of one bank, with the features in the model's order."""

    targets: Targets
    of_errors: bool
    slots: Integers
    records: Records

    def renumbered(self, old: Integers, new: Integers, slots_per_key: int) -> "Holding":
        """For a store that gives its keys other numbers. The old ones rise."""
        keys, within = np.divmod(self.slots, slots_per_key)
        return self._replace(slots=new[np.searchsorted(old, keys)] * slots_per_key + within)


def _cohort_of(partial: Iterable[Targets], k: int) -> Integers:
    firsts = np.full(k, NO_BANK)
    for targets in partial:
        firsts[list(targets)] = targets[0]
    return firsts


class Store:
    def __init__(self, ledger: Ledger, p: int, k: int, borrow: float) -> None:
        self.ledger, self.p, self.k, self.borrow = ledger, p, k, borrow
        self.places: Integers | None = None
        """Each feature's column in the records, if they have spare columns for new levels to take."""
        self.partial: dict[Targets, Bank] = {}
        """No target is in two."""
        self.cohort_of = _cohort_of(self.partial, k)
        """For each target, the first target of its `partial` bank, or NO_BANK."""
        self.errors: dict[Targets, Bank] = {}
        """Each target's running error, which so forgets just as the model does."""
        self.keys = 1
        """How many keys the limit on size is to count."""
        self._check_size([shape_of(p, k)])
        self.complete = Bank(shape_of(p, k), ledger)

    @property
    def banks(self) -> list[Bank]:
        return [self.complete, *self.partial.values(), *self.errors.values()]

    @property
    def is_simple(self) -> bool:
        """Whether a key's total in the `complete` bank is its whole problem."""
        return self.places is None and not self.partial

    def _check_size(self, shapes: list[Shape]) -> None:
        ledger = self.ledger
        records_per_key = ledger.slots_per_key + (ledger.panes if ledger.step else 0)
        bytes_per_key = 8 * records_per_key * sum(map(record_size, shapes))
        self._most_keys, size = MOST_BYTES // bytes_per_key, self.keys * bytes_per_key
        if size > MOST_BYTES:
            p, k = shapes[0].p, shapes[0].k
            factors = {  # each beside what is usual
                f"{self.keys:,} keys": self.keys / 10_000,
                f"{ledger.panes:,} window steps": ledger.panes / 100,
                f"{ledger.folds:,} folds": ledger.folds / 10,
                f"{p:,} features": (p / 100) ** 2,
                f"{k:,} targets": k / 100,
                f"{len(shapes) - 1:,} targets with gaps": (len(shapes) - 1) / 2,
            }
            present = [name for name in factors if not name.startswith(("0 ", "1 "))]
            raise InputError(
                f"{max(factors, key=factors.__getitem__)} are too many: with {', '.join(present)} the summary would "
                f"take {size / 2**30:,.0f} GiB, and the limit is {MOST_BYTES >> 30} GiB. Use fewer, or several models"
            )

    def make_room(self, keys: int, capacity: int, journal: Journal) -> None:
        """Hold this many keys, whose numbers are below `capacity`."""
        journal.set(self, keys=keys)
        if keys > self._most_keys:
            self._check_size([bank.shape for bank in self.banks])
        if capacity > len(self.ledger.accounts):
            # Each growth copies every record, while room that is not yet used takes only addresses.
            growth = 4 if self.complete.slots.records.nbytes < _SMALL_BANK_BYTES else 1.5
            self.ledger.grow(max(capacity, int(len(self.ledger.accounts) * growth)), journal)
            for bank in self.banks:
                bank.grow(journal)

    def make_room_for_gaps(self, present: np.ndarray, journal: Journal) -> None:
        """Split the cohorts that these rows tell apart. `present` is (rows, targets), and says which each row has."""
        present = present[~present.all(axis=1)]
        if np.array_equal(present, present[:, self.cohort_of] & (self.cohort_of != NO_BANK)):
            return
        cohorts: defaultdict[tuple[int, bytes], list[int]] = defaultdict(list)
        patterns = np.packbits(present, axis=0).T
        for target in np.flatnonzero(present.any(axis=0) | (self.cohort_of != NO_BANK)).tolist():
            cohorts[self.cohort_of.item(target), patterns[target].tobytes()].append(target)
        p, others = self.complete.shape.p, [self.complete, *self.errors.values()]
        self._check_size([bank.shape for bank in others] + [shape_of(p, len(own)) for own in cohorts.values()])

        old_targets, partial = {targets[0]: targets for targets in self.partial}, {}
        for (first, _), members in cohorts.items():
            targets = tuple(members)
            if targets in self.partial:
                partial[targets] = self.partial[targets]
            elif first == NO_BANK:
                partial[targets] = Bank(shape_of(p, len(targets)), self.ledger, targets=targets)
            else:
                old = old_targets[first]
                records = self.partial[old].records.rearranged(np.arange(p), np.searchsorted(old, targets))
                partial[targets] = Bank(records.shape, self.ledger, records, targets)
        journal.set(self, partial=partial, cohort_of=_cohort_of(partial, self.k))

    def _error_bank(self, target: int, journal: Journal) -> Bank:
        if (target,) not in self.errors:
            self._check_size([*(bank.shape for bank in self.banks), ERROR_SHAPE])
            journal.insert(self.errors, {(target,): Bank(ERROR_SHAPE, self.ledger)})
        return self.errors[target,]

    def learn(
        self, batch: Batch, has_gaps: bool, policy: Policy, threads: int, screened: bool, journal: Journal
    ) -> None:
        """Add rows that the ledger has counted: by row, if they lack some targets. The rest is as for `Bank.learn`."""
        placement = place(batch.rows, self.ledger)
        if not has_gaps:
            self.complete.learn(batch, placement, policy, threads, screened, journal)
            return
        present = batch.present_targets()
        self.make_room_for_gaps(batch.rows.picked(present), journal)
        complete, values = np.logical_and.reduce(present, axis=1), np.column_stack(batch.targets)
        self.complete.learn(batch, placement.among(complete), policy, threads, screened, journal)
        for targets, bank in self.partial.items():
            own_rows, own_batch = present[:, targets[0]] & ~complete, batch._replace(targets=[values[:, targets]])
            bank.learn(own_batch, placement.among(own_rows), policy, threads, screened, journal)

    def track_errors(self, journal: Journal) -> None:
        for target in range(self.k):
            self._error_bank(target, journal)

    def learn_errors(self, rows: Rows, errors: Floats, journal: Journal) -> None:
        """Add the sizes of the errors, (rows, targets), on rows that were counted by row. NaN is no error."""
        placement = place(rows, self.ledger)
        for target, column in enumerate(errors.T):
            sizes, scored = Batch([column], None, [], rows), placement.among(~invalid(column))
            self._error_bank(target, journal).learn(sizes, scored, _ERROR_POLICY, 1, True, journal)

    def holdings(self, keys: Integers | None = None) -> Iterator[Holding]:
        """A copy of all that is remembered, of some keys or of all. A large bank comes a few megabytes at a time."""
        banks = [(tuple(range(self.k)), self.complete), *sorted(self.partial.items()), *sorted(self.errors.items())]
        for targets, bank in banks:
            slots, of_errors = bank.live_slots(keys), bank.shape == ERROR_SHAPE
            step = max(1, _HOLDING_BYTES // (8 * record_size(bank.shape)))
            for start in range(0, len(slots), step):
                records = bank.records[slots[start : start + step]]
                if self.places is not None and not of_errors:
                    records = records.rearranged(self.places, np.arange(len(targets)))
                yield Holding(targets, of_errors, slots[start : start + step], records)

    def absorb(self, holding: Holding, journal: Journal) -> None:
        """Merge in records, which are used up. The ledger must have their rows already."""
        targets, of_errors, slots, records = holding
        if of_errors:
            self._error_bank(targets[0], journal).absorb(slots, records, journal)
            return
        banks = {targets: self.complete}
        if len(targets) < self.k:
            present = np.isin(np.arange(self.k), targets)
            self.make_room_for_gaps(present[None], journal)
            banks = {own: bank for own, bank in self.partial.items() if present[own[0]]}
        features = np.full(self.complete.shape.p, WAS_ZERO)
        features[self.features] = np.arange(self.p)
        for own, bank in banks.items():
            suits = self.places is None and own == targets
            bank.absorb(
                slots, records if suits else records.rearranged(features, np.searchsorted(targets, own)), journal
            )

    def take_spare_columns(self, features: Integers, targets: Integers, journal: Journal) -> bool:
        """Like `rearrange`, if the only change is new features of zeros, and there are spare columns for them."""
        is_new = features == WAS_ZERO
        fits = len(features) <= self.complete.shape.p and WAS_ONE not in features
        if self.places is None or not fits or not np.array_equal(targets, np.arange(self.k)):
            return False
        places, uses = self.places[features], np.bincount(self.places, minlength=self.complete.shape.p)
        places[is_new] = np.flatnonzero(uses == 0)[: is_new.sum()]
        journal.set(self, p=len(features), places=places)
        return True

    def rearrange(self, features: Integers, targets: Integers, past: float, journal: Journal) -> None:
        """Take other features and targets, given the old number of each. A new target's is negative: it was `past`.

        A store that is dear to copy leaves spare columns as it grows, so that the cost of a new level is amortised.
        """
        p, k = len(features), len(targets)
        columns = features if self.places is None else np.where(features < 0, features, self.places[features])
        is_dear = self.complete.slots.records.nbytes > _QUICKLY_COPIED_BYTES and self.ledger.n_rows > 0
        spare = max(4, p // 8) if is_dear and p > self.p else 0
        columns = np.concatenate([columns, np.full(spare, WAS_ZERO)])
        self._check_size([shape_of(p, k), *(shape_of(p, len(old)) for old in self.partial)])

        def moved(old: Targets, bank: Bank) -> tuple[Targets, Bank]:
            new = np.flatnonzero(np.isin(targets, old) | (targets < 0))
            origins = np.where(targets[new] < 0, WAS_ZERO, np.searchsorted(old, targets[new]))
            records = bank.records.rearranged(columns, origins)
            if past:
                filled, added = np.flatnonzero(records.field("rows")), np.flatnonzero(targets[new] < 0)
                records.field("means")[filled[:, None], HIGH, len(columns) + 1 + added] = past
            return tuple(new.tolist()), Bank(records.shape, self.ledger, records, new.tolist())

        _, complete = moved(tuple(range(self.k)), self.complete)
        partial = dict(moved(old, bank) for old, bank in self.partial.items() if len(bank.live_slots()))
        if k > self.k and len(partial) > 1:  # the rows that several banks share would count more than once
            raise InputError(
                "past=0 needs one summary of all the rows so far, but they lack different targets; "
                "leave out past= to fit the new targets on the rows from now on"
            )
        new_numbers = {old: new for new, old in enumerate(targets.tolist())}
        errors = {(new_numbers[old],): bank for (old,), bank in self.errors.items()}
        journal.set(self, p=p, k=k, places=np.arange(p) if spare else None, complete=complete, errors=errors)
        journal.set(self, partial=partial, cohort_of=_cohort_of(partial, k))

    def add_missing_targets(self, count: int, journal: Journal) -> None:
        """Take more targets, after the others, which every row so far has lacked."""
        shape, k = self.complete.shape, self.k + count
        self._check_size([shape_of(shape.p, k), *(bank.shape for bank in self.banks)])
        so_far = [holding for holding in self.holdings() if len(holding.targets) == self.k and not holding.of_errors]
        journal.set(self, k=k, complete=Bank(shape_of(shape.p, k), self.ledger), cohort_of=_cohort_of(self.partial, k))
        for holding in so_far:
            self.absorb(holding, journal)

    def totals(self, keys: Integers) -> list[tuple[list[int], Records]]:
        """For each set of targets that were learned from the same rows, a record for each key, with what it borrows."""
        totals = self.own_totals(keys, ALL_FOLDS)
        if self.borrow:
            pools = self.own_totals(np.array([POOL, POOL]), ALL_FOLDS)
            for (_, records), (_, pool) in zip(totals, pools, strict=True):
                borrow_all(records.shape, records.values, pool.values, self.borrow)
        return totals

    def cohort_banks(self) -> list[tuple[list[int], list[Targets]]]:
        """Each cohort's targets, and the key of its `partial` bank if it has one."""
        cohorts = [(list(targets), [targets]) for targets in self.partial]
        if rest := np.flatnonzero(self.cohort_of == NO_BANK).tolist():
            cohorts.append((rest, []))
        return sorted(cohorts)

    @property
    def features(self) -> Integers:
        """Each feature's column in the records."""
        return np.arange(self.p) if self.places is None else self.places

    def own_totals(self, keys: Integers, fold: int) -> list[tuple[list[int], Records]]:
        complete = self.complete.totals(keys, fold)
        if self.is_simple:
            return [(list(range(self.k)), complete)]
        features, totals = self.features, []
        for members, banks in self.cohort_banks():
            records = complete.rearranged(features, members)
            for targets in banks:
                records.merge(self.partial[targets].totals(keys, fold).rearranged(features, np.arange(len(targets))))
            totals.append((members, records))
        return totals

    def cohorts(self, key: int, by_fold: bool = False) -> list[Cohort]:
        """One key's moments as of its clock, safe to keep. Its folds have only its own rows."""
        keys = np.array([key])
        self._check_clock(keys)
        if self.borrow:
            self._check_clock(np.array([POOL]))
        folds = range(self.ledger.folds)
        by_folds = [self.own_totals(keys, fold) for fold in folds] if by_fold else [self.totals(keys)]
        return [
            Cohort(targets, [totals[number][1].moments(0) for totals in by_folds])
            for number, (targets, _) in enumerate(by_folds[0])
        ]

    def loans(self) -> Loans:
        return {
            tuple(targets): [others.scaled_to(self.borrow) for others in Moments.complements(folds)]
            for targets, folds in (self.cohorts(POOL, by_fold=True) if self.borrow else ())
        }

    def _check_clock(self, keys: Integers) -> None:
        """Refuse a fit of a few rows whose time has made all the later ones expire."""
        expired = self.ledger.recent_expiries(keys.item())
        if expired < MANY_EXPIRED:
            return
        totals = (records.moments(0) for _, records in self.own_totals(keys, ALL_FOLDS))
        fullest = max(totals, key=lambda moments: moments.effective_rows)
        rows, varying = round(fullest.effective_rows), np.count_nonzero(fullest.squares[: self.p])
        if rows < SPARE_ROWS + ROWS_PER_FEATURE * varying:
            time = as_datetime(self.ledger.accounts["clock"][keys].item()).isoformat()
            raise ClockError(
                f"the clock stands at {time}, and only {rows:,} rows are recent by it, while {expired:,} others "
                "were too old to matter",
                remedy=Remedy.TRUE_CLOCK,
            )
