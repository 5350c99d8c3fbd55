"""Bad input gets a clear error, and changes nothing."""

from datetime import timedelta

import numpy as np
import pytest

from backtest.replays import assert_close, rows_of, times_of
from streamridge import Backtest, Decay, InputError, KeyedRidge, NoDataError, SolverError, StreamingRidge, Window

HOUR = timedelta(hours=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"delay": -1}, "delay is -1"),
        ({"delay": 1.5}, "delay is 1.5"),
        ({"delay": -HOUR}, "not negative"),
        ({"delay": np.timedelta64(1, "h")}, "datetime.timedelta"),
        ({"min_rows": 0}, "min_rows is 0"),
        ({"memories": []}, "expected a list"),
        ({"memories": [100]}, "expected a list"),
        ({"memories": Decay(5)}, "expected a list"),
        ({"alphas": [-1]}, "expected numbers from 0"),
        ({"alphas": range(10_001)}, "10,001 candidates"),
    ],
)
def test_bad_settings(arguments, message):
    with pytest.raises(InputError, match=message):
        Backtest(StreamingRidge(), **arguments)


def test_the_template_must_be_an_empty_model():
    used = StreamingRidge()
    used.update(**rows_of(5))
    for template in (used, StreamingRidge):
        with pytest.raises(InputError, match="with no rows"):
            Backtest(template)


@pytest.mark.parametrize(
    ("test", "extra", "message"),
    [
        (Backtest(KeyedRidge(StreamingRidge())), {}, "keys= is missing"),
        (Backtest(StreamingRidge()), {"keys": 1}, "template has no keys"),
        (Backtest(StreamingRidge(), HOUR), {}, "time= is missing"),
        (Backtest(StreamingRidge(), memories=[None, Decay(HOUR)]), {}, "time= is missing"),
        (Backtest(StreamingRidge()), {"time": [1, 2, 4, 3]}, "row 3: its time is before"),
        (Backtest(KeyedRidge(StreamingRidge(), 1)), {"time": [1, 2, 1, 2], "keys": [0, 0, 1, 1]}, "row 2: its time"),
        (Backtest(StreamingRidge(memory=Decay(HOUR))), {"time": [1, 2, 3, 9e9]}, "row 3: the time .* is far"),
        (Backtest(StreamingRidge()), {"y": [1, 2, np.inf, 3]}, "row 2: y is inf"),
        (Backtest(StreamingRidge()), {"y": [1, None, "many", 3]}, "row 2: y is 'many'"),
        (Backtest(StreamingRidge()), {"weights": [1, -1, 1, 1]}, "row 1: the weight"),
    ],
)
def test_bad_runs(test, extra, message):
    with pytest.raises(InputError, match=message):
        test.run(**rows_of(4) | extra)


@pytest.mark.parametrize("borrow", [0, 1])
def test_a_row_that_goes_back_in_time_is_listed_by_its_place_in_its_run(borrow):
    test = Backtest(KeyedRidge(StreamingRidge(on_invalid="skip"), borrow), delay=3)
    test.run(**rows_of(4), keys=[0, 1, 0, 1], time=[1, 2, 3, 4])
    with pytest.raises(InputError) as raised:
        test.run(**rows_of(4), keys=[0, 1, 0, 1], time=[6, 7, 5, 8])
    [(row, reason)] = raised.value.refused
    assert (row, str(raised.value)) == (2, f"row 2: {reason}")


def test_each_key_may_come_in_its_own_order_of_time():
    rows = rows_of(300, keys=4) | {"time": times_of(300)}
    by_key, template = np.argsort(rows["keys"], kind="stable"), KeyedRidge(StreamingRidge(memory=Decay(HOUR)))
    grouped = Backtest(template).run(**{name: values[by_key] for name, values in rows.items()})
    assert_close(grouped.predictions, Backtest(template).run(**rows).predictions[by_key])


def test_a_refused_run_changes_nothing():
    X, y = rows_of(300_000, p=1).values()
    time, bad = np.arange(len(y)), X.copy()
    bad[-1] = np.nan
    tests = [Backtest(StreamingRidge(), 2, memories=[Decay(50), Window(9, 1)]) for _ in range(2)]
    for test in tests:
        test.run(X[:50], y[:50], time=time[:50])
    with pytest.raises(InputError, match="row 299949: column 0"):
        tests[0].run(bad[50:], y[50:], time=time[50:])
    with pytest.raises(InputError, match="row 0: its time is before"):
        tests[0].run(X[:5], y[:5], time=time[:5])
    with pytest.raises(InputError, match="every run or in none"):
        tests[0].run(X[:5], y[:5])
    np.testing.assert_array_equal(*(test.run(X[50:99], y[50:99], time=time[50:99]).predictions for test in tests))
    np.testing.assert_array_equal(*(test.errors for test in tests))


@pytest.mark.parametrize("borrow", [0, 4])
def test_skipped_rows_are_as_if_absent(borrow):
    rows = rows_of(200, keys=3) | {"time": times_of(200), "weights": np.ones(200)}
    rows["keys"] = rows["keys"].astype(object)
    rows["X"][0, 1], rows["y"][20], rows["keys"][30], rows["time"][40], rows["weights"][50] = (
        np.nan,
        np.inf,
        None,
        9e9,
        -1,
    )
    bad, template = [0, 20, 30, 40, 50], KeyedRidge(StreamingRidge(memory=Decay(HOUR), on_invalid="skip"), borrow)
    dirty, clean = Backtest(template, 1), Backtest(template, 1)
    assert np.isnan(dirty.run(**{name: values[30:31] for name, values in rows.items()}).predictions).all()
    steps = dirty.run(**rows, coef=True)
    expected = clean.run(**{name: np.delete(values, bad, axis=0) for name, values in rows.items()})
    assert [refusal.row for refusal in steps.refused] == bad
    assert np.isnan(steps.predictions[bad]).all()
    assert np.isnan(steps.coef[bad]).all()
    assert_close(np.delete(steps.predictions, bad), expected.predictions)
    assert_close(dirty.errors, clean.errors)


def test_a_fit_that_fails_raises_or_is_skipped():
    X, y = np.repeat(np.arange(6.0)[:, None], 2, axis=1), np.arange(6.0)
    X[4, 1] = 0
    with pytest.raises(SolverError, match=r"row 2: .*singular.*min_rows"):
        Backtest(StreamingRidge(0, solver="cholesky")).run(X, y)
    steps = Backtest(StreamingRidge(0, solver="cholesky", on_invalid="skip")).run(X, y)
    assert np.isnan(steps.predictions[2])
    assert steps.predictions[5] == pytest.approx(5)


def test_no_best_is_chosen_from_cold_fits_alone():
    test = Backtest(StreamingRidge(), alphas=[1, 2])
    assert not test.run(**rows_of(12)).scored.any()
    with pytest.raises(NoDataError, match="min_rows"):
        test.model()


def test_before_any_rows():
    test = Backtest(KeyedRidge(StreamingRidge()), alphas=[1, 2])
    assert test.run(np.empty((0, 2)), [], keys=[]).predictions.shape == (0, 1, 2)
    assert np.isnan(test.errors).all()
    assert test.model(None, 1).n_rows == 0
    for too_soon in (test.plot, test.model, lambda: test.best_alpha):
        with pytest.raises(NoDataError):
            too_soon()
