"""The ledger: each key's count of rows and its clock. `kernels.admitting.ledger` has the rules."""

import math
import time
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from streamridge.inputs.batch import Rows
from streamridge.kernels.admitting import ledger as kernels
from streamridge.kernels.admitting.ledger import ACCOUNT, TIMELINE, Books, RowFacts
from streamridge.kernels.columns import Integers, address_of
from streamridge.memory import Decay, Window, span_length
from streamridge.store.journal import Journal

wall_clock = time.time

_EVERYTHING = slice(None)
_DAY = 86_400.0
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
        timeline["size"], timeline["clock"], timeline["advanced_to"] = size, -np.inf, -np.inf
        self.books = Books(timeline, _new_accounts(keys))

    def set_rules(self, max_skew: timedelta | None, skips_invalid: bool, lends: bool, journal: Journal) -> None:
        timeline = self.books.timeline
        journal.keep(timeline, _EVERYTHING)
        timeline["skew"] = min(self.horizon, _DAY) if max_skew is None else max_skew.total_seconds()
        timeline["skips_invalid"], timeline["lends"] = skips_invalid, lends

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
    def n_refused(self) -> int:
        return int(self.books.timeline["refused"][0])

    @property
    def folds_given(self) -> bool:
        return bool(self.books.timeline["folds_given"][0])

    @property
    def advanced_to(self) -> float:
        return float(self.books.timeline["advanced_to"][0])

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

    def would_age(self, earlier: float, later: float) -> bool:
        """Whether a stream at a clock that is not itself in the future would refuse a row at a later time."""
        if not self.timed:
            return False
        now = wall_clock()
        return kernels.believes(self.books, earlier, now, now) and not kernels.believes(self.books, later, earlier, now)

    def grow(self, capacity: int, journal: Journal) -> None:
        accounts = _new_accounts(capacity)
        accounts[: len(self.accounts)] = self.accounts
        journal.set(self, books=self.books._replace(accounts=accounts))

    def advance(self, keys: Integers, time: float, journal: Journal) -> None:
        """Move the stream's clock and these keys' forward to a time. Keys that come later start from it too."""
        self.touch(keys, journal)
        self.accounts["clock"][keys] = np.maximum(self.accounts["clock"][keys], time)
        for name in ("clock", "advanced_to"):
            self.books.timeline[name] = np.maximum(self.books.timeline[name], time)

    def move_back(self, keys: Integers, time: float, given_up: Integers, journal: Journal) -> None:
        """Move the stream's clock back to a time, with those of these keys, which each give up some rows."""
        self.touch(keys, journal)
        self.accounts["clock"][keys], self.accounts["expired"][keys] = time, 0
        self.accounts["rows"][keys] -= given_up
        self.books.timeline["rows"] -= given_up.sum()
        for name in ("clock", "advanced_to"):
            self.books.timeline[name] = np.minimum(self.books.timeline[name], time)

    def absorb(self, keys: Integers, theirs: np.ndarray, clock: float, journal: Journal) -> None:
        """Add other accounts to these keys', and take their stream's clock if it is later."""
        self.touch(keys, journal)
        kernels.add_accounts(self.books, keys, theirs.copy())
        self.books.timeline["clock"] = max(self._guarding_clock, clock)

    def add_history(self, refused: int, folds_given: bool, journal: Journal) -> None:
        """Take on what else another ledger knows of its rows."""
        journal.keep(self.books.timeline, _EVERYTHING)
        self.books.timeline["refused"] += refused
        self.books.timeline["folds_given"] |= folds_given

    def touch(self, keys: Integers, journal: Journal) -> None:
        """Make whatever was derived from these keys stale."""
        self.keep(keys, journal)
        self.accounts["version"][keys] += 1

    def close(self, keys: Integers, journal: Journal) -> None:
        """Empty these keys' accounts. Their versions go on, as their numbers will be used again."""
        self.touch(keys, journal)
        closed, timeline = self.accounts[keys], self.books.timeline
        blank = _new_accounts(len(keys))
        blank["version"] = closed["version"]
        self.accounts[keys] = blank
        timeline["rows"] -= closed["rows"].sum()
        if self.timed and closed["clock"].max(initial=-np.inf) >= self._guarding_clock > wall_clock():
            timeline["clock"] = self.accounts["clock"].max()

    def keep(self, keys: Integers, journal: Journal) -> None:
        """Get ready to change the accounts of some keys, which may repeat. One that is no key does no harm."""
        journal.keep_rows(self.accounts, keys)
        journal.keep(self.books.timeline, _EVERYTHING)
