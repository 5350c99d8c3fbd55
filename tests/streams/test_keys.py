"""One model per key."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streamridge
from oracles import assert_fit, batch_fit, feed, make_rows
from streamridge import InputError, KeyedRidge, NoDataError, StreamingRidge, Window
from streams.ledger import MEMORIES, START, remembered

X, Y = make_rows(600, 3)
KEYS = np.random.default_rng(0).integers(4, size=600)


def fitted(keys=KEYS, size=600, **options):
    return feed(KeyedRidge(StreamingRidge(**options)), X, Y, size, keys=keys)


def assert_predicts(keyed, numbers, keys):
    predictions = keyed.predict(X, keys=keys)
    for number in np.unique(numbers):
        coef, intercept = batch_fit(X[numbers == number], Y[numbers == number])
        np.testing.assert_allclose(predictions[numbers == number], X[numbers == number] @ coef + intercept, atol=1e-10)


FORMS = {
    "integers": KEYS,
    "large integers": KEYS * 3 - 2**60,
    "floats": KEYS.astype(float),
    "strings": KEYS.astype(str),
    "mixed": [[3, "3", "", -1][key] for key in KEYS],
    "pandas": pd.Series(KEYS.astype(str), dtype="category"),
    "polars": pl.Series(KEYS.astype(str)),
}


@pytest.mark.parametrize("size", [7, 600])
@pytest.mark.parametrize("form", FORMS)
def test_each_key_has_its_own_fit_and_all_save_as_one_file(form, size, tmp_path):
    fitted(FORMS[form], size).save(tmp_path / "keyed")
    keyed = streamridge.load(tmp_path / "keyed")
    assert (len(keyed), keyed.n_rows, set(keyed)) == (4, 600, set(FORMS[form]))
    assert_predicts(keyed, KEYS, FORMS[form])


def test_a_key_gives_an_independent_copy_with_the_templates_options():
    keyed = fitted(alpha=5, fit_intercept=False)
    keyed[2].update(X, -Y)
    assert_fit(keyed[2].solve(), batch_fit(X[KEYS == 2], Y[KEYS == 2], 5, fit_intercept=False))
    with pytest.raises(KeyError, match="no rows have had the key '2'"):
        keyed["2"]


@pytest.mark.parametrize("memory", MEMORIES)
def test_each_key_forgets_by_its_own_rows_in_a_large_batch(memory):
    rows, y = make_rows(9000, 2)
    keys, time = np.random.default_rng(0).integers(30, size=9000), START + np.arange(9000) / 16
    timed, keyed = memory.startswith("time"), KeyedRidge(StreamingRidge(memory=MEMORIES[memory]))
    feed(keyed, rows, y, 5000, keys=keys, time=time if timed else None)
    for key in (0, 13, 29):
        own = keys == key
        weights = remembered(MEMORIES[memory], time[own] if timed else range(own.sum()))
        assert_fit(keyed[key].solve(), batch_fit(rows[own], y[own], weights=weights))


def test_advancing_the_clock_ages_every_key():
    keyed = KeyedRidge(StreamingRidge(memory=MEMORIES["time-window"], on_invalid="skip"))
    keyed.update(X[:2], [1, 2], keys=["idle", "busy"], time=[START, START + 500])
    assert keyed.predict(X[:2], keys=["idle", "busy"]).tolist() == [1, 2]
    keyed.advance_clock(START + 500)
    np.testing.assert_array_equal(keyed.predict(X[:2], keys=["idle", "busy"]), [np.nan, 2])


def test_an_unknown_or_missing_key_is_an_error_or_nan():
    keys = [0, "new", None]
    with pytest.raises(NoDataError, match="row 1: no data for key 'new'"):
        fitted().predict(X[:2], keys=keys[:2])
    with pytest.raises(InputError, match="row 2: the key is None"):
        fitted().predict(X[:3], keys=keys)
    with pytest.raises(InputError, match="row 2: the key is None"):
        fitted().update(X[:3], Y[:3], keys=keys)
    skipping = fitted(on_invalid="skip")
    assert np.isnan(skipping.predict(X[:3], keys=keys)).tolist() == [False, True, True]
    assert skipping.update(X[:3], [1, np.nan, 1], keys=keys).learned == 1
    assert "new" not in skipping


def test_long_integer_keys_stay_apart_beside_a_null():
    keyed = KeyedRidge(StreamingRidge(on_invalid="skip"))
    keyed.update(X[:3], Y[:3], keys=pl.Series([2**60, 2**60 + 1, None]))
    assert keyed.keys() == [2**60, 2**60 + 1]


def test_a_dropped_key_starts_afresh_and_leaves_the_others():
    keyed = fitted(size=7)
    keyed.predict(X, keys=KEYS)
    keyed.drop([0, 2, "absent"])
    assert (sorted(keyed), keyed.n_rows) == ([1, 3], (KEYS % 2).sum())
    even = KEYS % 2 == 0
    keyed.update(X[even], Y[even], keys=KEYS[even])
    assert_predicts(keyed, KEYS, KEYS)


def test_a_merge_joins_shared_keys_and_adds_the_others():
    ours = (KEYS == 0) | ((KEYS < 3) & (np.arange(600) % 2 == 0))
    first, second = (feed(KeyedRidge(StreamingRidge()), X[r], Y[r], 50, keys=KEYS[r]) for r in (ours, ~ours))
    first.predict(X[ours], keys=KEYS[ours])
    assert_predicts(first.merge(second), KEYS, KEYS)


def test_threads_may_share_a_model():
    keyed = KeyedRidge(StreamingRidge())

    def work(start):
        rows = slice(start, start + 10)
        keyed.update(X[rows], Y[rows], keys=KEYS[rows])
        keyed.predict(X[rows], keys=KEYS[rows])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(0, 600, 10)))
    assert_predicts(keyed, KEYS, KEYS)


def test_updating_calls_no_python_function_per_key():
    def calls(count):
        (rows, y), keys, made = make_rows(20_000, 3), np.arange(20_000) % count, []
        keyed = feed(KeyedRidge(StreamingRidge(precision="double")), rows, y, 20_000, keys=keys)
        sys.setprofile(lambda frame, event, _: made.append(1) if event == "call" else None)
        try:
            keyed.update(rows, y, keys=keys)
        finally:
            sys.setprofile(None)
        return len(made)

    assert calls(2000) < calls(20) + 100


def test_too_many_keys_are_refused_and_the_model_goes_on():
    keyed = KeyedRidge(StreamingRidge(memory=Window(50_000, 1)))
    keyed.update(X[:1], Y[:1], keys=0)
    with pytest.raises(InputError, match="the limit is 16 GiB"):
        keyed.update(X[:500], Y[:500], keys=range(500))
    assert (keyed.keys(), keyed.n_rows) == ([0], 1)


def test_the_template_must_be_empty():
    with pytest.raises(InputError, match="expected a StreamingRidge with no rows"):
        KeyedRidge(fitted()[0])
