"""Each key's count of rows and its clock, and the rules of time: which rows are believed, and where they belong.

A row's position is its time in seconds if the memory is timed, and otherwise its number among its key's rows.
A window is cut into panes of one step each, and a store has a slot for each key, pane and fold:

    slot = (key * panes + pane % panes) * folds + fold
"""

from typing import Any, NamedTuple

import numpy as np

from streamridge.kernels.codegen.compiler import brief_kernel, helper, kernel
from streamridge.kernels.codegen.simd import larger, load_integer, load_scalar, rounded_down, smaller
from streamridge.kernels.columns import Integers
from streamridge.kernels.reading.pack import row_at

EXPIRED = -1
"""The slot of a row that is out of the window."""

POOL = 0
"""Where keys borrow, the number of the key that learns every row."""

SPARE_ROWS, ROWS_PER_FEATURE = 10, 2
"""A fit is wild until it has this many rows, and this many more for each feature that varies."""

MANY_EXPIRED = 100
"""This many expired rows, beside a fit that is wild, mean that a wrong time has stopped the clock."""

LARGEST_WEIGHT = 1e40
LATEST_TIME = 1e10
"""In the year 2286. Any recent time in milliseconds is far beyond it."""

TIMELINE = np.dtype(
    [
        ("timed", np.int64),
        ("forgets", np.int64),
        ("rate", np.float64),  # half-lives per unit of position, or 0
        ("size", np.float64),
        ("step", np.float64),  # 0 without a window
        ("horizon", np.float64),  # the window, or ten half-lives
        ("panes", np.int64),
        ("folds", np.int64),
        ("clock", np.float64),  # the newest time of any key
        ("advanced_to", np.float64),  # by `advance_clock`: no key's clock is earlier, not even a new key's
        ("rows", np.int64),  # of all the keys
        ("refused", np.int64),
        ("folds_given", np.int64),  # whether any row came with a label for its fold
        ("skew", np.float64),  # how far a time may be ahead
        ("skips_invalid", np.int64),
        ("lends", np.int64),  # whether the POOL learns every row
    ]
)
ACCOUNT = np.dtype(
    [
        ("rows", np.int64),
        ("clock", np.float64),  # the newest position
        ("version", np.int64),  # rises with every change, so that whatever is derived can tell that it is stale
        ("expired", np.int64),  # rows that came too old to matter, since the clock stood at `expired_since`
        ("expired_since", np.float64),
    ]
)
Timeline = Any
Account = Any
"""One entry of an array of that dtype."""


class Books(NamedTuple):
    """A ledger's arrays."""

    timeline: np.ndarray
    """One TIMELINE."""
    accounts: np.ndarray
    """An ACCOUNT for each key."""


class RowFacts(NamedTuple):
    """`count` rows, by the addresses of contiguous vectors. An address is 0 where there is no such vector."""

    count: int  # type: ignore[assignment]
    order: int
    keys: int
    positions: int
    folds: int


@helper
def pane_of(timeline: Timeline, position: float) -> int:
    """Times are counted in whole microseconds, so that rounding puts none on the wrong side of a step's start."""
    if timeline.step == 0:
        return 0
    ticks = 1e6 if timeline.timed else 1.0
    return int(np.int64(rounded_down(position * ticks + 0.5)) // np.int64(rounded_down(timeline.step * ticks + 0.5)))


@helper
def first_pane(timeline: Timeline, clock: float) -> int:
    """The oldest pane still in a window whose newest row is at `clock`."""
    newest = pane_of(timeline, clock)
    return int(smaller(larger(pane_of(timeline, clock - timeline.size) + 1, newest - timeline.panes + 1), newest))


@helper
def is_too_old(timeline: Timeline, position: float, clock: float) -> bool:
    if timeline.step != 0:
        return pane_of(timeline, position) < first_pane(timeline, clock)
    return bool(position < clock - timeline.horizon)


@helper
def is_believed(timeline: Timeline, time: float, clock: float, wall_clock: float) -> bool:
    """The one rule for times. A stream's first row has no clock to be ahead of."""
    return bool(clock == -np.inf or time <= larger(clock, wall_clock) + timeline.skew)


@helper
def count_in_order(timeline: Timeline, account: Account, n: int, newest: float) -> None:
    """Enter n rows in their key's account, given the newest of their positions."""
    account.rows += n
    account.version += n
    timeline.rows += n
    account.clock = larger(account.clock, newest)
    if timeline.timed:
        account.clock, timeline.clock = larger(account.clock, timeline.advanced_to), larger(timeline.clock, newest)


@helper
def _has_recent_expiries(timeline: Timeline, account: Account, clock: float) -> bool:
    """Whether its expired rows came after some row that still matters at this clock."""
    return bool(account.expired > 0 and not is_too_old(timeline, account.expired_since, clock))


@helper
def count_row(timeline: Timeline, account: Account, time: float) -> tuple[float, bool]:
    """Enter a row in its key's account. Returns its position, and whether it was already too old to matter."""
    position = time if timeline.timed else np.float64(account.rows)
    count_in_order(timeline, account, 1, position)
    is_expired = position < account.clock and is_too_old(timeline, position, account.clock)
    if is_expired:
        if not _has_recent_expiries(timeline, account, account.clock):
            account.expired, account.expired_since = 0, account.clock
        account.expired += 1
    return position, is_expired


@helper
def has_one_slot(books: Books) -> bool:
    return bool(len(books.accounts) == 1 and books.timeline[0].folds == 1 and books.timeline[0].step == 0)


@helper
def fold_of(timeline: Timeline, label: int) -> int:
    return int(label % timeline.folds) if timeline.folds > 1 else 0  # a division takes longer than counting a row


@helper
def slot_of(timeline: Timeline, key: int, clock: float, position: float, fold: int) -> int:
    if timeline.step == 0:
        return int(key * timeline.folds + fold)
    pane = pane_of(timeline, position)
    if pane < first_pane(timeline, clock):
        return EXPIRED
    return int((key * timeline.panes + pane % timeline.panes) * timeline.folds + fold)


@helper
def _integer_or(default: int, vector: int, row: int) -> int:
    return int(load_integer(vector + 8 * row)) if vector != 0 else default


@kernel
def find_slots(books: Books, rows: RowFacts, slots: Integers) -> None:
    """The slot of each row that has been counted, as the clocks stand now."""
    for place in range(rows.count):
        row = row_at(rows.order, place)
        key, position = _integer_or(0, rows.keys, row), load_scalar(rows.positions + 8 * row)
        fold = _integer_or(0, rows.folds, row)
        slots[place] = slot_of(books.timeline[0], key, books.accounts[key].clock, position, fold)


@brief_kernel
def find_runs(books: Books, rows: RowFacts, first_position: float, bounds: Integers, slots: Integers) -> int:
    """Like `find_slots` for rows of one key and fold that come in order, by bisection. Returns how many runs they make.

    Rows without positions are numbered from `first_position`.
    """
    timeline, clock = books.timeline[0], books.accounts[0].clock
    count, bounds[0] = 0, 0
    while bounds[count] < rows.count:
        place, inside, outside = bounds[count], -1, rows.count
        while True:
            position = first_position + place
            if rows.positions != 0:
                position = load_scalar(rows.positions + 8 * row_at(rows.order, place))
            slot = slot_of(timeline, 0, clock, position, 0)
            if inside < 0:
                slots[count] = slot
            inside, outside = (place, outside) if slot == slots[count] else (inside, place)
            if inside + 1 == outside:
                break
            place = (inside + outside) // 2
        count += 1
        bounds[count] = outside
    return count


@brief_kernel
def believes(books: Books, time: float, clock: float, wall_clock: float) -> bool:
    return is_believed(books.timeline[0], time, clock, wall_clock)


@brief_kernel
def count_recent_expiries(books: Books, key: int) -> int:
    account = books.accounts[key]
    return int(account.expired) if _has_recent_expiries(books.timeline[0], account, account.clock) else 0


@helper
def _catch_up(timeline: Timeline, account: Account, clock: float) -> None:
    """Move an account's clock forward for a merge, which may expire all its rows."""
    if timeline.timed and account.rows > 0 and is_too_old(timeline, account.clock, clock):
        account.expired, account.expired_since = account.rows, clock
    elif not _has_recent_expiries(timeline, account, clock):
        account.expired, account.expired_since = 0, 0.0
    account.clock = clock


@brief_kernel
def add_accounts(books: Books, keys: Integers, others: np.ndarray) -> None:
    """Add other accounts, which are used up, to these keys'."""
    timeline = books.timeline[0]
    for place in range(len(keys)):
        ours, theirs = books.accounts[keys[place]], others[place]
        clock = larger(ours.clock, theirs.clock)
        _catch_up(timeline, ours, clock)
        _catch_up(timeline, theirs, clock)
        if theirs.expired > 0 and (ours.expired == 0 or theirs.expired_since > ours.expired_since):
            ours.expired_since = theirs.expired_since
        ours.rows += theirs.rows
        ours.expired += theirs.expired
        timeline.rows += theirs.rows
