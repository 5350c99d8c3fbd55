"""From the columns that factors read to all the features of many rows, dense or sparse."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamridge.kernels.columns import Block, Floats, Integers, OneHot
from streamridge.kernels.threads import run_tasks
from streamridge.terms.base import Entries, Factor, Filling, Number
from streamridge.terms.categories import Indicators
from streamridge.terms.layout import Layout, Place

Inputs = Mapping[Factor, NDArray[Any]]
"""Each factor's column, as its `expand` takes it."""

_CACHED_ROWS = 16_384  # NumPy's intermediate arrays stay in the cache
_SPARSE_COST = 36  # of summing a product of two nonzeros, against one of two dense features
_SPARSE_SETUP = 4_000_000  # of making a sparse matrix at all, in the same units
_CELLS_PER_LABEL = 4  # its codes, as they are read and renumbered
_ASSUMED_LEVELS = 16  # of a cross before its first rows
_PIECE_CELLS = 1 << 22  # slicing a frame and finding its columns then take a small share of a piece's time
FEWEST_ROWS = 1024


def is_better_sparse(layout: Layout, targets: int, rows: int) -> bool:
    def products(features: int) -> int:
        return features * (features + 2 * targets) // 2

    return rows * (products(layout.width) - _SPARSE_COST * products(layout.nonzeros + 1)) > _SPARSE_SETUP


def longest_piece(layout: Layout, targets: int) -> int:
    """The most rows to expand at once. Each piece visits the whole summary, so a wide one warrants more."""
    cells = max(_PIECE_CELLS, layout.width**2 // 2)
    is_sparse = is_better_sparse(layout, targets, cells // layout.nonzeros)
    cells_per_row = layout.nonzeros if is_sparse else sum(map(_dense_cells, layout.places))
    return max(FEWEST_ROWS, cells // max(1, cells_per_row))


def _dense_cells(place: Place) -> int:
    """The memory that a term takes for each row, in values."""
    if isinstance(place.term, Number):
        return 0
    if isinstance(place.term, Indicators):
        return _CELLS_PER_LABEL
    return place.width or _ASSUMED_LEVELS * place.nonzeros


def dense_features(wanted: Sequence[Place], inputs: Inputs, length: int, threads: int) -> list[Block]:
    """A block for each term. Kernels read numbers and the codes of labels where they lie."""
    blocks: list[Block] = []
    places: list[Place] = []
    expanded: list[Floats] = []
    filled: list[tuple[Filling, Floats]] = []
    for place in wanted:
        if isinstance(place.term, Number):
            blocks.append(inputs[place.term])
        elif isinstance(place.term, Indicators):
            blocks.append(OneHot(inputs[place.term], place.width))
        elif isinstance(place.term, Filling):
            filled.append((place.term, np.empty((place.width, length))))
            blocks.append(filled[-1][1].T)
        else:
            places.append(place)
            expanded.append(np.zeros((place.width, length)))
            blocks.append(expanded[-1].T)

    def store(number: int, rows: slice, entries: Entries) -> None:
        cells = rows if entries.first is None else entries.first * length + np.arange(rows.start, rows.stop)
        for offset, value in zip(places[number].offsets(), entries.values, strict=True):
            expanded[number][offset:].reshape(-1)[cells] = value

    def fill(rows: slice) -> None:
        for factor, out in filled:
            factor.fill(inputs[factor][rows], out[:, rows])

    if filled:
        _in_stretches(fill, length, threads)
    expand(places, inputs, length, threads, store)
    return blocks


def sparse_features(layout: Layout, inputs: Inputs, length: int, threads: int) -> Any:
    """Compressed rows, all with the same number of entries."""
    from scipy.sparse import csr_array

    places, count = layout.places, layout.nonzeros
    data, indices = np.empty((length, count)), np.empty((length, count), np.int32)
    first_entries = [0, *accumulate(place.nonzeros for place in places)]

    def store(number: int, rows: slice, entries: Entries) -> None:
        first = places[number].start + (0 if entries.first is None else entries.first)
        pairs = zip(places[number].offsets(), entries.values, strict=True)
        for entry, (offset, value) in enumerate(pairs, first_entries[number]):
            data[rows, entry], indices[rows, entry] = value, first + offset

    expand(places, inputs, length, threads, store)
    pointers = np.arange(0, (length + 1) * count, count, dtype=np.int32)
    return csr_array((data.reshape(-1), indices.reshape(-1), pointers), shape=(length, layout.width))


def expand(
    places: Sequence[Place], inputs: Inputs, length: int, threads: int, store: Callable[[int, slice, Entries], None]
) -> None:
    """Give `store` each term's number and its entries, a stretch of rows at a time, on several threads."""
    columns = {factor: inputs[factor] for place in places for factor in place.term.factors}

    def store_terms(rows: slice) -> None:
        with np.errstate(over="ignore", invalid="ignore"):  # a product that overflows is refused, with its row
            expanded = {factor: factor.expand(column[rows]) for factor, column in columns.items()}
            for number, place in enumerate(places):
                store(number, rows, _product([expanded[factor] for factor in place.term.factors], place.shape))

    if places:
        _in_stretches(store_terms, length, threads)


def _in_stretches(step: Callable[[slice], None], length: int, threads: int) -> None:
    starts = iter(range(0, length, _CACHED_ROWS))

    def work(_: Integers) -> None:
        for start in starts:
            step(slice(start, min(start + _CACHED_ROWS, length)))

    run_tasks(work, length // _CACHED_ROWS, threads)


def _product(factors: Sequence[Entries], shape: Sequence[int]) -> Entries:
    first, values = factors[0]
    for factor, width in zip(factors[1:], shape[1:], strict=True):
        if first is not None and width > 1:
            first = first * width
        if factor.first is not None:
            first = factor.first if first is None else first + factor.first
        values = [left * right for left in values for right in factor.values]
    return Entries(first, values)
