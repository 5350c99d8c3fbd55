"""Getting at the bytes of a table: in a folder, in an archive, or compressed."""

import io
import os
import shutil
import sys
import tempfile
import zipfile
from contextlib import ExitStack
from pathlib import Path, PurePath
from typing import IO, Any, cast
from urllib.parse import unquote

from xopen import xopen

from streamridge.cli.errors import CommandError
from streamridge.cli.reading.table import listing

STANDARD_INPUT = "-"

Bytes = io.BufferedReader

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def files_at(path: str) -> list[str]:
    """The file itself, or those in a folder."""
    if path == STANDARD_INPUT:
        return [path]
    os.stat(path)  # a mistyped last name should not wait for the first file to be read
    folder = Path(path)
    if not folder.is_dir():
        return [path]
    if (folder / "_delta_log").exists():
        raise CommandError(f"{path} is a Delta table, whose files also hold deleted rows; export it as Parquet")
    files = sorted(file for file in folder.rglob("*") if file.is_file() and not is_hidden(file.relative_to(folder)))
    if not files:
        raise CommandError(f"{path} is a folder with no files")
    return list(map(str, files))


def partition_cells(path: str) -> dict[str, str]:
    """The columns that the folders above a file stand for.

    >>> partition_cells("sales/city=New%20York/year=2025/part-0.parquet")
    {'city': 'New York', 'year': '2025'}
    """
    pairs = (folder.split("=", 1) for folder in PurePath(path).parent.parts if "=" in folder)
    return {unquote(name): "" if value == _NULL_PARTITION else unquote(value) for name, value in pairs}


def is_file(path: str) -> bool:
    """Whether `path` can be read more than once, unlike a pipe."""
    return path != STANDARD_INPUT and Path(path).is_file()


def open_bytes(path: str, opened: ExitStack) -> Bytes:
    if path == STANDARD_INPUT:
        return cast(Bytes, sys.stdin.buffer)
    # Opened by its descriptor, the stream has no name, whose ending would overrule what its content says.
    return opened.enter_context(open(os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0)), "rb"))


def decompressed(name: str, stream: Bytes) -> Bytes:
    """Of gzip, bzip2, xz or zstd; any other stream is returned as it is."""
    content = cast(Bytes, xopen(stream, "rb", threads=0))
    return stream if content is stream else io.BufferedReader(_Unpacked(name, content))


def temporary_copy(stream: Bytes, opened: ExitStack) -> Bytes:
    """For the formats whose index is at their end."""
    copy = opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 (the stack closes it)
    shutil.copyfileobj(stream, copy)
    copy.seek(0)
    return cast(Bytes, copy)


def open_member(name: str, archive: zipfile.ZipFile, chosen: str | None) -> Bytes:
    members = [member for member in archive.namelist() if not (member.endswith("/") or is_hidden(PurePath(member)))]
    if chosen not in members and len(members) != 1:
        raise CommandError(f"{name} holds {listing(members) or 'no files'}; choose one with --sheet NAME, or unzip it")
    try:
        return io.BufferedReader(_Unpacked(name, archive.open(chosen if chosen in members else members[0])))
    except RuntimeError as error:  # it needs a password, or a method that Python lacks
        raise CommandError(f"cannot read {name}: {error}; unzip it first") from error


class _Unpacked(io.RawIOBase):
    """Says which file is damaged. Each of the decompressors has errors of its own, with no common base."""

    def __init__(self, name: str, content: IO[bytes]) -> None:
        self._name, self._content = name, cast(Bytes, content)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self._content.readinto(buffer)
        except Exception as error:
            raise CommandError(f"{self._name} is a damaged or incomplete compressed file: {error}") from error


def is_hidden(path: PurePath) -> bool:
    """Such as Spark's _SUCCESS and checksums, and an archive's __MACOSX. As in Spark, `_day=0` is a partition."""
    return any(part.startswith(".") or (part.startswith("_") and "=" not in part) for part in path.parts)
