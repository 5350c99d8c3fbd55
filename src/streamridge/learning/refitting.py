"""Under `robust`, rows that outweigh their key's fit are judged by a fit of their own, while they are in hand."""

from dataclasses import replace

import numpy as np

from streamridge.inputs.batch import Batch, Rows, stable_groups
from streamridge.inputs.vectors import invalid
from streamridge.kernels.admitting.block import Block
from streamridge.kernels.admitting.ledger import ROWS_PER_FEATURE, SPARE_ROWS
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.predicting.predict import SOLVED
from streamridge.predicting.columns import run_plans
from streamridge.solving.sheet import Sheet
from streamridge.store.admission import learn_judged
from streamridge.store.keys import FIRST_KEY
from streamridge.store.scales import scales_of
from streamridge.store.state import State
from streamridge.store.weighing import weigh_by

_FITS = 2
_FAR_SDS = 6  # a hundredth of the rows, if they are all wrong alike, lie ten SDs out


def rows_for_a_trial(state: State) -> int:
    return SPARE_ROWS + ROWS_PER_FEATURE * state.schema.p


def refit(state: State, block: Block, first: int, predictions: Floats) -> Floats:
    """The same predictions, but for keys whose rows here are enough for a fit, and outweigh theirs or had none."""
    learned, enough = len(predictions), rows_for_a_trial(state)
    if learned < enough:
        return predictions
    keys = block.keys[first : first + learned]
    counts = np.bincount(keys)
    outweighs = 2 * counts > state.ledger.accounts["rows"][: len(counts)]
    outweighs[keys[np.isnan(predictions[:, 0])]] = True  # as in the later pieces of a first batch
    outweighs &= counts >= enough
    if not outweighs.any():
        return predictions
    rows, own_keys = np.flatnonzero(outweighs[keys]), np.flatnonzero(outweighs)
    predictions = predictions.copy()
    in_hand = _rows_of(block, first + rows, outweighs.cumsum() - 1)
    predictions[rows] = _trial_predictions(state, in_hand, own_keys, predictions[rows])
    return predictions


def _rows_of(block: Block, rows: Integers, numbers: Integers) -> Block:
    """Some rows, with their keys given these numbers, and no room for errors."""
    vectors = {name: getattr(block, name).take(rows, axis=0) for name in ("values", "weights", "positions")}
    return block._replace(keys=numbers[block.keys[rows]], errors=np.empty((0, 0)), **vectors)


def _trial_predictions(state: State, block: Block, keys: Integers, predictions: Floats) -> Floats:
    """The first fit leaves out what is absurd by its size or far from the rest, and the next what that one misses."""
    store = state.store
    features = block.values[:, : store.p] if store.places is None else block.values[:, store.places]
    for fit in range(_FITS):
        weighed, scales = block._replace(weights=block.weights.copy()), scales_of(state.scales, keys)
        weigh_by(scales._replace(lends=False), weighed, 0, predictions, state.objective.threads)
        if fit == 0:
            state.scales.is_spoiled[keys] = scales.is_spoiled  # only the old fit's errors can show that it is useless
            weighed.weights[_far_out_rows(features, scales.harmless, weighed.weights > 0.5 * block.weights)] = 0
        predictions = _fitted(state, weighed, features, len(keys))
    return predictions


def _far_out_rows(features: Floats, harmless: Floats, are_plausible: np.ndarray) -> Integers:
    """By the means and SDs of an even sample of the plausible rows."""
    sample = features[np.flatnonzero(are_plausible)[:: 1 + len(features) // 10_000]]
    if not len(sample):
        return np.zeros(0, np.int64)
    means, reach = sample.mean(axis=0), np.maximum(_FAR_SDS * sample.std(axis=0), harmless)
    far_cells = np.flatnonzero((features < means - reach) | (features > means + reach))
    return np.unravel_index(far_cells, features.shape)[0]


def _fitted(state: State, block: Block, features: Floats, keys: int) -> Floats:
    """What a new model of the same options predicts for these rows, once it has learned them. NaN where it cannot."""
    options = replace(state.options, robust=False, track_error=False, folds=None, on_invalid="skip")
    trial, numbers = State(options, keyed=True), FIRST_KEY + block.keys
    labels = block.values[:, block.first_target :][:, : block.targets]
    rows = Rows(len(numbers), block.weights, block.positions if trial.ledger.timed else None, keys=numbers)
    trial.atomically(trial.reshape, state.schema)
    trial.atomically(trial.add_keys, list(range(keys)))
    trial.atomically(learn_judged, trial, Batch([features], None, [labels], rows), bool(invalid(labels).any()))
    sheet, predictions = Sheet(trial, options), np.empty(labels.shape)
    trial.flush()
    sheet.refresh(FIRST_KEY + np.arange(keys))
    run_plans(
        [features], None, state.schema.p, sheet.answers.plans, predictions, options.threads, stable_groups(numbers)
    )
    predictions[sheet.answers.stamps["state"][numbers] != SOLVED] = np.nan
    return predictions
