"""Steps that take some keys out of a keyed state."""

from dataclasses import replace

import numpy as np

from streamridge.inputs.batch import Batch
from streamridge.inputs.labels import Label
from streamridge.learning.state import State


def of_key(state: State, number: int) -> State:
    """An independent, unkeyed state of one key's rows. Nothing may be staged."""
    single = State(state.options)
    single.reshape(state.schema)
    single.summary = state.summary.with_keys(number + 1).copy_of(np.array([number]))
    single.clock = single.summary.clocks.item() if state.timeline.timed else -np.inf
    return single


def keep_keys(state: State, keys: list[Label]) -> None:
    """Drop all the other keys. Nothing may be staged."""
    assert state.keys is not None
    numbers = [state.keys[key] for key in keys]
    if state.has_columns:
        state.summary = state.summary.with_keys(len(state.keys)).copy_of(np.array(numbers, np.int64))
    state.keys, state.solved = {key: number for number, key in enumerate(keys)}, None
    renumbering = dict(zip(numbers, state.keys.values(), strict=True))
    state.held, state.first_row = (renumbered(row, renumbering) for row in (state.held, state.first_row))


def renumbered(held: Batch | None, numbers: dict[int, int]) -> Batch | None:
    if held is None or held.rows.keys is None:
        return held
    number = numbers.get(held.rows.keys.item())
    return None if number is None else held._replace(rows=replace(held.rows, keys=np.array([number])))
