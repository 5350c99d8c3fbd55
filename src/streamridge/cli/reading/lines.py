"""Cutting text into runs of whole records, each of which knows its line in the file."""

import csv
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, compress
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from streamridge.cli.errors import CommandError

RUN_CHARACTERS = 1 << 19
# Each column of a run has a fixed cost, so a wide file gets longer runs, up to a limit.
USUAL_RUN_LINES = 2000
_LONGEST_RUN = 1 << 23

Dialect = dict[str, Any]  # arguments of csv.reader


@dataclass(frozen=True)
class Run:
    """Records of one line each. They stay in one piece, since most runs never need to be split."""

    content: bytes  # UTF-8, with a line feed after each record
    lines: NDArray[np.int64]
    fraction_read: float | None

    def records(self) -> list[str]:
        return self.content.decode().split("\n")[:-1]

    def where(self, chosen: NDArray[np.bool_]) -> "Run":
        records = compress(self.content.splitlines(keepends=True), chosen.tolist())
        return Run(b"".join(records), self.lines[chosen], self.fraction_read)

    def without_blank_lines(self) -> "Run":
        return self.where(np.array([bool(record.strip()) for record in self.records()], dtype=bool))


class Lines:
    """A text stream, read once. Its head can be looked at until `runs` starts."""

    def __init__(self, name: str, text: TextIO, fraction_read: Callable[[], float | None]) -> None:
        self.name = name
        self.unfinished_line: int | None = None  # the last, if it has no line end; known once its run is made
        self._ends_mid_line = False
        self._text = text
        self._fraction_read = fraction_read
        self.head = self._read(RUN_CHARACTERS)
        self.is_long = len(self.head) >= RUN_CHARACTERS
        wanted = USUAL_RUN_LINES * len(self.head) // (self.head.count("\n") + 1)
        self._run_characters = min(max(wanted, RUN_CHARACTERS), _LONGEST_RUN)
        self.head += self._read(self._run_characters - RUN_CHARACTERS)

    def runs(self, dialect: Dialect | None = None) -> Iterator[Run]:
        """With a CSV dialect, a line break between quotes does not end a record, and becomes a space."""
        text, self.head, first = self.head, "", 1
        while text:
            if dialect and '"' in text:
                text = "\n".join(self._join_quoted(iter(text.split("\n")[:-1]), first, dialect)) + "\n"
            content = text.encode()
            count = np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n"))  # far quicker than bytes.count
            if self._ends_mid_line:
                self.unfinished_line = first + content.rstrip(b"\n").count(b"\n")
            yield Run(content, np.arange(first, first + count), self._fraction_read())
            text, first = self._read(self._run_characters), first + int(count)

    def _read(self, characters: int) -> str:
        """That many, and on to the end of a line."""
        if self._ends_mid_line:  # whatever was written since is the rest of that line
            return ""
        text = self._text.read(characters) + self._text.readline()
        self._ends_mid_line = bool(text) and not text.endswith("\n")
        return f"{text}\n" if self._ends_mid_line else text

    def _join_quoted(self, lines: Iterator[str], number: int, dialect: Dialect) -> Iterator[str]:
        """One string per line: a record on the line where it starts, and a blank for each line that it runs on to."""
        for line in lines:
            parts = [line]
            if line.count('"') % 2:
                try:
                    following = _copying(chain(lines, self._text), into=parts)
                    next(csv.reader(chain([line], following), strict=True, **dialect))
                except csv.Error as error:
                    raise CommandError(
                        f"{self.name} line {number}: a quoted cell is not closed properly ({error}); mend its quotes"
                    ) from error
            yield " ".join(parts)
            yield from [""] * (len(parts) - 1)
            number += len(parts)


def _copying(lines: Iterator[str], into: list[str]) -> Iterator[str]:
    for line in lines:
        into.append(line.removesuffix("\n"))
        yield line
