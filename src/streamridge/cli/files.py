"""One pass over the files, as `fit` and `predict` both make it."""

import argparse
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from streamridge.cli.omissions import Omissions
from streamridge.cli.reading.containers import files_at
from streamridge.cli.reading.conventions import Conventions, LineRange
from streamridge.cli.reading.reader import Reader
from streamridge.cli.reading.source import open_table


def for_each_file(options: argparse.Namespace, omissions: Omissions, use: Callable[[str, Reader], None]) -> None:
    """Call `use` with the path and reader of each file that has rows."""
    given: dict[str, Any] = {field.name: getattr(options, field.name, None) for field in fields(Conventions)}
    given["missing"] = tuple(marker.strip() for marker in options.missing)
    given["lines"] = LineRange(*options.lines or ())
    conventions = Conventions(**given)
    for path in [file for argument in options.files for file in files_at(argument)]:
        with open_table(path, conventions) as table:
            reader = Reader(table, conventions)
            if reader.is_empty:
                omissions.notes.append(f"{table.name} has no rows")
            else:
                use(path, reader)
                omissions.notes += reader.notes
