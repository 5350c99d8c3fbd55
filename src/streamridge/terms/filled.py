"""A number that may be missing."""

from dataclasses import dataclass

import numpy as np

from streamridge.kernels.codegen.compiler import LANES, kernel
from streamridge.kernels.codegen.simd import if_below, load_first, store_first
from streamridge.kernels.columns import Floats, address_of
from streamridge.terms.base import Entries, Filling, Levels, Reading

VALUE, MISSING = range(2)


@dataclass(frozen=True)
class Filled(Filling):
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

    def fill(self, column: Floats, out: Floats) -> None:
        _write_features(address_of(column), len(column), address_of(out[VALUE]), address_of(out[MISSING]))


@kernel
def _write_features(column: int, length: int, values: int, missing: int) -> None:
    for r in range(0, length, LANES):
        given = load_first(length - r, column + 8 * r)
        store_first(length - r, if_below(given, np.inf, given, 0.0), values + 8 * r)  # a NaN is below nothing
        store_first(length - r, if_below(given, np.inf, 0.0, 1.0), missing + 8 * r)
