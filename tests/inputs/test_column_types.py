"""Every library's types of column give the same fit at every length."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from oracles import assert_fit, batch_fit, make_rows
from streamridge import KeyedRidge, StreamingRidge
from streamridge.terms import Category

LENGTHS = [6, 300, 9000]
LIBRARIES = {
    "arrow": lambda table: table,
    "batch": lambda table: table.combine_chunks().to_batches()[0],
    "chunks": lambda table: pa.concat_tables([table[:2], table[2:]]),
    "polars": pl.from_arrow,
    "pandas on arrow": lambda table: pd.DataFrame(
        {name: pd.arrays.ArrowExtensionArray(table[name]) for name in table.column_names}
    ),
}
WORDS, NAMES = ["a", "b", None], ("c=a", "c=b", "c=<null>")
BINS = pd.cut([1, 15, np.nan], [0, 10, 20])
BIN_NAMES = ("c=(0, 10]", "c=(10, 20]", "c=<null>")


def repeated(codes, index_type, values):
    return pa.DictionaryArray.from_arrays(pa.array(codes, index_type, mask=codes == 2), values)


LABELS = {
    "string views": (lambda codes: pa.array([WORDS[code] for code in codes], pa.string_view()), NAMES),
    "small dictionary": (lambda codes: repeated(codes, pa.int8(), pa.array(WORDS[:2])), NAMES),
    "dictionary of views": (lambda codes: repeated(codes, pa.uint8(), pa.array(WORDS[:2], pa.string_view())), NAMES),
    "dictionary of integers": (lambda codes: repeated(codes, pa.int8(), pa.array([3, 7])), ("c=3", "c=7", "c=<null>")),
    "bins": (lambda codes: pa.Table.from_pandas(pd.DataFrame({"c": BINS[codes]}))["c"], BIN_NAMES),
    "intervals": (lambda codes: pa.array(pd.arrays.IntervalArray(BINS.tolist())[codes]), BIN_NAMES),
}


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("kind", LABELS)
def test_labels(kind, library, length):
    (X, y), codes, (make, names) = make_rows(length, 2), np.arange(length) % 3, LABELS[kind]
    frame = LIBRARIES[library](pa.table({"a": X[:, 0], "c": make(codes), "b": X[:, 1]}))
    ridge, design = StreamingRidge(terms=["a", "b", Category("c")]), np.column_stack([X, np.eye(3)[codes]])
    for _ in range(2):
        ridge.update(frame, y)
    coef, intercept = batch_fit(design, y, weights=np.full(length, 2))
    assert ridge.features[2:] == names
    np.testing.assert_allclose(ridge.predict(frame), design @ coef + intercept, atol=1e-9)
    keyed = KeyedRidge(StreamingRidge(on_invalid="skip"))
    assert keyed.update(X, y, keys=frame["c"]).learned == (codes < 2).sum()
    assert [f"c={key}" for key in sorted(keyed)] == list(names[:2])


NUMBERS = {
    **{str(kind): pa.array([3, 100, None], kind) for kind in (pa.int8(), pa.uint16(), pa.int64(), pa.float32())},
    "large": pa.array([2**63 + 2**20, 2**24 + 1, None], pa.uint64()),
    "precise": pa.array([2**24 + 1, -5, None], pa.int32()),
    "dictionary": pa.array([2.5, 7.0, None]).dictionary_encode(),
    "boolean": pa.array([True, False, None]),
    "decimal": pa.array([Decimal("0.1"), Decimal("2.5"), None]),
}


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("beside", [np.int64, np.float32])
@pytest.mark.parametrize("kind", NUMBERS)
def test_numbers(kind, beside, library, length):
    codes, other = np.arange(length) % 3, (np.arange(length) % 5 - 1).astype(beside)
    frame = LIBRARIES[library](pa.table({"a": NUMBERS[kind].take(codes), "b": other}))
    values = np.array([np.nan if value is None else float(value) for value in NUMBERS[kind].to_pylist()])[codes]
    ridge = StreamingRidge(alpha=0, fit_intercept=False, on_invalid="skip")
    ridge.update({"a": [1.0, 0.0], "b": [0.0, 1.0]}, [1.0, 1.0])
    np.testing.assert_allclose(ridge.predict(frame), values + other, rtol=1e-14)
    assert [refusal.row for refusal in ridge.update(frame, other).refused] == np.flatnonzero(codes == 2).tolist()


def test_bins_are_the_same_levels_in_pandas_and_polars():
    values, y = np.array([1.0, 15.0, 12.0, 4.0]), np.arange(4.0)
    ridge = StreamingRidge(categorical=["c"])
    ridge.update(pd.DataFrame({"c": pd.cut(values, [0, 10, 20])}), y)
    ridge.update(pl.DataFrame({"c": pl.Series(["(0, 10]", "(10, 20]"], dtype=pl.Categorical).gather([0, 1, 1, 0])}), y)
    assert_fit(ridge.solve(), batch_fit(np.eye(2)[[0, 1, 1, 0]], y, weights=np.full(4, 2)))
