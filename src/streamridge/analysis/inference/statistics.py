"""The statistics of a fit, one per target, with NaN wherever the summary cannot support a figure."""

from typing import NamedTuple

import numpy as np

from streamridge.analysis.inference.uncertainty import Uncertainty, residual_figures
from streamridge.kernels.columns import Floats
from streamridge.kernels.solving.statistics import R2
from streamridge.solving.fit import Fit


class Statistics(NamedTuple):
    """Each field has a row per target, and in a keyed table an axis of keys before that. `Results` describes them."""

    r2: Floats
    effective_df: Floats
    residual_sd: Floats
    std_errors: Floats
    """The intercept's, then the coefficients'."""
    interval_df: Floats
    """The degrees of freedom of Student's t."""
    test_df: Floats
    """The same, or NaN if the coefficients were shrunk, whose bias no test allows for."""

    @classmethod
    def shapes(cls, keys: int, k: int, p: int) -> list[tuple[str, tuple[int, ...]]]:
        """Each field's in a keyed table."""
        return [(name, (keys, k, 1 + p) if name == "std_errors" else (keys, k)) for name in cls._fields]

    @classmethod
    def of(cls, found: Uncertainty) -> "Statistics":
        each, errors = np.ones(len(found.targets)), found.std_errors(np.eye(1 + found.fit.moments.p))
        df = each * found.interval_df
        test_df = each * np.nan if found.is_penalised else df
        return cls(found.r2, each * found.effective_df, found.residual_sd, errors, df, test_df)


def r2(fit: Fit) -> Floats:
    """Unlike the other statistics, it needs no factorisation."""
    return residual_figures(fit, np.arange(fit.moments.k), np.nan)[:, R2]
