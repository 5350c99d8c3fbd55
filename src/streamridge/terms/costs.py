"""Which form of a batch's features is quickest to sum, and how many rows to expand at once."""

from streamridge.terms.base import Number
from streamridge.terms.categories import Indicators
from streamridge.terms.layout import Layout, Place

# Against the cost of summing a product of two dense features:
_SPARSE_COST = 36  # of a product of two nonzeros
_SPARSE_SETUP = 4_000_000  # of making a sparse matrix at all
_ENTRY_COST = 6  # of a coded entry times a dense feature
_PAIR_COST = 30  # of a coded entry times another
_PADDING = 8

_DENSE_WIDTH = 3  # features for each nonzero, up to which a term is not coded
_FEWEST_CODED_ROWS = 4096  # fewer are quicker summed in one go, or left to wait for more
_CELLS_PER_NONZERO = 16  # of a summary: rows with fewer nonzeros wait as sparse rows, and share one visit to it
_FEW_ENTRIES = 8  # more, with more pairs of levels than stay in the cache, repay the sorting that sparse rows get
_CACHED_CELLS = 1 << 19

_CELLS_PER_LABEL = 4  # its codes, as they are read and renumbered
_ASSUMED_LEVELS = 16  # of a cross before its first rows
_PIECE_CELLS = 1 << 22  # slicing a frame and finding its columns then take a small share of a piece's time
FEWEST_ROWS = 1024


def _saving_if_sparse(layout: Layout, targets: int) -> int:
    """For each row."""

    def products(features: int) -> int:
        return features * (features + 2 * targets) // 2

    return products(layout.width) - _SPARSE_COST * products(layout.nonzeros + 1)


def is_better_sparse(layout: Layout, targets: int, rows: int) -> bool:
    return rows * _saving_if_sparse(layout, targets) > _SPARSE_SETUP


def most_dense_rows(layout: Layout, targets: int) -> int:
    """Up to which a batch is neither better sparse nor better coded."""
    return min(_FEWEST_CODED_ROWS - 1, _SPARSE_SETUP // max(1, _saving_if_sparse(layout, targets)))


def is_coded(place: Place) -> bool:
    """Whether a term goes by a code in each row, in a batch that `is_better_coded`."""
    return place.width > _DENSE_WIDTH * place.nonzeros


def is_better_coded(layout: Layout, targets: int, rows: int, keys: int) -> bool:
    if rows < _FEWEST_CODED_ROWS or rows * layout.nonzeros * _CELLS_PER_NONZERO < layout.width**2:
        return False
    coded = list(filter(is_coded, layout.places))
    entries, levels = sum(place.nonzeros for place in coded), sum(place.width for place in coded)
    if is_better_sparse(layout, targets, rows):
        pair_cells = (levels**2 - sum(place.width**2 for place in coded)) // 2
        return entries > 0 and (entries <= _FEW_ENTRIES or pair_cells <= _CACHED_CELLS)
    dense = layout.width - levels + targets
    cost = _ENTRY_COST * (entries + 2) * (dense + _PADDING) + _PAIR_COST * entries * entries // 2
    return rows >= _FEWEST_CODED_ROWS * keys and cost < levels * (levels // 2 + dense)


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
