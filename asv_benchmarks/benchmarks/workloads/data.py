"""Seeded rows, and their right answer by plain NumPy."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import scipy.linalg

from ..sizes import narrowed, scaled
from .kinds import Work

ALPHA = 1.0
BULK_VALUES = 37_500_000  # 300 MB of float64


@dataclass(frozen=True)
class Rows:
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None = None

    def __len__(self):
        return len(self.y)

    def __getitem__(self, rows):
        return Rows(self.X[rows], self.y[rows], None if self.weights is None else self.weights[rows])

    def batches(self, size):
        return [(self.X[i : i + size], self.y[i : i + size]) for i in range(0, len(self), size)]

    @property
    def names(self):
        return [f"x{i}" for i in range(self.X.shape[1])]

    @property
    def columns(self):
        return dict(zip(self.names, self.X.T, strict=True))

    @property
    def records(self):
        names = self.names
        return [dict(zip(names, row, strict=True)) for row in self.X.tolist()]

    @cached_property
    def products(self):
        """X'WX and X'Wy in float64."""
        X = self.X.astype(np.float64, copy=False)
        weighted = X if self.weights is None else X * self.weights[:, None]
        return weighted.T @ X, weighted.T @ self.y

    def centre(self, gram, cross):
        """The products as they are with the means taken out. The means are small here, so no digits go."""
        weights = np.ones(len(self)) if self.weights is None else self.weights
        sums = weights @ self.X
        means = sums / weights.sum()
        return gram - np.outer(means, sums), cross - np.multiply.outer(means, weights @ self.y)

    def coef_from(self, gram, cross, alpha=ALPHA):
        return solve_ridge(*self.centre(gram, cross), alpha)

    @cached_property
    def coef(self):
        return self.coef_from(*self.products)

    def work(self):
        """One read of the rows; their symmetric product and one Cholesky factorisation."""
        (n, p), k = self.X.shape, self.y.size // len(self)
        arrays = [array for array in (self.X, self.y, self.weights) if array is not None]
        return Work(sum(array.nbytes for array in arrays), n * (p + k) ** 2 + p**3 / 3)


def solve_ridge(gram, cross, alpha=ALPHA):
    return scipy.linalg.solve(gram + alpha * np.eye(len(gram)), cross, assume_a="pos").T


def agree(found, expected, tolerance=1e-8):
    error = np.linalg.norm(np.subtract(found, expected)) / np.linalg.norm(expected)
    if not error <= tolerance:
        raise AssertionError(f"the answer is off by {error:.1e}, and {tolerance:.0e} is allowed")


@cache
def normal_values(count):
    """One buffer serves every width. Its mean is not zero, so a fit that forgets the intercept is caught."""
    values = np.random.default_rng(0).standard_normal(count)
    values += 0.5
    return values


def with_targets(X, k=1):
    rng = np.random.default_rng(1)
    shape = () if k == 1 else (k,)
    y = X @ rng.standard_normal((X.shape[1], *shape))
    y += 3 + rng.standard_normal(y.shape)
    return Rows(X, y)


def some_rows(n, p, k=1):
    p = narrowed(p)
    return with_targets(normal_values(max(n * p, scaled(BULK_VALUES)))[: n * p].reshape(n, p), k)


def bulk_rows(p, k=1):
    """300 MB of features; further targets take their room from that."""
    return some_rows(scaled(BULK_VALUES // (p + k - 1), at_least=max(400, 2 * narrowed(p))), p, k)
