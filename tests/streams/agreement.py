"""Everything that a model lets its user read, compared with brute force."""

from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose

from streamridge import ClockError, NoDataError, StreamridgeError
from streams.brute_force import NEVER, features_of
from streams.ledger import remembered

STRANGER = "a key that never has rows"
MANY_EXPIRED = 100


def assert_agrees(model, truth, probe):
    """`probe` is the features of a valid row, to predict."""
    assert (model.n_rows, model.n_refused, model.positions) == (truth.n_rows, truth.n_refused, truth.positions)
    assert set(model.features) == truth.features
    if truth.setup.timed and truth.accounts:  # with no keys left, the clock may stay where a dropped one had it
        assert (model.clock.timestamp() if model.clock else NEVER) == truth.clock
    if truth.setup.keyed:
        assert set(model.keys()) == set(truth.accounts)
    if not truth.features:
        with pytest.raises(NoDataError):
            model.solve()
        return

    fits = truth.fits(model.features, [*truth.accounts, *[STRANGER] * truth.setup.keyed])
    probed = features_of(probe, truth.setup)
    design = [*(probed.get(name, 0.0) for name in model.features), 1.0]
    if truth.setup.keyed:
        _assert_keys(model, truth, fits, probe, design)
    else:
        _assert_stream(model, truth, fits[None], probe, design)


def _assert_stream(ridge, truth, fit, probe, design):
    account, lacking = truth.accounts[None], np.isnan(fit[:, -1])
    if _is_stopped(ridge, account):
        return
    if lacking.all() or (lacking.any() and truth.on_invalid == "raise"):
        with pytest.raises(NoDataError):
            ridge.solve()
        return
    _assert_close(ridge.predict_one(probe), fit @ design)
    _assert_close(ridge.predict([probe]), fit @ design)
    solved = ridge.solve()
    _assert_close(solved.coef, fit[:, :-1])
    _assert_close(solved.intercept, fit[:, -1])
    if truth.setup.k == 1:
        assert solved.n_rows == len(account.held)


def _assert_keys(keyed, truth, fits, probe, design):
    if truth.setup.borrow and _may_stop(truth.pool) and _has_few_rows(truth.pool, keyed.features):
        return
    stopped = [
        key for key, account in truth.accounts.items() if _may_stop(account) and _is_stopped(keyed[key], account)
    ]
    fits = {key: fit for key, fit in fits.items() if key not in stopped}
    refused = [key for key, fit in fits.items() if truth.on_invalid == "raise" and np.isnan(fit).any()]
    for key, fit in fits.items():
        with pytest.raises(StreamridgeError) if key in refused else nullcontext():
            _assert_close(keyed.predict_one(probe, key=key), fit @ design)
    if served := [key for key in fits if key not in refused]:
        _assert_close(keyed.predict([probe] * len(served), keys=served), [fits[key] @ design for key in served])
    if not stopped and set(refused) <= {STRANGER}:
        table = keyed.solve()
        _assert_close(table.coef, [fits[key][:, :-1] for key in table.keys])
        _assert_close(table.intercept, [fits[key][:, -1] for key in table.keys])


def _may_stop(account):
    return account.timed and account.n_expired >= MANY_EXPIRED


def _has_few_rows(account, features):
    ages = remembered(account.memory, [row.position for row in account.held], account.clock)
    return ages.sum() ** 2 <= (10 + 2 * len(features)) * (ages**2).sum()


def _is_stopped(ridge, account):
    """A `ClockError` is allowed only where many rows have expired and few are recent."""
    if not _may_stop(account):
        return False
    try:
        ridge.solve()
    except ClockError:
        assert _has_few_rows(account, ridge.features)
        return True
    except NoDataError:
        pass
    return False


def assert_same_folds(model, truth):
    """Rows in the wrong fold change no fit, but they change its cross-validated error."""
    for key, account in truth.accounts.items():
        recent = [row for row in account.held if not account.is_too_old(row.position)]
        expected = truth.cross_validated(model.features, key) if len(recent) > 30 else [np.nan]
        if not np.isnan(expected).any():
            ridge = model[key] if truth.setup.keyed else model
            assert_allclose(ridge.tune([truth.alpha]).errors.ravel(), expected, rtol=1e-7)


def _assert_close(found, expected):
    assert_allclose(np.ravel(found), np.ravel(expected), rtol=0, atol=1e-9)
