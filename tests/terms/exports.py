"""Running exports: JSON by the reader in docs/export.md, and SQL in real databases."""

import json
import pickle
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import pytest


def by_the_documented_reader(exported, events, keys=None):
    """In a process that can import nothing but the standard library."""
    page = (Path(__file__).parents[2] / "docs" / "export.md").read_text(encoding="utf-8")
    (reader,) = (block for block in re.findall(r"```python\n(.*?)```", page, re.S) if "def predict(" in block)
    script = f"""{reader}
import pickle, sys
exported, rows = pickle.load(sys.stdin.buffer)
print(json.dumps([predict(json.loads(exported), event, key) for event, key in rows]))"""
    given = pickle.dumps((exported, list(zip(events, keys or [None] * len(events), strict=True))))
    return np.array(json.loads(subprocess.check_output([sys.executable, "-I", "-S", "-c", script], input=given)), float)


def in_duckdb(sql, events, **tables):
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as database:
        database.execute("SET TimeZone = 'Asia/Tokyo'")
        for name, table in {"events": events, **tables}.items():
            database.register(name, table)
        return np.array(database.execute(sql).fetchall(), float)[:, 0]


def in_sqlite(sql, events, **tables):
    with closing(sqlite3.connect(":memory:")) as database:
        for name, table in {"events": events, **tables}.items():
            table.to_sql(name, database, index=False)
        return np.array(database.execute(sql).fetchall(), float)[:, 0]


RUN = {"duckdb": in_duckdb, "sqlite": in_sqlite}
each_database = pytest.mark.parametrize("dialect", RUN)
