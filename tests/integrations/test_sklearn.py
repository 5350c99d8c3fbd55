"""The scikit-learn estimators, against scikit-learn's own."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import NotFittedError
from sklearn.metrics import make_scorer, max_error
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from oracles import batch_fit, conditioned_rows, exact_fit, make_rows
from streamridge import InputError, PluginError, StreamingRidge
from streamridge.sklearn import Ridge, RidgeClassifier, RidgeClassifierCV, RidgeCV
from streamridge_solvers.cg import ConjugateGradient

X, Y = make_rows(60, 8, k=3)
Y += np.random.default_rng(1).normal(size=Y.shape) * [4, 1, 12]
y = Y[:, 0]
WEIGHTS = np.arange(60) % 4 + 0.5
ALPHAS = np.geomspace(0.1, 1000, 13)
KINDS = [Ridge, RidgeCV, RidgeClassifier, RidgeClassifierCV]
TARGETS = {"flat": y, "column": Y[:, :1], "several": Y}
LABELS = {
    "binary": np.where(y > 5, "yes", "no"),
    "classes": np.digitize(y, [-2, 6]) * 10,
    "multilabel": (Y > 3).astype(int),
}


def each(cases):
    return pytest.mark.parametrize("target", cases.values(), ids=cases)


def theirs(ours, **changes):
    kind = getattr(linear_model, type(ours).__name__)
    return kind(**{name: getattr(ours, name) for name in kind().get_params()} | changes)


def streamed(estimator, X, y, weights=None, **first):
    for rows in np.split(np.arange(len(y)), [1, 8, 31]):
        estimator.partial_fit(X[rows], y[rows], sample_weight=None if weights is None else weights[rows], **first)
        first = {}
    return estimator


def assert_same(ours, expected, *attributes, rows=X, tolerance=1e-9):
    """The same types, shapes and values."""
    pairs = [(getattr(ours, name), getattr(expected, name)) for name in ("coef_", "intercept_", *attributes)]
    for found, wanted in [*pairs, (ours.predict(rows), expected.predict(rows))]:
        assert isinstance(found, np.ndarray) == isinstance(wanted, np.ndarray)
        if np.asarray(wanted).dtype.kind == "f":
            np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_own_checks(kind):
    check_estimator(kind())
    check_dataframe_column_names_consistency(kind.__name__, kind())


@pytest.mark.parametrize("kind", KINDS)
def test_it_has_all_of_scikit_learns_parameters_with_their_defaults(kind):
    assert kind().get_params().items() >= getattr(linear_model, kind.__name__)().get_params().items()


@pytest.mark.parametrize("kind", [Ridge, RidgeClassifier])
def test_precision_reaches_the_sums(kind):
    rows, target = make_rows(5000, 40)
    rows, target = rows.astype(np.float32), np.sign(target)
    expected = theirs(kind()).fit(rows.astype(float), target).coef_
    plain, single = (kind(precision=precision).fit(rows, target).coef_ for precision in ("auto", "single"))
    assert np.abs(plain - expected).max() < np.abs(single - expected).max() < 1e-5
    with pytest.raises(InputError, match="precision is 'half'"):
        kind(precision="half").fit(rows, target)


def test_a_robust_ridge_is_not_moved_by_stuck_labels():
    rows, clean = make_rows(2000, 3)
    dirty, expected = np.where(np.arange(2000) % 100 == 50, 65535, clean), linear_model.Ridge().fit(rows, clean).coef_
    for ridge in (Ridge(robust=True).fit(rows, dirty), streamed(Ridge(robust=True), rows, dirty)):
        np.testing.assert_allclose(ridge.coef_, expected, atol=0.02)
    assert np.abs(Ridge().fit(rows, dirty).coef_ - expected).max() > 10
    with pytest.raises(InputError, match="10,000"):
        Ridge(robust=True).fit(sparse.eye_array(3, 10_001), [1, 2, 3])


@each(TARGETS)
@pytest.mark.parametrize("parameters", [{}, {"alpha": 30, "fit_intercept": False}], ids=str)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_ridge_is_scikit_learns_whole_or_streamed(target, parameters, weights):
    expected = linear_model.Ridge(**parameters).fit(X, target, weights)

    assert_same(Ridge(**parameters).fit(X, target, weights), expected, "n_features_in_", "solver_")
    assert_same(streamed(Ridge(**parameters), X, target, weights), expected, "n_features_in_", "solver_")


def test_an_alpha_per_target_and_a_scalar_weight():
    ridge = Ridge(np.array([0.0, 1, 100]))

    assert_same(ridge.fit(X, Y, 2.5), theirs(ridge).fit(X, Y, 2.5))


@pytest.mark.parametrize(("kind", "target"), [(Ridge, y), (RidgeClassifier, LABELS["classes"])])
def test_float32_rows_give_float32_results(kind, target):
    single = X.astype(np.float32)

    assert_same(kind().fit(single, target), theirs(kind()).fit(single, target), rows=single, tolerance=1e-4)
    assert kind().fit(X, target).partial_fit(single, target).coef_.dtype == np.float64


@pytest.mark.parametrize(
    "form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, pd.DataFrame, np.ndarray.tolist]
)
def test_other_forms_of_rows(form):
    assert_same(Ridge(solver="svd").fit(form(X), y), linear_model.Ridge().fit(X, y), rows=form(X))


@pytest.mark.parametrize(
    ("solver", "ran"),
    [
        *((name, "cholesky") for name in ["cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"]),
        ("svd", "qr"),
        ("qr", "qr"),
        ("cg", "cg"),
        (ConjugateGradient(1e-9), "cg"),
    ],
    ids=str,
)
def test_every_solver_name_gives_the_exact_fit(solver, ran):
    ridge = Ridge(solver=solver, tol=0.1, max_iter=1, random_state=0).fit(X, y)

    assert ridge.solver_ == ran
    assert_same(ridge, linear_model.Ridge().fit(X, y))


def test_an_unknown_solver_is_refused():
    with pytest.raises(PluginError, match="'newton'"):
        Ridge(solver="newton").fit(X, y)


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_positive(solver):
    ridge = streamed(Ridge(positive=True, solver=solver), X, Y)

    assert (ridge.solver_, ridge.coef_.min()) == ("positive", 0)
    assert_same(ridge, theirs(ridge, tol=1e-14).fit(X, Y), tolerance=1e-5)


def test_positive_is_never_dropped_for_another_solver():
    with pytest.raises(InputError, match="positive=True"):
        Ridge(positive=True, solver="qr").fit(X, y)


def test_set_params_mid_stream_applies_to_every_row():
    ridge = Ridge().partial_fit(X[:30], y[:30])
    ridge.predict(X)

    assert_same(ridge.set_params(alpha=50), theirs(ridge).fit(X[:30], y[:30]))
    ridge.set_params(alpha=0.01, fit_intercept=False).partial_fit(X[30:], y[30:])
    assert_same(ridge, theirs(ridge).fit(X, y))


def test_set_params_after_fit_waits_for_more_rows():
    ridge = Ridge().fit(X[:30], y[:30]).set_params(alpha=50)

    assert_same(ridge, linear_model.Ridge().fit(X[:30], y[:30]))
    assert_same(ridge.partial_fit(X[30:], y[30:]), theirs(ridge).fit(X, y))


def test_fit_forgets_the_stream():
    assert_same(Ridge().partial_fit(X[:, :2], Y).fit(X, y), linear_model.Ridge().fit(X, y))


def test_a_stream_is_solved_only_when_it_is_read(monkeypatch):
    calls, solve = [], StreamingRidge.solve
    monkeypatch.setattr(StreamingRidge, "solve", lambda ridge: calls.append(1) or solve(ridge))
    ridge = streamed(Ridge(), X, y)
    assert not calls

    assert_same(ridge, linear_model.Ridge().fit(X, y))
    assert len(calls) == 1


def test_a_pickle_goes_on_learning():
    ridge = pickle.loads(pickle.dumps(Ridge().partial_fit(X[:30], y[:30])))

    assert_same(ridge.partial_fit(X[30:], y[30:]), linear_model.Ridge().fit(X, y))


def test_edited_coefficients_are_the_ones_that_predict():
    ridge = Ridge().partial_fit(X, y)
    ridge.intercept_ = 2.0
    ridge.coef_[1:] = 0

    assert ridge.predict(X) == pytest.approx(X[:, 0] * batch_fit(X, y)[0][0] + 2)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("batch", "complaint"),
    [
        ((np.where(X > 2, np.nan, X), y), "X contains NaN"),
        ((X * 1e200, y), "row 0: "),
        ((X, y, -WEIGHTS), "row 0: the weight is -0.5"),
        ((X, y, WEIGHTS[1:]), "sample_weight has shape"),
        ((X[:, :2], y + np.inf), "y contains infinity"),
    ],
)
def test_a_refused_batch_changes_nothing(method, batch, complaint):
    fresh, ridge = Ridge(), Ridge().partial_fit(X[:30], y[:30])
    for estimator in fresh, ridge:
        with pytest.raises(ValueError, match=complaint):
            getattr(estimator, method)(*batch)

    with pytest.raises(NotFittedError):
        fresh.predict(X)
    assert_same(ridge.partial_fit(X[30:], y[30:]), linear_model.Ridge().fit(X, y))


def test_a_batch_may_have_no_weight():
    ridge = Ridge().partial_fit(X, -y, np.zeros(60)).partial_fit(X, y)

    assert_same(ridge, linear_model.Ridge().fit(X, y))


@pytest.mark.parametrize("alpha", [0, 1e-9, 1])
def test_far_more_features_than_rows(alpha):
    wide, target = make_rows(10, 220)
    coef, intercept = batch_fit(wide, target, alpha)
    ridge = Ridge(alpha).fit(wide, target)

    assert [*ridge.coef_, ridge.intercept_] == pytest.approx([*coef, intercept], abs=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_more_features_than_a_stream_holds_are_fitted_but_not_streamed(kind):
    wide, target = sparse.eye_array(6, 100_000, format="csr"), [0, 1, 1] * 2
    with pytest.raises(InputError, match="10,000"):
        kind().partial_fit(wide, np.eye(6, dtype=int))

    estimator = kind().fit(X, LABELS["classes"]).fit(wide, target)
    with pytest.raises(InputError, match="kept no summary"):
        estimator.partial_fit(wide[:, :2], target)
    assert_same(estimator, theirs(estimator).fit(wide, target), rows=wide)


def test_more_targets_than_a_stream_holds():
    many = make_rows(60, 1, k=2001)[1]

    assert_same(Ridge().fit(X, many), linear_model.Ridge().fit(X, many))


@pytest.mark.parametrize("kind", KINDS)
def test_rows_pair_up_by_position_whatever_their_indexes(kind):
    frame, backwards = pd.DataFrame(X), np.arange(60)[::-1]
    labels, weights = pd.Series(LABELS["classes"], backwards), pd.Series(WEIGHTS, np.roll(backwards, 7))
    estimator = kind().fit(frame, labels, weights)

    assert_same(estimator, theirs(estimator).fit(X, LABELS["classes"], WEIGHTS))
    estimator.partial_fit(frame, labels, sample_weight=weights)
    by_position = kind().fit(X, LABELS["classes"], WEIGHTS).partial_fit(X, LABELS["classes"], sample_weight=WEIGHTS)
    assert_same(estimator, by_position)


@pytest.mark.parametrize("kind", [Ridge, RidgeCV])
def test_numbers_written_as_text(kind):
    assert_same(kind().fit(X.astype(str).tolist(), y.astype(str)), theirs(kind()).fit(X, y))


@pytest.mark.parametrize(("kind", "target"), [(Ridge, y), (RidgeClassifier, LABELS["classes"])])
def test_a_grid_search_over_a_pipeline(kind, target):
    grid = {f"{kind.__name__.lower()}__alpha": [0.1, 20, 1000]}
    ours, expected = (
        GridSearchCV(make_pipeline(StandardScaler(), estimator), grid, cv=3).fit(X, target)
        for estimator in (kind(), theirs(kind()))
    )

    assert ours.cv_results_["mean_test_score"] == pytest.approx(expected.cv_results_["mean_test_score"], rel=1e-9)


@each(LABELS)
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_the_classifier_is_scikit_learns(target, class_weight):
    classifier = RidgeClassifier(class_weight=class_weight).fit(X, target, WEIGHTS)
    expected = theirs(classifier).fit(X, target, WEIGHTS)

    assert_same(classifier, expected, "classes_")
    np.testing.assert_allclose(classifier.decision_function(X), expected.decision_function(X), atol=1e-9, strict=True)


@pytest.mark.parametrize(
    ("name", "class_weight"), [("binary", {"yes": 3}), ("classes", {0: 5, 20: 0.5}), ("multilabel", None)]
)
def test_the_classifier_streams_classes_that_come_late(name, class_weight):
    order = np.argsort(y)
    rows, labels = X[order], LABELS[name][order]
    classes = None if name == "multilabel" else np.unique(labels)[::-1]
    classifier = streamed(RidgeClassifier(class_weight=class_weight), rows, labels, WEIGHTS, classes=classes)

    assert_same(classifier, theirs(classifier).fit(rows, labels, WEIGHTS), "classes_")


@pytest.mark.parametrize(
    ("parameters", "labels", "classes", "complaint"),
    [
        ({}, ["yes", "maybe"], None, "the label 'maybe'"),
        ({}, [0, 1], None, "the label 0"),
        ({}, ["yes", "no"], ["yes", "maybe"], "classes is"),
        ({}, [[0, 1], [1, 1]], None, "indicator"),
        ({"class_weight": "balanced"}, ["yes", "no"], None, "compute_class_weight"),
        ({"class_weight": {"yes": 2}}, ["yes", "no"], None, "rows so far were learned with None"),
    ],
)
def test_the_classifier_refuses_what_could_not_be_exact(parameters, labels, classes, complaint):
    binary = LABELS["binary"]
    classifier = RidgeClassifier().fit(X[:30], binary[:30])
    with pytest.raises(InputError, match=complaint):
        classifier.set_params(**parameters).partial_fit(X[:2], labels, classes)

    classifier.set_params(class_weight=None).partial_fit(X[30:], binary[30:])
    assert_same(classifier, linear_model.RidgeClassifier().fit(X, binary))


@pytest.mark.parametrize(
    ("first", "parameters"),
    [(1, {}), (2, {}), (2, {"fit_intercept": False}), (3, {"fit_intercept": False}), (3, {"class_weight": {"b": 3}})],
    ids=str,
)
def test_the_classifier_takes_more_classes_as_they_come(first, parameters):
    arrivals = np.array([*"bdaec"])  # so that new ones sort before, between and after the old
    labels = arrivals[np.arange(60) % np.repeat([first, 4, 5], 20)]
    classifier = RidgeClassifier(**parameters).fit(X[:20], labels[:20])
    for stop in (20, 40, 60):
        if stop > 20:
            batch, classes = slice(stop - 20, stop), np.unique(labels[:stop])
            with pytest.raises(ValueError, match="NaN"):
                classifier.partial_fit(X[batch] * np.nan, labels[batch], [*classes, "z"])
            classifier = pickle.loads(pickle.dumps(classifier)).partial_fit(X[batch], labels[batch], classes)
        assert_same(classifier, theirs(classifier).fit(X[:stop], labels[:stop]), "classes_")
    classifier.set_params(alpha=np.array([1.0, 10, 100, 0.1, 5]))
    assert_same(classifier, theirs(classifier).fit(X, labels))


def test_the_classifier_needs_its_classes_first():
    with pytest.raises(InputError, match="classes must be passed"):
        RidgeClassifier().partial_fit(X, LABELS["binary"])


def test_a_class_weight_set_mid_stream_is_not_passed_over():
    classifier = RidgeClassifier().partial_fit(X, LABELS["binary"], ["yes", "no"]).set_params(class_weight={"yes": 9})

    with pytest.raises(InputError, match="rows so far were learned with None"):
        classifier.predict(X)


def gcv_errors(targets):
    """(alphas, targets), from the hat matrix."""
    centred, errors = X - X.mean(axis=0), []
    for alpha in ALPHAS:
        hat = centred @ np.linalg.solve(centred.T @ centred + alpha * np.eye(8), centred.T) + 1 / 60
        errors.append(np.mean((targets - hat @ targets) ** 2, axis=0) / (1 - np.trace(hat) / 60) ** 2)
    return np.reshape(errors, (len(ALPHAS), -1))


@each(TARGETS)
@pytest.mark.parametrize("per_target", [False, True])
def test_a_streamed_ridge_cv_minimises_the_generalised_error(target, per_target):
    errors = gcv_errors(target)
    errors = errors if per_target and target is Y else errors.mean(axis=1)
    expected = linear_model.Ridge(ALPHAS[errors.argmin(axis=0)]).fit(X, target)
    expected.alpha_, expected.best_score_ = expected.alpha, -errors.min(axis=0)

    ridge = RidgeCV(ALPHAS[::-1], alpha_per_target=per_target)
    assert_same(streamed(ridge, X, target), expected, "alpha_", "best_score_")


@each(TARGETS)
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"fit_intercept": False},
        {"alpha_per_target": True},
        {"store_cv_results": True},
        {"store_cv_results": True, "alpha_per_target": True},
        {"store_cv_results": True, "scoring": "neg_mean_absolute_error"},
    ],
    ids=str,
)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_ridge_cv_leaves_one_out_as_scikit_learn_does(target, parameters, weights, form):
    ridge = RidgeCV(np.geomspace(0.1, 1000, 30), **parameters)  # with several targets, too many for one pass
    attributes = ["alpha_", "best_score_", *(["cv_results_"] if ridge.store_cv_results else [])]

    assert_same(ridge.fit(form(X + 1), target, weights), theirs(ridge).fit(X + 1, target, weights), *attributes)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
@pytest.mark.parametrize("collinear", [False, True])
def test_ridge_cv_on_many_blocks_of_rows_some_of_no_weight(dtype, collinear):
    rows, target = make_rows(5000, 6, k=2)
    rows, weights = (30 * rows).astype(dtype), np.arange(5000) % 3
    rows = np.c_[rows, rows[:, 0]] if collinear else rows
    ridge = RidgeCV([1e-3, 1e5], store_cv_results=True).fit(rows, target, weights)
    expected = theirs(ridge, gcv_mode="svd").fit(rows, target, weights)

    tolerance = 1e-4 if dtype is np.float32 else 1e-8
    assert_same(ridge, expected, "alpha_", "best_score_", "cv_results_", rows=rows, tolerance=tolerance)


def refitted_errors(rows, target, fit):
    """Each row's squared error under `fit` of the others."""
    fits = (fit(np.delete(rows, i, axis=0), np.delete(target, i)) for i in range(len(rows)))
    return np.array([target[i] - intercept - rows[i] @ coef for i, (coef, intercept) in enumerate(fits)]) ** 2


@pytest.mark.parametrize("alpha", [0, 1e-12, 1])
@pytest.mark.parametrize(("condition", "scale_range"), [(1e8, 0), (10, 8), (1e4, 4)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_leaving_one_out_is_exact_on_ill_conditioned_rows(alpha, condition, scale_range, form):
    rows, target = conditioned_rows(20, 5, condition, seed=0, scale_range=scale_range, offset=3, residual=1)
    ridge = RidgeCV([alpha], store_cv_results=True).fit(form(rows), target)

    expected = refitted_errors(rows, target, partial(exact_fit, alpha=alpha))
    assert ridge.cv_results_[:, 0] == pytest.approx(expected, rel=1e-6, abs=1e-6 * expected.mean())


def test_leaving_one_out_over_alphas_that_no_one_decomposition_serves():
    rows, target = conditioned_rows(20, 5, 1e8, seed=0, offset=3, residual=1)
    alphas = [1e10, 0, 1e-16, 1e-12, 1e-6, 1]
    ridge = RidgeCV(alphas, store_cv_results=True).fit(rows, target)

    for results, alpha in zip(ridge.cv_results_.T, alphas, strict=True):
        expected = refitted_errors(rows, target, partial(exact_fit, alpha=alpha))
        assert results == pytest.approx(expected, rel=1e-6, abs=1e-6 * expected.mean())


@pytest.mark.parametrize("alpha", [0, 1e-40])
@pytest.mark.parametrize("largest_unit", [1, 1e10])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_leaving_one_out_of_collinear_rows_without_a_penalty(alpha, largest_unit, form):
    rows = form(np.c_[X, X[:, 0] + X[:, 1], np.full(60, 0.1), np.zeros(60)] * np.geomspace(largest_unit, 1, 11))

    expected = refitted_errors(X, y, partial(batch_fit, alpha=0)).mean()
    assert RidgeCV([alpha]).fit(rows, y).best_score_ == pytest.approx(-expected, rel=1e-9)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_leaving_one_out_of_many_levels_beside_columns_in_very_different_units(form):
    numbers, target = make_rows(3000, 4, offset=3)
    levels = np.eye(60)[np.arange(3000) % 60]
    basis = np.linalg.qr(np.c_[numbers, levels])[0]
    errors = (target - basis @ (basis.T @ target)) / (1 - np.sum(basis**2, axis=1))

    ridge = RidgeCV([1e-14]).fit(form(np.c_[numbers * [1e-2, 1, 1e4, 1e8], levels]), target)
    assert ridge.best_score_ == pytest.approx(-np.mean(errors**2), rel=1e-9)


@pytest.mark.filterwarnings("ignore")  # scikit-learn warns of each fit and score that fails
@pytest.mark.parametrize(("kind", "target"), [(RidgeCV, y), (RidgeClassifierCV, LABELS["binary"])])
@pytest.mark.parametrize("first_with_weight", [20, 40], ids=["test set", "training set"])
def test_a_fold_without_weight_has_no_score(kind, target, first_with_weight):
    ridge, weights = kind(ALPHAS[::4], cv=KFold(3)), WEIGHTS * (np.arange(60) >= first_with_weight)
    with pytest.warns(UserWarning, match="Every fold needs some weight"):
        ridge.fit(X, target, weights)

    expected = theirs(ridge).fit(X, target, weights)
    assert np.isnan([ridge.best_score_, expected.best_score_]).all()
    assert_same(ridge, expected, "alpha_")


@pytest.mark.parametrize("scoring", [None, "r2"])
def test_an_alpha_that_fits_a_row_exactly_is_never_chosen(scoring):
    rows = np.c_[X, np.eye(60, 1)]
    ridge = RidgeCV([0, 1e4], scoring=scoring).fit(rows, y)

    assert_same(ridge, theirs(ridge, alphas=[1e4]).fit(rows, y), "alpha_", "best_score_", rows=rows)


@pytest.mark.parametrize("n_rows", [1, 8, 9, 12])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_ridge_cv_at_tiny_alphas_with_few_rows(n_rows):
    ridge = RidgeCV([1e-16, 1e-8]).fit(X[:n_rows], y[:n_rows])

    assert ridge.coef_ == pytest.approx(batch_fit(X[:n_rows], y[:n_rows], ridge.alpha_)[0], abs=1e-7)


def test_the_first_of_equally_good_alphas_is_chosen():
    assert RidgeClassifierCV(ALPHAS).fit(np.ones((60, 2)), LABELS["classes"]).alpha_ == ALPHAS[0]


@each(LABELS)
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"class_weight": "balanced", "store_cv_results": True},
        {"scoring": "accuracy"},
        {"cv": 3},
        {"cv": 3, "class_weight": "balanced", "fit_intercept": False},
        {"cv": KFold(2), "scoring": "f1_macro"},
    ],
    ids=str,
)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_the_classifier_chooses_alpha_as_scikit_learn_does(target, parameters, weights):
    classifier = RidgeClassifierCV(ALPHAS[::4], **parameters).fit(X, target, weights)
    attributes = ["alpha_", "best_score_", "classes_", *(["cv_results_"] if classifier.store_cv_results else [])]

    assert_same(classifier, theirs(classifier).fit(X, target, weights), *attributes)


def test_a_streamed_classifier_minimises_the_generalised_error():
    labels = LABELS["classes"]
    errors = gcv_errors(np.where(labels[:, None] == [0, 10, 20], 1, -1)).mean(axis=1)
    expected = linear_model.RidgeClassifier(ALPHAS[errors.argmin()]).fit(X, labels)
    expected.alpha_, expected.best_score_ = expected.alpha, -errors.min()

    assert_same(streamed(RidgeClassifierCV(ALPHAS), X, labels, classes=[0, 10, 20]), expected, "alpha_", "best_score_")
    with pytest.raises(InputError, match="scoring='accuracy' needs all the rows"):
        RidgeClassifierCV(scoring="accuracy").partial_fit(X, labels, [0, 10, 20])


@pytest.mark.parametrize(
    "parameters",
    [
        {"cv": 3},
        {"cv": 3, "fit_intercept": False, "scoring": "neg_mean_absolute_error"},
        {"cv": KFold(3, shuffle=True, random_state=0)},
        {"cv": TimeSeriesSplit(2)},
        {"cv": list(ShuffleSplit(2, test_size=0.5, random_state=0).split(X))},
        {"cv": 2, "scoring": lambda estimator, X, y: -np.abs(estimator.predict(X) - y).max()},
        {"scoring": "neg_median_absolute_error"},
        {"scoring": "r2", "alpha_per_target": True},
    ],
)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.filterwarnings("ignore:The scoring .* does not support sample_weight")
def test_ridge_cv_fits_with_scikit_learns_folds_and_scores(parameters, weights):
    ridge = RidgeCV(ALPHAS[::4], **parameters)

    assert_same(ridge.fit(X, Y, weights), theirs(ridge).fit(X, Y, weights), "alpha_", "best_score_")


def test_ridge_cv_leaves_one_out_where_features_outnumber_rows():
    ridge = RidgeCV(ALPHAS)

    assert_same(ridge.fit(X[:7], y[:7]), theirs(ridge).fit(X[:7], y[:7]), "alpha_", "best_score_")


def test_ridge_cv_stores_each_rows_error():
    ridge = RidgeCV(store_cv_results=True)

    assert_same(ridge.fit(X, Y), theirs(ridge).fit(X, Y), "alpha_", "cv_results_")
    assert not hasattr(ridge.set_params(store_cv_results=False).fit(X, Y), "cv_results_")


def test_ridge_cv_routes_groups_to_its_splitter():
    ridge, groups = RidgeCV(cv=GroupKFold(3)), np.arange(60) % 7
    with sklearn.config_context(enable_metadata_routing=True):
        assert_same(ridge.fit(X, y, groups=groups), theirs(ridge).fit(X, y, groups=groups), "alpha_", "best_score_")


@pytest.mark.filterwarnings("ignore:.*(less than two samples|non-finite)")
def test_ridge_cv_takes_the_first_alpha_where_folds_give_no_score():
    with pytest.warns(UserWarning, match="no alpha has a score"):
        ridge = RidgeCV(cv=4).fit(X[:4], y[:4])

    assert_same(ridge, theirs(ridge).fit(X[:4], y[:4]), "alpha_", "best_score_")


@pytest.mark.parametrize("labels", [None, np.arange(60) // 20], ids=["in turn", "labelled"])
def test_ridge_cv_streams_exact_folds(labels):
    ridge, folds = RidgeCV(ALPHAS, cv=3), np.arange(60) % 3 if labels is None else labels
    for rows in slice(25), slice(25, 60):
        ridge.partial_fit(X[rows], y[rows], fold=None if labels is None else labels[rows])

    splits = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(3)]
    assert_same(ridge, theirs(ridge, cv=splits, scoring="neg_mean_squared_error").fit(X, y), "alpha_", "best_score_")


@pytest.mark.parametrize("cv", [None, 3])
def test_ridge_cv_chooses_again_after_more_rows_or_other_alphas(cv):
    ridge = RidgeCV([1e6], cv=cv).fit(X[:30], y[:30]).partial_fit(X[30:], y[30:])
    assert ridge.alpha_ == 1e6

    assert_same(ridge.set_params(alphas=ALPHAS), RidgeCV(ALPHAS, cv=cv).partial_fit(X, y), "alpha_", "best_score_")


@pytest.mark.parametrize(
    "parameters",
    [{"scoring": "r2"}, {"scoring": make_scorer(max_error)}, {"cv": KFold()}, {"cv": 3}, {"store_cv_results": True}],
)
def test_ridge_cv_refuses_to_stream_what_needs_the_rows(parameters):
    ridge = RidgeCV().partial_fit(X, y).set_params(**parameters)

    with pytest.raises(InputError, match=next(iter(parameters))):
        ridge.partial_fit(X, y)
    with pytest.raises(InputError, match=next(iter(parameters))):
        ridge.predict(X)


@pytest.mark.parametrize("alphas", [[], [-1, 1], [np.nan], [[1, 2]], [1, "2"]], ids=str)
def test_ridge_cv_refuses_a_bad_grid(alphas):
    with pytest.raises(InputError, match="alphas is"):
        RidgeCV(alphas).fit(X, y)
