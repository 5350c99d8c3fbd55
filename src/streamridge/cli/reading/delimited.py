"""CSV in its dialects, read by Arrow."""

import csv
import io
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.csv

from streamridge.cli.reading.arrays import text_matching
from streamridge.cli.reading.cells import readings, with_whole_zeros
from streamridge.cli.reading.conventions import Conventions
from streamridge.cli.reading.dialects import LONGEST_CELL, SPACES, detect_dialect
from streamridge.cli.reading.header import CsvLayout, Row, ask_about_row_names, filled_width, find_layout
from streamridge.cli.reading.lines import Dialect, Run, TextSource, parse_ahead
from streamridge.cli.reading.second_tables import SecondTables
from streamridge.cli.reading.table import TOO_LONG, TOP_ROWS, CellBlock, FileTable, Mask

TOO_SHORT = "the row has too few cells"
EMPTY = "the row is empty"

_MAY_HAVE_SPACES = " (--separator space splits at spaces and tabs alike)"


def open_delimited(lines: TextSource, conventions: Conventions) -> FileTable:
    csv.field_size_limit(LONGEST_CELL)
    dialect = detect_dialect(lines.head, conventions.separator)
    unparsed = lines.runs(dialect)
    as_written = next(unparsed)
    runs: Iterator[Run] = chain([as_written], unparsed)
    if dialect["delimiter"] == SPACES:
        runs = map(Run.with_single_spaces, runs)
    first = next(runs)
    top = first.without_blank_lines()
    sample = dict(zip(top.lines[:TOP_ROWS].tolist(), csv.reader(top.records(), **dialect), strict=False))
    layout = find_layout(lines.name, sample, dialect["delimiter"], conventions)
    if layout.header_line > first.lines[0]:  # a title may change with each export of the same rows
        table_top = as_written.where(as_written.lines >= layout.header_line)
        lines.fingerprint.restart(b"\n" * (layout.header_line - 1) + table_top.content)
    runs = chain([first.where(first.lines > layout.header_line)], runs)
    second_tables = SecondTables(lines.name, layout, dialect, conventions)
    bare_numbers: set[str] = set()

    def parse(run: Run) -> CellBlock | None:
        run, block = _block(run, layout, dialect, bare_numbers)
        if block and TOO_LONG in block.flaws and block.flaws[TOO_LONG].any():
            block = _with_remarks_apart(lines.name, run, block, layout, dialect, conventions)
        return block and second_tables.checked(run, block)

    header = f"line {layout.header_line} was taken for its header" if layout.header_line else "no header was found"
    return FileTable(
        lines.name,
        layout.names,
        blocks=filter(None, parse_ahead(runs, parse)),
        unnamed=layout.unnamed,
        notes=layout.notes,
        header_advice=f"{header} (see --header and --separator)",
        last_texts=layout.names[layout.fewest_cells :],
        separator=dialect["delimiter"],
        bare_numbers=bare_numbers,
        unparsed=unparsed,
    )


def _block(run: Run, layout: CsvLayout, dialect: Dialect, bare_numbers: set[str]) -> tuple[Run, CellBlock | None]:
    """The lines of the run that are rows, and their cells."""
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
        return run, None
    if columns:
        flaws = {TOO_LONG: ~_all_blank(columns[width:])} if columns[width:] else {}
    else:
        columns, flaws = _parse_ragged(run.records(), layout, dialect)
    flaws[EMPTY] = _all_blank(columns)
    return run, CellBlock(dict(zip(layout.names, columns, strict=False)), run.lines, flaws)


def _with_remarks_apart(
    file: str, run: Run, block: CellBlock, layout: CsvLayout, dialect: Dialect, conventions: Conventions
) -> CellBlock:
    """Tell the long rows that only go on with words from those whose cells may have slipped."""
    too_long = block.flaws[TOO_LONG]
    rows = list(csv.reader(run.where(too_long).records(), **dialect))
    for line, row in zip(block.lines[too_long], rows, strict=True):
        # What looked like a separator at the end of each line may be a last column that starts empty.
        if layout.may_have_row_names and len(row) == layout.usual_cells:
            raise ask_about_row_names(file, line)

    def is_in_place(row: Row) -> bool:
        """A slip would put a word among the numbers, or push a number or a gap past them."""
        numbers = [row[column] for column in layout.numeric]
        after = list(filter(str.strip, row[layout.fewest_cells :]))
        has_its_numbers = any(map(readings, numbers)) and not any(map(conventions.is_word, numbers))
        return has_its_numbers and bool(after) and all(map(conventions.is_word, after))

    remarked = too_long.copy()
    remarked[too_long] = list(map(is_in_place, rows))
    flaws = block.flaws | {TOO_LONG: too_long & ~remarked}
    return replace(block, flaws=flaws, remarked=remarked) if remarked.any() else block


def _parse_even(run: Run, layout: CsvLayout, dialect: Dialect, numeric: Collection[int] = ()) -> list[pa.Array]:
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


def _parse_ragged(records: list[str], layout: CsvLayout, dialect: Dialect) -> tuple[list[pa.Array], dict[str, Mask]]:
    """Arrow can only drop a row of another length, so each is cut or padded for it, and its flaw kept."""
    width = len(layout.names)
    rows = [next(csv.reader([record], **dialect)) for record in records]
    if dialect["delimiter"] == SPACES:
        rows = [with_whole_zeros(row, width) if len(row) > width else row for row in rows]
    too_short = TOO_SHORT + _MAY_HAVE_SPACES if dialect["delimiter"] == "\t" else TOO_SHORT
    # A slip may push only an empty cell off the end, so a row may not have more of those than the others either.
    most_cells = max(layout.usual_cells, width)
    flaws = {
        TOO_LONG: np.array([filled_width(row if len(row) > most_cells else row[width:]) > 0 for row in rows]),
        too_short: np.array([len(row) < layout.fewest_cells for row in rows]),
    }
    even = io.StringIO()
    csv.writer(even).writerows((row + [""] * width)[:width] for row in rows)
    return _parse(even.getvalue().encode(), width, {"delimiter": ",", "escapechar": None}), flaws


def _all_blank(columns: list[pa.Array]) -> Mask:
    blank = np.ones(len(columns[0]), dtype=bool)
    for column in columns:
        if blank.any():
            blank &= text_matching(column, r"^\s*$")
    return blank
