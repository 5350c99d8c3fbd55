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

from export.databases import in_each, in_every_database, wherever_case_counts, wherever_times_match
from export.reader import by_the_documented_reader
from oracles import make_rows
from streamridge import InputError, KeyedRidge, RidgeModel, StreamingRidge, Window
from streamridge.terms import Category, Cross, Cyclic, Filled, Hashed, Spline
from terms.events import make_events, make_terms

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


@pytest.mark.parametrize("keys", [{}, {"keys": "a"}], ids=["stream", "keyed"])
def test_json_tells_the_models_age(keys):
    ridge = StreamingRidge(terms=["load"], memory=Window(timedelta(seconds=60), timedelta(seconds=10)))
    learner = KeyedRidge(ridge) if keys else ridge
    learner.update(EVENTS, Y, time=1_700_000_000 + np.arange(200), **keys)
    model = learner.solve()
    learner.update(EVENTS, Y, time=1_700_000_300, **keys)
    for exported in (json.loads(model.to_json()), json.loads(model.from_bytes(model.to_bytes()).to_json())):
        assert (exported["clock"], exported["rows_learned"]) == ("2023-11-14T22:16:39+00:00", 200)
    assert json.loads(solved(["load"]).to_json())["clock"] is None


def test_the_json_reader_takes_text_for_a_gap():
    model, events = solved([Filled("wind")]), [{"wind": ""}, {"wind": "n/a"}, {"wind": 2}]
    np.testing.assert_allclose(np.ravel(by_the_documented_reader(model.to_json(), events)), model.predict(events))


@in_each("duckdb")
@pytest.mark.parametrize("form", ["flat", "struct"])
def test_every_term_in_duckdb(form, database):
    model = solved([*make_terms(8, "Europe/Paris"), *CROSSES, Cross(Hashed("sku", 3), Category("hour"))])
    if form == "flat":
        database.assert_predicts(model, FLAT)
    else:
        database.assert_predicts(model, pa.Table.from_pylist(EVENTS + UNSEEN), columns={"item.price": "item.price"})


@in_each("sqlite")
def test_every_term_that_sqlite_has(database):
    database.assert_predicts(solved([term for term in make_terms() if not isinstance(term, Hashed)] + CROSSES), FLAT)


@wherever_case_counts
def test_levels_and_their_crosses(database):
    terms = [term for term in make_terms() if not isinstance(term, Hashed | Cyclic)]
    database.assert_predicts(solved([*terms, *CROSSES]), FLAT)


@in_every_database
def test_every_term_of_numbers(database):
    terms = ["workingday", Spline("temp", [0, 4, 20, 30]), Cross(Filled("wind"), Cyclic("load", 2.5, 2), "hour")]
    database.assert_predicts(solved(terms), FLAT.drop(columns="at"))


TIMES = {
    "seconds": lambda times: (times - pd.Timestamp(0)).dt.total_seconds(),
    "text": lambda times: times.map(datetime.isoformat),
    "text with an offset": lambda times: times.dt.tz_localize(UTC).dt.tz_convert("US/Eastern").map(datetime.isoformat),
    "with a zone": lambda times: times.dt.tz_localize(UTC).dt.tz_convert("US/Eastern"),
}


@wherever_times_match
@pytest.mark.parametrize("form", TIMES)
def test_every_form_of_time(form, database):
    database.assert_predicts(solved([DAILY]), pd.DataFrame({"at": TIMES[form](FLAT["at"])}))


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


@wherever_times_match
@pytest.mark.parametrize("kind", LABELS)
def test_every_kind_of_label(kind, database):
    events = pd.DataFrame({"a": LABELS[kind]})
    terms = [Category("a"), *([Hashed("a", 50)] if database.dialect == "duckdb" else [])]
    database.assert_predicts(solved(terms, events, [1, 5, 20]), events)


@in_each("duckdb")
@pytest.mark.parametrize("term", [Category("a"), Hashed("a", 50)], ids=repr)
def test_decimals_are_labels_like_floats(term, database):
    events = [{"a": Decimal(text)} for text in ("1.500000", "20.000000", "0.000010", "-19.990000")]
    model = solved([term], events, Y[:4])
    np.testing.assert_allclose(model.predict(events), model.predict({"a": [1.5, 20, 1e-5, -19.99]}))
    assert len(set(model.predict(events))) == 4
    table = pa.Table.from_pylist([*events, {"a": None}])
    for frame in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        np.testing.assert_allclose(model.predict(frame), model.predict([*events, {"a": None}]))
    database.assert_predicts(model, table)


@wherever_case_counts
def test_names_and_levels_stay_text(database):
    odd = ["O'Brien", 'say "hi"', "back`tick\\", "a; -- b", "two\nlines", ":x ? $1 %s", "Ünï 🙂", "cost${usd}", "{x}"]
    events = pd.DataFrame({name: np.roll(odd, i) for i, name in enumerate(odd)} | {"select": range(9)})
    database.assert_predicts(solved((), events, Y[:9], categorical=odd), events)


@wherever_case_counts
@pytest.mark.parametrize("column", ["load", "temp", "at", "hour"])
def test_a_missing_value_gives_null(column, database):
    terms = [Cross(Category("region"), "load"), Spline("temp", [0, 9]), Category("hour", nulls=False)]
    terms += [DAILY] if database.dialect in ("duckdb", "sqlite") else []
    events = FLAT.assign(**{column: FLAT[column].where(FLAT.index % 2 == 0)})
    database.assert_predicts(solved(terms, on_invalid="skip"), events)


@in_each("sqlite")
def test_sqlite_does_not_take_a_column_that_it_lacks_for_text(database):
    with pytest.raises(sqlite3.OperationalError, match="no such column: region"):
        database.assert_predicts(solved([Category("region")]), FLAT[["load"]])


@in_each("duckdb", "sqlite")
def test_more_columns_than_an_expression_may_be_deep(database):
    X, y = make_rows(20, 1100)
    database.assert_predicts(solved((), X, y), pd.DataFrame(X).add_prefix("x"))


@in_each("sqlite")
def test_one_of_several_targets(database):
    model = solved(["load"], y={"up": Y, "down": -Y})
    database.load(FLAT)
    np.testing.assert_allclose(database.predict(model, target="down"), model.predict(FLAT)[:, 1])
    with pytest.raises(InputError, match="target is None; expected one of 'up', 'down'"):
        model.to_sql("sqlite")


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


@wherever_case_counts
def test_a_keyed_model_is_a_table_to_join(database):
    model = keyed_model()
    database.load(FLAT)
    table = "`my fits`" if database.dialect == "spark" else '"my fits"'
    found = database.predict_by_key(model, table_name="my fits", table=table)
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


@wherever_case_counts
def test_a_target_that_has_no_fit_exports_nulls(database):
    hours = FLAT["hour"][:200]
    model = keyed_model({"up": Y, "down": np.where(hours == 6, np.nan, -Y)}, hours)
    assert sorted(pd.DataFrame(model.to_table(target="down")).dropna()["key"]) == [0, 12]
    exported = json.loads(model.to_json())
    assert exported["intercept"][exported["keys"].index(6)] == json.loads(model[6].to_json())["intercept"]
    assert [value is None for value in json.loads(model[6].to_json())["intercept"]] == [False, True]
    database.load(FLAT)
    assert np.isnan(database.predict(model[6], target="down")).all()
    found = database.predict_by_key(model, "down", keys="hour")
    np.testing.assert_allclose(found, model.predict(FLAT, keys=FLAT["hour"])[:, 1], atol=1e-9)


@wherever_times_match
def test_times_in_milliseconds(database):
    events = pd.DataFrame({"at": FLAT["at"].to_numpy("M8[ms]").astype(np.int64)})
    model = solved([DAILY], events[:200], time_unit="ms")
    np.testing.assert_allclose(model.coef, solved([DAILY]).coef)
    assert model.predict_one({"at": int(events["at"][0])}) == pytest.approx(model.predict(EVENTS)[0])
    database.assert_predicts(model, events)
