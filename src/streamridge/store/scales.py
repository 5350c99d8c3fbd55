"""The scales by which `robust` judges each key's rows. `kernels.weighing` has their layout and the rules."""

import numpy as np

from streamridge.inputs.schema import Schema
from streamridge.kernels.columns import Integers
from streamridge.kernels.storing.slots import ALL_FOLDS
from streamridge.kernels.weighing.scales import COUNT, JUDGED, PARTS, PLANES, TOTAL, Scales, add_scales
from streamridge.store.journal import Journal
from streamridge.store.store import Store

_HALF_LIVES_PER_WINDOW = 4

NO_SCALES = Scales(
    np.empty((0, PLANES, 0)), np.empty(0), np.empty(0, np.int8), np.empty(0, np.int64), np.empty(0), 0.0, False
)


def _blank_scales(schema: Schema, store: Store, keys: int) -> Scales:
    ledger, first_of_rest = store.ledger, store.complete.shape.p
    places = np.append(store.features, first_of_rest + np.arange(1 + store.k))
    harmless = np.isin(schema.features, schema.numeric, invert=True).astype(np.float64)
    rate = _HALF_LIVES_PER_WINDOW / ledger.horizon if ledger.step else ledger.rate
    sizes = np.zeros((keys, PLANES, store.p + 1 + PARTS * store.k))
    return Scales(sizes, np.full(keys, -np.inf), np.zeros(keys, np.int8), places, harmless, rate, store.borrow > 0)


def refitted(
    old: Scales, schema: Schema, store: Store, origins: tuple[Integers, Integers] | None = None, room: int = 0
) -> Scales:
    """For a store that has more keys, or whose features and targets had these old numbers, negative if new."""
    new, keys = _blank_scales(schema, store, room or len(store.ledger.accounts)), len(old.newest)
    if keys:
        old_p = len(old.harmless)
        old_k = len(old.places) - old_p - 1
        features, targets = origins or (np.arange(old_p), np.arange(old_k))
        by_target = (np.where(targets < 0, -1, old_p + 1 + part * old_k + targets) for part in range(PARTS))
        columns = np.concatenate([features, [old_p], *by_target])
        new.sizes[:keys, :, columns >= 0], new.newest[:keys] = old.sizes[:, :, columns[columns >= 0]], old.newest
    return new


def start_from_summaries(scales: Scales, store: Store, keys: Integers, journal: Journal) -> None:
    """Give sizes to those of these keys that learned their rows without `robust`, or they would trust the next."""
    keys = keys[scales.sizes[keys, COUNT, store.p] == 0]
    keep_scales(scales, keys, journal)
    for targets, records in store.own_totals(keys, ALL_FOLDS) if len(keys) else ():
        columns = np.append(np.arange(store.p + 1), store.p + 1 + np.array(targets))
        exponents, rows = records.field("exponents")[:, : len(columns)], records.field("decay_sum")
        counts = rows[:, None] * (exponents > 0)
        scales.sizes[keys[:, None], COUNT, columns] = scales.sizes[keys[:, None], JUDGED, columns] = counts
        scales.sizes[keys[:, None], TOTAL, columns] = counts * exponents
        scales.sizes[keys, COUNT, store.p] = rows


def scales_of(scales: Scales, keys: Integers) -> Scales:
    """A copy of some keys'."""
    return scales._replace(sizes=scales.sizes[keys], newest=scales.newest[keys], is_spoiled=scales.is_spoiled[keys])


def keep_scales(scales: Scales, keys: Integers, journal: Journal) -> None:
    """Get ready to change those of some keys, which may repeat."""
    if len(scales.newest):
        for array in (scales.sizes, scales.newest, scales.is_spoiled):
            journal.keep_rows(array, keys)


def absorb_scales(scales: Scales, keys: Integers, others: Scales, journal: Journal) -> None:
    keep_scales(scales, keys, journal)
    add_scales(scales, keys, others)


def clear_scales(scales: Scales, keys: Integers, journal: Journal) -> None:
    keep_scales(scales, keys, journal)
    if len(scales.newest):
        scales.sizes[keys], scales.newest[keys] = 0, -np.inf


def move_scales_back(scales: Scales, keys: Integers, time: float, journal: Journal) -> None:
    """Or they would not decay until the wrong time came round."""
    keep_scales(scales, keys, journal)
    if len(scales.newest):
        scales.newest[keys] = np.minimum(scales.newest[keys], time)
