"""The store: the banks of one model.

One bank holds the rows that have every target. A row that lacks some goes to a narrower bank for each target that it
has, and the rows from before a target joined stay in a bank of the older targets.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamridge.errors import ClockError, InputError
from streamridge.inputs.batch import Batch, Rows, columns_of
from streamridge.inputs.encoding import invalid
from streamridge.kernels.admitting.ledger import MANY_EXPIRED, POOL, ROWS_PER_FEATURE, SPARE_ROWS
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

_QUICKLY_COPIED_BYTES = 1 << 20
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


class Store:
    def __init__(self, ledger: Ledger, p: int, k: int, borrow: float) -> None:
        self.ledger, self.p, self.k, self.borrow = ledger, p, k, borrow
        self.places: Integers | None = None
        """Each feature's column in the records, if they have spare columns for new levels to take."""
        self.partial: dict[Targets, Bank] = {}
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
        records = self.keys * (ledger.slots_per_key + (ledger.panes if ledger.step else 0))
        size = 8 * records * sum(map(record_size, shapes))
        if size > MOST_BYTES:
            p, k = shapes[0].p, shapes[0].k
            factors = {  # each beside what is usual
                f"{self.keys:,} keys": self.keys / 10_000,
                f"{ledger.panes:,} window steps": ledger.panes / 100,
                f"{ledger.folds:,} folds": ledger.folds / 10,
                f"{p:,} features": (p / 100) ** 2,
                f"{k:,} targets": k / 100,
                f"{len(shapes) - 1:,} targets with gaps": (len(shapes) - 1) / 10,
            }
            present = [name for name in factors if not name.startswith(("0 ", "1 "))]
            raise InputError(
                f"{max(factors, key=factors.__getitem__)} are too many: with {', '.join(present)} the summary would "
                f"take {size / 2**30:,.0f} GiB, and the limit is {MOST_BYTES >> 30} GiB. Use fewer, or several models"
            )

    def make_room(self, keys: int, capacity: int, journal: Journal) -> None:
        """Hold this many keys, whose numbers are below `capacity`. Growing by half makes a new key's cost constant."""
        journal.set(self, keys=keys)
        self._check_size([bank.shape for bank in self.banks])
        if capacity > len(self.ledger.accounts):
            self.ledger.grow(max(capacity, len(self.ledger.accounts) * 3 // 2), journal)
            for bank in self.banks:
                bank.grow(journal)

    def _bank(self, targets: Targets, of_errors: bool, journal: Journal) -> Bank:
        if len(targets) == self.k and not of_errors:
            return self.complete
        banks = self.errors if of_errors else self.partial
        if targets not in banks:
            shape = ERROR_SHAPE if of_errors else shape_of(self.complete.shape.p, len(targets))
            self._check_size([*(bank.shape for bank in self.banks), shape])
            journal.insert(banks, {targets: Bank(shape, self.ledger)})
        return banks[targets]

    def learn(
        self, batch: Batch, has_gaps: bool, policy: Policy, threads: int, screened: bool, journal: Journal
    ) -> None:
        """Add rows that the ledger has counted: by row, if they lack some targets."""
        placement = place(batch.rows, self.ledger)
        if not has_gaps:
            self.complete.learn(batch, placement, policy, threads, screened, journal)
            return
        present = batch.present_targets()
        complete = np.logical_and.reduce(present, axis=1)
        self.complete.learn(batch, placement.among(complete), policy, threads, screened, journal)
        for target, column in enumerate(columns_of(batch.targets)):
            if len((partial := placement.among(present[:, target] & ~complete)).slots):
                bank = self._bank((target,), False, journal)
                bank.learn(batch._replace(targets=[column]), partial, policy, threads, screened, journal)

    def track_errors(self, journal: Journal) -> None:
        for target in range(self.k):
            self._bank((target,), True, journal)

    def learn_errors(self, rows: Rows, errors: Floats, journal: Journal) -> None:
        """Add the sizes of the errors, (rows, targets), on rows that were counted by row. NaN is no error."""
        placement = place(rows, self.ledger)
        for target, column in enumerate(errors.T):
            sizes, scored = Batch([column], None, [], rows), placement.among(~invalid(column))
            self._bank((target,), True, journal).learn(sizes, scored, _ERROR_POLICY, 1, True, journal)

    def holdings(self, keys: Integers | None = None) -> Iterator[Holding]:
        """A copy of all that is remembered, of some keys or of all."""
        banks = [(tuple(range(self.k)), self.complete), *sorted(self.partial.items()), *sorted(self.errors.items())]
        for targets, bank in banks:
            slots, of_errors = bank.live_slots(keys), bank.shape == ERROR_SHAPE
            records = bank.records[slots]
            if self.places is not None and not of_errors:
                records = records.rearranged(self.places, np.arange(len(targets)))
            if len(slots):
                yield Holding(targets, of_errors, slots, records)

    def absorb(self, holding: Holding, journal: Journal) -> None:
        """Merge in records, which are used up. The ledger must have their rows already."""
        records = holding.records
        if self.places is not None and not holding.of_errors:
            features = np.full(self.complete.shape.p, WAS_ZERO)
            features[self.places] = np.arange(self.p)
            records = records.rearranged(features, np.arange(len(holding.targets)))
        self._bank(holding.targets, holding.of_errors, journal).absorb(holding.slots, records, journal)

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

    def rearrange(self, features: Integers, targets: Integers, journal: Journal) -> None:
        """Take other features and targets, given the old number of each. A new target's is negative.

        A store that is dear to copy leaves spare columns as it grows, so that the cost of a new level is amortised.
        """
        p, k = len(features), len(targets)
        columns = features if self.places is None else np.where(features < 0, features, self.places[features])
        is_dear = self.complete.slots.records.nbytes > _QUICKLY_COPIED_BYTES and self.ledger.n_rows > 0
        spare = max(4, p // 8) if is_dear and p > self.p else 0
        old_banks = {tuple(range(self.k)): self.complete} | self.partial
        self._check_size([shape_of(p, k), *(shape_of(p, len(old)) for old in old_banks if len(old) < k)])
        columns = np.concatenate([columns, np.full(spare, WAS_ZERO)])

        new_numbers, banks = dict(zip(targets.tolist(), range(k), strict=True)), {}
        for old, bank in old_banks.items():
            new = [new_numbers[target] for target in old]
            records = bank.records.rearranged(columns, np.argsort(new))
            banks[tuple(sorted(new))] = Bank(records.shape, self.ledger, records)
        complete = banks.pop(tuple(range(k)), None) or Bank(shape_of(len(columns), k), self.ledger)
        errors = {(new_numbers[old],): bank for (old,), bank in self.errors.items()}
        places = np.arange(p) if spare else None
        journal.set(self, p=p, k=k, places=places, complete=complete, partial=banks, errors=errors)

    def totals(self, keys: Integers) -> list[tuple[list[int], Records]]:
        """For each set of targets that were learned from the same rows, a record for each key, with what it borrows."""
        totals = self.own_totals(keys, ALL_FOLDS)
        if self.borrow:
            pools = self.own_totals(np.array([POOL, POOL]), ALL_FOLDS)
            for (_, records), (_, pool) in zip(totals, pools, strict=True):
                borrow_all(records.shape, records.values, pool.values, self.borrow)
        return totals

    def cohort_banks(self) -> list[tuple[list[int], list[Targets]]]:
        """Each set of targets that were learned from the same rows, and the `partial` banks that hold some of those."""
        banks_of: defaultdict[int, list[Targets]] = defaultdict(list)
        for targets in sorted(self.partial):
            for target in targets:
                banks_of[target].append(targets)
        cohorts: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
        for target in range(self.k):
            cohorts[tuple(map(id, banks_of[target]))].append(target)
        return [(members, banks_of[members[0]]) for members in cohorts.values()]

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
                partial = self.partial[targets].totals(keys, fold)
                records.merge(partial.rearranged(features, np.searchsorted(targets, members)))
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
                "were too old to matter. If that time is wrong, call reset_clock with the true one and "
                "learn the recent rows again; if it is right, the fit needs more rows, or a longer memory"
            )
