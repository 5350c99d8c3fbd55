"""When each label becomes known: the order in which rows are predicted and learned."""

from datetime import timedelta
from numbers import Integral
from typing import NamedTuple

import numpy as np

from streamridge.analysis.backtest.examples import Examples
from streamridge.analysis.backtest.kernels.ordering import (
    IN_ORDER,
    REFUSED,
    RELEASED,
    UNLABELLED,
    group_rows,
    wait_until_due,
)
from streamridge.errors import InputError, Refusal
from streamridge.inputs.vectors import shown
from streamridge.kernels.columns import Integers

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


class Schedule(NamedTuple):
    """Rows fall into groups that do not depend on each other: one for each key, or just one if keys borrow."""

    keys: Integers
    """The numbers of the keys that have rows here, in the order of their groups."""
    predicted: Integers
    """Row numbers, group after group."""
    released: Integers
    """The same, in the order in which their labels become known."""
    known: Integers
    """For each row predicted, how far `released` has got by then."""
    predicted_bounds: Integers
    released_bounds: Integers
    waiting: Integers
    """The rows that are left to a later schedule to release."""

    def releasing(self, is_wanted: np.ndarray) -> "Schedule":
        """The schedule of a memory that passes over some rows."""
        return self if is_wanted.all() else self._with_released(is_wanted[self.released])

    def _with_released(self, stays: np.ndarray) -> "Schedule":
        before = np.append(0, np.cumsum(stays))
        return self._replace(
            released=self.released[stays], known=before[self.known], released_bounds=before[self.released_bounds]
        )

    def _with_predicted(self, stays: np.ndarray) -> "Schedule":
        bounds = np.append(0, np.cumsum(stays))[self.predicted_bounds]
        return self._replace(predicted=self.predicted[stays], known=self.known[stays], predicted_bounds=bounds)

    def split(self, predicted_cuts: Integers, released_cuts: Integers) -> tuple["Schedule", "Schedule"]:
        """What comes before some places, one of each kind for each group, and what is left."""
        predicted = _are_before(predicted_cuts, self.predicted_bounds)
        released = _are_before(released_cuts, self.released_bounds)
        return (
            self._with_predicted(predicted)._with_released(released),
            self._with_predicted(~predicted)._with_released(~released),
        )

    def last_released(self, count: int) -> Integers:
        """Up to this many rows of each group."""
        stops = self.released_bounds[1:]
        counts = np.minimum(count, np.diff(self.released_bounds))
        places: Integers = np.arange(counts.sum()) + np.repeat(stops - np.cumsum(counts), counts)
        return self.released[places]


def _are_before(cuts: Integers, bounds: Integers) -> np.ndarray:
    return np.asarray(np.arange(bounds[-1]) < np.repeat(cuts, np.diff(bounds)))


def schedule(examples: Examples, first_row: int, start: int, delay: Delay, borrows: bool) -> Schedule:
    """Rows before `first_row` were kept from earlier, and have been predicted. That one is row `start` of its run."""
    by_key, keys, key_bounds = _grouped(examples)
    n = len(by_key)
    order, bounds = (np.sort(by_key), np.array([0, n])) if borrows else (by_key, key_bounds)
    new = np.flatnonzero(order >= first_row) if first_row else np.arange(n)
    predicted, predicted_bounds = order[new] if first_row else order, np.searchsorted(new, bounds)
    if delay.rows == 0 and examples.times is None:  # no label has to wait
        return Schedule(keys, predicted, order, new, predicted_bounds, bounds, order[:0])

    # For each place in `order`, the last place that is predicted without its label; or n while there may be more.
    last_blind = np.arange(delay.rows, delay.rows + n)
    if delay.rows:
        last_blind[last_blind >= np.repeat(key_bounds[1:], np.diff(key_bounds))] = n
    if delay.rows and borrows:  # those were places in `by_key`
        in_order = np.searchsorted(order, by_key)
        last_blind[in_order] = np.append(in_order, n)[last_blind]
    if examples.times is not None:
        late = wait_until_due(examples.times[order], bounds, delay.seconds - _HALF_A_TICK, last_blind)
        if late != IN_ORDER:
            among = "" if borrows or examples.keys is None else " of its key"
            refusal = Refusal(
                int(start + order[late] - first_row),
                f"its time is before that of an earlier row{among}, whose label it must not see; "
                "expected rows in order of time, so sort them by it",
            )
            raise InputError(f"row {refusal.row}: {refusal.reason}", [refusal])
    was_released = np.flatnonzero(examples.kinds[order] == RELEASED)
    last_blind[was_released] = was_released

    known = np.append(0, np.cumsum(np.bincount(last_blind, minlength=n + 1)))
    by_release = order[np.argsort(last_blind, kind="stable")]
    released, waiting = np.split(by_release, [known[n]])
    return Schedule(keys, predicted, released, known[new], predicted_bounds, known[bounds], waiting)


def _grouped(examples: Examples) -> tuple[Integers, Integers, Integers]:
    """The valid rows in order of their keys, each distinct key, and their bounds."""
    if examples.keys is None:
        order = np.flatnonzero(examples.kinds != REFUSED)
        return order, np.zeros(1, np.int64), np.array([0, len(order)])
    ends, order = np.zeros(examples.keys.max() + 2, np.int64), np.empty(examples.length, np.int64)
    group_rows(examples.keys, examples.kinds, ends, order)
    keys = np.flatnonzero(np.diff(ends, prepend=0))
    return order[: ends[-1]], keys, np.append(0, ends[keys])


def rows_to_keep(examples: Examples, plan: Schedule, reach: int) -> Examples:
    """Those that are waiting, and before them each key's last `reach` labelled rows, marked as RELEASED."""
    recent = plan.releasing(examples.kinds != UNLABELLED).last_released(reach) if reach else plan.waiting[:0]
    kept = examples.taken(np.concatenate([recent, plan.waiting]))
    kept.kinds[: len(recent)] = RELEASED
    return kept
