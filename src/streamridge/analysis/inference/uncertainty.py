"""How far a fit's coefficients would vary between samples, by either kind of standard error.

A form is a row of weights on the intercept and then on each coefficient, so that it stands for their weighted sum.
"""

from collections.abc import Iterator

import numpy as np

from streamridge.analysis.inference.blind_spots import blind_spots
from streamridge.analysis.inference.influence import Influence, influences, spare_rows, squared_error_noise
from streamridge.kernels.columns import Floats, Integers
from streamridge.solving.clusters import FEWEST_CLUSTERS
from streamridge.solving.fit import Fit

_CLEAR_OF_NOISE = 10  # a squared error this many times its noise has a digit or two
_EXACT_FIT = 1e-24  # of the target's sum of squares: residuals under 1e-12 of its SD count as zero
_LEAST_SHARE = 0.25  # of the clusters, whose whole number gives a test its degrees of freedom

SELECTED = "l1 chose and shrank the coefficients; solve for only the features that it keeps, with no l1"
DECAYED = "under decay only clustered errors can be had; learn with folds=41, say, and solve with errors='cluster'"
BOUNDED = "some coefficients are held at their bound of zero; solve for only the other features"
NO_SPARE_ROWS = "no residual degrees of freedom are left"
BELOW_NOISE = "the residuals are smaller than the summary's rounding; learn in extended precision"
BLURRED = "the features are too nearly collinear for the digits that were kept; learn in extended precision"
UNSEEN = (
    "clustered errors cannot judge an estimate that rests on only one cluster or a few, or on rows that are fitted "
    "exactly; spread its rows over more clusters (if they have a period, by a prime number of folds, such as 41), "
    "take a contrast of commoner levels, or use classical errors"
)


def sums_of_squares(fit: Fit) -> tuple[Floats, Floats, Floats]:
    """Each target's: residual, how far noise may have moved that, and total."""
    moments = fit.system.moments
    return fit.squared_errors, squared_error_noise(moments, fit.coef), moments.squares[moments.p :]


class Uncertainty:
    """For some targets of a fit that share their equations. Arrays have those targets on their first axis."""

    def __init__(self, fit: Fit, targets: Integers, influence: Influence, squared_errors: Floats) -> None:
        self.fit, self.targets, self.influence = fit, targets, influence
        rows, clusters, first = fit.counted_rows, fit.clusters, targets[0]
        self.is_penalised = bool(fit.l1[first] > 0 or np.any(influence.alpha * fit.system.penalty > 0))
        self.effective_df = influence.effective_df + (fit.keys or 1) - 1
        residual_df = float(spare_rows(rows, self.effective_df))
        self.test_df = clusters.number - 1.0 if clusters else residual_df
        mean_weight = fit.moments.weight / rows if fit.objective.decays else 1
        self.residual_sd: Floats = np.sqrt(squared_errors / residual_df / mean_weight)
        reasons = {
            SELECTED: fit.l1[first] > 0,
            NO_SPARE_ROWS: np.isnan(residual_df),
            DECAYED: fit.objective.decays and not clusters,
            BOUNDED: np.any(influence.system.scales != fit.system.scales),
            BELOW_NOISE: np.isnan(squared_errors),
            BLURRED: not influence.is_sharp,
        }
        self.withheld: np.ndarray = np.select(np.broadcast_arrays(*reasons.values()), list(reasons), "")
        """Why a target has no standard errors and no intervals, or an empty string if it has."""
        unit = self.residual_sd
        if clusters:  # as in Stata, intercepts that lie within the clusters count as one
            spare = spare_rows(clusters.rows, influence.effective_df)
            unit = np.sqrt(clusters.number / self.test_df * (clusters.rows - 1) / spare) * (squared_errors != 0)
        self.unit: Floats = np.where(self.withheld == "", unit, np.nan)
        """What multiplies the spreads that `influence` finds."""
        self.blind_spots: list[Floats] = []
        """For each target, if its errors are clustered."""
        if clusters:
            for target, squared_error in zip(targets, squared_errors, strict=True):
                self.blind_spots.append(blind_spots(fit, clusters.scores[target], squared_error))

    def unseen(self, forms: Floats) -> np.ndarray:
        """(targets, forms): which depend on a blind spot, or rest on too few of the clusters."""
        centred, depends = self.influence.about_means(forms), np.zeros((len(self.targets), len(forms)), bool)
        for place, spots in enumerate(self.blind_spots):
            depends[place] = (np.abs(centred @ spots.T) > np.abs(forms[:, :1])).any(axis=1)
        if clusters := self.fit.clusters:
            effective = clusters.effective_number(self.influence.shifts(centred))
            depends |= (np.round(effective) <= FEWEST_CLUSTERS) & (effective < _LEAST_SHARE * clusters.number)
        return depends

    def cluster_shifts(self) -> Floats | None:
        """(targets, any, 1 + p): a square root of the covariance of the prediction at the means and the slopes."""
        return self.influence.shifts(self.fit.clusters.scores[self.targets]) if self.fit.clusters else None

    def std_errors(self, forms: Floats) -> Floats:
        """(targets, forms), and NaN for a form that the rows leave open or the clusters cannot judge."""
        influence, shifts = self.influence, self.cluster_shifts()
        centred = influence.about_means(forms)
        spreads = influence.spreads(centred) if shifts is None else np.linalg.norm(shifts @ centred.T, axis=1)
        return self.unit[:, None] * np.where(influence.leaves_open(forms) | self.unseen(forms), np.nan, spreads)

    def covariances(self, forms: Floats) -> Floats:
        """(targets, forms, forms)"""
        influence, shifts = self.influence, self.cluster_shifts()
        centred, is_open = influence.about_means(forms), influence.leaves_open(forms) | self.unseen(forms)
        if shifts is None:
            products = influence.covariance(centred)
        else:
            moves = shifts @ centred.T
            products = moves.swapaxes(1, 2) @ moves
        return self.unit[:, None, None] ** 2 * np.where(is_open[:, :, None] | is_open[:, None], np.nan, products)


def uncertainties(fit: Fit) -> Iterator[Uncertainty]:
    """One is made at a time, as each takes p**2 memory."""
    residual, noise, total = sums_of_squares(fit)
    known = np.select([residual > _CLEAR_OF_NOISE * noise, noise <= _EXACT_FIT * total], [residual, 0.0], np.nan)
    for targets, influence in influences(fit):
        yield Uncertainty(fit, targets, influence, known[targets])
