"""The one form in which rows reach the kernels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamridge.inputs.vectors import Vector
from streamridge.kernels.columns import Block, Floats, Integers, address_of
from streamridge.kernels.weights import survey

VECTORS = ("weights", "times", "folds", "keys")


class Span(NamedTuple):
    """The range of some values, NaN if one is not finite, and whether they never decrease."""

    lowest: float
    highest: float
    rising: bool

    @classmethod
    def of(cls, values: Floats) -> "Span":
        return cls(*survey(address_of(values), len(values)))


@dataclass
class Rows:
    """What goes with each of `length` rows, and which of them are `chosen` (all, if None)."""

    length: int
    weights: Floats | None = None
    times: Floats | None = None
    folds: Integers | None = None
    """A fold label, or -1 to go by the row's number."""
    keys: Integers | None = None
    chosen: Integers | None = None

    @property
    def count(self) -> int:
        return self.length if self.chosen is None else len(self.chosen)

    def positions(self) -> Integers:
        return np.arange(self.length) if self.chosen is None else self.chosen

    def picked(self, values: Vector) -> Vector:
        """The chosen rows' entries."""
        return values if self.chosen is None else values[self.chosen]

    def without(self, unwanted: Any) -> "Rows":
        wanted = np.ones(self.length, bool)
        wanted[unwanted] = False
        return replace(self, chosen=self.positions()[self.picked(wanted)])

    def vectors(self) -> dict[str, Vector]:
        return {name: vector for name in VECTORS if (vector := getattr(self, name)) is not None}

    @cached_property
    def time_span(self) -> Span:
        assert self.times is not None
        return Span.of(self.picked(self.times))


class Batch(NamedTuple):
    """Borrowed views of a user's data. The features are `dense` blocks, or else `sparse` compressed rows."""

    dense: list[Block]
    sparse: Any
    targets: list[Vector]
    rows: Rows

    def target_columns(self) -> list[Vector]:
        return [column for block in self.targets for column in (block.T if block.ndim == 2 else [block])]


def stable_groups(labels: Integers) -> tuple[Integers, Integers, Integers]:
    """The order that sorts labels of at least -1, keeping ties as they are; each distinct label; and their bounds."""
    small = labels.max() < np.iinfo(np.int16).max  # NumPy sorts these by radix, in linear time
    labels = labels.astype(np.int16) if small else labels
    order = np.argsort(labels, kind="stable")
    ordered = labels[order]
    bounds = np.concatenate([[0], np.flatnonzero(ordered[1:] != ordered[:-1]) + 1, [len(labels)]])
    return order, ordered[bounds[:-1]].astype(np.int64), bounds
