"""JSON Lines: one object per line, whose keys are the columns.

Arrow reads a run of lines at a time. It gives up on a bad line or a key whose type changes, so Python's reader, which
is far slower, takes the runs that have one.
"""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from streamridge.cli.errors import CommandError
from streamridge.cli.reading.arrays import fields_within
from streamridge.cli.reading.cells import POINT
from streamridge.cli.reading.lines import Run, TextSource, parse_ahead
from streamridge.cli.reading.table import CellBlock, FileTable, listing

# Numbers stay text, so that a column is of one type, and a long ID keeps its digits.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
_EXPECTED = 'expected an array of objects, or one on each line, as `jq -c` and pandas\' orient "records" write them'
_MOST_THREADS = 4  # they keep up with the one that reads and learns


def open_json_lines(lines: TextSource, arrays: Sequence[str] = ()) -> FileTable:
    """`arrays` are those of objects within the first object, which may be the real rows."""
    first_line, _, others = lines.head.strip().partition("\n")
    advice = f"if its rows are those within {listing(arrays)}, choose one array with --sheet NAME" if arrays else None
    if advice and others and _object(first_line) is None:  # a few of its lines could pass for all the rows
        raise CommandError(f"{lines.name} is an object that runs over several lines; {advice}")
    runs = lines.runs()
    dates: set[str] = set()
    blocks = filter(None, parse_ahead(runs, lambda run: _block(run, dates), threads=min(pa.cpu_count(), _MOST_THREADS)))
    first = next(blocks)
    if not first.columns:
        raise CommandError(f"{lines.name} starts like JSON, but no line is a whole object; {_EXPECTED}")
    if not (advice or others):
        advice = f"the whole file is one object, and so one row; {_EXPECTED}"
    return FileTable(
        lines.name,
        list(first.columns),
        chain([first], blocks),
        nested=tuple(first.nested),
        shape_advice=advice,
        decimal=POINT,
        more_columns_may_come=lines.is_long and bool(others),
        unparsed=runs,
    )


def _block(run: Run, dates: set[str]) -> CellBlock | None:
    columns = _typed_columns(run, dates)
    if columns is None:
        filled = run.without_blank_lines()
        if not filled.content:
            return None
        return _block(filled, dates) if len(filled.lines) < len(run.lines) else _text_block(run)
    as_text = cache(lambda: _text_block(run))
    return CellBlock(columns, run.lines, nested=fields_within(columns), as_text=as_text)


def _typed_columns(run: Run, dates: set[str]) -> dict[str, pa.Array] | None:
    """None unless each line is an object. `dates` gathers the keys whose text Arrow must be told to leave as it is."""
    try:
        table = pyarrow.json.read_json(
            pa.py_buffer(run.content),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(run.content) + 1),
            pyarrow.json.ParseOptions(explicit_schema=pa.schema([(key, pa.string()) for key in sorted(dates)])),
        )
    except pa.ArrowException:
        return None
    if table.num_rows != len(run.lines):
        return None
    columns = {key: cells.combine_chunks() for key, cells in zip(table.column_names, table.columns, strict=True)}
    if new_dates := {key for key, cells in columns.items() if pa.types.is_timestamp(cells.type)}:
        dates |= new_dates
        as_text = _typed_columns(run, dates)
        return as_text and {key: as_text[key] for key in columns}  # in the file's order
    return columns


def _text_block(run: Run) -> CellBlock:
    parsed = list(map(_object, run.records()))
    objects = [record or {} for record in parsed]
    flaws = {"the line is not a JSON object": np.array([record is None for record in parsed])}
    nested = _columns([dict(_fields_within(record)) for record in objects])
    return CellBlock(_columns(objects), run.lines, flaws, nested=nested)


def _object(line: str) -> dict[str, Any] | None:
    try:
        value = _DECODER.decode(line)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _fields_within(record: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            fields = {f"{key}.{inner}": cell for inner, cell in value.items()}
            yield from fields.items()
            yield from _fields_within(fields)


def _columns(objects: list[dict[str, Any]]) -> dict[str, pa.Array]:
    return {key: _cells([record.get(key) for record in objects]) for key in dict.fromkeys(chain(*objects))}


def _cells(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values, pa.string())
    except (pa.ArrowTypeError, UnicodeEncodeError):  # booleans, lists, objects, or half of a surrogate pair
        texts = (
            value if isinstance(value, str) else json.dumps(value) if value is not None else "" for value in values
        )
        return pa.array([text.encode(errors="replace") for text in texts], pa.string())
