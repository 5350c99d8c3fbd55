"""Results as data and clustered errors, against statsmodels and simulation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.regression.linear_model import WLS

from oracles import feed, make_rows
from streamridge import Decay, InputError, KeyedRidge, NoDataError, RidgeModel, StreamingRidge, Window
from streamridge.terms import Category, Cross

GROUPS = np.random.default_rng(0).integers(12, size=300)
WEIGHTS = np.random.default_rng(1).uniform(0.2, 3, 300)


def learned(X, y, alpha=0.0, weights=None, fold=None, **options):
    ridge = StreamingRidge(alpha, **options)
    ridge.update(X, y, weights=weights, fold=fold)
    return ridge


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def reference_fit(y, design, weights, errors, groups=GROUPS):
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": groups}, "use_t": True}
    return WLS(y, design, weights).fit(**(clustered if errors == "cluster" else {}))


def assert_table(frame, expected, order=slice(None)):
    found = frame.dropna()[["coef", "std_error", "t", "p_value", "lower", "upper"]]
    wanted = np.column_stack([expected.params, expected.bse, expected.tvalues, expected.pvalues, expected.conf_int()])
    assert_allclose(found, wanted[order], rtol=1e-9)


def experiment():
    rng = np.random.default_rng(2)
    frame = pd.DataFrame(
        {"arm": rng.choice([*"ABC"], 300), "os": rng.choice(["ios", "web"], 300), "age": rng.normal(40, 9, 300)}
    )
    return frame, (frame.arm == "B") * 0.4 + 0.02 * frame.age + rng.normal(size=300)


@pytest.mark.parametrize("errors", ["classical", "cluster"])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("weights", [np.ones(300), WEIGHTS], ids=["unweighted", "weighted"])
def test_every_result_equals_statsmodels_also_when_loaded(errors, fit_intercept, weights):
    X, y = make_rows(300, 4, offset=3.0)
    ridge = learned(X, y, weights=weights, fold=GROUPS, folds=15, fit_intercept=fit_intercept)
    model = RidgeModel.from_bytes(ridge.solve(errors=errors).to_bytes())
    design = with_ones(X) if fit_intercept else X
    expected, unit = reference_fit(y, design, weights, errors), np.eye(design.shape[1])
    assert model.errors == errors
    assert_allclose(model.cov, expected.cov_params()[-4:, -4:], rtol=1e-9)
    assert_allclose([model.std_errors, model.p_values], [expected.bse[-4:], expected.pvalues[-4:]], rtol=1e-9)
    assert_table(model.to_frame(), expected)
    assert_allclose(model.predict_sd(X), expected.get_prediction(design).se_mean, rtol=1e-9)

    first = "(intercept)" if fit_intercept else "x0"
    found, wanted = model.contrast({first: 2, "x3": -0.5}, level=0.9), expected.t_test(2 * unit[0] - unit[-1] / 2)
    figures = [wanted.effect, wanted.sd, wanted.tvalue, wanted.pvalue, wanted.conf_int(0.1), wanted.df_denom]
    assert_allclose(found, np.concatenate([*map(np.ravel, figures)]), rtol=1e-9)
    joint = model.contrast([{"x1": 1, "x2": -1}, {"x3": 1}, {"x1": 1, "x2": -1, "x3": 1}])
    wanted = expected.f_test([unit[-3] - unit[-2], unit[-1]])
    assert_allclose(joint, [wanted.fvalue, wanted.pvalue, 2, wanted.df_denom], rtol=1e-8)
    assert ("clustered by fold (12 clusters)" if errors == "cluster" else "equal variances") in str(model.summary())


@pytest.mark.parametrize("errors", ["classical", "cluster"])
def test_each_target_has_its_own_results(errors):
    X, Y = make_rows(300, 3, 3)
    Y[::5, 1] = np.nan
    model = learned(X, Y, [0, 0, 2], fold=GROUPS, folds=12, on_invalid="skip").solve(errors=errors)
    assert (model.cov.shape, model.p_values.shape) == ((3, 3, 3), (3, 3))
    for target in (0, 1):
        rows = ~np.isnan(Y[:, target])
        expected = reference_fit(Y[rows, target], with_ones(X[rows]), 1.0, errors, GROUPS[rows])
        assert_allclose(model.cov[target], expected.cov_params()[1:, 1:], rtol=1e-9)
        assert_allclose(model.contrast({"x0": 1}).p_value[target], expected.pvalues[1], rtol=1e-8)
        assert_allclose(model.predict_sd(X)[:, target], expected.get_prediction(with_ones(X)).se_mean, rtol=1e-9)
        assert_table(model.to_frame().query(f"target == 'y{target}'"), expected)
    assert np.isnan([*model.p_values[2], model.contrast([{"x0": 1}]).p_value[2]]).all()


@pytest.mark.parametrize("errors", ["classical", "cluster"])
@pytest.mark.parametrize(
    ("terms", "formula"),
    [
        ([Category("arm")], "arm"),
        ([Category("arm"), Category("os"), "age"], "arm + os + age"),
        ([Category("arm"), "age", Cross(Category("arm"), "age")], "arm * age"),
        ([Category("arm"), Category("os"), Cross(Category("arm"), Category("os"))], "arm * os"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_levels_stand_against_the_first(terms, formula, errors):
    frame, y = experiment()
    model = learned(frame, y, terms=terms, fold=GROUPS, folds=12).solve(errors=errors)
    design = smf.ols(f"y ~ {formula}", frame.assign(y=y))
    assert_table(model.to_frame(), reference_fit(y, design.exog, 1.0, errors))
    assert str(model.summary()).splitlines()[6].split()[:2] == ["arm=A", "reference"]


def test_a_difference_of_levels_is_a_contrast_and_one_level_is_not():
    frame, y = experiment()
    model = learned(frame[["arm", "age"]], y, categorical=["arm"]).solve()
    expected = smf.ols("y ~ arm + age", frame.assign(y=y)).fit()
    found = model.contrast({"arm=B": 1, "arm=A": -1})
    assert_allclose(found[:2], [expected.params["arm[T.B]"], expected.bse["arm[T.B]"]], rtol=1e-10)
    joint = model.contrast([{"arm=B": 1, "arm=A": -1}, {"arm=C": 1, "arm=A": -1}])
    assert joint.f == pytest.approx(expected.f_test(np.eye(4)[1:3]).fvalue, rel=1e-10)
    assert np.isnan(model.cov).tolist() == [[False, True, True, True]] + [[True] * 4] * 3
    with pytest.raises(InputError, match="only differences"):
        model.contrast({"arm=B": 1})


def test_a_level_that_left_the_window_is_no_reference():
    arms, y = np.repeat(["A", "B", "C"], 10), np.arange(30.0) % 7
    frame = learned({"arm": arms}, y, categorical=["arm"], memory=Window(20, 10)).solve().to_frame("polars")
    assert_allclose(frame["coef"], [y[10:20].mean(), 0, 0, y[20:].mean() - y[10:20].mean()], atol=1e-13)


def test_clustered_ridge_equals_the_explicit_sandwich():
    X, y = make_rows(300, 3, offset=2.0)
    model, design = learned(X, y, 50.0, fold=GROUPS, folds=12).solve(errors="cluster"), with_ones(X)
    bread = np.linalg.inv(design.T @ design + np.diag([0, 50, 50, 50]))
    by_row = design * (y - model.predict(X))[:, None]
    scores = np.eye(12)[GROUPS].T @ (by_row - by_row.mean(axis=0))
    factor = 12 / 11 * 299 / (300 - np.trace(bread @ design.T @ design))
    assert_allclose(model.cov, (factor * bread @ scores.T @ scores @ bread)[1:, 1:], rtol=1e-9)


def test_clustered_errors_under_decay_count_the_effective_rows():
    X, y = make_rows(300, 3)
    model = feed(StreamingRidge(0, memory=Decay(50), folds=12), X, y, 37, fold=GROUPS).solve(errors="cluster")
    weights = 0.5 ** (np.arange(300)[::-1] / 50)
    rows, expected = weights.sum() ** 2 / np.sum(weights**2), reference_fit(y, with_ones(X), weights, "cluster")
    assert_allclose(model.cov, expected.cov_params()[1:, 1:] * (296 / 299) * (rows - 1) / (rows - 4), rtol=1e-9)
    assert np.isfinite(model.predict_interval(X)).all()


def test_a_huge_offset_costs_clustered_errors_no_digits():
    X, y = (np.round(array * 1024) / 1024 for array in make_rows(300, 3))
    near, far = (learned(X + shift, y + shift, folds=10).solve(errors="cluster") for shift in (0, 2.0**40))
    assert_allclose(far.cov, near.cov, rtol=1e-10)


@pytest.mark.parametrize("case", ["unequal variances", "several rows a user", "decay"])
def test_clustered_intervals_cover_where_classical_ones_do_not(case):
    """Each target is one draw of an experiment that has no effect."""
    rng, draws = np.random.default_rng(3), 2000
    user = np.arange(2000) // (8 if case == "several rows a user" else 1)
    treated = (rng.random(2000) < (0.5 if case == "several rows a user" else 0.1))[user]
    Y = rng.normal(size=(2000, draws))
    Y = Y + rng.normal(size=Y.shape)[user] if case == "several rows a user" else Y * (1 + treated[:, None])
    memory = Decay(1000) if case == "decay" else None
    ridge = learned({"arm": np.where(treated, "B", "A")}, Y, fold=user, folds=40, categorical=["arm"], memory=memory)

    def coverage(errors):
        found = ridge.solve(errors=errors).contrast({"arm=B": 1, "arm=A": -1})
        return np.mean((found.lower < 0) & (found.upper > 0))

    assert coverage("cluster") == pytest.approx(0.95, abs=0.015)
    assert coverage("classical") < 0.8


def test_requests_that_cannot_be_served_say_what_would():
    X, y = make_rows(300, 6)
    with pytest.raises(InputError, match="folds=41"):
        learned(X, y).solve(errors="cluster")
    with pytest.raises(InputError, match="'classical' or 'cluster'"):
        learned(X, y).solve(errors="robust")
    with pytest.raises(NoDataError, match="too few clusters: the rows are in 3 folds"):
        learned(X, y, folds=40, fold=GROUPS % 3).solve(errors="cluster")
    with pytest.raises(NoDataError, match="uneven"):
        learned(X, y, folds=30, fold=np.arange(300) // 10, memory=Decay(5)).solve(errors="cluster")
    with pytest.raises(InputError, match="5 clusters cannot test these 6"):
        learned(X, y, folds=5).solve(errors="cluster").contrast([{f"x{j}": 1} for j in range(6)])
    with pytest.raises(InputError, match="alpha=0"):
        learned(X, y, 1.0).solve().contrast({"x0": 1})
    with pytest.raises(InputError, match="'polars'"):
        learned(X, y).solve().to_frame("excel")


@pytest.mark.parametrize("weights", [{}, [], {"x0": 0}, {"x9": 1}, {"x0": np.nan}, {"x0": "1"}, "x0", [1, -1]], ids=str)
def test_bad_contrasts(weights):
    with pytest.raises(InputError, match=r"contrast.*expected"):
        learned(*make_rows(20, 2)).solve().contrast(weights)


@pytest.mark.parametrize("scale", [1.0, 1e9])
def test_a_feature_that_varies_in_one_cluster_gets_no_clustered_error(scale):
    rng = np.random.default_rng(2)
    X = np.column_stack([rng.normal(size=300), scale * (5 + (GROUPS == 3))])
    y = scale * rng.normal(size=300)
    fitted = learned(X, y, weights=WEIGHTS, fold=GROUPS, folds=12).solve(errors="cluster")
    model = RidgeModel.from_bytes(fitted.to_bytes())
    expected = reference_fit(y, with_ones(X / [1, scale]), WEIGHTS, "cluster")
    assert_allclose(model.std_errors, [expected.bse[1], np.nan], rtol=1e-8)
    assert np.isnan(model.cov).tolist() == [[False, True], [True, True]]
    elsewhere = expected.t_test([1, 2, 5]).sd.item()
    assert_allclose(model.predict_sd([[2, 5 * scale], [2, 6 * scale]]), [elsewhere, np.nan], rtol=1e-8)
    assert "only one cluster" in str(model.summary())
    for weights in ({"x1": 1}, [{"x0": 1}, {"x1": 1}]):
        with pytest.raises(InputError, match="only one cluster"):
            model.contrast(weights)


def test_levels_that_are_the_clusters_get_no_clustered_errors_and_spare_the_slopes():
    rng = np.random.default_rng(3)
    x, y = rng.normal(size=(2, 300))
    ridge = learned({"x": x, "group": GROUPS}, y, fold=GROUPS, folds=12, categorical=["group"])
    expected = reference_fit(y, np.column_stack([x, np.eye(12)[GROUPS]]), 1.0, "cluster")
    errors = ridge.solve(errors="cluster").to_frame().set_index("term").std_error.dropna()
    assert errors.to_dict() == {"x": pytest.approx(expected.bse[0], rel=1e-8)}
    assert ridge.solve(errors="cluster", features=["group"]).to_frame().p_value.isna().all()


def few_treated(treated, jitter=0.0):
    """50 shops of 40 rows. Some are treated in their second half, and nothing has any effect."""
    rng, shop = np.random.default_rng(treated), np.arange(2000) // 40
    X = {"age": rng.normal(size=2000), "treated": (shop < treated) * (np.arange(2000) % 40 >= 20)}
    return X | {"treated": X["treated"] + jitter * rng.normal(size=2000)}, rng.normal(size=2000), shop


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize(("treated", "jitter", "is_withheld"), [(2, 0, True), (3, 0.01, True), (12, 0, False)])
def test_an_estimate_that_rests_on_a_few_of_many_clusters_gets_no_error(treated, jitter, is_withheld, alpha):
    (X, y, shop), keyed = few_treated(treated, jitter), KeyedRidge(StreamingRidge(alpha))
    keyed.update(X, y, keys=shop)
    ridge = StreamingRidge(alpha, folds=50)
    ridge.update(X, y, fold=shop)
    for model in (ridge.solve(errors="cluster"), keyed.solve_shared(errors="cluster")):
        assert np.isnan(model.from_bytes(model.to_bytes()).std_errors).tolist() == [False, is_withheld]
        assert ("one cluster or a few" in str(model.summary())) == is_withheld


@pytest.mark.parametrize(("shops_per_arm", "is_withheld"), [(2, True), (6, False)])
def test_a_sum_of_rare_levels_keeps_its_error_unless_the_fit_hides_much_of_it(shops_per_arm, is_withheld):
    """With two shops an arm, the sandwich has half the variance that it should."""
    rng, shop = np.random.default_rng(5), np.arange(1000 * shops_per_arm) // 50
    arm, y = shop // shops_per_arm, rng.normal(size=len(shop))
    model = learned({"arm": arm}, y, fold=shop, folds=shop.max() + 1, categorical=["arm"]).solve(errors="cluster")
    weights = np.repeat([0.1, -0.1], 10)
    halves = dict(zip(model.features, weights, strict=True))
    if is_withheld:
        with pytest.raises(InputError, match="one cluster or a few"):
            model.contrast(halves)
    else:
        expected = reference_fit(y, np.eye(20)[arm], 1.0, "cluster", shop).t_test(weights).sd.item()
        assert model.contrast(halves).std_error == pytest.approx(expected)


@pytest.mark.parametrize(
    ("shops", "controls", "is_withheld"),
    [(60, n, n < 8) for n in (1, 2, 3, 6, 7, 8, 10, 30, 52)] + [(60, 57, True), (8, 2, True), (8, 4, False)],
)
def test_an_interval_covers_nine_times_in_ten_or_is_withheld(shops, controls, is_withheld):
    """A difference in differences with no effect. Each target is one draw of errors that drift within a shop."""
    rng, (shop, week) = np.random.default_rng(controls), np.divmod(np.arange(shops * 10), 10)
    X = {"after": week >= 5, "treated": (week >= 5) & (shop >= controls)}
    Y = rng.normal(size=(shops, 10, 4000)).cumsum(axis=1).reshape(len(shop), -1)
    keyed = KeyedRidge(StreamingRidge(0))
    keyed.update(X, Y, keys=shop)
    pooled = learned(X | {"group": shop >= controls}, Y, fold=shop, folds=shops).solve(errors="cluster")
    for model in (keyed.solve_shared(errors="cluster"), pooled):
        if is_withheld:
            with pytest.raises(InputError, match="one cluster or a few"):
                model.contrast({"treated": 1})
        else:
            found = model.contrast({"treated": 1})
            assert np.mean((found.lower < 0) & (found.upper > 0)) >= 0.9


def test_a_prediction_that_rests_on_a_few_clusters_gets_no_clustered_sd():
    X, y, shop = few_treated(2)
    model = learned(X, y, fold=shop, folds=50).solve(errors="cluster")
    assert np.isnan(model.predict_sd({"age": [0, 0], "treated": [0, 1]})).tolist() == [False, True]


def test_a_joint_test_is_refused_before_it_would_reject_noise_twice_as_often_as_it_claims():
    rng = np.random.default_rng(6)
    model = learned(rng.normal(size=(4100, 12)), rng.normal(size=(4100, 1000)), folds=41).solve(errors="cluster")
    assert np.mean(model.contrast([{name: 1} for name in model.features[:7]]).p_value < 0.05) < 0.12
    with pytest.raises(InputError, match="41 clusters cannot test these 9 sums together"):
        model.contrast([{name: 1} for name in model.features[:9]])
