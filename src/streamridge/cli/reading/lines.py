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
FEWEST_RUN_LINES = 500
_MOST_READS = 32


@dataclass(frozen=True)
class Run:
    """Consecutive records, one line of text each, without the blank lines."""

    records: list[str]
    lines: NDArray[np.int64]
    fraction_read: float | None


class Lines:
    """A text stream, read once. Its first lines can be looked at beforehand."""

    def __init__(self, name: str, text: TextIO, fraction_read: Callable[[], float | None]) -> None:
        self.name = name
        self._fraction_read = fraction_read
        self._text = text
        self.head = self._read()
        self.is_long = sum(map(len, self.head)) >= RUN_CHARACTERS

    def runs(self, csv_dialect: dict[str, Any] | None = None) -> Iterator[Run]:
        """With a CSV dialect, a line break between quotes does not end a record, and becomes a space."""
        lines, self.head, first = self.head, [], 1
        while lines:
            if csv_dialect and '"' in "".join(lines):
                lines = list(self._join_quoted(iter(lines), first, csv_dialect))
            filled = ~np.fromiter(map(str.isspace, lines), dtype=bool, count=len(lines))
            if filled.any():
                yield Run(list(compress(lines, filled.tolist())), first + np.flatnonzero(filled), self._fraction_read())
            lines, first = self._read(), first + len(lines)

    def _read(self) -> list[str]:
        lines = self._text.readlines(RUN_CHARACTERS)
        for _ in range(_MOST_READS):
            if not 0 < len(lines) < FEWEST_RUN_LINES or not (more := self._text.readlines(RUN_CHARACTERS)):
                break
            lines += more
        return lines

    def _join_quoted(self, lines: Iterator[str], number: int, dialect: dict[str, Any]) -> Iterator[str]:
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
                line = "".join(parts).replace("\n", " ", len(parts) - 1)
            yield line
            yield from "\n" * (len(parts) - 1)
            number += len(parts)


def _copying(lines: Iterator[str], into: list[str]) -> Iterator[str]:
    for line in lines:
        into.append(line)
        yield line
