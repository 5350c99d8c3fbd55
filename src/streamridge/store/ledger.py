"""The ledger: each key's count of rows and its clock. `kernels.ledger` has the rules."""

import math
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from time import time as wall_clock
from typing import Any

import numpy as np

from streamridge.inputs.batch import Rows
from streamridge.kernels.admitting import ledger as kernels
from streamridge.kernels.admitting.ledger import ACCOUNT, TIMELINE, Books, RowFacts
from streamridge.kernels.columns import Integers, address_of
from streamridge.memory import Decay, Window, span_length
from streamridge.store.journal import Journal

_EVERYTHING = slice(None)
_EPOCH = datetime.fromtimestamp(0, UTC)


def as_datetime(seconds: float) -> datetime:
    return _EPOCH + timedelta(seconds=seconds)


def facts_of(rows: Rows) -> RowFacts:
    """The caller keeps the rows alive."""
    return RowFacts(rows.count, *map(address_of, (rows.chosen, rows.keys, rows.times, rows.folds)))


def _new_accounts(count: int) -> np.ndarray:
    accounts = np.zeros(count, ACCOUNT)
    accounts["clock"] = -np.inf
    return accounts


class Ledger:
    def __init__(self, memory: Decay | Window | None, folds: int, keys: int) -> None:
        self.forgets, self.timed, self.folds = memory is not None, memory is not None and memory.timed, folds
        self.rate = size = self.step = 0.0
        self.panes, self.horizon = 1, math.inf
        if isinstance(memory, Decay):
            half_life = span_length("half_life", memory.half_life)
            self.rate, self.horizon = 1 / half_life, 10 * half_life
        elif isinstance(memory, Window):
            size, self.step = span_length("size", memory.size), span_length("step", memory.step)
            exact_size: Any = memory.size  # rows and timedeltas divide exactly, and their lengths in seconds may not
            self.panes, self.horizon = int(-(-exact_size // memory.step)), size
        timeline = np.zeros(1, TIMELINE)
        for name in ("timed", "forgets", "rate", "step", "horizon", "panes", "folds"):
            timeline[name] = getattr(self, name)
        timeline["size"], timeline["clock"] = size, -np.inf
        self.books = Books(timeline, _new_accounts(keys))

    @property
    def accounts(self) -> np.ndarray:
        """One for each key that there is room for."""
        return self.books.accounts

    @property
    def slots_per_key(self) -> int:
        return self.panes * self.folds

    @property
    def n_rows(self) -> int:
        return int(self.books.timeline["rows"][0])

    @property
    def clock(self) -> float:
        """The newest time of any key, or that which the clock was moved to if there are none."""
        newest = float(self.accounts["clock"].max()) if self.timed else -math.inf
        return newest if newest > -math.inf else self._guarding_clock

    @property
    def _guarding_clock(self) -> float:
        """What times are judged against. It may be a past time of a key since dropped, which makes no difference."""
        return float(self.books.timeline["clock"][0])

    def version(self, key: int) -> int:
        return int(self.accounts["version"][key])

    def recent_expiries(self, key: int) -> int:
        """The key's expired rows that came after some row that still matters."""
        return kernels.count_recent_expiries(self.books, key) if self.accounts["expired"][key] else 0

    def slots_of(self, keys: Integers) -> Integers:
        return (keys[:, None] * self.slots_per_key + np.arange(self.slots_per_key)).ravel()

    def is_far_ahead(self, time: float, of: float) -> bool:
        """Whether this time is more than a horizon beyond both another and the wall clock."""
        return of > -math.inf and time > of + self.horizon and self.is_in_future(time)

    def is_in_future(self, time: float) -> bool:
        return time > wall_clock() + self.horizon

    def unbelieved(self, rows: Rows) -> Integers:
        """The rows whose times are too far ahead."""
        if not self.is_far_ahead(rows.time_span.highest, of=max(self._guarding_clock, -kernels.LATEST_TIME)):
            return np.empty(0, np.int64)
        found = np.empty(rows.count, np.int64)
        return found[: kernels.find_unbelieved(self.books, facts_of(rows), wall_clock(), found)]

    def grow(self, capacity: int, journal: Journal) -> None:
        accounts = _new_accounts(capacity)
        accounts[: len(self.accounts)] = self.accounts
        journal.set(self, books=self.books._replace(accounts=accounts))

    def count(self, rows: Rows, by_row: bool, journal: Journal) -> tuple[Rows, int]:
        """Enter rows in their keys' accounts. Returns them with their positions and folds, and how many had expired.

        Rows of one key and fold that come in order need no work by row, and get none unless it is asked for.
        """
        self._open(_EVERYTHING if rows.keys is None else rows.picked(rows.keys), journal)
        in_order = rows.times is None or rows.time_span.rising
        if by_row or rows.keys is not None or self.folds > 1 or not in_order:
            positions, folds = np.empty(rows.length), np.empty(rows.length, np.int64)
            expired = kernels.count_rows(self.books, facts_of(rows), positions, folds)
            return replace(rows, times=positions, folds=folds), expired

        account, timeline, late, expired = self.accounts[0], self.books.timeline[0], 0, 0
        rows.first_number = account["rows"].item()
        if rows.times is not None and rows.time_span.lowest < account["clock"]:
            late = int(np.searchsorted(rows.picked(rows.times), account["clock"]))
            unused = np.empty(rows.length), np.empty(rows.length, np.int64)
            expired = kernels.count_rows(self.books, facts_of(rows)._replace(count=late), *unused)
        newest = rows.first_number + rows.count - 1 if rows.times is None else rows.time_span.highest
        account["rows"], account["clock"] = rows.first_number + rows.count, max(account["clock"], newest)
        timeline["rows"], timeline["clock"] = account["rows"], account["clock"] if self.timed else -np.inf
        return rows, expired

    def move_clocks(self, keys: Integers, time: float, back: bool, journal: Journal) -> None:
        """Move the stream's clock and these keys' to a time, where that is forward, or else where it is `back`."""
        self._open(keys, journal)
        move, accounts = np.minimum if back else np.maximum, self.accounts
        if back:
            accounts["expired"][keys[accounts["clock"][keys] > time]] = 0
        accounts["clock"][keys] = move(accounts["clock"][keys], time)
        self.books.timeline["clock"] = move(self._guarding_clock, time)

    def absorb(self, keys: Integers, theirs: np.ndarray, clock: float, journal: Journal) -> None:
        """Add other accounts to these keys', and take their stream's clock if it is later."""
        self._open(keys, journal)
        ours, timeline = self.accounts[keys], self.books.timeline
        theirs, clocks = theirs.copy(), np.maximum(ours["clock"], theirs["clock"])
        for side in (ours, theirs) if self.timed else ():  # the later clock may expire all the other side's rows
            behind = side["clock"] < clocks - self.horizon
            side["expired"][behind], side["expired_since"][behind] = side["rows"][behind], clocks[behind]
        ours["rows"], ours["clock"] = ours["rows"] + theirs["rows"], clocks
        ours["expired_since"] = self._join_expiries(ours, theirs)
        self.accounts[keys] = ours
        timeline["rows"] += theirs["rows"].sum()
        timeline["clock"] = max(self._guarding_clock, clock)

    def _join_expiries(self, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        """Add up those counts of expired rows that are recent by our clock. Returns since when they run."""
        counts = np.array([ours["expired"], theirs["expired"]])
        starts = np.array([ours["expired_since"], theirs["expired_since"]])
        recent = (counts > 0) & (starts >= ours["clock"] - self.horizon)
        ours["expired"] = (counts * recent).sum(axis=0)
        return np.where(recent.any(axis=0), np.where(recent, starts, -np.inf).max(axis=0), 0.0)

    def touch(self, keys: Integers, journal: Journal) -> None:
        """Make whatever was derived from these keys stale."""
        self._open(keys, journal)

    def close(self, keys: Integers, journal: Journal) -> None:
        """Empty these keys' accounts. Their versions go on, as their numbers will be used again."""
        self._open(keys, journal)
        closed, timeline = self.accounts[keys], self.books.timeline
        blank = _new_accounts(len(keys))
        blank["version"] = closed["version"]
        self.accounts[keys] = blank
        timeline["rows"] -= closed["rows"].sum()
        if self.timed and closed["clock"].max(initial=-np.inf) >= self._guarding_clock > wall_clock():
            timeline["clock"] = self.accounts["clock"].max()

    def _open(self, keys: Integers | slice, journal: Journal) -> None:
        """Get ready to change some accounts."""
        if isinstance(keys, np.ndarray) and len(keys) > len(self.accounts):  # cheaper than a copy for each row
            journal.keep(self.accounts, _EVERYTHING)
        else:
            journal.keep(self.accounts, keys)
            self.accounts["version"][keys] += 1
        journal.keep(self.books.timeline, _EVERYTHING)
