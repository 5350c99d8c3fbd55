"""`backtest`, against a loop that fits the earlier rows afresh for each row."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.regression.rolling import RollingOLS

from streamridge import Decay, StreamingRidge
from streamridge.cli import backtesting

RUN = "backtest history.csv --target y --features a,b"

pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(backtesting, "RUN_VALUES", 400)


@pytest.fixture
def history(cli):
    random, n = np.random.default_rng(0), 240
    table = pd.DataFrame(random.normal(size=(n, 2)).round(3), columns=["a", "b"])
    table["day"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(n) // 3, unit="D")
    table["shop"] = random.choice(["x", "y", "z"], n)
    table["w"] = random.integers(1, 4, n)
    table["y"] = (np.sin(np.arange(n) / 30) * 3 * table.a - table.b + random.normal(0, 0.3, n)).round(3)
    table["z"] = (table.b + random.normal(size=n)).round(3)
    table.to_csv("history.csv", index=False)
    return table


def replayed(table, weights_for, *, alpha=1.0, min_rows=1, features=("a", "b"), target="y"):
    """`weights_for(row)` gives every row's weight in the fit that predicts that one."""
    X, y = np.column_stack([np.ones(len(table)), table[list(features)]]).astype(float), table[target].to_numpy()
    penalty, predictions = np.diag([0] + [alpha] * len(features)), np.full(len(table), np.nan)
    for row in range(len(table)):
        weights = np.where(np.isnan(y), 0.0, weights_for(row))
        if np.count_nonzero(weights) >= min_rows:
            coef = np.linalg.solve(X.T * weights @ X + penalty, X.T * weights @ np.nan_to_num(y))
            predictions[row] = X[row] @ coef
    return predictions


def earlier(table, half_life=np.inf):
    rows = np.arange(len(table))
    return lambda row: (rows < row) * 0.5 ** (np.maximum(row - 1 - rows, 0) / half_life)


def rmse(predictions, actual):
    return np.sqrt(np.nanmean((predictions - actual) ** 2))


def assert_written(expected, column="predicted_y"):
    written = pd.read_csv("out.csv", skip_blank_lines=False)[column]
    np.testing.assert_allclose(written, expected, rtol=1e-8, atol=1e-10)


def test_each_row_is_predicted_from_the_rows_before_it(cli, history):
    result = cli.json(RUN, "--min-rows", 10, "--predictions", "out.csv", "--keep", "shop")
    expected = replayed(history, earlier(history), min_rows=10)
    assert_written(expected)
    assert pd.read_csv("out.csv").shop.tolist() == history.shop.tolist()
    assert result["candidates"] == [result["best"]] == [{"alpha": 1, "rmse": pytest.approx(rmse(expected, history.y))}]
    assert (result["learned"], result["scored"]) == (240, 230)


def test_a_grid_is_scored_and_its_best_goes_live(cli, history, assert_batch_fit):
    history[:200].to_csv("history.csv", index=False)
    past, grid = history[:200], "--half-life 5,50,none --alphas 0.1,30 --min-rows 5"
    result = cli.json(f"{RUN} {grid} --out live.ridge --plot errors.png")
    expected = [
        rmse(replayed(past, earlier(past, half_life), alpha=alpha, min_rows=5), past.y)
        for half_life in (5, 50, np.inf)
        for alpha in (0.1, 30)
    ]
    assert [candidate["rmse"] for candidate in result["candidates"]] == pytest.approx(expected)
    assert result["best"] == {"half_life": "5", "alpha": 0.1, "rmse": pytest.approx(min(expected))}
    assert Path("errors.png").read_bytes().startswith(b"\x89PNG")
    [best] = [line for line in cli(f"{RUN} {grid}").out.splitlines() if line.endswith("best")]
    assert best.split() == ["half-life", "5", "0.1", f"{min(expected):.6g}", "best"]

    history.to_csv("history.csv", index=False)
    resumed = cli.json("fit history.csv --resume --out live.ridge")
    assert (resumed["learned"], resumed["replayed"]) == (40, 200)
    assert_batch_fit(resumed, history[["a", "b"]], history.y, alpha=0.1, weights=earlier(history, 5)(240))


def test_labels_wait_for_their_delay_in_time(cli, history):
    history[:100].to_csv("early.csv", index=False)
    history[100:].to_parquet("late.parquet")
    options = "--target y --features a,b --weights w --time day --half-life 1w --delay 2d --predictions out.csv"
    result = cli.json(f"backtest early.csv late.parquet {options}")
    days = np.arange(240) // 3
    expected = replayed(history, lambda row: history.w * (days <= days[row] - 2) * 0.5 ** ((days[row] - 2 - days) / 7))
    assert_written(expected)
    warm = np.array([np.count_nonzero(history.w[days <= day - 2]) >= 14 for day in days])
    mean_square = np.average((expected - history.y)[warm] ** 2, weights=history.w[warm])
    assert result["scored"] == np.count_nonzero(history.w[warm])
    assert result["best"] == {"half_life": "7d", "alpha": 1, "rmse": pytest.approx(mean_square**0.5)}


def test_keys_have_their_own_histories_and_delays(cli, history):
    cli(RUN, "--key", "shop", "--delay", 2, "--predictions", "out.csv")
    expected = np.empty(240)
    for _, own in history.groupby("shop"):
        expected[own.index] = replayed(own, lambda row, own=own: np.arange(len(own)) < row - 2)
    assert_written(expected)


def test_keys_borrow_only_from_earlier_times(cli, history):
    cli(RUN, "--key", "shop", "--borrow", 8, "--time", "day", "--predictions", "out.csv", "--out", "live.ridge")

    def weights_for(row):
        known = history.day < history.day[row]
        return known * ((history.shop == history.shop[row]) + 8 / max(known.sum(), 1))

    assert_written(replayed(history, weights_for))
    assert cli.json("fit history.csv --resume --out live.ridge")["replayed"] == 240


def test_rolling_betas(cli, history):
    cli(f"{RUN} --window 20 --step 1 --alpha 0 --min-rows 20 --coef --predictions out.csv")
    betas = RollingOLS(history.y, sm.add_constant(history[["a", "b"]]), window=20).fit().params.shift()
    for column, name in {"intercept_y": "const", "coef_y_a": "a", "coef_y_b": "b"}.items():
        assert_written(betas[name], column)


def test_rolling_statistics(cli, history):
    cli(f"{RUN} --window 20 --step 1 --alpha 0 --min-rows 20 --coef --statistics --predictions out.csv")
    design = sm.add_constant(history[["a", "b"]])
    fits = RollingOLS(history.y, design, window=20).fit()
    for column, name in {"intercept_std_error_y": "const", "std_error_y_a": "a", "std_error_y_b": "b"}.items():
        assert_written(fits.bse[name].shift(), column)
    assert_written(fits.rsquared.shift(), "r2_y")
    assert_written(np.sqrt(fits.mse_resid).shift(), "residual_sd_y")
    covariances = fits.cov_params().to_numpy().reshape(-1, 3, 3)
    variances = np.einsum("ni,nij,nj->n", design[1:], covariances[:-1], design[1:])
    assert_written(np.sqrt([np.nan, *variances]), "predict_sd_y")


def test_categories_and_several_targets(cli, history):
    history.loc[:150, "shop"] = history.shop.replace("z", "x")
    history.loc[::7, "z"] = np.nan
    history.to_csv("history.csv", index=False)
    cli(f"{RUN} --target z --categorical shop --predictions out.csv")
    table = history.join(pd.get_dummies(history.shop, prefix="is"))
    for target in "yz":
        expected = replayed(table, earlier(table), features=["a", "b", "is_x", "is_y", "is_z"], target=target)
        assert_written(expected, f"predicted_{target}")


@pytest.mark.parametrize("unusable", [[60], list(range(130))])
def test_unusable_rows_are_as_if_absent_and_rows_without_a_target_are_predicted(cli, history, unusable):
    history.loc[unusable, "a"] = history.loc[[150, 239], "y"] = np.nan
    history.loc[200, "w"] = -1
    history.to_csv("history.csv", index=False)
    result = cli.json(f"{RUN} --weights w --coef --predictions out.csv")
    usable = history.drop([*unusable, 200])
    expected = replayed(usable, lambda row: usable.w * (np.arange(len(usable)) < row))
    assert_written(pd.Series(expected, usable.index).reindex(history.index))
    assert (result["left_out"]["rows"], result["learned"]) == (len(unusable) + 3, 237 - len(unusable))
    assert any(reason["first"].startswith("history.csv line 202") for reason in result["left_out"]["row_reasons"])


def test_a_row_that_goes_back_in_time_is_named_and_nothing_is_written(cli, history):
    history.loc[190, "a"], history.loc[200, "day"] = np.nan, history.day[0]
    history.to_csv("history.csv", index=False)
    message = cli.error(f"{RUN} --time day --predictions out.csv --out live.ridge")
    assert "history.csv line 202: its time is before" in message
    assert [path.name for path in Path().iterdir()] == ["history.csv"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--delay 1d", "give --time"),
        ("--half-life 5,1d", "give --time"),
        ("--window 10,20", "--step"),
        ("--half-life 5,soon", "'soon'"),
        ("--borrow 5", "give --key"),
        ("--coef", "give --predictions"),
        ("--alphas 1,2 --predictions out.csv", "one candidate"),
        ("--categorical shop --coef --predictions out.csv", "gain levels"),
        ("--min-rows 500", "smaller --min-rows"),
        ("--predictions history.csv", "also uses it"),
        ("--predictions same --out same", "also uses it"),
    ],
)
def test_refusals(cli, history, options, message):
    assert message in cli.error(f"{RUN} {options}")


def test_a_file_without_rows(cli):
    Path("history.csv").write_text("a,b,y\n")
    assert "no rows" in cli.error(RUN)


def test_robust_is_a_live_loop_whose_state_goes_on(cli, history):
    history.loc[[60, 130, 200], "y"] = 65535
    history.to_csv("history.csv", index=False)
    live, expected, downweighted = StreamingRidge(memory=Decay(20), robust=True), [np.nan], 0
    for row, event in enumerate(history[["a", "b"]].to_dict("records")):
        expected += [live.predict_one(event)] if row else []
        downweighted += live.update_one(event, history.y[row]).downweighted

    result = cli.json(f"{RUN} --half-life 20 --robust --predictions out.csv --out state")

    assert_written(expected)
    assert result["best"]["rmse"] < 2
    assert result["downweighted"] == downweighted >= 3
    assert result["notes"] == [f"--robust took over half the weight of {downweighted} rows"]
    assert StreamingRidge.load("state").update_one(event, 65535).downweighted == 1
