"""Public data sets, streamed through each solver, against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from oracles import assert_fit, feed
from streamridge import StreamingRidge


def read(folder, name):
    if name == "onedal":
        rows = np.loadtxt(folder / "onedal/linear_regression_train.csv", delimiter=",", usecols=range(12))
        return rows[:, :10], rows[:, 10:]
    if name == "wine":
        rows = pd.read_csv(folder / "real/winequality-red.csv", sep=";").to_numpy()
    else:
        rows = pd.read_csv(folder / "real/bike_hour.csv").drop(columns=["dteday", "casual", "registered"]).to_numpy()
    return rows[:, :-1], rows[:, -1]


@pytest.mark.parametrize("solver", ["cholesky", "qr", "cg"])
@pytest.mark.parametrize("name", ["onedal", "wine", "bike"])
def test_coefficients_are_scikit_learns(shared_data, name, solver):
    X, y = read(shared_data, name)
    expected = Ridge(1.0, solver="svd").fit(X, y)
    for size in (97, len(y)):
        assert_fit(feed(StreamingRidge(solver=solver), X, y, size).solve(), (expected.coef_, expected.intercept_), 1e-9)


def test_least_squares_is_onedals_trained_model(shared_data):
    model = feed(StreamingRidge(0), *read(shared_data, "onedal"), 250).solve()
    trained = np.loadtxt(shared_data / "onedal/linear_regression_trained_model.csv", delimiter=",", usecols=range(11))
    np.testing.assert_allclose(np.column_stack([model.intercept, model.coef]), trained, atol=1e-3)
