"""How far a fit's coefficients would vary between samples, by either kind of standard error.

A form is a row of weights on the intercept and then on each coefficient, so that it stands for their weighted sum.
"""

from collections.abc import Iterator

import numpy as np

from streamridge.analysis.inference.influence import Influence, spare_rows, squared_error_noise
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.solving.statistics import (
    INTERCEPT_ERROR,
    LARGEST_BLUR,
    R2,
    RESIDUAL_DF,
    RESIDUAL_SD,
    UNIT,
    judge_targets,
)
from streamridge.solving.fit import Fit

SELECTED = "l1 chose and shrank the coefficients; solve for only the features that it keeps, with no l1"
BOUNDED = "some coefficients are held at their bound of zero; solve for only the other features"
NO_SPARE_ROWS = "no residual degrees of freedom are left"
BELOW_NOISE = "the residuals are smaller than the summary's rounding; learn in extended precision"
BLURRED = "the features are too nearly collinear for the digits that were kept; learn in extended precision"
MISJUDGED = (
    "clustered errors cannot judge an estimate that rests on only one cluster or a few, or on rows that are fitted "
    "exactly; spread its rows over more clusters (if they have a period, by a prime number of folds, such as 41), "
    "take a contrast of commoner levels, or use classical errors"
)


def residual_figures(fit: Fit, targets: Integers, effective_df: float) -> Floats:
    """A row for each target, of the figures up to UNIT."""
    moments, figures = fit.system.moments, np.empty((len(targets), INTERCEPT_ERROR))
    noise = squared_error_noise(moments, fit.coef[targets], targets)
    judge_targets(*moments, targets, fit.squared_errors[targets], noise, effective_df, figures)
    return figures


class Uncertainty:
    """For some targets of a fit that share their equations. Arrays have those targets on their first axis."""

    def __init__(self, fit: Fit, targets: Integers, influence: Influence) -> None:
        self.fit, self.targets, self.influence = fit, targets, influence
        clusters, first = fit.clusters, targets[0]
        self.is_penalised = bool(fit.l1[first] > 0 or np.any(influence.alpha * fit.system.penalty > 0))
        self.effective_df = influence.effective_df + (fit.keys or 1) - 1
        figures = residual_figures(fit, targets, self.effective_df)
        self.r2, self.residual_sd, unit = figures[:, R2], figures[:, RESIDUAL_SD], figures[:, UNIT]
        residual_df = figures.item(0, RESIDUAL_DF)
        self.interval_df = clusters.number - 1.0 if clusters else residual_df
        reasons = {
            SELECTED: fit.l1[first] > 0,
            NO_SPARE_ROWS: np.isnan(residual_df),
            BOUNDED: np.any(influence.system.scales != fit.system.scales),
            BELOW_NOISE: np.isnan(unit),
            BLURRED: not influence.blur <= LARGEST_BLUR,
        }
        self.withheld: np.ndarray = np.select(np.broadcast_arrays(*reasons.values()), list(reasons), "")
        """Why a target has no standard errors and no intervals, or an empty string if it has."""
        if clusters:  # as in Stata, intercepts that lie within the clusters count as one
            spare = spare_rows(clusters.rows, influence.effective_df)
            unit = np.sqrt(clusters.number / self.interval_df * (clusters.rows - 1) / spare) * (unit != 0)
        self.unit: Floats = np.where(self.withheld == "", unit, np.nan)
        """What multiplies the spreads that `influence` finds."""

    def misjudged(self, forms: Floats) -> np.ndarray:
        """Which forms rest on too few of the clusters for the sandwich."""
        if not (clusters := self.fit.clusters):
            return np.zeros(len(forms), bool)
        responses = self.influence.shifts(self.influence.about_means(forms))
        return clusters.dominance.is_misjudged(responses @ clusters.dominance.forms.T, clusters.number)

    def cluster_shifts(self) -> Floats | None:
        """(targets, any, 1 + p): a square root of the covariance of the prediction at the means and the slopes."""
        return self.influence.shifts(self.fit.clusters.scores[self.targets]) if self.fit.clusters else None

    def std_errors(self, forms: Floats) -> Floats:
        """(targets, forms), and NaN for a form that the rows leave open or the clusters cannot judge."""
        influence, shifts = self.influence, self.cluster_shifts()
        centred = influence.about_means(forms)
        if shifts is None:
            spreads = np.sqrt(np.abs(influence.covariance(centred).diagonal()))
        else:
            spreads = np.linalg.norm(shifts @ centred.T, axis=1)
        return self.unit[:, None] * np.where(influence.leaves_open(forms) | self.misjudged(forms), np.nan, spreads)

    def covariances(self, forms: Floats) -> Floats:
        """(targets, forms, forms)"""
        influence, shifts = self.influence, self.cluster_shifts()
        centred, is_open = influence.about_means(forms), influence.leaves_open(forms) | self.misjudged(forms)
        if shifts is None:
            products = influence.covariance(centred)
        else:
            moves = shifts @ centred.T
            products = moves.swapaxes(1, 2) @ moves
        return self.unit[:, None, None] ** 2 * np.where(is_open[:, None] | is_open, np.nan, products)


def uncertainties(fit: Fit) -> Iterator[Uncertainty]:
    """One is made at a time, as each takes p**2 memory."""
    return (Uncertainty(fit, targets, Influence(system, alpha)) for targets, system, alpha in fit.groups())
