"""A JSON array of objects, which ijson turns into JSON Lines in constant memory."""

import json
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import replace

import ijson

from streamridge.cli.errors import CommandError
from streamridge.cli.reading.conventions import LineRange
from streamridge.cli.reading.json_lines import open_json_lines
from streamridge.cli.reading.lines import TextSource
from streamridge.cli.reading.table import FileTable


def arrays_within(opening: str) -> list[str]:
    """The arrays of objects in the object that a text starts with, as far as the text goes.

    >>> arrays_within('{"tags": ["a"], "result": {"rows": [{"x": 1, "parts": [{"n": 1}]}, {"x"')
    ['result.rows']
    """
    found: list[str] = []
    depth = 0  # in arrays
    with suppress(ijson.JSONError):
        for path, event, _ in ijson.parse(opening.encode(errors="replace"), buf_size=1 << 10):
            depth += (event == "start_array") - (event == "end_array")
            if event == "start_map" and depth == 1 and path.endswith(".item"):
                found.append(path.removesuffix(".item"))
            if event == "end_map" and not path:
                break
    return list(dict.fromkeys(found))


def open_json_array(lines: TextSource, opened: ExitStack, within: str | None = None) -> FileTable:
    """The array that is the file, or the one `within` each of its objects, such as the pages of an answer."""
    copy = opened.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8"))  # noqa: SIM115 (the stack closes it)
    encode = json.JSONEncoder(default=float).encode  # ijson gives a fraction as a Decimal
    pieces = ijson.from_iter(piece.encode() for piece in lines.pieces())
    items = ijson.items(pieces, f"{within}.item" if within else "item", multiple_values=True)
    try:
        copy.writelines(f"{encode(item)}\n" for item in items)
    except ijson.JSONError as error:
        raise CommandError(f"{lines.name} is not valid JSON: {' '.join(str(error).split())}") from error
    if not copy.tell():
        raise CommandError(f"{lines.name} is an empty array")
    copy.seek(0)
    return replace(open_json_lines(TextSource(lines.name, copy, LineRange(), lines.fingerprint)), unit="item")
