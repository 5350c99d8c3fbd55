"""Opening a file or standard input as a FileTable, whatever its format."""

import csv
import io
import json
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from streamridge.cli.errors import CommandError
from streamridge.cli.reading import containers
from streamridge.cli.reading.containers import STANDARD_INPUT, Bytes
from streamridge.cli.reading.conventions import Conventions
from streamridge.cli.reading.delimited import open_delimited
from streamridge.cli.reading.fingerprints import Fingerprint
from streamridge.cli.reading.lines import TextSource
from streamridge.cli.reading.table import FileTable

_PARQUET, _ZIP, _OLD_WORKBOOK = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}  # of Excel and of OpenDocument
_JSON = re.compile(r'^(\[\s*)?\{\s*"(?!")|\A\[\s*[\[\]]', re.MULTILINE)  # on any early line: a log may have a banner
_BANNER_CHARACTERS = 2000
_LIBSVM = re.compile(r"[-+.\de]+( qid:\d+)?( +[1-9]\d*:[-+.\de]+){2}")


@contextmanager
def open_table(
    path: str, conventions: Conventions, fingerprint: Fingerprint | None = None, *, may_grow: bool = False
) -> Iterator[FileTable]:
    """The table in a file. Its first bytes tell the format, since a pipe has no name to tell it.

    What is read is added to the `fingerprint`. If a plain text file `may_grow`, an unfinished last line is left out.
    The modules of the rarer formats are imported on demand, as they cost memory that CSV need not pay.
    """
    name = "standard input" if path == STANDARD_INPUT else path
    fingerprint, constants = fingerprint or Fingerprint(), containers.partition_cells(path)
    fingerprint.context = json.dumps(constants)
    with _naming_the_file_in_errors(name, conventions), ExitStack() as opened:
        raw = containers.open_bytes(path, opened)
        size = os.path.getsize(path) if containers.is_file(path) else 0
        content = containers.decompressed(name, raw)

        def seekable() -> Bytes:
            return raw if content is raw and size else containers.temporary_copy(content, opened)

        is_workbook = _starts_with(content, _OLD_WORKBOOK)
        if _starts_with(content, _ZIP):
            content = seekable()
            archive = opened.enter_context(zipfile.ZipFile(content))
            is_workbook = not _WORKBOOK_MEMBERS.isdisjoint(archive.namelist())
            content.seek(0)
            if not is_workbook:
                content = containers.open_member(name, archive, conventions.sheet)

        if is_workbook:
            from streamridge.cli.reading.sheets import sheet_as_csv

            lines = TextSource(name, sheet_as_csv(name, seekable(), conventions.sheet), conventions.lines, fingerprint)
            table = replace(open_delimited(lines, replace(conventions, separator=",")), unit="row")
        elif _starts_with(content, _PARQUET):
            from streamridge.cli.reading.parquet import open_parquet

            table = open_parquet(name, seekable(), fingerprint, conventions)
        else:
            # JSON's rule holds for any Unicode text: it is UTF-8 unless a byte-order mark or zero bytes say otherwise.
            text = io.TextIOWrapper(content, conventions.encoding or json.detect_encoding(content.peek(4)[:4]))
            opened.callback(text.detach)  # standard input is not ours to close
            may_grow &= content is raw and size > 0
            lines = TextSource(name, text, conventions.lines, fingerprint, may_grow=may_grow)
            table = _open_text(lines, conventions, opened)
            if size and table.unit == "line":  # an array's items are read from a copy
                table = replace(table, fraction_read=lambda line: raw.tell() / size)
        yield table.with_constants(constants)


def _open_text(lines: TextSource, conventions: Conventions, opened: ExitStack) -> FileTable:
    name, opening = lines.name, lines.opening.lstrip()
    if _LIBSVM.match(opening):
        raise CommandError(
            f"{name} is in libsvm's sparse format, which the command does not read; "
            "in Python, pass the result of sklearn.datasets.load_svmlight_file to StreamingRidge.update"
        )
    json_start = _JSON.search(opening[:_BANNER_CHARACTERS])
    if json_start:
        from streamridge.cli.reading.json_array import arrays_within, open_json_array
        from streamridge.cli.reading.json_lines import open_json_lines

        if json_start[0].startswith("["):
            return open_json_array(lines, opened)
        if conventions.sheet in (arrays := arrays_within(opening)):
            return open_json_array(lines, opened, within=conventions.sheet)
    if not lines.head.strip():
        raise CommandError(f"{name} has no finished line yet" if lines.waiting_line() else f"{name} is empty")
    table = open_json_lines(lines, arrays) if json_start else open_delimited(lines, conventions)
    return replace(table, waiting_line=lines.waiting_line)


def _starts_with(content: Bytes, signature: bytes) -> bool:
    return content.peek(len(signature)).startswith(signature)


@contextmanager
def _naming_the_file_in_errors(name: str, conventions: Conventions) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise CommandError(
            f"{name} is not {(conventions.encoding or 'utf-8').removesuffix('-sig')} text; expected CSV, JSON, Parquet "
            "or a workbook, compressed or not; for other text give --encoding, such as cp1252"
        ) from error
    except zipfile.BadZipFile as error:
        raise CommandError(f"{name} is a damaged or incomplete zip file or workbook: {error}") from error
    except csv.Error as error:
        raise CommandError(f"cannot read {name} as CSV: {error}") from error
