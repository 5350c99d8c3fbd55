"""The form in which long batches are learned: narrow terms as dense columns, and wide ones by a code in each row."""

from typing import NamedTuple

import numpy as np

from streamridge.kernels.columns import Block, Floats, Integers
from streamridge.terms.base import Entries
from streamridge.terms.categories import Indicators
from streamridge.terms.expansion import Inputs, dense_features, expand, is_better_sparse
from streamridge.terms.layout import Layout, Place

_DENSE_WIDTH = 3  # features for each nonzero, up to which a term is dense
_FEWEST_ROWS = 4096  # fewer are quicker summed in one go, or left to wait for more
_CELLS_PER_NONZERO = 16  # of a summary: rows with fewer nonzeros wait as sparse rows, and share one visit to it
_FEW_ENTRIES = 8  # more, with more pairs of levels than stay in the cache, repay the sorting that sparse rows get
_CACHED_CELLS = 1 << 19
# Against the cost of summing a product of two dense features:
_ENTRY_COST = 6  # of an entry times a dense feature
_PAIR_COST = 30  # of an entry times another
_PADDING = 8


class Coded(NamedTuple):
    """Row i has `values[j, i]` in the term's feature `codes[i] + place.offsets()[j]`. An indicator has no values."""

    place: Place
    codes: Integers
    values: Floats | None


class Coding(NamedTuple):
    """Which features are the `dense` ones, and the terms that give the others."""

    dense: Integers
    terms: list[Coded]


def _is_coded(place: Place) -> bool:
    return place.width > _DENSE_WIDTH * place.nonzeros


def is_better_coded(layout: Layout, targets: int, rows: int, keys: int) -> bool:
    if rows < _FEWEST_ROWS or rows * layout.nonzeros * _CELLS_PER_NONZERO < layout.width**2:
        return False
    coded = list(filter(_is_coded, layout.places))
    entries, levels = sum(place.nonzeros for place in coded), sum(place.width for place in coded)
    if is_better_sparse(layout, targets, rows):
        pair_cells = (levels**2 - sum(place.width**2 for place in coded)) // 2
        return entries > 0 and (entries <= _FEW_ENTRIES or pair_cells <= _CACHED_CELLS)
    dense = layout.width - levels + targets
    cost = _ENTRY_COST * (entries + 2) * (dense + _PADDING) + _PAIR_COST * entries * entries // 2
    return rows >= _FEWEST_ROWS * keys and cost < levels * (levels // 2 + dense)


def coded_features(layout: Layout, inputs: Inputs, length: int, threads: int) -> tuple[list[Block], Coding]:
    """The blocks of the dense features, and the rest."""
    narrow = [place for place in layout.places if not _is_coded(place)]
    terms = [
        Coded(place, np.ascontiguousarray(inputs[place.term], np.int64), None)
        if isinstance(place.term, Indicators)
        else Coded(place, np.empty(length, np.int64), np.empty((place.nonzeros, length)))
        for place in filter(_is_coded, layout.places)
    ]
    valued = [term for term in terms if term.values is not None]

    def store(number: int, rows: slice, entries: Entries) -> None:
        _, codes, values = valued[number]
        assert values is not None
        assert entries.first is not None
        codes[rows] = entries.first
        for out, value in zip(values, entries.values, strict=True):
            out[rows] = value

    expand([term.place for term in valued], inputs, length, threads, store)
    dense = np.array([place.start + j for place in narrow for j in range(place.width)], np.int64)
    return dense_features(narrow, inputs, length, threads), Coding(dense, terms)
