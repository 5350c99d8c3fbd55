"""A JSON array of objects, which ijson turns into JSON Lines in constant memory."""

import json
import tempfile
from contextlib import ExitStack
from dataclasses import replace

import ijson

from streamridge.cli.errors import CommandError
from streamridge.cli.reading.conventions import LineRange
from streamridge.cli.reading.json_lines import open_json_lines
from streamridge.cli.reading.lines import TextSource
from streamridge.cli.reading.table import FileTable


def open_json_array(lines: TextSource, opened: ExitStack) -> FileTable:
    copy = opened.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8"))  # noqa: SIM115 (the stack closes it)
    encode = json.JSONEncoder(default=float).encode  # ijson gives a fraction as a Decimal
    pieces = ijson.from_iter(piece.encode() for piece in lines.pieces())
    try:
        copy.writelines(f"{encode(item)}\n" for item in ijson.items(pieces, "item"))
    except ijson.JSONError as error:
        raise CommandError(f"{lines.name} is not valid JSON: {' '.join(str(error).split())}") from error
    if not copy.tell():
        raise CommandError(f"{lines.name} is an empty array")
    copy.seek(0)
    return replace(open_json_lines(TextSource(lines.name, copy, LineRange(), lines.fingerprint)), unit="item")
