"""Exports know each kind of level and key as `predict` does, seen or not."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from export.databases import in_each, in_every_database, wherever_case_counts, wherever_times_match
from export.reader import by_the_documented_reader
from streamridge import InputError, KeyedRidge, StreamingRidge
from streamridge.terms import Category, Hashed

TEN, PARIS = datetime(2020, 1, 2, 10), timezone(timedelta(hours=1))
TICK = timedelta(microseconds=1)

# The last of each is never learned.
LABELS = {
    "text": ["north", "North", "south"],
    "text like booleans": ["True", "False", "true"],
    "text like booleans and digits": ["True", "False", "1"],
    "text like a time": ["2020-01-02T10:00:00", "north", "2020-01-02 11:00"],
    "digits and a postcode": ["3", "75001", "SW1A"],
    "digits with a leading zero": ["3", "4", "03"],
    "digits with a point": ["3", "4", "3.0"],
    "text like a NaN": ["nan", "NaN", "null"],
    "integers": [3, -4, 0],
    "long integers": [2**60, 2**60 + 1, 2**60 + 2],
    "floats": [0.3, 2.0, 45.230518, -2.5e-5, 9.334215690263731e-293, 5e-324, 0.1 + 0.2],
    "decimals": [Decimal("1.50"), Decimal("20.00"), Decimal("19.99"), Decimal("1234.567891"), Decimal("0.25")],
    "booleans": [True, False, True],
    "one boolean": [True, False],
    "dates": [date(2020, 1, 2), date(1969, 12, 31), date(2020, 1, 3)],
    "times": [TEN, datetime(2020, 1, 2), TEN + 250_000 * TICK, TEN - TICK, datetime(1969, 1, 1) + TICK, TEN + TICK],
    "times with a zone": [
        moment.replace(tzinfo=PARIS) for moment in (TEN, datetime(2020, 1, 2, 1), TEN + 29 * TICK, TEN + 30 * TICK)
    ],
}
each_kind = pytest.mark.parametrize("kind", LABELS)


def events_of(labels):
    return [{"a": label, "x": float(number**2)} for number, label in enumerate(labels)]


def by_level(labels, *more_terms):
    ridge = StreamingRidge(terms=[Category("a"), *more_terms], on_invalid="skip")
    ridge.update(events_of([*labels[:-1], None]), 3.0 ** np.arange(len(labels)))
    return ridge.solve()


def by_key(keys, borrow=2):
    keyed = KeyedRidge(StreamingRidge(terms=["x"], on_invalid="skip"), borrow=borrow)
    keyed.update(events_of(keys[:-1] * 2), np.sqrt(np.arange(2 * len(keys) - 2)), keys=keys[:-1] * 2)
    return keyed.solve()


def assert_joins(database, model, events, keys):
    database.load(events)
    assert_allclose(database.predict_by_key(model, keys="a"), model.predict(events, keys=keys), atol=1e-9)


def is_refused(labels, database):
    return isinstance(labels[0], date) and not has_times(database)


def has_times(database):
    return database.dialect in ("duckdb", "sqlite")


def test_the_reader_spells_every_level():
    labels = [label for some in LABELS.values() for label in some] + [("north", 3.0, TEN.date()), float("nan"), "new"]
    model, events = by_level(labels, Hashed("a", 64)), events_of([*labels, "2020-01-02T09:00:00", "2020-01-02"])
    assert_allclose(by_the_documented_reader(model.to_json(), events)[:, 0], model.predict(events), rtol=1e-6)


SPELLINGS = [str(TEN), TEN.isoformat(), "2020-01-02T10:00", "2020-01-02T11:00:00.000+01:00", "2020-01-02 10:00Z"]
OTHER_TEXT = ["2020/01/02 10:00:00", "2020-1-2 10:00:00", "2020-01-02 10:00:00.0000001", "2020-13-02", "unseen"]


@pytest.mark.parametrize("learned", [TEN, "2020-01-02T10:00"])
@wherever_times_match
def test_a_time_is_one_level_in_any_spelling(learned, database):
    model, events = by_level([learned, "north", "new"]), events_of([*SPELLINGS, *OTHER_TEXT])
    found = by_the_documented_reader(model.to_json(), events)[:, 0]
    assert_allclose(found, [model.predict_one({"a": level}) for level in [TEN] * 5 + ["new"] * 5])
    database.assert_predicts(model, events)
    database.assert_predicts(model, events_of([TEN, TEN + TICK]))


@wherever_case_counts
@each_kind
def test_levels_in_sql(kind, database):
    model = by_level(LABELS[kind], *[Hashed("a", 64)] * (database.dialect == "duckdb"))
    if is_refused(LABELS[kind], database) or (kind == "text like a time" and not has_times(database)):
        with pytest.raises(InputError, match=f"whose levels are times, cannot be expressed in {database.dialect}"):
            model.to_sql(database.dialect)
    else:
        database.assert_predicts(model, events_of([*LABELS[kind], None]))


def test_a_float_that_sqlite_read_from_text_has_its_level():
    model = by_level(LABELS["floats"])
    with closing(sqlite3.connect(":memory:")) as database:
        (found,) = database.execute(f"SELECT {model.to_sql('sqlite')} FROM (SELECT 45.230518 AS a)").fetchone()
    assert found == pytest.approx(model.predict_one({"a": 45.230518}))


@in_each("sqlite")
def test_sqlite_takes_no_number_for_a_time(database):
    database.assert_predicts(by_level(LABELS["dates"]), {"a": [2458850.5]})  # the first one's Julian day


@pytest.mark.parametrize("borrow", [0, 2])
def test_the_reader_finds_every_key(borrow):
    keys = [key for some in LABELS.values() for key in some] + [("north", TEN.replace(tzinfo=UTC)), "new"]
    model, asked = by_key(keys, borrow), [*keys, 1, "3", ("north", TEN), "2020-01-02"]
    expected = model.predict(events_of(asked), keys=asked)
    assert_allclose(by_the_documented_reader(model.to_json(), events_of(asked), asked)[:, 0], expected)
    assert np.isfinite(expected).all() == bool(borrow)


@wherever_case_counts
@each_kind
def test_keys_in_sql(kind, database):
    keys, model = [*LABELS[kind], None], by_key(LABELS[kind])
    if is_refused(keys, database):
        with pytest.raises(InputError, match=f"which holds times, cannot be expressed in {database.dialect}"):
            model.to_sql(database.dialect, keys="a")
    else:
        assert_joins(database, model, events_of(keys), keys)
        assert np.isfinite(model.predict_one({"x": 1.0}, key=keys[-2]))


@in_every_database
def test_a_nan_is_no_key_and_a_boolean_is_a_number(database):
    model = by_key([1, 2.5, 7])
    for keys in ([1.0, 7.0, np.nan], [True, False]):
        assert_joins(database, model, events_of(keys), keys)


@wherever_case_counts
def test_keys_of_several_parts_borrow_for_each_target(database):
    rows = pd.DataFrame({"key": [*"aabbca"], "intercept": [1, 2, 1, 1, 1, None], "x": [1.0, 2, 3, 5, 8, 9]})
    keys, keyed = rows[["key", "intercept"]], KeyedRidge(StreamingRidge(terms=["x"], on_invalid="skip"), borrow=2)
    keyed.update(rows[:4], {"up": [1, 2, 4, 9], "down": [7, np.nan, 2, 1]}, keys=keys[:4])
    model = keyed.solve()
    expected = model.predict(rows, keys=keys)
    assert np.isfinite(expected[:5]).all()
    database.load(rows.convert_dtypes())
    for number, target in enumerate(model.targets):
        assert_allclose(database.predict_by_key(model, target), expected[:, number])


@wherever_case_counts
def test_a_key_that_cannot_be_solved_does_not_get_the_borrowed_fit(database):
    model, keys = by_key(["a", "b", "new"]), ["a", "b", "new"]
    for figures in model._lines[1:]:
        figures[1] = np.nan  # as `solve` leaves it
    events = events_of(keys)
    expected = model.predict(events, keys=keys)
    assert np.isnan(expected).tolist() == [False, True, False]
    assert_joins(database, model, events, keys)
    assert_allclose(by_the_documented_reader(model.to_json(), events, keys)[:, 0], expected)


@wherever_case_counts
def test_shared_slopes_lend_nothing(database):
    keys, keyed = ["a", "b", "a", "b", "new"], KeyedRidge(StreamingRidge(terms=["x"], on_invalid="skip"), borrow=2)
    events = events_of(keys)
    keyed.update(events[:4], [1, 2, 4, 9], keys=keys[:4])
    model = keyed.solve_shared()
    assert_joins(database, model, events, keys)
    assert json.loads(model.to_json())["other_keys"] == {"intercept": [None], "coef": [[None]]}


@wherever_case_counts
def test_keys_of_several_types_are_text(database):
    keys = [7, "7b", *([TEN, True, 0.5] if database.dialect == "duckdb" else []), "new"]
    model, events = by_key(keys), events_of(list(map(str, keys)))
    assert_joins(database, model, events, keys)


@pytest.mark.parametrize(
    ("keys", "arguments", "message"),
    [
        ([7, "7"], {}, "would be the same in a column of text"),
        (["a", ("a", 1)], {}, "do not fit the same columns"),
        ([("a", (1, 2))], {}, "a tuple among its parts"),
        (["a", TEN], {}, "several types, cannot be expressed in sqlite"),
        (["a"], {"dialect": "mysql"}, "holds text, cannot be expressed in mysql"),
        (["a"], {"keys": None}, "name it with keys="),
        (["a"], {"rows": ""}, "a table's name is ''"),
        (["a"], {"keys": ["a", "b"]}, "expected 1: a column for each part"),
    ],
)
def test_keys_that_sql_cannot_serve(keys, arguments, message):
    with pytest.raises(InputError, match=message):
        by_key([*keys, "new"]).to_sql(**{"dialect": "sqlite", "keys": "key"} | arguments)
