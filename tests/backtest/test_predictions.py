"""Each row is predicted as a live model would have, and as a batch fit of the rows known by then does."""

from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_array
from statsmodels.regression.rolling import RollingOLS

from backtest.replays import assert_close, batch_fits, in_chunks, live_loop, rows_of, times_of
from streamridge import Backtest, Decay, KeyedRidge, StreamingRidge, Window
from streamridge.terms import Category, Cross, Filled, Hashed, Spline

SECOND = timedelta(seconds=1)
MEMORIES = [
    None,
    Decay(25),
    Decay(40 * SECOND),
    Window(20, 1),
    Window(23, 5),
    Window(6, 6),
    Window(100, 40),
    Window(50 * SECOND, 8 * SECOND),
]


def template_of(rows, borrow=0, **options):
    ridge = StreamingRidge(**options)
    return KeyedRidge(ridge, borrow) if "keys" in rows else ridge


def untidy_rows(n, keys, timed):
    rows, rng = rows_of(n, keys=keys), np.random.default_rng(2)
    rows["weights"] = rng.choice([0, 0.5, 1, 3], n)
    rows["y"][rng.random(n) < 0.1] = np.nan
    return rows | {"time": times_of(n)} if timed else rows


@pytest.mark.parametrize("memory", MEMORIES, ids=repr)
@pytest.mark.parametrize("keys", [None, 11])
@pytest.mark.parametrize("delay", [0, 3, 9 * SECOND], ids=str)
def test_it_equals_batch_fits_whole_or_in_chunks(memory, keys, delay):
    rows = untidy_rows(700, keys, timed=isinstance(delay, timedelta) or bool(memory and memory.timed))
    expected = batch_fits(memory, 0.7, **rows, delay=delay, min_rows=2)
    for cuts in ([], [1, 2, 2, 37, 38, 650]):
        test = Backtest(template_of(rows, alpha=0.7, memory=memory), delay, min_rows=2)
        steps = in_chunks(test, rows, cuts, coef=True)
        for name, values in zip(("predictions", "coef", "intercept"), expected, strict=True):
            assert_close(np.concatenate([getattr(chunk, name) for chunk in steps]), values)
        scored = ~np.isnan(errors := expected[0] - rows["y"])
        assert_close(test.errors, [[np.average(errors[scored] ** 2, weights=rows["weights"][scored])]])


@pytest.mark.parametrize("memory", MEMORIES, ids=repr)
@pytest.mark.parametrize("delay", [0, 2, 9 * SECOND], ids=str)
def test_keys_borrow_as_live_ones_do(memory, delay):
    rows = untidy_rows(250, 9, timed=isinstance(delay, timedelta) or bool(memory and memory.timed))
    template = template_of(rows, borrow=7, memory=memory)
    expected = live_loop(template, **rows, delay=delay)
    for cuts in ([], [3, 4, 100]):
        steps = in_chunks(Backtest(template, delay), rows, cuts)
        assert_close(np.concatenate([chunk.predictions for chunk in steps]), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"fit_intercept": False},
        {"standardize": True},
        {"penalty_factor": [0, 1, 5]},
        {"solver": "qr"},
        {"solver": "positive"},
        {"folds": 3},
        {"precision": "double", "track_error": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("memory", [Decay(30), Window(12, 2)], ids=repr)
def test_options_mean_what_they_do_live(options, memory):
    rows = rows_of(120, keys=3)
    template = template_of(rows, memory=memory, **options)
    steps = in_chunks(Backtest(template), rows, [50])
    assert_close(np.concatenate([chunk.predictions for chunk in steps]), live_loop(template, **rows))


@pytest.mark.parametrize("memory", [Decay(30), Window(12, 2), Window(80, 40)], ids=repr)
@pytest.mark.parametrize("gaps", [0, 0.2])
def test_several_targets_with_their_own_alphas_and_gaps(memory, gaps):
    rows, rng = rows_of(240, keys=2), np.random.default_rng(3)
    rows["y"] = rows["y"][:, None] + rng.normal(size=(240, 3))
    rows["y"][60:160][rng.random((100, 3)) < gaps] = np.nan
    template = template_of(rows, alpha=[0.1, 0.1, 8], memory=memory, on_invalid="skip")
    steps = in_chunks(Backtest(template), rows, [50, 120, 170], coef=True)
    assert steps[0].coef.shape == (50, 3, 3)
    assert_close(np.concatenate([chunk.predictions for chunk in steps]), live_loop(template, **rows))


@pytest.mark.parametrize("memory", [None, Decay(50), Window(30, 1), Window(120, 40)], ids=repr)
def test_large_offsets_cost_no_digits(memory):
    rows = rows_of(600)
    rows["X"] += [1e9, -1e7, 0]
    steps = Backtest(StreamingRidge(0.01, memory=memory)).run(**rows, coef=True)
    predictions, coefs, _ = batch_fits(memory, 0.01, **rows)
    assert_close(steps.predictions, predictions)
    assert_close(steps.coef, coefs)


@pytest.mark.parametrize("memory", [Window(30, 1), Window(30, 10), Window(120, 40)], ids=repr)
def test_a_spike_leaves_no_trace_once_it_has_left_the_window(memory):
    rows = rows_of(700)
    expected = batch_fits(memory, 1.0, **rows)[0]
    rows["X"][100, 1], rows["y"][105] = 1e13, -1e15
    predictions = Backtest(StreamingRidge(memory=memory, on_invalid="skip")).run(**rows).predictions
    assert_close(predictions[107 + memory.size :], expected[107 + memory.size :])


@pytest.mark.parametrize("memory", [None, Decay(50), Window(30, 1), Window(120, 40)], ids=repr)
@pytest.mark.parametrize("keys", [None, 3])
def test_collinear_starts_get_the_minimum_norm_answer(memory, keys):
    rows = rows_of(300, p=4, keys=keys)
    rows["X"][:40, 3] = rows["X"][:40, 0]
    template = template_of(rows, alpha=0, memory=memory)
    predictions = Backtest(template).run(**rows).predictions
    assert_close(predictions, live_loop(template, **rows))
    assert_close(predictions, batch_fits(memory, 0, **rows)[0])


@pytest.mark.parametrize("memory", [Decay(20), Window(12, 1), Window(60 * SECOND, 20 * SECOND)], ids=repr)
@pytest.mark.parametrize("keys", [None, 2])
def test_a_model_too_wide_for_lanes(memory, keys):
    rows = rows_of(45, p=130, keys=keys) | {"time": times_of(45), "weights": 1.0 + np.arange(45) % 3}
    rows["y"][::11] = np.nan
    test = Backtest(template_of(rows, memory=memory), delay=1, min_rows=4)
    steps = in_chunks(test, rows | {"X": csr_array(rows["X"])}, [10], coef=True)
    expected = batch_fits(memory, 1.0, **rows, delay=1, min_rows=4)
    for name, values in zip(("predictions", "coef", "intercept"), expected, strict=True):
        assert_close(np.concatenate([getattr(chunk, name) for chunk in steps]), values)


def test_rolling_betas_are_those_of_statsmodels():
    rows = rows_of(1500, p=4)
    steps = Backtest(StreamingRidge(0, memory=Window(60, 1)), min_rows=60).run(**rows, coef=True)
    rolling = RollingOLS(rows["y"], np.column_stack([np.ones(1500), rows["X"]]), window=60).fit().params
    assert np.isnan(steps.coef[:60]).all()
    assert_close(np.column_stack([steps.intercept, steps.coef])[1:], rolling[:-1])


def shop_frame(n):
    rng = np.random.default_rng(4)
    shops = np.array(["rome", "lyon", "oslo", "bern"])[(rng.random(n) * np.linspace(1, 4, n)).astype(int)]
    frame = pd.DataFrame({"price": rng.normal(size=n), "shop": shops, "wind": rng.normal(size=n)})
    return frame, frame["price"].to_numpy() + (shops == "oslo") + rng.normal(size=n)


@pytest.mark.parametrize("form", [lambda frame: frame, lambda frame: pl.DataFrame(frame.to_dict("list")), "records"])
@pytest.mark.parametrize(
    "declared",
    [
        {"categorical": ["shop"]},
        {"terms": [Cross(Category("shop"), "price"), Filled("wind"), Spline("price", [-1, 0, 1]), Hashed("shop", 40)]},
    ],
    ids=["categorical", "terms"],
)
def test_levels_that_come_late_in_any_form(form, declared):
    frame, y = shop_frame(150)
    records, template = frame.to_dict("records"), StreamingRidge(memory=Window(40, 4), **declared)
    rows = {"X": records if form == "records" else form(frame), "y": y}
    steps = in_chunks(Backtest(template, delay=2), rows, [10, 70], coef=True)
    assert len(steps[0].features) == steps[0].coef.shape[1] < steps[2].coef.shape[1]
    assert_close(np.concatenate([chunk.predictions for chunk in steps]), live_loop(template, records, y, delay=2))


@pytest.mark.parametrize("memory", [None, Decay(50), Window(30, 1), Window(120, 40)], ids=repr)
def test_levels_at_alpha_zero_get_the_minimum_norm_answer(memory):
    frame, y = shop_frame(400)
    frame, y = frame[::-1], np.where(np.arange(400) % 9, y[::-1], np.nan)  # so that levels fall silent
    steps = in_chunks(
        Backtest(StreamingRidge(0, memory=memory, categorical=["shop"])), {"X": frame, "y": y}, [150], coef=True
    )
    design = pd.get_dummies(frame, prefix_sep="=")[list(steps[0].features)].to_numpy(float)
    assert_close(np.concatenate([chunk.coef for chunk in steps]), batch_fits(memory, 0, design, y)[1])


def test_levels_at_alpha_zero_in_rows_of_no_weight():
    frame, y = shop_frame(20)
    steps = Backtest(StreamingRidge(0, categorical=["shop"], standardize=True)).run(frame, y, weights=np.zeros(20))
    assert np.isnan(steps.predictions).all()


def test_a_long_run_gives_coefficients_for_its_last_features():
    frame, y = shop_frame(12_000)
    steps = Backtest(StreamingRidge(categorical=["shop"])).run(frame, y, coef=True)
    design = pd.get_dummies(frame, prefix_sep="=")[list(steps.features)].to_numpy(float)
    assert_close((design * steps.coef).sum(axis=1) + steps.intercept, steps.predictions)
    assert not np.isnan(steps.predictions[1:]).any()


@pytest.mark.parametrize("memory", [Decay(500), Window(50, 1), Window(400, 100)], ids=repr)
@pytest.mark.parametrize("keys", [None, 30])
def test_long_runs_are_the_same_on_any_number_of_threads(memory, keys):
    rows = rows_of(300_000, p=2, keys=keys)
    one, two = (Backtest(template_of(rows, memory=memory, threads=n)).run(**rows).predictions for n in (1, 2))
    np.testing.assert_array_equal(one, two)
    for row in (262_143, 262_144, 299_999):
        live, key = template_of(rows, memory=memory), {"keys": rows["keys"][row : row + 1]} if keys else {}
        live.update(**{name: values[:row] for name, values in rows.items()})
        assert_close(two[row], live.predict(rows["X"][row : row + 1], **key))
