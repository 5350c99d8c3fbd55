"""Naming a file as a source of rows, so that a state counts each of its rows once."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from streamridge.cli.reading.source import is_file

_FINGERPRINT_BYTES = 1 << 20


def source_name(path: str, known: Iterable[str]) -> str | None:
    """The source among `known` that this file is, or else a new name for it; None for a pipe.

    A file is known by its base name and first bytes. It stays the same source when it is moved or grows,
    and becomes another when it is written afresh, like a daily export.
    """
    if not is_file(path):
        return None
    with open(path, "rb") as file:
        head = file.read(_FINGERPRINT_BYTES)

    def name_by(length: int) -> str:
        return f"{Path(path).name}#{length}-{hashlib.sha256(head[:length]).hexdigest()[:16]}"

    for source in known:
        match = re.fullmatch(rf"{re.escape(Path(path).name)}#(\d+)-\w+", source)
        if match and name_by(int(match[1])) == source:
            return source
    return name_by(len(head))
