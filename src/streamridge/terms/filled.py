"""A number that may be missing."""

from dataclasses import dataclass

import numpy as np

from streamridge.kernels.columns import Floats
from streamridge.terms.base import Entries, Factor, Levels, Reading

VALUE, MISSING = range(2)


@dataclass(frozen=True)
class Filled(Factor):
    """Two features: the value or else 0, and an indicator that it is missing.

    The indicator's coefficient stands in for the value, so no mean has to be known beforehand.
    """

    @property
    def reads(self) -> Reading:
        return "number or null"

    def width(self, levels: Levels) -> int:
        return 2

    def feature_names(self, levels: Levels) -> list[str]:
        return [self.name, f"missing({self.name})"]

    def expand(self, column: Floats) -> Entries:
        missing = np.isnan(column)
        return Entries(missing.astype(np.int64), [np.where(missing, 1.0, column)])
