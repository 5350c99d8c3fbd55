"""Arrays of any dtype and layout."""

import numpy as np
import pytest

from oracles import assert_fit, batch_fit, feed, make_rows
from streamridge import InputError, StreamingRidge


def read_only(array, _):
    array = array.copy()
    array.flags.writeable = False
    return array


def memory_mapped(array, folder):
    path = folder / f"{array.ndim}.npy"
    np.save(path, array)
    return np.load(path, mmap_mode="r")


def unaligned(array, _):
    shifted = np.ndarray(array.shape, array.dtype, np.zeros(array.nbytes + 1, np.uint8), 1)
    shifted[...] = array
    assert not shifted.flags.aligned
    return shifted


LAYOUTS = {
    "read-only": read_only,
    "memory-mapped": memory_mapped,
    "unaligned": unaligned,
    "fortran": lambda array, _: np.asfortranarray(array),
    "strided": lambda array, _: np.repeat(array, 3, axis=-1)[..., ::3],
    "reversed": lambda array, _: np.flip(np.flip(array).copy()),
    "big-endian": lambda array, _: array.astype(">f8"),
    "objects": lambda array, _: array.astype(object),
    "unmasked": lambda array, _: np.ma.array(array),
    "lists": lambda array, _: array.tolist(),
}


@pytest.mark.parametrize("size", [7, 3000], ids=["small batches", "one batch"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_result_and_is_left_unchanged(layout, size, tmp_path):
    X, y = make_rows(3000 if size > 7 else 70, 11)
    given_X, given_y = (LAYOUTS[layout](array, tmp_path) for array in (X, y))
    ridge = feed(StreamingRidge(), given_X, given_y, size)
    coef, intercept = batch_fit(X, y)
    assert_fit(ridge.solve(), (coef, intercept))
    np.testing.assert_allclose(ridge.predict(given_X), X @ coef + intercept, atol=1e-10)
    assert ridge.predict_one(given_X[3]) == pytest.approx(X[3] @ coef + intercept)
    assert np.array_equal(given_X, X) and np.array_equal(given_y, y)


@pytest.mark.parametrize("dtype", [*"?bBhHiIqQefdg", ">i2"])
def test_every_real_dtype(dtype):
    rng = np.random.default_rng(0)
    X, y, weights = (rng.integers(0, 100, shape).astype(dtype) for shape in [(200, 3), 200, 200])
    ridge = feed(StreamingRidge(), X, y, 80, weights=weights)
    assert_fit(ridge.solve(), batch_fit(X, y, weights=weights))


@pytest.mark.parametrize("size", [1, 10, 3000])
def test_refilling_the_callers_buffers_has_no_effect(size):
    X, y = make_rows(4 * size, 3)
    weights = np.random.default_rng(1).uniform(size=len(y))
    ridge, buffers = StreamingRidge(), [np.empty((size, 3)), np.empty(size), np.empty(size)]
    for start in range(0, len(y), size):
        for buffer, values in zip(buffers, (X, y, weights), strict=True):
            buffer[:] = values[start : start + size]
        ridge.update(*buffers[:2], weights=buffers[2])
    for buffer in buffers:
        buffer.fill(np.nan)
    assert_fit(ridge.solve(), batch_fit(X, y, weights=weights))


@pytest.mark.parametrize("form", [np.ma.asarray, list], ids=["array", "list of rows"])
@pytest.mark.parametrize("dtype", [float, int])
def test_masked_cells_are_missing(dtype, form):
    X, y = make_rows(20, 3)
    masked = np.ma.array((10 * X).astype(dtype))
    masked[4, 2] = np.ma.masked
    with pytest.raises(InputError, match="row 4: column 2 is masked"):
        StreamingRidge().update(form(masked), y)
    ridge = StreamingRidge(on_invalid="skip")
    assert [refusal.row for refusal in ridge.update(form(masked), np.ma.array(y, mask=y == y[9])).refused] == [4, 9]
    assert_fit(ridge.solve(), batch_fit(np.delete(masked.data, [4, 9], 0), np.delete(y, [4, 9])))
    assert np.isnan(ridge.predict_one(masked[4]))


@pytest.mark.parametrize("argument", ["X", "y", "weights"])
def test_complex_numbers_are_refused(argument):
    ridge, arguments = StreamingRidge(), {"X": np.eye(3), "y": np.ones(3), "weights": np.ones(3)}
    ridge.update(**arguments)
    with pytest.raises(InputError, match="complex128; expected real numbers"):
        ridge.update(**arguments | {argument: arguments[argument] + 0j})
    assert ridge.n_rows == 3


def test_a_structured_array_has_named_columns():
    X, y = make_rows(20, 2)
    ridge = StreamingRidge()
    ridge.update(np.rec.fromarrays(X.T, names="temp,load"), y)
    assert ridge.features == ("temp", "load")
    assert_fit(ridge.solve(), batch_fit(X, y))


@pytest.mark.parametrize(
    ("X", "y", "extras", "message"),
    [
        (np.ones((2, 4)), [1, 2], {}, "X has 4 columns; expected 3"),
        (np.ones((2, 3)), [1, 2, 3], {}, "X has 2 rows and y has 3"),
        (np.ones((2, 3)), np.ones((2, 2)), {}, "y has 2 columns; expected 1"),
        (np.ones((2, 3)), None, {}, "y is None"),
        (np.ones(3), [1], {}, r"X has shape \(3,\).*update_one"),
        (np.ones((2, 3, 1)), [1, 2], {}, r"X has shape \(2, 3, 1\)"),
        ([[1, 2, 3], [1]], [1, 2], {}, "rows of equal length"),
        (iter([]), [], {}, "X is a list_iterator"),
        (np.ones((2, 3)), [1, 2], {"weights": [1, 2, 3]}, r"weights has shape \(3,\)"),
        (np.ones((2, 3)), [1, 2], {"fold": [0, 1]}, "this model has no folds"),
    ],
)
def test_a_misshapen_batch_is_refused_even_when_skipping(X, y, extras, message):
    ridge = StreamingRidge(on_invalid="skip")
    ridge.update(np.eye(3), np.ones(3))
    before = ridge.to_bytes()
    with pytest.raises(InputError, match=message):
        ridge.update(X, y, **extras)
    assert ridge.to_bytes() == before


def test_too_many_columns_are_refused():
    with pytest.raises(InputError, match="10,001 columns; the limit is 10,000"):
        StreamingRidge().update(np.ones((1, 10_001)), [1])
