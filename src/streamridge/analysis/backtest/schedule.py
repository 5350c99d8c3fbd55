"""When each label becomes known: the order in which rows are predicted and learned."""

from datetime import timedelta
from functools import lru_cache
from numbers import Integral
from typing import NamedTuple

import numpy as np

from streamridge.analysis.backtest.examples import Examples
from streamridge.analysis.backtest.kernels.ordering import (
    IN_ORDER,
    LABELLED,
    REFUSED,
    Places,
    group_rows,
    release_by_key,
)
from streamridge.errors import InputError
from streamridge.inputs.vectors import shown
from streamridge.kernels.columns import Floats, Integers, address_of

_HALF_A_TICK = 5e-7  # datetimes are whole microseconds, which seconds in float64 only come near
_MOST_ROWS = 1 << 48


class Delay(NamedTuple):
    rows: int
    seconds: float
    needs_time: bool

    @classmethod
    def of(cls, given: object) -> "Delay":
        if isinstance(given, timedelta) and given >= timedelta(0):
            return cls(0, given.total_seconds(), True)
        if isinstance(given, Integral) and not isinstance(given, bool | np.timedelta64) and int(given) >= 0:
            return cls(min(int(given), _MOST_ROWS), 0.0, False)
        raise InputError(f"delay is {shown(given)}; expected a number of rows or a datetime.timedelta, not negative")

    def due(self, times: Floats) -> Floats:
        """The earliest time of a row that may see each label. It is always later than the label's own."""
        return np.maximum(np.nextafter(times, np.inf), times + (self.seconds - _HALF_A_TICK))


class Schedule(NamedTuple):
    """Rows fall into groups that do not depend on each other: one for each key, or just one if keys borrow."""

    keys: Integers
    """The numbers of the keys that have rows here, in the order of their groups."""
    predicted: Integers
    """Row numbers, group after group, as are those `learned`."""
    known: Integers
    """For each row predicted, how far `learned` has got by then."""
    learned: Integers
    predicted_bounds: Integers
    learned_bounds: Integers
    first_new: Integers
    """Each group's first place in `learned` whose row had not been released before."""
    kept: Integers
    """The rows that later ones will need."""


class OutOfOrder(Exception):
    """The row in its argument goes back in time."""


def schedule(examples: Examples, first_row: int, delay: Delay, reach: int, borrows: bool) -> Schedule:
    """Rows before `first_row` were kept from earlier. Each key keeps `reach` learned rows, marked RELEASED."""
    order, keys, bounds = _grouped(examples)
    if borrows:
        return _release_in_common(examples, first_row, delay, order, keys, bounds)
    is_prompt = first_row == delay.rows == reach == 0 and examples.times is None
    if is_prompt and (examples.kinds == LABELLED).all():
        return Schedule(keys, order, _counting(len(order)), order, bounds, bounds, bounds[:-1], order[:0])
    by_row, by_group = np.empty((4, len(order)), np.int64), np.zeros((4, len(keys) + 1), np.int64)
    places, times = Places(*by_row, *by_group), examples.times
    due = np.empty(0) if times is None else delay.due(times)
    late = release_by_key(order, bounds, examples.kinds, first_row, address_of(times), due, delay.rows, reach, places)
    if late != IN_ORDER:
        raise OutOfOrder(late)
    return Schedule(
        keys,
        places.predicted[: places.predicted_bounds[-1]],
        places.known[: places.predicted_bounds[-1]],
        places.learned[: places.learned_bounds[-1]],
        places.predicted_bounds,
        places.learned_bounds,
        places.first_new[:-1],
        places.kept[: places.kept_bounds[-1]],
    )


@lru_cache(maxsize=1)
def _counting(length: int) -> Integers:
    """Most pieces have one length. It must not be changed."""
    return np.arange(length)


def _grouped(examples: Examples) -> tuple[Integers, Integers, Integers]:
    """The valid rows in order of their keys, each distinct key, and their bounds."""
    if examples.keys is None:
        is_valid = examples.kinds != REFUSED
        order = _counting(examples.length) if is_valid.all() else np.flatnonzero(is_valid)
        return order, np.zeros(1, np.int64), np.array([0, len(order)])
    ends, order = np.zeros(examples.keys.max() + 2, np.int64), np.empty(examples.length, np.int64)
    group_rows(examples.keys, examples.kinds, ends, order)
    keys = np.flatnonzero(np.diff(ends, prepend=0))
    return order[: ends[-1]], keys, np.append(0, ends[keys])


def _release_in_common(
    examples: Examples, first_row: int, delay: Delay, order: Integers, keys: Integers, bounds: Integers
) -> Schedule:
    """For keys that borrow, since one key's label then matters to the next row of any."""
    rows, never = np.sort(order), examples.length + 1
    first_to_see = np.full(examples.length, never)
    later = np.arange(len(order)) + delay.rows
    has_later = later < np.repeat(bounds[1:], np.diff(bounds))
    first_to_see[order[has_later]] = order[later[has_later]] + 1
    if examples.times is not None:
        times = examples.times[rows]
        if len(back := np.flatnonzero(np.diff(times) < 0)):
            raise OutOfOrder(rows[back[0] + 1])
        first_in_time = np.append(rows, never)[np.searchsorted(times, delay.due(times))]
        first_to_see[rows] = np.maximum(first_to_see[rows], first_in_time)

    is_waiting = first_to_see[rows] == never
    learned = rows[~is_waiting & (examples.kinds[rows] == LABELLED)]
    learned, predicted = learned[np.argsort(first_to_see[learned], kind="stable")], rows[rows >= first_row]
    known = np.searchsorted(first_to_see[learned], predicted, "right")
    one_group = np.array([0, len(predicted)]), np.array([0, len(learned)]), np.zeros(1, np.int64)
    return Schedule(keys, predicted, known, learned, *one_group, rows[is_waiting])
