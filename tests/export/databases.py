"""Real databases behind one interface: `create` a table from Arrow's, and get a query's `rows`."""

import sqlite3
from contextlib import closing, contextmanager
from datetime import date
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from export import servers
from export.clickhouse import clickhouse


class ByCursor:
    """A database that has a Python DB-API client. `types` maps the start of an Arrow type's name to its own."""

    def __init__(self, connection, quote, placeholder, types, stored=lambda value: value):
        self.connection, self.quote, self.placeholder = connection, quote, placeholder
        self.types, self.stored = types, stored

    def rows(self, sql):
        with closing(self.connection.cursor()) as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall()) if cursor.description else []

    def quoted(self, name):
        return self.quote + name.replace(self.quote, 2 * self.quote) + self.quote

    def create(self, name, table, types):
        def own_type(field):
            return next((own for start, own in self.types.items() if str(field.type).startswith(start)), "")

        columns = [f"{self.quoted(field.name)} {types.get(field.name, own_type(field))}" for field in table.schema]
        self.rows(f"DROP TABLE IF EXISTS {self.quoted(name)}")
        self.rows(f"CREATE TABLE {self.quoted(name)} ({', '.join(columns)})")
        insert = f"INSERT INTO {self.quoted(name)} VALUES ({', '.join([self.placeholder] * len(columns))})"
        with closing(self.connection.cursor()) as cursor:
            cursor.executemany(insert, [list(map(self.stored, row.values())) for row in table.to_pylist()])


class DuckDb:
    def __init__(self, connection):
        self.connection = connection

    def rows(self, sql):
        return self.connection.execute(sql).fetchall()

    def create(self, name, table, types):
        self.connection.register("given", table)
        self.rows(f'CREATE OR REPLACE TABLE "{name}" AS FROM given')
        for column, kind in types.items():
            self.rows(f'ALTER TABLE "{name}" ALTER "{column}" TYPE {kind}')


class Spark:
    def __init__(self, session):
        self.session = session

    def rows(self, sql):
        return self.session.sql(sql).collect()

    def create(self, name, table, types):
        frame = self.session.createDataFrame(table)
        frame = frame.withColumns({column: frame[column].cast(kind) for column, kind in types.items()})
        frame.createOrReplaceTempView(f"`{name}`")


@contextmanager
def _duckdb():
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as connection:
        connection.execute("SET TimeZone = 'Asia/Tokyo'")
        yield DuckDb(connection)


@contextmanager
def _sqlite():
    def stored(value):
        """A time gets a T, which is not how a level is spelled."""
        return value.isoformat() if isinstance(value, date) else float(value) if isinstance(value, Decimal) else value

    with closing(sqlite3.connect(":memory:")) as connection:
        yield ByCursor(connection, '"', "?", {}, stored)


_STANDARD_TYPES = {"int": "BIGINT", "double": "DOUBLE PRECISION", "bool": "BOOLEAN", "decimal": "DECIMAL(20, 6)"}
_STANDARD_TYPES |= {"date": "DATE", "timestamp": "TIMESTAMP(6)", "": "TEXT"}


@contextmanager
def _postgres():
    with servers.postgres() as connection:
        yield ByCursor(connection, '"', "%s", _STANDARD_TYPES)


@contextmanager
def _mysql():
    with servers.mariadb() as connection:
        yield ByCursor(connection, "`", "%s", _STANDARD_TYPES, lambda value: None if value != value else value)


@contextmanager
def _spark():
    from benchmarks.workloads.spark import session

    yield Spark(session())


OPENERS = {
    "duckdb": _duckdb,
    "sqlite": _sqlite,
    "postgres": _postgres,
    "mysql": _mysql,
    "spark": _spark,
    "clickhouse": clickhouse,
}


def in_each(*dialects):
    """Run a test with the `database` of each of these dialects."""
    return pytest.mark.parametrize("database", dialects, indirect=True)


in_every_database = in_each(*OPENERS)
wherever_case_counts = in_each(*(dialect for dialect in OPENERS if dialect != "mysql"))
wherever_times_match = in_each("duckdb", "sqlite")


def as_arrow(rows):
    if isinstance(rows, pd.DataFrame):
        return pa.Table.from_pandas(rows, preserve_index=False)
    return pa.Table.from_pylist(rows) if isinstance(rows, list) else pa.table(rows)


class Database:
    def __init__(self, dialect, engine):
        self.dialect, self.engine, self.rows = dialect, engine, engine.rows

    def load(self, events, **types):
        """`types` are the database's own, for some of the columns."""
        table = as_arrow(events)
        self.engine.create("events", table.append_column("place", pa.array(range(len(table)))), types)

    def predict(self, model, **arguments):
        """By the model's export, for the rows that were loaded."""
        sql = model.to_sql(self.dialect, **arguments)
        return np.array(self.rows(f"SELECT {sql} FROM events ORDER BY place"), float)[:, 0]

    def predict_by_key(self, model, target=None, table_name="coefficients", **arguments):
        self.engine.create(table_name, as_arrow(model.to_table(target=target)), {})
        sql = model.to_sql(self.dialect, target=target, **arguments)
        return np.array(self.rows(f"SELECT prediction FROM ({sql}) predicted ORDER BY place"), float)[:, 0]

    def assert_predicts(self, model, events, **arguments):
        self.load(events)
        np.testing.assert_allclose(self.predict(model, **arguments), model.predict(events), atol=1e-9)
