"""Grouping rows by key, finding when each label is due, and counting rows that were not learned as in an update."""

import numpy as np

from streamridge.kernels.admitting.ledger import Books, count_in_order
from streamridge.kernels.codegen.compiler import kernel
from streamridge.kernels.codegen.simd import load_integer, load_scalar, store
from streamridge.kernels.columns import Floats, Integers

LABELLED, UNLABELLED, RELEASED, REFUSED = range(4)
"""The kinds of row. One that is RELEASED has been learned, and is kept only because a window may still hold it."""

IN_ORDER = -1


@kernel
def group_rows(keys: Integers, kinds: np.ndarray, ends: Integers, order: Integers) -> None:
    """Sort the rows that are not REFUSED by key, stably. `ends` starts as zeros, and gets where each key's end."""
    for row in range(len(keys)):
        if kinds[row] != REFUSED:
            ends[keys[row]] += 1
    start = 0
    for key in range(len(ends)):
        start, ends[key] = start + ends[key], start
    for row in range(len(keys)):
        if kinds[row] != REFUSED:
            place = load_integer(ends, keys[row])
            store(row, order, place)
            store(place + 1, ends, keys[row])


@kernel
def wait_until_due(times: Floats, bounds: Integers, seconds: float, last_blind: Integers) -> int:
    """Move each label's `last_blind` place on past the rows that share its time, or come less than `seconds` after.

    It becomes `len(times)` if no row of its group is late enough. Returns a place that goes back in time, or IN_ORDER.
    """
    for group in range(len(bounds) - 1):
        due, stop, latest = bounds[group], bounds[group + 1], -np.inf
        for place in range(due, stop):
            time = load_scalar(times, place)
            if time < latest:
                return place
            latest = time
            while due < stop and (load_scalar(times, due) <= time or load_scalar(times, due) < time + seconds):
                due += 1
            if due == stop or load_integer(last_blind, place) >= stop - 1:
                store(len(times), last_blind, place)
            elif load_integer(last_blind, place) < due:
                store(due - 1, last_blind, place)
    return IN_ORDER


@kernel
def count_runs(books: Books, keys: Integers, rows: Integers, times: Floats) -> None:
    """Enter a run of so many rows for each key, which may be none. The `times` are those of their ends, if any."""
    timeline = books.timeline[0]
    for run in range(len(keys)):
        account = books.accounts[keys[run]]
        account.version += 1
        if timeline.timed:
            count_in_order(timeline, account, rows[run], times[run])
        elif rows[run] > 0:
            count_in_order(timeline, account, rows[run], account.rows + rows[run] - 1.0)
