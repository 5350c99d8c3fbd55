"""Statistics, intervals and the summary table, against NIST, statsmodels, explicit formulas and simulation."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose
from statsmodels.regression.linear_model import WLS

from oracles import batch_fit, conditioned_rows, feed, make_rows
from streamridge import Decay, InputError, KeyedRidge, RidgeModel, StreamingRidge, Window

FIGURES = ["r2", "effective_df", "residual_sd", "std_errors", "intercept_std_error"]
NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Longley", "Filip", *(f"Wampler{i}" for i in range(1, 6))]


def solved(X, y, alpha=0.0, weights=None, **options):
    ridge = StreamingRidge(alpha, **options)
    ridge.update(X, y, weights=weights)
    return ridge.solve()


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def all_errors(model):
    return np.append(model.intercept_std_error, model.std_errors)


def assert_same_figures(model, other, target=...):
    for name in FIGURES:
        assert_allclose(np.asarray(getattr(model, name))[target], getattr(other, name), rtol=1e-10, err_msg=name)


def table_rows(model):
    lines = str(model.summary()).splitlines()
    return {line.split()[0]: line.split()[1:] for line in lines[5 : lines.index("", 5)]}


@pytest.mark.parametrize("name", NIST)
def test_nist_certified_values(shared_data, name):
    certified = json.loads((shared_data / "nist" / "certified.json").read_text())[name]
    data = np.loadtxt(shared_data / "nist" / f"{name}.csv", delimiter=",", skiprows=1)
    X = data[:, 1:] ** np.arange(1, certified["degree"] + 1) if certified.get("degree") else data[:, 1:]
    model = solved(X, data[:, 0], fit_intercept=certified["intercept"])
    tolerance = 1e-7 if name == "Filip" else 1e-12  # rounding Filip's powers to float64 leaves no more
    errors = all_errors(model) if certified["intercept"] else model.std_errors
    assert_allclose(errors, np.array(certified["sd"], float), rtol=tolerance)
    assert_allclose(model.residual_sd, float(certified["residual_sd"]), rtol=tolerance)
    assert_allclose(model.r2, float(certified["r2"]), rtol=tolerance)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("weighted", [False, True])
def test_least_squares_equals_statsmodels(weighted, fit_intercept):
    X, y = make_rows(40, 4, offset=3.0)
    weights = np.resize([1.0, 0.2, 5.0], 40) if weighted else np.ones(40)
    design = with_ones(X) if fit_intercept else X
    expected, model = WLS(y, design, weights).fit(), solved(X, y, weights=weights, fit_intercept=fit_intercept)
    assert_allclose([model.r2, model.residual_sd**2], [expected.rsquared, expected.scale], rtol=1e-11)
    assert model.effective_df == design.shape[1]
    assert_allclose(all_errors(model), expected.bse if fit_intercept else [np.nan, *expected.bse], rtol=1e-11)
    bounds = expected.get_prediction(design, weights=weights).conf_int(obs=True, alpha=0.2)
    assert_allclose(model.predict_interval(X, 0.8, weights=weights), bounds.T, rtol=1e-10)

    printed = np.array(list(table_rows(model).values()), float).T
    assert_allclose(printed[:4], [expected.params, expected.bse, expected.tvalues, expected.pvalues], rtol=5e-3)
    assert_allclose(printed[4:], expected.conf_int().T, rtol=1e-5)
    assert ("inverse variances" in str(model.summary())) == weighted


@pytest.mark.parametrize("alpha", [1e-3, 20.0, 1e14])
@pytest.mark.parametrize("standardize", [False, True])
def test_ridge_equals_the_explicit_formulas(alpha, standardize):
    X, y = make_rows(30, 4, offset=2.0)
    factors, design = np.array([1, 1, 5, 0.2]), with_ones(X)
    model = solved(X, y, alpha, penalty_factor=factors, standardize=standardize)
    inverse = np.linalg.inv(design.T @ design + alpha * np.diag([0, *factors * (X.var(axis=0) if standardize else 1)]))
    estimator = inverse @ design.T
    fitted, df = design @ estimator @ y, np.trace(design @ estimator)
    sd = np.sqrt(np.sum((y - fitted) ** 2) / (30 - df))
    assert_allclose([model.effective_df, model.residual_sd], [df, sd], rtol=1e-10)
    assert_allclose(model.r2, 1 - np.mean((y - fitted) ** 2) / y.var(), atol=1e-12)
    assert_allclose(all_errors(model), sd * np.linalg.norm(estimator, axis=1), rtol=1e-10)
    margin = scipy.stats.t.ppf(0.975, 30 - df) * sd * np.sqrt(1 + np.diag(design @ inverse @ design.T))
    assert_allclose(model.predict_interval(X), [fitted - margin, fitted + margin], rtol=1e-9)
    assert len(table_rows(model)["x0"]) == 2


def test_ridge_errors_and_intervals_hold_in_simulation():
    """Each of many targets is one draw of the noise, and for the intervals of the coefficients too."""
    rng = np.random.default_rng(5)
    X, noise = rng.normal(size=(80, 6)), rng.normal(size=(80, 600))
    model = solved(X[:40], 0.3 * X[:40, :1] + noise[:40], 10.0)
    assert_allclose(model.coef.std(axis=0), model.std_errors.mean(axis=0), rtol=0.1)
    Y = X @ rng.normal(size=(6, 600)) / np.sqrt(10.0) + noise
    lower, upper = solved(X[:40], Y[:40], 10.0).predict_interval(X[40:], 0.9)
    assert np.mean((lower < Y[40:]) & (Y[40:] < upper)) == pytest.approx(0.9, abs=0.015)


def test_ill_conditioned_standard_errors():
    X, y = conditioned_rows(60, 6, 1e9, seed=1, scale_range=5)
    model = solved(X, y)
    root = np.linalg.qr(X - X.mean(axis=0), mode="r")
    assert_allclose(model.std_errors / model.residual_sd, np.linalg.norm(np.linalg.inv(root), axis=1), rtol=1e-5)


def test_a_huge_offset_costs_no_digits():
    X, y = make_rows(50, 3)
    X = np.round(X * 1024) / 1024
    near, far = solved(X, y), solved(X + 2.0**40, y)
    assert_allclose(far.std_errors, near.std_errors, rtol=1e-12)
    assert_allclose(far.predict_interval(X + 2.0**40), near.predict_interval(X), rtol=1e-10)


def test_each_target_equals_its_own_fit_also_when_loaded():
    X, Y = make_rows(50, 3, 4)
    Y[::5, 1] = np.nan
    alphas = [0.0, 2.0, 30.0, 0.0]
    model = RidgeModel.from_bytes(solved(X, Y, alphas, on_invalid="skip").to_bytes())
    assert model.std_errors.shape == model.coef.shape
    for target, alpha in enumerate(alphas):
        alone = solved(X, Y[:, target], alpha, on_invalid="skip")
        assert_same_figures(model, alone, target)
        assert_allclose(np.array(model.predict_interval(X))[..., target], alone.predict_interval(X), rtol=1e-10)
    headings = [line for line in str(model.summary()).splitlines() if line.startswith("Ridge fit")]
    assert headings[1:3] == ["Ridge fit of y1: 40 rows, alpha 2", "Ridge fit of y2: 50 rows, alpha 30"]


def test_rows_that_left_the_window_or_weigh_nothing_do_not_count():
    X, y = make_rows(100, 3)
    expected = solved(X[60:], y[60:])
    assert_same_figures(solved(X, y, memory=Window(40, 10)), expected)
    assert_same_figures(solved(X, y, weights=np.arange(100) >= 60), expected)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("half_life", "alpha"), [(20, 0), (40, 0), (40, 1), (300, 0)])
def test_errors_and_intervals_cover_under_decay(half_life, alpha, weighted):
    """Each target is one draw of the noise, in each of several draws of a steady stream's features."""
    rng, slopes, covered, variances = np.random.default_rng(6), np.arange(5.0) / 5, [], []
    for _ in range(10):
        X, weights = rng.normal(size=(1600, 5)) + 1, rng.uniform(0.5, 8, 1600) if weighted else np.ones(1600)
        means = (X @ slopes)[:, None]
        Y = means + 2 * rng.normal(size=(1600, 200)) / np.sqrt(weights)[:, None]
        ridge = StreamingRidge(alpha, memory=Decay(half_life))
        ridge.update(X[:-50], Y[:-50], weights=weights[:-50])
        model, (lower, upper) = ridge.solve(), ridge.predict_interval(X[-50:], weights=weights[-50:])
        quantile = scipy.stats.t.ppf(0.975, 2.885 * half_life - 6)
        by_slopes = np.abs(model.coef - slopes) < quantile * model.std_errors
        by_means = np.abs(ridge.predict(X[-50:]) - means[-50:]) < quantile * ridge.predict_sd(X[-50:])
        covered.append([by_slopes.mean(), by_means.mean(), np.mean((lower < Y[-50:]) & (Y[-50:] < upper))])
        variances.append(model.residual_sd**2)
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.02)
    assert np.mean(variances) == pytest.approx(4, rel=0.05)
    assert "steady stream" in str(model.summary())


def test_a_decay_too_slow_to_matter_gives_the_figures_of_none():
    (X, y), weights = make_rows(40, 3), np.resize([1.0, 0.2, 5.0], 40)
    assert_same_figures(solved(X, y, 2.0, weights, memory=Decay(1e15)), solved(X, y, 2.0, weights))


def test_one_prediction_comes_with_its_sd():
    X, y = make_rows(40, 3)
    expected = WLS(y, with_ones(X)).fit().get_prediction(with_ones(X[:1]))
    assert_allclose(solved(X, y).predict_one(X[0], return_sd=True), [*expected.predicted_mean, *expected.se_mean])


def explicit_sd(X, y, x, alpha, decay):
    """Of the prediction at x, for rows with these weights of decay."""
    design, row = with_ones(X), np.append(1, x)
    inverse = np.linalg.inv(design.T * decay @ design + alpha * np.diag(np.arange(len(row)) > 0))
    residuals = y - design @ inverse @ (design.T * decay @ y)
    spare_rows = decay.sum() ** 2 / np.sum(decay**2) - np.trace(inverse @ (design.T * decay @ design))
    return np.sqrt(decay @ residuals**2 / spare_rows * (row @ inverse @ row))


@pytest.mark.parametrize("keys", [0, 2])
@pytest.mark.parametrize(("p", "alpha", "half_life"), [(3, 0, np.inf), (3, 2, 30), (50, 2, np.inf), (50, 2, 200)])
def test_each_event_of_a_live_loop_gets_the_explicit_sd(p, alpha, half_life, keys):
    (X, y), step = make_rows(400, p), keys or 1
    learner = StreamingRidge(alpha, memory=Decay(half_life) if half_life < np.inf else None)
    learner = KeyedRidge(learner) if keys else learner
    for row in range(400):
        key, earlier = {"key": row % keys} if keys else {}, np.arange(row % step, row, step)
        if row >= 200:
            decay = 0.5 ** (np.arange(len(earlier))[::-1] / half_life)
            _, sd = learner.predict_one(X[row], return_sd=True, **key)
            assert sd == pytest.approx(explicit_sd(X[earlier], y[earlier], X[row], alpha, decay), rel=1e-8)
        learner.update_one(X[row], y[row], **key)


@pytest.mark.parametrize("absurd", ["nothing", "labels", "features"])
def test_a_robust_fit_has_the_statistics_of_its_clean_rows(absurd):
    rng, slopes, covered, residual_sds = np.random.default_rng(3), np.arange(5.0), [], []
    for _ in range(100):
        X, is_bad = rng.normal(size=(600, 5)), np.arange(600) % 100 == 50
        y = X @ slopes + rng.normal(size=600)
        dirty_X = np.where(is_bad[:, None] & (absurd == "features"), 9999, X)
        dirty_y = np.where(is_bad & (absurd == "labels"), 65535, y)
        model = feed(StreamingRidge(0, robust=True), dirty_X[:500], dirty_y[:500], 100).solve()
        lower, upper = model.predict_interval(X[500:])
        by_slopes = np.abs(model.coef - slopes) < 1.96 * model.std_errors
        covered.append([by_slopes.mean(), np.mean((lower < y[500:]) & (y[500:] < upper))])
        residual_sds.append(model.residual_sd)
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.02)
    assert np.mean(residual_sds) == pytest.approx(1, abs=0.02)
    assert "robust fit" in str(model.summary())


def test_only_identified_terms_have_standard_errors():
    X, y = make_rows(40, 2)
    X = np.round(X * 1024) / 1024
    redundant = np.column_stack([X, X[:, 0] + 11, np.full(40, 4.2)])
    model, reduced = solved(redundant, y), solved(X, y)
    assert model.effective_df == 3
    assert_allclose(all_errors(model), [np.nan, np.nan, reduced.std_errors[1], np.nan, np.nan], rtol=1e-10)
    assert_allclose(model.predict_interval(redundant), reduced.predict_interval(X), rtol=1e-10)
    assert np.isnan(model.predict_interval(redundant[0] + np.eye(4)[[0, 2, 3]])).all()
    assert table_rows(model)["x0"][1:] == ["-"] * 5
    assert_allclose(solved(redundant[:, [0, 1]], y).intercept_std_error, reduced.intercept_std_error)


def test_a_penalty_covers_directions_that_the_rows_never_took():
    X, y = make_rows(40, 2)
    model = solved(np.column_stack([X, np.zeros(40)]), y, alpha=4.0)
    lower, upper = model.predict_interval([[1, 1, 0], [1, 1, 6]])
    unit = scipy.stats.t.ppf(0.975, 40 - model.effective_df) * model.residual_sd
    assert np.diff(((upper - lower) / 2 / unit) ** 2) == pytest.approx(6**2 / 4.0)


@pytest.mark.parametrize("rows", [1, 3, 4])
def test_no_residual_degrees_of_freedom(rows):
    model = solved(*make_rows(rows, 3))
    assert model.effective_df == rows
    assert np.isnan([model.residual_sd, *all_errors(model), *np.ravel(model.predict_interval([[0, 0, 0]]))]).all()
    assert "no residual degrees of freedom" in str(model.summary())


def test_residuals_below_the_noise_are_withheld_unless_that_is_negligible():
    X, y = conditioned_rows(300, 3, 10, seed=0, residual=1e-10)
    coarse = solved(X, y, precision="double")
    assert coarse.r2 == pytest.approx(1)
    assert np.isnan([coarse.residual_sd, *all_errors(coarse)]).all()
    assert "extended precision" in str(coarse.summary())
    assert solved(X, y, precision="extended").residual_sd == pytest.approx(1e-10, rel=0.1)
    assert solved(X, 2 * X[:, 0], precision="extended").residual_sd == 0


def test_a_constant_target_has_no_r2():
    model = solved(make_rows(20, 2)[0], np.full(20, 4.2))
    assert np.isnan(model.r2)
    assert model.residual_sd == 0
    assert table_rows(model)["(intercept)"] == ["4.2", "0", "-", "-", "4.2", "4.2"]


def test_bounds_that_bind_leave_no_standard_errors():
    X, noise = make_rows(50, 3)[0], np.random.default_rng(1).normal(size=(50, 2))
    Y = X @ [[2, 2], [3, -3], [4, 4]] + noise
    model = solved(X, Y, solver="positive")
    assert_same_figures(model, solved(X, Y[:, 0]), 0)
    assert model.effective_df.tolist() == [4, 3]
    assert np.isnan(model.std_errors[1]).all()
    assert np.isnan(model.predict_interval(X).upper).any(axis=0).tolist() == [False, True]


def test_intervals_take_every_form_of_input():
    X, y = make_rows(60, 3)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = solved(frame, y, 1.0)
    expected, shuffled = model.predict_interval(X), frame[["c", "a", "b"]]
    forms = [shuffled, pl.from_pandas(shuffled), shuffled.to_dict("records"), shuffled.to_dict("list"), X.tolist()]
    for form in [*forms, scipy.sparse.csr_array(X), np.asfortranarray(X), X.astype(">f8")]:
        assert_allclose(model.predict_interval(form), expected, rtol=1e-10)
    assert model.predict_interval(X[:0]).lower.shape == (0,)


def test_long_input_with_categories_keeps_its_rows_aligned():
    rng = np.random.default_rng(7)
    x, shop = rng.normal(size=80_000), rng.integers(30, size=80_000)
    y, encoded = x + shop + rng.normal(size=80_000), np.column_stack([x, np.eye(30)[shop]])
    frame = pd.DataFrame({"x": x, "shop": shop})
    model = solved(frame[:500], y[:500], categorical=["shop"])
    bounds = WLS(y[:500], encoded[:500]).fit().get_prediction(encoded).conf_int(obs=True).T
    assert_allclose(model.predict_interval(frame), bounds, atol=1e-9)
    sparse = scipy.sparse.csr_array(encoded)
    assert_allclose(solved(sparse[:500], y[:500]).predict_interval(sparse), bounds, atol=1e-9)
    assert np.isnan(model.predict_interval([{"x": 0.0, "shop": "unseen"}])).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e200])
def test_invalid_rows_get_no_interval(bad):
    X, y = make_rows(20, 2)
    rows = np.array([[1, 1], [1, bad]])
    with pytest.raises(InputError, match="row 1"):
        solved(X, y).predict_interval(rows)
    assert np.isnan(solved(X, y, on_invalid="skip").predict_interval(rows)).tolist() == [[False, True]] * 2


@pytest.mark.parametrize("argument", [{"level": 95}, {"level": "high"}, {"weights": [1, 0]}, {"weights": [1, 2, 3]}])
def test_bad_interval_arguments(argument):
    X, y = make_rows(20, 2)
    with pytest.raises(InputError, match=next(iter(argument))[:5]):
        solved(X, y).predict_interval(X[:2], **argument)


def test_names_in_the_summary_stay_text():
    X, y = make_rows(20, 2)
    summary = solved({"<b>&": X[:, 0], "red\x1b[31m\n": X[:, 1]}, {"<script>": y}).summary()
    page = ElementTree.fromstring(summary._repr_html_())
    assert [row[0].text for row in page.iter("tr")] == ["term", "(intercept)", "<b>&", r"red\x1b[31m\n"]
    assert "<script>" in page[0].text
    assert all(line.isprintable() for line in str(summary).split("\n"))


def test_a_summary_imports_nothing_heavy():
    script = """if True:
        import sys, numpy, streamridge
        ridge = streamridge.StreamingRidge(0)
        ridge.update(numpy.arange(5.0)[:, None], numpy.arange(5.0) ** 2)
        print(ridge.tune([0]).model.summary(), sys.modules.keys() & {"scipy.stats", "pandas", "matplotlib"})
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("set()\n")


@pytest.mark.parametrize("k", [None, 2])
def test_running_error_scores_each_batch_before_learning_it(k):
    X, y = make_rows(50, 3, k)
    weights = np.resize([1.0, 3.0, 0.5], 50)
    ridge = feed(StreamingRidge(track_error=True), X[:30], y[:30], 10, weights=weights[:30])
    ridge = feed(StreamingRidge.from_bytes(ridge.to_bytes()), X[30:], y[30:], 10, weights=weights[30:])
    misses = []
    for seen in range(10, 50, 10):
        coef, intercept = batch_fit(X[:seen], y[:seen], 1.0, weights[:seen])
        misses.extend(y[seen : seen + 10] - X[seen : seen + 10] @ coef.T - intercept)
    rmse, mae, n_rows = ridge.running_error
    assert_allclose(rmse**2, np.average(np.square(misses), axis=0, weights=weights[10:]))
    assert_allclose(mae, np.average(np.abs(misses), axis=0, weights=weights[10:]))
    assert np.all(n_rows == 40)


def test_running_error_counts_single_rows_but_not_replayed_or_refused_ones():
    ridge = StreamingRidge(0, track_error=True, on_invalid="skip")
    assert ridge.running_error.n_rows == 0
    assert np.isnan(ridge.running_error.rmse)
    ridge.update([[0.0], [1.0]], [0.0, 1.0], source="a", offsets=[0, 1])
    ridge.update([[1.0], [np.nan], [2.0]], [50.0, 60.0, 2.0], source="a", offsets=[1, 2, 3])
    ridge.update_one(np.array([3.0]), 7.0)
    assert ridge.running_error == pytest.approx((np.sqrt(8), 2, 2))


def test_running_error_is_opt_in():
    with pytest.raises(InputError, match="track_error=True"):
        _ = StreamingRidge().running_error
