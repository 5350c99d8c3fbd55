"""Each database's own types and habits, where they could part its predictions from the model's."""

import re

import numpy as np
import pyarrow as pa
import pytest
import sqlglot
from numpy.testing import assert_allclose
from sqlglot import exp

from export.databases import in_each, in_every_database, wherever_case_counts
from oracles import make_rows
from streamridge import InputError, KeyedRidge, StreamingRidge
from streamridge.terms import Category, Cross, Cyclic, Filled, Hashed, Spline

IGNORING_CASE = {
    "duckdb": "TEXT COLLATE NOCASE",
    "sqlite": "TEXT COLLATE NOCASE",
    "postgres": "TEXT COLLATE ignoring_case",
    "spark": "STRING COLLATE UTF8_LCASE",
}


def solved(terms, X):
    ridge = StreamingRidge(terms=terms, on_invalid="skip")
    ridge.update(X, 3.0 ** np.arange(len(next(iter(X.values())))))
    return ridge.solve()


def solved_by_key(keys, borrow=0):
    keyed = KeyedRidge(StreamingRidge(on_invalid="skip"), borrow)
    keyed.update({"x": np.arange(2.0 * len(keys))}, np.sqrt(np.arange(2 * len(keys))), keys=keys * 2)
    return keyed.solve()


def assert_levels_and_keys_match(database, labels, *more_terms):
    """The rows' column `a` holds these labels. The last is never learned."""
    model, keyed = solved([Category("a"), *more_terms], {"a": labels[:-1]}), solved_by_key(labels[:-1])
    assert_allclose(database.predict(model), model.predict({"a": labels}))
    expected = keyed.predict({"x": np.ones(len(labels))}, keys=labels)
    assert_allclose(database.predict_by_key(keyed, keys="a"), expected)


@in_each(*IGNORING_CASE)
def test_a_column_that_ignores_case(database):
    if database.dialect == "postgres":
        definition = "provider = icu, locale = 'und-u-ks-level2', deterministic = false"
        database.rows(f"CREATE COLLATION IF NOT EXISTS ignoring_case ({definition})")
    labels = ["north", "North", "NORTH"]
    database.load({"a": labels, "x": np.ones(3)}, a=IGNORING_CASE[database.dialect])
    assert len(database.rows("SELECT DISTINCT a FROM events")) == 1
    assert_levels_and_keys_match(database, labels, *[Hashed("a", 50)] * (database.dialect == "duckdb"))


@in_each("postgres")
@pytest.mark.parametrize(
    ("column_type", "given", "other_clients"),
    [
        ("CHAR(4)", ["ab", "abcd", "a", "b"], list),
        ("REAL", [0.1, 2.0, 19.99, 1e15, 0.7], lambda given: np.array(given, np.float32).tolist()),
    ],
)
def test_types_that_clients_read_in_two_ways(column_type, given, other_clients, database):
    database.load({"a": given, "x": np.ones(len(given))}, a=column_type)
    as_read = [label for (label,) in database.rows("SELECT a FROM events ORDER BY place")]
    assert as_read != other_clients(given)
    assert_levels_and_keys_match(database, as_read)
    assert_levels_and_keys_match(database, other_clients(given))


@in_each("duckdb", "spark", "clickhouse")
def test_levels_in_float32(database):
    labels = np.array([0.1, 2.0, 19.99, 0.7], np.float32)
    database.load({"a": labels, "x": np.ones(4)})
    assert_levels_and_keys_match(database, labels.tolist())


@in_every_database
def test_a_boolean_is_a_number(database):
    events = {"on": [True, False, None], "x": [1.0, 2.0, 4.0]}
    database.assert_predicts(solved([Cross("on", "x"), Filled("on"), Spline("on", [0, 2])], events), events)


@in_every_database
@pytest.mark.parametrize("gaps", [["", "n/a", " NA ", "\\N", "-", None], [1.5, np.nan, -np.nan, None]], ids=str)
def test_a_gap_is_filled(gaps, database):
    database.assert_predicts(solved([Filled("wind")], {"wind": [1.0, None, 5.0]}), pa.table({"wind": gaps}))


@in_each("duckdb", "sqlite", "mysql", "spark", "clickhouse")
@pytest.mark.parametrize("term", ["wind", Filled("wind")], ids=repr)
def test_other_text_is_no_number(term, database):
    database.assert_predicts(solved([term], {"wind": [1.0, None, 5.0]}), {"wind": ["calm", "3 knots"]})


@in_each("postgres")
def test_postgres_refuses_other_text_as_predict_does(database):
    database.load({"wind": ["calm"]})
    with pytest.raises(Exception, match="invalid input syntax for type double precision"):
        database.predict(solved([Filled("wind")], {"wind": [1.0, None, 5.0]}))


@wherever_case_counts
@pytest.mark.parametrize(
    "term", ["a", Spline("a", [0, 3]), Cyclic("a", 7), Category("a"), Category("a", nulls=False)], ids=repr
)
def test_a_nan_is_a_null(term, database):
    events = pa.table({"a": [1.0, 2.5, np.nan, -np.nan, None]})
    database.assert_predicts(solved([term], {"a": [1.0, 2.5, None]}), events)


@in_every_database
@pytest.mark.parametrize("borrow", [0, 2])
def test_an_unknown_key_is_not_the_key_0(borrow, database):
    model, events = solved_by_key([0, 1], borrow), {"key": [0, 1, 7, None], "x": [1.0, 2.0, 3.0, 4.0]}
    expected = model.predict(events, keys=events["key"])
    assert np.isnan(expected).tolist() == [False, False, not borrow, True]
    database.load(events)
    assert_allclose(database.predict_by_key(model, keys="key"), expected)


@in_every_database
def test_names_of_numbers_and_keys_stay_text(database):
    names = ["cost${usd}", "cost", "O'Brien", 'say "hi"', "back`tick\\", ":x ? %s {x}", "select"]
    X, y = make_rows(9, len(names))
    events = dict(zip(names, X.T, strict=True)) | {"${key}": np.arange(9) % 2}
    keyed = KeyedRidge(StreamingRidge(terms=names))
    keyed.update(events, y, keys=events["${key}"])
    database.assert_predicts(keyed.solve()[0], events)
    assert_allclose(database.predict_by_key(keyed.solve(), keys="${key}"), keyed.predict(events, keys=events["${key}"]))


def test_hive_is_refused_a_name_that_it_would_take_for_a_variable():
    with pytest.raises(InputError, match=re.escape("would take the column 'cost${usd}' for a variable")):
        solved(["cost${usd}"], {"cost${usd}": [1.0, 2.0]}).to_sql("hive")


@in_each("duckdb", "sqlite", "postgres")
@pytest.mark.parametrize("levels", [1100, 2000])
def test_the_table_of_a_wide_model_loads(levels, database):
    keys, names = np.arange(levels) % 2, [f"level {number}" for number in range(levels)]
    keyed = KeyedRidge(StreamingRidge(categorical=["a"], on_invalid="skip"))
    keyed.update({"a": names}, np.sqrt(np.arange(levels)), keys=keys)
    model, events = keyed.solve(), {"a": names[::101], "key": [*keys[::101][:-1], 7]}
    database.load(events)
    assert_allclose(database.predict_by_key(model, keys="key"), model.predict(events, keys=events["key"]))


@in_each("mysql")
def test_the_table_of_a_wide_model_of_numbers_loads(database):
    X, y = make_rows(9, 2)
    events = {"a": X[:, 0], "b": X[:, 1], "key": np.arange(9) % 2}
    keyed = KeyedRidge(StreamingRidge(terms=[Cross(Cyclic("a", 7, 20), Cyclic("b", 7, 14))]))
    keyed.update(events, y, keys=events["key"])
    database.load(events)
    assert_allclose(database.predict_by_key(keyed.solve(), keys="key"), keyed.predict(events, keys=events["key"]))


@in_every_database
def test_a_column_that_the_lasso_dropped_is_not_read(database):
    X, _ = make_rows(200, 3)
    events = {"kept": X[:, 0], "dropped": X[:, 1], "curved": X[:, 2], "region": ["north", "south"] * 100}
    ridge = StreamingRidge(terms=["kept", "dropped", Spline("curved", [0, 1]), Category("region", nulls=False)])
    ridge.update(events, 5 * X[:, 0])
    model = ridge.solve(l1=100)
    assert np.flatnonzero(model.coef).tolist() == [0]
    database.load({"kept": X[:, 0]})
    assert_allclose(database.predict(model), model.predict(events))


# The other databases are not run, so these tests hold their SQL to what their manuals ask.


def keyed_query(dialect, terms, keys):
    keyed = KeyedRidge(StreamingRidge(terms=terms), borrow=2)
    keyed.update({"x": [1.0, 2.0], "a": ["north", "3"]}, [1.0, 3.0], keys=keys)
    return keyed.solve().to_sql(dialect, keys="key")


def test_sql_server_is_given_no_bare_key():
    query = keyed_query("tsql", [Filled("x")], [1, 2])
    assert "[key]" in query and not re.search(r"(?<!\[)\bkey\b", query, re.I)


def test_oracle_is_given_no_clob_and_no_as_before_a_tables_alias():
    query = keyed_query("oracle", [Filled("x"), Category("a")], ["north", "south"])
    assert "CLOB" not in query and not re.search(r"AS (events|coefficients|fits)", query)


def test_snowflake_is_given_every_stored_column_in_quotes():
    tree = sqlglot.parse_one(keyed_query("snowflake", ["x", Category("a")], ["north", "south"]), dialect="snowflake")
    bare = {column.name for column in tree.find_all(exp.Column) if not column.is_star and not column.this.quoted}
    assert bare == {alias.alias for alias in tree.find_all(exp.Alias)} - {"prediction"}


@in_each("duckdb")
@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "trino", "redshift"])
@pytest.mark.parametrize(
    "labels",
    [["north", "North", "south"], ["3", "4", "03", "St. Ives"], [2.0, 0.5, np.nan, 7.0], [True, False]],
    ids=str,
)
def test_other_dialects_mean_the_same_once_translated(labels, dialect, database):
    events = {"a": labels, "x": [1.0, np.nan, 2.0, 9.0][: len(labels)]}
    model = solved([Cross(Category("a"), Filled("x"))], {name: column[:2] for name, column in events.items()})
    (translated,) = sqlglot.transpile(model.to_sql(dialect), read=dialect, write="duckdb")
    database.load(events)
    assert_allclose(np.ravel(database.rows(f"SELECT {translated} FROM events ORDER BY place")), model.predict(events))
