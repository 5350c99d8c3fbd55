"""A hash of a table's content as it is read, from which one can tell whether it starts with what was read before."""

import hashlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamridge.cli.reading.arrays import content_of

Buffers = Iterable[bytes | memoryview]


class Fingerprint:
    """Lengths are in lines, or in rows for a format that has none. How they are cut into blocks does not matter."""

    def __init__(self, lengths_of_interest: Sequence[int] = ()) -> None:
        """Those lengths must be sorted."""
        self.length = 0
        self.digests: dict[int, str] = {}  # at each length of interest that has been reached
        self.context = ""  # what sets these rows apart from the same text elsewhere
        self._lengths = lengths_of_interest
        self._hashes: dict[int, Any] = defaultdict(hashlib.sha256)  # one for text, and one or two for each column

    def digest(self) -> str:
        parts = [self.context.encode(), *(part.digest() for part in self._hashes.values())]
        return hashlib.sha256(b"".join(parts)).hexdigest()[:32]

    def add_lines(self, content: bytes, count: int) -> None:
        if self._is_passing_a_length(count):
            starts = np.append(0, np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n")) + 1)
            self._add(count, lambda start, stop: [memoryview(content)[starts[start] : starts[stop]]])
        else:
            self._add(count, lambda start, stop: [content])

    def add_rows(self, columns: list[pa.Array], count: int) -> None:
        self._add(count, lambda start, stop: [part for cells in columns for part in content_of(cells[start:stop])])

    def _is_passing_a_length(self, count: int) -> bool:
        return bisect_right(self._lengths, self.length) < bisect_right(self._lengths, self.length + count)

    def _add(self, count: int, buffers: Callable[[int, int], Buffers]) -> None:
        before, after = self.length, self.length + count
        passed = self._lengths[bisect_right(self._lengths, before) : bisect_right(self._lengths, after)]
        for length in sorted({*passed, after} - {before}):
            for index, buffer in enumerate(buffers(self.length - before, length - before)):
                self._hashes[index].update(buffer)
            self.length = length
            if passed and length <= passed[-1]:
                self.digests[length] = self.digest()
