"""One set of slopes for all the keys, with an intercept for each: the fit of the variation within the keys."""

from collections.abc import Sequence

import numpy as np

from streamridge.errors import InputError, Remedy
from streamridge.inputs.labels import Label
from streamridge.inputs.schema import Schema
from streamridge.inputs.vectors import shown
from streamridge.kernels.codegen.pairs import HIGH, LOW
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.merge import merge_all
from streamridge.kernels.solving.equations import RECOMPUTED_ROUNDOFF
from streamridge.kernels.solving.ties import VALUE_ROUNDOFF
from streamridge.options import Options
from streamridge.solving import clusters
from streamridge.solving.cohorts import CohortFit, Lines, fit_cohorts
from streamridge.solving.fit import Fit
from streamridge.solving.requests import places_among
from streamridge.store.records import Cohort, Moments, Records, data_columns
from streamridge.store.store import Store


def folds_of_keys(store: Store, numbers: Integers, labels: Sequence[Label], were_given: bool) -> Integers | None:
    """The one fold that holds each key's rows. None if the folds are only the rows' numbers, which scatter each key."""
    if store.ledger.folds == 1:
        return None
    by_fold = (store.own_totals(numbers, fold) for fold in range(store.ledger.folds))
    holds = np.array([sum(records.field("rows") for _, records in totals) > 0 for totals in by_fold])
    is_scattered = holds.sum(axis=0) > 1
    if is_scattered.any() and were_given:
        place = int(is_scattered.argmax())
        first, second, *_ = np.flatnonzero(holds[:, place])
        raise InputError(
            f"key {shown(labels[place])} has rows in folds {first} and {second}; the given folds are the clusters, "
            "so each key was expected to lie in one",
            remedy=Remedy.NESTED_CLUSTERS,
        )
    return None if is_scattered.any() else holds.argmax(axis=0)


def _take_means(records: Records) -> Floats:
    """Leave each key's moments about its own means, and return those as (keys, 2, p + k) pairs.

    Variation that is only the rounding of a key's values is taken out too.
    """
    p, own_means = records.shape.p, records.field("means")[:, :, data_columns(records.shape)]
    records.field("means")[:] = 0
    weights, means = records.field("weight")[:, HIGH, None], own_means[:, HIGH, :p]
    squares, products, noise = records.field("squares"), records.field("products"), records.field("noise")[:, :p]
    is_rounding = squares[:, HIGH, :p] <= RECOMPUTED_ROUNDOFF * weights * means**2
    keys, features = np.nonzero(is_rounding & (squares[:, HIGH, :p] != 0))
    squares[keys, :, features] = products[keys, :, features] = products[keys, :, :, features] = 0
    # A feature that is another plus a constant of each key has the rounding of that constant, which centring hides.
    offsets = means - np.sum(weights * means, axis=0) / (weights.sum() or 1)
    noise[:] = np.where(is_rounding, 0, noise + VALUE_ROUNDOFF * weights * offsets**2)
    return own_means


def _merged(records: Records, groups: Integers, count: int) -> Records:
    totals = Records.empty(records.shape, count)
    merge_all(records.shape, totals.values, groups, records.values, 0.0)
    return totals


def _pooled(within: Records, means: Floats) -> Moments:
    """The moments of all the rows, had each key's been moved to the common mean."""
    total, weights = _merged(within, np.zeros(len(within), np.int64), 1), within.field("weight")[:, HIGH]
    total.field("means")[0, HIGH, data_columns(within.shape)] = weights / (weights.sum() or 1) @ means[:, HIGH]
    return total.moments(0)


def _clusters(within: Records, fit: Fit, folds: Integers | None, options: Options) -> clusters.Clusters:
    """A key's intercept fits its only row exactly, so such a key does not count."""
    rows = within.field("rows")
    counted, counted_rows = within[rows > 1], fit.moments.effective_rows - np.count_nonzero(rows == 1)
    if folds is None:
        return clusters.of_keys(counted, fit.pairs, counted_rows, "key")
    return clusters.of_keys(_merged(counted, folds[rows > 1], options.folds or 1), fit.pairs, counted_rows, "fold")


def _lines_through(means: Floats, has_weight: np.ndarray, coef: Floats) -> Lines:
    """A line with these slopes, (k, p), through the means of each key. It is NaN for one of no weight."""
    p = coef.shape[1]
    centres = means[:, HIGH, :p]
    levels = means[:, HIGH, p:] + (means[:, LOW, p:] - means[:, LOW, :p] @ coef.T)
    levels[~has_weight] = np.nan
    return Lines(centres, levels, levels - centres @ coef.T, np.broadcast_to(coef, (len(means), *coef.shape)))


def fit_shared(
    totals: list[tuple[list[int], Records]], schema: Schema, options: Options, clustered: bool, folds: Integers | None
) -> tuple[list[CohortFit], Lines]:
    """From a record for each key, in each cohort, to the fits of the slopes and a line for each key.

    The records are used up. The clusters are the keys, unless there are the `folds_of_keys`.
    """
    all_means = [_take_means(records) for _, records in totals]
    cohorts = [
        Cohort(targets, [_pooled(within, means)]) for (targets, within), means in zip(totals, all_means, strict=True)
    ]
    fits, lines = fit_cohorts(cohorts, schema, options.objective(schema), options), []
    for solved in fits:
        (number, places), fit = places_among(cohorts, solved), solved.fit
        within, means, features = totals[number][1], all_means[number], np.arange(schema.p)
        if len(places) < within.shape.k:
            within, means = within.rearranged(features, places), means[:, :, [*features, *np.add(places, schema.p)]]
        has_weight = within.field("weight")[:, HIGH] != 0
        fit.keys = int(np.count_nonzero(has_weight))
        if clustered:
            fit.clusters = _clusters(within, fit, folds, options)
        lines.append((solved.targets, _lines_through(means, has_weight, fit.coef)))
    return fits, Lines.joined(lines, schema.k)
