"""Opening a file or standard input as a Table, whatever its format."""

import csv
import gzip
import io
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import cast

from streamridge.cli.errors import CommandError
from streamridge.cli.reading.cells import Conventions
from streamridge.cli.reading.delimited import open_delimited
from streamridge.cli.reading.json_lines import open_json_lines
from streamridge.cli.reading.lines import Lines
from streamridge.cli.reading.table import Table

STANDARD_INPUT = "-"

_GZIP, _PARQUET = b"\x1f\x8b", b"PAR1"
_JSON_ARRAY = re.compile(r"\[\s*[{\[]")
_JSON_OBJECT = re.compile(r'^\{\s*"(?!")', re.MULTILINE)  # on any early line, since a log may start with a banner


@contextmanager
def open_table(path: str, conventions: Conventions) -> Iterator[Table]:
    """The table in a file. Its first bytes tell the format, since a pipe has no name to tell it."""
    name = "standard input" if path == STANDARD_INPUT else path
    with _naming_the_file_in_errors(name, conventions), ExitStack() as opened:
        if path == STANDARD_INPUT:
            raw = cast(io.BufferedReader, sys.stdin.buffer)
        else:
            raw = opened.enter_context(open(path, "rb"))
        size = Path(path).stat().st_size if is_file(path) else 0
        content = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP) else raw

        if content.peek(4).startswith(_PARQUET):
            from streamridge.cli.reading.parquet import open_parquet  # costs memory that text need not pay

            if content is raw and size:
                yield open_parquet(name, raw)
            else:  # Parquet's index is at its end
                copy = opened.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(content, copy)
                yield open_parquet(name, copy)
            return

        text = io.TextIOWrapper(content, encoding=conventions.encoding)
        opened.callback(text.detach)  # standard input is not ours to close
        lines = Lines(name, text, lambda: raw.tell() / size if size else None)
        opening = lines.head.lstrip()[:2000]
        if not opening:
            raise CommandError(f"{name} is empty")
        if _JSON_ARRAY.match(opening):
            raise CommandError(f"{name} is a JSON array; expected one object per line, as `jq -c '.[]'` writes")
        table = open_json_lines(lines) if _JSON_OBJECT.search(opening) else open_delimited(lines, conventions)
        can_grow = content is raw and size > 0
        yield replace(table, unfinished_line=lambda: lines.unfinished_line) if can_grow else table


def is_file(path: str) -> bool:
    """Whether `path` can be read more than once, unlike a pipe."""
    return path != STANDARD_INPUT and Path(path).is_file()


@contextmanager
def _naming_the_file_in_errors(name: str, conventions: Conventions) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise CommandError(
            f"{name} is not {conventions.encoding.removesuffix('-sig')} text; "
            "expected CSV, JSON Lines or Parquet, plain or gzipped; for other text give --encoding, such as cp1252"
        ) from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise CommandError(f"{name} is a damaged or incomplete gzip file: {error}") from error
    except csv.Error as error:
        raise CommandError(f"cannot read {name} as CSV: {error}") from error
