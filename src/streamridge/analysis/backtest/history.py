"""The errors and coefficients of a backtest over time, in a fixed number of periods that double as the rows go by."""

import numpy as np

from streamridge.analysis.backtest.examples import Examples
from streamridge.analysis.backtest.kernels.scoring import add_squared_errors
from streamridge.kernels.columns import Floats, address_of

PERIODS = 512


def _padded(values: Floats) -> Floats:
    return np.concatenate([values, np.zeros_like(values)])


class History:
    def __init__(self, candidates: int) -> None:
        self.rows = 0
        self.shift = 0
        """A period is `1 << shift` rows."""
        self.squares = np.zeros((PERIODS, candidates))
        """Each period's weighted sum of squared errors, and `weights` the sum of their weights."""
        self.weights = np.zeros(PERIODS)
        self.fits: Floats | None = None
        """(periods so far, candidates, targets, 1 + p): the details of those that predicted each period's first row."""
        self.times = np.empty(0)
        """Of those rows, or NaN."""

    @property
    def period(self) -> int:
        return 1 << self.shift

    @property
    def first_sample(self) -> int:
        """How many rows will come before the next period starts."""
        return -self.rows % self.period

    def make_room(self, rows: int) -> None:
        while self.rows + rows > PERIODS * self.period:
            self.shift += 1
            self.squares, self.weights = (_padded(sums[::2] + sums[1::2]) for sums in (self.squares, self.weights))
            self.fits, self.times = None if self.fits is None else self.fits[::2], self.times[::2]

    def add(self, examples: Examples, predictions: Floats, scored: np.ndarray, sampled_fits: Floats) -> None:
        targets, weights = address_of(examples.targets), address_of(examples.weights)
        add_squared_errors(predictions, scored, targets, weights, self.rows, self.shift, self.squares, self.weights)
        times = np.full(len(sampled_fits), np.nan)
        if examples.times is not None:
            times = examples.times[self.first_sample :: self.period]
        self.times = np.append(self.times, times)
        self.fits = sampled_fits.copy() if self.fits is None else np.concatenate([self.fits, sampled_fits])
        self.rows += examples.length

    def mean_errors(self) -> Floats:
        with np.errstate(invalid="ignore"):
            errors: Floats = self.squares.sum(axis=0) / self.weights.sum()
        return errors
