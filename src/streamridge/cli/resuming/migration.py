"""Bringing the memos of an earlier release's state up to date, as it is opened. No other file knows their old forms.

Release 0.1.0 had no metadata, so it kept each memo as the name of a source with no rows. It knew a file by a stamp: the
cells of its first block, its name without a folder, and a count of lines. Only the file itself can turn a stamp into
the hash of all that was learned, so a stamp stays in the state until a run meets its file.
"""

import argparse
import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from streamridge.cli.errors import CommandError
from streamridge.cli.files import Files
from streamridge.cli.memos import PREFIX, recall, remember, remember_option, replace_memos
from streamridge.cli.omissions import Omissions
from streamridge.cli.reading.arrays import text_cells
from streamridge.cli.reading.containers import is_file, partition_cells
from streamridge.cli.reading.conventions import Conventions
from streamridge.cli.reading.fingerprints import Fingerprint
from streamridge.cli.reading.reader import FileReader, ParsedRows
from streamridge.cli.reading.source import open_table
from streamridge.cli.resuming.known_files import OPENING, LearnedFile, in_any_folder
from streamridge.cli.selection import resumed_columns
from streamridge.distributed.partitioned import Stream


@dataclass(frozen=True)
class _Stamp:
    first_row: str  # a digest of it
    n_rows: int
    digest: str  # of that many rows and their line numbers
    unfinished: list[tuple[int, str]]  # lines that were learned with no line end, and the digests of their values


def migrate(ridge: Stream) -> None:
    _move_sources_to_metadata(ridge)
    files = {memo["digest"]: dict(memo) for memo in recall(ridge, "file")}
    if recall(ridge, "stamp") or any("old_stamp" in memo for memo in files.values()):
        remember_option(ridge, "vectors_as_text", True)  # or a Parquet file that has some would seem to be another
    for digest, memo in files.items():
        if stamp := memo.pop("old_stamp", None):  # where release 0.2.0 kept it
            remember(ridge, "stamp", digest, stamp)
    replace_memos(ridge, "file", files)


def _move_sources_to_metadata(ridge: Stream) -> None:
    positions = ridge.positions
    memos: defaultdict[str, list[Any]] = defaultdict(list)
    for source in positions:
        if source.startswith(PREFIX):
            kind, _, value = source.removeprefix(PREFIX).partition(":")
            memos[kind].append(json.loads(value))
            ridge.reset_source(source)

    for option in ("missing", "weights", "time", "time_format"):
        for value in memos[option]:
            remember_option(ridge, option, value)
    if memos["time"]:
        remember_option(ridge, "time_unit", "s")  # every number was seconds then

    longest_stamps = {memo[0]: memo for memo in sorted(memos["file"], key=lambda memo: memo[2])}
    for source, opening, n_rows, digest in longest_stamps.values():
        if source in positions and opening:
            unfinished = [(line, values) for of_source, line, values in memos["unfinished"] if of_source == source]
            file = LearnedFile([in_any_folder(source.rpartition("#")[0])], positions[source] - 1, digest)
            remember(ridge, "file", digest, asdict(file))
            remember(ridge, "stamp", digest, asdict(_Stamp(opening[0], n_rows, digest, unfinished)))
            ridge.reset_source(source)


def hash_stamped_files(ridge: Stream, options: argparse.Namespace) -> None:
    """Give each stamp that one of the run's files starts with the hash of that file's learned lines in its place."""
    stamps = {memo["digest"]: _Stamp(**memo) for memo in recall(ridge, "stamp")}
    if not stamps:
        return
    files = {memo["digest"]: LearnedFile(**memo) for memo in recall(ridge, "file")}
    run = Files(options, Omissions())
    conventions = run.conventions
    for path in filter(is_file, run.paths):
        for stamp in _stamps_of(path, conventions, [stamps[digest] for digest in stamps if digest in files]):
            old = files[stamp.digest]
            fingerprint = Fingerprint(sorted({min(OPENING, old.length), old.length}))
            with open_table(path, conventions, fingerprint) as table:
                for rows in FileReader(table, conventions).read(resumed_columns(ridge, table, options).request):
                    for line in _changed_lines(stamp, rows):
                        raise CommandError(f"{table.place(line)} was learned when it was half written; fit afresh")
                    if rows.lines[-1] >= old.length:
                        break
            digest = fingerprint.digests.get(old.length)
            if digest and digest not in files:
                names = [os.path.normpath(path)] if old.was_named(path) else old.names
                files[digest] = replace(old, names=names, digest=digest, opening=fingerprint.digests.get(OPENING))
                del files[stamp.digest]
    replace_memos(ridge, "file", {digest: asdict(file) for digest, file in files.items()})
    replace_memos(ridge, "stamp", {digest: asdict(stamps[digest]) for digest in stamps if digest in files})


def _stamps_of(path: str, conventions: Conventions, stamps: list[_Stamp]) -> list[_Stamp]:
    with open_table(path, conventions) as table:
        block = next(table.blocks, None)
    if block is None:
        return []
    block = block.as_text() if block.as_text else block
    columns = [text_cells(cells) for name, cells in block.columns.items() if name not in partition_cells(path)]
    first_row = _digest(sorted(filter(None, (cells[0] for cells in columns))))

    def digest_of_rows(count: int) -> str:
        digests = sorted(_digest(cells[:count]) for cells in columns if any(cells[:count]))
        return _digest([*digests, str(block.lines[:1]), str(block.lines[:count][-1:])])

    return [stamp for stamp in stamps if stamp.first_row == first_row and stamp.digest == digest_of_rows(stamp.n_rows)]


def _changed_lines(stamp: _Stamp, rows: ParsedRows) -> Iterator[int]:
    columns = [*(rows.numbers | rows.labels).values(), *rows.times.values()]
    for line, digest in stamp.unfinished:
        for row in np.flatnonzero(rows.lines == line):
            if _digest(sorted(str(values[row]) for values in columns)) != digest:
                yield line


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]
