"""Grouping rows by key, and finding which labels are known at each row."""

from typing import NamedTuple

import numpy as np

from streamridge.kernels.codegen.compiler import kernel
from streamridge.kernels.codegen.simd import larger, load_integer, load_scalar, store
from streamridge.kernels.columns import Floats, Integers

LABELLED, UNLABELLED, RELEASED, REFUSED = range(4)
"""The kinds of row. One that is RELEASED has been learned, and is kept only because a window may still hold it."""

IN_ORDER = -1


class Places(NamedTuple):
    """What `release_by_key` fills in. See `Schedule`."""

    predicted: Integers
    known: Integers
    learned: Integers
    kept: Integers
    predicted_bounds: Integers
    learned_bounds: Integers
    kept_bounds: Integers
    first_new: Integers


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
def release_by_key(
    order: Integers,
    bounds: Integers,
    kinds: np.ndarray,
    first_row: int,
    times: int,
    due: Floats,
    delay: int,
    reach: int,
    places: Places,
) -> int:
    """For keys that do not depend on each other. Returns a row that goes back in time, or IN_ORDER.

    A label is known once `delay` more rows of its key have been predicted and, if there are `times`, it is `due`.
    Rows before `first_row` were predicted earlier. Each key keeps its waiting rows, and `reach` learned ones.
    """
    predicted = learned = kept = 0
    for group in range(len(bounds) - 1):
        waiting, stop, latest = bounds[group], bounds[group + 1], -np.inf
        while waiting < stop and kinds[order[waiting]] == RELEASED:
            places.learned[learned] = order[waiting]
            learned, waiting = learned + 1, waiting + 1
        places.first_new[group] = learned

        for place in range(waiting, stop + (times == 0)):  # without times, a label need not wait for another row
            row = load_integer(order, place) if place < stop else -1
            if times != 0:
                if load_scalar(times + 8 * row) < latest:
                    return int(row)
                latest = load_scalar(times + 8 * row)
            while waiting < place - delay and (times == 0 or due[order[waiting]] <= latest):
                released = load_integer(order, waiting)
                store(released, places.learned, learned)
                learned, waiting = learned + (kinds[released] == LABELLED), waiting + 1
            if row >= first_row:
                store(row, places.predicted, predicted)
                store(learned, places.known, predicted)
                predicted += 1

        for place in range(larger(places.learned_bounds[group], learned - reach), learned):
            places.kept[kept], kinds[places.learned[place]] = places.learned[place], RELEASED
            kept += 1
        for place in range(waiting, stop):
            places.kept[kept] = order[place]
            kept += 1
        places.predicted_bounds[group + 1], places.learned_bounds[group + 1] = predicted, learned
        places.kept_bounds[group + 1] = kept
    return IN_ORDER
