"""Predicting and learning event by event gives the answers of a batch fit, whatever else the model keeps."""

from collections import UserList
from datetime import timedelta
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

from oracles import assert_fit, batch_fit, make_rows
from streamridge import Decay, InputError, KeyedRidge, StreamingRidge, Window

START, SECOND = 1_700_000_000.0, timedelta(seconds=1)
MEMORIES = [None, Decay(20), Window(30, 10), Decay(9 * SECOND), Window(40 * SECOND, 10 * SECOND)]


def predicted(X, y, x, **options):
    coef, intercept = batch_fit(X, y, **options)
    return coef @ x + intercept


@pytest.mark.parametrize("memory", MEMORIES, ids=repr)
@pytest.mark.parametrize(("size", "k"), [(1, None), (1, 2), (7, 2), (150, None)])
@pytest.mark.parametrize(("borrow", "track_error"), [(5, False), (0, True), (5, True)])
def test_plain_arguments_are_lent_and_scored_like_any_others(memory, size, k, borrow, track_error):
    """Weights that are not plain have all the arguments converted."""
    n, rng = max(70, 3 * size), np.random.default_rng(1)
    (X, y), keys, weights = make_rows(n, 3, k), rng.integers(3, size=n), rng.choice([0, 0.5, 2], n)
    times, is_timed = START + np.arange(n) - 200 * (rng.random(n) < 0.1), memory in MEMORIES[3:]

    def outcome(kind):
        template = StreamingRidge(memory=memory, folds=2, track_error=track_error, on_invalid="skip")
        keyed, receipts = KeyedRidge(template, borrow), []
        for start in [*range(0, n, size), 0]:  # the last is a replay
            rows = np.arange(n)[start : start + size]
            given = {"keys": keys[rows], "weights": kind(weights[rows].tolist()), "source": "log", "offsets": rows}
            receipts.append(keyed.update(X[rows], y[rows], time=times[rows] if is_timed else None, **given))
        figures = [keyed.predict(X[:4], keys=[0, 1, 2, 9]), keyed.tune([1.0]).errors]
        return (receipts, keyed.n_rows), [*figures, *(keyed.running_error if track_error else ())]

    (counts, figures), (expected_counts, expected_figures) = outcome(list), outcome(UserList)
    assert counts == expected_counts
    for figure, expected in zip(figures, expected_figures, strict=True):
        assert_allclose(figure, expected, rtol=1e-10)


def test_a_stream_scores_each_event_before_learning_it():
    (X, y), ridge = make_rows(30, 3), StreamingRidge(track_error=True, on_invalid="skip")
    for x, target in zip(X, y, strict=True):
        ridge.update_one(x, target)
        ridge.update_one(x, np.nan)  # predicted, and then refused
    errors = np.array([y[row] - predicted(X[:row], y[:row], X[row]) for row in range(1, 30)])
    expected = np.sqrt(np.mean(errors**2)), np.abs(errors).mean(), 29
    assert_allclose(ridge.running_error, expected)
    assert_allclose(StreamingRidge.from_bytes(ridge.to_bytes()).running_error, expected)


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"fit_intercept": False}, {"alpha": 1e-9}], ids=str)
def test_levels_that_join_a_large_store_keep_their_places(options):
    X, y = make_rows(8000, 10)
    keys, levels = np.arange(8000) % 400, np.where(np.arange(8000) < 7000, "m", np.resize(["z", "a", "m"], 8000))
    events = [{f"x{j}": value for j, value in enumerate(row)} | {"c": c} for row, c in zip(X, levels, strict=True)]
    keyed = KeyedRidge(StreamingRidge(categorical=["c"], **options))
    for rows in (slice(7000), slice(7000, 7001), slice(7001, None)):
        keyed.update(events[rows], y[rows], keys=keys[rows])
    assert keyed._state.store.places is not None
    wide = np.column_stack([X, *(levels == name.removeprefix("c=") for name in keyed.features[10:])])
    for row in (7997, 7998, 7999):
        own = keys == keys[row]
        expected = predicted(wide[own], y[own], wide[row], **options)
        assert keyed.predict_one(events[row], key=keys[row]) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("late", [False, True], ids=["a gap", "a late target"])
def test_each_key_is_fitted_on_the_rows_that_have_each_target(late):
    (X, Y), keys = make_rows(60, 3, 2), np.arange(60) % 3
    Y[[0, 3, 6] if late else [0, 30], 1] = np.nan
    keyed = KeyedRidge(StreamingRidge([1, 5], on_invalid="skip") if not late else StreamingRidge())
    if late:
        keyed.update(X[:7:3], Y[:7:3, :1], keys=0)
        keyed.add_targets(["late"])
    for row in range(60):
        if not (late and np.isnan(Y[row, 1])):
            keyed.update_one(X[row], Y[row], key=keys[row])
        for target, alpha in enumerate([1, 1 if late else 5] if row >= 12 else []):
            own = np.flatnonzero((keys == keys[row]) & ~np.isnan(Y[:, target]) & (np.arange(60) <= row))
            expected = predicted(X[own], Y[own, target], X[0], alpha=alpha)
            assert keyed.predict_one(X[0], key=keys[row])[target] == pytest.approx(expected)
    assert_allclose(keyed.predict(X, keys=keys), keyed.solve(solver="qr").predict(X, keys=keys))


def test_a_gap_reaches_the_keys_that_borrow():
    X, Y = make_rows(40, 3, 2)
    Y[0, 1] = np.nan
    keyed = KeyedRidge(StreamingRidge(on_invalid="skip"), borrow=10)
    keyed.update(X, Y, keys=np.arange(40) % 2)
    expected = predicted(X, Y[:, 0], X[0], weights=np.arange(40) % 2 + 10 / 40)
    assert keyed.predict_one(X[0], key=1)[0] == pytest.approx(expected)


def test_a_stream_whose_gap_has_left_the_window():
    X, Y = make_rows(60, 3, 2)
    Y[0, 1] = np.nan
    ridge = StreamingRidge([1, 5], memory=Window(20, 10), on_invalid="skip")
    ridge.update(X[:5], Y[:5])
    ridge.update(X[5:], Y[5:])
    expected = [predicted(X[40:], Y[40:, target], X[0], alpha=alpha) for target, alpha in enumerate([1, 5])]
    assert_allclose([ridge.predict_one(X[0]), ridge.solve().predict_one(X[0])], [expected] * 2)


@pytest.mark.parametrize("borrow", [0, 5])
@pytest.mark.parametrize("memory", MEMORIES, ids=repr)
def test_keys_that_keep_coming_are_learned_and_scored_like_any_others(memory, borrow):
    """A weight that is not plain has all the arguments converted. Every other key's first row is refused."""
    (X, y), template = make_rows(90, 3), StreamingRidge(memory=memory, track_error=True, on_invalid="skip")
    y[::6] = np.nan

    def outcome(weight):
        keyed, predictions, counts = KeyedRidge(template, borrow), [], []
        for row in [*range(90), 89]:
            given = {"time": START + row if memory in MEMORIES[3:] else None, "source": "log", "offset": 2 * row}
            predictions.append(keyed.predict_one(X[row], key=row // 3))
            counts.append((keyed.update_one(X[row], y[row], key=row // 3, weight=weight, **given), len(keyed)))
        return counts, [predictions, keyed.solve().coef, keyed.running_error]

    (counts, figures), (expected_counts, expected_figures) = outcome(2.0), outcome(Fraction(2))
    assert counts == expected_counts
    for figure, expected in zip(figures, expected_figures, strict=True):
        assert_allclose(figure, expected, rtol=1e-10)


@pytest.mark.parametrize("k", [None, 2])
def test_a_poll_with_unknown_and_forgotten_keys_is_nan_just_there(k):
    (X, y), template = make_rows(40, 3, k), StreamingRidge(memory=MEMORIES[4], on_invalid="skip")
    keyed = KeyedRidge(template)
    keyed.update(X[:20], y[:20], keys="idle", time=START)
    keyed.predict(X[:1], keys="idle")
    keyed.update(X[20:], y[20:], keys="busy", time=START + 100)
    keyed.advance_clock(START + 100)
    found, expected = keyed.predict(X[:3], keys=["idle", "busy", "new"]), predicted(X[20:], y[20:], X[1])
    assert_allclose(found, [expected * np.nan, expected, expected * np.nan])
    assert np.isnan(keyed.predict(X[:3], keys="idle")).all()
    assert np.isnan(keyed.predict_one(X[0], key="idle")).all()
    with pytest.raises(InputError):
        keyed.predict_one(X[0, :2], key="new")


@pytest.mark.parametrize("memory", [None, Decay(50), Window(300, 100)], ids=repr)
@pytest.mark.parametrize("p", [70, 100, 150])
def test_a_wide_loop_leaves_earlier_models_as_they_were(p, memory):
    (X, y), ridge = make_rows(206, p), StreamingRidge(memory=memory)
    ridge.update(X[:200], y[:200])
    earlier = ridge.solve()
    stored = earlier.to_bytes()
    for row in range(200, 206):
        weights = 0.5 ** (np.arange(row)[::-1] / 50) if isinstance(memory, Decay) else None
        assert_allclose(ridge.predict_one(X[row]), predicted(X[:row], y[:row], X[row], weights=weights), rtol=1e-9)
        ridge.update_one(X[row], y[row])
    assert earlier.to_bytes() == stored


@pytest.mark.parametrize("borrow", [0, 5])
@pytest.mark.parametrize("memory", MEMORIES, ids=repr)
@pytest.mark.parametrize("form", [dict, list, np.array], ids=["some keys", "with None", "with NaN"])
def test_events_with_gaps_are_learned_and_scored_like_any_others(form, memory, borrow):
    """A weight that is not plain has all the arguments converted. Some rows lack every target."""
    (X, Y), rng = make_rows(90, 3, 3), np.random.default_rng(2)
    Y[1:][rng.random((89, 3)) < 0.4] = np.nan
    template = StreamingRidge(memory=memory, folds=2, track_error=True, on_invalid="skip")

    def given(row):
        present = {name: value for name, value in zip("abc", Y[row].tolist(), strict=True) if value == value}
        return present if form is dict or row == 0 else [*map(present.get, "abc")] if form is list else Y[row]

    def outcome(weight, solver):
        keyed, predictions, receipts = KeyedRidge(template, borrow).configure(solver=solver), [], []
        for row in range(90):
            time = START + row if memory in MEMORIES[3:] else None
            receipts.append(keyed.update_one(X[row], given(row), key=row % 2, weight=weight, time=time))
            predictions.append(keyed.predict_one(X[0], key=row % 3))
        return receipts, [predictions, keyed.solve().coef, *keyed.running_error]

    (receipts, figures), (expected_receipts, expected_figures) = outcome(2.0, "auto"), outcome(Fraction(2), "qr")
    assert receipts == expected_receipts
    for figure, expected in zip(figures, expected_figures, strict=True):
        assert_allclose(figure, expected, rtol=1e-9, atol=1e-13)


@pytest.mark.parametrize("size", [1, 5, 300])
def test_each_target_of_a_stream_with_gaps_is_the_fit_of_the_rows_that_have_it(size):
    (X, Y), ridge = make_rows(900, 3, 3), StreamingRidge(on_invalid="skip")
    Y[np.random.default_rng(3).random(Y.shape) < 0.3] = np.nan
    for start in range(0, 900, size):
        ridge.update(X[start : start + size], Y[start : start + size])
    expected = [predicted(X[~np.isnan(y)], y[~np.isnan(y)], X[0]) for y in Y.T]
    assert_allclose(ridge.predict_one(X[0]), expected, rtol=1e-12)
    assert ridge.n_rows == np.count_nonzero(~np.isnan(Y).all(axis=1))


def test_a_refused_event_for_a_new_key_leaves_a_loaded_model_learning():
    keyed, x = KeyedRidge(StreamingRidge()), np.arange(1010) % 7.0
    keyed.update(x[:10, None], x[:10], keys=["a"] * 10)
    keyed = KeyedRidge.from_bytes(keyed.to_bytes())
    with pytest.raises(InputError):
        keyed.update_one([1.0], 1.0, key="b", offset=3)
    for value in x[10:]:
        keyed.update_one([value], 3 * value, key="a")
    assert KeyedRidge.from_bytes(keyed.to_bytes()).n_rows == 1010
    assert_fit(keyed.solve()["a"], batch_fit(x[:, None], np.append(x[:10], 3 * x[10:])))
