"""Records as Python sees them: a stack of them, or one that never changes again. `kernels.record` names the fields."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from streamridge.kernels.codegen.pairs import HIGH, LOW
from streamridge.kernels.codegen.target import LINE_BYTES
from streamridge.kernels.columns import Floats, Integers, address_of, aligned_zeros
from streamridge.kernels.merge import borrow_all, merge_all, rearrange_all, uncentre_all
from streamridge.kernels.record import Shape, fields_of, record_size, shape_of
from streamridge.terms.layout import WAS_ONE, WAS_ZERO

_fields_of = cache(fields_of)


def _field(shape: Shape, values: Floats, name: str) -> Floats:
    start, lengths = _fields_of(shape)[name]
    return values[..., start : start + math.prod(lengths)].reshape(*values.shape[:-1], *lengths)


@cache
def data_columns(shape: Shape) -> Integers:
    """Where the features and then the targets stand among a record's columns, which have the ones between them."""
    return np.delete(np.arange(shape.columns), shape.p)


@cache
def _entries_by_column(shape: Shape, name: str) -> Integers:
    start, lengths = _fields_of(shape)[name]
    return np.arange(start, start + math.prod(lengths)).reshape(lengths)[..., data_columns(shape)]


def column_origins(source: Shape, features: Integers, targets: Sequence[int] | Integers) -> Integers:
    """Where the columns of a record of these features and targets stand in one of the source's shape."""
    target_columns = np.where(np.less(targets, 0), WAS_ZERO, np.add(targets, source.p + 1))
    return np.concatenate([features, [WAS_ZERO], target_columns]).astype(np.int64)


def mirrored(matrix: Floats) -> Floats:
    """The symmetric matrix with this one's lower triangle."""
    whole: Floats = np.tril(matrix) + np.tril(matrix, -1).T
    return whole


class Records:
    """A stack of records of one shape."""

    __slots__ = ("shape", "values")

    def __init__(self, shape: Shape, values: Floats) -> None:
        self.shape, self.values = shape, values

    @classmethod
    def empty(cls, shape: Shape, count: int) -> "Records":
        """Records of no rows. Their pages cost nothing until they are written."""
        return cls(shape, aligned_zeros(count, record_size(shape)))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, indices: slice | np.ndarray) -> "Records":
        return Records(self.shape, self.values[indices])

    def copy(self) -> "Records":
        """Unlike a copy by NumPy, it starts on a cache line."""
        storage = np.empty(self.values.size + LINE_BYTES // 8)
        values = np.ndarray(self.values.shape, np.float64, storage, -address_of(storage) % LINE_BYTES)
        values[:] = self.values
        return Records(self.shape, values)

    def field(self, name: str) -> Floats:
        """A view of one field, with the records along its first axis."""
        return _field(self.shape, self.values, name)

    def moments(self, index: int) -> "Moments":
        return Moments(self.shape, self.values[index])

    def merge(self, others: "Records") -> None:
        """Merge in as many other records, pairwise. Both sides must have been decayed to the same time."""
        merge_all(self.shape, self.values, np.arange(len(self)), others.values, 0.0)

    def rearranged(self, feature_origins: Integers, target_origins: Sequence[int] | Integers) -> "Records":
        """New records, given which of ours each of their columns is. Any may be WAS_ZERO, and a feature WAS_ONE."""
        shape = shape_of(len(feature_origins), len(target_origins))
        origins = column_origins(self.shape, feature_origins, target_origins)
        result = Records.empty(shape, len(self))
        rearrange_all(shape, result.values, self.shape, self.values, origins)
        for column in np.flatnonzero(origins == WAS_ONE):
            result.field("means")[np.flatnonzero(self.field("rows")), HIGH, column] = 1.0
        return result


class Moments(NamedTuple):
    """One record, never changed again. Its arrays by column have the features and then the targets."""

    shape: Shape
    values: Floats

    @classmethod
    def total(cls, parts: Sequence["Moments"]) -> "Moments":
        shape, values = parts[0]
        if len(parts) > 1:
            values = values.copy()
        for part in parts[1:]:
            merge_all(shape, values[None], np.zeros(1, np.int64), part.values[None], 0.0)
        return cls(shape, values)

    @classmethod
    def complements(cls, parts: Sequence["Moments"]) -> Iterator["Moments"]:
        """For each of two parts or more, all the others: by three merges a part, and no subtraction."""

        def join(first: Moments, second: Moments) -> Moments:
            return cls.total([first, second])

        after = list(accumulate(parts[:0:-1], join))
        yield after.pop()
        for before in accumulate(parts[:-1], join):
            yield join(before, after.pop()) if after else before

    def scaled_to(self, weight: float) -> "Moments":
        """The same rows with this total weight, as a key borrows them."""
        scaled = np.zeros((1, len(self.values)))
        borrow_all(self.shape, scaled, np.array([self.values, self.values]), weight)
        return Moments(self.shape, scaled[0])

    def _by_column(self, name: str) -> Floats:
        return self.values.take(_entries_by_column(self.shape, name))

    def _number(self, name: str) -> Any:
        return self.values.item(_fields_of(self.shape)[name].start)

    @property
    def p(self) -> int:
        return self.shape.p

    @property
    def k(self) -> int:
        return self.shape.k

    @property
    def weight(self) -> float:
        return float(self._number("weight"))

    @property
    def rows(self) -> int:
        """How many rows it holds, not counting those given a weight of zero."""
        return int(self._number("rows"))

    @property
    def newest(self) -> float:
        return float(self._number("newest"))

    @property
    def plain_from(self) -> float:
        return float(self._number("plain_from"))

    @property
    def effective_rows(self) -> float:
        """How many rows that had not decayed would give as steady a mean: Kish's count, of the decay alone."""
        squares = self._number("decay_squares")
        return float(self._number("decay_sum") ** 2 / squares) if squares > 0 else 0.0

    @property
    def means(self) -> Floats:
        means: Floats = self._by_column("means")[HIGH]
        return means

    @property
    def low_means(self) -> Floats:
        """What rounding the means to float64 leaves out."""
        low_parts: Floats = self._by_column("means")[LOW]
        return low_parts

    @property
    def squares(self) -> Floats:
        """Each column's weighted sum of squared deviations."""
        squares: Floats = self._by_column("squares")[HIGH]
        return squares

    @property
    def noise(self) -> Floats:
        """Rounding has moved cross-product (i, j) by about sqrt(noise[i] * noise[j]) at most."""
        return self._by_column("noise")

    @property
    def exponents(self) -> Floats:
        """The typical biased exponent of each column's values that are not zero, or 0 where none is known."""
        return self._by_column("exponents")

    @property
    def xy(self) -> Floats:
        """(k, p): each target's centred cross-products with the features, rounded to float64."""
        return _field(self.shape, self.values, "products")[HIGH, self.p + 1 : self.shape.columns, : self.p]

    def uncentred(self) -> "Moments":
        """The same rows, with cross-products about zero and means of zero."""
        values = self.values.copy()
        uncentre_all(self.shape, values[None])
        return Moments(self.shape, values)

    def of_targets(self, targets: Sequence[int]) -> "Moments":
        return Records(self.shape, self.values[None]).rearranged(np.arange(self.p), targets).moments(0)


Loans = dict[tuple[int, ...], list[Moments]]
"""By a cohort's targets: for each fold, what a key would borrow if that fold were left out."""


class Cohort(NamedTuple):
    """Some targets that were learned from the same rows, and their moments: in each fold, or in all together."""

    targets: list[int]
    folds: list[Moments]
