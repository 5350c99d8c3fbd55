"""The accuracy promise, against exact rational arithmetic and NIST's certified values."""

import json
from itertools import product

import numpy as np
import pytest
from scipy.sparse import csr_array

from oracles import assert_fit, batch_fit, conditioned_rows, correct_digits, exact_fit, feed, householder_fit, make_rows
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


@pytest.mark.parametrize("heavy", [1e12, 1e32])
def test_one_row_that_outweighs_the_rest(heavy):
    X, y = conditioned_rows(3000, 3, 1e7, seed=7)
    weights = np.where(np.arange(3000) == 1500, heavy, 1)
    model = feed(StreamingRidge(0), X, y, 3000, weights=weights).solve()
    assert correct_digits(model.coef, exact_fit(X, y, weights=weights)[0], X) >= 12


def rounded_total():
    parts, y = make_rows(1000, 2)
    return np.column_stack([parts * 1e8, (parts * 1e8).sum(axis=1)]), y


def test_a_rounded_total_of_large_columns_is_collinear_at_alpha_0():
    X, y = rounded_total()
    np.testing.assert_allclose(feed(StreamingRidge(0), X, y, 1000).solve().coef, batch_fit(X, y, 0)[0], rtol=1e-3)


@pytest.mark.parametrize("alpha", [1e-6, 1, 1e3, 1e6, 1e9])
def test_under_a_penalty_it_gets_the_exact_answer(alpha):
    X, y = rounded_total()
    model = feed(StreamingRidge(alpha), X, y, 1000).solve()
    assert 1 <= model.report.digits <= correct_digits(model.coef, exact_fit(X, y, alpha)[0], X)


def test_a_penalty_too_small_to_leave_a_digit_is_an_error():
    with pytest.raises(PrecisionError, match=r"alpha of 0 gives the minimum-norm answer.; look at 'x0', 'x1', 'x2'"):
        feed(StreamingRidge(1e-12), *rounded_total(), 1000).solve()


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("fill", [9.99e20, 9.97e36])
@pytest.mark.parametrize("filled", [[0], [999], range(0, 1000, 3)], ids=["first", "last", "a third"])
@pytest.mark.parametrize(("form", "size"), [(np.asarray, 1000), (np.asarray, 1), (csr_array, 1000)])
def test_a_fill_value_in_two_columns_is_an_error_that_names_them(alpha, fill, filled, form, size):
    X, y = make_rows(1000, 4)
    X[filled, 1:3] = fill
    ridge = feed(StreamingRidge(alpha), form(X), y, size)
    for call in (ridge.solve, lambda: ridge.predict(X[:2]), lambda: ridge.predict_one(X[1])):
        with pytest.raises(PrecisionError, match=r"fill value.*'x1', 'x2'$"):
            call()


def test_rare_levels_that_coincide_are_collinear_and_no_fill_value():
    X, y = make_rows(1000, 2)
    X = np.column_stack([X, np.eye(1000)[:, [7, 7]]])
    assert_fit(feed(StreamingRidge(0), X, y, 1000).solve(), batch_fit(X, y, 0))


def test_coefficients_that_are_truly_zero_are_no_error():
    X, y = np.tile([[1.0], [-1.0]], (50, 1)) / 3, np.tile([0.1, 0.1, 0.7, 0.7], 25)
    model = feed(StreamingRidge(0), X, y, 7).solve()
    assert abs(model.coef[0]) < 1e-20 and model.report.digits >= 8


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_weights_that_underflow_leave_the_batch_fit(form):
    X, y = make_rows(100_000, 3)
    weights = 0.99 ** np.arange(len(y))[::-1]
    ridge = feed(StreamingRidge(), form(X), y, 1000, weights=weights)
    assert_fit(ridge.from_bytes(ridge.to_bytes()).solve(), batch_fit(X, y, weights=weights))


@pytest.mark.parametrize("rows", [1, 30, 9000])
def test_a_batch_of_next_to_no_weight_does_no_harm(rows):
    (X, y), ridge = make_rows(9000, 3), StreamingRidge()
    for weight in (1e-310, 1, 1e-310):
        ridge.update(X[: rows if weight < 1 else None], y[: rows if weight < 1 else None], weights=weight)
        ridge.solve()
    assert_fit(ridge.solve(), batch_fit(X, y))


def test_a_long_stream_of_small_batches_keeps_the_promise_as_it_outgrows_alpha():
    X, y = conditioned_rows(4000, 6, 1e6, seed=8)
    ridge = StreamingRidge(1e-3)
    for _ in range(50):
        feed(ridge, X, y, 40)
    model = ridge.solve()
    assert correct_digits(model.coef, exact_fit(X, y, 1e-3, np.full(len(y), 50))[0], X) >= model.report.digits >= 8


def test_weights_that_hide_the_other_rows_are_an_error():
    X, y = make_rows(40, 3)
    ridge = StreamingRidge()
    ridge.update(X, y, weights=np.where(np.arange(40) < 2, 1e39, 1.0))
    with pytest.raises(PrecisionError, match="extreme values or weight"):
        ridge.solve()


@pytest.mark.parametrize("options", [{"alpha": 0}, {"standardize": True}], ids=str)
@pytest.mark.parametrize("p", [2, 140])
def test_a_rate_that_differs_only_in_its_last_bit_is_constant(p, options):
    rng = np.random.default_rng(0)
    X, y, amounts = rng.normal(size=(400, p)), rng.normal(size=400), rng.uniform(1, 100, 400)
    rounded, exact = StreamingRidge(**options), StreamingRidge(**options)
    probe = np.full(p, 0.2)
    for row, (x, label, amount) in enumerate(zip(X, y, amounts, strict=True)):
        rounded.update_one([0.19 * amount / amount, *x[1:]], label)
        exact.update_one([0.19, *x[1:]], label)
        if row > 350:
            assert rounded.predict_one(probe) == pytest.approx(exact.predict_one(probe), abs=1e-9)
    assert rounded.solve().coef[0] == 0
    np.testing.assert_allclose(rounded.solve().std_errors, exact.solve().std_errors, rtol=1e-9)
