"""Decay and windows."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from oracles import assert_fit, batch_fit, feed, make_rows
from streamridge import Decay, InputError, KeyedRidge, NoDataError, StreamingRidge, Window
from streams.ledger import MEMORIES, START, Setup, remembered

SECOND = timedelta(seconds=1)


@pytest.mark.parametrize("memory", MEMORIES)
def test_700_rows_give_the_same_model_however_they_are_split(memory):
    (X, y), rng, setup = make_rows(700, 4), np.random.default_rng(0), Setup(MEMORIES[memory])
    time = START + rng.integers(3, size=700).cumsum() - rng.integers(30, size=700) if setup.timed else None
    expected = batch_fit(X, y, weights=remembered(setup.memory, time if setup.timed else range(700)))
    for size in (1, 9, sorted(rng.choice(700, 20)), 700):
        assert_fit(feed(StreamingRidge(memory=setup.memory), X, y, size, time=time).solve(), expected)


@pytest.mark.parametrize(
    "memory", [Decay(9000), Window(50_000, 7000), Decay(900 * SECOND), Window(5000 * SECOND, 700 * SECOND)]
)
def test_large_batches(memory):
    (X, y), timed = make_rows(120_000, 5), memory.timed
    time, weights = START + np.arange(len(y)) / 8, np.random.default_rng(0).uniform(size=len(y))
    ridge = feed(StreamingRidge(memory=memory), X, y, 80_000, time=time if timed else None, weights=weights)
    assert_fit(ridge.solve(), batch_fit(X, y, weights=weights * remembered(memory, time if timed else range(len(y)))))


def test_the_newest_row_has_weight_one_and_alpha_does_not_decay():
    ridge = StreamingRidge(alpha=2, fit_intercept=False, memory=Decay(1))
    ridge.update(np.ones((3, 1)), [8, 4, 1])
    assert ridge.solve().coef[0] == pytest.approx((8 / 4 + 4 / 2 + 1) / (1 / 4 + 1 / 2 + 1 + 2))


def test_a_window_of_six_at_every_step():
    (X, y), ridge = make_rows(14, 2), StreamingRidge(memory=Window(6, 1))
    for stop in range(1, 15):
        ridge.update_one(X[stop - 1], y[stop - 1])
        assert_fit(ridge.solve(), batch_fit(X[:stop][-6:], y[:stop][-6:]))


@pytest.mark.parametrize(
    ("window", "held"),
    [
        (Window(6, 3), [1, 2, 3, 4, 5, 6, 4, 5, 6, 4, 5, 6]),
        (Window(5, 2), [1, 2, 3, 4, 5, 4, 5, 4, 5, 4, 5, 4]),
        (Window(4, 4), [1, 2, 3, 4, 1, 2, 3, 4, 1, 2, 3, 4]),
    ],
)
def test_the_oldest_step_leaves_at_once(window, held):
    (X, y), ridge = make_rows(12, 2), StreamingRidge(memory=window)
    for stop, count in enumerate(held, 1):
        ridge.update_one(X[stop - 1], y[stop - 1])
        assert (ridge.n_rows, ridge.solve().n_rows) == (stop, count)
        assert_fit(ridge.solve(), batch_fit(X[stop - count : stop], y[stop - count : stop]))


@pytest.mark.parametrize("size", [1, 30, 300])
@pytest.mark.parametrize("memory", [Window(100, 10), Decay(1)], ids=["window", "decay"])
def test_a_forgotten_outlier_leaves_no_trace(memory, size):
    (X, y), ridge = make_rows(300, 3), StreamingRidge(memory=memory)
    X[0, 1] = X[5, 1] = 1e13
    for start in range(0, 300, size):
        ridge.update(X[start : start + size], y[start : start + size])
        if start < 10:
            ridge.solve()
    assert_fit(ridge.solve(), batch_fit(X[200:], y[200:], weights=remembered(memory, range(100))), 1e-10)


@pytest.mark.parametrize("steps", [8, 128])
@pytest.mark.parametrize("keys", [None, 3])
def test_a_step_takes_a_constant_number_of_merges(steps, keys):
    (X, y), ridge = make_rows(1200, 2), StreamingRidge(memory=Window(steps, 1))
    model = KeyedRidge(ridge) if keys else ridge
    for row, (x, target) in enumerate(zip(X, y, strict=True)):
        model.update_one(x, target, **{"key": row % keys} if keys else {})
        model.solve()
    assert len(y) < model._state.store.complete.slots.queues["merges"].sum() <= 3 * len(y)


@pytest.mark.parametrize("size", [1, 500, 20_001])
@pytest.mark.parametrize("declared", [True, False], ids=["a category", "one-hot columns"])
def test_a_standardized_level_fades_like_any_other_row(size, declared):
    y, shop = np.append(50, np.random.default_rng(0).normal(0, 0.01, 20_000)), np.array(["rare"] + ["usual"] * 20_000)

    def features(shops):
        return {"shop": shops} if declared else {name: 1.0 * (shops == name) for name in ("rare", "usual")}

    ridge = StreamingRidge(standardize=True, memory=Decay(100), categorical=["shop"] * declared)
    for start in range(0, len(y), size) if size > 1 else [0]:
        ridge.update(features(shop[start : start + size]), y[start : start + size])
    for row in range(1, len(y)) if size == 1 else []:
        ridge.update_one({"shop": "usual"} if declared else [0, 1], y[row])
    assert np.abs(ridge.predict(features(np.array(["rare", "unseen", "usual"])))).max() < 0.01


@pytest.mark.parametrize(
    "make",
    [
        lambda: Decay(0),
        lambda: Decay(-SECOND),
        lambda: Decay("7d"),
        lambda: Decay(np.inf),
        lambda: Window(5, 6),
        lambda: Window(5.5, 1),
        lambda: Window(10, SECOND),
        lambda: Window(10**9, 1),
        lambda: StreamingRidge(memory=100),
    ],
)
def test_a_memory_without_meaning_is_refused(make):
    with pytest.raises(InputError, match="expected"):
        make()


def test_a_window_with_no_weight_has_no_data():
    (X, y), ridge = make_rows(6, 2), StreamingRidge(memory=Window(2, 1))
    ridge.update(X, y, weights=[1, 1, 1, 1, 0, 0])
    with pytest.raises(NoDataError):
        ridge.solve()


def test_a_step_may_begin_with_rows_of_no_weight():
    (X, y), weights, ridge = make_rows(6, 2), [1, 1, 1, 0, 0, 1], StreamingRidge(memory=Window(6, 3))
    for row, target, weight in zip(X, y, weights, strict=True):
        ridge.update_one(row, target, weight=weight)
        ridge.solve()
    assert_fit(ridge.solve(), batch_fit(X, y, weights=weights))


@pytest.fixture(scope="module")
def bikes(shared_data):
    table = pd.read_csv(shared_data / "real" / "bike_hour.csv")
    days = pd.to_datetime(table["dteday"], format="%m/%d/%y") - pd.Timestamp(0)
    categories = pd.DataFrame({"slot": 2 * table["hr"] + table["workingday"], "weather": table["weathersit"]})
    X = np.column_stack([pd.get_dummies(categories.astype(str)), table[["temp", "hum", "windspeed"]]]).astype(float)
    return X, table["cnt"].to_numpy(), (days.dt.total_seconds() + 3600 * table["hr"]).to_numpy()


def error_on_polls(memory, X, y, time):
    """The root mean squared error of predicting each poll of ten rows before learning it."""
    ridge, errors = StreamingRidge(0.1, memory=memory), []
    for start in range(0, len(y), 10):
        poll = slice(start, start + 10)
        if start:
            errors.append(ridge.predict(X[poll]) - y[poll])
        ridge.update(X[poll], y[poll], time=time[poll])
    assert_fit(ridge.solve(), batch_fit(X, y, 0.1, remembered(memory, time)), 1e-9)
    return np.sqrt(np.mean(np.concatenate(errors) ** 2))


def test_forgetting_follows_the_drift_of_the_bike_stream(bikes):
    assert error_on_polls(Decay(timedelta(days=7)), *bikes) < 57
    assert error_on_polls(None, *bikes) > 90
