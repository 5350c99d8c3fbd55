"""One pass over the files, as `fit` and `predict` both make it."""

import argparse
import os
from collections.abc import Callable

from streamridge.cli.omissions import Omissions
from streamridge.cli.reading.cells import Conventions
from streamridge.cli.reading.reader import Reader
from streamridge.cli.reading.source import STANDARD_INPUT, open_table


def for_each_file(options: argparse.Namespace, omissions: Omissions, use: Callable[[str, Reader], None]) -> None:
    """Call `use` with the path and reader of each file that has rows."""
    conventions = Conventions(
        missing=tuple(marker.strip() for marker in options.missing),
        decimal=options.decimal,
        separator=options.separator,
        header=options.header,
        encoding=options.encoding,
        time_format=getattr(options, "time_format", None),
    )
    for path in options.files:
        if path != STANDARD_INPUT:
            os.stat(path)  # a mistyped last name should not wait for the first file to be read
    for path in options.files:
        with open_table(path, conventions) as table:
            reader = Reader(table, conventions)
            if reader.is_empty:
                omissions.notes.append(f"{table.name} has no rows")
            else:
                use(path, reader)
                omissions.notes += reader.notes
