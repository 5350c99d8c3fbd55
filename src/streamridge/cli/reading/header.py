"""Finding the column names among the first rows of a CSV file, by where the numbers start."""

import statistics
from dataclasses import dataclass
from itertools import pairwise, takewhile

from streamridge.cli.errors import CommandError
from streamridge.cli.reading.cells import mostly_numbers, readings
from streamridge.cli.reading.conventions import Conventions
from streamridge.cli.reading.dialects import SPACES

Row = list[str]

_YEARS = range(1800, 2101)


@dataclass(frozen=True)
class CsvLayout:
    names: list[str]
    unnamed: frozenset[str]
    header_line: int  # 0 if there is no header
    header: Row  # as it was written
    preamble: list[Row]  # the rows above the first row of numbers: titles, the header and units
    numeric: list[int]  # the columns of numbers
    usual_cells: int  # in a line, with any empty ones at its end
    fewest_cells: int  # a row may stop early, but not before the last column of numbers
    may_have_row_names: bool  # the rows have one cell more than the header, which is empty so far
    notes: tuple[str, ...]


def find_layout(file: str, sample: dict[int, Row], separator: str, conventions: Conventions) -> CsvLayout:
    """`sample` holds the first rows by their line number."""
    top = _Top(sample, separator, conventions)
    is_given = conventions.header is not None
    line = top.likeliest_header() if conventions.header is None else conventions.header
    if line and line not in sample:
        raise CommandError(f"--header {line}: that line of {file} is blank or not among its first {len(sample)} rows")
    if not is_given and top.numbers_may_be_names(has_header=bool(line)):
        raise CommandError(
            f"{file} line {top.data_lines[0]} could be a header whose names are numbers; "
            f"give --header {top.data_lines[0]} if it is, or --header {line} if it is a row"
        )

    labels = top.labels(line) if line else []
    data = {number: sample[number] for number in top.data_lines if number > line}
    even = {number: row for number, row in data.items() if len(row) == top.width}
    lacks_a_name = bool(line) and len(labels) == top.width - 1 and min(data, default=0) in even
    has_row_names = conventions.row_names
    if has_row_names is None and lacks_a_name and any(row[-1].strip() for row in even.values()):
        has_row_names = _check_row_names(file, even)
    if has_row_names and lacks_a_name:
        labels = ["", *labels]

    # Separators at the end of every line make no columns.
    data_width = max(map(filled_width, even.values()), default=0)
    width = max(filled_width(labels), min(data_width, len(labels)) if line else data_width, 1)
    if has_row_names is False and lacks_a_name:
        width = top.width
    labels = (labels + [""] * width)[:width]
    names = [label or f"column{index}" for index, label in enumerate(labels, 1)]

    notes = []
    if not line and not is_given:
        notes.append(f"{file} has no header, so its columns are column1 to column{width} (or give --header LINE)")
    if line > min(sample) and not is_given:
        notes.append(f"{file} has its header on line {line}; the lines above it were skipped")
    return CsvLayout(
        names,
        unnamed=frozenset(name for name, label in zip(names, labels, strict=True) if line and not label),
        header_line=line,
        header=sample.get(line, []),
        preamble=[sample[number] for number in top.preamble_lines],
        numeric=[column for column in top.numeric if column < width],
        usual_cells=top.width,
        fewest_cells=min(max(top.numeric, default=0) + 1, width),
        may_have_row_names=lacks_a_name and has_row_names is None,
        notes=tuple(notes),
    )


class _Top:
    """The first rows of a file."""

    def __init__(self, rows: dict[int, Row], separator: str, conventions: Conventions) -> None:
        self._rows, self._separator, self._conventions = rows, separator, conventions
        later_half = list(rows.values())[len(rows) // 2 :]
        body = [row for row in later_half if filled_width(row)] or list(rows.values())
        self.numeric = _numeric_columns(body, conventions)
        self.width = statistics.median_high(map(len, body))
        self.preamble_lines = list(takewhile(lambda line: not self._is_data(line), rows))
        self.data_lines = list(rows)[len(self.preamble_lines) :] or list(rows)[1:]

    def labels(self, line: int) -> Row:
        """The line's cells as names, without the # that numpy.savetxt puts before them."""
        first, *others = [" ".join(cell.split()) for cell in self._rows[line]]
        return others if first == "#" and len(others) == self.width else [first.removeprefix("# "), *others]

    def likeliest_header(self) -> int:
        """Of the rows above the first row of numbers, the one most like a row of names; 0 if none is."""
        if not self.numeric:
            return max(self.preamble_lines, key=self._likeness)
        return max(filter(self._could_name_the_columns, self.preamble_lines), key=self._likeness, default=0)

    def numbers_may_be_names(self, *, has_header: bool) -> bool:
        """Whether the first row of numbers has years and the next has not, or, for want of a header, it counts up."""
        if not self.numeric or len(self.data_lines) < 2:
            return False
        first, second = map(self._whole_numbers, self.data_lines[:2])
        if _are_years(first) and not _are_years(second):
            return len(first) > 1 or not has_header
        has_a_word = any(map(self._conventions.is_word, self._rows[self.data_lines[0]]))
        counts_up = len(first) + has_a_word > 2 and all(before < after for before, after in pairwise(first))
        return counts_up and not has_header

    def _over_numbers(self, line: int) -> Row:
        row = self._rows[line]
        return [row[column] for column in self.numeric if column < len(row)]

    def _whole_numbers(self, line: int) -> list[int]:
        cells = [cell.strip() for cell in self._over_numbers(line) if cell.strip()]
        return list(map(int, cells)) if all(cell.isdecimal() and len(cell) < 10 for cell in cells) else []

    def _is_data(self, line: int) -> bool:
        cells = self._over_numbers(line)
        numbers = sum(bool(readings(cell)) for cell in cells)
        return not any(map(self._conventions.is_word, cells)) and 2 * numbers > len(self.numeric)

    def _is_comment(self, line: int) -> bool:
        return self._rows[line][0].startswith("# ") or (self._separator == SPACES and self._rows[line][0] == "#")

    def _could_name_the_columns(self, line: int) -> bool:
        """Prose also splits into cells, so a comment, or a line split at spaces, must have just the right number."""
        spare = len(self.labels(line)) - self.width
        if self._is_comment(line):
            fits = spare == 0
        else:
            fits = spare in (0, -1) if self._separator == SPACES else spare == -1 or 2 * spare > -self.width
        return fits and any(map(self._conventions.is_word, self._over_numbers(line)))

    def _likeness(self, line: int) -> tuple[int, bool, int, int]:
        row = self.labels(line)[: self.width]
        return len(row), not self._is_comment(line), sum(map(self._conventions.is_word, row)), filled_width(row)


def _are_years(numbers: list[int]) -> bool:
    return bool(numbers) and all(number in _YEARS for number in numbers)


def _check_row_names(file: str, rows: dict[int, Row]) -> bool:
    """R writes a name before each row and none above them. Such names are distinct, and are words or whole numbers."""
    names = [row[0].strip() for row in rows.values()]
    are_names = len(set(names)) == len(names) and all(name.isdecimal() or not readings(name) for name in names)
    first_full_line = next(line for line, row in rows.items() if row[-1].strip())
    if not are_names or first_full_line != min(rows):
        raise ask_about_row_names(file, first_full_line)
    return True


def ask_about_row_names(file: str, line: int) -> CommandError:
    return CommandError(
        f"{file} line {line} has one cell more than the header; give --row-names if it is the first cell of each row "
        "that has no name, as R writes them, or --no-row-names if it is the last"
    )


def _numeric_columns(rows: list[Row], conventions: Conventions) -> list[int]:
    rows = rows[-20:]
    columns = (
        [row[column] for row in rows if column < len(row) and not conventions.is_gap(row[column])]
        for column in range(max(map(len, rows)))
    )
    return [index for index, cells in enumerate(columns) if mostly_numbers(cells)]


def filled_width(row: Row) -> int:
    return max((index for index, cell in enumerate(row, 1) if cell.strip()), default=0)
