"""The stream gives the batch fit."""

import numpy as np
import pytest

from oracles import assert_fit, batch_fit, feed, make_rows
from streamridge import Decay, SolverError, StreamingRidge

SOLVERS = ["cholesky", "qr", "cg"]


@pytest.mark.parametrize("precision", ["auto", "double", "extended"])
@pytest.mark.parametrize("p", [1, 2, 6, 7, 8, 15, 16, 23, 33, 64, 129])
def test_every_width_with_and_without_weights(p, precision):
    X, y = make_rows(2503, p, seed=p, offset=40)
    for weights in (None, np.random.default_rng(0).uniform(0, 3, len(y))):
        ridge = feed(StreamingRidge(precision=precision), X, y, [1900], weights=weights)
        assert_fit(ridge.solve(), batch_fit(X, y, weights=weights))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_options_together(solver, fit_intercept, standardize):
    X, Y = make_rows(900, 5, k=3, offset=2)
    weights, factors, alpha = np.arange(900) % 4, [0, 1, 2, 0.5, 30], (0, 1, 100)
    options = {"fit_intercept": fit_intercept, "standardize": standardize}
    model = feed(
        StreamingRidge(alpha, penalty_factor=factors, solver=solver, **options), X, Y, 77, weights=weights
    ).solve()
    assert_fit(model, batch_fit(X, Y, alpha, weights, factors=factors, **options))
    assert (model.coef.shape, model.intercept.shape, model.report.solver) == ((3, 5), (3,), solver)


@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
def test_many_features(solver):
    X, Y = make_rows(1500, 261, k=2)
    model = feed(StreamingRidge((1, 50), solver=solver), X, Y, 800).solve()
    assert_fit(model, batch_fit(X, Y, (1, 50)))
    assert model.report.rank == 261
    assert model.report.digits > 10


@pytest.mark.parametrize(("p", "k"), [(1, None), (7, 1), (20, None), (20, 9), (33, 50), (130, 3)])
@pytest.mark.parametrize("n", [1, 2, 7, 9, 3001])
def test_predictions(p, k, n):
    X, y = make_rows(400, p, k)
    model, rows = feed(StreamingRidge(), X, y, 400).solve(), make_rows(n, p, seed=1)[0]
    expected = rows @ model.coef.T + model.intercept
    for layout in (rows, np.asfortranarray(rows)):
        np.testing.assert_allclose(model.predict(layout), expected, atol=1e-12, strict=True)
    np.testing.assert_array_equal(model.predict_one(rows[0]), model.predict(rows)[0])


def test_rows_one_at_a_time_past_the_stage():
    X, y = make_rows(5000, 20)
    ridge = StreamingRidge()
    for x, target in zip(X, y, strict=True):
        ridge.update_one(x, target)
    assert ridge.n_rows == 5000
    assert_fit(ridge.solve(), batch_fit(X, y))


def test_solving_again_only_after_a_change():
    X, y = make_rows(50, 3)
    ridge = feed(StreamingRidge(), X[:40], y[:40], 40)
    first = ridge.solve()
    assert_fit(ridge.solve(alpha=9), batch_fit(X[:40], y[:40], 9))
    assert ridge.solve() is first
    ridge.update(X[40:], y[40:])
    assert_fit(ridge.solve(), batch_fit(X, y))
    assert_fit(first, batch_fit(X[:40], y[:40]))


@pytest.mark.parametrize(("n", "p"), [(150_000, 9), (20_000, 70), (3000, 300), (1500, 530)])
@pytest.mark.parametrize("precision", ["auto", "extended"])
def test_bit_identical_for_any_thread_count(n, p, precision):
    X, y = make_rows(n, p, offset=100)
    models = [
        feed(StreamingRidge(threads=t, precision=precision), X, y, n, weights=y * y).solve() for t in (1, 2, 3, 16)
    ]
    assert len({(model.coef.tobytes(), model.intercept, model.predict(X).tobytes()) for model in models}) == 1


def test_whole_numbers_give_the_same_fit_in_any_dtype():
    rng = np.random.default_rng(0)
    X = rng.integers(2000, 8000, (3_000_000, 3))
    y = X @ [2, -1, 3] + rng.integers(0, 100, len(X))
    models = [feed(StreamingRidge(), X.astype(t), y.astype(t), len(y)).solve() for t in ("f8", "f4", "i4")]
    for model in models:
        np.testing.assert_allclose(model.coef, models[0].coef, rtol=1e-12)
    np.testing.assert_allclose(models[0].coef, batch_fit(X, y)[0], rtol=1e-12)


@pytest.mark.parametrize("size", [1, 13, 5000])
def test_a_huge_offset(size):
    i = np.arange(5000.0)
    X, y = 1.8e12 + i[:, None], i / 4 + 7
    ridge = feed(StreamingRidge(0), X, y, size)
    assert ridge.solve().coef[0] == pytest.approx(0.25, abs=1e-12)
    np.testing.assert_allclose(ridge.predict(X), y, rtol=1e-12)


@pytest.mark.parametrize("n", [300, 60_000])
@pytest.mark.parametrize("kind", ["shifted copy", "one-hot"])
def test_collinear_columns_get_the_minimum_norm_answer(kind, n):
    X, y = make_rows(n, 2)
    X = np.column_stack([X, X[:, 0] + 11] if kind == "shifted copy" else [X, np.eye(4)[np.arange(n) % 7 % 4]])
    ridge = feed(StreamingRidge(0), X, y, n // 3)
    model = ridge.solve()
    assert_fit(model, batch_fit(X, y, 0))
    assert (model.report.solver, model.report.rank) == ("qr", X.shape[1] - 1)
    with pytest.raises(SolverError, match=r"'cholesky'.*'qr'"):
        ridge.solve(solver="cholesky")


@pytest.mark.parametrize("standardize", [False, True])
def test_the_singular_answer_is_the_limit_of_small_alpha(standardize):
    X, y = make_rows(200, 3)
    X, factors = np.column_stack([X, 8 * X[:, 0], X[:, 1] - X[:, 2]]), [1, 0, 2, 5, 3]
    model = feed(StreamingRidge(0, penalty_factor=factors, standardize=standardize), X, y, 50).solve()
    assert_fit(model, batch_fit(X, y, 1e-6, factors=factors, standardize=standardize), 1e-6)


def test_collinear_columns_that_alpha_does_not_reach():
    X, y = make_rows(200, 2)
    X = np.column_stack([X, 3 * X[:, 0]])
    model = feed(StreamingRidge(5, penalty_factor=[0, 1, 0]), X, y, 50).solve()
    assert_fit(model, batch_fit(X, y, 5, factors=[0, 1, 0]))


@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
def test_tiny_and_huge_columns_are_both_recovered(solver):
    X = make_rows(5000, 2)[0] * [1e-7, 1e7]
    model = feed(StreamingRidge(0, solver=solver), X, X @ [2e7, 3e-7], 5000).solve()
    np.testing.assert_allclose(model.coef, [2e7, 3e-7], rtol=1e-12)
    assert model.report.rank == 2


def test_a_tiny_column_is_kept_beside_collinear_ones():
    X = make_rows(500, 2)[0] * [1, 1e-7]
    model = feed(StreamingRidge(0), np.column_stack([X, X[:, 0] + 11]), X @ [2, 3e7], 100).solve()
    np.testing.assert_allclose(model.coef, [1, 3e7, 1], rtol=1e-10)


@pytest.mark.parametrize("alpha", [0, 1e-12])
def test_solving_after_each_of_the_first_rows(alpha):
    X, y = make_rows(12, 9)
    ridge = StreamingRidge(alpha)
    for n in range(1, 13):
        ridge.update_one(X[n - 1], y[n - 1])
        model = ridge.solve()
        assert_fit(model, batch_fit(X[:n], y[:n], alpha), 1e-8)
        assert model.report.rank == min(n - 1, 9)
        np.testing.assert_array_equal(ridge.solve(solver=model.report.solver).coef, model.coef)


def test_cg_on_correlated_columns_of_many_scales():
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(2000, 1)) + 0.05 * rng.normal(size=(2000, 25))) * np.geomspace(1e-3, 1e4, 25)
    ridge = feed(StreamingRidge(1e-3), X, X @ (rng.normal(size=25) / X.std(axis=0)), 500)
    np.testing.assert_allclose(ridge.solve(solver="cg").coef, ridge.solve(solver="cholesky").coef, rtol=1e-10)


@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
@pytest.mark.parametrize("n", [40, 40_000])
def test_a_constant_target(solver, n):
    model = feed(StreamingRidge(solver=solver), make_rows(n, 4)[0], np.full(n, 4.2), n // 2).solve()
    assert not model.coef.any()
    assert model.intercept == 4.2
    assert np.isfinite([model.report.digits, model.report.residual, model.report.rank]).all()


@pytest.mark.parametrize("standardize", [False, True])
def test_a_constant_column_gets_no_coefficient(standardize):
    X, y = make_rows(20_000, 3)
    model = feed(StreamingRidge(0, standardize=standardize), np.insert(X, 1, 0.1, axis=1), y, 7000).solve()
    np.testing.assert_allclose(model.coef, np.insert(batch_fit(X, y, 0)[0], 1, 0), rtol=1e-12)
    assert model.report.rank == 3


@pytest.mark.parametrize("precision", ["auto", "double", "extended"])
def test_rows_of_no_weight_have_no_effect_however_wild(precision):
    X, y = make_rows(9000, 5)
    weights = np.where(np.arange(9000) < 8000, 1.0, 0.0)
    X[8000:] = 1e100
    assert_fit(
        feed(StreamingRidge(precision=precision), X, y, 9000, weights=weights).solve(), batch_fit(X[:8000], y[:8000])
    )


@pytest.mark.parametrize("memory", [None, Decay(100)])
@pytest.mark.parametrize("size", [1, 9, [3, 50, 51, 400, 650], 700])
def test_any_split_gives_the_same_model(memory, size):
    X, y = make_rows(700, 6, offset=1e3)
    weights = None if memory is None else 0.5 ** (np.arange(700)[::-1] / 100)
    assert_fit(feed(StreamingRidge(memory=memory), X, y, size).solve(), batch_fit(X, y, weights=weights))


def test_cg_on_enough_features_to_share_among_threads():
    X, Y = make_rows(1600, 803, k=2)
    models = [feed(StreamingRidge(30, solver="cg", threads=threads), X, Y, 1600).solve() for threads in (1, 3)]
    assert_fit(models[0], batch_fit(X, Y, 30))
    np.testing.assert_array_equal(models[0].coef, models[1].coef)
