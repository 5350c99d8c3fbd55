"""Public data sets with gaps and categories, against scikit-learn."""

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from oracles import assert_fit, feed
from streamridge import StreamingRidge


def test_housing_with_blank_cells_and_a_late_category(shared_data):
    X = pd.read_csv(shared_data / "real" / "housing.csv")
    y = X.pop("median_house_value")
    ridge = feed(StreamingRidge(categorical=["ocean_proximity"], on_invalid="skip"), X, y, 1000)
    complete = X.notna().all(axis=1)
    design = pd.get_dummies(X[complete], prefix_sep="=", dtype=float)
    expected = Ridge(solver="svd").fit(design, y[complete])
    assert "ocean_proximity=ISLAND" in ridge.features
    assert (ridge.features, ridge.n_refused) == (tuple(design), 207)
    assert_fit(ridge.solve(), (expected.coef_, expected.intercept_), 1e-9)
    predictions = ridge.predict(X)
    np.testing.assert_allclose(predictions[complete], expected.predict(design), atol=1e-4)
    assert np.isnan(predictions[~complete]).all()


def test_air_quality_targets_each_have_their_own_gaps(shared_data):
    table = pd.read_csv(shared_data / "real" / "AirQualityUCI.csv", sep=";", decimal=",", na_values=[-200])
    X, Y = table.filter(regex="^(PT08.*|T|RH|AH)$"), table[["CO(GT)", "NOx(GT)", "NO2(GT)"]]
    model = feed(StreamingRidge(on_invalid="skip"), X, Y, 500).solve()
    assert model.targets == tuple(Y)
    for target, name in enumerate(Y):
        known = X.notna().all(axis=1) & Y[name].notna()
        expected = Ridge(solver="svd").fit(X[known], Y[name][known])
        np.testing.assert_allclose(model.coef[target], expected.coef_, rtol=1e-9)
        np.testing.assert_allclose(model.intercept[target], expected.intercept_, rtol=1e-9)
