"""Tuning, against refits of the rows themselves."""

import io
from datetime import timedelta

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, PredefinedSplit

from oracles import assert_fit, batch_fit, conditioned_rows, exact_fit, feed, make_rows
from streamridge import Decay, InputError, NoDataError, PrecisionError, StreamingRidge, Window
from streamridge.plugin import Solution

ALPHAS = [30.0, 0.0, 1e-3, 1.0, 1e4, 1e9]
FACTORS = [0, 1, 10, 0.1, 1]
OBJECTIVES = [
    {},
    {"fit_intercept": False},
    {"standardize": True},
    {"factors": FACTORS},
    {"fit_intercept": False, "standardize": True, "factors": FACTORS},
]


def learned(X, y, weights=None, factors=None, fold=None, **options):
    return feed(StreamingRidge(penalty_factor=factors, **options), X, y, 37, weights=weights, fold=fold)


def refit_errors(X, y, labels, alphas=ALPHAS, weights=None, fitter=batch_fit, **objective):
    weights, errors = np.ones(len(y)) if weights is None else weights, []
    for alpha in alphas:
        predicted = np.empty(y.shape)
        for out in (labels == label for label in np.unique(labels)):
            coef, intercept = fitter(X[~out], y[~out], alpha, weights[~out], **objective)
            predicted[out] = X[out] @ coef.T + intercept
        errors.append(np.average((y - predicted) ** 2, axis=0, weights=weights))
    return np.array(errors)


def gcv_errors(X, y, alphas=ALPHAS, weights=None, rows=None, **objective):
    """From the hat matrix, whose columns are the fits of the unit vectors."""
    weights, errors = np.ones(len(y)) if weights is None else weights, []
    for alpha in alphas:
        coef, intercept = batch_fit(X, np.eye(len(y)), alpha, weights, **objective)
        hat = X @ coef.T + intercept
        spare = 1 - np.trace(hat) / (rows or np.count_nonzero(weights))
        errors.append(np.average((y - hat @ y) ** 2, axis=0, weights=weights) / spare**2)
    return np.array(errors)


def assert_errors(tuning, expected, tolerance=1e-9):
    np.testing.assert_allclose(tuning.errors, expected, rtol=tolerance)


@pytest.fixture(params=[False, True], ids=["unweighted", "weighted"])
def weights(request):
    return np.resize([1.0, 0.0, 2.5, 0.3, 7.0], 61) if request.param else None


@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
def test_folds_equal_refits(objective, weights):
    X, y = make_rows(61, 5, offset=4.0)
    tuning = learned(X, y, weights, folds=4, **objective).tune(ALPHAS)
    expected = refit_errors(X, y, np.arange(61) % 4, weights=weights, **objective)
    assert_errors(tuning, expected)
    assert tuning.alphas.tolist() == ALPHAS
    assert tuning.best_alpha == tuning.model.alpha == ALPHAS[expected.argmin()]
    assert_fit(tuning.model, batch_fit(X, y, tuning.best_alpha, weights, **objective))


@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
def test_gcv_equals_the_hat_matrix_formula(objective, weights):
    X, y = make_rows(61, 5, offset=4.0)
    tuning = learned(X, y, weights, **objective).tune(ALPHAS)
    assert_errors(tuning, gcv_errors(X, y, weights=weights, **objective))


@pytest.mark.parametrize("positive", [False, True])
def test_folds_equal_a_grid_search(positive):
    X, y = make_rows(90, 6, seed=1)
    alphas, labels = [0.1, 3.0, 100.0], np.arange(90) // 30
    search = GridSearchCV(
        Ridge(positive=positive, tol=1e-12),
        {"alpha": alphas},
        scoring="neg_mean_squared_error",
        cv=PredefinedSplit(labels),
    ).fit(X, y)
    tuning = learned(X, y, fold=labels, folds=3, solver="positive" if positive else "cg").tune(alphas)
    assert_errors(tuning, -search.cv_results_["mean_test_score"], 1e-6)
    np.testing.assert_allclose(tuning.model.coef, search.best_estimator_.coef_, atol=1e-6)
    assert tuning.model.report.solver == ("positive" if positive else "cg")


def test_many_features_and_targets_of_which_one_is_in_doubt():
    X, Y = make_rows(300, 70, 200)
    Y[:, 150] = X @ np.ones(70) + 1e-6 * Y[:, 150] ** 2
    errors = learned(X, Y, folds=3, precision="extended").tune(ALPHAS).errors[:, [0, 150, 199]]
    np.testing.assert_allclose(errors, refit_errors(X, Y[:, [0, 150, 199]], np.arange(300) % 3), rtol=1e-8)


@pytest.mark.parametrize("rows", [90, 600])
def test_many_features_whose_eigenvalues_lie_together_and_apart(rows):
    """A balanced one-hot block repeats one eigenvalue, and so do more features than rows."""
    X, Y = make_rows(rows, 80, 2)
    X = np.column_stack([X * np.geomspace(0.01, 100, 80), np.eye(50)[np.arange(rows) % 50]])
    alphas = [1e-2, 1.0, 30.0, 1e4, 1e9]
    assert_errors(learned(X, Y, folds=3).tune(alphas), refit_errors(X, Y, np.arange(rows) % 3, alphas), 1e-8)


def test_a_plugin_that_declares_no_bounds_solves_only_the_chosen_alpha():
    class Counting:
        name, nonnegative, calls = "counting", False, 0

        def solve(self, problem):
            self.calls += 1
            return Solution(np.linalg.solve(problem.gram + problem.alpha[0] * np.diag(problem.penalty), problem.cross))

    solver = Counting()
    learned(*make_rows(60, 3), folds=3, solver=solver).tune(ALPHAS)
    assert solver.calls == 1


def test_labels_may_leave_folds_uneven_or_empty():
    X, y = make_rows(80, 3)
    labels = np.repeat([0, 5, 2], [50, 29, 1])
    assert_errors(learned(X, y, fold=labels, folds=7).tune(ALPHAS), refit_errors(X, y, labels))


def test_a_fold_for_each_row_is_leave_one_out():
    X, y = make_rows(20, 3)
    assert_errors(learned(X, y, folds=20).tune(ALPHAS), refit_errors(X, y, np.arange(20)))


@pytest.mark.parametrize("folds", [None, 2, 3])
@pytest.mark.parametrize("memory", [Decay(20), Decay(timedelta(seconds=20)), Window(40, 10)], ids=str)
def test_forgetting_weights_the_errors_too(memory, folds):
    X, y = make_rows(100, 3)
    rows = np.arange(100)
    time = rows + 1e9 if memory == Decay(timedelta(seconds=20)) else None
    weights = 0.5 ** ((99 - rows) / 20) if isinstance(memory, Decay) else 1.0 * (rows >= 60)
    tuning = feed(StreamingRidge(memory=memory, folds=folds), X, y, 13, time=time).tune(ALPHAS)
    by_gcv = gcv_errors(X, y, weights=weights, rows=weights.sum() ** 2 / np.sum(weights**2))
    expected = refit_errors(X, y, rows % folds, weights=weights) if folds else by_gcv
    assert_errors(tuning, expected)


def test_gcv_under_decay_is_near_leave_one_out():
    X, y = make_rows(300, 10)
    weights = 0.5 ** (np.arange(300)[::-1] / 60)
    expected = refit_errors(X, y, np.arange(300), [0.1], weights)
    assert_errors(learned(X, y, memory=Decay(60)).tune([0.1]), expected, 0.02)


def test_uneven_weights_do_not_shrink_the_count_of_rows():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(1000, 50)), rng.lognormal(0, 1.5, 1000)
    y = X @ rng.normal(0, 0.35, 50) + rng.normal(size=1000) * np.sqrt(4 / weights)
    alphas, centred = np.logspace(0, 4, 21), X - np.average(X, axis=0, weights=weights)
    left_out = []
    for alpha in alphas:
        coef, intercept = batch_fit(X, y, alpha, weights)
        inverse = np.linalg.inv(centred.T * weights @ centred + alpha * np.eye(50))
        leverage = weights * (1 / weights.sum() + np.sum(centred @ inverse * centred, axis=1))
        left_out.append(weights @ ((y - X @ coef - intercept) / (1 - leverage)) ** 2)
    assert 0.5 <= learned(X, y, weights).tune(alphas).best_alpha / alphas[np.argmin(left_out)] <= 2


def test_targets_share_an_alpha_or_choose_their_own():
    X, Y = make_rows(60, 8, 3, seed=2)
    Y[:, 1] = np.random.default_rng(0).normal(size=60)
    ridge, expected = learned(X, Y, folds=3, alpha=[1, 2, 3]), refit_errors(X, Y, np.arange(60) % 3)
    shared, own = ridge.tune(ALPHAS), ridge.tune(ALPHAS, per_target=True)
    assert_errors(shared, expected)
    assert shared.best_alpha == ALPHAS[expected.mean(axis=1).argmin()]
    assert own.best_alpha.tolist() == np.take(ALPHAS, expected.argmin(axis=0)).tolist()
    assert len(set(own.best_alpha)) > 1
    assert_fit(own.model, batch_fit(X, Y, own.best_alpha))


@pytest.mark.parametrize("folds", [None, 3])
def test_a_target_with_gaps_is_tuned_on_its_own_rows(folds):
    X, Y = make_rows(70, 3, 3)
    Y[::4, 1] = np.nan
    tuning = learned(X, Y, folds=folds, on_invalid="skip").tune(ALPHAS, per_target=True)
    for errors, y in zip(tuning.errors.T, Y.T, strict=True):
        rows = np.flatnonzero(~np.isnan(y))
        expected = refit_errors(X[rows], y[rows], rows % 3) if folds else gcv_errors(X[rows], y[rows])
        np.testing.assert_allclose(errors, expected, rtol=1e-9)


@pytest.mark.parametrize("factors", [None, [1, 1, 0, 0, 0, 1, 1]], ids=["penalised", "free block"])
def test_singular_data(factors):
    """A one-hot block, a constant, and a column that only one fold has."""
    X, y = make_rows(60, 2)
    X = np.column_stack([X, np.eye(3)[np.arange(60) % 3], np.full(60, 4.0), np.arange(60) == 7])
    assert_errors(
        learned(X, y, factors=factors, folds=4).tune(ALPHAS[:-1]),
        refit_errors(X, y, np.arange(60) % 4, ALPHAS[:-1], factors=factors),
    )
    assert_errors(learned(X, y, factors=factors).tune(ALPHAS[:-1]), gcv_errors(X, y, ALPHAS[:-1], factors=factors))


def test_more_features_than_rows():
    X, y = make_rows(12, 30)
    assert_errors(learned(X, y, folds=3).tune(ALPHAS), refit_errors(X, y, np.arange(12) % 3))
    errors = learned(X, y).tune([0, 0.01, 1, 100]).errors
    assert np.isnan(errors[0])
    np.testing.assert_allclose(errors[1:], gcv_errors(X, y, [0.01, 1, 100]), rtol=1e-8)
    with pytest.raises(NoDataError, match="too few rows"):
        learned(X, y).tune([0])


@pytest.mark.parametrize(("condition", "scale_range"), [(1e2, 7), (1e6, 0), (1e9, 3)])
def test_hard_data_against_exact_refits(condition, scale_range):
    X, y = conditioned_rows(60, 5, condition, seed=3, scale_range=scale_range, offset=10.0)
    alphas = [0.0, 1e-14, 1e-8, 1e-2, 1e4, 1e12]
    expected = refit_errors(X, y, np.arange(60) % 3, alphas, fitter=exact_fit)
    assert_errors(learned(X, y, folds=3, precision="extended").tune(alphas), expected, 1e-6)


def test_a_huge_offset_costs_no_digits():
    X, y = make_rows(90, 3)
    X = np.round(X * 1024) / 1024
    assert_errors(learned(X + 2.0**40, y, folds=3).tune(ALPHAS), refit_errors(X, y, np.arange(90) % 3))


def test_tiny_residuals_are_not_lost_to_cancellation():
    X, y = conditioned_rows(90, 3, 10, seed=0, residual=1e-9)
    alphas = [0.0, 1e-9, 1e-6, 1.0]
    expected = refit_errors(X, y, np.arange(90) % 3, alphas, fitter=exact_fit)
    assert_errors(learned(X, y, folds=3, precision="extended").tune(alphas), expected, 1e-5)


@pytest.mark.parametrize("folds", [None, 3])
def test_an_error_below_the_noise_is_given_as_its_bound(folds):
    X, _ = make_rows(300, 4)
    tuning = learned(X, X @ [1, 2, 3, 4], folds=folds, precision="double").tune([0, 1e-12, 1e-9, 1])
    assert np.all((tuning.errors[:3] > 1e-16) & (tuning.errors[:3] < 1e-12))
    assert tuning.best_alpha < 1


@pytest.mark.parametrize("folds", [None, 3])
def test_alphas_beyond_the_kept_digits_are_not_chosen(folds):
    X, y = conditioned_rows(300, 5, 1e10, seed=0)
    ridge = learned(X, y, folds=folds, precision="double")
    tuning = ridge.tune([0, 1e-14, 1e-5, 1])
    assert np.isnan(tuning.errors).tolist() == [True, True, False, False]
    assert tuning.best_alpha == 1e-5
    with pytest.raises(PrecisionError, match="extended"):
        ridge.tune([0, 1e-14])


def tuned_on_embeddings(precision, folds, decline, noise=1):
    """float32 rows whose principal SDs fall as this power of their rank, while all the components matter alike."""
    rng, ridge = np.random.default_rng(0), StreamingRidge(precision=precision, folds=folds)
    components, turn = rng.normal(size=(5000, 100)), np.linalg.qr(rng.normal(size=(100, 100)))[0]
    X, y = components / np.arange(1, 101) ** decline @ turn, components.sum(axis=1) + rng.normal(0, noise, 5000)
    ridge.update(X.astype(np.float32), y.astype(np.float32))
    return ridge.tune(np.geomspace(1e-6, 1e3, 10))


@pytest.mark.parametrize("folds", [None, 3])
@pytest.mark.filterwarnings("error")
def test_single_precision_scores_as_double_does_or_warns(folds):
    single, double = (tuned_on_embeddings(precision, folds, 1) for precision in ("single", "double"))
    assert 1e-8 < np.abs(single.errors / double.errors - 1).max() < 1e-3
    for decline, noise in [(2, 1), (1, 0.001)]:
        with pytest.warns(UserWarning, match="a smaller one may be better"):
            tuned_on_embeddings("single", folds, decline, noise)


def test_a_singular_block_among_far_smaller_features():
    """No one alpha suits both, so there is no spectrum to be had."""
    X, y = make_rows(60, 5)
    X = np.column_stack([X * 1e-12, np.eye(2)[np.arange(60) % 2]])
    assert_errors(learned(X, y, precision="double").tune([1, 30]), gcv_errors(X, y, [1, 30]))


@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e20])
@pytest.mark.parametrize("noise", [0.1, 10.0])
def test_the_default_grid_surrounds_the_best_alpha(scale, noise):
    rng = np.random.default_rng(4)
    X = rng.normal(size=(200, 40))
    ridge = learned(X * scale, X @ rng.normal(size=40) + noise * rng.normal(size=200))
    tuning, dense = ridge.tune(), ridge.tune(np.logspace(-10, 10, 1000) * scale**2)
    assert tuning.alphas[0] < tuning.best_alpha < tuning.alphas[-1]
    assert tuning.errors.min() < 1.005 * dense.errors.min()


@pytest.mark.parametrize("folds", [None, 3])
def test_nothing_to_tune(folds):
    X, y = make_rows(30, 2)
    constant = learned(X, np.full(30, 4.2), folds=folds).tune()
    assert not constant.errors.any()
    assert constant.model.intercept == 4.2
    assert_fit(learned(X, y, factors=[0, 0], folds=folds).tune().model, batch_fit(X, y, 0))
    assert learned(0 * X, y, folds=folds).tune().model.intercept == pytest.approx(y.mean())


def test_tuning_and_learning_leave_each_other_alone():
    X, y = make_rows(60, 3)
    ridge = learned(X[:30], y[:30], alpha=5.0, folds=3)
    tuning = ridge.tune([0.5])
    ridge.update(X[30:], y[30:])
    assert_fit(ridge.solve(), batch_fit(X, y, 5.0))
    assert_fit(tuning.model, batch_fit(X[:30], y[:30], 0.5))


@pytest.mark.parametrize("alphas", [[], [-1], [np.nan], [[1, 2]], "many"])
def test_bad_alphas(alphas):
    with pytest.raises(InputError, match="alpha"):
        learned(*make_rows(10, 2)).tune(alphas)


def test_too_little_data():
    X, y = make_rows(10, 2)
    for ridge in StreamingRidge(), learned(X, y, np.zeros(10)), learned(X, y, fold=np.zeros(10, int), folds=2):
        with pytest.raises(NoDataError):
            ridge.tune()


def test_the_plot_draws_the_errors_and_the_trace():
    X, Y = make_rows(50, 3, 2)
    tuning = learned(X, Y).tune(ALPHAS)
    curve, trace = tuning.plot("y1").axes
    alphas = sorted(ALPHAS)
    errors, coefs = (
        np.array([line.get_ydata() for line in axes.lines if list(line.get_xdata()) == alphas]).T
        for axes in (curve, trace)
    )
    np.testing.assert_allclose(errors, gcv_errors(X, Y, alphas))
    order = [tuning.model.features.index(text.get_text()) for text in trace.get_legend().get_texts()]
    expected = np.array([batch_fit(X, Y[:, 1], alpha)[0] for alpha in alphas]) * X.std(axis=0)
    np.testing.assert_allclose(coefs, expected[:, order], rtol=1e-6)
    with pytest.raises(InputError, match="'y0', 'y1'"):
        tuning.plot("y2")


def test_names_in_the_plot_stay_text():
    X, y = make_rows(30, 3)
    names = [r"$\broken{$", "_private", "two\nlines"]
    ridge = StreamingRidge()
    ridge.update(dict(zip(names, X.T, strict=True)), {r"$\also{$": y})
    figure = ridge.tune([0.1, 1]).plot()
    figure.savefig(io.BytesIO(), format="svg")
    shown = {text.get_text() for text in figure.axes[1].get_legend().get_texts()}
    assert shown == {r"$\broken{$", "_private", r"two\nlines"}


@pytest.mark.parametrize("per_target", [False, True])
@pytest.mark.parametrize("new_rows", [0, 1])
@pytest.mark.parametrize(("folds", "l1s"), [(None, None), (4, None), (4, [1.0, 10.0])])
def test_under_skip_a_target_without_a_score_blocks_no_other(folds, l1s, new_rows, per_target):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 5))
    y, old_rows = X[:, 0] + rng.normal(size=60), 60 - new_rows
    ridge = StreamingRidge(7.0, folds=folds, on_invalid="skip")
    ridge.update(X[:old_rows], {"old": y[:old_rows]})
    ridge.add_targets(["new"])
    if new_rows:
        ridge.update(X[old_rows:], {"old": y[old_rows:], "new": [1.0]})
    tuning = ridge.tune(ALPHAS, per_target, l1s=l1s)
    alone = learned(X, y, folds=folds).tune(ALPHAS, l1s=l1s)
    np.testing.assert_allclose(tuning.errors[..., 0], alone.errors, rtol=1e-9)
    np.testing.assert_allclose(tuning.model.coef[0], alone.model.coef, rtol=1e-9)
    assert np.isnan(tuning.errors[..., 1]).all()
    assert np.array_equal(tuning.best_alpha, [alone.best_alpha, 7.0] if per_target else alone.best_alpha)
    with pytest.raises(NoDataError, match="'new' could not be scored"):
        tuning.plot("new")
    ridge.configure(on_invalid="raise")
    with pytest.raises(NoDataError):
        ridge.tune(ALPHAS, per_target, l1s=l1s)
