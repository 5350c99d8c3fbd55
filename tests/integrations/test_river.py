"""The river regressor."""

import pickle
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from river import checks, compose, evaluate, metrics, preprocessing

from oracles import batch_fit, make_rows
from streamridge import Decay, InputError, Window
from streamridge.river import RidgeRegressor


def changing_rows(n=90):
    """Feature j is zero until row 10 j, and in half of the later rows. Records leave the zeros out."""
    X, y = make_rows(n, 6)
    X *= (np.random.default_rng(1).random(X.shape) < 0.5) & (np.arange(n)[:, None] >= 10 * np.arange(6))
    return X, y, [{key: value for key, value in zip("abcdef", row, strict=True) if value} for row in X.tolist()]


def taught(records, y, **parameters):
    model = RidgeRegressor(**parameters)
    for x, target in zip(records, y, strict=True):
        model.learn_one(x, target)
    return model


def assert_weights(model, expected, keys="abcdef"):
    coef, intercept = expected
    assert model.weights == pytest.approx(dict(zip(keys, coef, strict=True)), rel=1e-9, abs=1e-12)
    assert model.intercept == pytest.approx(intercept, rel=1e-9)


@pytest.mark.parametrize("check", [*checks.yield_checks(RidgeRegressor())], ids=lambda check: check.__name__)
def test_rivers_own_checks(check):
    check(RidgeRegressor())


@pytest.mark.parametrize("parameters", [{}, {"alpha": 0}, {"standardize": True}, {"fit_intercept": False}], ids=str)
def test_an_absent_key_means_zero(parameters):
    X, y, records = changing_rows()
    model, (coef, intercept) = taught(records, y, **parameters), batch_fit(X, y, **parameters)

    assert_weights(model, (coef, intercept))
    assert [model.predict_one(x | {"unseen": 9}) for x in records] == pytest.approx(X @ coef + intercept, rel=1e-9)


def test_a_robust_model_is_not_moved_by_stuck_labels_as_keys_arrive():
    X, y, records = changing_rows(600)
    model = taught(records, np.where(np.arange(600) % 100 == 70, 65535, y), robust=True)
    assert [model.weights[key] for key in "abcdef"] == pytest.approx(batch_fit(X, y)[0], abs=0.1)
    model.mutate({"robust": False})
    model.learn_one(records[70], 65535)
    assert model.predict_one(records[70]) > 100


def test_rows_with_no_keys_teach_the_intercept():
    model = taught([{}, {}], [1, 3])
    assert (model.predict_one({"a": 1}), model.weights) == (2, {})

    model.learn_one({"a": 1}, 8)
    assert_weights(model, batch_fit([[0], [0], [1]], [1, 3, 8]), "a")


def test_keys_need_not_be_text():
    keys = [1, "1", ("a", "b"), None]
    X, y = make_rows(30, 4)

    assert_weights(taught([dict(zip(keys, row, strict=True)) for row in X], y), batch_fit(X, y), keys)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_whose_columns_come_and_go(frame):
    X, y, _ = changing_rows()
    X[60:, 0], w, model = 0, np.arange(90) % 3 + 1.0, RidgeRegressor()
    for rows, columns in [(slice(20), [1, 0]), (slice(20, 60), range(6)), (slice(60, 90), range(5, 0, -1))]:
        batch = frame({"abcdef"[j]: X[rows, j] for j in columns})
        model.learn_many(batch, pd.Series(y[rows]), w=w[rows])

    coef, intercept = batch_fit(X, y, weights=w)
    assert_weights(model, (coef, intercept))
    assert np.asarray(model.predict_many(batch)) == pytest.approx(X[60:] @ coef + intercept, rel=1e-9)


def test_predictions_keep_the_frames_index_and_start_at_zero():
    X, model = pd.DataFrame([[1.0, 2.0], [3.0, 1.0]], index=["x", "y"]), RidgeRegressor()
    assert model.predict_many(X).to_dict() == {"x": 0, "y": 0}

    model.learn_many(X, pd.Series([5.0, 5.0], index=X.index))
    assert model.predict_many(X).to_dict() == {"x": 5, "y": 5}


@pytest.mark.parametrize("many", [False, True])
def test_a_pipeline_that_encodes_categories(many):
    y, colours = make_rows(30, 1)[1], ["red"] * 10 + ["blue", "green"] * 10
    model = preprocessing.OneHotEncoder(drop_zeros=True) | RidgeRegressor()
    if many:
        for rows in slice(10), slice(10, 30):
            model.learn_many(pd.DataFrame({"c": colours[rows]}), pd.Series(y[rows]))
    else:
        for colour, target in zip(colours, y, strict=True):
            model.learn_one({"c": colour}, target)

    one_hot = pd.get_dummies(colours, prefix="c")
    assert_weights(model[-1], batch_fit(one_hot, y), one_hot.columns)


def test_progressive_validation_equals_refitting_before_each_row():
    X, y, records = changing_rows(40)
    fits = [batch_fit(X[:i], y[:i]) for i in range(1, 40)]
    predictions = [0, *(x @ coef + intercept for x, (coef, intercept) in zip(X[1:], fits, strict=True))]

    model = compose.Discard("id") | RidgeRegressor()
    score = evaluate.progressive_val_score(zip(records, y, strict=True), model, metrics.MSE())
    assert score.get() == pytest.approx(np.mean((y - predictions) ** 2), rel=1e-9)


def test_a_window_forgets():
    X, y, records = changing_rows()

    assert_weights(taught(records, y, memory=Window(30, 1)), batch_fit(X[-30:], y[-30:]))


def test_event_time_and_weights():
    X, y, records = changing_rows()
    model = RidgeRegressor(memory=Decay(timedelta(seconds=20)))
    for i, x in enumerate(records):
        model.learn_one(x, y[i], w=1 + i % 2, t=i)

    assert_weights(model, batch_fit(X, y, weights=(1 + np.arange(90) % 2) * 0.5 ** (np.arange(89, -1, -1) / 20)))


def test_a_changed_parameter_applies_to_all_rows():
    X, y, records = changing_rows()
    model = taught(records, y)

    assert_weights(model.clone({"alpha": 7}, include_attributes=True), batch_fit(X, y, 7))
    model.mutate({"alpha": 30, "standardize": True})
    assert_weights(model, batch_fit(X, y, 30, standardize=True))
    model.memory = Decay(5)
    with pytest.raises(InputError, match="memory cannot be configured"):
        model.predict_one({})


def test_a_pickle_goes_on_learning():
    X, y, records = changing_rows()
    model = pickle.loads(pickle.dumps(taught(records[:25], y[:25])))
    for x, target in zip(records[25:], y[25:], strict=True):
        model.learn_one(x, target)

    assert_weights(model, batch_fit(X, y))


@pytest.mark.parametrize(("bad", "at"), [(np.nan, 0), (None, 0), (np.inf, 45), (None, 45), ("text", 45)])
def test_a_bad_value_is_never_zero_and_ruins_nothing(bad, at):
    X, y, records = changing_rows()
    strict = taught(records[:at], y[:at])
    with pytest.raises(InputError, match="'a'"):
        strict.learn_one({"a": bad}, 1.0)
    for x, target in zip(records[at:], y[at:], strict=True):
        strict.learn_one(x, target)
    assert_weights(strict, batch_fit(X, y))

    tolerant = taught([*records[:at], {"a": bad}, *records[at:]], np.insert(y, at, 1), on_invalid="skip")
    assert_weights(tolerant, batch_fit(X, y))
    assert tolerant.stream.n_refused == 1
    assert np.isnan(tolerant.predict_one({"a": bad}))


def learn_one(model, x, y, **options):
    model.learn_one(x, y, **options)


def learn_many(model, x, y, **options):
    model.learn_many(pd.DataFrame([x, x]), pd.Series([y, y]), **options)


BAD_ROWS = {
    "in an old column": ({"a": np.nan, "new": 1.0}, 1.0, {}),
    "in the new column": ({"a": 1.0, "new": np.inf}, 1.0, {}),
    "text": ({"new": "text"}, 1.0, {}),
    "target": ({"new": 1.0}, np.nan, {}),
    "weight": ({"new": 1.0}, 1.0, {"w": -1.0}),
}


@pytest.mark.parametrize("learn", [learn_one, learn_many])
@pytest.mark.parametrize("bad", BAD_ROWS.values(), ids=BAD_ROWS)
@pytest.mark.parametrize("at", [0, 25])
def test_a_refused_call_with_a_new_key_changes_nothing(learn, bad, at):
    (X, y, records), (x, target, options) = changing_rows(), bad
    model = taught(records[:at], y[:at])
    stream, weights = model.stream, model.weights
    before = stream.to_bytes()
    with pytest.raises(InputError):
        learn(model, x, target, **options)
    assert (model.stream, stream.to_bytes(), model.weights) == (stream, before, weights)

    for x, target in zip(records[at:], y[at:], strict=True):
        model.learn_one(x, target)
    assert_weights(model, batch_fit(X, y))


@pytest.mark.parametrize(("learn", "n_rows"), [(learn_one, 1), (learn_many, 2)])
@pytest.mark.parametrize("bad", BAD_ROWS.values(), ids=BAD_ROWS)
def test_skipped_rows_are_counted_and_add_no_key(learn, n_rows, bad):
    (X, y, records), (x, target, options) = changing_rows(), bad
    model = taught(records, y, on_invalid="skip")
    learn(model, x, target, **options)

    assert (model.stream.n_refused, model.stream.n_rows) == (n_rows, 90)
    assert_weights(model, batch_fit(X, y))


def test_a_long_skipped_frame_is_counted_whole():
    model = taught([{"a": 1.0}], [1.0], on_invalid="skip")
    model.learn_many(pd.DataFrame({"new": np.full(5000, np.nan)}), pd.Series(np.ones(5000)))

    assert (model.stream.n_refused, list(model.weights)) == (5000, ["a"])


@pytest.mark.parametrize("learn", [learn_one, learn_many])
@pytest.mark.parametrize("t", [None, np.nan])
def test_a_refused_time_adds_no_key(learn, t):
    model = RidgeRegressor(memory=Decay(timedelta(seconds=20)))
    model.learn_one({"a": 1.0}, 1.0, t=100)
    with pytest.raises(InputError, match="time"):
        learn(model, {"new": 1.0}, 1.0, t=t)

    assert (model.stream.columns, list(model.weights)) == (("a",), ["a"])


def test_text_in_the_first_row_is_an_error_even_when_skipping():
    with pytest.raises(InputError, match="'colour' holds text"):
        RidgeRegressor(on_invalid="skip").learn_one({"colour": "red"}, 1.0)


def test_several_targets_are_refused():
    with pytest.raises(InputError, match="one number"):
        RidgeRegressor().learn_one({"a": 1.0}, {"low": 1.0, "high": 2.0})
    with pytest.raises(InputError, match="a series"):
        RidgeRegressor().learn_many(pd.DataFrame({"a": [1.0]}), pd.DataFrame({"y": [1.0]}))


def test_too_many_keys_are_refused_and_leave_no_trace():
    model = RidgeRegressor()
    for _ in range(2):
        with pytest.raises(InputError, match="limit"):
            model.learn_one(dict.fromkeys(range(10_001), 1.0), 1.0)
        model.learn_one({"a": 1.0}, 2.0)

    assert model.weights == {"a": 0}
