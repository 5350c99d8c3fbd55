"""The scaled normal equations of some moments, and what can be said of their rank."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from streamridge.errors import PrecisionError, Remedy
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.codegen.simd import EXPONENT_BIAS
from streamridge.kernels.columns import Floats, Integers, aligned_zeros
from streamridge.kernels.record import padded
from streamridge.kernels.solving.cholesky import factorise, new_matrix
from streamridge.kernels.solving.equations import (
    Objective,
    multiply_gram,
    scale_equations,
    square_root_of,
    write_triangle,
)
from streamridge.kernels.solving.refine import Equations
from streamridge.kernels.solving.ties import RANK_NOISE, VALUE_ROUNDOFF
from streamridge.kernels.summing.triangle import bands
from streamridge.kernels.threads import run_tasks
from streamridge.plugin import Factor, Root, read_only
from streamridge.store.records import Moments, data_columns, mirrored

# A column's rounding grows with its offset, but counts only up to a point: further out, it would pass for collinearity
# in sound data.
_LARGEST_OFFSET_RATIO = 1e5
# A column's ordinary values must stand this far above the rounding of its squares to show whether it is collinear.
_VISIBLE_SQUARES = 1e4
_UNFELT_PENALTY = 1e-6
_CELLS_PER_BAND = 600_000  # not by the number of threads, which must change no bit


class _Triangle(NamedTuple):
    """A pivoted square root: its first `len(matrix)` columns are upper triangular."""

    matrix: Floats
    columns: Integers
    limits: Floats


class System:
    """Coefficient j in the data's units is `scales[j]` times the scaled one; a scale of 0 holds it at zero."""

    def __init__(self, moments: Moments, objective: Objective, held_at_zero: Integers | None = None) -> None:
        self.centred, self.objective = moments, objective
        self.moments = moments if objective.fit_intercept else moments.uncentred()
        self.p = p = moments.p
        self.scales, self.factors = np.empty(p), np.empty(p)
        """`factors` is the penalty on each squared coefficient, in the data's units, at alpha 1."""
        scale_equations(moments.shape, moments.values, self.moments.values, objective, self.factors, self.scales)
        if held_at_zero is not None:
            self.scales[held_at_zero] = 0
        self.last_cholesky: tuple[float, Factor | None] | None = None
        self._ties: dict[float, Floats] = {}
        self.nulls: Floats = np.empty((0, p))
        """Combinations of the features, in the data's units, that `ties` found to be zero in every row."""

    @cached_property
    def penalty(self) -> Floats:
        return self.factors * self.scales * self.scales

    @cached_property
    def l1_factors(self) -> Floats:
        """The penalty on each absolute coefficient, in the data's units, at l1 1. To standardise, it takes the SD."""
        return np.sqrt(self.factors) * np.sqrt(self.objective.factors)

    @property
    def cross(self) -> Floats:
        return (self.moments.xy * self.scales).T

    def equations(self, alpha: float, factor: Floats, ties: Floats) -> Equations:
        return Equations(self.scales, self.factors, float(alpha), ties, len(ties), factor)

    def cholesky(self, alpha: float) -> Factor | None:
        """See `Problem.cholesky`. The last one is kept, so that a solver and the check on it share it."""
        last = self.last_cholesky
        if last is None or last[0] != alpha:
            matrix = new_matrix(self.p)
            write_triangle(*self.moments, self.scales, self.factors, float(alpha), matrix)
            definite = factorise(matrix, self.p, self.objective.threads)
            self.last_cholesky = last = alpha, Factor(matrix, self.objective.threads) if definite else None
        return last[1]

    def diagonal(self) -> Floats:
        return np.where(self.scales, self.moments.squares[: self.p] * self.scales * self.scales, 1.0)

    def times_gram(self, rows: Floats) -> Floats:
        p, bounds = self.p, self._bands
        space = aligned_zeros(len(bounds), len(rows), padded(p))
        unscaled, shares = space[0], space[1:]
        unscaled[:, :p] = rows * self.scales
        work = partial(multiply_gram, *self.moments, unscaled, bounds, shares)
        run_tasks(work, len(shares), self.objective.threads)
        return np.where(self.scales, shares.sum(axis=0)[:, :p] * self.scales, rows)

    @cached_property
    def _bands(self) -> Integers:
        return bands(self.p, 1 + self.p * self.p // _CELLS_PER_BAND)

    def gram(self) -> Floats:
        lower = np.zeros((self.p, self.p))
        write_triangle(*self.moments, self.scales, self.factors, 0.0, lower)
        return mirrored(lower)

    @cached_property
    def _limits(self) -> Floats:
        """How much of each scaled column's sum of squares may be rounding alone."""
        squares, means = self.moments.squares[: self.p], self.moments.means[: self.p]
        magnitude = np.minimum(squares + self.moments.weight * means**2, _LARGEST_OFFSET_RATIO * squares)
        return (self.moments.noise[: self.p] + VALUE_ROUNDOFF * magnitude) * self.scales * self.scales

    def counts_as_zero(self, alpha: float) -> bool:
        """Whether every penalty lies so far below the rounding of the values that it changes no digit of the fit.

        Heavy weights do not count towards that rounding, as they may be hiding lighter rows that do feel the penalty.
        """
        mean_weight = self.moments.weight / max(self.moments.rows, 1)
        return bool(np.all(alpha * max(mean_weight, 1) * self.penalty <= _UNFELT_PENALTY * self._limits))

    def _triangle(self, features: Integers, targets: int = 0) -> _Triangle:
        columns, limits = np.concatenate([features, self.p + np.arange(targets)]), self._limits[features]
        root, rest = np.zeros((2, len(features), padded(len(columns)) + 8)), np.empty((2, len(features)))
        scales, in_record = (
            np.concatenate([self.scales, np.ones(1 + targets)]),
            data_columns(self.moments.shape)[columns],
        )
        rank = square_root_of(*self.moments, scales, in_record, limits, root, rest)
        columns[: len(features)] = in_record[: len(features)]  # as pivoted
        rank = _clear_of_rounding(root[HIGH, :rank, :rank], self._limits[columns[:rank]])
        return _Triangle(np.triu(root[HIGH, :rank, : len(columns)]), columns, limits)

    @cached_property
    def _whole_triangle(self) -> _Triangle:
        return self._triangle(np.flatnonzero(self.scales), self.moments.k)

    @property
    def rank(self) -> int:
        return len(self._whole_triangle.matrix)

    @property
    def remedy(self) -> Remedy:
        """What to do about too few digits."""
        if np.any(self.moments.noise > RANK_NOISE * self.moments.squares):
            return Remedy.MORE_DIGITS
        return Remedy.TAMER_COLUMNS

    def root(self) -> Root:
        triangle, held = self._whole_triangle, np.flatnonzero(self.scales == 0)
        whole = np.zeros((self.rank + len(held), self.p + self.moments.k))
        whole[: self.rank, triangle.columns] = triangle.matrix
        whole[self.rank + np.arange(len(held)), held] = 1
        return Root(read_only(whole[:, : self.p]), read_only(whole[:, self.p :]))

    def ties(self, alpha: float) -> Floats:
        """See `Problem.ties`. Unpenalised coefficients, which alpha's limit leaves open, take their own least norm."""
        if alpha not in self._ties:
            live = self.scales != 0
            open_directions = self._null_space(live & (alpha * self.penalty <= self._limits))
            self.nulls = open_directions.T * self.scales
            unpenalised = self._null_space(live & (self.factors == 0))
            count = max(0, open_directions.shape[1] - unpenalised.shape[1])
            rows = np.vstack(
                [
                    _basis(self.penalty[:, None] * open_directions)[:count],
                    _basis((self.scales**2)[:, None] * unpenalised),
                ]
            )
            self._ties[alpha] = read_only(_basis(rows.T))
        return self._ties[alpha]

    def _null_space(self, among: np.ndarray) -> Floats:
        """As columns, the combinations of the chosen features that are zero in every row."""
        from scipy.linalg import solve_triangular

        features = np.flatnonzero(among)
        everything = len(features) == np.count_nonzero(self.scales)
        matrix, columns, limits = self._whole_triangle if everything else self._triangle(features)
        rank, count = len(matrix), len(features)
        null = np.zeros((self.p, count - rank))
        if rank < count:
            if np.any(self._limits[columns[rank:count]] > RANK_NOISE):
                raise PrecisionError("some columns are too nearly collinear for the digits kept", remedy=self.remedy)
            inverse = solve_triangular(matrix[:, :rank], np.eye(rank))
            combination = solve_triangular(matrix[:, :rank], matrix[:, rank:count])
            # An entry that is only rounding would tie in an unrelated column, and badly so if its units are tiny.
            uncertainty = np.outer(np.linalg.norm(inverse, axis=1), np.sqrt(limits[rank:count]))
            null[columns[:rank]] = np.where(np.abs(combination) > np.minimum(uncertainty, 1e-6), -combination, 0.0)
            null[columns[rank:count]] = np.eye(count - rank)
            self._refuse_swamped(np.flatnonzero(null.any(axis=1)))
        return null

    def _refuse_swamped(self, features: Integers) -> None:
        """Features that seem collinear may only share a few vast values, whose rounding hides all their others."""
        exponents = self.moments.exponents[features]
        ordinary_squares = self.moments.weight * (2.0 ** (exponents - EXPONENT_BIAS) * self.scales[features]) ** 2
        if np.any((exponents > 0) & (ordinary_squares < _VISIBLE_SQUARES * self._limits[features])):
            raise PrecisionError(
                "some rows have values so far beyond the others that those are lost in rounding; look for a fill "
                "value such as 9.99e20, and learn the rows again with it marked as missing",
                features.tolist(),
            )


def _clear_of_rounding(triangle: Floats, limits: Floats) -> int:
    """How many leading pivots stand clear of the rounding of all the columns that cancel to leave them.

    The kernel passes rounding on only from one step to the next, which misses most of it where hundreds of columns
    cancel together, as a category's levels do.
    """
    from scipy.linalg.lapack import dtrtri

    if not len(triangle):
        return 0
    inverse, _ = dtrtri(np.triu(triangle))
    is_clear = limits @ inverse**2 < 1
    return len(triangle) if is_clear.all() else int(is_clear.argmin())


def _basis(columns: Floats) -> Floats:
    """Orthonormal rows that span these columns, most important first. Rows of very different sizes do no harm."""
    from scipy.linalg import qr

    basis = np.zeros(columns.shape[::-1])
    if columns.size:
        rows = np.argsort(-np.abs(columns).max(axis=1), kind="stable")
        basis[:, rows] = qr(columns[rows], mode="economic", pivoting=True)[0].T
    return basis
