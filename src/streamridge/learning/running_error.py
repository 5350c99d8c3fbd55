"""How well a live model predicted rows before it learned them."""

from typing import NamedTuple

import numpy as np

from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.slots import ALL_FOLDS
from streamridge.moments.store import Store


class RunningError(NamedTuple):
    """Test-then-train errors, weighted and forgotten like the rows. Each is a number, or an array of one per target."""

    rmse: float | Floats
    mae: float | Floats
    n_rows: int | np.ndarray


def running_error(store: Store, keys: Integers, flat: bool) -> RunningError:
    """Over all the rows of these keys."""
    rows, weight, absolute, squared = np.zeros((4, store.k))
    for (target,), bank in store.errors.items():
        totals = bank.totals(keys, ALL_FOLDS)
        weights, sizes = totals.field("weight")[:, HIGH], totals.field("means")[:, HIGH, 0]
        rows[target], weight[target], absolute[target] = totals.field("rows").sum(), weights.sum(), weights @ sizes
        squared[target] = totals.field("squares")[:, HIGH, 0].sum() + weights @ sizes**2
    with np.errstate(invalid="ignore"):
        figures = np.sqrt(squared / weight), absolute / weight, rows.astype(np.int64)
    return RunningError._make(figure.item() if flat else figure for figure in figures)
