"""Giving up the rows that are later than a time, for a clock that is moved back."""

import numpy as np

from streamridge.kernels.columns import Integers
from streamridge.kernels.storing.slots import ALL_FOLDS
from streamridge.store.journal import Journal
from streamridge.store.store import Store


def give_up_later_rows(store: Store, keys: Integers, time: float, journal: Journal) -> Integers:
    """Returns how many rows each of these keys gives up. One that is left with none gives up its whole count.

    A summary cannot be split, so a window's step goes whole, and so does all that a key has under decay. It goes from
    every fold and bank, or a replay would count twice the rows that happened to share a slot with no later one.
    """
    ledger, before = store.ledger, _rows_held(store, keys)
    slots, live = ledger.slots_of(keys), [bank.live_slots(keys) for bank in store.banks]
    spoiled = np.concatenate(
        [own[bank.records.field("newest")[own] > time] for bank, own in zip(store.banks, live, strict=True)]
    )
    for bank, own in zip(store.banks, live, strict=True):
        kept = own[~np.isin(own // ledger.folds, spoiled // ledger.folds)]
        bank.clear(np.setdiff1d(slots, kept), journal)  # steps that have left the window do not come back
    after = _rows_held(store, keys)
    starts_afresh = np.isin(keys, spoiled // ledger.slots_per_key) & ~after.any(axis=0)
    return np.where(starts_afresh, ledger.accounts["rows"][keys], (before - after).max(axis=0))


def _rows_held(store: Store, keys: Integers) -> Integers:
    """(cohorts, keys)."""
    return np.array([records.field("rows") for _, records in store.own_totals(keys, ALL_FOLDS)], np.int64)
