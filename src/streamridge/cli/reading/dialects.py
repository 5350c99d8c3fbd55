"""How the cells of a CSV file are separated and quoted. CleverCSV detects it."""

import io
import re
from itertools import islice

from streamridge.cli.reading.cells import in_dollars, readings
from streamridge.cli.reading.lines import Dialect
from streamridge.cli.reading.table import TOP_ROWS
from streamridge.support.missing import MISSING_MARKERS

SPACES = " "  # as a separator: any number of spaces and tabs
LONGEST_CELL = 1 << 24  # also as far as a quote that is never closed is followed

_SNIFFED_LINES = 50
_CELL_BETWEEN_SPACES = re.compile(r'"[^"]*"|\S+')


def detect_dialect(head: str, given: str | None) -> Dialect:
    opening = list(islice((line for line in io.StringIO(head) if line.strip()), TOP_ROWS))
    uncommented = [line for line in opening if not line.startswith("# ")] or opening
    # CleverCSV prefers cells of a kind that it knows, and would split `US$ 5` to get them.
    sample = in_dollars("".join(uncommented[:_SNIFFED_LINES]).replace("\0", ""))
    candidates = [given] if given else [separator for separator in ",;\t| " if separator in sample] or [","]
    separator, escape = candidates[0], None
    if len(candidates) > 1 or '\\"' in sample:
        import clevercsv  # 16 MB, which a file with nothing to detect need not pay

        clevercsv.field_size_limit(max(len(sample), LONGEST_CELL))
        if found := clevercsv.Sniffer().sniff(sample, delimiters=candidates):
            separator = given or found.delimiter or ","
            escape = "\\" if found.escapechar == "\\" else None
    if not given and "\t" in sample and separator in ("\t", SPACES):
        separator = SPACES if _tabs_only_align(uncommented[len(uncommented) // 2 :]) else "\t"
    padded = separator != SPACES and f'{separator} "' in sample  # Arrow cannot read a space before an opening quote
    return {"delimiter": separator, "escapechar": escape, "skipinitialspace": padded}


def _tabs_only_align(lines: list[str]) -> bool:
    """Whether white space of any kind gives even rows, while tabs alone give uneven ones or several numbers a cell."""
    if len({len(_CELL_BETWEEN_SPACES.findall(line)) for line in lines}) > 1:
        return False
    rows = [line.split("\t") for line in lines]
    return len(set(map(len, rows))) > 1 or len(rows[-1]) == 1 or any(map(_is_several_numbers, rows[-1]))


def _is_several_numbers(cell: str) -> bool:
    parts = cell.split()
    return len(parts) > 1 and all(readings(part) or part in MISSING_MARKERS for part in parts) and not readings(cell)
