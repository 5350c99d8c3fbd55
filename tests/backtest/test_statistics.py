"""Each row's statistics are those of a batch fit of the rows known by then."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from statsmodels.regression.linear_model import WLS
from statsmodels.regression.rolling import RollingWLS

from backtest.replays import assert_close, in_chunks, remembered, rows_of, times_of
from streamridge import Backtest, Decay, KeyedRidge, NoDataError, StreamingRidge, Window

SECOND = timedelta(seconds=1)
FIELDS = ("std_errors", "intercept_std_error", "residual_sd", "r2", "predict_sd")


def joined(runs):
    return {name: np.concatenate([getattr(steps, name) for steps in runs]) for name in FIELDS}


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def test_rolling_statistics_are_those_of_statsmodels():
    rows = rows_of(1500, p=4) | {"weights": np.random.default_rng(1).uniform(0.5, 2, 1500)}
    steps = Backtest(StreamingRidge(0, memory=Window(60, 1)), min_rows=60).run(**rows, statistics=True)
    design = with_ones(rows["X"])
    rolling = RollingWLS(rows["y"], design, window=60, weights=rows["weights"]).fit()
    assert (steps.coef, steps.intercept) == (None, None)
    assert_close(np.column_stack([steps.intercept_std_error, steps.std_errors])[1:], rolling.bse[:-1])
    assert_close(steps.residual_sd[1:] ** 2, rolling.mse_resid[:-1])
    assert_close(steps.r2[1:], rolling.rsquared[:-1])
    assert_close(
        steps.predict_sd[1:] ** 2, np.einsum("ni,nij,nj->n", design[1:], rolling.cov_params()[:-1], design[1:])
    )


@pytest.mark.parametrize(
    "memory", [None, Window(40, 5), Window(120, 40), Window(300 * SECOND, 50 * SECOND), Decay(25)], ids=repr
)
@pytest.mark.parametrize("solver", ["auto", "positive"])
def test_each_key_has_those_of_its_own_rows(memory, solver):
    rows = rows_of(400, keys=2) | {"time": times_of(400) + np.arange(400)}
    rows["y"] += 20 * rows["X"].sum(axis=1)  # so that no bound holds
    test = Backtest(KeyedRidge(StreamingRidge(0, memory=memory, solver=solver)), min_rows=8)
    found = joined(in_chunks(test, rows, [130], statistics=True))
    for row in range(50, 400, 7):
        own = np.flatnonzero(rows["keys"][:row] == rows["keys"][row])
        decay = remembered(memory, rows["time"][own] if memory and memory.timed else np.arange(len(own)))
        own, decay = own[decay > 0], decay[decay > 0]
        fit = WLS(rows["y"][own], with_ones(rows["X"][own]), decay).fit()
        mean_decay = decay @ decay / decay.sum()
        # statsmodels takes weights for precisions, and so counts each decayed row as a whole one.
        scale = np.sqrt(fit.df_resid / (decay.sum() / mean_decay - 4))
        assert_close([found["intercept_std_error"][row], *found["std_errors"][row]], scale * fit.bse)
        assert_close(found["residual_sd"][row], scale * np.sqrt(fit.mse_resid / mean_decay))
        assert_close(found["r2"][row], fit.rsquared)
        assert_close(found["predict_sd"][row], scale * fit.get_prediction(with_ones(rows["X"][[row]])).se_mean)


def of_live_models(template, X, y, keys=None):
    live, k = template.blank(), y.shape[1:]
    expected = {name: np.full((len(y), *k, X.shape[1]) if name == "std_errors" else y.shape, np.nan) for name in FIELDS}
    for row in range(len(y)):
        try:
            model = (live if keys is None else live[keys[row]]).solve()
        except (NoDataError, KeyError):
            pass
        else:
            for name in FIELDS:
                expected[name][row] = model.predict_sd(X[[row]])[0] if name == "predict_sd" else getattr(model, name)
        live.update(X[[row]], y[[row]], **{} if keys is None else {"keys": keys[[row]]})
    return expected


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 0},
        {"alpha": [0.5, 8]},
        {"fit_intercept": False},
        {"standardize": True, "penalty_factor": [0, 1, 5]},
        {"solver": "qr"},
    ],
    ids=str,
)
@pytest.mark.parametrize("memory", [Window(30, 1), Decay(20)], ids=repr)
def test_from_the_first_row_they_are_those_of_a_live_model(options, memory):
    X, y = rows_of(70).values()
    X[:20, 2], X[:35, 1] = 1.0, X[:35, 0]
    Y = np.column_stack([y, y[::-1]])
    Y[40:50:3, 1] = np.nan
    template = StreamingRidge(memory=memory, on_invalid="skip", **options)
    found = joined(in_chunks(Backtest(template), {"X": X, "y": Y}, [38], statistics=True))
    for name, expected in of_live_models(template, X, Y).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-7, atol=1e-9, err_msg=name)


def test_a_grid_has_them_for_each_candidate():
    rows, memories, alphas = rows_of(120), [Decay(30), Window(40, 4)], [0, 5]
    grid = Backtest(StreamingRidge(), memories=memories, alphas=alphas).run(**rows, coef=True, statistics=True)
    assert grid.std_errors.shape == grid.coef.shape == (120, 2, 2, 3)
    for m, a in np.ndindex(2, 2):
        alone = Backtest(StreamingRidge(alphas[a], memory=memories[m])).run(**rows, statistics=True)
        for name in FIELDS:
            assert_close(getattr(grid, name)[:, m, a], getattr(alone, name))


def test_a_level_has_no_standard_error_until_it_is_learned():
    X, y = rows_of(5000, p=1).values()
    frame = pd.DataFrame(
        {"price": X[:, 0], "shop": np.array(["b", "c", "a"])[np.arange(5000) % 2 + (np.arange(5000) > 4000)]}
    )
    steps = Backtest(StreamingRidge(categorical=["shop"])).run(frame, y, coef=True, statistics=True)
    late = steps.features.index("shop=a")
    assert np.isnan(steps.std_errors[:4002, late]).all()
    assert (steps.coef[1:4002, late] == 0).all()
    before = StreamingRidge(categorical=["shop"])
    before.update(frame[:1000], y[:1000])
    assert_close(np.delete(steps.std_errors[1000], late), before.solve().std_errors)


def test_they_are_absent_unless_asked_for_and_nan_for_skipped_rows():
    rows, test = rows_of(40), Backtest(StreamingRidge(on_invalid="skip"))
    assert all(getattr(test.run(**rows, coef=True), name) is None for name in FIELDS)
    rows["X"][7] = np.nan
    found = joined(in_chunks(test, rows, [0], statistics=True))
    for name in FIELDS:
        np.testing.assert_array_equal(np.isnan(found[name]).reshape(40, -1).all(axis=1), np.arange(40) == 7)
