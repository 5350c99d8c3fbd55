"""One-hot encoding, with levels that arrive at any time."""

from contextlib import suppress
from enum import Enum

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.sparse import csr_array

from oracles import assert_fit, batch_fit, feed, make_rows
from streamridge import InputError, StreamingRidge

X, Y = make_rows(300, 1)
REGIONS = np.array(["south"] * 100 + ["south", "west"] * 50 + ["north", "south", "west", "east"] * 25)
FRAME = pd.DataFrame({"region": REGIONS, "temp": X[:, 0]})
EXPECTED = batch_fit(np.column_stack([X, REGIONS[:, None] == np.unique(REGIONS)]), Y)


def fitted(rows=FRAME, y=Y, size=300, **options):
    return feed(StreamingRidge(categorical=["region"], **options), rows, y, size)


@pytest.mark.parametrize("size", [1, 7, 150, 300])
def test_new_levels_widen_the_summary_exactly(size):
    model = fitted(FRAME.to_dict("records"), size=size).solve()
    assert model.features == ("temp", "region=east", "region=north", "region=south", "region=west")
    assert_fit(model, EXPECTED)


def test_levels_are_joined_in_a_merge():
    rare = np.isin(REGIONS, ["north", "east"])
    first, second = fitted(FRAME[rare], Y[rare]), fitted(FRAME[~rare], Y[~rare])
    assert_fit(first.merge(second).solve(), EXPECTED)
    assert second.features == ("temp", "region=south", "region=west")


class Region(str, Enum):  # noqa: UP042, as the text of this older kind is not its value
    NORTH = "north"


LEVELS = {
    "integers": ([10, 9, -1, None], ["-1", "9", "10"]),
    "booleans": ([True, False, True, None], ["False", "True"]),
    "strings": (["b", "", "a=é", None], ["", "a=é", "b"]),
    "long integers": ([2**60, 2**60 + 1, 2**60, None], [str(2**60), str(2**60 + 1)]),
}
FRAMES = {
    "records": lambda values: [{"region": value} for value in values],
    "dict": lambda values: {"region": values},
    "pandas": lambda values: pd.DataFrame({"region": pd.array(values)}),
    "polars": lambda values: pl.DataFrame({"region": values}),
    "arrow": lambda values: pa.table({"region": values}),
    "arrow dictionary": lambda values: pa.table({"region": pa.array(values).dictionary_encode()}),
}


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("kind", LEVELS)
def test_every_kind_of_level_and_a_null_among_them(kind, frame):
    (values, levels), ridge = LEVELS[kind], StreamingRidge(categorical=["region"], on_invalid="skip")
    assert [refusal.row for refusal in ridge.update(FRAMES[frame](values), Y[:4]).refused] == [3]
    assert ridge.features == tuple(f"region={level}" for level in levels)
    assert_fit(ridge.solve(), batch_fit([[str(value) == level for level in levels] for value in values[:3]], Y[:3]))
    assert np.isnan(ridge.predict(FRAMES[frame](values))).tolist() == [False, False, False, True]


def test_a_level_is_known_by_its_text():
    records = [{"region": value} for value in (3, "3", 3.0, np.int8(3), Region.NORTH, "north")]
    for size in (1, 6):
        assert fitted(records, Y[:6], size).features == ("region=3", "region=north")


@pytest.mark.parametrize("values", [[0, 5, 7], [-4, 10**9, 3], [0.5, 2.0, -1.0]])
def test_an_array_declares_its_categories_by_position(values):
    codes = np.resize(values, 300)
    ridge = StreamingRidge(categorical=[0])
    ridge.update(np.column_stack([codes, X]) if 0.5 in values else np.column_stack([codes, codes**0]), Y)
    levels = [float(feature.removeprefix("x0=")) for feature in ridge.features[1:]]
    assert sorted(levels) == sorted(values)
    numeric = X if 0.5 in values else X**0
    assert_fit(ridge.solve(), batch_fit(np.column_stack([numeric, codes[:, None] == levels]), Y))


def test_an_unseen_level_has_no_effect_and_is_not_learned_by_predicting():
    ridge, (coef, intercept) = fitted(), EXPECTED
    assert ridge.predict_one({"temp": 2.0, "region": "moon"}) == pytest.approx(intercept + 2 * coef[0])
    assert ridge.predict_one({"temp": 2.0, "region": "east"}) == pytest.approx(intercept + 2 * coef[0] + coef[1])
    assert len(ridge.features) == 5


@pytest.mark.parametrize("on_invalid", ["raise", "skip"])
def test_refused_and_replayed_rows_add_no_level(on_invalid):
    ridge = fitted(on_invalid=on_invalid)
    ridge.advance("log", 5)
    rows = [{"temp": temp, "region": region} for temp, region in [(1, "mars"), (1, "east"), (None, "moon")]]
    with suppress(InputError):
        ridge.update(rows, Y[:3], source="log", offsets=[4, 5, 6])
    assert ridge.features == fitted().features


@pytest.mark.parametrize("on_invalid", ["raise", "skip"])
@pytest.mark.parametrize("rows", [FRAME, FRAME.astype({"region": "category"}), FRAME.to_dict("records")])
def test_an_undeclared_text_column_names_the_option(rows, on_invalid):
    with pytest.raises(InputError, match=r"column 'region' holds text.*categorical=\['region'\]"):
        StreamingRidge(on_invalid=on_invalid).update(rows, Y)


def test_an_id_column_names_the_option_and_changes_nothing():
    ridge = fitted()
    before = ridge.to_bytes()
    with pytest.raises(InputError, match=r"limit is 10,000.*'region' has 10,004 levels.*categorical="):
        ridge.update({"temp": np.ones(10_000), "region": np.arange(10_000)}, np.ones(10_000))
    assert ridge.to_bytes() == before


def test_a_declared_column_must_exist_and_cannot_be_sparse():
    with pytest.raises(InputError, match="categorical names 'region', which X lacks"):
        fitted(FRAME[["temp"]])
    with pytest.raises(InputError, match="sparse rows cannot have categorical columns"):
        StreamingRidge(categorical=[0]).update(csr_array(X), Y)


def test_a_columns_penalty_factor_covers_its_levels():
    model = fitted(size=50, penalty_factor={"region": 9, "region=west": 2}).solve()
    design = np.column_stack([X, REGIONS[:, None] == np.unique(REGIONS)])
    assert_fit(model, batch_fit(design, Y, factors=[1, 9, 9, 9, 2]))


def test_true_and_one_are_two_levels_even_in_one_batch():
    ridge = StreamingRidge(categorical=["a"])
    ridge.update([{"a": 1}, {"a": True}, {"a": 1}], [0, 10, 0])
    assert ridge.features == ("a=1", "a=True")
    assert ridge.predict([{"a": 1}, {"a": True}]).tolist() == [ridge.predict_one({"a": a}) for a in (1, True)]


LONG_COLUMNS = {
    "pandas": lambda values: pd.DataFrame({"c": values}),
    "pandas categories": lambda values: pd.DataFrame({"c": pd.Categorical(values, ["unused", "c", "b", "a"])}),
    "polars": lambda values: pl.DataFrame({"c": values}),
    "polars categories": lambda values: pl.DataFrame({"c": values}, {"c": pl.Categorical}),
    "polars enum": lambda values: pl.DataFrame({"c": values}, {"c": pl.Enum(["unused", "c", "b", "a"])}),
    "arrow": lambda values: pa.table({"c": pa.chunked_array([values[:2], values[2:]])}),
    "arrow dictionaries": lambda values: pa.table(
        {"c": pa.chunked_array([pa.array(part).dictionary_encode() for part in (values[:2], values[2:])])}
    ),
}


@pytest.mark.parametrize("form", LONG_COLUMNS)
def test_a_long_text_column_gives_the_one_hot_fit(form):
    codes = np.arange(12_000) ** 2 % 11 % 3
    y, values = make_rows(12_000, 1)[1] + codes, np.array(["c", "a", "b"])[codes].tolist()
    ridge = StreamingRidge(categorical=["c"], on_invalid="skip")
    assert [refusal.row for refusal in ridge.update(LONG_COLUMNS[form]([*values, None]), [*y, 0]).refused] == [12_000]
    assert_fit(ridge.solve(), batch_fit(np.eye(3)[codes][:, [1, 2, 0]], y))
