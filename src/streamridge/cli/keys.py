"""The keys and the clusters of rows, from the text of their cells."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamridge import KeyedModel, SharedModel
from streamridge.cli.errors import CommandError
from streamridge.cli.reading.labels import OwnSpellings, meaning
from streamridge.cli.reading.reader import ParsedRows, Request
from streamridge.cli.reading.table import Mask, Texts
from streamridge.inputs.labels import level_text


class KeyColumns:
    """A file cannot tell 7 from "7", so a cell means whichever key the model has. A new key is the cell's `meaning`."""

    def __init__(self, columns: Sequence[str], known: Iterable[Any]) -> None:
        self._columns = columns
        by_cells = {cells_of(key): key for key in known}
        self._by_cells = {_alone_or_together(cells): key for cells, key in by_cells.items()}
        spellings = dict(zip(columns, map(OwnSpellings.of, zip(*by_cells, strict=False)), strict=False))
        self.request = Request(labels=columns, own_spellings=spellings)

    def of(self, rows: ParsedRows, chosen: NDArray[Any]) -> Texts:
        columns = [rows.labels[column][chosen].tolist() for column in self._columns]
        cells = columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
        for new in set(cells).difference(self._by_cells):
            texts = (new,) if len(columns) == 1 else new
            self._by_cells[new] = _alone_or_together(tuple(map(meaning, texts)))
        return np.fromiter(map(self._by_cells.__getitem__, cells), object, len(cells))


def _alone_or_together(parts: tuple[Any, ...]) -> Any:
    return parts[0] if len(parts) == 1 else parts


def fold_labels(clusters: Texts) -> Texts:
    """A whole number names its fold. Any other label is hashed by its text, which the cell already is."""
    by_cell = {cell: meaning(cell) if isinstance(meaning(cell), int) else cell for cell in set(clusters)}
    return np.fromiter(map(by_cell.__getitem__, clusters), object, len(clusters))


def cells_of(key: Any) -> tuple[str, ...]:
    return tuple(map(level_text, key if isinstance(key, tuple) else [key]))


def have_fits(model: KeyedModel) -> Mask:
    """For each key, whether it has a fit for any target."""
    return np.asarray(np.isfinite(model.intercept.reshape(len(model.keys), len(model.targets))).any(axis=1))


def has_key_statistics(model: KeyedModel) -> bool:
    """Whether it was solved with `statistics=True`."""
    return not isinstance(model, SharedModel) and hasattr(model, "std_errors")


def check_key(is_keyed: bool, columns: Sequence[str], path: str) -> None:
    if is_keyed and not columns:
        raise CommandError(f"{path} has a model for each key; give --key NAMES")
    if columns and not is_keyed:
        raise CommandError(f"{path} has one model for all rows, so --key does not apply")
