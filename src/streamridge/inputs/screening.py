"""Deciding which rows are refused, and saying why.

Clean data is the rule, and kernels notice a bad value for free. So a batch is first learned unscreened; only if
that raises `Suspect` is it undone, screened row by row, and learned again.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from streamridge.errors import InputError, Refusal
from streamridge.inputs.batch import Rows, Span
from streamridge.inputs.delivery import Delivery
from streamridge.inputs.encoding import Fault, Features, Numbers, invalid, label_faults
from streamridge.inputs.folds import fold_numbers
from streamridge.inputs.labels import as_labels
from streamridge.inputs.schema import Schema
from streamridge.inputs.times import as_seconds
from streamridge.inputs.vectors import as_floats, shown
from streamridge.kernels.admitting.ledger import LARGEST_WEIGHT, LATEST_TIME
from streamridge.kernels.columns import Integers

_LISTED_IN_ERRORS = 100


def valid_time(unit: str) -> str:
    return (
        f"a datetime, or a number since the epoch in time_unit={unit!r}, before the year 2286 "
        "(for milliseconds, create the model with time_unit='ms')"
    )


class Suspect(Exception):
    """Some row may be invalid."""


class Parsed:
    """One piece of a delivery in a schema's terms, not yet checked."""

    def __init__(self, piece: Delivery, schema: Schema, chosen: Integers | None, time_unit: str) -> None:
        self.features = Features(piece.X, schema)
        self.targets = Numbers(piece.y, schema.targets.keys_in(piece.y, "y"), "target")
        self.rows = rows = Rows(piece.X.length, chosen=chosen)
        self._given = given = piece.vectors
        self._time_unit = time_unit
        self.keys = as_labels(given["keys"]) if "keys" in given else None
        if "weights" in given:
            rows.weights = as_floats(given["weights"], "weights")
        if "time" in given:
            rows.times = as_seconds(given["time"], time_unit)
        if "fold" in given:
            rows.folds = fold_numbers(given["fold"])

    def looks_clean(self) -> bool:
        """Whether all is well in what kernels do not check."""
        rows = self.rows
        if rows.weights is not None:
            span = Span.of(rows.weights)
            if not 0 <= span.lowest <= span.highest <= LARGEST_WEIGHT:
                return False
        if rows.times is not None and not -LATEST_TIME < rows.time_span.lowest <= rows.time_span.highest < LATEST_TIME:
            return False
        if rows.folds is not None and rows.folds.min() < 0:
            return False
        return not self.features.lacks_labels() and (self.keys is None or bool(self.keys.codes.min() >= 0))

    def faults(self, allow_gaps: bool) -> Iterator[Fault]:
        """Everything wrong with any row. With `allow_gaps`, one valid target is enough."""
        yield from self.features.faults()
        blocks = self.targets.blocks
        if allow_gaps and len(self.targets.keys) > 1:
            hopeless = np.logical_and.reduce([invalid(block).reshape(len(block), -1).all(axis=1) for block in blocks])
            yield from ((row, "every target is missing or invalid") for row in np.flatnonzero(hopeless).tolist())
        else:
            yield from self.targets.faults()
        if self.keys is not None:
            yield from label_faults(self.keys.codes, self._given["keys"], "the key")
        if self.rows.folds is not None:
            yield from label_faults(self.rows.folds, self._given["fold"], "the fold label")
        if (weights := self.rows.weights) is not None:
            for row in np.flatnonzero(~((weights >= 0) & (weights <= LARGEST_WEIGHT))).tolist():
                yield row, f"the weight is {shown(self._given['weights'][row])}; expected 0 to {LARGEST_WEIGHT:g}"
        if (times := self.rows.times) is not None:
            for row in np.flatnonzero(~(np.abs(times) < LATEST_TIME)).tolist():
                yield row, f"the time is {shown(self._given['time'][row])}; expected {valid_time(self._time_unit)}"


def refusals(faults: Iterable[Fault], rows: Rows, first_row: int, tolerant: bool) -> list[Refusal]:
    """The first fault of each chosen row, numbered from `first_row`. Unless `tolerant`, any is an error."""
    if rows.chosen is not None:
        is_chosen = np.zeros(rows.length, bool)
        is_chosen[rows.chosen] = True
        faults = (fault for fault in faults if is_chosen[fault[0]])
    reasons: dict[int, str] = {}
    for row, reason in faults if tolerant else islice(faults, _LISTED_IN_ERRORS):
        reasons.setdefault(row, reason)
    refused = [Refusal(first_row + row, reason) for row, reason in sorted(reasons.items())]
    if refused and not tolerant:
        others = " Other rows are invalid too." if len(refused) > 1 else ""
        raise InputError(
            f"row {refused[0].row}: {refused[0].reason}.{others} Fix the data, or pass on_invalid='skip'", refused
        )
    return refused
