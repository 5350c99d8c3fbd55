"""The factors that a live loop keeps: room for them, and starting one from the summary. See `kernels.solving.kept`.

They are a cache. None is ever stored, and `solve` takes no answer from them.
"""

import math

import numpy as np

from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.columns import Floats, Integers, aligned_zeros
from streamridge.kernels.record import padded, record_size, row_length, shape_of
from streamridge.kernels.solving.equations import SMALLEST_SQUARES, Objective
from streamridge.kernels.solving.kept import (
    COEF,
    DROPPED,
    HELD,
    PENALTY,
    PULL,
    SCALES,
    SQUARED_ERRORS,
    STEP,
    SUMS,
    TALLY,
    VECTORS,
    Kept,
    probe_inverse,
)
from streamridge.kernels.solving.refine_many import refine_targets
from streamridge.kernels.solving.verdict import SQUARED_ERROR
from streamridge.plugin import Factor
from streamridge.solving.inverse import NO_FACTOR, NO_TIES, probes
from streamridge.solving.system import System
from streamridge.store.records import Moments, Records, column_origins
from streamridge.store.store import Store

MOST_BYTES = 64 << 20
"""For all the factors of one model, unless one alone takes more."""


def new_room(store: Store, objective: Objective, alpha: float) -> Kept:
    """For as many of the store's keys as fit. Its pages cost nothing until they are written."""
    p, k = store.p, store.k
    shape = shape_of(p, k)._replace(width=0)
    lengths = [(record_size(shape),), (padded(p), row_length(p)), (VECTORS, shape.span), (k, 2, padded(p)), (k, SUMS)]
    bytes_each = TALLY.itemsize + 8 * sum(map(math.prod, lengths))
    places = max(1, min(len(store.ledger.accounts), MOST_BYTES // bytes_each))
    tallies = np.zeros(places, TALLY)
    tallies["version"] = DROPPED
    # A start takes some Python, which counts for much in a narrow model, and a factorisation.
    break_even, start_cost, most_rows = 2 + 4000 / p**2, 40 + p / 8 + 40_000 / p**2, 2 + p // 16
    origins, cursor = column_origins(store.complete.shape, store.features, range(k)), np.zeros(1, np.int64)
    arrays = (aligned_zeros(places, *each) for each in lengths)
    return Kept(shape, objective, float(alpha), origins, most_rows, start_cost, break_even, cursor, tallies, *arrays)


def holders(kept: Kept, keys: Integers) -> Integers:
    """Those of these keys whose latest answer may have come from a factor."""
    tallies = kept.tallies[keys % len(kept.tallies)]
    return keys[(tallies["key"] == keys) & (tallies["events"] > 0)]


def is_due_for_sd(kept: Kept, key: int, version: int) -> bool:
    """Whether a fresh factor might give the SD that the key's own could not. One that has just started cannot."""
    tally = kept.tallies[key % len(kept.tallies)]
    return not (tally["key"] == key and tally["version"] == version and tally["rows"] == 0 and tally["terms"] >= 0)


def start(kept: Kept, key: int, account: np.void, moments: Moments | None, coef: Floats, with_sd: bool) -> None:
    """Give a key a factor, from its moments and their coefficients, (k, p). Without them it counts as a failed try."""
    place, p, alpha = key % len(kept.tallies), kept.shape.p, kept.alpha
    tally = kept.tallies[place]
    tally["frobenius"] = tally["terms"] = np.nan  # which keeps it from answering until it is whole
    tally["rows"] = tally["events"] = tally["steps"] = 0
    tally["key"], tally["fade"], tally["growth"] = key, 1.0, 1.0
    tally["version"] = tally["settled_at"] = tally["asked_at"] = account["version"]
    if moments is None or (factor := (system := System(moments, kept.objective)).cholesky(alpha)) is None:
        return
    kept.records[place] = moments.values[: kept.records.shape[1]]
    Records(kept.shape, kept.records).field("newest")[place] = account["clock"]

    # The system's scales leave out the penalty, and hold at zero a feature that has not varied yet, but may.
    penalty, varies = alpha * system.factors, system.scales != 0
    diagonal = system.moments.squares[:p] * varies + penalty
    scales = np.maximum(diagonal, SMALLEST_SQUARES) ** -0.5
    held, vectors = penalty * scales**2, kept.vectors[place]
    kept.vectors[place], kept.targets[place], kept.sums[place] = 0, 0, 0
    vectors[SCALES, :p], vectors[HELD, :p], vectors[PENALTY, :p] = scales, held, held
    rescaling = np.ones(factor.padded_lower.shape[1])
    np.divide(scales, system.scales, out=rescaling[:p], where=varies)
    np.multiply(factor.padded_lower, rescaling, out=kept.factors[place])
    kept.targets[place, :, COEF, :p] = scaled = coef / scales
    kept.targets[place, :, PULL, :p] = held * scaled

    if with_sd:
        own = Factor(kept.factors[place], kept.objective.threads)
        kept.sums[place, :, SQUARED_ERRORS] = _squared_errors(system, alpha, coef)
        shrinking = own.solve(np.diag(held)) if held.any() else np.zeros((1, 1))
        tally["shrinkage"], tally["shrinkage_squared"] = shrinking.trace(), np.einsum("ij,ji", shrinking, shrinking)
        tally["terms"] = kept.objective.fit_intercept + np.count_nonzero(diagonal)
    tally["inverse"], tally["frobenius"] = probe_inverse(kept.factors[place], probes(p), vectors[STEP])


def _squared_errors(system: System, alpha: float, coef: Floats) -> Floats:
    pairs = np.zeros((len(coef), 2, padded(system.p)))
    pairs[:, HIGH, : system.p] = coef
    equations = system.equations(alpha, NO_FACTOR, NO_TIES)
    return refine_targets(equations, np.arange(len(coef)), 0, pairs, system.objective.threads)[:, SQUARED_ERROR]
