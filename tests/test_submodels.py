"""`solve(features=...)`, against a model that never saw the other features."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from oracles import assert_fit, batch_fit, make_rows
from streamridge import InputError, RidgeModel, StreamingRidge
from streamridge.terms import Category, Cross, Spline

X, Y = make_rows(200, 4, 2)
FRAME = pd.DataFrame(X, columns=[*"abcd"]).assign(shop=np.resize(["oslo", "lyon", "rome"], 200))
SPLINE, CROSS = Spline("b", knots=[-2, 0, 2]), Cross(Category("shop"), "c")


def learned(X, y, alpha=2.0, **options):
    ridge = StreamingRidge(alpha, **options)
    ridge.update(X, y)
    return ridge


def assert_same(model, expected):
    model = RidgeModel.from_bytes(model.to_bytes())
    assert (model.features, model.columns) == (expected.features, expected.columns)
    for name in ("coef", "intercept", "cov", "r2", "residual_sd", "effective_df"):
        assert_allclose(getattr(model, name), getattr(expected, name), rtol=1e-9, atol=1e-13, err_msg=name)
    rows = FRAME[list(model.columns)]
    assert_allclose(model.predict_interval(rows), expected.predict_interval(rows), rtol=1e-9)
    assert_allclose(model.predict_one(FRAME.iloc[0].to_dict()), expected.predict(rows)[0], rtol=1e-9)


@pytest.mark.parametrize("features", [[3, 0], ["x3", "x0"], np.array([3, 0, 3])], ids=str)
def test_columns_of_an_array(features):
    ridge = learned(X, Y, penalty_factor=[1, 2, 3, 4], standardize=True)
    model = ridge.solve(features=features)
    assert_fit(model, batch_fit(X[:, [3, 0]], Y, 2.0, factors=[4, 1], standardize=True))
    assert_allclose(model.predict(X[:, [3, 0]]), X[:, [3, 0]] @ model.coef.T + model.intercept)
    assert ridge.solve().coef.shape == (2, 4)


@pytest.mark.parametrize("more", [{}, {"errors": "cluster"}, {"l1": 30.0}], ids=str)
def test_named_columns_and_categories(more):
    options = {"categorical": ["shop"], "folds": 8, "on_invalid": "skip"}
    gaps = np.where(np.arange(400).reshape(200, 2) % 7, Y, np.nan)
    ridge = learned(FRAME, gaps, penalty_factor={"a": 9, "shop": 3}, **options)
    expected = learned(FRAME[["shop", "d", "b"]], gaps, penalty_factor={"shop": 3}, **options).solve(**more)
    assert_same(ridge.solve(features=["shop", "d", "b"], **more), expected)


@pytest.mark.parametrize("features", [[CROSS, "b"], [str(CROSS), SPLINE]], ids=str)
def test_terms(features):
    ridge = learned(FRAME, Y, terms=["a", SPLINE, Category("shop"), CROSS])
    assert_same(ridge.solve(features=features), learned(FRAME, Y, terms=[CROSS, SPLINE]).solve())


def test_single_levels():
    model = learned(FRAME, Y, 0, categorical=["shop"]).solve(features=["a", "shop=rome"])
    design = np.column_stack([X[:, 0], FRAME.shop == "rome"])
    assert_fit(model, batch_fit(design, Y, 0))
    assert_allclose(model.predict(FRAME), design @ model.coef.T + model.intercept)
    assert_allclose(model.std_errors, learned(design, Y, 0).solve().std_errors)


@pytest.mark.parametrize(
    "features", [[], ["z"], [9], [True], [["a"]], 1.5, ["shop=oslo:c"], ["shop=oslo", CROSS]], ids=str
)
def test_bad_features(features):
    with pytest.raises(InputError, match="features"):
        learned(FRAME, Y, terms=["a", Category("shop"), CROSS]).solve(features=features)
