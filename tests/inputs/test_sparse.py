"""SciPy's sparse matrices and arrays."""

from datetime import timedelta
from itertools import pairwise

import numpy as np
import pytest
from scipy import sparse

from oracles import assert_fit, batch_fit, feed
from streamridge import Decay, InputError, StreamingRidge, Window
from streams.ledger import remembered


def half_zeros(n=60, p=4):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) * (rng.random((n, p)) < 0.5)
    return X, X @ rng.normal(size=p) + 300 + rng.normal(size=n)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_sparse_equals_dense_equals_repeated_rows(fit_intercept):
    (X, y), weights = half_zeros(), np.resize([1, 2, 5], 60)
    expected = batch_fit(X.repeat(weights, 0), y.repeat(weights), fit_intercept=fit_intercept)
    for rows in (X, sparse.csr_array(X)):
        assert_fit(feed(StreamingRidge(fit_intercept=fit_intercept), rows, y, 25, weights=weights).solve(), expected)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
def test_every_format(layout, kind):
    X, y = half_zeros()
    rows, ridge = getattr(sparse, f"{layout}_{kind}")(X), StreamingRidge()
    ridge.update(rows, y)
    coef, intercept = batch_fit(X, y)
    np.testing.assert_allclose(ridge.predict(rows), X @ coef + intercept, rtol=1e-12)


@pytest.mark.parametrize("size", [1, 50, 40_000])
def test_one_dense_column_with_a_large_offset(size):
    X, y = half_zeros(min(40_000, 100 * size))
    X[:, 1] = np.random.default_rng(1).integers(-9, 9, len(y))
    coef = batch_fit(X, y)[0]
    X[:, 1] += 1.7e9
    np.testing.assert_allclose(feed(StreamingRidge(), sparse.csr_array(X), y, size).solve().coef, coef, rtol=1e-9)


@pytest.mark.parametrize("memory", [None, Decay(500), Window(30_000, 1000)], ids=["everything", "decay", "window"])
def test_sparse_and_dense_batches_mix(memory):
    (X, y), ridge = half_zeros(40_000), StreamingRidge(memory=memory)
    cuts = [0, 1, 9, 20, 30, 20_000, 20_005, 39_000, 39_990, 40_000]
    for number, (start, stop) in enumerate(pairwise(cuts)):
        ridge.update(X[start:stop] if number % 3 == 1 else sparse.csr_array(X[start:stop]), y[start:stop])
    assert_fit(ridge.solve(), batch_fit(X, y, weights=remembered(memory, range(len(y)))))


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_unsorted_and_duplicate_indices(index_type):
    values, indices = np.array([100, 2, 100, 4, 5], np.int8), np.array([2, 0, 2, 1, 0], index_type)
    rows = sparse.csr_array((values, indices, np.array([0, 3, 3, 5], index_type)), shape=(3, 3))
    dense, y = np.array([[2, 0, 200], [0, 0, 0], [5, 4, 0]]), [1, 2, 4]
    for given in (rows, rows.tocoo()):
        ridge = StreamingRidge()
        ridge.update(given, y)
        assert_fit(ridge.solve(), batch_fit(dense, y))
        np.testing.assert_allclose(ridge.predict(given), ridge.predict(dense))
    assert rows.indices.tolist() == [2, 0, 2, 1, 0] and rows.data.tolist() == [100, 2, 100, 4, 5]


def test_rows_are_never_made_dense(monkeypatch):
    X, y = half_zeros(5000, 30)
    for method in ("toarray", "todense"):
        monkeypatch.setattr(sparse.csr_array, method, None)
    ridge = feed(StreamingRidge(), sparse.csr_array(X), y, [10])
    np.testing.assert_allclose(ridge.predict(sparse.csr_array(X)), ridge.predict(X))
    assert_fit(ridge.solve(), batch_fit(X, y))


def test_one_sparse_row():
    X, y = half_zeros()
    ridge = StreamingRidge()
    for row, target in zip(sparse.csr_array(X), y, strict=True):
        ridge.update_one(row, target)
    coef, intercept = batch_fit(X, y)
    assert ridge.predict_one(sparse.csr_matrix(X[:1])) == pytest.approx(X[0] @ coef + intercept)


DAMAGE = {
    **{f"{layout} from 1": (layout, "indices", np.array([1, 2, 3], np.int32)) for layout in ("csr", "csc", "bsr")},
    **{f"{layout} pointers": (layout, "indptr", np.array([0, 9, 9, 0], np.int32)) for layout in ("csr", "csc", "bsr")},
    **{f"{layout} values": (layout, "data", np.ones(1)) for layout in ("csr", "csc", "coo")},
    "csc negative": ("csc", "indices", np.array([0, -1, 2], np.int32)),
    "coo from 1": ("coo", "row", np.array([1, 2, 3], np.int32)),
    "dia offsets": ("dia", "offsets", np.array([0, 1, 2], np.int32)),
    "lil from 1": ("lil", "rows", np.fromiter([[1], [2], [3]], object)),
    "lil values": ("lil", "data", np.fromiter([[1.0] * 9, [1.0], [1.0]], object)),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_malformed_matrix_is_refused(kind):
    layout, attribute, damaged = DAMAGE[kind]
    rows = sparse.csr_array(np.eye(3)).asformat(layout)
    setattr(rows, attribute, damaged)
    with pytest.raises(InputError, match=r"malformed.*count from 0"):
        StreamingRidge().update(rows, np.ones(3))


@pytest.mark.parametrize("n", [20, 9000])
def test_a_weightless_row_does_not_spoil_constant_or_offset_columns(n):
    x, i = np.random.default_rng(0).normal(size=n), np.arange(n)
    X, weights = np.column_stack([x, 1.7e15 + i, np.full(n, 0.1)]), np.where(i > 0, 0.3, 0)
    X[0] = 0
    ridge = StreamingRidge(0)
    ridge.update(sparse.csr_array(X), x + i / 2, weights=weights)
    np.testing.assert_allclose(ridge.solve().coef, [1, 0.5, 0], rtol=1e-11)


@pytest.mark.parametrize("dtype", ["f4", "i2", "?"])
def test_single_rows_of_any_dtype_survive_a_checkpoint(dtype):
    ridge, row = StreamingRidge(memory=Decay(timedelta(hours=1))), sparse.csr_array(np.array([[1, 0, 1]], dtype))
    for time in (1.6e9, 1.7e9):
        ridge.update(row, [1.0], time=time)
        assert StreamingRidge.from_bytes(ridge.to_bytes()).to_bytes() == ridge.to_bytes()
