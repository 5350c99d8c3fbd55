"""Bad arguments are named, and change nothing."""

import numpy as np
import pytest

from oracles import feed, make_rows
from streamridge import InputError, NoDataError, PrecisionError, StreamingRidge, StreamridgeError


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("alpha", -1),
        ("alpha", np.nan),
        ("alpha", [1, np.inf]),
        ("alpha", "1"),
        ("alpha", None),
        ("alpha", [[1]]),
        ("penalty_factor", [1, -1]),
        ("penalty_factor", 2),
        ("precision", "half"),
        ("on_invalid", "ignore"),
        ("fit_intercept", "no"),
        ("solver", 3),
        ("memory", 100),
        ("folds", 1),
        ("threads", 0),
        ("categorical", [1.5]),
    ],
)
def test_a_bad_option_is_named(name, value):
    with pytest.raises(InputError, match=f"{name} is .*expected"):
        StreamingRidge(**{name: value})


@pytest.mark.parametrize("options", [{"alpha": [1, 2, 3]}, {"penalty_factor": [1, 2]}, {"penalty_factor": {"z": 1}}])
def test_options_that_do_not_fit_the_first_batch(options):
    ridge = StreamingRidge(**options)
    with pytest.raises(InputError, match=next(iter(options))):
        ridge.update(*make_rows(10, 4, k=2))
    assert (ridge.n_rows, ridge.columns) == (0, ())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ridge: ridge.update(np.ones((5, 4)), np.ones(5)), "4 columns; expected 3"),
        (lambda ridge: ridge.update(np.ones((5, 3)), np.ones(4)), "5 rows and y has 4"),
        (lambda ridge: ridge.update(np.ones((5, 3)), np.ones((5, 2))), "y has 2 columns; expected 1"),
        (lambda ridge: ridge.update(np.ones(3), np.ones(3)), "update_one"),
        (lambda ridge: ridge.update(np.ones((5, 3)), np.ones(5), weights=[1, 2]), "weights has shape"),
        (lambda ridge: ridge.update_one(np.ones(4), 1.0), "4 columns; expected 3"),
        (lambda ridge: ridge.update_one(np.array([1, np.nan, 1]), 1.0), "row 0: column 1 is nan"),
        (lambda ridge: ridge.update_one(np.ones(3), np.inf), "y is inf"),
        (lambda ridge: ridge.predict(np.ones((2, 2))), "2 columns; expected 3"),
        (lambda ridge: ridge.predict_one(np.array([1, 1, np.inf])), "column 2 is inf"),
        (lambda ridge: ridge.solve(alpha=-2), "alpha is -2"),
        (lambda ridge: ridge.solve(solver="lu"), "'lu'.*'cholesky'"),
        (lambda ridge: ridge.configure(folds=3), "folds cannot"),
        (lambda ridge: ridge.configure(alpha=[1, 2]), "alpha has 2"),
    ],
)
def test_a_bad_call_changes_nothing(call, message):
    ridge = feed(StreamingRidge(), *make_rows(30, 3), 10)
    ridge.solve()
    before = ridge.to_bytes()
    with pytest.raises(ValueError, match=message) as caught:
        call(ridge)
    assert isinstance(caught.value, StreamridgeError)
    assert ridge.to_bytes() == before


def test_no_rows_yet():
    ridge = StreamingRidge()
    for call in (ridge.solve, lambda: ridge.predict([[1.0]]), lambda: ridge.predict_one([1.0])):
        with pytest.raises(NoDataError, match="update"):
            call()
    ridge.update([[1.0]], [1.0], weights=[0])
    with pytest.raises(NoDataError, match="weight"):
        ridge.solve()


def test_too_many_features_are_refused_before_allocating():
    with pytest.raises(InputError, match="limit is 10,000"):
        StreamingRidge().update(np.broadcast_to(0.0, (2, 10**9)), np.ones(2))


def test_a_feature_too_small_to_square_is_not_silently_dropped():
    X, y = make_rows(100, 2)
    with pytest.raises(PrecisionError, match=r"feature 1.*rescale"):
        feed(StreamingRidge(0), X * [1, 1e-200], y, 100).solve()
    with pytest.raises(PrecisionError, match="weights"):
        feed(StreamingRidge(0), X, y, 100, weights=np.full(100, 1e-300)).solve()
