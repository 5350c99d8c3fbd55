"""Bad terms are refused when they are made, and bad values by row and field."""

import re
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_array

from oracles import assert_fit, batch_fit
from streamridge import InputError, StreamingRidge
from streamridge.terms import Category, Cross, Cyclic, Filled, Hashed, Spline, read_term
from terms.events import design_of, make_events, make_terms

EVENTS, Y = make_events(100)
DAY = timedelta(days=1)

BAD_TERMS = [
    (lambda: Filled(3), "name of a column"),
    (lambda: Category("a", nulls="no"), "True or False"),
    *((lambda n=n: Hashed("a", n), "integer of at least 1") for n in (0, 2.5, True)),
    *(
        (lambda k=k: Spline("a", k), "each above the last")
        for k in (5, [1], [1, 1], [2, 1], [0, np.inf], "ab", [1, []])
    ),
    *((lambda p=p: Cyclic("a", p), "number or a timedelta above 0") for p in (0, -DAY, np.nan, "1d", pd.NaT)),
    (lambda: Cyclic("a", 7, harmonics=0), "harmonics=0"),
    (lambda: Cyclic("a", 7, time_zone="UTC"), "expected a timedelta"),
    (lambda: Cyclic("a", DAY, time_zone="Mars/Olympus"), "zone's name"),
    (lambda: Cross("a"), "two or more"),
    (lambda: Cross("a", 3), "3 is not a term"),
    (lambda: read_term({"kind": "spline", "name": "a"}), "is not a term"),
    (lambda: StreamingRidge(terms={"a", "b"}), "expected a list"),
    (lambda: StreamingRidge(terms=[Category]), "is not a term"),
    (lambda: StreamingRidge(terms=["a", Filled("a")]), "both give the feature 'a'"),
    (lambda: StreamingRidge(terms=["a"], categorical=["b"]), r"put Category\('b'\) in terms"),
    (lambda: StreamingRidge(terms=[Cross(Hashed("a", 10**6), Hashed("b", 10**6))]), "limit is 10,000.*Cross"),
    (lambda: StreamingRidge(terms=["a"]).configure(terms=["b"]), "terms cannot be"),
]


@pytest.mark.parametrize(("make", "message"), BAD_TERMS)
def test_a_bad_term_is_refused_at_construction(make, message):
    with pytest.raises(InputError, match=message):
        make()


BAD_VALUES = [
    ("load", None),
    ("item.price", "free"),
    ("wind", "calm"),
    ("wind", np.inf),
    ("region", ["north"]),
    ("sku", {"id": 1}),
    ("temp", None),
    ("temp", np.inf),
    ("at", None),
    ("at", "20250513"),
    ("at", 1.7e12),
    ("workingday", np.nan),
]


@pytest.mark.parametrize("buckets", [8, 300])
@pytest.mark.parametrize(("field", "value"), BAD_VALUES)
def test_a_bad_value_is_refused_by_row_and_field(field, value, buckets):
    ridge, bad = StreamingRidge(terms=make_terms(buckets)), EVENTS[0] | {field: value}
    ridge.update(EVENTS[:90], Y[:90])
    before, message = ridge.to_bytes(), f"column '{re.escape(field)}' is"
    for call in (lambda: ridge.update_one(bad, 1.0), lambda: ridge.update([EVENTS[0], bad | {"hour": 99}], [1, 2])):
        with pytest.raises(InputError, match=rf"row \d: {message}"):
            call()
    assert ridge.to_bytes() == before
    with pytest.raises(InputError, match=message):
        ridge.predict_one(bad)

    ridge.configure(on_invalid="skip")
    assert [refusal.row for refusal in ridge.update([*EVENTS[90:], bad | {"hour": 99}], [*Y[90:], 0]).refused] == [10]
    assert_fit(ridge.solve(), batch_fit(design_of(EVENTS, buckets), Y))
    assert np.isnan(ridge.predict([EVENTS[0], bad | {"hour": 99}])).tolist() == [False, True]


def test_a_product_that_is_too_large_is_refused():
    ridge = StreamingRidge(terms=[Cross("a", Filled("b"), "a")])
    ridge.update_one({"a": 1.0}, 1.0)
    for b in (1e119, None):
        with pytest.raises(InputError, match=r"row 0: Cross\('a', Filled"):
            ridge.update_one({"a": 1e100, "b": b}, 1.0)


def test_an_empty_record_may_be_valid_but_a_tombstone_is_not():
    ridge = StreamingRidge(terms=[Filled("a")], on_invalid="skip")
    assert ridge.update_one({}, 1.0).learned == ridge.update_one({"a": "N/A"}, 1.0).learned == 1
    assert [refusal.row for refusal in ridge.update([{"a": 1}, None], [1, 2]).refused] == [1]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pl.DataFrame({"item": [{"cost": 1.0}], "wind": [1.0]}), "X lacks 'item.price'"),
        (pd.DataFrame({"item": ["tea"], "wind": [1.0]}), "X lacks 'item.price'"),
        (pd.DataFrame({"item.price": [1.0]}), "X lacks 'wind'"),
        (np.ones((1, 3)), "3 columns without names"),
        (csr_array(np.ones((1, 2))), "sparse rows cannot have terms"),
    ],
)
def test_a_batch_that_lacks_a_column_is_an_error_even_when_skipping(X, message):
    with pytest.raises(InputError, match=message):
        StreamingRidge(terms=["item.price", Filled("wind")], on_invalid="skip").update(X, [1.0])


@pytest.mark.parametrize("options", [{"terms": ["a"]}, {"categorical": ["a"]}], ids=str)
def test_a_long_first_poll_of_tombstones_is_skipped(options):
    ridge = StreamingRidge(on_invalid="skip", **options)
    assert len(ridge.update([None, {}] * 1000, np.ones(2000)).refused) == 2000
    assert ridge.columns == ()
