"""CSV in its dialects: CleverCSV detects them, and Arrow reads them."""

import csv
import io
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from streamridge.cli.reading.arrays import matching
from streamridge.cli.reading.cells import Conventions
from streamridge.cli.reading.header import Layout, filled_width, find_layout
from streamridge.cli.reading.lines import Dialect, Lines, Run
from streamridge.cli.reading.table import Block, Mask, Table

TOTALS = "the row is labelled as a total"
TOO_LONG = "the row has more cells than there are columns"
TOO_SHORT = "the row has too few cells"
EMPTY = "the row is empty"

_SAMPLE_ROWS = 200
_SNIFFED_LINES = 50
_LONGEST_CELL = 1 << 24  # also as far as a quote that is never closed is followed


def open_delimited(lines: Lines, conventions: Conventions) -> Table:
    csv.field_size_limit(_LONGEST_CELL)
    dialect = _detect_dialect(lines.head, conventions.separator)
    runs = lines.runs(dialect)
    first = next(runs)
    top = first.without_blank_lines()
    sample = dict(zip(top.lines[:_SAMPLE_ROWS].tolist(), csv.reader(top.records(), **dialect), strict=False))
    layout = find_layout(lines.name, sample, conventions)
    runs = chain([first.where(first.lines > layout.header_line)], runs)
    bare_numbers: set[str] = set()
    return Table(
        lines.name,
        layout.names,
        blocks=filter(None, _parse_ahead(runs, lambda run: _block(run, layout, dialect, bare_numbers))),
        unnamed=layout.unnamed,
        notes=layout.notes,
        separator=dialect["delimiter"],
        bare_numbers=bare_numbers,
    )


def _detect_dialect(head: str, given: str | None) -> Dialect:
    filled = (line for line in head.split("\n") if line.strip())
    sample = "\n".join(islice(filled, _SNIFFED_LINES)).replace("\0", "")
    candidates = [given] if given else [separator for separator in ",;\t| " if separator in sample] or [","]
    separator, escape = candidates[0], None
    if len(candidates) > 1 or '\\"' in sample:
        import clevercsv  # 16 MB, which a file with nothing to detect need not pay

        clevercsv.field_size_limit(max(len(sample), _LONGEST_CELL))
        if found := clevercsv.Sniffer().sniff(sample, delimiters=candidates):
            separator = given or found.delimiter or ","
            escape = "\\" if found.escapechar == "\\" else None
    # Only these need the csv module's help: columns aligned with spaces, and a space before an opening quote.
    padded = separator == " " or f'{separator} "' in sample
    return {"delimiter": separator, "escapechar": escape, "skipinitialspace": padded}


def _parse_ahead(runs: Iterator[Run], parse: Callable[[Run], Block | None]) -> Iterator[Block | None]:
    """A thread parses the next run while the caller uses this one. Reading stays here, where Ctrl-C can end it."""
    with ThreadPoolExecutor(1) as parser:
        pending: deque[Future[Block | None]] = deque()
        for run in runs:
            pending.append(parser.submit(parse, run))
            if len(pending) > 1:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _block(run: Run, layout: Layout, dialect: Dialect, bare_numbers: set[str]) -> Block | None:
    width = len(layout.names)
    numeric = {index for index, name in enumerate(layout.names) if name in bare_numbers}
    columns = _parse_even(run, layout, dialect, numeric)
    if numeric and not columns:
        bare_numbers.clear()  # one gap or word is seldom the last, and each would cost a second parse
        columns = _parse_even(run, layout, dialect)
    if not columns and width > 1:  # in a single column a blank line is a row, and predictions must not close over it
        run = run.without_blank_lines()
        columns = _parse_even(run, layout, dialect)
    if not run.content:
        return None
    if columns:
        flaws = {TOO_LONG: ~_all_blank(columns[width:])} if columns[width:] else {}
    else:
        columns, flaws = _parse_ragged(run.records(), layout, dialect)
    flaws[EMPTY] = _all_blank(columns)
    flaws[TOTALS] = _text_matching(columns[0], "(?i)^ *(grand |sub)?totals?:? *$")
    return Block(dict(zip(layout.names, columns, strict=False)), run.lines, run.fraction_read, flaws)


def _parse_even(run: Run, layout: Layout, dialect: Dialect, numeric: Collection[int] = ()) -> list[pa.Array]:
    """The columns, with any from separators at the ends of lines; none unless every line has the usual length."""
    if dialect["skipinitialspace"]:
        return []
    with suppress(pa.ArrowInvalid):
        columns = _parse(run.content, max(layout.usual_cells, len(layout.names)), dialect, numeric)
        if columns and len(columns[0]) == len(run.lines):
            return columns
    return []


def _parse(content: bytes, width: int, dialect: Dialect, numeric: Collection[int] = ()) -> list[pa.Array]:
    """Cells are read as text, since what a column holds can change anywhere, except in the `numeric` columns."""
    types = {str(index): pa.float64() if index in numeric else pa.string() for index in range(width)}
    table = pyarrow.csv.read_csv(
        pa.py_buffer(content),
        pyarrow.csv.ReadOptions(column_names=list(types), block_size=len(content) + 1, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=dialect["delimiter"], escape_char=dialect["escapechar"] or False),
        pyarrow.csv.ConvertOptions(column_types=types, null_values=[], check_utf8=False),
    )
    return [column.chunk(0) for column in table.combine_chunks().columns if column.num_chunks]


def _parse_ragged(records: list[str], layout: Layout, dialect: Dialect) -> tuple[list[pa.Array], dict[str, Mask]]:
    """Arrow can only drop a row of another length, so each is cut or padded for it, and its flaw kept."""
    width = len(layout.names)
    rows = [next(csv.reader([record], **dialect)) for record in records]
    flaws = {
        TOO_LONG: np.array([filled_width(row[width:]) > 0 for row in rows]),
        TOO_SHORT: np.array([len(row) < layout.fewest_cells for row in rows]),
    }
    even = io.StringIO()
    csv.writer(even).writerows((row + [""] * width)[:width] for row in rows)
    return _parse(even.getvalue().encode(), width, {"delimiter": ",", "escapechar": None}), flaws


def _all_blank(columns: list[pa.Array]) -> Mask:
    blank = np.ones(len(columns[0]), dtype=bool)
    for column in columns:
        if blank.any():
            blank &= _text_matching(column, r"^\s*$")
    return blank


def _text_matching(column: pa.Array, pattern: str) -> Mask:
    return matching(column, pattern) if pa.types.is_string(column.type) else np.zeros(len(column), dtype=bool)
