"""`l1`, against scikit-learn's elastic net and against the optimality conditions on the rows themselves."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet

from oracles import assert_fit, batch_fit, conditioned_rows, make_rows
from streamridge import InputError, RidgeModel, SolverError, StreamingRidge
from streamridge.plugin import Solution
from streamridge.testing import check_solver
from streamridge_solvers.cd import CoordinateDescent
from streamridge_solvers.qr import QR


def learned(X, y, alpha=0.0, weights=None, **options):
    ridge = StreamingRidge(alpha, **options)
    ridge.update(X, y, weights=weights)
    return ridge


def correlated_rows(n, p, k=None):
    X, y = make_rows(n, p, k, offset=2.0)
    return X + 2 * X[:, :1], y


def elastic_net(X, y, alpha, l1, weights=None, **options):
    """scikit-learn halves the squared errors, and divides them by the rows' weight."""
    total = len(y) if weights is None else weights.sum()
    strength = alpha + l1 / 2
    net = ElasticNet(strength / total, l1_ratio=l1 / 2 / strength, tol=1e-13, max_iter=10**6, **options)
    return net.fit(X, y, weights).coef_, net.intercept_


def assert_optimal(model, X, y, alpha, l1, factors=1.0, tolerance=1e-9):
    pull = 2 * (X - X.mean(axis=0)).T @ (y - model.predict(X)) - 2 * alpha * factors * model.coef
    balanced = np.where(model.coef == 0, np.clip(pull, -l1 * factors, l1 * factors), l1 * factors * np.sign(model.coef))
    assert np.all(np.abs(pull - balanced) <= tolerance * len(y) * X.std(axis=0) * y.std() + 1e-20)


@pytest.mark.parametrize(("alpha", "l1"), [(0, 3.0), (0, 150.0), (40, 90.0)])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"positive": True}], ids=str)
@pytest.mark.parametrize("weights", [None, np.resize([1.0, 0.3, 2.5], 120)], ids=["unweighted", "weighted"])
def test_it_equals_scikit_learn(alpha, l1, options, weights):
    X, y = correlated_rows(120, 12)
    own = {"solver": "positive"} if "positive" in options else options
    model, expected = (
        learned(X, y, alpha, weights, **own).solve(l1=l1),
        elastic_net(X, y, alpha, l1, weights, **options),
    )
    assert_fit(model, expected, 1e-8)
    assert (model.coef == 0).tolist() == (expected[0] == 0).tolist()


def test_standardising_penalises_each_coefficient_per_sd():
    X, y = make_rows(100, 6)
    X *= np.logspace(-4, 4, 6)
    coef, intercept = elastic_net(X / X.std(axis=0), y, 5, 80)
    assert_fit(learned(X, y, 5, standardize=True).solve(l1=80), (coef / X.std(axis=0), intercept), 1e-8)


def test_penalty_factors_apply_to_both_penalties():
    X, y = correlated_rows(100, 5)
    factors = np.array([0, 1, 30, 0.1, 2])
    model = learned(X, y, 3, penalty_factor=factors).solve(l1=100)
    assert_optimal(model, X, y, 3, 100, factors)
    assert model.coef[2] == 0 != model.coef[0]


@pytest.mark.parametrize("l1", [1e-3, 0.5, 20])
@pytest.mark.parametrize("case", ["wide", "duplicates", "levels", "free levels", "constant", "ill-conditioned", "many"])
def test_hard_data(case, l1):
    X, y = make_rows(*{"wide": (15, 60), "many": (400, 230)}.get(case, (80, 5)))
    levels = np.eye(4)[np.arange(len(y)) % 4]
    more = {"duplicates": np.hstack([X, -X]), "levels": levels, "free levels": levels, "constant": 0 * X + 3}
    X, y = np.hstack([X, more.get(case, X[:, :0])]), y + levels @ [3, -2, 1, 0]
    X, y = conditioned_rows(80, 6, 1e5, seed=0) if case == "ill-conditioned" else (X, y)
    factors = np.where(np.arange(X.shape[1]) >= 5, 0.0, 1.0) if case == "free levels" else np.ones(X.shape[1])
    assert_optimal(learned(X, y, penalty_factor=factors).solve(l1=l1), X, y, 0, l1, factors)


def test_the_ends_of_the_path():
    X, y = make_rows(60, 4)
    ridge, largest = learned(X, y, 1.0), 2 * np.abs((X - X.mean(axis=0)).T @ y).max()
    assert_fit(ridge.solve(l1=0), batch_fit(X, y))
    assert_allclose(ridge.solve(l1=largest).coef, 0, atol=1e-14)
    assert np.count_nonzero(ridge.solve(l1=0.999 * largest).coef) == 1
    assert ridge.solve(l1=1e100).intercept == pytest.approx(y.mean())
    assert_fit(ridge.solve(), batch_fit(X, y))


def test_each_target_has_its_own_l1_also_when_loaded():
    X, Y = correlated_rows(90, 6, 3)
    Y[::4, 2] = np.nan
    solved = learned(X, Y, 1.0, on_invalid="skip").solve(l1=[0, 200, 60])
    model = RidgeModel.from_bytes(solved.to_bytes())
    assert model.l1.tolist() == [0, 200, 60]
    assert_allclose(model.coef[0], batch_fit(X, Y[:, 0])[0], rtol=1e-10)
    for target, rows in ((1, slice(None)), (2, np.arange(90) % 4 > 0)):
        coef, intercept = elastic_net(X[rows], Y[rows, target], 1.0, model.l1[target])
        assert_allclose(model.coef[target], coef, atol=1e-8)
        errors = Y[rows, target] - X[rows] @ coef - intercept
        assert model.r2[target] == pytest.approx(1 - errors.var() / Y[rows, target].var())
    assert model.report.digits == solved.report.digits > 12
    assert np.isnan(model.std_errors).all(axis=1).tolist() == [False, True, True]
    assert str(model.summary()) == str(solved.summary())
    assert "l1 200" in str(model.summary())


def test_it_starts_from_the_last_answer():
    ridge = learned(*correlated_rows(200, 40))
    cold = ridge.solve(l1=50).report
    assert cold.solver == "cd"
    assert ridge.solve(l1=50.01).report.iterations < cold.iterations


@dataclass
class Misled:
    """It answers a problem with other thresholds."""

    factor: float
    name = "misled"
    takes_l1 = True

    def solve(self, problem):
        coef = np.linalg.solve(problem.gram, problem.cross)
        return Solution(np.sign(coef) * np.maximum(np.abs(coef) - self.factor * problem.threshold, 0))


@pytest.mark.parametrize("factor", [0, 1, 1e9])
def test_the_core_refuses_an_answer_that_is_not_optimal(factor):
    with pytest.raises(SolverError, match=r"'misled'.*not the best one under this l1"):
        learned(*correlated_rows(60, 4)).solve(solver=Misled(factor), l1=30)


def test_a_solver_that_claims_l1_is_checked_with_one():
    class Boastful(QR):
        takes_l1 = True

    with pytest.raises(AssertionError, match="one target, with an l1"):
        check_solver(Boastful())


def test_requests_that_cannot_be_served_say_what_would():
    ridge = learned(*correlated_rows(60, 30), folds=6)
    with pytest.raises(SolverError, match="'qr' does not take l1; use one of 'auto', 'cd', 'positive'"):
        ridge.solve(solver="qr", l1=1)
    with pytest.raises(SolverError, match="within 1 sweeps"):
        ridge.solve(solver=CoordinateDescent(max_iterations=1), l1=1)
    with pytest.raises(InputError, match="features="):
        ridge.solve(l1=1, errors="cluster")
    for l1 in (-1, np.nan, "much", [1, 2], None):
        with pytest.raises(InputError, match="l1"):
            ridge.solve(l1=l1)


def refit_errors(X, y, labels, alphas, l1s, **options):
    errors = np.zeros((len(alphas), len(l1s)))
    for (i, alpha), (j, l1), label in product(enumerate(alphas), enumerate(l1s), np.unique(labels)):
        out = labels == label
        rows = X[~out], y[~out]
        coef, intercept = elastic_net(*rows, alpha, l1, **options) if l1 else batch_fit(*rows, alpha)
        errors[i, j] += np.sum((y[out] - X[out] @ coef - intercept) ** 2)
    return errors / len(y)


def sparse_rows(k=None):
    X, y = correlated_rows(90, 3, k)
    return np.hstack([X, make_rows(90, 9, seed=1)[0]]), y


@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"positive": True}], ids=str)
def test_tuning_equals_refits(options):
    (X, y), alphas, l1s = sparse_rows(), [4.0, 0.0], [20.0, 1e4, 0.5, 100.0, *([] if options else [0.0])]
    own = {"solver": "positive"} if "positive" in options else options
    tuning = learned(X, y, folds=3, **own).tune(alphas, l1s=l1s)
    expected = refit_errors(X, y, np.arange(90) % 3, alphas, l1s, **options)
    assert_allclose(tuning.errors, expected, rtol=1e-8)
    i, j = np.unravel_index(expected.argmin(), expected.shape)
    assert (tuning.best_alpha, tuning.best_l1, tuning.model.l1) == (alphas[i], l1s[j], l1s[j])
    assert_fit(tuning.model, elastic_net(X, y, alphas[i], l1s[j], **options), 1e-8)


def test_tiny_residuals_are_not_lost_along_the_path():
    X, y = conditioned_rows(90, 3, 10, seed=0, residual=1e-7)
    ridge, labels, expected = learned(X, y, folds=3, precision="extended"), np.arange(90) % 3, 0
    for out in (labels == label for label in range(3)):
        model = learned(X[~out], y[~out], precision="extended").solve(l1=1e-9)
        expected += np.sum((y[out] - model.predict(X[out])) ** 2) / 90
    assert ridge.tune([0], l1s=[1e-9, 1]).errors[0, 0] == pytest.approx(expected, rel=1e-6, abs=0)


def test_the_default_path_runs_from_no_features_to_all_and_is_drawn():
    X, Y = sparse_rows(2)
    Y[:, 1] *= 30
    ridge = learned(X, Y, folds=3)
    tuning = ridge.tune(per_target=True, l1s="auto")
    assert tuning.errors.shape == (len(tuning.alphas), 100, 2)
    assert np.abs(ridge.solve(l1=tuning.l1s[0]).coef).max() < 1e-12 < np.abs(ridge.solve(l1=tuning.l1s[1]).coef).max()
    assert tuning.l1s[-1] < tuning.best_l1[0] < tuning.best_l1[1] < tuning.l1s[0]
    assert (tuning.errors.min(axis=(0, 1)) < ridge.tune().errors.min(axis=0)).all()

    _, trace = tuning.plot("y1").axes
    drawn = np.sort([line.get_ydata()[50] for line in trace.lines if len(line.get_xdata()) == 100])
    expected = elastic_net(X, Y[:, 1], tuning.best_alpha[1], tuning.l1s[49])[0] * X.std(axis=0)
    assert_allclose(drawn, np.sort(expected), atol=1e-7)


@pytest.mark.parametrize("solver", ["auto", "positive"])
@pytest.mark.parametrize("first_factor", [0, 1])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_default_path_starts_at_the_least_l1_that_leaves_no_penalised_feature(solver, first_factor, sign):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 4))
    X[:, 1] -= 2 * X[:, 0]
    y = X @ [sign * 10, 4, -20, 0.5] + rng.normal(size=500)
    factors = np.array([first_factor, 1, 2, 1])
    ridge = learned(X, y, folds=5, solver=solver, penalty_factor=factors)
    top = ridge.tune([0], l1s="auto").l1s[0]
    assert not ridge.solve(l1=top).coef[factors > 0].any()
    assert ridge.solve(l1=0.999 * top).coef[factors > 0].any()


def test_what_tuning_cannot_serve():
    X, y = sparse_rows()
    with pytest.raises(InputError, match="folds=5"):
        learned(X, y).tune(l1s="auto")
    with pytest.raises(SolverError, match="does not take l1"):
        learned(X, y, folds=3, solver="cg").tune(l1s="auto")
    for l1s in ([], [-1], "all", np.ones(10**5)):
        with pytest.raises(InputError, match="l1s"):
            learned(X, y, folds=3).tune(l1s=l1s)
    assert learned(X, 0 * y, folds=3).tune(l1s="auto").best_l1 == 0


def test_the_default_path_reaches_a_feature_in_small_units():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 2))
    y = X.sum(axis=1) + rng.normal(0, 0.1, 500)
    tuning = learned(X * [1e6, 1], y, folds=5).tune([0], l1s="auto")
    assert_allclose(tuning.model.coef, [1e-6, 1], rtol=0.05)
