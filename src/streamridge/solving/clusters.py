"""The scores of clusters of rows, which are all that a sandwich estimate needs beyond the fit.

A cluster's score is the sum over its rows of weight * error * (1, x - centre). It follows from the cluster's moments.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamridge.errors import NoDataError, Remedy
from streamridge.kernels.codegen.pairs import HIGH, LOW
from streamridge.kernels.columns import Floats
from streamridge.kernels.solving.gradients import write_gradients
from streamridge.store.records import Moments, Records, data_columns

FEWEST_CLUSTERS = 5


class Clusters(NamedTuple):
    number: int
    rows: float
    """As the small-sample factor counts them."""
    scores: Floats
    """(k, at most 1 + p, 1 + p): for each target, rows with the same cross-products as the clusters' scores."""
    means: Floats
    """(number, 1 + p): each cluster's mean of (1, x - centre), times the root of its weight."""
    squares: Floats
    """(number, p): each feature's weighted sum of squares within each cluster."""

    def effective_number(self, responses: Floats) -> Floats:
        """How many even clusters each estimate rests on, given how it responds to a unit of each score.

        A cluster's share of an estimate's variance follows from its features alone. Their correlations within it are
        left out, which would take p times the memory.
        """
        numbers = np.empty(len(responses))
        for place, response in enumerate(responses):
            variances = (self.means @ response) ** 2 + self.squares @ response[1:] ** 2
            numbers[place] = _effective_number(variances)
        return numbers


def _effective_number(sizes: Floats) -> float:
    shares = sizes / (sizes.sum() or 1)
    return 1 / float(shares @ shares) if shares.any() else math.nan


def _gradients(records: Records, pairs: Floats) -> Floats:
    """(k, records, p)"""
    out = np.empty((records.shape.k, len(records), records.shape.p))
    write_gradients(records.shape, records.values, pairs, np.zeros(pairs.shape[1:]), out)
    return out


def _condensed(
    scores: Floats, means: Floats, records: Records, weights: Floats, rows: float, unit: str, remedy: Remedy
) -> Clusters:
    """Clusters of no weight do not count. `unit` says what a cluster is, and `remedy` how to have more."""
    counted, effective = np.flatnonzero(weights), _effective_number(weights)
    number = len(counted)
    if number == 0 or round(effective) < FEWEST_CLUSTERS:
        uneven = f", so uneven in weight that they count as {effective:.1f}" if number >= FEWEST_CLUSTERS else ""
        raise NoDataError(
            f"too few clusters: the rows are in {number} {unit}{uneven}; clustered errors need {FEWEST_CLUSTERS}, "
            "and are best with 30 or more",
            remedy=remedy,
        )
    # A penalty leaves the scores a sum that is not zero, and that is no part of their variation.
    scores -= (weights / weights.sum())[:, None] * scores.sum(axis=1, keepdims=True)
    rooted_means = np.sqrt(weights[counted, None]) * means[counted]
    squares = records.field("squares")[counted, HIGH, : records.shape.p]
    return Clusters(number, rows, np.asarray(np.linalg.qr(scores, mode="r")), rooted_means, squares)


def of_folds(folds: Sequence[Moments], fitted: Moments, pairs: Floats, rows: float) -> Clusters:
    """For coefficients whose predictions pass through the means of the `fitted` moments."""
    records, p = Records(fitted.shape, np.array([fold.values for fold in folds])), fitted.p
    means, weights = records.field("means")[:, :, data_columns(fitted.shape)], records.field("weight")[:, HIGH]
    offsets = (means[:, HIGH] - fitted.means) + (means[:, LOW] - fitted.low_means)
    error_sums = weights * (offsets[:, p:] - offsets[:, :p] @ pairs[:, HIGH, :p].T).T
    slopes = _gradients(records, pairs) + error_sums[:, :, None] * offsets[:, :p]
    scores = np.concatenate([error_sums[:, :, None], slopes], axis=2)
    centred_means = np.column_stack([np.ones(len(folds)), offsets[:, :p]])
    return _condensed(scores, centred_means, records, weights, rows, "folds", Remedy.MORE_FOLDS)


def of_keys(records: Records, pairs: Floats, rows: float) -> Clusters:
    """For keys that each have an intercept. That fits a key's only row exactly, so such a key does not count."""
    is_lone = records.field("rows") == 1
    weights = np.where(is_lone, 0, records.field("weight")[:, HIGH])
    scores = np.pad(_gradients(records, pairs), [(0, 0), (0, 0), (1, 0)])
    centred_means = np.zeros(scores.shape[1:])  # each key is its own centre
    return _condensed(
        scores,
        centred_means,
        records,
        weights,
        rows - int(is_lone.sum()),
        "keys of more than one row",
        Remedy.MORE_KEYS,
    )
