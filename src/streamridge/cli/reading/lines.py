"""Cutting text into runs of whole records, each of which knows its line in the file."""

import csv
import io
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress, islice
from typing import Any, TextIO, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamridge.cli.errors import CommandError
from streamridge.cli.reading.conventions import LineRange
from streamridge.cli.reading.fingerprints import Fingerprint
from streamridge.cli.reading.stray_quotes import may_be_rows

RUN_CHARACTERS = 1 << 19
# Each column of a run has a fixed cost, so a wide file gets longer runs, up to a limit.
USUAL_RUN_LINES = 2000
_LONGEST_RUN = 1 << 23

Dialect = dict[str, Any]  # arguments of csv.reader
Parsed = TypeVar("Parsed")


@dataclass(frozen=True)
class Run:
    """Records of one line each. They stay in one piece, since most runs never need to be split."""

    content: bytes  # UTF-8, with a line feed after each record
    lines: NDArray[np.int64]

    def records(self) -> list[str]:
        return self.content.decode().split("\n")[:-1]

    def where(self, chosen: NDArray[np.bool_]) -> "Run":
        records = compress(self.content.splitlines(keepends=True), chosen.tolist())
        return Run(b"".join(records), self.lines[chosen])

    def without_blank_lines(self) -> "Run":
        return self.where(np.array([bool(record.strip()) for record in self.records()], dtype=bool))

    def with_single_spaces(self) -> "Run":
        """For columns that are aligned with any number of spaces and tabs."""
        return replace(self, content=b"\n".join([b" ".join(line.split()) for line in self.content.split(b"\n")]))


class TextSource:
    """A text stream, read once. Its `opening`, and then its longer `head`, can be looked at until `runs` starts."""

    def __init__(
        self, name: str, text: TextIO, chosen: LineRange, fingerprint: Fingerprint, *, may_grow: bool = False
    ) -> None:
        """If it `may_grow`, a last line with no line end is left out."""
        self.name = name
        self.fingerprint = fingerprint
        self._text = text
        self._may_grow = may_grow
        self._ends_mid_line = False
        self._lines_left = None if chosen.last is None else chosen.last - chosen.first + 1
        skipped = islice(text, chosen.first - 1)
        while some := list(islice(skipped, USUAL_RUN_LINES)):
            fingerprint.add_lines(b"\n" * len(some))
        self.opening = self._unread = text.read(RUN_CHARACTERS)

    @cached_property
    def head(self) -> str:
        head = self._read(RUN_CHARACTERS)
        wanted = USUAL_RUN_LINES * len(head) // (head.count("\n") + 1)
        self._run_characters = min(max(wanted, RUN_CHARACTERS), _LONGEST_RUN)
        return head + self._read(self._run_characters - RUN_CHARACTERS)

    @property
    def is_long(self) -> bool:
        return len(self.head) >= RUN_CHARACTERS

    @property
    def _next_line(self) -> int:
        """The fingerprint does the counting, so that the length of a learned file is in the same lines as its rows."""
        return self.fingerprint.length + 1

    def waiting_line(self) -> int | None:
        """The line that was left out, once all runs have been read."""
        return self._next_line if self._may_grow and self._ends_mid_line else None

    def runs(self, dialect: Dialect | None = None) -> Iterator[Run]:
        """With a CSV dialect, a line break between quotes does not end a record, and becomes a space."""
        text = self.head
        while text:
            first = self._next_line
            if dialect and '"' in text:
                text = "\n".join(self._join_quoted(iter(text.split("\n")[:-1]), first, dialect)) + "\n"
            content = text.encode()
            self.fingerprint.add_lines(content)
            yield Run(content, np.arange(first, self._next_line))
            text = self._read(self._run_characters)

    def pieces(self) -> Iterator[str]:
        """In place of `head` and `runs`, for a format whose records are not lines."""
        return chain([self.opening], iter(lambda: self._text.read(RUN_CHARACTERS), ""))

    def _read(self, characters: int) -> str:
        """That many, and on to the end of a line."""
        if self._ends_mid_line:  # whatever was written since is the rest of that line
            return ""
        text = self._unread + self._text.read(characters - len(self._unread)) + self._text.readline()
        self._unread = ""
        if self._lines_left is not None:
            kept = list(islice(io.StringIO(text), self._lines_left))
            text, self._lines_left = "".join(kept), self._lines_left - len(kept)
        self._ends_mid_line = bool(text) and not text.endswith("\n")
        if self._ends_mid_line:
            return text[: text.rfind("\n") + 1] if self._may_grow else f"{text}\n"
        return text

    def _join_quoted(self, lines: Iterator[str], number: int, dialect: Dialect) -> Iterator[str]:
        """One string per line: a record on the line where it starts, and a blank for each line that it runs on to."""
        for line in lines:
            parts = [line]
            if _may_end_within_quotes(line, dialect):
                try:
                    following = _copying(chain(lines, iter(lambda: self._read(0), "")), into=parts)
                    next(csv.reader(chain([line], following), strict=True, **dialect))
                except csv.Error as error:
                    if len(parts) > 1 or line.count('"') % 2:  # or else it is only text after a closing quote
                        complaint = f"a quoted cell is not closed properly ({error}); mend its quotes"
                        raise CommandError(f"{self.name} line {number}: {complaint}") from error
                if len(parts) > 1 and may_be_rows(parts, dialect):
                    raise CommandError(
                        f"{self.name} line {number}: a quote joins it and the lines up to {number + len(parts) - 1} "
                        "into one row, but they also read as rows of their own; if they are, remove the stray quotes, "
                        "and if not, remove the line breaks from that cell"
                    )
            yield " ".join(parts)
            yield from [""] * (len(parts) - 1)
            number += len(parts)


def parse_ahead(runs: Iterator[Run], parse: Callable[[Run], Parsed], threads: int = 1) -> Iterator[Parsed]:
    """Threads parse the next runs while the caller uses this one. Reading stays here, where Ctrl-C can end it."""
    with ThreadPoolExecutor(threads) as parser:
        pending: deque[Future[Parsed]] = deque()
        for run in runs:
            pending.append(parser.submit(parse, run))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _may_end_within_quotes(line: str, dialect: Dialect) -> bool:
    """Whether its last quote stands where a cell starts. Counting the quotes would be misled by an inch mark."""
    if dialect["escapechar"] and dialect["escapechar"] in line:
        return True
    before, quote, _ = line.replace('""', "").rpartition('"')
    return bool(quote) and before[-1:] in ("", " ", "\t", dialect["delimiter"])


def _copying(lines: Iterator[str], into: list[str]) -> Iterator[str]:
    for line in lines:
        into.append(line.removesuffix("\n"))
        yield line
