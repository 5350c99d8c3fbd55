"""Refusing a batch whole, skipping its bad rows, and rows that lack some targets."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import streamridge
from oracles import assert_fit, batch_fit, feed, make_rows
from streamridge import InputError, NoDataError, Receipt, StreamingRidge

FAULTS = {
    "nan": ("X", np.nan, "column 2 is nan"),
    "inf": ("X", -np.inf, "column 2 is -inf"),
    "1e200": ("X", 1e200, r"column 2 is 1e\+200"),
    "nan target": ("y", np.nan, "y is nan"),
    "huge target": ("y", 1e200, r"y is 1e\+200"),
    "negative weight": ("weights", -1, "the weight is -1"),
    "nan weight": ("weights", np.nan, "the weight is nan"),
    "infinite weight": ("weights", np.inf, "the weight is inf"),
}


def spoiled(fault, n, form):
    """A batch whose last cell is at fault."""
    (X, y), (argument, value, _) = make_rows(n, 3, seed=1), FAULTS[fault]
    batch = {"X": X, "y": y} | ({"weights": np.ones(n)} if argument == "weights" else {})
    batch[argument].flat[-1] = value
    return batch | {"X": form(X)}


@pytest.mark.parametrize("form", [np.asarray, csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("n", [5, 20_000])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_batch_between_good_ones(fault, n, form):
    (X, y), batch = make_rows(40, 3), spoiled(fault, n, form)
    ridge = StreamingRidge()
    ridge.update(X[:20], y[:20])
    assert ridge.update(X[:0], y[:0]) == Receipt()
    with pytest.raises(InputError, match=f"row {n - 1}: {FAULTS[fault][2]}") as caught:
        ridge.update(**batch)
    assert [refusal.row for refusal in caught.value.refused] == [n - 1]
    ridge.update(X[20:], y[20:])
    assert ridge.to_bytes() == feed(StreamingRidge(), X, y, 20).to_bytes()

    skipping = StreamingRidge(on_invalid="skip")
    assert skipping.update(**batch) == Receipt(n - 1, caught.value.refused)
    assert_fit(skipping.solve(), batch_fit(*(part[:-1] for part in make_rows(n, 3, seed=1))))


@pytest.mark.parametrize("n", [5, 20_000])
@pytest.mark.parametrize("form", [np.asarray, csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("fault", ["nan", "inf", "nan target"])
def test_a_weight_of_zero_does_not_excuse_a_missing_value(fault, form, n):
    with pytest.raises(InputError, match=f"row {n - 1}"):
        StreamingRidge().update(**spoiled(fault, n, form), weights=np.arange(n)[::-1])


def test_a_refused_first_batch_does_not_set_the_columns():
    for on_invalid in ("raise", "skip"):
        ridge = StreamingRidge(on_invalid=on_invalid)
        with suppress(InputError):
            ridge.update({"wrong": [np.nan]}, [1.0])
        assert ridge.update(np.eye(3), np.ones(3)).learned == 3


def test_skipping_reports_each_row_once_and_keeps_a_count():
    X, y = make_rows(10, 2)
    X[1], X[7, 1], y[4], y[7] = np.nan, np.inf, np.nan, np.nan
    ridge = StreamingRidge(on_invalid="skip")
    for _ in range(2):
        receipt = ridge.update(pd.DataFrame(X, columns=["temp", "load"]), y)
    reasons = [(row, reason.split(";")[0]) for row, reason in receipt.refused]
    assert reasons == [(1, "column 'temp' is nan"), (4, "y is nan"), (7, "column 'load' is inf")]
    assert (receipt.learned, ridge.n_rows, ridge.n_refused) == (7, 14, 6)


@pytest.mark.parametrize("form", [np.asarray, csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("size", [3, 100, 9000])
def test_each_target_with_gaps_equals_its_own_fit(size, form):
    X, Y = make_rows(min(9000, 30 * size), 3, 4)
    rng, alphas = np.random.default_rng(0), [0.0, 1.0, 10.0, 100.0]
    Y[rng.random(Y.shape) < [0.3, 0.6, 0.1, 0.1]] = np.nan
    weights = rng.uniform(size=len(X))
    ridge = feed(StreamingRidge(alphas, on_invalid="skip", standardize=True), form(X), Y, size, weights=weights)
    assert ridge.n_refused == np.isnan(Y).all(axis=1).sum()
    for target, (y, alpha) in enumerate(zip(Y.T, alphas, strict=True)):
        known = ~np.isnan(y)
        coef, intercept = batch_fit(X[known], y[known], alpha, weights[known], standardize=True)
        np.testing.assert_allclose(ridge.solve().coef[target], coef, rtol=1e-10)
        np.testing.assert_allclose(ridge.predict(X[:9])[:, target], X[:9] @ coef + intercept, rtol=1e-10)


def test_a_gap_in_one_target_is_refused_unless_skipping():
    with pytest.raises(InputError, match="row 1: target 'b' is nan"):
        StreamingRidge().update(np.eye(2), {"a": [1, 2], "b": [1, np.nan]})


def test_a_target_that_few_records_have_is_still_learned():
    ridge = StreamingRidge(on_invalid="skip")
    ridge.update(np.eye(3), [{"often": 1}, {"often": 2, "seldom": 7}, {"often": 3}])
    assert ridge.targets == ("often", "seldom")
    assert ridge.solve().intercept[1] == 7


@pytest.mark.parametrize("form", [np.asarray, csr_array, pd.DataFrame], ids=["dense", "sparse", "frame"])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
@pytest.mark.parametrize("k", [None, 3])
def test_an_invalid_row_never_gets_a_plausible_prediction(k, value, form):
    X, y = make_rows(50, 3, k)
    X[:, 1] *= np.isfinite(value)  # a coefficient of zero must not hide a missing value
    ridge = feed(StreamingRidge(), X, y, 50)
    expected = ridge.predict(X)
    X[17, 1], expected[17] = value, np.nan
    with pytest.raises(InputError, match=r"row 17: column '?1'? is"):
        ridge.predict(form(X))
    with pytest.raises(InputError, match="row 0: column 1 is"):
        ridge.predict_one(X[17])
    np.testing.assert_allclose(ridge.configure(on_invalid="skip").predict(form(X)), expected, equal_nan=True)
    assert np.isnan(ridge.predict_one(X[17])).all()


def test_a_target_with_no_rows_is_nan_or_an_error_that_names_it():
    ridge = StreamingRidge(on_invalid="skip")
    ridge.update(np.eye(2), {"a": [1, 2], "b": [None, None]})
    model = streamridge.RidgeModel.from_bytes(ridge.solve().to_bytes())
    np.testing.assert_allclose(model.coef[0], batch_fit(np.eye(2), np.array([1.0, 2.0]))[0])
    for figures in (
        model.intercept,
        model.r2,
        model.coef[:, 0],
        ridge.predict_one([1, 1]),
        model.predict(np.eye(2))[0],
    ):
        assert np.isnan(figures).tolist() == [False, True]
    assert "fit of a" in str(model.summary())
    with pytest.raises(NoDataError, match="no data for target 'b'"):
        ridge.configure(on_invalid="raise").solve()


@pytest.mark.parametrize("n", [2, 20_000])
def test_a_boolean_stored_as_255_is_one(n):
    X, y = np.tile(np.array([[0], [255]], np.uint8), (n, 1)).view(bool), np.tile([1.0, 3.0], n)
    ridge = feed(StreamingRidge(0), X, y, n)
    ridge.update_one(X[1], 3.0)
    assert (ridge.solve().coef.tolist(), ridge.predict_one(X[1]), ridge.predict(X)[-1]) == ([2], 3, 3)
