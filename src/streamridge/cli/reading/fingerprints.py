"""A hash of a table's content as it is read, from which one can tell whether it starts with what was read before."""

import hashlib
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamridge.cli.reading.arrays import content_of

Buffers = Iterable[bytes | memoryview]


class _Piece(NamedTuple):
    lines_before: int
    hash_before: Any
    content: bytes


class Fingerprint:
    """Lengths are in lines, or in rows for a format that has none. How they are cut into blocks does not matter."""

    def __init__(self, lengths_of_interest: Sequence[int] = ()) -> None:
        """Those lengths must be sorted."""
        self.length = 0
        self.digests: dict[int, str] = {}  # at each length of interest that has been reached
        self.context = ""  # what sets these rows apart from the same text elsewhere
        self._lengths = lengths_of_interest
        self._hashes: dict[int, Any] = defaultdict(hashlib.sha256)  # one for text, and one or two for each column
        self._recent: deque[_Piece] = deque(maxlen=2)  # a footer may begin in the piece before the last

    def digest(self) -> str:
        return self._digest_of(self._hashes.values())

    def digest_near_the_end(self, length: int) -> str | None:
        """Of the first lines of a text, if they end in one of its last pieces."""
        for piece in reversed(self._recent):
            if piece.lines_before <= length:
                hashed = piece.hash_before.copy()
                hashed.update(piece.content[: _line_starts(piece.content)[length - piece.lines_before]])
                return self._digest_of([hashed])
        return None

    def restart(self, content: bytes) -> None:
        """As if only these lines had been read."""
        self.length = 0
        for collected in (self.digests, self._hashes, self._recent):
            collected.clear()
        self.add_lines(content)

    def add_lines(self, content: bytes) -> None:
        self._recent.append(_Piece(self.length, self._hashes[0].copy(), content))
        starts = _line_starts(content)
        self._add(len(starts) - 1, lambda start, stop: [memoryview(content)[starts[start] : starts[stop]]])

    def add_rows(self, columns: list[pa.Array], count: int) -> None:
        self._add(count, lambda start, stop: [part for cells in columns for part in content_of(cells[start:stop])])

    def _digest_of(self, hashes: Iterable[Any]) -> str:
        parts = [self.context.encode(), *(part.digest() for part in hashes)]
        return hashlib.sha256(b"".join(parts)).hexdigest()[:32]

    def _add(self, count: int, buffers: Callable[[int, int], Buffers]) -> None:
        before, after = self.length, self.length + count
        passed = self._lengths[bisect_right(self._lengths, before) : bisect_right(self._lengths, after)]
        for length in sorted({*passed, after} - {before}):
            for index, buffer in enumerate(buffers(self.length - before, length - before)):
                self._hashes[index].update(buffer)
            self.length = length
            if passed and length <= passed[-1]:
                self.digests[length] = self.digest()


def _line_starts(content: bytes) -> np.ndarray:
    return np.append(0, np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n")) + 1)
