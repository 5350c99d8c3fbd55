"""Knowing a file again by its rows, so that a state counts each of them once.

The name says nothing: logs are renamed and gzipped, and a daily export is written afresh under one name.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamridge import StreamingRidge
from streamridge.cli.errors import CommandError
from streamridge.cli.memos import recall, remember
from streamridge.cli.reading.arrays import text_cells
from streamridge.cli.reading.reader import Reader, Rows
from streamridge.cli.reading.table import Block

_OPENING_ROWS = 16


class Stamp(NamedTuple):
    """How a source began when it was learned."""

    source: str
    opening: list[str]  # a digest of each of the first rows, which shows a likeness even after an edit
    n_rows: int
    digest: str  # of that many rows and their line numbers

    @property
    def file(self) -> str:
        return self.source.rpartition("#")[0]

    def resembles(self, other: "Stamp") -> bool:
        """Whether half the first rows agree: in place, or anywhere under one name, as after a deleted line."""
        pairs = list(zip(self.opening, other.opening, strict=False))
        in_place = sum(ours == theirs for ours, theirs in pairs)
        anywhere = len(set(self.opening) & set(other.opening)) if self.file == other.file else 0
        return 2 * max(in_place, anywhere) >= len(pairs)


class KnownFiles:
    """The longest stamp of each of a state's sources, indexed so that thousands of files stay quick."""

    def __init__(self, ridge: StreamingRidge) -> None:
        self._by_row: defaultdict[str, dict[str, Stamp]] = defaultdict(dict)
        for stamp in sorted(_stamps(ridge), key=lambda stamp: stamp.n_rows):
            self.add(stamp)

    def add(self, stamp: Stamp) -> None:
        for row in stamp.opening:
            self._by_row[row][stamp.source] = stamp

    def like(self, stamp: Stamp) -> list[Stamp]:
        candidates = {source: known for row in stamp.opening for source, known in self._by_row.get(row, {}).items()}
        return [known for known in candidates.values() if known.resembles(stamp)]


class Source:
    """A file as a source of `ridge`: one that it knows, perhaps grown since, or else a new one."""

    def __init__(self, ridge: StreamingRidge, known: KnownFiles, reader: Reader, *, only_finished: bool) -> None:
        self._ridge, self._table = ridge, reader.table
        start = reader.start(only_finished=only_finished)
        start = start.as_text() if start.as_text else start
        digest = _digest_of_rows(start)
        now = Stamp(f"{Path(self._table.name).name}#{digest}", _opening(start), len(start.lines), digest)
        alike = known.like(now)
        same = next((stamp for stamp in alike if _digest_of_rows(start.head(stamp.n_rows)) == stamp.digest), None)
        if alike and not same:
            raise CommandError(
                f"{self._table.name} starts much like the {alike[0].file} that was learned, but was edited or cut "
                "short, so rows could count twice; fit afresh without it, or pipe it in as - if all its rows are new"
            )
        self.name = same.source if same else now.source
        if same and same.file != now.file:
            reader.notes.append(f"{self._table.name} was learned before as {same.file}; only later lines were added")
        if now.n_rows >= (2 * same.n_rows if same else 1):  # memos cannot be removed, so a growing file gets few
            known.add(stamp := now._replace(source=self.name))
            remember(ridge, "file", stamp)
        self._unfinished = [memo[1:] for memo in recall(ridge, "unfinished") if memo[0] == self.name]

    def watch_unfinished_line(self, rows: Rows) -> None:
        """A last line with no line end may be half written. If one was learned, it must not have changed since."""
        for line, digest in self._unfinished:
            if line in rows.lines and _digest_of_values(rows, line) != digest:
                raise CommandError(
                    f"{self._table.place(line)} was learned when it was half written; fit afresh, with --resume from "
                    "the first run on, which waits for a line's end"
                )
        if (last := int(rows.lines[-1])) == self._table.unfinished_line():
            remember(self._ridge, "unfinished", [self.name, last, _digest_of_values(rows, last)])


def check_files_differ(ridge: StreamingRidge, other: StreamingRidge, refusal: str) -> None:
    known = KnownFiles(ridge)
    for theirs in _stamps(other):
        if ours := known.like(theirs):
            raise CommandError(
                f"{refusal}: its {theirs.file} starts like their {ours[0].file}, so rows could count twice; "
                "add a file that has grown with `fit --resume`, or pipe it in as - if all its rows are new"
            )


def _stamps(ridge: StreamingRidge) -> list[Stamp]:
    return [Stamp(*memo) for memo in recall(ridge, "file")]


def _opening(block: Block) -> list[str]:
    """Here and below, the columns' names and order do not count, nor do keys of JSON that only later rows have."""
    columns = map(text_cells, block.head(_OPENING_ROWS).columns.values())
    return [_digest(sorted(filter(None, cells))) for cells in zip(*columns, strict=True)]


def _digest_of_rows(block: Block) -> str:
    columns = sorted(_digest(cells) for cells in map(text_cells, block.columns.values()) if any(cells))
    return _digest([*columns, str(block.lines[:1]), str(block.lines[-1:])])


def _digest_of_values(rows: Rows, line: int) -> str:
    row = np.searchsorted(rows.lines, line)
    columns = [*rows.columns.values(), *([] if rows.times is None else [rows.times])]
    return _digest(sorted(str(values[row]) for values in columns))


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]
