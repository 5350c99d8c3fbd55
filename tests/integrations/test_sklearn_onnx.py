"""The scikit-learn estimators, converted by skl2onnx and run in onnxruntime."""

import os
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from skl2onnx import to_onnx
from sklearn import linear_model
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from oracles import make_rows
from streamridge.sklearn import Ridge, RidgeClassifier, RidgeClassifierCV, RidgeCV

X, Y = make_rows(80, 4, k=2)
X = X.astype(np.float32)
LABELS = {"binary": np.where(Y[:, 0] > 3, "yes", "no"), "classes": np.digitize(Y[:, 0], [2, 4])}


def outputs(estimator, rows=X, options=None):
    """By name."""
    model = to_onnx(estimator, rows[:1], options=options)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, {"X": rows}), strict=True))


def original(kind):
    return getattr(linear_model, kind.__name__)()


@pytest.mark.parametrize("kind", [Ridge, RidgeCV])
@pytest.mark.parametrize("y", [Y[:, 0], Y], ids=["flat", "several"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-10)])
def test_a_regressor_in_a_pipeline(kind, y, dtype, tolerance):
    rows = X.astype(dtype)
    ours, theirs = (make_pipeline(StandardScaler(), ridge).fit(rows, y) for ridge in (kind(), original(kind)))
    found = outputs(ours, rows)["variable"]

    np.testing.assert_allclose(found, outputs(theirs, rows)["variable"], atol=tolerance, strict=True)
    np.testing.assert_allclose(found.reshape(y.shape), ours.predict(rows), atol=tolerance)


@pytest.mark.parametrize("kind", [RidgeClassifier, RidgeClassifierCV])
@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
@pytest.mark.parametrize("options", [None, {"zipmap": False}, {"zipmap": False, "raw_scores": True}], ids=str)
def test_a_classifier(kind, labels, options):
    ours = kind().fit(X, labels)
    found, expected = outputs(ours, options=options), outputs(original(kind).fit(X, labels), options=options)
    (predicted, scores), (_, expected_scores) = found.values(), expected.values()

    assert list(found) == list(expected)
    assert predicted.tolist() == ours.predict(X).tolist()
    for row, expected_row in zip(scores, expected_scores, strict=True):
        assert row == pytest.approx(expected_row, abs=1e-4)


def test_a_stream_that_has_not_been_solved_yet():
    ridge = Ridge().partial_fit(X[:40], Y[:40]).partial_fit(X[40:], Y[40:])

    np.testing.assert_allclose(outputs(ridge)["variable"], linear_model.Ridge().fit(X, Y).predict(X), atol=1e-4)


def test_a_broken_skl2onnx_does_not_stop_the_import(tmp_path):
    (tmp_path / "skl2onnx.py").write_text("raise AttributeError('onnx has no attribute mapping')")
    code = "from streamridge.sklearn import Ridge; print(Ridge())"

    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert printed.strip() == b"Ridge()"
