"""Merging one state into another, as a step for `State.atomically`."""

import numpy as np

from streamridge.errors import InputError, MergeError
from streamridge.inputs.batch import Batch
from streamridge.learning.jumps import best_witness, longest_believed
from streamridge.learning.keys import renumbered
from streamridge.learning.state import State
from streamridge.options import STRUCTURAL


def merge(state: State, other: State) -> None:
    """Add the rows of a `copy`, which is used up."""
    _check_merge(state, other)
    state.positions = state.positions.joined(other.positions)
    state.doubt_first_row(other.clock)
    other.doubt_first_row(state.clock)
    state.n_refused += other.n_refused
    if not other.has_columns:
        if other.clock > -np.inf:
            state.advance_clock(other.clock)
        return
    first_row = None if state.has_columns or state.clock > -np.inf else other.first_row
    state.clock, state.solved = max(state.clock, other.clock), None
    state.reshape(state.schema.named_like(other.schema) if state.has_columns else other.schema)
    state.flush()
    other.schema = other.schema.named_like(state.schema)
    try:
        state.reshape(state.schema.union(other.schema))
        origins = state.schema.origins_in(other.schema)
        if not np.array_equal(origins, np.arange(other.summary.p + other.summary.k)):
            other.rearrange(origins)
        numbers = [0] if other.keys is None else state.number_keys(list(other.keys))
        theirs = other.summary.with_keys(len(numbers))
        state.summary = state.summary.joined(theirs, np.array(numbers, np.int64), state.journal)
    except InputError as error:
        raise MergeError(f"the merged model would be too large: {error}") from error
    if other.error_sums is not None:
        state.error_sums = other.error_sums + (0 if state.error_sums is None else state.error_sums)
    state.first_row = first_row
    _merge_held(state, renumbered(other.held, dict(enumerate(numbers))))


def _merge_held(state: State, theirs: Batch | None) -> None:
    """Each model's clock, and its held row, may confirm the other's."""
    if theirs is not None:
        if state.held is not None and state.held.rows.time_span.highest > theirs.rows.time_span.highest:
            state.held, theirs = theirs, state.held
        witness = best_witness(theirs.rows, state.held, state.clock, longest_believed(state.timeline))
        state.settle_held(max(witness, state.clock))
        state.held = theirs
    if state.confirms_held(state.clock):
        state.settle_held(state.clock)


def _check_merge(state: State, other: State) -> None:
    for name in STRUCTURAL:
        ours, theirs = getattr(state.options, name), getattr(other.options, name)
        if ours != theirs and not (name in ("categorical", "terms") and set(ours) == set(theirs)):
            raise MergeError(f"this model has {name}={ours!r} and the other {name}={theirs!r}; expected the same")
    shared_keys = state.keys is None or other.keys is None or not state.keys.keys().isdisjoint(other.keys)
    if state.timeline.forgets and not state.timeline.timed and state.n_rows and other.n_rows and shared_keys:
        raise MergeError(
            f"{state.options.memory!r} counts rows, and two models' rows have no common order; "
            "to merge models that forget, give their memory a timedelta"
        )
