"""Under `robust`, a backtest weighs each label as a live loop does."""

import pickle
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from backtest.replays import assert_close, in_chunks, live_loop, rows_of, times_of
from streamridge import Backtest, Decay, KeyedRidge, StreamingRidge, Window

SECOND, STUCK = timedelta(seconds=1), 65535.0


def dirty_rows(n, keys=None, p=3):
    """Some absurd values come so early that their keys must give up their first rows."""
    rows, rng = rows_of(n, p, keys), np.random.default_rng(5)
    rows["weights"] = rng.choice([0, 0.5, 1, 3], n, p=[0.1, 0.3, 0.3, 0.3])
    rows["weights"][:8] = 1
    rows["y"][rng.random(n) < 0.1] = np.nan
    rows["y"][[1, 5, *range(30, n, 47)]] = STUCK
    rows["y"][41::59] += 20
    rows["X"][17::61, 1] = -STUCK
    return rows


def template_of(rows, borrow=0, **options):
    ridge = StreamingRidge(robust=True, **options)
    return KeyedRidge(ridge, borrow) if "keys" in rows else ridge


def assert_as_live(template, rows, delay=0, **options):
    expected = live_loop(template, **rows, delay=delay)
    for cuts in ([], [1, 3, 3, 38, 100]):
        steps = in_chunks(Backtest(template, delay), rows, cuts, **options)
        np.testing.assert_allclose(np.concatenate([chunk.predictions for chunk in steps]), expected, 1e-6, 1e-6)


@pytest.mark.parametrize(
    "memory", [None, Decay(25), Decay(40 * SECOND), Window(20, 1), Window(90 * SECOND, 8 * SECOND)]
)
@pytest.mark.parametrize(("keys", "borrow"), [(None, 0), (11, 0), (6, 7)])
@pytest.mark.parametrize("delay", [0, 3, 9 * SECOND], ids=str)
def test_it_equals_a_live_loop_whole_or_in_chunks(memory, keys, borrow, delay):
    rows = dirty_rows(300, keys)
    if isinstance(delay, timedelta) or (memory and memory.timed):
        rows["time"] = times_of(300)
    assert_as_live(template_of(rows, borrow, memory=memory), rows, delay)


@pytest.mark.parametrize(
    "options", [{"alpha": 0}, {"fit_intercept": False}, {"solver": "qr"}, {"solver": "positive"}, {"folds": 3}], ids=str
)
@pytest.mark.parametrize("borrow", [0, 5])
def test_options_mean_what_they_do_live(options, borrow):
    rows = dirty_rows(150, keys=3)
    assert_as_live(template_of(rows, borrow, memory=Decay(40), **options), rows, delay=1, statistics=True)


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_several_targets_share_a_weight(gaps):
    rows, rng = dirty_rows(150, keys=2), np.random.default_rng(3)
    rows["y"] = np.column_stack([rows["y"], 0 * rows["y"] + rng.normal(size=150)])
    rows["y"][60:90][rng.random((30, 2)) < gaps] = np.nan
    assert_as_live(template_of(rows, alpha=[0.1, 8], on_invalid="skip"), rows)


def test_a_model_too_wide_for_lanes():
    rows = dirty_rows(60, p=130)
    assert_as_live(template_of(rows, memory=Decay(20)), rows)


def test_statistics_are_those_of_the_live_model():
    rows = dirty_rows(120)
    live, steps = template_of(rows), Backtest(template_of(rows)).run(**rows, coef=True, statistics=True)
    for row in np.flatnonzero(~np.isnan(rows["y"][:-1])):
        live.update_one(rows["X"][row], rows["y"][row], weight=rows["weights"][row])
    assert_close(steps.std_errors[-1], live.solve().std_errors)


def test_levels_that_come_late():
    rows = dirty_rows(150)
    shops = np.array(["rome", "lyon", "oslo"])[np.arange(150) % (1 + np.arange(150) // 50)]
    rows["X"] = pd.DataFrame({"price": rows["X"][:, 1], "shop": shops}).to_dict("records")
    assert_as_live(template_of(rows, categorical=["shop"]), rows, delay=2)


@pytest.mark.parametrize("delay", [0, 5])
def test_each_candidate_counts_its_downweighted_rows_and_goes_live_with_its_scales(delay):
    rows, memories, alphas = dirty_rows(200), [Decay(30), None], [0.1, 300]
    test = Backtest(template_of(rows), delay, memories=memories, alphas=alphas)
    test.run(**{name: values[:90] for name, values in rows.items()})
    test = pickle.loads(pickle.dumps(test))
    test.run(**{name: values[90:] for name, values in rows.items()})
    labelled = np.flatnonzero(~np.isnan(rows["y"]))
    for memory, alpha in np.ndindex(2, 2):
        live = template_of(rows, memory=memories[memory], alpha=alphas[alpha])
        lost = [live.update_one(rows["X"][i], rows["y"][i], weight=rows["weights"][i]).downweighted for i in labelled]
        assert test.downweighted[memory, alpha] == np.sum(lost, where=labelled < 199 - delay) > 0
        model = test.model(memories[memory], alphas[alpha])
        for each in (live, model):
            assert each.update_one(rows["X"][0], 100.0).downweighted == 1
        assert_close(model.solve().coef, live.solve().coef)


def test_absurd_rows_do_not_choose_the_best_candidate():
    rows = rows_of(3000, keys=3)
    grid = {"memories": [Decay(10), Decay(100), None], "alphas": [1, 1000]}
    clean, dirty = (Backtest(KeyedRidge(StreamingRidge(robust=robust)), **grid) for robust in (False, True))
    clean.run(**rows)
    rows["y"][200::100], rows["X"][250::100, 0] = STUCK, STUCK
    scored = dirty.run(**rows).scored
    assert not scored[200::50].any()
    assert scored.mean() > 0.95
    assert (dirty.best_memory, dirty.best_alpha) == (clean.best_memory, clean.best_alpha) == (Decay(100), 1)
    assert dirty.errors.min() == pytest.approx(clean.errors.min(), rel=0.03)
    assert not clean.downweighted.any()


def test_it_is_the_same_on_any_number_of_threads():
    rows = dirty_rows(30_000, keys=30)
    one, two = (Backtest(template_of(rows, memory=Decay(99), threads=n)).run(**rows).predictions for n in (1, 2))
    np.testing.assert_array_equal(one, two)
