"""The scores of clusters of rows, which are all that a sandwich estimate needs beyond the fit.

A cluster's score is the sum over its rows of weight * error * (1, x - centre). It follows from the cluster's moments.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from streamridge.errors import NoDataError, Remedy
from streamridge.kernels.codegen.pairs import HIGH, LOW
from streamridge.kernels.columns import Floats
from streamridge.kernels.solving.gradients import write_gradients
from streamridge.solving.dominance import Dominance
from streamridge.store.records import Moments, Records, data_columns

FEWEST_CLUSTERS = 5

Unit = Literal["fold", "key"]
_COUNTED = {"fold": "folds", "key": "keys of more than one row"}


class Clusters(NamedTuple):
    unit: Unit
    number: int
    rows: float
    """As the small-sample factor counts them."""
    scores: Floats
    """(k, at most 1 + p, 1 + p): for each target, rows with the same cross-products as the clusters' scores."""
    dominance: Dominance


def _gradients(records: Records, pairs: Floats) -> Floats:
    """(k, records, p)"""
    out = np.empty((records.shape.k, len(records), records.shape.p))
    write_gradients(records.shape, records.values, pairs, np.zeros(pairs.shape[1:]), out)
    return out


def _condensed(scores: Floats, means: Floats, records: Records, rows: float, unit: Unit) -> Clusters:
    """`means` are each cluster's of (1, x - centre), with 0 for the 1 if the fit has no intercept of its own."""
    weights = records.field("weight")[:, HIGH]
    counted = np.flatnonzero(weights)
    number, shares = len(counted), weights / (weights.sum() or 1)
    effective = 1 / float(shares @ shares) if number else 0
    if round(effective) < FEWEST_CLUSTERS:
        uneven = f", so uneven in weight that they count as {effective:.1f}" if number >= FEWEST_CLUSTERS else ""
        raise NoDataError(
            f"too few clusters: the rows are in {number} {_COUNTED[unit]}{uneven}; clustered errors need "
            f"{FEWEST_CLUSTERS}, and are best with 30 or more",
            remedy=Remedy.MORE_FOLDS if unit == "fold" else Remedy.MORE_KEYS,
        )
    # A penalty leaves the scores a sum that is not zero, and that is no part of their variation.
    scores -= shares[:, None] * scores.sum(axis=1, keepdims=True)
    grams = np.einsum("gi,gj->gij", weights[:, None] * means, means)
    grams[:, 1:, 1:] += feature_products(records)
    return Clusters(unit, number, rows, np.asarray(np.linalg.qr(scores, mode="r")), Dominance.of(grams[counted]))


def feature_products(records: Records) -> Floats:
    """(records, p, p): the features' centred cross-products, rounded to float64."""
    p = records.shape.p
    products = np.tril(records.field("products")[:, HIGH, :p, :p], -1)
    products = products + products.mT
    products[:, np.arange(p), np.arange(p)] = records.field("squares")[:, HIGH, :p]
    return products


def of_folds(folds: Sequence[Moments], fitted: Moments, pairs: Floats, has_intercept: bool) -> Clusters:
    """For coefficients whose predictions pass through the means of the `fitted` moments."""
    records, p = Records(fitted.shape, np.array([fold.values for fold in folds])), fitted.p
    means, weights = records.field("means")[:, :, data_columns(fitted.shape)], records.field("weight")[:, HIGH]
    offsets = (means[:, HIGH] - fitted.means) + (means[:, LOW] - fitted.low_means)
    error_sums = weights * (offsets[:, p:] - offsets[:, :p] @ pairs[:, HIGH, :p].T).T
    slopes = _gradients(records, pairs) + error_sums[:, :, None] * offsets[:, :p]
    scores = np.concatenate([error_sums[:, :, None], slopes], axis=2)
    centred_means = np.column_stack([np.full(len(folds), float(has_intercept)), offsets[:, :p]])
    return _condensed(scores, centred_means, records, fitted.effective_rows, "fold")


def of_keys(records: Records, pairs: Floats, rows: float, unit: Unit) -> Clusters:
    """For keys that each have an intercept, given the moments within the keys of each cluster."""
    scores = np.pad(_gradients(records, pairs), [(0, 0), (0, 0), (1, 0)])
    return _condensed(scores, np.zeros(scores.shape[1:]), records, rows, unit)
