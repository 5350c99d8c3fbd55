"""The mergeable summary of some rows: their weight, means and centred cross-products."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamridge.kernels import record as records
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.pairs import HIGH
from streamridge.kernels.record import EXTRA_ROWS, FACTS, NOISE, ROWS, SQUARED_WEIGHT, WEIGHT, new_records

NO_DECAY = (0.0, -np.inf)


def columns_of(stack: Floats) -> int:
    return int(stack.shape[-2]) - EXTRA_ROWS


def facts(stack: Floats, which: int) -> Floats:
    """One fact about each record of a stack."""
    return stack[:, HIGH, FACTS, which]


def mirrored(matrix: Floats) -> Floats:
    """The symmetric matrix with this one's lower triangle."""
    whole: Floats = np.tril(matrix) + np.tril(matrix, -1).T
    return whole


def merged(first: Floats, second: Floats, decay: records.Decay = NO_DECAY) -> Floats:
    """Two stacks of records, merged pairwise into a new one."""
    result, pairs = first.copy(), np.arange(len(first))
    records.merge(result, pairs, second, pairs, decay)
    return result


def rearranged(stack: Floats, origins: Integers) -> Floats:
    """A new stack whose column j is this one's column `origins[j]`, or all zeros where that is negative."""
    result = new_records(len(stack), len(origins))
    records.rearrange(result, stack, origins)
    return result


class Moments(NamedTuple):
    """One record, never changed again, whose first `p` columns are features and the others targets."""

    record: Floats
    p: int

    @classmethod
    def total(cls, parts: Sequence["Moments"]) -> "Moments":
        record = parts[0].record
        for part in parts[1:]:
            record = merged(record[None], part.record[None])[0]
        return cls(record, parts[0].p)

    @property
    def k(self) -> int:
        return columns_of(self.record) - self.p

    @property
    def weight(self) -> float:
        return self.record.item(HIGH, FACTS, WEIGHT)

    @property
    def squared_weight(self) -> float:
        return self.record.item(HIGH, FACTS, SQUARED_WEIGHT)

    @property
    def rows(self) -> int:
        """How many rows it holds, not counting those given a weight of zero."""
        return int(self.record.item(HIGH, FACTS, ROWS))

    @property
    def means(self) -> Floats:
        m = columns_of(self.record)
        return self.record[HIGH, m, :m]

    @property
    def squares(self) -> Floats:
        """Each column's weighted sum of squared deviations."""
        squares: Floats = self.record[HIGH].diagonal()[: columns_of(self.record)]
        return squares

    @property
    def noise(self) -> Floats:
        """Rounding has moved cross-product (i, j) by about sqrt(noise[i] * noise[j]) at most."""
        return self.record[HIGH, NOISE, : columns_of(self.record)]

    def cross_products(self) -> Floats:
        """The centred cross-products of all the columns, rounded to float64. Those of two targets mean nothing."""
        m = columns_of(self.record)
        return mirrored(self.record[HIGH, :m, :m])

    def uncentred(self) -> "Moments":
        """The same rows, with cross-products about zero and means of zero."""
        record = self.record.copy()
        records.uncentre(record)
        return Moments(record, self.p)


class Share(NamedTuple):
    """Some targets that were learned from the same rows, and their moments in each fold."""

    targets: list[int]
    folds: list[Moments]
