"""Python's part in weighing admitted rows, for `track_error` and `robust`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamridge.errors import InputError
from streamridge.inputs.batch import Batch, stable_groups
from streamridge.inputs.names import Names
from streamridge.inputs.schema import Schema
from streamridge.inputs.screening import Suspect
from streamridge.inputs.vectors import listed
from streamridge.kernels.admitting.block import ACCEPTED, Block
from streamridge.kernels.admitting.ledger import POOL
from streamridge.kernels.columns import Floats, Integers, address_of
from streamridge.kernels.record import shape_of
from streamridge.kernels.stage import copy_rows
from streamridge.kernels.threads import run_tasks
from streamridge.kernels.weighing.scales import COUNT, FEWEST_REMEMBERED_ROWS, NOTED, Scales
from streamridge.kernels.weighing.weigh import weigh_stretches
from streamridge.store.keys import NOBODY
from streamridge.store.scales import NO_SCALES, keep_scales, refitted, scales_of
from streamridge.store.stage import Stage
from streamridge.store.state import State

_STRETCH_ROWS = 1 << 13


class Lender(NamedTuple):
    """The scales of another model that judges some rows, with its names for their columns and keys."""

    scales: Scales
    schema: Schema
    """None if it has no columns yet."""
    key_numbers: Mapping[Any, int]


class Expectation(NamedTuple):
    """What a fit made of some rows before they were admitted."""

    predictions: Floats | None
    """(rows, targets), with NaN wherever it could not predict; or None if there was no fit at all."""
    refit: Callable[[State, Block, int, Floats], Floats] | None = None
    """Given admitted rows from some place in a block on, and their predictions, it gives those to judge them by."""
    lender: Lender | None = None

    def of(self, rows: Any) -> "Expectation":
        return self if self.predictions is None else self._replace(predictions=self.predictions[rows])


def weigh_by(scales: Scales, block: Block, first: int, predictions: Floats, threads: int = 1) -> tuple[int, bool]:
    """Returns how many rows were downweighted, and whether a key is spoiled.

    Keys that do not borrow have nothing in common, so rows that lie in order of key are shared among threads.
    """
    keys, bounds = block.keys[first : first + len(predictions)], np.array([0, len(predictions)])
    if len(keys) > _STRETCH_ROWS and not scales.lends and (keys[:-1] <= keys[1:]).all():
        bounds = np.union1d(bounds, np.searchsorted(keys, keys[::_STRETCH_ROWS]))
    found = np.zeros((2, len(bounds) - 1), np.int64)
    run_tasks(partial(weigh_stretches, scales, block, first, predictions, bounds, found), len(bounds) - 1, threads)
    downweighted, spoiled = found.tolist()
    return sum(downweighted), any(spoiled)


def weigh(state: State, block: Block, first: int, learned: int, expected: Expectation) -> int:
    """A step for admitted rows that lie as on a stage. Returns how many were downweighted."""
    scales, (predictions, refit, lender) = state.scales, expected
    if lender is not None and lender.schema is not None:  # only now, as a first batch has just set the targets
        _check_targets(state.schema.targets, lender.schema.targets)
    if predictions is None:
        predictions = np.full((learned, block.targets), np.nan)
    if not state.options.robust:
        return weigh_by(scales, block, first, predictions)[0]
    keys = block.keys[first : first + learned * state.staging.stage.copies]
    keep_scales(scales, keys, state.journal)
    with nullcontext() if lender is None else _lending(lender, state, np.unique(keys)):
        judged_by = predictions if refit is None else refit(state, block, first, predictions)
        downweighted, any_is_spoiled = weigh_by(scales, block, first, judged_by, state.objective.threads)
    if judged_by is not predictions:  # the running error is still that of the fit before these rows
        weigh_by(NO_SCALES, block, first, predictions)
    if any_is_spoiled:
        give_up_spoiled_rows(state, block, first)
    return downweighted


def _check_targets(ours: Names, theirs: Names) -> None:
    """Targets without names match by position."""
    if len(ours.names) != len(theirs.names) or (ours.given and theirs.given and ours.names != theirs.names):
        raise InputError(
            f"the judge has other targets, {listed(theirs.names)}; expected {listed(ours.names)}, in that order"
        )


@contextmanager
def _lending(lender: Lender, state: State, ours: Integers) -> Iterator[None]:
    """Add a judge's scales to those of some keys. Afterwards the sum counts only for as many rows as were their own."""
    schema, sizes, theirs = state.schema, state.scales.sizes, ours
    if state.keys is not None:
        labels = state.keys.labels
        numbers = [POOL if key == POOL else lender.key_numbers.get(labels[key], NOBODY) for key in ours.tolist()]
        theirs = np.array(numbers, np.int64)
    is_known = theirs < len(lender.scales.newest)
    if not is_known.any():
        yield
        return
    places = {name: place for place, name in enumerate(lender.schema.features)}
    origins = np.array([places.get(name, -1) for name in schema.features], np.int64), np.arange(schema.k)
    ours = ours[is_known]
    lent = refitted(scales_of(lender.scales, theirs[is_known]), schema, state.store, origins, len(ours)).sizes
    sizes[ours, :NOTED] += lent[:, :NOTED]
    yield
    rows = sizes[ours, COUNT, schema.p]
    own_rows = np.maximum(rows - lent[:, COUNT, schema.p], FEWEST_REMEMBERED_ROWS)
    sizes[ours, :NOTED] *= (own_rows / np.maximum(rows, own_rows))[:, None, None]


def give_up_spoiled_rows(state: State, block: Block, first: int, among: Integers | None = None) -> None:
    """A step that leaves spoiled keys only a block's rows from `first` on. The rest stay counted, as if forgotten."""
    is_spoiled, journal = state.scales.is_spoiled, state.journal
    keys = np.flatnonzero(is_spoiled) if among is None else among
    keep_scales(state.scales, keys, journal)
    is_spoiled[keys] = False
    state.ledger.touch(keys, journal)
    state.staging.void(keys, block, first, journal)
    for bank in state.store.banks:
        bank.clear(state.ledger.slots_of(keys), journal)


def weigh_in_place(
    state: State, batch: Batch, block: Block, expected: Expectation, screened: bool
) -> tuple[Block, Floats | None, int]:
    """Like `weigh`, by way of a copy. Returns the block with its weights and errors, and the pool's weights too."""
    length, chosen = len(block.verdicts), np.flatnonzero(block.verdicts == ACCEPTED)
    learned, options = len(chosen), state.options
    if options.robust and len(block.keys) and not state.borrow:  # the pool must see the rows in their own order
        chosen = chosen[stable_groups(block.keys[chosen])[0]]
    copy, is_valid = _as_on_a_stage(state, batch, block, chosen)
    if not (is_valid or screened):
        raise Suspect
    downweighted = weigh(state, copy, 0, learned, expected.of(chosen))
    weights, errors = np.zeros((len(copy.weights) // learned, length)), np.full((length, copy.errors.shape[1]), np.nan)
    weights[:, chosen] = copy.weights.reshape(-1, learned)
    if options.track_error:
        errors[chosen] = copy.errors[:learned]
        block = block._replace(errors=errors)
    if not options.robust:
        return block, None, 0
    return block._replace(weights=weights[0]), weights[-1], downweighted


def _as_on_a_stage(state: State, batch: Batch, block: Block, chosen: np.ndarray) -> tuple[Block, bool]:
    """Returns too whether all the values are valid. Only `robust` looks at the features."""
    shape, learned, copies = state.store.complete.shape, len(chosen), state.staging.stage.copies
    if not state.options.robust:
        shape, batch = shape_of(0, shape.k), Batch([], None, batch.targets, batch.rows)
    elif batch.sparse is not None:
        batch = batch._replace(dense=[batch.sparse.toarray()], places=None)
    copy = Stage(shape, copies * learned, copies, state.options.track_error).block
    table = batch.column_table(shape.p, shape.k)
    is_valid = copy_rows(copy.values, 0, table, address_of(chosen), learned, np.zeros(shape.span))
    own, lent = slice(learned), slice(learned, None)
    copy.weights.reshape(copies, learned)[:] = block.weights[chosen] if len(block.weights) else 1.0
    copy.keys[own], copy.positions[own] = block.keys[chosen] if len(block.keys) else 0, block.positions[chosen]
    if state.borrow:
        copy.values[lent], copy.keys[lent], copy.positions[lent] = copy.values[own], POOL, block.pool_positions[chosen]
    return copy, is_valid
