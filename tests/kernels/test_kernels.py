"""The kernels on this process's vector width. `test_widths` runs this file again on the others."""

import ctypes
import mmap
import os
from fractions import Fraction

import numpy as np
import pytest
from scipy.sparse import csr_array

from oracles import assert_fit, batch_fit, conditioned_rows, correct_digits, exact_fit, exact_products, feed, make_rows
from streamridge import Decay, KeyedRidge, StreamingRidge
from streamridge.inputs.batch import Batch, Rows
from streamridge.kernels.codegen.target import LANES
from streamridge.kernels.record import shape_of
from streamridge.store.ledger import Ledger
from streamridge.store.placement import place
from streamridge.store.summarise import summarise


def test_the_width_is_the_one_asked_for():
    assert int(os.environ.get("EXPECTED_LANES", LANES)) == LANES


@pytest.mark.parametrize(("extended", "tolerance"), [(False, 2.0**-49), (True, 2.0**-98)])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("m", [2, 3, 5, 7, 8, 12, 17, 26, 41])
def test_cross_products_against_exact_arithmetic(m, weighted, extended, tolerance):
    Z = make_rows(301, m, seed=m)[0] + np.arange(m) % 2 * 1e6
    weights = np.random.default_rng(0).uniform(0, 2, len(Z)) if weighted else None
    batch = Batch([Z[:, :-1]], None, [Z[:, -1]], Rows(len(Z), weights))
    records = summarise(batch, place(batch.rows, Ledger(None, 1, 1)), extended, shape_of(m - 1, 1), 1)[0]
    products, squares = (np.delete(records.field(name)[0], m - 1, axis=1) for name in ("products", "squares"))
    (weight, *sums), *raw = exact_products([np.ones(len(Z)), *Z.T], weights)
    for i, j in zip(*np.tril_indices(m), strict=True):
        found = sum(map(Fraction, squares[:, i] if i == j else products[:, i, j]))
        error = found - (raw[i][j + 1] - sums[i] * sums[j] / weight)
        assert abs(error) <= 4 * tolerance * np.sqrt(squares[0, i] * squares[0, j])


@pytest.mark.parametrize(("p", "k"), [(1, 1), (7, 2), (20, 1), (9, 11)])
def test_the_live_loop_with_keys_side_by_side(p, k):
    (X, Y), keys = make_rows(660, p, k), np.arange(660) % 11
    keyed = KeyedRidge(StreamingRidge(memory=Decay(30), standardize=True))
    for row in range(330):
        keyed.update_one(X[row], Y[row], key=int(keys[row]))
    table = feed(keyed, X[330:], Y[330:], 200, keys=keys[330:]).solve()
    for key in range(11):
        own = keys == key
        assert_fit(table[key], batch_fit(X[own], Y[own], weights=0.5 ** (np.arange(60)[::-1] / 30), standardize=True))
        np.testing.assert_allclose(keyed.predict_one(X[0], key=key), table.coef[key] @ X[0] + table.intercept[key])


@pytest.mark.parametrize(("p", "k"), [(3, 1), (20, 2), (37, 27), (450, 1), (5, 1300)])
def test_fit_and_predict_in_each_layout(p, k):
    X, Y = make_rows(1700, p, k)
    X = X.astype(np.float32).astype(float)
    expected = batch_fit(X, Y, weights=0.5 ** (np.arange(1700)[::-1] / 900))
    for rows in (X, X.astype(np.float32), np.asfortranarray(X), csr_array(X))[: 4 if p < 100 else 1]:
        model = feed(StreamingRidge(memory=Decay(900), threads=2), rows, Y, [1650]).solve()
        assert_fit(model, expected)
        np.testing.assert_allclose(model.predict(rows), X @ model.coef.T + model.intercept, atol=1e-10)


def test_hard_data():
    X, y = conditioned_rows(2000, 7, 1e10, seed=0)
    assert correct_digits(feed(StreamingRidge(0), X, y, 900).solve().coef, exact_fit(X, y)[0], X) >= 9


def against_a_guard_page(values, at_end):
    """A copy that touches an unreadable page with its last byte, or its first."""
    pages = -(-values.nbytes // mmap.PAGESIZE)
    memory = mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for page in (0, pages + 1):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(start + page * mmap.PAGESIZE), mmap.PAGESIZE, 0) == 0
    offset = mmap.PAGESIZE + (pages * mmap.PAGESIZE - values.nbytes) * at_end
    copy = np.ndarray(values.shape, values.dtype, memory, offset, order="F" if np.isfortran(values) else "C")
    copy[...] = values
    return copy


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
@pytest.mark.parametrize("at_end", [True, False])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
@pytest.mark.parametrize("order", "CF")
def test_nothing_is_read_outside_an_array(order, dtype, at_end):
    for n, p in [(1, 1), (3, 5), (8, 9), (65, 3), (2003, 17), (2048, 21)]:
        X, y = make_rows(n, p)
        X, y, weights = np.array(9 * X, dtype, order=order), (9 * y).astype(dtype), np.arange(1.0, n + 1)
        guarded = [against_a_guard_page(values, at_end) for values in (X, y, weights, X[0].copy())]
        for precision in ("double", "extended"):
            ridge = StreamingRidge(precision=precision)
            ridge.update(guarded[0], guarded[1])
            ridge.update(guarded[0], guarded[1])
            ridge.update(guarded[0], guarded[1], weights=guarded[2])
            assert_fit(ridge.solve(), batch_fit(X, y, weights=weights + 2), 1e-8)
            assert ridge.predict_one(guarded[3]) == ridge.predict(guarded[0])[0]
            ridge.update_one(guarded[3], 1.0)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("p", [1, 2, 3, 4, 5, 8, 9, 16, 17, 24, 25, 32, 33])
def test_narrow_rows_with_and_without_gaps_between_them(p, weighted):
    X, y = make_rows(9001, p, seed=p)
    X, weights = X + np.arange(p) % 2 * 1e3, np.random.default_rng(0).uniform(0, 2, len(X)) if weighted else None
    among_others = np.column_stack([X, y, np.full(len(X), np.nan)])
    for rows, target in ((X, y), (among_others[:, :p], among_others[:, p])):
        ridge = StreamingRidge(precision="double")
        ridge.update(rows, target, weights=weights)
        assert_fit(ridge.solve(), batch_fit(X, y, weights=weights))


@pytest.mark.parametrize("precision", ["double", "extended"])
@pytest.mark.parametrize(("p", "k"), [(199, 1), (128, 3), (70, 150)])
def test_patches_change_no_bit(p, k, precision):
    X, Y = make_rows(1500, p, k)
    X[:, -1] += 1e3  # only the last patches need the low parts of shifted values
    batch = Batch([X], None, [Y], Rows(len(X), np.random.default_rng(0).uniform(0, 2, len(X))))
    placement, found = place(batch.rows, Ledger(None, 1, 1)), set()
    for threads in (1, 2, 5, 16):
        records = summarise(batch, placement, precision == "extended", shape_of(p, k), threads)[0]
        products = np.tril(records.field("products")[0, :, :-1, :p], -1)
        found.add(b"".join(part.tobytes() for part in (products, records.field("means"), records.field("squares"))))
    assert len(found) == 1


@pytest.mark.parametrize(("p", "k"), [(61, 1201), (203, 107)])
def test_many_targets_are_solved_and_checked_together(p, k):
    X, Y = make_rows(900, p, k)
    X = X * 10.0 ** np.linspace(-3, 3, p)
    X[:, 5] = 7.0
    models = [feed(StreamingRidge(precision="extended", threads=threads), X, Y, 900).solve() for threads in (1, 3)]
    centred = X - X.mean(axis=0)
    expected = np.linalg.lstsq(
        np.vstack([centred, np.eye(p)]), np.vstack([Y - Y.mean(axis=0), np.zeros((p, k))]), None
    )[0]
    assert np.linalg.norm(models[0].coef.T - expected, axis=0).max() <= 1e-9 * np.linalg.norm(expected, axis=0).min()
    np.testing.assert_array_equal(models[0].coef, models[1].coef)


def test_many_targets_keep_their_digits_on_hard_data():
    X, y = conditioned_rows(500, 12, 1e5, seed=0)
    factors = 2.0 ** (np.arange(17_000) % 7)
    model = feed(StreamingRidge(0, precision="extended"), X, y[:, None] * factors, 500).solve()
    exact = exact_fit(X, y)[0]
    assert min(correct_digits(model.coef[target] / factors[target], exact, X) for target in (0, 9, -1)) >= 15
