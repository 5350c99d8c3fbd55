"""Moving what one state has learned into another, as steps for `State.atomically`."""

import numpy as np

from streamridge.errors import InputError, MergeError, Remedy
from streamridge.kernels.admitting.ledger import POOL
from streamridge.kernels.columns import Integers
from streamridge.options import STRUCTURAL
from streamridge.store.ledger import as_datetime
from streamridge.store.scales import absorb_scales, scales_of, start_from_summaries
from streamridge.store.state import ONLY_KEY, State


def merge(state: State, other: State) -> None:
    """Add the rows of a `copy`, which is used up."""
    _check_merge(state, other)
    state.positions.merge(other.positions, state.journal)
    state.ledger.add_history(other.ledger.n_refused, other.ledger.folds_given, state.journal)
    state.journal.set(state, metadata=other.metadata | state.metadata)
    if (advanced_to := max(state.ledger.advanced_to, other.ledger.advanced_to)) > -np.inf:
        for side in (state, other):
            side.advance_clock(advanced_to)
    if not other.has_columns:
        return
    try:
        state.reshape(state.schema.named_like(other.schema) if state.has_columns else other.schema)
        other.schema = other.schema.named_like(state.schema)
        state.reshape(state.schema.union(other.schema))
        other.options = state.options
        other.reshape(state.schema)
        ours = ONLY_KEY
        if state.keys is not None and other.keys is not None:
            state.add_keys(labels := other.keys.listed())
            ours = np.array([POOL, *map(state.keys.numbers.__getitem__, labels)])
        _absorb(state, ours, other, other.key_numbers(), other.ledger.clock)
    except InputError as error:
        raise MergeError(f"the merged model would be too large: {error}") from error


def take_key(single: State, keyed: State, number: int) -> None:
    """Give a blank, unkeyed state a copy of one key's rows. Nothing may be staged."""
    single.reshape(keyed.schema)
    clock = keyed.ledger.accounts["clock"][number] if keyed.ledger.timed else -np.inf
    _absorb(single, ONLY_KEY, keyed, np.array([number]), clock)


def _absorb(state: State, ours: Integers, other: State, theirs: Integers, clock: float) -> None:
    """Their keys' numbers rise, and ours are those of the same keys here."""
    state.ledger.absorb(ours, other.ledger.accounts[theirs], clock, state.journal)
    if len(state.scales.newest) and len(other.scales.newest):
        absorb_scales(state.scales, ours, scales_of(other.scales, theirs), state.journal)
    for holding in other.store.holdings(theirs):
        state.store.absorb(holding.renumbered(theirs, ours, state.ledger.slots_per_key), state.journal)
    if state.options.robust:
        start_from_summaries(state.scales, state.store, ours, state.journal)


def _check_merge(state: State, other: State) -> None:
    for name in STRUCTURAL:
        ours, theirs = getattr(state.options, name), getattr(other.options, name)
        if ours != theirs and not (name in ("categorical", "terms") and set(ours) == set(theirs)):
            raise MergeError(f"this model has {name}={ours!r} and the other {name}={theirs!r}; expected the same")
    if bool(state.borrow) != bool(other.borrow):
        raise MergeError(
            f"this model has borrow={state.borrow:g} and the other {other.borrow:g}; expected both or neither"
        )

    ledger = state.ledger
    if ledger.forgets and not ledger.timed and state.n_rows and other.n_rows:
        are_apart = state.keys and other.keys and state.keys.numbers.keys().isdisjoint(other.keys.numbers)
        if state.borrow or not are_apart:
            raise MergeError(
                "the memory counts rows, and two models' rows have no common order", remedy=Remedy.TIMED_MEMORY
            )
    earlier, later = sorted([ledger.clock, other.ledger.clock])
    if ledger.would_age(earlier, later):
        raise MergeError(
            f"one model's clock stands at {as_datetime(later).isoformat()}, far in the future, and would age all the "
            "other's rows",
            remedy=Remedy.SAME_CLOCK,
        )
