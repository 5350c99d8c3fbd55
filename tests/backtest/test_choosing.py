"""What a backtest is for: honest errors, the best of a grid, a picture, and a model to go live with."""

import io
import sys
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from backtest.replays import assert_close, batch_fits, in_chunks, rows_of, times_of
from streamridge import Backtest, Decay, KeyedRidge, StreamingRidge, Window
from streamridge.analysis.backtest import progress

MINUTE = timedelta(minutes=1)
MEMORIES = [Decay(15), Window(30, 3), Window(8, 1), Window(120, 40), Decay(MINUTE), None]
ALPHAS = [0, 1, 50]


def test_a_grid_scores_every_candidate_on_the_same_rows():
    rows = rows_of(400, keys=3) | {"time": times_of(400)}
    test = Backtest(KeyedRidge(StreamingRidge()), delay=1, min_rows=7, memories=MEMORIES, alphas=ALPHAS)
    predictions = np.concatenate([steps.predictions for steps in in_chunks(test, rows, [90, 250])])

    expected = np.array([[batch_fits(m, a, **rows, delay=1, min_rows=7)[0] for a in ALPHAS] for m in MEMORIES])
    assert_close(predictions, expected.transpose(2, 0, 1))
    common = ~np.isnan(expected).any(axis=(0, 1))
    errors = ((expected - rows["y"])[:, :, common] ** 2).mean(axis=2)
    assert_close(test.errors, errors)
    assert errors[MEMORIES.index(test.best_memory), ALPHAS.index(test.best_alpha)] == errors.min()


def test_rows_that_one_candidate_cannot_predict_count_for_none():
    rows = rows_of(200)
    test = Backtest(StreamingRidge(), min_rows=10, memories=[Window(20, 20), None])
    predictions = test.run(**rows).predictions[:, :, 0]
    common = ~np.isnan(predictions[:, 0])
    assert 80 < common.sum() < 120
    assert_close(test.errors[:, 0], ((predictions - rows["y"][:, None])[common] ** 2).mean(axis=0))


def test_the_first_wild_fits_do_not_choose_the_best():
    rng = np.random.default_rng(8)
    X = rng.normal(size=(8000, 10))
    rows = {"X": X, "y": X.sum(axis=1) + rng.normal(size=8000), "keys": np.arange(8000) % 20}
    default, hasty = (Backtest(KeyedRidge(StreamingRidge()), min_rows=n, alphas=[1e-9, 30]) for n in (None, 1))
    np.testing.assert_array_equal(default.run(**rows).predictions, hasty.run(**rows).predictions)
    assert (default.best_alpha, hasty.best_alpha) == (1e-9, 30)
    assert default.errors.min() < 1.2


@pytest.mark.parametrize("solver", ["cholesky", "qr"])
@pytest.mark.parametrize(
    ("memories", "needed"),
    [
        ([Window(5, 1), Decay(3)], 16),
        ([Window(5, 1), Window(12, 3)], 10),
        ([Window(5, 1), Window(600 * MINUTE, 60 * MINUTE)], 16),
    ],
)
def test_labels_are_scored_once_the_longest_memory_is_warm(memories, needed, solver):
    X, y = rows_of(60).values()
    Y, weights = np.column_stack([y, -y]), np.ones(60)
    Y[:20, 1], weights[:4] = np.nan, 0
    test = Backtest(StreamingRidge(solver=solver), memories=memories)
    rows = {"X": np.column_stack([X, np.ones(60)]), "y": Y, "weights": weights, "time": np.arange(60.0)}
    runs = in_chunks(test, rows, [7, 30])
    scored = np.concatenate([steps.scored for steps in runs])
    np.testing.assert_array_equal(scored, np.arange(60)[:, None] >= np.array([4, 20]) + needed)
    predictions = np.concatenate([steps.predictions for steps in runs])
    assert_close(test.errors[:, 0], [np.mean((predictions[:, m, 0] - Y)[scored] ** 2) for m in range(2)])


@pytest.mark.parametrize("memory", MEMORIES, ids=repr)
@pytest.mark.parametrize(("borrow", "folds"), [(0, None), (0, 3), (5, None)])
def test_the_model_taken_out_has_learned_every_label_and_goes_on(memory, borrow, folds, tmp_path):
    rows = rows_of(600, keys=4) | {"time": times_of(600)}
    rows["y"][::7], rows["keys"][7] = np.nan, 99  # a key that never has a label
    test = Backtest(KeyedRidge(StreamingRidge(folds=folds), borrow), 2 * MINUTE, memories=MEMORIES, alphas=[3, 30])
    in_chunks(test, {name: values[:500] for name, values in rows.items()}, [200])
    test.model(memory, 3).save(tmp_path / "live.ridge")
    live, direct = (
        KeyedRidge.load(tmp_path / "live.ridge"),
        KeyedRidge(StreamingRidge(3, memory=memory, folds=folds), borrow),
    )

    labelled = np.flatnonzero(~np.isnan(rows["y"]))
    rows = {name: values for name, values in rows.items() if name != "time" or (memory and memory.timed)}
    direct.update(**{name: values[labelled] for name, values in rows.items()})
    live.update(**{name: values[labelled[labelled >= 500]] for name, values in rows.items()})
    assert (live.options, live.n_rows, live.clock, set(live)) == (
        direct.options,
        direct.n_rows,
        direct.clock,
        set(direct),
    )
    assert_close(*(model.predict(rows["X"][:4], keys=range(4)) for model in (live, direct)))
    if folds:
        assert_close(live.tune([1, 10]).errors, direct.tune([1, 10]).errors)


def test_the_model_is_the_best_by_default_and_leaves_the_backtest_as_it_was():
    rows, template = rows_of(900), StreamingRidge()
    tests = [Backtest(template, 5, memories=[None, Decay(60)], alphas=[1e4, 1]) for _ in range(2)]
    for test in tests:
        test.run(rows["X"][:800], rows["y"][:800])
    live = tests[0].model()
    assert (live.options.memory, live.options.alpha, live.n_rows, template.n_rows) == (Decay(60), 1, 800, 0)
    live.update(rows["X"], -rows["y"])
    np.testing.assert_array_equal(*(test.run(rows["X"][800:], rows["y"][800:]).predictions for test in tests))


def overlapping_noise(n):
    """The sum of the next 20 steps of a random walk, and features that drift slowly but know nothing of it."""
    rng = np.random.default_rng(6)
    X = np.column_stack([np.convolve(rng.normal(size=n + 49), np.ones(50), "valid") for _ in range(3)])
    return X, np.convolve(rng.normal(size=n + 19), np.ones(20), "valid")


@pytest.mark.parametrize("by_time", [False, True])
def test_no_setting_beats_zero_on_noise_20_steps_ahead(by_time):
    X, y = overlapping_noise(30_000)
    grid = {"memories": [Decay(5), Decay(50), Decay(500), Window(40, 1), None], "alphas": [0.1, 100, 1e6]}
    time = {"time": 60.0 * np.arange(len(y))} if by_time else {}
    honest, leaky = (Backtest(StreamingRidge(), delay, **grid) for delay in (20 * MINUTE if by_time else 20, 0))
    scored = honest.run(X, y, **time).scored
    leaky.run(X, y, **time)
    assert honest.errors.min() > np.mean(y[scored] ** 2)
    assert leaky.errors.min() < 0.5 * np.mean(y**2)


def test_keys_that_borrow_do_not_see_labels_of_their_own_time():
    rng = np.random.default_rng(7)
    y = np.repeat(rng.normal(size=300), 20)  # each day's shock, the same for all the keys
    rows = {"X": rng.normal(size=(6000, 2)), "y": y, "keys": np.tile(np.arange(20), 300)}
    honest, leaky = (Backtest(KeyedRidge(StreamingRidge(memory=Decay(3)), borrow=100)) for _ in range(2))
    honest.run(**rows, time=np.repeat(np.arange(300), 20))
    leaky.run(**rows)
    assert leaky.errors.item() < np.mean(y**2) < honest.errors.item()


def test_a_label_is_known_at_exactly_its_delay():
    time = pd.date_range("2025-03-01", periods=200, freq="100ms")
    test = Backtest(StreamingRidge(memory=Window(1, 1)), timedelta(milliseconds=300))
    predictions = test.run(np.zeros((200, 1)), np.arange(200.0), time=time).predictions
    np.testing.assert_array_equal(predictions, [*[np.nan] * 3, *range(197)])


@pytest.mark.parametrize("timed", [False, True])
def test_the_plot_has_errors_and_coefficients_over_time(timed):
    rows = rows_of(3000) | ({"time": times_of(3000)} if timed else {})
    rows["X"] = pd.DataFrame(rows["X"], columns=["$a$", "_b", "$\\c$"])
    test = Backtest(StreamingRidge(), memories=[Decay(100), None], alphas=[1, 1000])
    in_chunks(test, rows, [101, 1203])
    figure = test.plot()
    figure.savefig(io.BytesIO())

    errors, coefs = figure.axes
    assert errors.get_legend().get_texts()[0].get_text() == f"half-life 100 rows, alpha 1: {test.errors.min():.4g}"
    assert np.mean(errors.lines[0].get_ydata()) == pytest.approx(test.errors.min(), rel=0.05)
    drawn = {text.get_text(): line for text, line in zip(coefs.get_legend().get_texts(), coefs.lines, strict=True)}
    expected = Backtest(StreamingRidge(memory=Decay(100))).run(**rows, coef=True).coef[::8]
    assert_close(np.column_stack([drawn[name].get_ydata() for name in rows["X"]]), expected)
    assert coefs.get_xlabel() == ("time (UTC)" if timed else "row")


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_long_run_shows_a_bar_on_a_terminal_only(is_terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_BAR", 0)
    Backtest(StreamingRidge()).run(**rows_of(1000))
    assert ("1.00k" in stream.getvalue()) == is_terminal == bool(stream.getvalue())
