"""ClickHouse's own engine, in a process apart, since it brings its own LLVM, allocator and signal handlers."""

import io
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

# A column may hold a null only if it has one, as is usual there. A wide model's query passes the default sizes.
SETTINGS = "SET schema_inference_make_columns_nullable = 'auto', max_query_size = 1e8, max_ast_elements = 1e7"


@cache
def _session():
    from chdb.session import Session

    session = Session()
    session.query(SETTINGS)
    return session


def _run(sql):
    return _session().query(sql, "Parquet").bytes()


class ClickHouse:
    def __init__(self, process, folder):
        self.process, self.folder = process, folder

    def rows(self, sql):
        result = self.process.submit(_run, sql).result()
        return list(zip(*pq.read_table(io.BytesIO(result)).to_pydict().values(), strict=True)) if result else []

    def create(self, name, table, types):
        schema = pa.schema(field.with_nullable(table[field.name].null_count > 0) for field in table.schema)
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:
            pq.write_table(table.cast(schema), file)
        casts = "".join(f" REPLACE (CAST({column} AS {kind}) AS {column})" for column, kind in types.items())
        rows = f"SELECT *{casts} FROM file('{file.name}', Parquet)"
        self.rows(f'CREATE OR REPLACE TABLE "{name}" ENGINE = Memory AS {rows}')


@contextmanager
def clickhouse():
    if find_spec("chdb") is None:
        pytest.skip("chdb is not installed")
    spawning = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawning) as process, tempfile.TemporaryDirectory() as folder:
        yield ClickHouse(process, folder)
