"""Shared slopes with an intercept per key, against pyfixest and against a dummy for each key."""

import json

import numpy as np
import pandas as pd
import pyfixest
import pytest
from numpy.testing import assert_allclose

import streamridge
from oracles import batch_fit, make_rows
from streamridge import InputError, KeyedRidge, NoDataError, SharedModel, StreamingRidge
from streamridge.terms import Category

KEYS = np.random.default_rng(0).integers(150, size=400)  # some have one row
WEIGHTS = np.random.default_rng(1).uniform(0.2, 3, 400)


def panel(k=None):
    X, y = make_rows(400, 3, k)
    effects = np.random.default_rng(2).normal(size=150)[KEYS]
    return X + effects[:, None], (y.T + 4 * effects).T


def learned(X, y, alpha=0.0, weights=None, keys=KEYS, borrow=0, **options):
    keyed = KeyedRidge(StreamingRidge(alpha, **options), borrow=borrow)
    for rows in (slice(250), slice(250, None)):
        keyed.update(X[rows], y[rows], keys=keys[rows], weights=None if weights is None else weights[rows])
    return keyed


def dummy_fit(X, y, alpha, keys=KEYS):
    dummies = keys[:, None] == np.unique(keys)
    factors = [1] * X.shape[1] + [0] * dummies.shape[1]
    coef, _ = batch_fit(np.hstack([X, dummies]), y, alpha, fit_intercept=False, factors=factors)
    return coef[: X.shape[1]], dict(zip(np.unique(keys), coef[X.shape[1] :], strict=True))


@pytest.mark.filterwarnings("ignore:.*singleton", "ignore:The inplace keyword")
@pytest.mark.parametrize("errors", ["classical", "cluster"])
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
def test_it_equals_pyfixest_also_when_loaded(errors, weights, tmp_path):
    X, y = panel()
    learned(X, y, weights=weights).solve_shared(errors=errors).save(tmp_path / "shared.ridge")
    model = streamridge.load(tmp_path / "shared.ridge")
    data = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=y, key=KEYS, w=1.0 if weights is None else weights)
    vcov = {"CRV1": "key"} if errors == "cluster" else "iid"
    expected = pyfixest.feols("y ~ a + b + c | key", data, vcov=vcov, weights="w")
    assert_allclose([model.coef, model.std_errors], [expected.coef(), expected.se()], rtol=1e-9)
    assert_allclose(model.to_frame()[["lower", "upper"]], expected.confint(), rtol=1e-9)
    assert_allclose(model.p_values, expected.pvalue(), atol=1e-12)
    assert ("clustered by key" in str(model.summary())) == (errors == "cluster")


@pytest.mark.parametrize("options", [{}, {"borrow": 30}, {"folds": 3}, {"fit_intercept": False}, {"solver": "qr"}])
def test_it_equals_a_ridge_with_free_dummies(options):
    X, y = panel()
    model, (coef, intercepts) = learned(X, y, 20.0, **options).solve_shared(), dummy_fit(X, y, 20.0)
    assert_allclose(model.coef, coef, rtol=1e-10)
    assert_allclose(model.intercept, [intercepts[key] for key in model.keys], rtol=1e-9)
    predicted = X @ coef + [intercepts[key] for key in KEYS]
    assert_allclose(SharedModel.from_bytes(model.to_bytes()).predict(X, keys=KEYS), predicted, rtol=1e-9)
    assert [model.predict_one(X[0], key=KEYS[0]), model[KEYS[0]].predict_one(X[0])] == pytest.approx([predicted[0]] * 2)
    assert_allclose(np.array(json.loads(model.to_json())["coef"])[7, 0], coef)


def test_targets_with_gaps_and_dropped_keys():
    X, Y = panel(2)
    Y[::3, 1] = np.nan
    keyed = learned(X, Y, on_invalid="skip")
    keyed.drop([KEYS[0]])
    model = SharedModel.from_bytes(keyed.solve_shared(errors="cluster").to_bytes())
    for target, y in enumerate(Y.T):
        rows = ~np.isnan(y) & (KEYS[0] != KEYS)
        coef, intercepts = dummy_fit(X[rows], y[rows], 0, KEYS[rows])
        assert_allclose(model.coef[target], coef, rtol=1e-10)
        assert_allclose(model.intercept[:, target], [intercepts.get(key, np.nan) for key in model.keys], rtol=1e-9)
        alone = learned(X[rows], y[rows], keys=KEYS[rows]).solve_shared(errors="cluster")
        assert_allclose(model.cov[target], alone.cov, rtol=1e-10)
    assert np.isnan(model.predict(X[:1], keys=KEYS[:1])).all()


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
def test_a_feature_that_is_constant_within_keys_is_left_to_the_intercepts(weights):
    X, y = panel()
    model = learned(np.column_stack([X, np.sqrt(KEYS)]), y, weights=weights).solve_shared(errors="cluster")
    without = learned(X, y, weights=weights).solve_shared(errors="cluster")
    assert_allclose([model.coef, model.std_errors], [[*without.coef, 0], [*without.std_errors, np.nan]], rtol=1e-10)


def test_a_category_gives_a_second_set_of_effects():
    X, y = panel()
    year = np.arange(400) % 3
    model = learned(np.column_stack([X, year]), y, categorical=[3]).solve_shared(errors="cluster")
    expected = learned(np.column_stack([X, year == 1, year == 2]), y).solve_shared(errors="cluster")
    assert_allclose(model.to_frame().dropna()[["coef", "std_error"]].T, [expected.coef, expected.std_errors], rtol=1e-9)


@pytest.mark.parametrize("periods", [127, 150, 252, 300])
def test_a_long_balanced_panel_gives_the_two_way_fit(periods):
    rng, (unit, period) = np.random.default_rng(0), np.divmod(np.arange(20 * periods), periods)
    x, noise = rng.normal(size=(2, 20, periods))
    y = 2 * x + noise + np.arange(20)[:, None] + np.sin(np.arange(periods))
    keyed = KeyedRidge(StreamingRidge(0, categorical=["period"]))
    keyed.update({"x": x.ravel(), "period": period}, y.ravel(), keys=unit)
    swept = x - x.mean(axis=0) - x.mean(axis=1, keepdims=True) + x.mean()
    assert keyed.solve_shared().coef[0] == pytest.approx(np.sum(swept * y) / np.sum(swept**2), rel=1e-11)


@pytest.mark.parametrize("errors", ["classical", "cluster"])
@pytest.mark.parametrize("bits", [1, 4])
def test_a_rate_that_differs_within_keys_only_in_its_last_bits_is_absorbed(bits, errors):
    X, y = panel()
    rate = (0.05 + KEYS / 1000) * (1 + 2.0**-52 * np.random.default_rng(3).integers(2**bits, size=400))
    model, without = (learned(each, y).solve_shared(errors=errors) for each in (np.column_stack([X, rate]), X))
    assert_allclose([model.coef, model.std_errors], [[*without.coef, 0], [*without.std_errors, np.nan]], rtol=1e-10)
    assert_allclose(model.intercept, without.intercept, rtol=1e-10)


def test_features_that_differ_by_a_constant_of_each_key_are_collinear():
    X, y = panel()
    shifted = X[:, 0] + 1e4 * np.sin(KEYS)
    model, without = (learned(each, y).solve_shared() for each in (np.column_stack([X, shifted]), X))
    half = without.coef[0] / 2
    assert_allclose(model.coef, [half, *without.coef[1:], half], rtol=1e-8)


@pytest.mark.filterwarnings("ignore:.*singleton", "ignore:The inplace keyword")
def test_given_folds_are_the_clusters():
    X, y = panel()
    state, keyed = KEYS % 30, KeyedRidge(StreamingRidge(0, folds=31))
    keyed.update(X, y, keys=KEYS, fold=state, weights=WEIGHTS)
    model = SharedModel.from_bytes(keyed.solve_shared(errors="cluster").to_bytes())
    data = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=y, key=KEYS, state=state, w=WEIGHTS)
    expected = pyfixest.feols("y ~ a + b + c | key", data, vcov={"CRV1": "state"}, weights="w")
    assert_allclose(model.to_frame()[["lower", "upper"]], expected.confint(), rtol=1e-9)
    assert "clustered by fold (30 clusters)" in str(model.summary())


def test_folds_that_are_only_row_numbers_leave_the_keys_as_the_clusters():
    X, y = panel()
    with_folds, without = (learned(X, y, folds=folds).solve_shared(errors="cluster") for folds in (7, None))
    assert_allclose(with_folds.cov, without.cov, rtol=1e-10)


def test_a_key_that_lies_in_two_given_folds_is_refused():
    X, y = panel()
    keyed = KeyedRidge(StreamingRidge(0, folds=31))
    keyed.update(X, y, keys=KEYS, fold=KEYS % 30)
    keyed.update_one(X[0], y[0], key=KEYS[0], fold=30)
    merged = keyed.blank().merge(KeyedRidge.from_bytes(keyed.to_bytes()))
    with pytest.raises(InputError, match=f"key {KEYS[0]} has rows in folds {KEYS[0] % 30} and 30"):
        merged.solve_shared(errors="cluster")
    assert merged.solve_shared().errors == "classical"


def test_what_it_cannot_serve():
    X, y = panel()
    with pytest.raises(NoDataError):
        KeyedRidge(StreamingRidge()).solve_shared()
    with pytest.raises(NoDataError):
        learned(X, y, weights=np.zeros(400)).solve_shared()
    with pytest.raises(NoDataError, match="in 3 keys"):
        learned(X, y, keys=KEYS % 3).solve_shared(errors="cluster")
    with pytest.raises(NoDataError, match="key 'new'"):
        learned(X, y).solve_shared().predict(X[:1], keys=["new"])
    with pytest.raises(InputError, match="intercept"):
        learned(X, y).solve_shared().contrast({"(intercept)": 1})


@pytest.mark.parametrize("name", ["predict_interval", "predict_sd", "intercept_std_error"])
def test_a_member_that_it_lacks_says_what_has_it(name):
    X, y = panel()
    keyed = learned(X, y, keys=KEYS % 5)
    for model, remedy in (keyed.solve_shared(), r"keyed\[key\].solve\(\)"), (keyed.solve(), r"statistics=True\)"):
        with pytest.raises(InputError, match=rf"has no {name}: .*{remedy}.{name}$"):
            getattr(model, name)
        assert not hasattr(model, name)
    assert hasattr(keyed.solve(statistics=True), name)
    assert hasattr(keyed[0].solve(), name)


def test_an_sd_or_a_statistic_that_a_table_lacks_says_what_has_it():
    X, y = panel()
    keyed = learned(X, y, keys=KEYS % 5)
    table, own = keyed.solve(), r"keyed\[key\].solve\(\)"
    for ask, remedy in (
        (lambda: table.predict_one(X[0], key=0, return_sd=True), r"statistics=True\).predict_sd"),
        (lambda: keyed.solve_shared().predict_one(X[0], key=0, return_sd=True), rf"{own}.predict_sd"),
        (lambda: table[0].predict_one(X[0], return_sd=True), rf"{own}.predict_sd"),
        (lambda: table[0].std_errors, rf"{own}.std_errors"),
    ):
        with pytest.raises(InputError, match=f"{remedy}$"):
            ask()


def test_the_models_that_those_errors_name_do_serve():
    X, y = panel()
    keyed, rows = learned(X, y, keys=KEYS % 5), pd.DataFrame(X).add_prefix("x").assign(key=KEYS % 5)
    ridge = StreamingRidge(alpha=0, terms=["x0", "x1", "x2", Category("key")])
    ridge.update(rows, y)
    middles = np.mean(ridge.solve().predict_interval(rows), axis=0)
    assert_allclose(middles, keyed.solve_shared().predict(X, keys=KEYS % 5), rtol=1e-9)
    with pytest.raises(InputError, match=r"KeyedModel has no std_errors: .* keyed.solve_shared\(\).std_errors"):
        _ = keyed.solve().std_errors
    with pytest.raises(AttributeError, match="has no attribute 'ceof'"):
        _ = keyed.solve_shared().ceof
