"""How release 0.1.0 knew a file: by the cells of its first block, its name without a folder, and a count of lines.

A state from then keeps such a stamp for each file, until it meets the file again and takes the hash of all of it.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
import pyarrow as pa

from streamridge.cli.errors import CommandError
from streamridge.cli.reading.arrays import text_cells
from streamridge.cli.reading.containers import partition_cells
from streamridge.cli.reading.reader import ParsedRows
from streamridge.cli.reading.table import FileTable

ANY_FOLDER = "*/"


@dataclass(frozen=True)
class OldStamp:
    first_row: str  # a digest of it
    n_rows: int
    digest: str  # of that many rows and their line numbers
    unfinished: list[tuple[int, str]]  # lines that were learned with no line end, and the digests of their values

    def check_unfinished_lines(self, table: FileTable, rows: ParsedRows) -> None:
        for line, digest in self.unfinished:
            if line in rows.lines:
                row = np.searchsorted(rows.lines, line)
                columns = [*(rows.numbers | rows.labels).values(), *rows.times.values()]
                if _digest(sorted(str(values[row]) for values in columns)) != digest:
                    raise CommandError(f"{table.place(line)} was learned when it was half written; fit afresh")


def in_any_folder(path: str) -> str:
    return ANY_FOLDER + PurePath(path).name


def matching_stamps(path: str, table: FileTable, by_first_row: Mapping[str, list[OldStamp]]) -> list[OldStamp]:
    """Those that the table starts with. Its first block is used up."""
    block = next(table.blocks, None) if by_first_row else None
    if block is None:
        return []
    block = block.as_text() if block.as_text else block
    columns = [cells for name, cells in block.columns.items() if name not in partition_cells(path)]
    first_row = _digest(sorted(filter(None, (text_cells(cells[:1])[0] for cells in columns))))
    return [
        stamp
        for stamp in by_first_row.get(first_row, [])
        if stamp.digest == _digest_of_rows([cells[: stamp.n_rows] for cells in columns], block.lines[: stamp.n_rows])
    ]


def _digest_of_rows(columns: list[pa.Array], lines: np.ndarray) -> str:
    digests = sorted(_digest(cells) for cells in map(text_cells, columns) if any(cells))
    return _digest([*digests, str(lines[:1]), str(lines[-1:])])


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]
