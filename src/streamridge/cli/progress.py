"""A progress bar, on a terminal only."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import PurePath

from tqdm import tqdm

from streamridge.cli.omissions import counted
from streamridge.cli.reading.table import CellBlock, FileTable

_WITH_END = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
_ENDLESS = "{desc} {elapsed}{postfix}"


@contextmanager
def with_progress_bar(table: FileTable, *, wanted: bool) -> Iterator[FileTable]:
    """The same table, whose blocks move the bar."""
    name, layout = PurePath(table.name).name, _WITH_END if table.fraction_read else _ENDLESS
    hidden = not (wanted and sys.stderr.isatty())

    def blocks() -> Iterator[CellBlock]:
        rows = 0
        for block in table.blocks:
            yield block
            rows += len(block.lines)
            bar.set_postfix_str(counted(rows, "row"), refresh=False)
            bar.update(min(table.fraction_read(block.lines[-1]), 1) - bar.n if table.fraction_read else 0)

    with tqdm(desc=name, total=1, bar_format=layout, leave=False, miniters=0, disable=hidden) as bar:
        yield replace(table, blocks=blocks())
