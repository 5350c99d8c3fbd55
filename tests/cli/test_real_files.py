"""The reference files fit as they stand, with no option about their dialect."""

import numpy as np
import pandas as pd
import pytest


def test_wine(cli, shared_data, assert_batch_fit):
    path = shared_data / "real/winequality-red.csv"
    table = pd.read_csv(path, sep=";")
    assert_batch_fit(cli.json("fit --target quality", path), table.drop(columns="quality"), table.quality)


def test_air_quality(cli, shared_data, assert_batch_fit):
    path, targets = shared_data / "real/AirQualityUCI.csv", ["CO(GT)", "NOx(GT)", "NO2(GT)"]
    result = cli.json(f"fit --target {','.join(targets)} --missing -200 --exclude NMHC(GT)", path)
    table = pd.read_csv(path, sep=";", decimal=",", na_values=[-200]).iloc[:, 2:15].drop(columns="NMHC(GT)")
    for target in targets:
        rows = table.drop(columns=set(targets) - {target}).dropna()
        assert_batch_fit(result, rows.drop(columns=target), rows[target])
    assert list(result["left_out"]["columns"]) == ["Date", "Time"]


def test_bike(cli, shared_data, assert_batch_fit):
    path = shared_data / "real/bike_hour.csv"
    table = pd.read_csv(path).drop(columns=["dteday", "casual", "registered"])
    result = cli.json("fit --target cnt --exclude casual,registered", path)
    assert_batch_fit(result, table.drop(columns="cnt"), table.cnt)


def test_housing(cli, shared_data, assert_batch_fit):
    path = shared_data / "real/housing.csv"
    result = cli.json("fit --target median_house_value --categorical ocean_proximity", path)
    table = pd.get_dummies(pd.read_csv(path).dropna(), prefix_sep="=")
    assert_batch_fit(result, table.drop(columns="median_house_value"), table.median_house_value)
    assert result["left_out"]["rows"] == 207


def test_onedal(cli, shared_data):
    result = cli.json("fit --target column11,column12 --alpha 0", shared_data / "onedal/linear_regression_train.csv")
    fitted = [[target["intercept"], *target["coef"].values()] for target in result["targets"].values()]
    published = np.loadtxt(shared_data / "onedal/linear_regression_trained_model.csv", delimiter=",")
    np.testing.assert_allclose(fitted, published, atol=1e-3)


@pytest.mark.parametrize("name", ["Longley", "Norris", "NoInt1", "NoInt2", "Pontius", "Filip", "Wampler1", "Wampler5"])
def test_nist(cli, shared_data, assert_batch_fit, name):
    path = shared_data / f"nist/{name}.csv"
    table = pd.read_csv(path)
    assert_batch_fit(cli.json("fit --target y", path), table.drop(columns="y"), table.y)
