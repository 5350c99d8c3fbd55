"""Each key's standard errors and intervals, against statsmodels and against the key's own model."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.regression.linear_model import WLS

import streamridge
from oracles import make_rows
from streamridge import Decay, InputError, KeyedModel, KeyedRidge, NoDataError, StreamingRidge, Window

KEYS = np.random.default_rng(0).integers(11, size=600)
WEIGHTS = np.random.default_rng(1).uniform(0.2, 3, 600)
FIGURES = ["r2", "effective_df", "residual_sd", "std_errors", "intercept_std_error"]


def learned(X, y, alpha=0.0, weights=None, keys=KEYS, borrow=0, **options):
    keyed = KeyedRidge(StreamingRidge(alpha, **options), borrow=borrow)
    keyed.update(X, y, keys=keys, weights=weights)
    return keyed


def assert_equal_to_own_models(keyed, rows):
    table = KeyedModel.from_bytes(keyed.solve(statistics=True).to_bytes())
    for place, key in enumerate(table.keys):
        own = keyed[key].solve()
        for name in FIGURES:
            assert_allclose(getattr(table, name)[place], getattr(own, name), rtol=1e-8, err_msg=name)
        assert_allclose(table.predict_sd(rows, keys=key), own.predict_sd(rows), rtol=1e-8)
        assert_allclose(keyed.predict_interval(rows, 0.8, keys=key), own.predict_interval(rows, 0.8), rtol=1e-8)
    return table


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_it_equals_statsmodels_also_when_loaded(fit_intercept, tmp_path):
    X, y = make_rows(600, 3, offset=3.0)
    keyed = learned(X, y, weights=WEIGHTS, fit_intercept=fit_intercept)
    keyed.solve(statistics=True).save(tmp_path / "table.ridge")
    table = pickle.loads(pickle.dumps(streamridge.load(tmp_path / "table.ridge")))
    design, frame = np.column_stack([np.ones(600), X]) if fit_intercept else X, table.to_frame(level=0.9)
    deviations, bounds = keyed.predict_sd(X, keys=KEYS), table.predict_interval(X, keys=KEYS, weights=WEIGHTS)
    for place, key in enumerate(table.keys):
        rows = key == KEYS
        fit = WLS(y[rows], design[rows], WEIGHTS[rows]).fit()
        assert_allclose([table.r2[place], table.residual_sd[place] ** 2], [fit.rsquared, fit.scale], rtol=1e-10)
        assert_allclose(table.std_errors[place], fit.bse[-3:], rtol=1e-10)
        wanted = np.column_stack([fit.params, fit.bse, fit.tvalues, fit.pvalues, fit.conf_int(0.1)])
        assert_allclose(frame[frame.key == key].iloc[:, 3:], wanted, rtol=1e-8)
        predicted = fit.get_prediction(design[rows], weights=WEIGHTS[rows])
        assert_allclose(deviations[rows], predicted.se_mean, rtol=1e-10)
        assert_allclose(np.array(bounds)[:, rows], predicted.conf_int(obs=True).T, rtol=1e-9)
        one = keyed.predict_one(X[rows][0], key=key, return_sd=True)
        assert_allclose(one, [predicted.predicted_mean[0], predicted.se_mean[0]], rtol=1e-10)


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": [0, 5, 0]},
        {"alpha": 1e12, "standardize": True, "penalty_factor": [1, 0, 3]},
        {"memory": Decay(15), "alpha": 1},
        {"memory": Window(20, 10), "folds": 2},
        {"solver": "qr"},
        {"solver": "positive"},
    ],
    ids=str,
)
def test_each_key_and_target_has_the_figures_of_its_own_model(options):
    X, Y = make_rows(600, 3, 3)
    Y[::5, 1] = np.nan
    assert_equal_to_own_models(learned(X, Y, on_invalid="skip", **options), X[:5])


@pytest.mark.parametrize("alpha", [0, 1e-6, 2])
def test_keys_with_constant_or_collinear_features_or_too_few_rows(alpha):
    X, y = make_rows(600, 3)
    X = np.round(X * 1024) / 1024 + [0, 0, 2.0**40]
    X[KEYS == 1, 0], X[KEYS == 2, 0] = 4.2, 0
    X[KEYS == 3, 1] = X[KEYS == 3, 0] + 11
    y[KEYS == 4] = 7
    keys = np.where(np.arange(600) < 3, 99, KEYS)
    table = assert_equal_to_own_models(learned(X, y, alpha, keys=keys), X[:40])
    assert np.isnan(table.std_errors[table.keys.index(1)]).tolist() == [True, False, False]
    assert np.isnan(table.residual_sd[table.keys.index(99)]) == (alpha == 0)


@pytest.mark.parametrize("alpha", [0, 1])
def test_categories_and_keys_of_several_columns(alpha):
    X, y = make_rows(600, 1)
    rows, keys = pd.DataFrame({"x": X[:, 0], "shop": np.arange(600) % 3}), [(key % 2, f"k{key}") for key in KEYS]
    table = learned(rows, y, alpha, keys=keys, categorical=["shop"]).solve(statistics=True)
    own, key = StreamingRidge(alpha, categorical=["shop"]), keys[0]
    own.update(rows[KEYS[0] == KEYS], y[KEYS[0] == KEYS])
    assert_allclose(table.predict_sd(rows, keys=[key] * 600), own.solve().predict_sd(rows), rtol=1e-9)
    frame = table.to_frame("polars")
    assert frame.row(1)[:4] == (*table.keys[0], "y", "x")
    assert frame["p_value"].is_nan().all() == (alpha > 0)


def test_borrowed_rows_count_as_the_rows_that_they_are_worth():
    X, y = make_rows(600, 3)
    keyed, design = learned(X, y, borrow=20), np.column_stack([np.ones(600), X])
    for key in (0, "new"):
        own = (KEYS == 0) & (key == 0)
        fit = WLS(y, design, own + 20 / 600).fit()
        rows = (own.sum() + 20) ** 2 / (own.sum() * (1 + 2 * 20 / 600) + 20)
        variances = fit.ssr / (rows - 4) * np.diag(design @ fit.normalized_cov_params @ design.T)
        assert_allclose(keyed.predict_sd(X, keys=key), np.sqrt(variances), rtol=1e-9)
        assert keyed.predict_one(X[0], key=key, return_sd=True)[1] == pytest.approx(np.sqrt(variances[0]), rel=1e-9)
    assert keyed.solve(statistics=True).to_frame().p_value.isna().all()


def test_intervals_cover_for_keys_that_borrow():
    """The keys differ by about as much as ten rows would leave uncertain."""
    rng, keys = np.random.default_rng(2), np.repeat(np.arange(600), np.resize([1, 5, 30], 600))
    slopes = 1 + rng.normal(size=(700, 3)) / np.sqrt(10)
    X, new = rng.normal(size=(len(keys), 2)), rng.normal(size=(700, 2))
    y = slopes[keys, 0] + np.sum(X * slopes[keys, 1:], axis=1) + rng.normal(size=len(keys))
    keyed, means = learned(X, y, keys=keys, borrow=10), slopes[:, 0] + np.sum(new * slopes[:, 1:], axis=1)
    actual, (lower, upper) = means + rng.normal(size=700), keyed.predict_interval(new, keys=np.arange(700))
    assert np.mean((lower < actual) & (actual < upper)) > 0.93
    misses = np.abs(keyed.predict(new, keys=np.arange(700)) - means)
    assert np.mean(misses < 2 * keyed.predict_sd(new, keys=np.arange(700))) > 0.93


def test_it_says_why_unpenalised_levels_have_no_errors():
    X, y = make_rows(600, 1)
    rows = pd.DataFrame({"x": X[:, 0], "c": np.resize(["a", "b", "c"], 600)})
    keyed = learned(rows, y, categorical=["c"])
    table = keyed.solve(statistics=True)
    own = table.keys[0] == KEYS
    fit = WLS(y[own], pd.get_dummies(rows[own], dtype=float)).fit()
    assert_allclose(table.std_errors[0], [fit.bse["x"], np.nan, np.nan, np.nan], rtol=1e-10)
    assert_allclose(table.predict_sd(rows[own], keys=KEYS[own]), fit.get_prediction().se_mean, rtol=1e-10)
    assert "11 of 11 keys" in table.note
    assert "only the differences between a category's levels" in repr(table)
    assert keyed.solve(alpha=1, statistics=True).note is None
    assert "constant or collinear" in learned(np.hstack([X, X]), y).solve(statistics=True).note


def test_a_key_without_a_fit():
    X, y = make_rows(600, 3)
    weights, keys = KEYS != 0, [0, 1, "new", None]
    tolerant = learned(X, y, weights=weights, on_invalid="skip")
    table = tolerant.solve(statistics=True)
    for model in (tolerant, table):
        assert np.isnan(model.predict_sd(X[:4], keys=keys)).tolist() == [True, False, True, True]
    assert np.isnan(table.r2).tolist() == [key == 0 for key in table.keys]
    assert np.isnan(tolerant.blank().predict_one(X[0], key=1, return_sd=True)).all()
    strict = learned(X, y, weights=weights)
    assert strict.predict_sd(X[:1], keys=[1]) > 0
    for key in (0, "new"):
        with pytest.raises(NoDataError, match=f"key {key!r}"):
            strict.predict_interval(X[:1], keys=[key])


def test_a_table_without_statistics_holds_none_and_says_how_to_have_them():
    keyed = learned(*make_rows(600, 30))
    plain = keyed.solve()
    assert len(plain.to_bytes()) < 3000 + 12 * 62 * 8
    with pytest.raises(InputError, match="statistics=True"):
        plain.to_frame()
