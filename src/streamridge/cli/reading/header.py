"""Finding the column names among the first rows of a CSV file, by where the numbers start."""

import statistics
from dataclasses import dataclass
from itertools import takewhile

from streamridge.cli.errors import CommandError
from streamridge.cli.reading.cells import Conventions, mostly_numbers, readings

Row = list[str]


@dataclass(frozen=True)
class Layout:
    names: list[str]
    unnamed: frozenset[str]
    header_line: int  # 0 if there is no header
    usual_cells: int  # in a line, with any empty ones at its end
    fewest_cells: int  # a row may stop early, but not before the last column of numbers
    notes: tuple[str, ...]


def find_layout(file: str, sample: dict[int, Row], conventions: Conventions) -> Layout:
    """`sample` holds the first rows by their line number."""
    rows = list(sample.values())
    body = [row for row in rows[len(rows) // 2 :] if filled_width(row)] or rows
    numeric = _numeric_columns(body, conventions)
    usual_width = statistics.median_high(map(len, body))
    line = _header_line(sample, numeric, usual_width, conventions) if conventions.header is None else conventions.header
    if line and line not in sample:
        raise CommandError(f"--header {line}: that line of {file} is blank or not among its first {len(sample)} rows")

    labels = [" ".join(cell.split()) for cell in sample.get(line, [])]
    if labels:
        labels[0] = labels[0].removeprefix("# ")  # as numpy.savetxt writes a header
    # Separators at the end of every line make no columns.
    data = [row for number, row in sample.items() if number > line and len(row) == usual_width]
    data_width = max(map(filled_width, data), default=0)
    width = max(filled_width(labels), min(data_width, len(labels)) if line else data_width, 1)
    labels = (labels + [""] * width)[:width]
    names = [label or f"column{index}" for index, label in enumerate(labels, 1)]

    notes = []
    if not line and conventions.header is None:
        notes.append(f"{file} has no header, so its columns are column1 to column{width} (or give --header LINE)")
    if line > min(sample) and conventions.header is None:
        notes.append(f"{file} has its header on line {line}; the lines above it were skipped")
    return Layout(
        names,
        unnamed=frozenset(name for name, label in zip(names, labels, strict=True) if line and not label),
        header_line=line,
        usual_cells=usual_width,
        fewest_cells=min(max(numeric, default=0) + 1, width),
        notes=tuple(notes),
    )


def _header_line(sample: dict[int, Row], numeric: list[int], usual_width: int, conventions: Conventions) -> int:
    """Of the rows above the first row of numbers, the one most like a row of names; 0 if none is."""

    def is_word(cell: str) -> bool:
        return not readings(cell) and not conventions.is_gap(cell)

    def over_numbers(line: int) -> Row:
        return [sample[line][column] for column in numeric if column < len(sample[line])]

    def is_data(line: int) -> bool:
        cells = over_numbers(line)
        return not any(map(is_word, cells)) and 2 * sum(bool(readings(cell)) for cell in cells) > len(numeric)

    def likeness(line: int) -> tuple[int, bool, int, int]:
        row = sample[line][:usual_width]
        return len(row), not row[0].startswith("# "), sum(map(is_word, row)), filled_width(row)

    above = list(takewhile(lambda line: not is_data(line), sample))
    if not numeric:
        return max(above, key=likeness)
    wide = [line for line in above if 2 * len(sample[line]) > usual_width]
    return max((line for line in wide if any(map(is_word, over_numbers(line)))), key=likeness, default=0)


def _numeric_columns(rows: list[Row], conventions: Conventions) -> list[int]:
    rows = rows[-20:]
    columns = (
        [row[column] for row in rows if column < len(row) and not conventions.is_gap(row[column])]
        for column in range(max(map(len, rows)))
    )
    return [index for index, cells in enumerate(columns) if mostly_numbers(cells)]


def filled_width(row: Row) -> int:
    return max((index for index, cell in enumerate(row, 1) if cell.strip()), default=0)
