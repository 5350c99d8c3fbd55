"""The scores of clusters of rows, which are all that a sandwich estimate needs beyond the fit.

A cluster's score is the sum over its rows of weight * error * (1, x - centre). It follows from the cluster's moments.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamridge.errors import NoDataError
from streamridge.kernels.codegen.pairs import HIGH, LOW
from streamridge.kernels.columns import Floats
from streamridge.kernels.gradients import write_gradients
from streamridge.moments.records import Moments, Records, data_columns

FEWEST_CLUSTERS = 5

# A feature that varies in fewer folds than both of these has far fewer degrees of freedom than its test would claim.
_FEWEST_VARYING, _LEAST_VARYING_SHARE = 10, 0.25
_ROUNDING = 1e-14  # of a feature's sum of squares


class Clusters(NamedTuple):
    number: int
    rows: float
    """As the small-sample factor counts them."""
    scores: Floats
    """(k, at most 1 + p, 1 + p): for each target, rows with the same cross-products as the clusters' scores."""
    confined: Sequence[tuple[int, float]] = ()
    """Each feature that varies in only a few folds, with its offset from its mean in all the others."""


def _gradients(records: Records, pairs: Floats) -> Floats:
    """(k, records, p)"""
    out = np.empty((records.shape.k, len(records), records.shape.p))
    write_gradients(records.shape, records.values, pairs, np.zeros(pairs.shape[1:]), out)
    return out


def _condensed(scores: Floats, weights: Floats, rows: float, unit: str, advice: str) -> Clusters:
    """Clusters of no weight do not count. `unit` says what a cluster is, and `advice` how to have more."""
    number, shares = int(np.count_nonzero(weights)), weights / (weights.sum() or 1)
    effective = 1 / float(shares @ shares) if number else 0.0
    if round(effective) < FEWEST_CLUSTERS:
        uneven = f", so uneven in weight that they count as {effective:.1f}" if number >= FEWEST_CLUSTERS else ""
        raise NoDataError(
            f"too few clusters: the rows are in {number} {unit}{uneven}; errors='cluster' needs {FEWEST_CLUSTERS}, "
            f"and is best with 30 or more. {advice}"
        )
    # A penalty leaves the scores a sum that is not zero, and that is no part of their variation.
    scores -= shares[:, None] * scores.sum(axis=1, keepdims=True)
    return Clusters(number, rows, np.asarray(np.linalg.qr(scores, mode="r")))


def of_folds(folds: Sequence[Moments], fitted: Moments, pairs: Floats, rows: float) -> Clusters:
    """For coefficients whose predictions pass through the means of the `fitted` moments."""
    records, p = Records(fitted.shape, np.array([fold.values for fold in folds])), fitted.p
    means, weights = records.field("means")[:, :, data_columns(fitted.shape)], records.field("weight")[:, HIGH]
    offsets = (means[:, HIGH] - fitted.means) + (means[:, LOW] - fitted.low_means)
    error_sums = weights * (offsets[:, p:] - offsets[:, :p] @ pairs[:, HIGH, :p].T).T
    slopes = _gradients(records, pairs) + error_sums[:, :, None] * offsets[:, :p]
    scores = np.concatenate([error_sums[:, :, None], slopes], axis=2)
    advice = (
        f"Learn them with more folds, or with more values of fold=. Integers are taken modulo {len(folds)}, "
        "so give IDs that have a common factor, such as multiples of 10, as text"
    )
    clusters, has_rows = _condensed(scores, weights, rows, "folds", advice), weights > 0
    return clusters._replace(confined=_confined(records[has_rows], offsets[has_rows, :p], fitted))


def _confined(folds: Records, offsets: Floats, fitted: Moments) -> list[tuple[int, float]]:
    """`offsets` are those of each fold's means from the fitted ones."""
    p, usual = fitted.p, np.median(offsets, axis=0)
    departures = folds.field("squares")[:, HIGH, :p] + folds.field("weight")[:, HIGH, None] * (offsets - usual) ** 2
    varying = np.count_nonzero(departures > _ROUNDING * fitted.squares[:p], axis=0)
    is_confined = (varying > 0) & (varying < min(_FEWEST_VARYING, _LEAST_VARYING_SHARE * len(folds)))
    return [(feature, usual.item(feature)) for feature in np.flatnonzero(is_confined).tolist()]


def of_keys(records: Records, pairs: Floats, rows: float) -> Clusters:
    """For keys that each have an intercept. That fits a key's only row exactly, so such a key does not count."""
    is_lone = records.field("rows") == 1
    weights = np.where(is_lone, 0, records.field("weight")[:, HIGH])
    scores = np.pad(_gradients(records, pairs), [(0, 0), (0, 0), (1, 0)])
    advice = "Learn more keys, or use errors='classical'"
    return _condensed(scores, weights, rows - int(is_lone.sum()), "keys of more than one row", advice)
