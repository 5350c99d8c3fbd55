"""Sums in float32, under precision="single"."""

import numpy as np
import pytest

from oracles import batch_fit, conditioned_rows, correct_digits, exact_fit, feed, make_rows
from streamridge import Decay, InputError, KeyedRidge, PrecisionError, StreamingRidge


def float32_rows(n, p, k=None):
    X, y = make_rows(n, p) if k is None else make_rows(n, p, k)
    return X.astype(np.float32), y


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("p", "k"), [(3, 1), (50, 1), (37, 11), (201, 2)])
def test_it_keeps_about_the_digits_of_float32_and_says_so(p, k, weighted):
    X, Y = float32_rows(9001, p, k)
    X[:, ::2] += 1000
    weights = np.random.default_rng(0).uniform(0, 2, len(X)) if weighted else None
    expected = batch_fit(X.astype(float), Y, weights=weights)[0]
    models = [StreamingRidge(precision="single", threads=threads) for threads in (1, 3)]
    for ridge in models:
        ridge.update(X, Y, weights=weights)
    model = models[0].solve()
    digits = min(correct_digits(*pair, X.astype(float)) for pair in zip(model.coef, expected, strict=True))
    assert 3 <= model.report.digits <= digits and 5.5 <= digits < 10
    np.testing.assert_array_equal(model.coef, models[1].solve().coef)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("condition", [1, 10, 100])
def test_digits_are_not_overstated(condition, fit_intercept):
    X, y = conditioned_rows(40_000, 6, condition, seed=1, offset=3)
    for rows in (X, np.round(X * condition) / 10):  # few distinct values round the same way again and again
        rows = rows.astype(np.float32)
        ridge = StreamingRidge(0, precision="single", fit_intercept=fit_intercept)
        model, exact = feed(ridge, rows, y, 10_000).solve(), rows.astype(float)
        expected = exact_fit(exact, y, fit_intercept=fit_intercept)[0]
        assert model.report.digits <= correct_digits(model.coef, expected, exact)


@pytest.mark.parametrize("weighing", ["none", "tenth", "random", "decay"])
@pytest.mark.parametrize("slope", [0, 2])
@pytest.mark.parametrize("jump_at", [10_000, 15_000])
def test_digits_are_not_overstated_after_a_level_shift(weighing, slope, jump_at):
    rng, n = np.random.default_rng(0), 30_000
    X = (np.round(rng.normal(size=(n, 1))) / 10 + 1e4 * (np.arange(n) >= jump_at)[:, None]).astype(np.float32)
    exact = X.astype(float)
    y = slope * exact[:, 0] + np.round(rng.normal(size=n)) / 10 + 100 * (np.arange(n) >= 20_000)
    weights = {"tenth": np.full(n, 0.1), "random": rng.lognormal(0, 3, n)}.get(weighing)
    memory = Decay(5000) if weighing == "decay" else None
    model = feed(StreamingRidge(precision="single", memory=memory), X, y, 10_000, weights=weights).solve()
    expected = exact_fit(exact, y, 1, 0.5 ** (np.arange(n)[::-1] / 5000) if memory else weights)[0]
    assert 4 <= model.report.digits <= correct_digits(model.coef, expected, exact)


def layer_norm_outputs(n=50_000, p=256):
    """Each row sums to zero but for its rounding. The targets are three classes."""
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((n, p), np.float32)
    X = (inputs - inputs.mean(axis=1, keepdims=True)) / inputs.std(axis=1, keepdims=True)
    return X, np.eye(3)[(X @ rng.normal(size=(p, 3))).argmax(axis=1)]


@pytest.mark.parametrize("folds", [None, 5])
def test_a_probe_on_layer_norm_outputs(folds):
    X, Y = layer_norm_outputs()
    ridge = feed(StreamingRidge(precision="single", folds=folds), X, Y, 4096)
    model, centred = ridge.solve(), X - X.mean(axis=0, dtype=float)
    expected = np.linalg.solve(centred.T @ centred + np.eye(X.shape[1]), centred.T @ Y).T
    digits = min(correct_digits(*pair, centred) for pair in zip(model.coef, expected, strict=True))
    assert digits - 3 <= model.report.digits <= digits and digits >= 3
    assert np.isfinite(ridge.tune([1, 100, 1e4]).errors).all()


def test_a_refusal_names_the_precision():
    X, Y = layer_norm_outputs(20_000, 64)
    ridge = feed(StreamingRidge(1e-6, precision="single"), X, Y, 10_000)
    for refused in (ridge.solve, lambda: ridge.predict(X[:1]), lambda: ridge.tune([1e-7, 1e-6])):
        with pytest.raises(PrecisionError, match=r"precision 'single'.*leave it out"):
            refused()
    assert feed(StreamingRidge(1e-6), X, Y, 10_000).solve().report.digits >= 8


@pytest.mark.parametrize(("p", "most_staged"), [(5, 8192), (62, 2048), (300, 2048)])
def test_short_batches_are_summed_in_float64(p, most_staged):
    X, y = float32_rows(most_staged + 1, p)
    short, long = (feed(StreamingRidge(precision="single"), X[:n], y[:n], n).solve() for n in (len(y) - 1, len(y)))
    assert long.report.digits < 8 < short.report.digits


def test_wider_rows_after_narrow_ones_do_not_hide_their_noise():
    X, y = float32_rows(30_000, 20)
    ridge = feed(StreamingRidge(precision="single"), X[:20_000], y[:20_000], 10_000)
    ridge.update(X[20_000:].astype(float), y[20_000:])
    model = ridge.solve()
    assert model.report.digits <= correct_digits(model.coef, batch_fit(X.astype(float), y)[0], X.astype(float))


def test_float64_rows_keep_their_digits():
    X, y = make_rows(20_000, 40)
    single, double = (feed(StreamingRidge(precision=name), X, y, 20_000).solve() for name in ("single", "double"))
    np.testing.assert_array_equal(single.coef, double.coef)


@pytest.mark.parametrize(
    ("scale", "target_scale", "weight"), [(1e30, 1, 1), (1e-30, 1, 1), (1, 1e80, 1), (1, 1, 1e-60)]
)
def test_values_whose_products_float32_cannot_hold(scale, target_scale, weight):
    X, y = float32_rows(20_000, 9)
    expected = batch_fit(X.astype(float), y, 0)[0] * target_scale
    X[:, 4] *= scale
    expected[4] /= scale
    ridge = StreamingRidge(0, precision="single")
    ridge.update(X, y * target_scale, weights=np.full(len(y), weight, float))
    np.testing.assert_allclose(ridge.solve().coef, expected, rtol=1e-4)


def test_a_bad_value_is_still_refused():
    X, y = float32_rows(20_000, 9)
    X[12_345, 3] = np.inf
    with pytest.raises(InputError, match=r"12345|12,345"):
        StreamingRidge(precision="single").update(X, y)


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_rows_by_key(dtype):
    X, y = make_rows(40_000, 12)
    X, keys = (20 * X).astype(dtype), np.arange(len(y)) % 3
    keyed = KeyedRidge(StreamingRidge(precision="single"))
    keyed.update(X, y, keys=keys)
    np.testing.assert_allclose(keyed.solve()[1].coef, batch_fit(X[1::3].astype(float), y[1::3])[0], atol=1e-6)


def test_narrow_rows_after_wider_ones_with_a_large_offset():
    X, y = make_rows(30_000, 20, offset=1e5)
    X[20_000:] = X[20_000:].astype(np.float32)
    ridge = feed(StreamingRidge(precision="single"), X[:20_000], y[:20_000], 10_000)
    ridge.update(X[20_000:].astype(np.float32), y[20_000:])
    assert correct_digits(ridge.solve().coef, batch_fit(X, y)[0], X - 1e5) > 6
    np.testing.assert_allclose(ridge.solve().predict(X).mean(), y.mean(), atol=1e-5)
