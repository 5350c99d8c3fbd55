"""A stream that keeps every row and follows the manual to the letter. It shares no code with the library."""

import hashlib
import math
import time
from collections import defaultdict
from copy import copy
from typing import NamedTuple

import numpy as np

from oracles import batch_fit
from streamridge import InputError, MergeError, Window
from streams.ledger import ALPHA, NUMERIC, in_units, remembered

NEVER = -math.inf


def features_of(x, setup):
    """A row's features by name. Those that it does not name are 0."""
    if not setup.terms:
        shop = {f"shop={x['shop']}": 1.0} if setup.categorical else {}
        return {name: x[name] for name in setup.numeric} | shop
    u, angle = min(max((x["a"] + 1) / 2, 0), 1), math.tau * x["c"] / 3
    splines = (1 - u) ** 3, 3 * u**3 - 6 * u**2 + 4, -3 * u**3 + 3 * u**2 + 3 * u + 1, u**3
    bucket = int(hashlib.md5((x["shop"] or "").encode()).hexdigest()[:8], 16) % 2
    return {
        **{f"spline{number}(a)": value / 6 for number, value in enumerate(splines)},
        "b": 0.0 if math.isnan(x["b"]) else x["b"],
        "missing(b)": float(math.isnan(x["b"])),
        "sin1(c, 3)": math.sin(angle),
        "cos1(c, 3)": math.cos(angle),
        f"shop={x['shop'] or '<null>'}:c": x["c"],
        "shop#0": 1.0 - bucket,
        "shop#1": float(bucket),
        **{name: x[name] for name in setup.numeric if name not in NUMERIC},
    }


class Held(NamedTuple):
    """A row in a model. Its position is its time, or its number among its key's rows."""

    features: dict
    y: list
    weight: float
    position: float
    fold: int


class Account:
    """What one plain model holds: a stream's rows, a key's, or those that keys borrow."""

    def __init__(self, setup, clock=NEVER):
        self.memory, self.timed, self.folds = setup.memory, setup.timed, setup.folds or 1
        self.clock, self.held, self.n_rows, self.n_expired = clock, (), 0, 0

    def step_of(self, position):
        """Rows that are summed together, so that a reset gives up all of them or none."""
        return position // in_units(self.memory.step) if isinstance(self.memory, Window) else 0

    def is_too_old(self, position):
        if isinstance(self.memory, Window):
            return self.step_of(position) * in_units(self.memory.step) <= self.clock - in_units(self.memory.size)
        return self.memory is not None and position < self.clock - 10 * in_units(self.memory.half_life)

    def learn(self, row, features):
        """Returns whether the row had expired when it came."""
        position = row.time if self.timed else self.n_rows
        fold = (self.n_rows if row.fold is None else row.fold) % self.folds
        if row.weight > 0:
            self.held += (Held(features, row.y, row.weight, position, fold),)
        self.clock, self.n_rows = max(self.clock, position), self.n_rows + 1
        self.n_expired += self.is_too_old(position)
        return self.is_too_old(position)

    def merge(self, other):
        self.held, self.n_rows = self.held + other.held, self.n_rows + other.n_rows
        self.clock, self.n_expired = max(self.clock, other.clock), self.n_expired + other.n_expired
        self.n_expired += self.n_rows - sum(not self.is_too_old(row.position) for row in self.held)

    def forget(self):
        if isinstance(self.memory, Window):
            self.held = tuple(row for row in self.held if not self.is_too_old(row.position))

    def reset_clock(self, time):
        """Returns how many rows it gives up."""
        spoiled = {self.step_of(row.position) for row in self.held if row.position > time}
        kept = tuple(row for row in self.held if self.step_of(row.position) not in spoiled)
        given_up = self.n_rows if spoiled and not kept else len(self.held) - len(kept)
        self.held, self.n_rows, self.clock = kept, self.n_rows - given_up, min(self.clock, time)
        return given_up

    def rows(self, names, k):
        """(X, Y, weights, folds), with NaN for the targets that were added after a row."""
        X = np.array([[row.features.get(name, 0.0) for name in names] for row in self.held]).reshape(-1, len(names))
        Y = np.array([row.y + [np.nan] * (k - len(row.y)) for row in self.held]).reshape(-1, k)
        ages = remembered(self.memory, [row.position for row in self.held], self.clock)
        return X, Y, ages * [row.weight for row in self.held], np.array([row.fold for row in self.held])


class BruteForce:
    """Its methods have the names of a model's, and raise the same errors."""

    def __init__(self, setup, alpha=ALPHA, on_invalid="skip"):
        self.setup, self.alpha, self.on_invalid = setup, alpha, on_invalid
        self.accounts = {} if setup.keyed else {None: Account(setup)}
        self.pool = Account(setup)
        self.advanced_to = NEVER
        self.features, self.seen, self.n_refused = frozenset(), {}, 0

    def copy(self):
        twin = copy(self)
        twin.accounts = {key: copy(account) for key, account in self.accounts.items()}
        twin.pool, twin.seen = copy(self.pool), dict(self.seen)
        return twin

    @property
    def n_rows(self):
        return sum(account.n_rows for account in self.accounts.values())

    @property
    def positions(self):
        return {source: max(offsets) + 1 for source, offsets in self.seen.items()}

    @property
    def clock(self):
        return max([self.advanced_to, *(account.clock for account in self._all_accounts())])

    def _all_accounts(self):
        return [*self.accounts.values(), *[self.pool] * bool(self.setup.borrow)]

    def _is_valid(self, row):
        x, gaps = row.x, np.isnan(row.y)
        if self.setup.terms:
            has_features = not abs(x["b"]) > 1e120
        else:
            has_features = abs(x["b"]) < 1e120 and x.get("shop", "") is not None
        lacks_targets = gaps.all() if self.on_invalid == "skip" else gaps.any()
        return has_features and row.weight >= 0 and row.time < time.time() and not lacks_targets

    def update(self, rows, source=None):
        """Returns the receipt's figures."""
        seen = self.seen.get(source, frozenset())
        new = {number: row for number, row in enumerate(rows) if row.offset not in seen}
        refused = [number for number, row in new.items() if not self._is_valid(row)]
        if refused and self.on_invalid == "raise":
            raise InputError("a row is invalid")
        expired = sum(self._learn(row) for number, row in new.items() if number not in refused)
        if source is not None:
            self.seen[source] = seen | {row.offset for row in rows}
        self.n_refused += len(refused)
        self._forget()
        return len(new) - len(refused), refused, len(rows) - len(new), expired

    def _learn(self, row):
        features = features_of(row.x, self.setup)
        self.features |= set(features)
        if self.setup.borrow:
            self.pool.learn(row, features)
        return self._account(row.key).learn(row, features)

    def _account(self, key):
        return self.accounts.setdefault(key, Account(self.setup, self.advanced_to))

    def _forget(self):
        for account in self._all_accounts():
            account.forget()

    def merge(self, other):
        shared_keys = self.accounts.keys() & other.accounts.keys()
        counts_rows = self.setup.memory is not None and not self.setup.timed
        if counts_rows and self.n_rows and other.n_rows and (shared_keys or self.setup.borrow):
            raise MergeError("their rows have no common order")
        for source, offsets in other.seen.items():
            if offsets & self.seen.get(source, frozenset()):
                raise MergeError("rows would count twice")
            self.seen[source] = offsets | self.seen.get(source, frozenset())
        for key, account in other.accounts.items():
            self._account(key).merge(account)
        self.pool.merge(other.pool)
        self.features, self.n_refused = self.features | other.features, self.n_refused + other.n_refused
        self.advance_clock(other.advanced_to)

    def drop(self, keys):
        self.accounts = {key: account for key, account in self.accounts.items() if key not in keys}

    def advance(self, source, position):
        skipped = {position - 1, *range(self.positions.get(source, position), position)}
        self.seen[source] = self.seen.get(source, frozenset()) | skipped

    def reset_source(self, source):
        if self.seen.pop(source, None) is None:
            raise InputError("no source has that name")

    def advance_clock(self, time):
        self.advanced_to = max(self.advanced_to, time)
        for account in self._all_accounts():
            account.clock = max(account.clock, time)
        self._forget()

    def reset_clock(self, time):
        self.advanced_to = min(self.advanced_to, time)
        self.pool.reset_clock(time)
        return sum(account.reset_clock(time) for account in self.accounts.values())

    def configure(self, **options):
        vars(self).update(options)

    def add_columns(self, names):
        self.setup = self.setup._replace(numeric=(*self.setup.numeric, *names))
        self.features |= set(names)

    def add_targets(self, names):
        self.setup = self.setup._replace(k=self.setup.k + len(names))

    def fits(self, names, keys):
        """For each key, (k, features + 1): each target's slopes and then its intercept, or NaN if it has no rows."""
        k, fits = self.setup.k, defaultdict(list)
        pool_X, pool_Y, pool_weights, _ = self.pool.rows(names, k)
        for key in keys:
            X, Y, own_weights, _ = self.accounts.get(key, Account(self.setup)).rows(names, k)
            for y, pool_y in zip(Y.T, pool_Y.T, strict=True):
                lent = pool_weights * ~np.isnan(pool_y)
                lent = lent * self.setup.borrow / lent.sum() if lent.any() else lent
                weights = np.concatenate([own_weights * ~np.isnan(y), lent])
                fits[key].append(self._fit(np.vstack([X, pool_X]), np.concatenate([y, pool_y]), weights))
        return {key: np.array(fit) for key, fit in fits.items()}

    def _fit(self, X, y, weights):
        used = weights > 0
        if not used.any():
            return np.full(X.shape[1] + 1, np.nan)
        return np.append(*batch_fit(X[used], y[used], self.alpha, weights[used]))

    def cross_validated(self, names, key):
        """Each target's error on the key's own rows, or NaN if fewer than two folds have any."""
        X, Y, all_weights, folds = self.accounts[key].rows(names, self.setup.k)
        errors = []
        for y in Y.T:
            weights, predicted = all_weights * ~np.isnan(y), np.full(len(y), np.nan)
            for fold in set(folds):
                fit = self._fit(X, y, weights * (folds != fold))
                predicted[folds == fold] = X[folds == fold] @ fit[:-1] + fit[-1]
            used = weights > 0
            errors.append(np.average((y - predicted)[used] ** 2, weights=weights[used]) if used.any() else np.nan)
        return np.array(errors)
