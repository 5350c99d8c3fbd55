"""pandas, Polars and Arrow, and matching columns by name."""

import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from oracles import assert_fit, batch_fit, make_rows
from streamridge import InputError, MergeError, StreamingRidge
from streamridge.inputs.forms import read_features

X, Y = make_rows(40, 2)
COLUMNS = {"temp": X[:, 0], "load": X[:, 1]}
FRAMES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table, "batch": pa.record_batch, "dict": dict}


@pytest.fixture(params=FRAMES)
def frame(request):
    return FRAMES[request.param]


def fitted(rows, y=Y, **options):
    ridge = StreamingRidge(**options)
    ridge.update(rows, y)
    return ridge


def test_columns_are_matched_by_name_in_update_merge_and_predict(frame):
    first = frame({name: column[:25] for name, column in COLUMNS.items()})
    second = frame({"load": X[25:, 1], "note": ["extra"] * 15, "temp": X[25:, 0]})
    updated = fitted(first, Y[:25])
    updated.update(second, Y[25:])
    merged = fitted(first, Y[:25]).merge(fitted(frame({"load": X[25:, 1], "temp": X[25:, 0]}), Y[25:]))
    coef, intercept = batch_fit(X, Y)
    for ridge in (updated, merged):
        assert ridge.solve().features == ("temp", "load")
        assert_fit(ridge.solve(), (coef, intercept))
        np.testing.assert_allclose(ridge.predict(second), X[25:] @ coef + intercept)


def test_targets_are_matched_by_name(frame):
    ridge = fitted(X, frame({"up": Y, "down": -Y}))
    ridge.update(X, frame({"down": -Y, "up": Y}))
    ridge.merge(fitted(X, frame({"down": -Y, "up": Y})))
    assert ridge.solve().targets == ("up", "down")
    assert_fit(ridge.solve(), batch_fit(X, np.column_stack([Y, -Y]), weights=np.full(40, 3)))


@pytest.mark.parametrize("series", [pd.Series, pl.Series, pa.array, lambda y: pa.chunked_array([y[:7], y[7:]])])
def test_targets_and_weights_may_be_series(series):
    ridge = StreamingRidge()
    ridge.update(X, series(Y), weights=series(Y**2))
    assert_fit(ridge.solve(), batch_fit(X, Y, weights=Y**2))


def test_a_missing_column_is_named(frame):
    ridge, other = fitted(frame(COLUMNS), on_invalid="skip"), frame({"temp": X[:, 0], "wind": X[:, 1]})
    for call in (lambda: ridge.update(other, Y), lambda: ridge.predict(other)):
        with pytest.raises(InputError, match="X lacks 'load'"):
            call()
    with pytest.raises(MergeError, match="only one has 'load', 'wind'"):
        ridge.merge(fitted(other))
    assert ridge.n_rows == 40


def test_arrays_and_frames_meet_by_position_until_there_are_names():
    ridge = fitted(X)
    assert ridge.features == ("x0", "x1")
    ridge.update(pd.DataFrame(COLUMNS), Y)
    ridge.update(pd.DataFrame(COLUMNS)[["load", "temp"]], Y)
    ridge.update(X, Y)
    assert ridge.features == ("temp", "load")
    assert_fit(ridge.solve(), batch_fit(X, Y, weights=np.full(40, 4)))


def test_made_up_names_are_matched_too():
    ridge = fitted(X)
    ridge.update(pd.DataFrame({"x1": X[:, 1], "x0": X[:, 0]}), Y)
    assert ridge.features == ("x0", "x1")
    assert_fit(ridge.solve(), batch_fit(X, Y, weights=np.full(40, 2)))


NUMBERS, FLAGS = [3, 1, None, 4, 9], [True, False, None, True, False]
NULLABLE = {
    "pandas integers": pd.DataFrame({"a": pd.array(NUMBERS, "Int64")}),
    "pandas floats": pd.DataFrame({"a": pd.array(NUMBERS, "Float32")}),
    "pandas on arrow": pd.DataFrame({"a": pd.array(NUMBERS, "int16[pyarrow]")}),
    "pandas booleans": pd.DataFrame({"a": pd.array(FLAGS, "boolean")}),
    "polars integers": pl.DataFrame({"a": NUMBERS}),
    "polars wide integers": pl.DataFrame({"a": NUMBERS}, {"a": pl.Int128}),
    "polars booleans": pl.DataFrame({"a": FLAGS}),
    "arrow chunks": pa.table({"a": pa.chunked_array([NUMBERS[:2], NUMBERS[2:]])}),
    "arrow slice": pa.table({"a": [None, *NUMBERS]}).slice(1),
    "arrow booleans": pa.table({"a": FLAGS}),
    "arrow decimals": pa.table({"a": [number and Decimal(number) for number in NUMBERS]}),
    "arrow dictionary": pa.table({"a": pa.array(NUMBERS).dictionary_encode()}),
}


@pytest.mark.parametrize("kind", NULLABLE)
def test_a_null_is_missing_in_every_kind_of_column(kind):
    ridge, values = StreamingRidge(on_invalid="skip"), FLAGS if "booleans" in kind else NUMBERS
    (refusal,) = ridge.update(NULLABLE[kind], Y[:5]).refused
    assert refusal.row == 2 and "column 'a'" in refusal.reason
    assert_fit(ridge.solve(), batch_fit(np.delete(values, 2)[:, None], np.delete(Y[:5], 2)))
    assert np.isnan(ridge.predict(NULLABLE[kind])).tolist() == [False, False, True, False, False]


@pytest.mark.parametrize("library", ["arrow", "polars"])
def test_a_long_chunked_frame_keeps_its_row_numbers(library):
    rows, y = make_rows(200_000, 2)
    rows[150_000, 1] = np.nan
    chunks = [{"a": part[:, 0], "b": part[:, 1]} for part in np.split(rows, [70_000, 70_010, 140_000])]
    table = pa.concat_tables(map(pa.table, chunks))
    table = table if library == "arrow" else pl.from_arrow(table, rechunk=False)
    ridge = StreamingRidge()
    with pytest.raises(InputError, match="row 150000: column 'b'"):
        ridge.update(table, y)
    assert ridge.n_rows == 0
    assert ridge.configure(on_invalid="skip").update(table, y).refused[0].row == 150_000
    coef, intercept = batch_fit(np.delete(rows, 150_000, 0), np.delete(y, 150_000))
    np.testing.assert_allclose(ridge.predict(table), rows @ coef + intercept, atol=1e-9)


def test_long_columns_are_read_in_their_own_buffers(frame):
    given = frame({name: np.tile(column, 5000) for name, column in COLUMNS.items()})
    for name, block in zip(COLUMNS, read_features(given).numbers(list(COLUMNS)), strict=True):
        assert np.shares_memory(block, np.asarray(given[name]))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (pd.DataFrame(X, columns=["a", "a"]), "expected unique names"),
        (pd.DataFrame(X, columns=[1, "1"]), "expected unique names"),
        (pa.record_batch(list(X.T), names=["a", "a"]), "expected unique names"),
        (pl.LazyFrame(COLUMNS), "lazy frame"),
        (pl.DataFrame({"a": X.reshape(40, 1, 2)}), r"row 0: column 'a' is \["),
        (pd.DataFrame({"when": pd.date_range("2024", periods=40)}), "column 'when' has dtype datetime64.*time="),
        ({"a": X[:, 0], "b": X[:3, 1]}, "expected columns of one length"),
    ],
)
def test_a_frame_that_cannot_be_read_is_refused(rows, message):
    with pytest.raises(InputError, match=message):
        fitted(rows)


def test_importing_streamridge_imports_no_frame_library():
    script = "import sys, streamridge; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "streamridge" in modules
    assert not {"narwhals", "pandas", "polars", "pyarrow", "river", "scipy.sparse", "sklearn"} & set(modules)
