"""How well a live model predicted rows before it learned them."""

from typing import NamedTuple

import numpy as np

from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.storing.running_error import sum_errors
from streamridge.store.scratch import thread_scratch
from streamridge.store.store import Store


class RunningError(NamedTuple):
    """Test-then-train errors, weighted and forgotten like the rows. Each is a number, or an array of one per target."""

    rmse: float | Floats
    mae: float | Floats
    n_rows: int | np.ndarray


def running_error(store: Store, keys: Integers, flat: bool) -> RunningError:
    """Over all the rows of these keys. Nothing may be staged."""
    sums = np.zeros((store.k, 4))
    for (target,), bank in store.errors.items():
        sums[target] = sum_errors(bank.slots, store.ledger.books, keys, thread_scratch().address)
    rows, weight, absolute, squared = sums.T
    with np.errstate(invalid="ignore"):
        figures = np.sqrt(squared / weight), absolute / weight, rows.astype(np.int64)
    return RunningError._make(figure.item() if flat else figure for figure in figures)
