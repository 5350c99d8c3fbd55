"""JSON Lines: one object per line, whose keys are the columns.

Arrow's JSON reader gives up on a key whose type changes, so this uses Python's.
"""

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from streamridge.cli.errors import CommandError
from streamridge.cli.reading.cells import POINT
from streamridge.cli.reading.lines import Lines
from streamridge.cli.reading.table import Block, Table

# Numbers stay text, so that a column is of one type, and a long ID keeps its digits.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def open_json_lines(lines: Lines) -> Table:
    blocks = _blocks(lines)
    first = next(blocks)
    if not first.columns:
        raise CommandError(f"{lines.name} starts like JSON, but no line is a whole object; `jq -c` writes one per line")
    return Table(
        lines.name, list(first.columns), chain([first], blocks), decimal=POINT, more_columns_may_come=lines.is_long
    )


def _blocks(lines: Lines) -> Iterator[Block]:
    runs = (run.without_blank_lines() for run in lines.runs())
    for run in (run for run in runs if run.content):
        parsed = list(map(_object, run.records()))
        objects = [record or {} for record in parsed]
        columns = {key: _cells([record.get(key) for record in objects]) for key in dict.fromkeys(chain(*objects))}
        flaws = {"the line is not a JSON object": np.array([record is None for record in parsed])}
        yield Block(columns, run.lines, run.fraction_read, flaws)


def _object(line: str) -> dict[str, Any] | None:
    try:
        value = _DECODER.decode(line)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _cells(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values, pa.string())
    except (pa.ArrowTypeError, UnicodeEncodeError):  # booleans, lists, objects, or half of a surrogate pair
        texts = (
            value if isinstance(value, str) else json.dumps(value) if value is not None else "" for value in values
        )
        return pa.array([text.encode(errors="replace") for text in texts], pa.string())
