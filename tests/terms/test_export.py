"""Exports predict what the model does: JSON by the reader in docs/export.md, and SQL in real databases."""

import json
import re
import sqlite3
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlglot

from oracles import make_rows
from streamridge import InputError, KeyedRidge, RidgeModel, StreamingRidge
from streamridge.terms import Category, Cross, Cyclic, Filled, Hashed, Spline
from terms.events import make_events, make_terms
from terms.exports import RUN, by_the_documented_reader, each_database, in_duckdb, in_sqlite

EVENTS, Y = make_events(200)
UNSEEN = [event | {"region": "moon", "hour": 7, "sku": None} for event in EVENTS[:5]]
CROSSES = [
    Cross(Category("region"), Spline("temp", [0, 30]), Filled("wind")),
    Cross(Cyclic("load", 2.5), Category("hour")),
]
FLAT = pd.json_normalize(EVENTS + UNSEEN)
DAILY = Cyclic("at", timedelta(days=1), 2)


def solved(terms, X=EVENTS, y=Y, **options):
    ridge = StreamingRidge(terms=terms, **options)
    ridge.update(X, y)
    return ridge.solve()


def test_json_predicts_with_the_standard_library_alone():
    model = solved([*make_terms(8, "Europe/Paris"), *CROSSES], y={"up": Y, "down": -(Y**2)})
    events = EVENTS + UNSEEN
    np.testing.assert_allclose(by_the_documented_reader(model.to_json(), events), model.predict(events), atol=1e-9)
    as_json = json.loads(json.dumps(events, default=datetime.isoformat))
    np.testing.assert_allclose(by_the_documented_reader(model.to_json(), as_json), model.predict(events), atol=1e-9)
    assert json.loads(model.to_json())["targets"] == ["up", "down"]


def test_json_of_a_model_without_terms():
    events = [{"hour": float(event["hour"]), "load": event["load"]} for event in EVENTS]
    model = solved((), events, categorical=["hour"])
    np.testing.assert_allclose(np.ravel(by_the_documented_reader(model.to_json(), events)), model.predict(events))


def test_the_json_reader_takes_text_for_a_gap():
    model, events = solved([Filled("wind")]), [{"wind": ""}, {"wind": "n/a"}, {"wind": 2}]
    np.testing.assert_allclose(np.ravel(by_the_documented_reader(model.to_json(), events)), model.predict(events))


def assert_sql(model, dialect, events, **arguments):
    found = RUN[dialect](f"SELECT {model.to_sql(dialect, **arguments)} FROM events", events)
    np.testing.assert_allclose(found, model.predict(events), atol=1e-9)


@pytest.mark.parametrize("form", ["flat", "struct"])
def test_every_term_in_duckdb(form):
    model = solved([*make_terms(8, "Europe/Paris"), *CROSSES, Cross(Hashed("sku", 3), Category("hour"))])
    if form == "flat":
        assert_sql(model, "duckdb", FLAT)
    else:
        assert_sql(model, "duckdb", pa.Table.from_pylist(EVENTS + UNSEEN), columns={"item.price": "item.price"})


def test_every_term_that_sqlite_has():
    assert_sql(solved([term for term in make_terms() if not isinstance(term, Hashed)] + CROSSES), "sqlite", FLAT)


TIMES = {
    "seconds": lambda times: (times - pd.Timestamp(0)).dt.total_seconds(),
    "text": lambda times: times.map(datetime.isoformat),
    "text with an offset": lambda times: times.dt.tz_localize(UTC).dt.tz_convert("US/Eastern").map(datetime.isoformat),
    "with a zone": lambda times: times.dt.tz_localize(UTC).dt.tz_convert("US/Eastern"),
}


@each_database
@pytest.mark.parametrize("form", TIMES)
def test_every_form_of_time(form, dialect):
    assert_sql(solved([DAILY]), dialect, pd.DataFrame({"at": TIMES[form](FLAT["at"])}))


LABELS = {
    "integers that nulls made floats": [3, -4, None],
    "floats": [0.5, 2.0, -0.0],
    "floats with exponents": [1e-7, 1e15, -2.5e-5],
    "floats with every digit": [0.3, 0.1 + 0.2, 1 / 3],
    "times with a zone": pd.to_datetime(["2025-05-13 02:00", "2025-05-13 09:30", None]).tz_localize("Europe/Paris"),
    "text that quotes do not protect": ["a\0b", "a", "${x}"],
    "booleans": [True, False, True],
    "dates": [date(2025, 5, 13), date(2025, 5, 14), None],
    "times": [datetime(2025, 5, 13), datetime(2025, 5, 13, 9, 30), datetime(2025, 5, 13, 0, 0, 0, 250_000)],
    "text that looks like others": ["1", "1.0", "True"],
    "only nulls": [None, None, None],
}


@each_database
@pytest.mark.parametrize("kind", LABELS)
def test_every_kind_of_label(kind, dialect):
    events = pd.DataFrame({"a": LABELS[kind]})
    terms = [Category("a"), *([Hashed("a", 50)] if dialect == "duckdb" else [])]
    assert_sql(solved(terms, events, [1, 5, 20]), dialect, events)


@pytest.mark.parametrize("term", [Category("a"), Hashed("a", 50)], ids=repr)
def test_decimals_are_labels_like_floats(term):
    events = [{"a": Decimal(text)} for text in ("1.500000", "20.000000", "0.000010", "-19.990000")]
    model = solved([term], events, Y[:4])
    np.testing.assert_allclose(model.predict(events), model.predict({"a": [1.5, 20, 1e-5, -19.99]}))
    assert len(set(model.predict(events))) == 4
    table = pa.Table.from_pylist([*events, {"a": None}])
    for frame in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        np.testing.assert_allclose(model.predict(frame), model.predict([*events, {"a": None}]))
    assert_sql(model, "duckdb", table)


def test_spark_is_given_no_variable_to_fill_in_and_takes_nan_for_missing():
    events = pa.table({"a": ["${env:HOME}", "$", "{"], "wind": [1.0, np.nan, None]})
    model = solved([Category("a"), Filled("wind")], events, Y[:3])
    assert "${" not in model.to_sql("spark")
    (translated,) = sqlglot.transpile(model.to_sql("spark"), read="spark", write="duckdb")
    np.testing.assert_allclose(in_duckdb(f"SELECT {translated} FROM events", events), model.predict(events))


@each_database
def test_names_and_levels_stay_text(dialect):
    odd = ["O'Brien", 'say "hi"', "back`tick\\", "a; -- b", "two\nlines", ":x ? $1 %s", "Ünï 🙂"]
    events = pd.DataFrame({name: np.roll(odd, i) for i, name in enumerate(odd)} | {"select": range(7)})
    assert_sql(solved((), events, Y[:7], categorical=odd), dialect, events)


@each_database
@pytest.mark.parametrize("column", ["load", "temp", "at", "hour"])
def test_a_missing_value_gives_null(column, dialect):
    terms = [Cross(Category("region"), "load"), Spline("temp", [0, 9]), DAILY, Category("hour", nulls=False)]
    events = FLAT.assign(**{column: FLAT[column].where(FLAT.index % 2 == 0)})
    assert_sql(solved(terms, on_invalid="skip"), dialect, events)


def test_nan_in_duckdb_and_an_empty_cell_in_sqlite_are_missing():
    model = solved([Filled("wind")])
    assert_sql(model, "duckdb", pa.table({"wind": [1.0, np.nan]}))
    assert_sql(model, "sqlite", pd.DataFrame({"wind": ["", "n/a"]}))


def test_sqlite_does_not_take_a_column_that_it_lacks_for_text():
    with pytest.raises(sqlite3.OperationalError, match="no such column: region"):
        assert_sql(solved([Category("region")]), "sqlite", FLAT[["load"]])


@each_database
def test_more_columns_than_an_expression_may_be_deep(dialect):
    X, y = make_rows(20, 1100)
    assert_sql(solved((), X, y), dialect, pd.DataFrame(X).add_prefix("x"))


def test_one_of_several_targets():
    model = solved(["load"], y={"up": Y, "down": -Y})
    found = in_sqlite(f"SELECT {model.to_sql('sqlite', target='down')} FROM events", FLAT)
    np.testing.assert_allclose(found, model.predict(FLAT)[:, 1])
    with pytest.raises(InputError, match="target is None; expected one of 'up', 'down'"):
        model.to_sql("sqlite")


@pytest.mark.parametrize("dialect", ["postgres", "bigquery", "snowflake", "spark"])
def test_other_dialects_mean_the_same(dialect):
    model = solved(["load", *CROSSES])
    (translated,) = sqlglot.transpile(model.to_sql(dialect), read=dialect, write="duckdb")
    np.testing.assert_allclose(in_duckdb(f"SELECT {translated} FROM events", FLAT), model.predict(FLAT), atol=1e-9)


@pytest.mark.parametrize(
    ("term", "dialect"),
    [
        (Hashed("sku", 8), "sqlite"),
        (Cyclic("at", timedelta(days=1), time_zone="Europe/Paris"), "sqlite"),
        (DAILY, "postgres"),
        (Category("region"), "mysql"),
    ],
)
def test_a_term_that_a_dialect_lacks_is_named(term, dialect):
    with pytest.raises(InputError, match=rf"{re.escape(repr(term))} cannot be expressed in {dialect}"):
        solved([term]).to_sql(dialect)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dialect": "duck"}, "dialect is 'duck'"),
        ({"dialect": "duckdb", "columns": {"lod": "x"}}, "columns names 'lod'"),
        ({"dialect": "duckdb", "columns": {"load": "(x"}}, "cannot read"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        solved(["load"]).to_sql(**arguments)


KEYED_TERMS = ["load", Category("region"), Cross(Spline("temp", [0, 30]), Filled("wind"))]
KEYS = FLAT[["hour", "workingday"]]


def keyed_model(y=Y, keys=KEYS[:200], **options):
    keyed = KeyedRidge(StreamingRidge(terms=KEYED_TERMS, on_invalid="skip", **options))
    keyed.update(EVENTS, y, keys=keys)
    return keyed.solve()


@each_database
def test_a_keyed_model_is_a_table_to_join(dialect):
    model = keyed_model()
    query = f"""SELECT prediction FROM ({model.to_sql(dialect, table='"my fits"')}) ORDER BY number"""
    found = RUN[dialect](query, FLAT.assign(number=FLAT.index), **{"my fits": pd.DataFrame(model.to_table())})
    np.testing.assert_allclose(found, model.predict(FLAT, keys=KEYS), atol=1e-9)
    assert np.isnan(found[200:]).all() and not np.isnan(found[:200]).any()


def test_a_fitted_model_tells_its_terms():
    declared, keyed = StreamingRidge(terms=KEYED_TERMS).options.terms, keyed_model()
    assert solved(KEYED_TERMS).terms == keyed.terms == keyed[keyed.keys[0]].terms == declared
    assert solved((), FLAT[["load", "hour"]][:200], categorical=["hour"]).terms == ()

    ridge = StreamingRidge(terms=[DAILY])
    ridge.update(EVENTS, Y)
    ridge.add_columns([Filled("rain")])
    assert RidgeModel.from_bytes(ridge.solve().to_bytes()).terms == (DAILY, Filled("rain"))


def test_a_target_that_has_no_fit_exports_nulls():
    hours = FLAT["hour"][:200]
    model = keyed_model({"up": Y, "down": np.where(hours == 6, np.nan, -Y)}, hours)
    assert sorted(pd.DataFrame(model.to_table(target="down")).dropna()["key"]) == [0, 12]
    exported = json.loads(model.to_json())
    assert exported["intercept"][exported["keys"].index(6)] == json.loads(model[6].to_json())["intercept"]
    assert [value is None for value in json.loads(model[6].to_json())["intercept"]] == [False, True]
    assert np.isnan(in_sqlite(f"SELECT {model[6].to_sql('sqlite', target='down')} FROM events", FLAT)).all()


@each_database
def test_times_in_milliseconds(dialect):
    events = pd.DataFrame({"at": FLAT["at"].to_numpy("M8[ms]").astype(np.int64)})
    model = solved([DAILY], events[:200], time_unit="ms")
    np.testing.assert_allclose(model.coef, solved([DAILY]).coef)
    assert model.predict_one({"at": int(events["at"][0])}) == pytest.approx(model.predict(EVENTS)[0])
    assert_sql(model, dialect, events)
