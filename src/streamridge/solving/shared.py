"""One set of slopes for all the keys, with an intercept for each: the fit of the variation within the keys."""

import numpy as np

from streamridge.kernels.codegen.pairs import HIGH, LOW
from streamridge.kernels.columns import Floats
from streamridge.kernels.merge import merge_all
from streamridge.solving.cohorts import Lines
from streamridge.store.records import Moments, Records, data_columns


def within(records: Records) -> Moments:
    """The moments of all the rows, had each record's been moved to the common mean."""
    means, weights = records.field("means"), records.field("weight")[:, HIGH]
    own_means, total = means.copy(), Records.empty(records.shape, 1)
    means[:] = 0
    merge_all(records.shape, total.values, np.zeros(len(records), np.int64), records.values, 0.0)
    means[:] = own_means
    total.field("means")[0, HIGH] = weights / (weights.sum() or 1) @ own_means[:, HIGH]
    return total.moments(0)


def lines_through_means(records: Records, coef: Floats) -> Lines:
    """A line with these slopes, (k, p), through the means of each record. It is NaN for one of no weight."""
    means, p = records.field("means")[:, :, data_columns(records.shape)], records.shape.p
    centres = means[:, HIGH, :p]
    levels = means[:, HIGH, p:] + (means[:, LOW, p:] - means[:, LOW, :p] @ coef.T)
    levels[records.field("weight")[:, HIGH] == 0] = np.nan
    return Lines(centres, levels, levels - centres @ coef.T, np.broadcast_to(coef, (len(records), *coef.shape)))
