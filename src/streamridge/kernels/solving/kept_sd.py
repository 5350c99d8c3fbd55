"""The SD of one prediction, from a kept factor, by the formulas of `statistics`."""

import numpy as np

from streamridge.kernels.codegen.compiler import direct_kernel, helper
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.codegen.simd import (
    at,
    larger,
    load,
    load_first,
    magnitude,
    smaller,
    square_root,
    squared,
    store,
)
from streamridge.kernels.codegen.target import LANES
from streamridge.kernels.columns import Floats
from streamridge.kernels.record import record_at
from streamridge.kernels.solving.cholesky import dot
from streamridge.kernels.solving.kept import (
    COEF,
    HELD,
    MOVES,
    PENALTY,
    PULL,
    ROUNDOFF,
    ROW,
    SCALES,
    SHRINKAGE,
    SPARE,
    SQUARED_ERRORS,
    SQUARED_MISSES,
    STEP,
    Kept,
    Tally,
    offsets_of,
)
from streamridge.kernels.solving.statistics import OPEN_VARIANCE, RESIDUAL_DF, UNIT, judge_residuals
from streamridge.kernels.solving.triangles import substitute
from streamridge.kernels.solving.verdict import GOOD_ENOUGH, PROMISED_ERROR

_MOST_STEPS = 16


@helper
def _leverage(tally: Tally, factor: Floats, vectors: Floats, p: int) -> float:
    """d' A^-1 d for the d in ROW, as a series in the gap between the two penalties. NaN if it does not converge."""
    pull, u, leverage = vectors[ROW], vectors[STEP], 0.0
    for _ in range(_MOST_STEPS):
        for j in range(p):
            u[j] = pull[j] * (1 / tally.fade)
        substitute(factor, u)
        leverage += dot(at(pull), at(u), p)
        last_term = 0.0
        for j in range(p):
            pull[j] = (vectors[PENALTY, j] - tally.fade * vectors[HELD, j]) * u[j]
            last_term += magnitude(pull[j] * u[j])
        leverage -= dot(at(pull), at(u), p)
        if last_term <= GOOD_ENOUGH * leverage:
            return leverage
    return np.nan


@helper
def _shrinkage(tally: Tally, vectors: Floats, p: int) -> tuple[float, float]:
    """The degrees of freedom that the true penalty takes away, and how far that figure may be off.

    With G for (L'L)^-1 held, it is the sum of g / (fade + (1 - fade) g) over G's eigenvalues, which are at most 1. Only
    G's diagonal and the trace of its square are known. They give two estimates, of which it takes the surer.
    """
    fade, gap, second = tally.fade, 1 / tally.fade - 1, magnitude(tally.shrinkage_squared)
    first, off_diagonal, by_feature, drift = 0.0, second, 0.0, 0.0
    for j in range(p):
        if vectors[HELD, j] > 0:
            own, ratio = vectors[SHRINKAGE, j], vectors[PENALTY, j] / vectors[HELD, j]
            first, off_diagonal = first + own, off_diagonal - own * own
            by_feature += ratio * own / (fade + (ratio - fade) * own)
            drift = larger(drift, magnitude(ratio - 1))  # the penalty moves if it is standardised
    largest, rounding = smaller(1.0, square_root(second)), ROUNDOFF * tally.frobenius * p

    # As if the features shrank each by itself: exact for those that are silent or unrelated.
    doubt = magnitude(off_diagonal) * (drift / fade + 3 * gap * gap * largest) / fade
    # As if the eigenvalues that count were equal: exact for the one that a category's levels leave.
    typical = second / first if first > 0 else 0.0
    doubt_if_equal = (gap * gap * second * magnitude(largest - typical) + drift * first) / fade
    if doubt_if_equal < doubt:
        return first / (1 + gap * typical) / fade, doubt_if_equal + rounding
    return by_feature - gap * off_diagonal / fade, doubt + rounding


@helper
def _squared_error_doubt(kept: Kept, place: int, target: int) -> float:
    """How far a target's tracked squared error may be off."""
    tally, sums, penalty = kept.tallies[place], kept.sums[place, target], kept.vectors[place, PENALTY]
    b, pull = kept.targets[place, target, COEF], kept.targets[place, target, PULL]
    sizes, pulls, residuals = 0.0, 0.0, 0.0
    for j in range(len(b)):
        sizes, pulls = sizes + squared(b[j]), pulls + squared(pull[j])
        residuals += squared(pull[j] - penalty[j] * b[j])
    by_factor = ROUNDOFF * (sums[SQUARED_ERRORS] + sums[SQUARED_MISSES]) * tally.frobenius / tally.fade
    # The pull knows nothing of the rounding of the coefficients themselves, which every step multiplies.
    by_coefficients = ROUNDOFF * tally.growth * square_root(sizes * (1 + tally.rows) * sums[MOVES])
    # A penalty keeps the squared error off its minimum, so the steps that were not taken would still have changed it.
    by_stopping = square_root(pulls * residuals) * tally.inverse / tally.fade
    return float(by_factor + by_coefficients + by_stopping)


@direct_kernel
def predict_sd(kept: Kept, key: int, x: Floats, out: Floats, accounts: np.ndarray) -> bool:
    """Write each target's SD at the features x. False unless the key's factor is sure of them, and up to date."""
    place, version = key % len(kept.tallies), accounts[key].version
    tally, record, vectors = kept.tallies[place], record_at(kept.shape, kept.records, place), kept.vectors[place]
    if not (tally.key == key and tally.version == version and tally.settled_at == version and tally.terms >= 0):
        return False
    p, figures, centred = record.p, vectors[SPARE], kept.objective.fit_intercept
    for j in range(0, p, LANES):
        store(offsets_of(record, centred, load_first(p - j, x, j), j) * load(vectors, SCALES, j), vectors, ROW, j)
    variance = _leverage(tally, kept.factors[place], vectors, p) + (1 / record.weight[HIGH] if centred else 0.0)
    shrinkage, doubt = _shrinkage(tally, vectors, p)
    for target in range(record.k):
        noise, sums = record.noise[p + 1 + target], kept.sums[place, target]
        for j in range(p):
            noise += record.noise[j] * squared(kept.targets[place, target, COEF, j] * vectors[SCALES, j])
        judge_residuals(record, target, sums[SQUARED_ERRORS], noise, tally.terms - shrinkage, figures)
        out[target] = figures[UNIT] * square_root(variance)
        error = doubt / (2 * figures[RESIDUAL_DF]) + ROUNDOFF * tally.frobenius / tally.fade
        if figures[UNIT] != 0:
            error += _squared_error_doubt(kept, place, target) / sums[SQUARED_ERRORS]
        if not (error < PROMISED_ERROR and variance < OPEN_VARIANCE and out[target] >= 0):
            return False
    return True
