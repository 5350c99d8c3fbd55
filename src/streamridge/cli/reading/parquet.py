"""Parquet, read part of a row group at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamridge.cli.errors import CommandError
from streamridge.cli.reading.arrays import fields_within
from streamridge.cli.reading.cells import POINT
from streamridge.cli.reading.fingerprints import Fingerprint
from streamridge.cli.reading.table import Block, FileTable

BLOCK_CELLS = 1 << 18


def open_parquet(name: str, content: IO[bytes], fingerprint: Fingerprint) -> FileTable:
    with _refusing_damage(name):
        file = pq.ParquetFile(
            content,
            buffer_size=1 << 16,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # Spark's own unit. In nanoseconds, a year past 2262 wraps round
        )
    columns = file.schema_arrow.names
    pandas_indexes = frozenset(column for column in columns if column.startswith("__index_level_"))
    durations = [field.name for field in file.schema_arrow if pa.types.is_duration(field.type)]
    notes = tuple(f"{column!r} in {name} holds durations, which are read as seconds" for column in durations)
    nested = tuple(fields_within({field.name: pa.nulls(0, field.type) for field in file.schema_arrow}))
    blocks = _blocks(name, file, fingerprint)
    return FileTable(name, columns, blocks, pandas_indexes, nested, notes, decimal=POINT, unit="row", unparsed=blocks)


def _blocks(name: str, file: pq.ParquetFile, fingerprint: Fingerprint) -> Iterator[Block]:
    columns, done = file.schema_arrow.names, 0
    with _refusing_damage(name):
        for batch in file.iter_batches(batch_size=max(BLOCK_CELLS // (len(columns) + 1), 256), use_threads=False):
            rows = done + np.arange(1, batch.num_rows + 1)
            done += batch.num_rows
            cells = dict(zip(columns, map(_in_seconds, batch.columns), strict=True))
            fingerprint.add_rows([cells[column] for column in sorted(cells)], batch.num_rows)
            yield Block(cells, rows, done / file.metadata.num_rows, nested=fields_within(cells))


def _in_seconds(cells: pa.Array) -> pa.Array:
    """Durations, whose unit depends on what wrote the file. Other cells stay as they are."""
    if not pa.types.is_duration(cells.type):
        return cells
    return pa.array(cells.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))


@contextmanager
def _refusing_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise CommandError(f"{name} is a damaged or incomplete Parquet file: {error}") from error
