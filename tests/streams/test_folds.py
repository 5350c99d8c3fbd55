"""Which fold a row goes to: by its number if it has no label, and else by its label alone."""

import hashlib
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_array

from oracles import feed, make_rows
from streamridge import Backtest, InputError, KeyedRidge, RidgeModel, StreamingRidge

X, Y = make_rows(60, 2)


def fold_weights(ridge, key=None):
    state = (ridge if key is None else ridge[key])._copy()
    return [fold.weight for fold in state.store.cohorts(0, by_fold=True)[0].folds]


def folds_taken(n, folds, **arguments):
    """The fold of each of up to 52 rows, read from the bits of the folds' weights."""
    ridge = StreamingRidge(folds=folds)
    ridge.update(X[:n], Y[:n], weights=2.0 ** np.arange(n), **arguments)
    totals = np.array(fold_weights(ridge), np.int64)
    return [np.flatnonzero(totals >> row & 1).item() for row in range(n)]


def whole_weights(n):
    """Their sums are exact, and tell one set of rows from another."""
    return np.random.default_rng(0).integers(1, 2**30, n).astype(float)


def periodic_trial(period, folds, **options):
    """Each target is one draw of an experiment that has no effect, and treats one row in every `period`."""
    rng, treated = np.random.default_rng(period), np.arange(4000) % period == 0
    ridge = StreamingRidge(alpha=0, folds=folds, **options)
    ridge.update(
        {"age": rng.normal(size=4000), "treated": treated}, rng.normal(size=(4000, 2000)) * (1 + treated[:, None])
    )
    return ridge.solve(errors="cluster")


@pytest.mark.parametrize(("period", "folds"), [(2, 40), (3, 40), (10, 41), (20, 41)])
def test_clustered_intervals_cover_where_a_periodic_treatment_is_spread_over_the_folds(period, folds):
    effect = periodic_trial(period, folds).contrast({"treated": 1})
    assert np.mean((effect.lower < 0) & (effect.upper > 0)) == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("period", [10, 20])
def test_and_are_withheld_where_it_lines_up_with_them(period, fit_intercept):
    model = RidgeModel.from_bytes(periodic_trial(period, 40, fit_intercept=fit_intercept).to_bytes())
    assert (np.isnan(model.std_errors) == [False, True]).all()
    untreated, treated = model.predict_interval([[0.5, 0], [0.5, 1]]).lower
    assert np.isfinite(untreated).all() and np.isnan(treated).all()
    with pytest.raises(InputError, match="a prime number of folds"):
        model.contrast({"treated": 1})


@pytest.mark.parametrize(
    ("form", "size", "threads"),
    [(np.asarray, 1, 1), (np.asarray, 37, 1), (pd.DataFrame, 700, 1), (csr_array, 37, 1)]
    + [(form, 150_000, threads) for form in (np.asarray, csr_array) for threads in (1, 2)],
)
def test_default_folds_do_not_depend_on_how_the_rows_come(form, size, threads):
    n = max(2 * size, 1000)
    (X, y), weights = make_rows(n, 3), whole_weights(n)
    ridge = feed(StreamingRidge(folds=7, threads=threads), form(X), y, size, weights=weights)
    assert fold_weights(ridge) == np.bincount(np.arange(n) % 7, weights).tolist()


def test_nor_on_a_restart_a_replay_or_a_refused_row():
    weights, ridge = whole_weights(60), StreamingRidge(folds=7, on_invalid="skip")
    y = np.where(np.arange(60) == 3, np.nan, Y)
    ridge.update(X[:25], y[:25], weights=weights[:25], source="log", offsets=range(25))
    ridge = StreamingRidge.from_bytes(ridge.to_bytes())
    ridge.update(X[20:], y[20:], weights=weights[20:], source="log", offsets=range(20, 60))
    assert fold_weights(ridge) == np.bincount(np.arange(59) % 7, np.delete(weights, 3)).tolist()


@pytest.mark.parametrize("size", [3, 30_000, "backtest"])
def test_each_key_deals_its_own_rows(size):
    n = 30_000 if size == 30_000 else 600
    (X, y), weights, keys = make_rows(n, 3), whole_weights(n), np.random.default_rng(1).integers(4, size=n)
    keyed = KeyedRidge(StreamingRidge(folds=7))
    if size == "backtest":
        test = Backtest(keyed, delay=2)
        test.run(X, y, keys=keys, weights=weights)
        keyed = test.model()
    else:
        feed(keyed, X, y, size, keys=keys, weights=weights)
    for key in range(4):
        own = weights[keys == key]
        assert fold_weights(keyed, key) == np.bincount(np.arange(len(own)) % 7, own).tolist()


@pytest.mark.parametrize("size", [1, 7, 120, "backtest"])
def test_a_held_out_row_is_not_borrowed_back(size):
    (X, y), keys = make_rows(120, 30), np.random.default_rng(1).integers(20, size=120)
    folds = [np.sum(keys[:row] == keys[row]) for row in range(120)]
    template = KeyedRidge(StreamingRidge(folds=3), borrow=100)
    if size == "backtest":
        test = Backtest(template)
        test.run(X, y, keys=keys)
        dealt = test.model()
    else:
        dealt = feed(template.blank(), X, y, size, keys=keys)
    labelled = feed(template.blank(), X, y, 120, keys=keys, fold=folds)
    np.testing.assert_allclose(dealt.tune([1, 1000]).errors, labelled.tune([1, 1000]).errors, rtol=1e-9)


def hashed(text, folds=97):
    return int(hashlib.md5(text.encode()).hexdigest()[:8], 16) % folds


DAYS = ["2025-05-13", "2025-05-14", "2025-05-13"]
LABELS = {
    "integers": ([3, 100, 2**63 - 1], [3, 3, (2**63 - 1) % 97]),
    "whole floats": (np.array([3.0, 100.0, 0.0]), [3, 3, 0]),
    "booleans": ([True, False, True], [1, 0, 1]),
    "negative": (np.array([-1, 5, -200]), [hashed("-1"), 5, hashed("-200")]),
    "huge": (np.array([2**63, 5, 2**63], np.uint64), [hashed(str(2**63)), 5, hashed(str(2**63))]),
    "mixed": (["7", 7, 0.5], [hashed("7"), 7, hashed("0.5")]),
    "one text": ("ann", [hashed("ann")] * 3),
    "one date": (date(2025, 5, 13), [hashed(DAYS[0])] * 3),
    "times": ([datetime(2025, 5, 13, 6, tzinfo=UTC)] * 3, [hashed("2025-05-13 06:00:00")] * 3),
    "tuples": ([("b", 1), ("b", True), ("a", date(2025, 5, 13))], [hashed("1,b")] * 2 + [hashed("2025-05-13,a")]),
    "columns": (pd.DataFrame({"user": ["b", "b", "a"], "visit": [1, 2, 1]}), list(map(hashed, ["1,b", "2,b", "1,a"]))),
} | {
    form: (days, list(map(hashed, DAYS)))
    for form, days in {
        "list": DAYS,
        "tuple": tuple(DAYS),
        "text array": np.array(DAYS),
        "categorical": pd.Series(DAYS, dtype="category"),
        "polars text": pl.Series(DAYS),
        "polars dates": pl.Series(DAYS).str.to_date(),
        "numpy dates": np.array(DAYS, "M8[D]"),
        "pandas dates": pd.to_datetime(pd.Series(DAYS)),
    }.items()
}


@pytest.mark.parametrize(("labels", "expected"), LABELS.values(), ids=LABELS)
def test_a_label_of_any_kind_has_one_fold(labels, expected):
    assert folds_taken(3, 97, fold=labels) == expected


@pytest.mark.parametrize("label", [12, -12, 2**70, "ann", date(2025, 5, 13), ("ann", 3)], ids=repr)
def test_a_label_has_that_fold_in_one_row_too(label):
    ridge = StreamingRidge(folds=97)
    for row in range(2):  # the first sets the columns, and so goes another way
        ridge.update_one(X[row], Y[row], fold=label)
    assert fold_weights(ridge)[folds_taken(2, 97, fold=[label, "other"])[0]] == 2


def test_long_batches_of_dates_are_tuned_as_their_hashes_are():
    (X, y), days = make_rows(5000, 3), np.datetime64("2025-01-01") + np.arange(5000) // 24
    by_day, by_hash = (
        feed(StreamingRidge(folds=5), X, y, 1700, fold=labels).tune([1, 100]).errors
        for labels in (days, np.array([hashed(str(day), 5) for day in days]))
    )
    np.testing.assert_allclose(by_day, by_hash, rtol=1e-12)


@pytest.mark.parametrize(
    "labels",
    [["a", None, "b"], [1.0, np.nan, 2.0], [1, b"a", 2], np.ma.array([1, 2, 3], mask=[0, 1, 0])],
    ids=["null", "nan", "bytes", "masked"],
)
def test_a_row_without_a_label_is_a_bad_row(labels):
    ridge = StreamingRidge(folds=3)
    with pytest.raises(InputError, match=r"row 1: the fold label is .*expected a string, a number"):
        ridge.update(X[:3], Y[:3], fold=labels)
    assert ridge.n_rows == 0
    receipt = ridge.configure(on_invalid="skip").update(X[:3], Y[:3], fold=labels)
    assert ([refusal.row for refusal in receipt.refused], sum(fold_weights(ridge))) == ([1], 2)


def test_too_few_labels_are_refused_by_the_name_of_their_argument():
    with pytest.raises(InputError, match=r"fold has shape \(2,\); expected one value for each of the 3 rows"):
        folds_taken(3, 5, fold=("a", "b"))


def test_ids_that_share_a_factor_with_the_folds_spread_once_they_are_text():
    users = 10 * np.arange(2000)
    X, y = make_rows(2000, 2)
    as_integers, as_text = (feed(StreamingRidge(folds=40), X, y, 2000, fold=ids) for ids in (users, users.astype(str)))
    assert [np.count_nonzero(fold_weights(ridge)) for ridge in (as_integers, as_text)] == [4, 40]
