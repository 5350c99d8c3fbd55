"""The statistics of a fit, one per target, with NaN wherever the summary cannot support a figure."""

from typing import NamedTuple

import numpy as np

from streamridge.analysis.inference.uncertainty import Uncertainty, sums_of_squares
from streamridge.kernels.columns import Floats
from streamridge.solving.fit import Fit

_LARGEST_R2_NOISE = 1e-4


class Statistics(NamedTuple):
    """Each field has a row per target. `Results` describes them."""

    effective_df: Floats
    residual_sd: Floats
    std_errors: Floats
    """The intercept's, then the coefficients'."""
    test_df: Floats
    """The degrees of freedom of Student's t, or NaN under a penalty, whose bias no test allows for."""

    @classmethod
    def of(cls, found: Uncertainty) -> "Statistics":
        each, errors = np.ones(len(found.targets)), found.std_errors(np.eye(1 + found.fit.moments.p))
        test_df = np.nan if found.is_penalised else found.test_df
        return cls(each * found.effective_df, found.residual_sd, errors, each * test_df)


def r2(fit: Fit) -> Floats:
    residual, noise, total = sums_of_squares(fit)
    return 1 - np.maximum(residual, 0) / np.where(noise < _LARGEST_R2_NOISE * total, total, np.nan)
