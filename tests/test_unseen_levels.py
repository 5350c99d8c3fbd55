"""The uncertainty of a row whose level was never seen, against the posterior of a design that has a column for it."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from statsmodels.regression.linear_model import OLS

from streamridge import Backtest, KeyedModel, KeyedRidge, RidgeModel, StreamingRidge
from streamridge.terms import Category, Cross

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": RNG.normal(size=120), "c": ["rare", *RNG.choice(["a", "b"], 119)]})
Y = (ROWS.x + (ROWS.c == "a") + RNG.normal(size=120)).to_numpy()
NEW = pd.DataFrame({"x": [0.5, 0.5, 0.5, -2.0], "c": ["a", "rare", "new", "other"]})
LEVELS = ["a", "b", "rare", "new", "other"]
SLOPES = Cross(Category("c"), "x")


def design(rows, crossed=False):
    indicators = np.equal.outer(rows.c.to_numpy(), LEVELS)
    return np.column_stack([np.ones(len(rows)), rows.x, indicators, *[indicators * rows[["x"]].to_numpy()] * crossed])


def posterior(penalties, crossed=False):
    """The SDs and the 95% margins of the new rows."""
    X, new = design(ROWS, crossed), design(NEW, crossed)
    inverse = np.linalg.inv(X.T @ X + np.diag([0, *penalties]))
    hat = X @ inverse @ X.T
    df = len(X) - np.trace(hat)
    noise, leverages = np.sum((Y - hat @ Y) ** 2) / df, np.diag(new @ inverse @ new.T)
    return np.sqrt(noise * leverages), scipy.stats.t.ppf(0.975, df) * np.sqrt(noise * (1 + leverages))


def every_sd(template):
    """Those of the new rows, by each thing that gives them."""
    ridge, keyed = template.blank(), KeyedRidge(template)
    ridge.update(ROWS, Y)
    keyed.update(ROWS, Y, keys="k")
    model = RidgeModel.from_bytes(ridge.solve().to_bytes())
    table = KeyedModel.from_bytes(keyed.solve(statistics=True).to_bytes())
    for source, key in (ridge, None), (model, None), (keyed, "k"), (table, "k"):
        many, one = ({"keys": key}, {"key": key}) if key else ({}, {})
        yield source.predict_sd(NEW, **many)
        yield [source.predict_one(row, return_sd=True, **one)[1] for row in NEW.to_dict("records")]
    steps = Backtest(template).run(pd.concat([ROWS, NEW]), np.append(Y, [np.nan] * len(NEW)), statistics=True)
    yield steps.predict_sd[len(ROWS) :]
    keyed.update(NEW, np.zeros(len(NEW)), keys="another")
    yield keyed.predict_sd(NEW, keys="k")


@pytest.mark.parametrize(
    ("options", "factors"),
    [
        ({"categorical": ["c"]}, [1] * 6),
        ({"categorical": ["c"], "penalty_factor": {"c": 3, "c=new": 0.1}}, [1, 3, 3, 3, 0.1, 3]),
        ({"terms": ["x", Category("c"), SLOPES], "penalty_factor": [1, 2, 5]}, [1] + [2] * 5 + [5] * 5),
    ],
)
def test_it_has_the_variance_of_its_prior(options, factors):
    sds, margins = posterior(2.0 * np.array(factors), crossed="terms" in options)
    assert sds[0] < sds[1] < sds[2]
    for found in every_sd(StreamingRidge(2.0, **options)):
        assert_allclose(found, sds, rtol=1e-8)
    ridge = StreamingRidge(2.0, **options)
    ridge.update(ROWS, Y)
    for model in ridge, ridge.solve(features=options.get("terms", ["x", "c"])):
        assert_allclose(model.predict_interval(NEW).upper - model.predict(NEW), margins, rtol=1e-8)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 0},
        {"alpha": 10, "standardize": True},
        {"alpha": 0, "fit_intercept": False},
        {"penalty_factor": {"c": 0}, "fit_intercept": False},
    ],
)
def test_without_a_prior_it_is_undetermined(options):
    for found in every_sd(StreamingRidge(categorical=["c"], **options)):
        assert np.isnan(found).tolist() == [False, False, True, True]


def test_each_target_has_its_own_prior_and_there_may_be_any_number_of_levels():
    ridge = StreamingRidge([2.0, 0.5], categorical=["c"])
    ridge.update(ROWS, np.column_stack([Y, Y]))
    wanted = [posterior([alpha] * 6)[0][2] for alpha in (2.0, 0.5)]
    assert_allclose(ridge.predict_sd({"x": np.full(30_000, 0.5), "c": np.arange(30_000)}), [wanted] * 30_000, rtol=1e-8)


def test_clusters_cannot_judge_it():
    ridge = StreamingRidge(categorical=["c"], folds=31)
    ridge.update(ROWS[1:], Y[1:])
    assert np.isnan(ridge.solve(errors="cluster").predict_sd(NEW)).tolist() == [False, True, True, True]


def test_in_a_model_of_some_levels_it_belongs_to_the_rest():
    ridge = StreamingRidge(0, categorical=["c"])
    ridge.update(ROWS, Y)
    model = RidgeModel.from_bytes(ridge.solve(features=["x", "c=a"]).to_bytes())
    wanted = OLS(Y, design(ROWS)[:, :3]).fit().get_prediction(design(NEW)[:, :3]).se_mean
    assert_allclose(model.predict_sd(NEW), wanted, rtol=1e-10)


def test_an_invalid_row_beside_it_is_skipped():
    ridge = StreamingRidge(2.0, categorical=["c"], on_invalid="skip")
    ridge.update(ROWS, Y)
    rows = [{"x": np.nan, "c": "new"}, {"x": 0.5, "c": None}, {"x": 0.5, "c": [1]}, {"x": 0.5, "c": "new"}]
    assert_allclose(ridge.predict_sd(rows), [np.nan] * 3 + [posterior([2.0] * 6)[0][2]], rtol=1e-8)
