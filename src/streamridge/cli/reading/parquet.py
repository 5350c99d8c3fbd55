"""Parquet, read part of a row group at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamridge.cli.errors import CommandError
from streamridge.cli.reading.cells import POINT
from streamridge.cli.reading.table import Block, Table

BLOCK_CELLS = 1 << 18


def open_parquet(name: str, content: IO[bytes]) -> Table:
    with _refusing_damage(name):
        file = pq.ParquetFile(content, buffer_size=1 << 16, pre_buffer=False)
    columns = file.schema_arrow.names
    pandas_indexes = frozenset(column for column in columns if column.startswith("__index_level_"))
    return Table(name, columns, _blocks(name, file), unnamed=pandas_indexes, decimal=POINT, unit="row")


def _blocks(name: str, file: pq.ParquetFile) -> Iterator[Block]:
    columns, done = file.schema_arrow.names, 0
    with _refusing_damage(name):
        for batch in file.iter_batches(batch_size=max(BLOCK_CELLS // (len(columns) + 1), 256), use_threads=False):
            rows = done + np.arange(1, batch.num_rows + 1)
            done += batch.num_rows
            yield Block(dict(zip(columns, batch.columns, strict=True)), rows, done / file.metadata.num_rows)


@contextmanager
def _refusing_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise CommandError(f"{name} is a damaged or incomplete Parquet file: {error}") from error
