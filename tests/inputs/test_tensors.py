"""Arrays of other libraries, and columns of vectors."""

import subprocess
import sys
from importlib.util import find_spec

import array_api_strict as strict
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from oracles import assert_fit, batch_fit, make_rows
from streamridge import InputError, KeyedRidge, RidgeModel, StreamingRidge
from streamridge.inputs.forms import read_features

X, Y = (np.round(values * 8) / 8 for values in make_rows(60, 3))  # which even bfloat16 holds exactly


def in_torch(dtype, **options):
    def make(values):
        torch = pytest.importorskip("torch")
        return torch.tensor(values, dtype=getattr(torch, dtype), **options) * 1

    return make


TENSORS = {
    "torch": in_torch("float64"),
    "gradients": in_torch("float32", requires_grad=True),
    "bfloat16": in_torch("bfloat16", requires_grad=True),
    "float16": in_torch("float16"),
    "second device": lambda values: strict.asarray(values, device=strict.Device("device1")),
    "numpy's bfloat16": lambda values: np.asarray(values).astype(ml_dtypes.bfloat16),
}


@pytest.fixture(params=TENSORS)
def tensor(request):
    return TENSORS[request.param]


def test_every_argument_may_be_a_tensor(tensor):
    ridge, weights = StreamingRidge(), np.arange(60) % 3 + 1.0
    for rows in (slice(0, 20), slice(20, 40)):
        ridge.update(tensor(X[rows]), tensor(Y[rows]), weights=tensor(weights[rows]))
    ridge.update(list(map(tensor, X[40:50])), list(map(tensor, Y[40:50])), weights=weights[40:50])
    for x, y, weight in zip(X[50:], Y[50:], weights[50:], strict=True):
        ridge.update_one(tensor(x), tensor(y), weight=tensor(weight))
    coef, intercept = batch_fit(X, Y, weights=weights)
    assert_fit(ridge.solve(), (coef, intercept))
    for model in (ridge, ridge.solve()):
        np.testing.assert_allclose(model.predict([*map(tensor, X)]), X @ coef + intercept)
        assert model.predict_one(tensor(X[0])) == pytest.approx(X[0] @ coef + intercept)


def test_penalties_may_be_tensors(tensor):
    ridge = StreamingRidge(tensor(2.0), penalty_factor=tensor([1.0, 2.0, 4.0]), folds=3)
    ridge.update(X, Y)
    assert_fit(ridge.solve(), batch_fit(X, Y, 2, factors=[1, 2, 4]))
    assert_fit(ridge.solve(tensor(8.0)), batch_fit(X, Y, 8, factors=[1, 2, 4]))
    np.testing.assert_array_equal(ridge.solve(l1=tensor(4.0)).coef, ridge.solve(l1=4).coef)
    tuning = ridge.tune(tensor([1.0, 8.0]), l1s=tensor([0.5, 4.0]))
    np.testing.assert_array_equal(tuning.errors, ridge.tune([1, 8], l1s=[0.5, 4]).errors)
    assert StreamingRidge(penalty_factor={"a": tensor(2.0)}).options.penalty_factor == {"a": 2}
    with pytest.raises(InputError, match="expected numbers from 0"):
        StreamingRidge(tensor(-1.0))


def test_keys_and_several_targets(tensor):
    keyed, targets = KeyedRidge(StreamingRidge()), np.column_stack([Y, -Y])
    keyed.update(tensor(X[:40]), tensor(targets[:40]), keys=tensor(np.arange(40.0) % 2))
    keyed.update(X[40:59], targets[40:59], keys=list(map(tensor, np.arange(19.0) % 2)))
    keyed.update_one(X[59], targets[59], key=tensor(1.0))
    assert_fit(keyed[1].solve(), batch_fit(X[1::2], targets[1::2]))


@pytest.mark.parametrize("keys", [{}, {"keys": np.arange(60) % 2}], ids=["stream", "keyed"])
@pytest.mark.parametrize("solved", [False, True])
def test_predictions_come_back_beside_their_rows(tensor, keys, solved):
    model, rows = KeyedRidge(StreamingRidge()) if keys else StreamingRidge(), tensor(X)
    model.update(X, Y, **keys)
    if solved:
        model = model.solve(statistics=True) if keys else model.solve()

    def answers(given):
        return model.predict(given, **keys), model.predict_sd(given, **keys), *model.predict_interval(given, **keys)

    for found, expected in zip(answers(rows), answers(X), strict=True):
        assert (type(found), found.device) == (type(rows), rows.device)
        np.testing.assert_allclose(np.from_dlpack(found, device="cpu"), expected, rtol=1e-12, strict=True)


WITH_JAX = """
import jax, numpy as np, streamridge
X = jax.numpy.asarray([[0, 1], [1, 0], [2, 2], [3, 5]], "bfloat16")
ridge = streamridge.StreamingRidge(0)
ridge.update(X[:3], 2 * X[:3, 0] - X[:3, 1] + 1)
ridge.update_one(X[3], X[2, 0])
found = ridge.predict(X)
assert isinstance(found, jax.Array) and found.dtype == "float32"
np.testing.assert_allclose(found, [0, 3, 3, 2], atol=1e-6)
"""


@pytest.mark.skipif(find_spec("jax") is None, reason="needs JAX")
def test_jax_which_has_no_float64():
    """In a process of its own, since one that has started JAX may not fork."""
    subprocess.run([sys.executable, "-W", "error", "-c", WITH_JAX], check=True)


def test_a_long_tensor_keeps_its_row_numbers(tensor):
    rows, y = np.tile(X, (7000, 1)), np.tile(Y, 7000)
    rows[400_000, 1] = np.nan
    ridge = StreamingRidge(on_invalid="skip")
    assert [refusal.row for refusal in ridge.update(tensor(rows), y).refused] == [400_000]
    assert_fit(ridge.solve(), batch_fit(np.delete(rows, 400_000, 0), np.delete(y, 400_000)))


def test_three_dimensions_are_told_the_reshapes(tensor):
    with pytest.raises(InputError, match=r"shape \(4, 15, 3\).*X.reshape\(-1, 3\).*X.reshape\(4, -1\)"):
        StreamingRidge().update(tensor(X.reshape(4, 15, 3)), Y)


def test_a_table_tells_the_tensor_that_it_stands_for():
    given = TENSORS["second device"](X)
    assert read_features(given).tensor is given
    assert read_features(given).slice(5, 9).tensor.device == given.device


def test_a_tensor_that_cannot_be_read_is_refused():
    rows = in_torch("float32")(X)
    torch = sys.modules["torch"]
    for tensor in (rows.to_sparse(), torch.nested.nested_tensor([rows[0], rows[1, 1:]], layout=torch.jagged)):
        with pytest.raises(InputError, match="expected a dense array"):
            StreamingRidge().update(tensor, Y)


def test_no_array_library_is_imported():
    script = "import sys, streamridge; streamridge.StreamingRidge().update([[1.0]], [1.0]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "jax", "cupy", "array_api_strict", "array_api_compat", "ml_dtypes"} & set(modules)


def fixed(cells):
    return pa.array(cells, pa.list_(pa.float32(), 2))


VECTORS = {
    "arrow": lambda a, cells: pa.table({"a": a, "v": cells}),
    "arrow fixed": lambda a, cells: pa.table({"a": [0, *a], "v": fixed([[0, 0], *cells])})[1:],
    "polars": lambda a, cells: pl.DataFrame({"a": a, "v": cells}),
    "polars fixed": lambda a, cells: pl.from_arrow(pa.table({"a": a, "v": fixed(cells)})),
    "pandas": lambda a, cells: pd.DataFrame({"a": a, "v": [cell and np.array(cell) for cell in cells]}),
    "dict": lambda a, cells: {"a": a, "v": cells if None in cells else np.array(cells)},
    "records": lambda a, cells: [{"a": value, "v": cell} for value, cell in zip(a, cells, strict=True)],
}


@pytest.mark.parametrize("form", VECTORS)
def test_a_column_of_vectors_is_that_many_features(form):
    ridge, make = StreamingRidge(on_invalid="skip"), VECTORS[form]
    ridge.update(make(X[:30, 0], X[:30, 1:].tolist()), Y[:30])
    receipt = ridge.update(make([1.0, *X[30:59, 0]], [None, *X[30:59, 1:].tolist()]), [0, *Y[30:59]])
    assert [row for row, reason in receipt.refused if "column 'v'" in reason and "vector of 2 values" in reason] == [0]
    ridge.update_one({"a": X[59, 0], "v": X[59, 1:]}, Y[59])
    coef, intercept = batch_fit(X, Y)
    assert ridge.features == ("a", "v[0]", "v[1]")
    for model in (ridge, RidgeModel.from_bytes(ridge.solve().to_bytes())):
        for rows in (make(X[:, 0], X[:, 1:].tolist()), X, pd.DataFrame(X, columns=ridge.features)):
            np.testing.assert_allclose(model.predict(rows), X @ coef + intercept)


@pytest.mark.parametrize("form", ["arrow", "polars", "pandas", "records"])
@pytest.mark.parametrize("cell", [[1.0], [1.0, 2.0, 3.0], [1.0, None]], ids=str)
def test_a_vector_that_does_not_fit_is_a_bad_row(form, cell):
    ridge, rows = StreamingRidge(on_invalid="skip"), VECTORS[form]([1.0, *X[:, 0]], [cell, *X[:, 1:].tolist()])
    for _ in range(2):
        assert [refusal.row for refusal in ridge.update(rows, [0, *Y]).refused] == [0]
    assert ridge.update(VECTORS[form]([1.0], [cell]), [0]).learned == 0
    assert_fit(ridge.solve(), batch_fit(X, Y, weights=np.full(60, 2)))


@pytest.mark.parametrize("series", [fixed, pl.Series, pd.Series])
def test_a_series_of_vectors_is_a_matrix(series):
    ridge = StreamingRidge()
    ridge.update(series(X[:, :2].tolist()), Y)
    assert_fit(ridge.solve(), batch_fit(X[:, :2], Y))


@pytest.mark.parametrize("form", VECTORS)
def test_the_name_of_a_column_of_vectors_stands_for_its_features(form):
    ridge, rows = StreamingRidge(2, penalty_factor={"v": 10, "v[1]": 3}), VECTORS[form](X[:, 0], X[:, 1:].tolist())
    ridge.update(rows, Y)
    assert_fit(ridge.solve(), batch_fit(X, Y, 2, factors=[1, 10, 3]))
    model, (coef, intercept) = ridge.solve(features=["v"]), batch_fit(X[:, 1:], Y, 2, factors=[10, 3])
    np.testing.assert_allclose(model.predict(rows), X[:, 1:] @ coef + intercept)


def test_a_column_keeps_its_name_beside_those_named_like_its_parts():
    ridge = StreamingRidge(2, penalty_factor={"v": 10})
    ridge.update(pd.DataFrame(X, columns=["v", "v[0]", "v[1]"]), Y)
    assert_fit(ridge.solve(), batch_fit(X, Y, 2, factors=[10, 1, 1]))
    assert ridge.solve(features=["v"]).features == ("v",)


@pytest.mark.parametrize("form", VECTORS)
def test_a_term_of_a_whole_vector_is_told_its_parts(form):
    ridge, rows = StreamingRidge(terms=["v", "a"], on_invalid="skip"), VECTORS[form](X[:, 0], X[:, 1:].tolist())
    with pytest.raises(InputError, match=r"'v\[0\]' to 'v\[1\]'"):
        ridge.update(rows, Y)
    ridge = StreamingRidge(terms=["a", "v[0]", "v[1]"])
    ridge.update(rows, Y)
    assert_fit(ridge.solve(), batch_fit(X, Y))
