"""The one form in which rows reach the kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamridge.inputs.vectors import Vector, invalid
from streamridge.kernels.columns import (
    ADJACENT,
    ColumnBlock,
    Floats,
    Integers,
    address_of,
    column_table,
    width_of,
)
from streamridge.kernels.summing.weights import survey
from streamridge.terms.coding import Coding


@dataclass
class Rows:
    """What goes with each of `length` rows, and which of them are `chosen` (all, if None)."""

    length: int
    weights: Floats | None = None
    times: Floats | None = None
    """In seconds. Once the ledger has counted the rows one by one, their positions."""
    folds: Integers | None = None
    """The numbers of fold labels. Once the ledger has counted the rows one by one, their folds."""
    keys: Integers | None = None
    chosen: Integers | None = None
    first_number: int = 0
    """How many rows came before, once the ledger has counted these as one run."""

    @property
    def count(self) -> int:
        return self.length if self.chosen is None else len(self.chosen)

    def positions(self) -> Integers:
        return np.arange(self.length) if self.chosen is None else self.chosen

    def picked(self, values: Vector) -> Vector:
        """The chosen rows' entries."""
        return values if self.chosen is None else values[self.chosen]

    def times_rise(self) -> bool:
        """Whether those of the chosen rows never decrease."""
        assert self.times is not None
        times = self.picked(self.times)
        return survey(address_of(times), len(times))[2]


class Batch(NamedTuple):
    """Views of a user's data. The features are `dense` blocks, or else `sparse` compressed rows."""

    dense: list[ColumnBlock]
    sparse: Any
    targets: list[Vector]
    rows: Rows
    places: Integers | None = None
    """Where each dense feature goes among a store's columns, if not to its own number."""
    coding: Coding | None = None
    """The features that are not among the dense ones. With any, `places` covers those too."""

    def placed(self, places: Integers | None, p: int) -> "Batch":
        """The same rows, for a store that has each feature at its place among p columns."""
        if places is None:
            return self
        if self.sparse is None:
            return self._replace(places=places)
        matrix = self.sparse
        moved = type(matrix)((matrix.data.copy(), places[matrix.indices], matrix.indptr), shape=(matrix.shape[0], p))
        moved.sort_indices()
        return self._replace(sparse=moved)

    def column_table(self, p: int, k: int, extras: Sequence[Vector | None] = ()) -> Integers:
        """Describe p dense features, an absent column for the ones, k targets, and any further columns."""
        given = sum(map(width_of, self.dense))
        table = column_table([*self.dense, *[None] * (p - given + 1), *self.targets, *extras], p + 1 + k + len(extras))
        if self.places is not None:
            features = table[:given].copy()
            run_ends = np.append(np.flatnonzero(np.diff(self.places) != 1) + 1, given)
            rest_of_run = run_ends[np.searchsorted(run_ends, np.arange(given), "right")] - np.arange(given)
            features[:, ADJACENT] = np.minimum(features[:, ADJACENT], rest_of_run)
            table[:p], table[self.places] = 0, features
        return table

    def present_targets(self) -> np.ndarray:
        """(rows, targets): which are valid."""
        return np.column_stack([~invalid(block) for block in self.targets])


def stable_groups(labels: Integers) -> tuple[Integers, Integers, Integers]:
    """The order that sorts labels of at least -1, keeping ties as they are; each distinct label; and their bounds."""
    if labels.max() < np.iinfo(np.int16).max:  # NumPy sorts these by radix, in linear time
        labels = labels.astype(np.int16)
        order = np.argsort(labels, kind="stable")
    else:  # it sorts plain integers in SIMD, so each label carries its place in its low half
        order = np.sort(labels.astype(np.int64) << 32 | np.arange(len(labels))) & 0xFFFFFFFF
    ordered = labels[order]
    bounds = np.concatenate([[0], np.flatnonzero(ordered[1:] != ordered[:-1]) + 1, [len(labels)]])
    return order, ordered[bounds[:-1]].astype(np.int64), bounds
