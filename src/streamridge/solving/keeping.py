"""The factors that a live loop keeps: room for them, and starting one from the summary. See `kernels.solving.kept`.

They are a cache. None is ever stored, and `solve` takes no answer from them.
"""

import math

import numpy as np

from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.columns import Floats, Integers, aligned_zeros
from streamridge.kernels.predicting.predict import SOLVED, read_plans
from streamridge.kernels.record import padded, record_size, row_length, shape_of
from streamridge.kernels.solving.answers import Answers
from streamridge.kernels.solving.equations import SMALLEST_SQUARES, Objective
from streamridge.kernels.solving.kept import (
    COEF,
    DROPPED,
    HELD,
    PENALTY,
    PULL,
    SCALES,
    SHRINKAGE,
    SQUARED_ERRORS,
    STEP,
    SUMS,
    TALLY,
    VECTORS,
    Kept,
    probe_inverse,
)
from streamridge.kernels.solving.kept_answers import carry
from streamridge.kernels.solving.kept_sd import predict_sd
from streamridge.plugin import Factor
from streamridge.solving.checking import squared_errors
from streamridge.solving.inverse import probes
from streamridge.solving.system import System
from streamridge.store.records import Records, column_origins
from streamridge.store.state import State
from streamridge.store.store import Store

MOST_BYTES = 64 << 20
"""For all the factors of one model, unless one alone takes more."""


class Keeper:
    """For a state's present schema, at one alpha, with room for as many of its keys as fit."""

    def __init__(self, state: State, alpha: float, answers: Answers) -> None:
        self._state, self._answers, self._with_sd = state, answers, False
        self._kept = _new_room(state.store, state.objective, alpha)

    def carry(self, keys: Integers) -> int:
        """See `kept_answers.carry`."""
        state = self._state
        return carry(self._kept, state.ledger.books, state.staging.stage.block, self._answers, keys)

    def rewind(self) -> None:
        """Call this once the stage has been emptied. Any sooner, an interrupt would have rows seen twice."""
        self._kept.cursor[0] = 0

    def disown(self, keys: Integers) -> None:
        """Make stale any answers of these keys that came from their factors."""
        tallies = self._kept.tallies[keys % len(self._kept.tallies)]
        self._answers.stamps["version"][keys[(tallies["key"] == keys) & (tallies["events"] > 0)]] = -1

    def sd(self, key: int, features: Floats) -> Floats | None:
        """None unless the key's factor is sure of it. From now on, factors keep what an SD needs."""
        self._with_sd, out = True, np.empty(self._kept.shape.k)
        return out if predict_sd(self._kept, key, features, out, self._state.ledger.books.accounts) else None

    def is_fresh(self, key: int) -> bool:
        """Whether the key's factor has just started, with all that an SD needs."""
        tally, version = self._kept.tallies[key % len(self._kept.tallies)], self._state.ledger.version(key)
        return bool(tally["key"] == key and tally["version"] == version and tally["rows"] == 0 and tally["terms"] >= 0)

    def start(self, key: int) -> None:
        """Give a factor to a key that has just been answered from the summary. If none suits, that counts as a try."""
        kept, store, answers = self._kept, self._state.store, self._answers
        place, account = key % len(kept.tallies), store.ledger.accounts[key]
        tally = kept.tallies[place]
        if tally["key"] != key:
            self.disown(np.array([tally["key"]]))
        tally["frobenius"] = tally["terms"] = np.nan  # which keeps it from answering until it is whole
        tally["rows"] = tally["events"] = tally["steps"] = tally["recent_steps"] = 0
        tally["key"], tally["fade"], tally["growth"] = key, 1.0, 1.0
        tally["version"] = tally["settled_at"] = tally["asked_at"] = account["version"]
        if answers.stamps["state"][key] != SOLVED or len(cohorts := store.cohorts(key)) > 1:
            return
        system = System(cohorts[0].folds[0], kept.objective)
        if factor := system.cholesky(kept.alpha):
            kept.records[place] = system.centred.values[: kept.records.shape[1]]
            Records(kept.shape, kept.records).field("newest")[place] = account["clock"]
            self._fill(place, system, factor, read_plans(answers.plans[key : key + 1], store.p, store.k)[2][0])

    def _fill(self, place: int, system: System, factor: Factor, coef: Floats) -> None:
        """The system's scales leave out the penalty, and hold at zero a feature that has not varied yet, but may."""
        kept, p = self._kept, system.p
        penalty, varies = kept.alpha * system.factors, system.scales != 0
        diagonal = system.moments.squares[:p] * varies + penalty
        scales = np.maximum(diagonal, SMALLEST_SQUARES) ** -0.5
        held, scaled_coef, rescaling = penalty * scales**2, coef / scales, np.ones(kept.factors.shape[2])
        np.divide(scales, system.scales, out=rescaling[:p], where=varies)
        np.multiply(factor.padded_lower, rescaling, out=kept.factors[place])
        tally, vectors, targets = kept.tallies[place], kept.vectors[place], kept.targets[place]
        vectors[:], targets[:], kept.sums[place] = 0, 0, 0
        vectors[SCALES, :p], vectors[HELD, :p], vectors[PENALTY, :p] = scales, held, held
        targets[:, COEF, :p], targets[:, PULL, :p] = scaled_coef, held * scaled_coef
        if self._with_sd:
            pairs = np.zeros_like(targets)
            pairs[:, HIGH, :p] = coef
            kept.sums[place, :, SQUARED_ERRORS] = squared_errors(system.moments, pairs, factor.threads)
            shrinking = Factor(kept.factors[place], factor.threads).solve(np.diag(held))
            vectors[SHRINKAGE, :p] = shrinking.diagonal()
            tally["shrinkage_squared"] = np.einsum("ij,ji", shrinking, shrinking)
            tally["terms"] = kept.objective.fit_intercept + np.count_nonzero(diagonal)
        tally["inverse"], tally["frobenius"] = probe_inverse(kept.factors[place], probes(p), vectors[STEP])


def _new_room(store: Store, objective: Objective, alpha: float) -> Kept:
    """Its pages cost nothing until they are written."""
    p, k = store.p, store.k
    shape = shape_of(p, k)._replace(width=0)
    lengths = [(record_size(shape),), (padded(p), row_length(p)), (VECTORS, shape.span), (k, 2, padded(p)), (k, SUMS)]
    bytes_each = TALLY.itemsize + 8 * sum(map(math.prod, lengths))
    places = max(1, min(len(store.ledger.accounts), MOST_BYTES // bytes_each))
    tallies = np.zeros(places, TALLY)
    tallies["version"] = DROPPED
    origins = column_origins(store.complete.shape, store.features, range(k))
    origins[p] = store.complete.shape.p  # a staged row has a zero there
    # A start takes a factorisation, and some Python that counts for much in a narrow model.
    most_rows, start_cost, break_even = 2 + p // 16, 150 + 15_000 / p, 2 + 4000 / p**2
    return Kept(
        shape,
        objective,
        float(alpha),
        origins,
        most_rows,
        start_cost,
        break_even,
        np.zeros(1, np.int64),
        tallies,
        *(aligned_zeros(places, *each) for each in lengths),
    )
