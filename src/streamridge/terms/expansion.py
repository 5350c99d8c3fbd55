"""From the columns that factors read to all the features: of many rows, dense or sparse, or of one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamridge.kernels.columns import Block, OneHot
from streamridge.terms.base import Entries, Factor, Number
from streamridge.terms.categories import Indicators
from streamridge.terms.layout import Layout, Place

Inputs = Mapping[Factor, NDArray[Any]]
"""Each factor's column, as its `expand` takes it."""

_CACHED_ROWS = 4096  # NumPy's intermediate arrays stay in the cache
_SPARSE_COST = 6  # how many dense features cost as much to learn as one nonzero of a sparse row
_PIECE_CELLS = 1 << 21
FEWEST_ROWS = 1024


def is_better_sparse(layout: Layout, targets: int) -> bool:
    return layout.width + targets > _SPARSE_COST * (layout.nonzeros + targets + 1)


def longest_piece(layout: Layout, targets: int) -> int:
    """The most rows to expand at once. Each piece visits the whole summary, so a wide one warrants more."""
    cells_per_row = layout.nonzeros if is_better_sparse(layout, targets) else max(layout.width, layout.nonzeros)
    return max(FEWEST_ROWS, max(_PIECE_CELLS, layout.width**2 // 2) // cells_per_row)


def dense_features(layout: Layout, inputs: Inputs, length: int) -> list[Block]:
    """A block for each term. Kernels read numbers and the codes of labels where they lie."""
    blocks: list[Block] = []
    expanded: dict[Place, NDArray[Any]] = {}
    for place in layout.places:
        if isinstance(place.term, Number):
            blocks.append(inputs[place.term])
        elif isinstance(place.term, Indicators):
            blocks.append(OneHot(inputs[place.term], place.width))
        else:
            expanded[place] = np.zeros((place.width, length))
            blocks.append(expanded[place].T)
    for rows, place, offsets, (first, values) in _entries(list(expanded), inputs, length):
        features = expanded[place]
        if first is None:
            for offset, value in zip(offsets, values, strict=True):
                features[offset, rows] = value
        else:
            cells = first * length + np.arange(rows.start, rows.stop)
            for offset, value in zip(offsets, values, strict=True):
                features[offset:].reshape(-1)[cells] = value
    return blocks


def sparse_features(layout: Layout, inputs: Inputs, length: int) -> Any:
    """Compressed rows, all with the same number of entries."""
    from scipy.sparse import csr_array

    count = layout.nonzeros
    data, indices = np.empty((length, count)), np.empty((length, count), np.int32)
    entry = 0
    for rows, place, offsets, (first, values) in _entries(layout.places, inputs, length):
        for offset, value in zip(offsets, values, strict=True):
            data[rows, entry] = value
            indices[rows, entry] = place.start + offset + (0 if first is None else first)
            entry = (entry + 1) % count
    pointers = np.arange(0, (length + 1) * count, count, dtype=np.int32)
    return csr_array((data.reshape(-1), indices.reshape(-1), pointers), shape=(length, layout.width))


def _entries(places: Sequence[Place], inputs: Inputs, length: int) -> Iterator[tuple[slice, Place, list[int], Entries]]:
    """Each term's entries and their offsets, a few rows at a time."""
    offsets = [place.offsets() for place in places]
    factors = {factor: inputs[factor] for place in places for factor in place.term.factors}
    for start in range(0, length if places else 0, _CACHED_ROWS):
        rows = slice(start, min(start + _CACHED_ROWS, length))
        expanded = {factor: factor.expand(column[rows]) for factor, column in factors.items()}
        for place, own_offsets in zip(places, offsets, strict=True):
            yield rows, place, own_offsets, _product([expanded[factor] for factor in place.term.factors], place.shape)


def _product(factors: Sequence[Entries], shape: Sequence[int]) -> Entries:
    first, values = factors[0]
    for factor, width in zip(factors[1:], shape[1:], strict=True):
        if first is not None:
            first = first * width
        if factor.first is not None:
            first = factor.first if first is None else first + factor.first
        values = [left * right for left in values for right in factor.values]
    return Entries(first, values)


Reader = Callable[[Any], Any]
"""Takes one factor's value from a record, as its `expand_one` takes it."""
Writer = Callable[[Any, list[float]], None]
"""Puts one term's features of a record into a row of zeros."""


def row_writer(place: Place, readers: Mapping[Factor, Reader]) -> Writer:
    start, count, offsets = place.start, place.nonzeros, place.offsets()
    (read, expand, _), *others = (
        (readers[factor], factor.expand_one, width)
        for factor, width in zip(place.term.factors, place.shape, strict=True)
    )

    def write_number(record: Any, row: list[float]) -> None:
        row[start] = read(record)

    def write_indicator(record: Any, row: list[float]) -> None:
        row[start + read(record)] = 1.0

    def write_factor(record: Any, row: list[float]) -> None:
        first, values = expand(read(record))
        row[start + first : start + first + count] = values

    def write_product(record: Any, row: list[float]) -> None:
        first, values = expand(read(record))
        for read_next, expand_next, width in others:
            next_first, next_values = expand_next(read_next(record))
            first, values = first * width + next_first, [left * right for left in values for right in next_values]
        for offset, value in zip(offsets, values, strict=True):
            row[start + first + offset] = value

    if isinstance(place.term, Number):
        return write_number
    if isinstance(place.term, Indicators):
        return write_indicator
    return write_product if others else write_factor
