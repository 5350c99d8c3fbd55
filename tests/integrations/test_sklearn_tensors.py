"""Tensors in the estimators without array API dispatch. scikit-learn's own suite tests them with it."""

import array_api_strict as strict
import ml_dtypes
import numpy as np
import pytest
from array_api_compat import device
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.model_selection import cross_val_score

from oracles import make_rows
from streamridge.sklearn import Ridge, RidgeClassifier, RidgeClassifierCV, RidgeCV

X, y = make_rows(60, 4)
X = np.round(X * 8).clip(-100, 100) / 8  # so that bfloat16 holds it
LABELS, WEIGHTS = np.digitize(y, [-2, 2]), np.resize([1.0, 2.0], 60)


def elsewhere(values):
    return strict.asarray(values, device=strict.Device("device1"))


def in_torch(values, dtype):
    torch = pytest.importorskip("torch")
    return 1 * torch.tensor(values, dtype=getattr(torch, dtype), requires_grad=True)


def on_host(tensor):
    return np.from_dlpack(tensor, device="cpu")


FORMS = {
    "bfloat16 with gradients": lambda values: in_torch(values, "bfloat16"),
    "float16 with gradients": lambda values: in_torch(values, "float16"),
    "JAX's bfloat16": lambda values: pytest.importorskip("jax.numpy").asarray(values, "bfloat16"),
    "another device": elsewhere,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", [Ridge, RidgeCV, RidgeClassifier, RidgeClassifierCV])
def test_a_tensor_gives_the_fit_of_its_values_and_predictions_on_its_device(kind, form):
    target = LABELS if "Classifier" in kind.__name__ else y
    expected = getattr(linear_model, kind.__name__)().fit(X, target, WEIGHTS)
    rows = FORMS[form](X)
    fitted = kind().fit(rows, elsewhere(target), FORMS[form](WEIGHTS))
    assert fitted.coef_.dtype == (np.float64 if form == "another device" else np.float32)
    assert_allclose(fitted.coef_, expected.coef_, rtol=1e-6)
    predictions = fitted.predict(rows)
    assert (type(predictions), device(predictions)) == (type(rows), device(rows))
    assert_allclose(on_host(predictions), expected.predict(X), atol=1e-5)
    assert fitted.score(rows, elsewhere(target)) == pytest.approx(expected.score(X, target))


def test_batches_of_tensors_and_their_faults():
    classifier, labels = RidgeClassifier(), np.where(np.arange(60) < 30, LABELS % 2, LABELS)
    classifier.partial_fit(elsewhere(X[:30]), elsewhere(labels[:30]), classes=elsewhere([0, 1]))
    with pytest.raises(ValueError, match="3 features"):
        classifier.partial_fit(elsewhere(X[30:, :3]), labels[30:])
    with pytest.raises(ValueError, match="NaN"):
        classifier.partial_fit(elsewhere(X[30:] * np.nan), labels[30:], classes=[0, 1, 2, 3])
    classifier.partial_fit(elsewhere(X[30:]), labels[30:], classes=elsewhere([0, 1, 2]))
    expected = linear_model.RidgeClassifier().fit(X, labels).decision_function(X)
    assert_allclose(on_host(classifier.decision_function(elsewhere(X))), expected)


def test_labels_that_no_tensor_can_hold_stay_in_numpy():
    names = np.array([*"abc"])[LABELS]
    predictions = RidgeClassifier().fit(elsewhere(X), names).predict(elsewhere(X))
    np.testing.assert_array_equal(predictions, linear_model.RidgeClassifier().fit(X, names).predict(X), strict=True)


def test_scikit_learns_scorers_take_predictions_that_are_tensors():
    rows, scoring = pytest.importorskip("torch").tensor(X), "neg_mean_absolute_error"
    expected = cross_val_score(linear_model.Ridge(), X, y, scoring=scoring)
    assert_allclose(cross_val_score(Ridge(), rows, y, scoring=scoring), expected)


@pytest.mark.parametrize("kind", [Ridge, RidgeCV, RidgeClassifier, RidgeClassifierCV])
def test_numpys_bfloat16_is_read_as_float32(kind):
    rows, target, weights = (values.astype(ml_dtypes.bfloat16) for values in (X, LABELS, WEIGHTS))
    expected = getattr(linear_model, kind.__name__)().fit(X, LABELS, WEIGHTS)
    fitted = kind().fit(rows, target, weights)
    assert fitted.coef_.dtype == np.float32
    assert_allclose(fitted.predict(rows), expected.predict(X), atol=1e-5)
    assert fitted.score(rows, target) == pytest.approx(expected.score(X, LABELS))


@pytest.mark.parametrize("kind", [Ridge, RidgeClassifierCV])
def test_three_dimensions_are_told_the_reshapes(kind):
    with pytest.raises(ValueError, match=r"shape \(6, 10, 4\).*X.reshape\(-1, 4\).*X.reshape\(6, -1\)"):
        kind().fit(elsewhere(X.reshape(6, 10, 4)), LABELS[:6])


def test_a_class_that_comes_later_can_be_weighted():
    classifier, labels = RidgeClassifier(class_weight={2: 3}), np.where(np.arange(60) < 30, LABELS % 2, LABELS)
    classifier.partial_fit(X[:30], labels[:30], classes=[0, 1]).partial_fit(X[30:], labels[30:], classes=[0, 1, 2])
    assert_allclose(classifier.coef_, linear_model.RidgeClassifier(class_weight={2: 3}).fit(X, labels).coef_)
    with pytest.raises(ValueError, match="class_weight"):
        classifier.fit(X[:30], labels[:30])
