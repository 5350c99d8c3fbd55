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
    for model in (keyed.solve_shared(), keyed.solve()):
        with pytest.raises(InputError, match=rf"has no {name}: .* keyed\[key\].solve\(\).{name}$"):
            getattr(model, name)
        assert not hasattr(model, name)
    assert hasattr(keyed[0].solve(), name)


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
