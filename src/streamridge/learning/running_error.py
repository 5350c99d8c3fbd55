"""How well a live model predicted rows before it learned them."""

from typing import NamedTuple

import numpy as np

from streamridge.inputs.encoding import invalid
from streamridge.kernels.columns import Floats

SUMS = 4


class RunningError(NamedTuple):
    """Test-then-train errors, weighted like the rows. Each is a number, or an array of one per target."""

    rmse: float | Floats
    mae: float | Floats
    n_rows: int | np.ndarray

    @classmethod
    def of(cls, sums: Floats, flat: bool) -> "RunningError":
        rows, weight, absolute, squared = sums
        with np.errstate(invalid="ignore"):
            figures = np.sqrt(squared / weight), absolute / weight, rows.astype(np.int64)
        return cls(*(figure.item() if flat else figure for figure in figures))


def error_sums(predicted: Floats, actual: Floats, weights: Floats | None) -> Floats:
    """For each target: rows, weight, and weighted absolute and squared error, leaving out gaps."""
    scored = ~(invalid(actual) | invalid(predicted))
    errors = np.abs(np.where(scored, actual, 0) - np.where(scored, predicted, 0))
    weighted = scored * (1.0 if weights is None else weights[:, None])
    return np.array([term.sum(axis=0) for term in (scored, weighted, weighted * errors, weighted * errors**2)])
