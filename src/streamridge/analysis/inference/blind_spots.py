"""What clustered errors cannot see.

A feature that varies in only one cluster fits that cluster's own error, so its score is zero in every cluster. The
sandwich then leaves that error out, and finds large effects in pure noise.
"""

import numpy as np

from streamridge.analysis.inference.influence import OPEN_COMPONENT
from streamridge.kernels.columns import Floats
from streamridge.solving.fit import Fit

_VANISHED = 1e-8  # of the size that independent errors would give a feature's scores


def blind_spots(fit: Fit, scores: Floats, squared_error: float) -> Floats:
    """(any, 1 + p): changes to the prediction at the means and the slopes, along which one target's scores vanish.

    They are scaled so that a row (1, x - means) whose product with one of them is over 1 in size depends on it.
    """
    moments, varying = fit.system.moments, np.flatnonzero(fit.system.scales)
    deviations = np.sqrt(moments.squares[varying] / moments.weight)
    least = _VANISHED * np.sqrt(squared_error * moments.weight / fit.counted_rows)
    level, slopes = scores[:, 0], scores[:, 1 + varying] / deviations
    has_level = fit.objective.fit_intercept and fit.keys is None
    sees_level = has_level and np.linalg.norm(level) > least
    # A feature that is constant in the other clusters has the level's scores, times its offset from its mean there.
    offsets = level @ slopes / (level @ level) if sees_level else np.zeros(len(varying))
    unseen = np.flatnonzero(np.linalg.norm(slopes - np.outer(level, offsets), axis=0) < least)
    spots = np.zeros((len(unseen), 1 + moments.p))
    spots[:, 0], spots[np.arange(len(unseen)), 1 + varying[unseen]] = -offsets[unseen], 1 / deviations[unseen]
    if has_level and np.linalg.norm(level) < least:
        spots = np.vstack([spots, np.eye(1, 1 + moments.p)])
    return spots / OPEN_COMPONENT
