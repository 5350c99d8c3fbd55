"""Long loops of predicting and learning, in which a kept factor answers: each answer is that of a batch fit."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from oracles import batch_fit, conditioned_rows, correct_digits, exact_fit, make_rows
from streamridge import Decay, KeyedRidge, StreamingRidge, Window
from streamridge.solving import keeping
from streamridge_solvers.cholesky import Cholesky

START, SECOND = 1_700_000_000.0, timedelta(seconds=1)


@dataclass
class Counting:
    """It has no stack method, so it sees every solve from the summary."""

    solves: int = 0
    name = "counting"
    nonnegative = False

    def solve(self, problem):
        self.solves += 1
        return Cholesky().solve(problem)


def remembered(memory, positions):
    """Each row's weight, by the documented rules."""
    if isinstance(memory, Decay):
        half_life = memory.half_life / SECOND if memory.timed else memory.half_life
        return 0.5 ** ((positions.max() - positions) / half_life)
    if isinstance(memory, Window):
        size, step = (span / SECOND if memory.timed else span for span in (memory.size, memory.step))
        return 1.0 * (positions // step > (positions.max() - size) // step)
    return np.ones(len(positions))


def assert_predicts(found, X, y, x, **options):
    coef, intercept = batch_fit(X, y, **options)
    assert_allclose(found, coef @ x + intercept, rtol=0, atol=1e-9 * y.std())


def run_loop(X, y, memory=None, weights=None, times=None, first=40, **options):
    """Returns the share of the events that were solved from the summary."""
    solver, weights = Counting(), np.ones(len(y)) if weights is None else weights
    ridge = StreamingRidge(memory=memory, solver=solver, **options)
    positions = np.arange(len(y)) if times is None else times
    options["factors"] = options.pop("penalty_factor", None)
    options.pop("folds", None)
    for row in range(len(y)):
        if row >= first:
            found = ridge.predict_one(X[row])
            if row % 7 == 0:
                own = weights[:row] * remembered(memory, positions[:row])
                assert_predicts(found, X[:row], y[:row], X[row], weights=own, **options)
        ridge.update_one(X[row], y[row], weight=weights[row], time=None if times is None else times[row])
    return solver.solves / (len(y) - first)


@pytest.mark.parametrize("memory", [None, Decay(400), Window(200, 50)], ids=repr)
@pytest.mark.parametrize(
    "options",
    [{}, {"alpha": 0}, {"alpha": 300}, {"fit_intercept": False}, {"standardize": True}, {"folds": 3}],
    ids=str,
)
def test_most_events_need_no_solve(memory, options):
    assert run_loop(*make_rows(500, 24, offset=5), memory, **options) < 0.1


@pytest.mark.parametrize("p", [1, 3])
def test_a_narrow_models_factor_outlives_many_stages(p):
    assert run_loop(*make_rows(600, p), Decay(2000)) < 0.03


@pytest.mark.parametrize("most_bytes", [1, 30_000, keeping.MOST_BYTES])
def test_keys_that_come_in_runs_share_whatever_room_there_is(monkeypatch, most_bytes):
    monkeypatch.setattr(keeping, "MOST_BYTES", most_bytes)
    (X, y), solver = make_rows(1500, 24), Counting()
    keys = np.append(np.arange(300) % 6, np.arange(1200) // 100 % 6)
    keyed = KeyedRidge(StreamingRidge(memory=Decay(500), solver=solver))
    keyed.update(X[:300], y[:300], keys=keys[:300])
    for row in range(300, 1500):
        found, own = keyed.predict_one(X[row], key=keys[row]), np.flatnonzero(keys[:row] == keys[row])
        if row % 7 == 0:
            assert_predicts(found, X[own], y[own], X[row], weights=remembered(Decay(500), np.arange(len(own))))
        keyed.update_one(X[row], y[row], key=keys[row])
    assert solver.solves < 400


def test_a_row_that_lacks_a_target_is_learned_for_the_others():
    (X, y), ridge = make_rows(200, 20, k=2), StreamingRidge(on_invalid="skip")
    y[120, 0] = np.nan
    for row in range(200):
        for target, found in enumerate(ridge.predict_one(X[row]) if row > 40 else ()):
            own = np.flatnonzero(~np.isnan(y[:row, target]))
            assert_predicts(found, X[own], y[own, target], X[row])
        ridge.update_one(X[row], y[row])


def test_several_targets_and_uneven_penalties():
    assert run_loop(*make_rows(400, 24, k=3), Decay(300), penalty_factor=[0, 1, 30] * 8) < 0.1


def test_a_wide_model_from_its_first_row():
    assert run_loop(*make_rows(260, 140), Decay(2000), first=2) < 0.1


@pytest.mark.parametrize("memory", [Decay(300 * SECOND), Window(200 * SECOND, 50 * SECOND)], ids=repr)
def test_weights_and_late_rows(memory):
    rng = np.random.default_rng(1)
    times = START + np.arange(500) - rng.choice([0, 0, 0, 30, 400], 500)
    assert run_loop(*make_rows(500, 24), memory, rng.choice([0, 0.01, 1, 7], 500), times, first=80) < 0.1


@pytest.mark.parametrize("half_life", [8, 60, 1000])
@pytest.mark.parametrize("standardize", [False, True])
def test_features_that_fall_silent_and_wake(half_life, standardize):
    X, y = make_rows(900, 20)
    X[100:800, :5], X[:300, 5] = 0, 3
    run_loop(X, y, Decay(half_life), standardize=standardize)


def test_an_unpenalised_constant_that_starts_to_vary():
    X, y = make_rows(300, 20)
    X[:150, 3] = 2
    assert run_loop(X, y, alpha=0) < 0.2


@pytest.mark.parametrize("shock", ["value", "weight", "pause"])
def test_a_shock_is_followed(shock):
    (X, y), weights, times = make_rows(300, 20), np.ones(300), START + np.arange(300)
    if shock == "value":
        X[150] *= 1e5
    elif shock == "weight":
        weights[150] = 1e9
    else:
        times[150:] += 20_000
    run_loop(X, y, Decay(500 * SECOND), weights, times)


@pytest.mark.parametrize("condition", [1e1, 1e2, 1e3, 1e4, 1e5, 1e7])
@pytest.mark.parametrize("residual", [1e-3, 10])
def test_nearly_collinear_features_keep_the_promise(condition, residual):
    """The slopes are read off predictions at far points, which shows the directions that no row does."""
    X, y = conditioned_rows(260, 20, condition, seed=0, scale_range=3, offset=100, residual=residual)
    ridge, far = StreamingRidge(alpha=0), 2.0**70
    for row in range(260):
        ridge.update_one(X[row], y[row])
        if row >= 60:
            coef = ridge.predict(far * np.eye(20)) / far
        if row in (130, 185, 259):
            assert correct_digits(coef, exact_fit(X[: row + 1], y[: row + 1])[0], X) > 9


@pytest.mark.parametrize("residual", [1e-6, 1e-8, 1e-10])
@pytest.mark.parametrize("alpha", [0, 1e-6])
def test_the_sd_of_a_nearly_exact_fit_keeps_its_digits(residual, alpha):
    (X, y), ridge = conditioned_rows(80, 9, 10, seed=0, residual=residual), StreamingRidge(alpha, standardize=True)
    ridge.update(X[:12], y[:12])
    for x, target in zip(X[12:], y[12:], strict=True):
        found = ridge.predict_one(x, return_sd=True)
        assert_allclose(found, StreamingRidge.from_bytes(ridge.to_bytes()).solve().predict_one(x, return_sd=True), 1e-8)
        ridge.update_one(x, target)


def test_changes_that_pass_the_stage_by_are_not_missed():
    (X, y), ridge, row = make_rows(9000, 20), StreamingRidge(), 0

    def merged(rows):
        other = ridge.blank()
        other.update(X[rows], y[rows])
        ridge.merge(other)

    def saved(rows):
        ridge.update(X[rows], y[rows])
        ridge.to_bytes()
        ridge.solve()

    def learned(rows):
        ridge.update(X[rows], y[rows])

    for size, change in [(30, learned), (1, merged), (2, saved), (8000, learned), (2, learned), (97, learned)]:
        change(slice(row, row + size))
        for row in range(row + size, row + size + 40):  # noqa: B020
            assert_predicts(ridge.predict_one(X[row]), X[:row], y[:row], X[row])
            ridge.update_one(X[row], y[row])
        row += 1


def test_solve_takes_nothing_from_a_kept_factor():
    (X, y), ridge = make_rows(80, 20), StreamingRidge(memory=Decay(100))
    for x, target in zip(X, y, strict=True):
        ridge.update_one(x, target)
        ridge.predict_one(x)
    assert_array_equal(ridge.solve().coef, StreamingRidge.from_bytes(ridge.to_bytes()).solve().coef)


def test_a_solver_that_may_bound_its_answers_gets_every_event():
    solver = Counting()
    solver.nonnegative = True
    (X, y), ridge = make_rows(60, 20), StreamingRidge(solver=solver)
    for x, target in zip(X, y, strict=True):
        ridge.update_one(x, target)
        ridge.predict_one(x)
    assert solver.solves == 60
