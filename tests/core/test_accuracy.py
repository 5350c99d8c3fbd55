"""The accuracy promise, against exact rational arithmetic and NIST's certified values."""

import json
from itertools import product

import numpy as np
import pytest

from oracles import batch_fit, conditioned_rows, correct_digits, exact_fit, feed, householder_fit, make_rows
from streamridge import PrecisionError, StreamingRidge

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Longley", "Filip", *(f"Wampler{i}" for i in range(1, 6))]


def fits(X, y, alpha=0):
    """The same rows learned whole, in batches, solved along the way, and merged."""
    n = len(y)
    yield feed(StreamingRidge(alpha), X, y, n).solve()
    yield feed(StreamingRidge(alpha), X, y, 37).solve()
    yield feed(StreamingRidge(alpha), X, y, [n // 3, n // 3 + 5]).solve()
    parts = [feed(StreamingRidge(alpha), X[i::3], y[i::3], n) for i in range(3)]
    yield parts[0].merge(parts[1].merge(parts[2])).solve()


def assert_promise(X, y):
    exact = exact_fit(X, y)[0]
    promised = min(8, correct_digits(householder_fit(X, y), exact, X) - 1)
    for model in fits(X, y):
        digits = correct_digits(model.coef, exact, X)
        assert digits >= promised
        assert model.report.digits <= digits


@pytest.mark.parametrize("exponent", range(13))
@pytest.mark.parametrize("n", [60, 15_000])
def test_the_promise_on_generated_problems(exponent, n):
    cases = list(product([0, 6], [0, 10, 1e6], [0, 1e-6, 1, 1e3]))
    for seed, (scale_range, offset, residual) in list(enumerate(cases))[
        exponent % 7 if n > 100 else 0 :: 7 if n > 100 else 1
    ]:
        assert_promise(*conditioned_rows(n, 6, 10.0**exponent, seed, scale_range, offset, residual))


@pytest.mark.parametrize("hard_first", [True, False])
def test_a_stream_that_changes_character(hard_first):
    easy, hard = make_rows(12_000, 6), conditioned_rows(12_000, 6, 1e9, seed=1)
    parts = [(hard[0] * 1e7, hard[1]), easy][:: 1 if hard_first else -1]
    assert_promise(np.vstack([part[0] for part in parts]), np.concatenate([part[1] for part in parts]))


def test_outliers_where_the_shift_is_sampled():
    X, y = make_rows(20_000, 5)
    X[-3:] = 1e9
    assert_promise(X, y)


def test_a_residual_that_dwarfs_the_fit():
    X, _ = conditioned_rows(20_000, 6, 100, seed=2)
    basis, noise = np.linalg.qr(np.column_stack([np.ones(len(X)), X]))[0], make_rows(len(X), 1)[1]
    assert_promise(X, X.sum(axis=1) + 1e7 * (noise - basis @ (basis.T @ noise)))


@pytest.mark.parametrize("offset", [0, 30, 1e9])
def test_weights_lose_nothing(offset):
    X, y = conditioned_rows(3000, 5, 1e9, seed=3, offset=offset)
    weights = np.random.default_rng(0).uniform(0.01, 7, len(y))
    model = feed(StreamingRidge(0), X, y, 1100, weights=weights).solve()
    assert correct_digits(model.coef, exact_fit(X, y, weights=weights)[0], X) >= 11


def test_a_shift_that_does_not_subtract_exactly_loses_nothing():
    X, y = conditioned_rows(3000, 5, 1e9, seed=4)
    X[-10:] = 50 * X[0] + X[-10:] / 64
    model = feed(StreamingRidge(0, precision="extended"), X, y, 3000).solve()
    assert correct_digits(model.coef, exact_fit(X, y)[0], X) >= 10


@pytest.mark.parametrize("exponent", [0, 2, 4, 5, 6])
def test_plain_sums_do_not_overstate_their_digits(exponent):
    X, y = conditioned_rows(20_000, 6, 10.0**exponent, seed=exponent)
    for rows in (X, np.round(X * 10.0**exponent) / 10):  # few distinct values round the same way again and again
        model = feed(StreamingRidge(0, precision="double"), rows, y, 20_000).solve()
        assert model.report.digits <= correct_digits(model.coef, exact_fit(rows, y)[0], rows)


def test_easy_streams_do_not_pay_for_extended_sums():
    X, y = make_rows(200_000, 10)
    one_hot = np.column_stack([X * 1e4, np.eye(5)[np.arange(len(y)) % 5]])
    for rows, alpha in ((X, 0), (one_hot, 1)):
        auto, double = (feed(StreamingRidge(alpha, precision=p), rows, y, 20_000).solve() for p in ("auto", "double"))
        np.testing.assert_array_equal(auto.coef, double.coef)


def test_it_looks_again_as_the_stream_outgrows_alpha():
    X, y = conditioned_rows(5000, 8, 1e8, seed=5)
    ridge = StreamingRidge(0.02)
    for _ in range(400):
        ridge.update(X, y)
    model = ridge.solve()
    assert correct_digits(model.coef, exact_fit(X, y, 0.02, np.full(len(y), 400))[0], X) >= model.report.digits >= 8


def test_lowering_alpha_after_the_fact_raises_with_the_remedy():
    X, y = conditioned_rows(20_000, 6, 1e10, seed=6)
    ridge = feed(StreamingRidge(100), X, y, 20_000)
    assert ridge.solve().report.digits >= 8
    for solver in ("auto", "qr"):
        with pytest.raises(PrecisionError, match="precision='extended'"):
            ridge.solve(alpha=0, solver=solver)


@pytest.mark.parametrize("feeding", ["whole", "row by row", "merged row by row"])
@pytest.mark.parametrize("name", NIST)
def test_nist(shared_data, name, feeding):
    certified = json.loads((shared_data / "nist/certified.json").read_text())[name]
    rows = np.loadtxt(shared_data / f"nist/{name}.csv", delimiter=",", skiprows=1)
    y, X = rows[:, 0], rows[:, 1:] ** np.arange(1, (certified.get("degree") or 1) + 1)
    ridge = StreamingRidge(0, fit_intercept=certified["intercept"])
    if feeding == "merged row by row":
        for i in range(len(y)):
            ridge.merge(feed(ridge.blank(), X[i : i + 1], y[i : i + 1], 1))
    else:
        feed(ridge, X, y, len(y) if feeding == "whole" else 1)
    model = ridge.solve()
    found = [model.intercept, *model.coef] if certified["intercept"] else model.coef
    np.testing.assert_allclose(found, np.array(certified["beta"], float), rtol=10 ** -(7.5 if name == "Filip" else 13))


@pytest.mark.parametrize("precision", ["auto", "double"])
def test_an_offset_target_without_an_intercept(precision):
    angles = 2 * np.pi * np.arange(48_000) / 24
    X = np.column_stack([np.sin(angles), np.cos(angles), np.sin(2 * angles)])
    y = 1.7e9 + X @ [1, 2, 3]
    model = feed(StreamingRidge(fit_intercept=False, precision=precision), X, y, len(y)).solve()
    digits = correct_digits(model.coef, exact_fit(X, y, 1, fit_intercept=False)[0], X)
    assert model.report.digits <= digits
    assert digits >= 8 or precision == "double"


@pytest.mark.parametrize("alpha", [0, 1e-12, 1e-6, 1, 1e3, 1e6, 1e9])
def test_a_rounded_total_of_large_columns_solves_at_any_alpha(alpha):
    parts, y = make_rows(1000, 2)
    X = np.column_stack([parts * 1e8, (parts * 1e8).sum(axis=1)])
    model = feed(StreamingRidge(alpha), X, y, 1000).solve()
    np.testing.assert_allclose(model.coef, batch_fit(X, y, 0)[0], rtol=1e-3)
    assert alpha == 0 or model.report.digits <= max(0, correct_digits(model.coef, exact_fit(X, y, alpha)[0], X))


def test_a_fill_value_is_not_reported_as_accurate():
    X, y = make_rows(1000, 4)
    X[0] = 9.97e36
    assert feed(StreamingRidge(), X, y, 1000).solve().report.digits == 0


@pytest.mark.parametrize("heavy", [1e12, 1e32])
def test_one_row_that_outweighs_the_rest(heavy):
    X, y = conditioned_rows(3000, 3, 1e7, seed=7)
    weights = np.where(np.arange(3000) == 1500, heavy, 1)
    model = feed(StreamingRidge(0), X, y, 3000, weights=weights).solve()
    assert correct_digits(model.coef, exact_fit(X, y, weights=weights)[0], X) >= 12
