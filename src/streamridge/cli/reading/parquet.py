"""Parquet, read part of a row group at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamridge.cli.errors import CommandError
from streamridge.cli.reading.arrays import fields_within, parts_of_vectors, vector_length
from streamridge.cli.reading.cells import POINT
from streamridge.cli.reading.conventions import Conventions
from streamridge.cli.reading.fingerprints import Fingerprint
from streamridge.cli.reading.table import CellBlock, FileTable

BLOCK_CELLS = 1 << 18
_FEWEST_BLOCK_ROWS = 256
_MOST_VECTOR_CELLS = 1 << 21  # in a block. Each part of a vector has a fixed cost, which more rows share


def open_parquet(name: str, content: IO[bytes], fingerprint: Fingerprint, conventions: Conventions) -> FileTable:
    with _refusing_damage(name):
        file = pq.ParquetFile(
            content,
            buffer_size=1 << 16,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # Spark's own unit. In nanoseconds, a year past 2262 wraps round
        )
        vectors = {} if conventions.vectors_as_text else _vectors(file)
    schema = file.schema_arrow
    durations = [field.name for field in schema if pa.types.is_duration(field.type)]
    blocks = _blocks(name, file, vectors, fingerprint)
    return FileTable(
        name,
        [part for column in schema.names for part in vectors.get(column, [column])],
        blocks,
        unnamed=frozenset(column for column in schema.names if column.startswith("__index_level_")),
        nested=(*vectors, *fields_within({field.name: pa.nulls(0, field.type) for field in schema})),
        vectors=vectors,
        notes=tuple(f"{column!r} in {name} holds durations, which are read as seconds" for column in durations),
        decimal=POINT,
        unit="row",
        fraction_read=lambda row: row / file.metadata.num_rows,
        unparsed=blocks,
    )


def _vectors(file: pq.ParquetFile) -> dict[str, list[str]]:
    """The names of each vector column's parts. The first rows decide, as pandas and Spark declare no length."""
    lists = [field.name for field in file.schema_arrow if hasattr(field.type, "value_field")]
    first = next(file.iter_batches(_FEWEST_BLOCK_ROWS, columns=lists, use_threads=False), None) if lists else None
    lengths = dict(zip(first.schema.names, map(vector_length, first.columns), strict=True)) if first else {}
    return {column: [f"{column}[{place}]" for place in range(length)] for column, length in lengths.items() if length}


def _blocks(
    name: str, file: pq.ParquetFile, vectors: dict[str, list[str]], fingerprint: Fingerprint
) -> Iterator[CellBlock]:
    columns, done = file.schema_arrow.names, 0
    length = min(BLOCK_CELLS // (len(columns) + 1), _MOST_VECTOR_CELLS // (sum(map(len, vectors.values())) + 1))
    with _refusing_damage(name):
        for batch in file.iter_batches(batch_size=max(length, _FEWEST_BLOCK_ROWS), use_threads=False):
            rows = done + np.arange(1, batch.num_rows + 1)
            done += batch.num_rows
            cells = dict(zip(columns, map(_in_seconds, batch.columns), strict=True))
            nested = fields_within(cells)
            for column, parts in vectors.items():
                nested[column] = cells.pop(column)
                cells |= zip(parts, parts_of_vectors(nested[column], len(parts)), strict=True)
            fingerprint.add_rows([cells[column] for column in sorted(cells)], batch.num_rows)
            yield CellBlock(cells, rows, nested=nested)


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
