"""The statistics of a fit, one per target, with NaN wherever the summary cannot support a figure."""

from typing import NamedTuple

import numpy as np

from streamridge.inference.influence import influences, spare_rows, squared_error_noise
from streamridge.kernels.columns import Floats
from streamridge.solving.fit import Fit

_CLEAR_OF_NOISE = 10  # a squared error this many times its noise has a digit or two
_EXACT_FIT = 1e-24  # of the target's sum of squares: residuals under 1e-12 of its SD count as zero
_LARGEST_R2_NOISE = 1e-4

DECAYED = "the summary lacks the cross-products under squared decay weights that standard errors need"
BOUNDED = "some coefficients are held at their bound of zero"
NO_SPARE_ROWS = "no residual degrees of freedom are left"
BELOW_NOISE = "the residuals are smaller than the summary's rounding; learn with precision='extended'"
BLURRED = "the features are too nearly collinear for the digits that were kept; learn with precision='extended'"


class Statistics(NamedTuple):
    """Each field has a row per target. `RidgeModel` describes them."""

    effective_df: Floats
    residual_df: Floats
    residual_sd: Floats
    std_errors: Floats
    intercept_std_error: Floats
    withheld: np.ndarray
    """Why a target has no standard errors and no intervals, or an empty string if it has."""


def _sums_of_squares(fit: Fit) -> tuple[Floats, Floats, Floats]:
    """Each target's: residual, how far noise may have moved that, and total."""
    moments = fit.system.moments
    return fit.squared_errors, squared_error_noise(moments, fit.coef), moments.squares[moments.p :]


def r2(fit: Fit) -> Floats:
    residual, noise, total = _sums_of_squares(fit)
    return 1 - np.maximum(residual, 0) / np.where(noise < _LARGEST_R2_NOISE * total, total, np.nan)


def _squared_errors(fit: Fit) -> Floats:
    residual, noise, total = _sums_of_squares(fit)
    return np.select([residual > _CLEAR_OF_NOISE * noise, noise <= _EXACT_FIT * total], [residual, 0.0], np.nan)


def statistics(fit: Fit, decays: bool) -> Statistics:
    """Weights are taken as inverse variances, unless the memory `decays`: then they only say what matters most."""
    moments, k = fit.system.moments, len(fit.alpha)
    effective_df, intercept_variances, spreads = np.empty(k), np.empty(k), np.empty((k, moments.p))
    sharp = np.empty(k, bool)
    for targets, influence in influences(fit):
        effective_df[targets], sharp[targets] = influence.effective_df, influence.is_sharp
        spreads[targets], intercept_variances[targets] = influence.coef_spreads(), influence.intercept_variance()

    rows = moments.effective_rows if decays else moments.rows
    residual_df, squared_errors = spare_rows(rows, effective_df), _squared_errors(fit)
    residual_sd = np.sqrt(squared_errors / residual_df * (rows / moments.weight if decays else 1))
    reasons = {
        NO_SPARE_ROWS: np.isnan(residual_df),
        DECAYED: np.full(k, decays),
        BOUNDED: fit.nonnegative & (fit.coef[:, fit.system.scales != 0] == 0).any(axis=1),
        BELOW_NOISE: np.isnan(squared_errors),
        BLURRED: ~sharp,
    }
    withheld = np.select(list(reasons.values()), list(reasons), "")
    unit = np.where(withheld == "", residual_sd, np.nan)
    return Statistics(
        effective_df, residual_df, residual_sd, unit[:, None] * spreads, unit * np.sqrt(intercept_variances), withheld
    )
