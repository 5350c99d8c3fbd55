"""A piece of a delivery in a schema's terms, and the words for what is wrong with a row."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain, islice

import numpy as np

from streamridge.errors import InputError, Refusal
from streamridge.inputs.batch import Rows
from streamridge.inputs.delivery import Delivery
from streamridge.inputs.encoding import Fault, Features, Numbers, fault
from streamridge.inputs.folds import fold_numbers
from streamridge.inputs.labels import VALID_LABEL, as_labels
from streamridge.inputs.schema import Schema
from streamridge.inputs.times import as_seconds
from streamridge.inputs.vectors import as_floats
from streamridge.kernels.admitting.block import BAD_FOLD, BAD_KEY, BAD_TIME, BAD_VALUE, BAD_WEIGHT, FAR_AHEAD
from streamridge.kernels.admitting.ledger import LARGEST_WEIGHT
from streamridge.kernels.columns import Integers

LISTED_IN_ERRORS = 100


def valid_time(unit: str) -> str:
    return (
        f"a datetime, ISO 8601 text, or a number since the epoch in time_unit={unit!r}, before the year 2286 "
        "(for milliseconds, create the model with time_unit='ms')"
    )


class Suspect(Exception):
    """Some row may be invalid."""


class Parsed:
    """One piece of a delivery in a schema's terms, not yet checked."""

    def __init__(self, piece: Delivery, schema: Schema, time_unit: str) -> None:
        self.features = Features(piece.X, schema)
        self.targets = Numbers(*schema.targets.match(piece.y, "y"), "target")
        self.rows = rows = Rows(piece.X.length)
        self._given = given = piece.vectors
        self._time_unit = time_unit
        self.keys = as_labels(given["keys"]) if "keys" in given else None
        if "weights" in given:
            rows.weights = as_floats(given["weights"], "weights")
        if "time" in given:
            rows.times = as_seconds(given["time"], time_unit)
        if "fold" in given:
            rows.folds = np.ascontiguousarray(fold_numbers(given["fold"]), np.int64)

    def reasons(self, rows: Integers, verdicts: np.ndarray, allows_gaps: bool) -> Iterator[Fault]:
        """Word the verdicts on some rows."""
        verdict_on = dict(zip(rows.tolist(), verdicts.tolist(), strict=True))
        of_values, unworded = {}, {row for row, verdict in verdict_on.items() if verdict == BAD_VALUE}
        needs_every_target = not allows_gaps or len(self.targets.keys) == 1
        for row, reason in chain(self.features.faults(), self.targets.faults() if needs_every_target else ()):
            if row in unworded:
                of_values[row] = reason
                unworded.remove(row)
            if not unworded:
                break
        for row, verdict in verdict_on.items():
            yield row, of_values.get(row) or self._reason(row, verdict)

    def _reason(self, row: int, verdict: int) -> str:
        if verdict == BAD_VALUE:
            return "every target is missing or invalid"
        if verdict == FAR_AHEAD:
            assert self.rows.times is not None
            return far_ahead(self.rows.times[row])
        argument, subject, expected = {
            BAD_KEY: ("keys", "the key", VALID_LABEL),
            BAD_FOLD: ("fold", "the fold label", VALID_LABEL),
            BAD_WEIGHT: ("weights", "the weight", f"0 to {LARGEST_WEIGHT:g}"),
            BAD_TIME: ("time", "the time", valid_time(self._time_unit)),
        }[verdict]
        return fault(subject, self._given[argument][row], expected)


def far_ahead(time: float) -> str:
    moment = datetime.fromtimestamp(0, UTC) + timedelta(seconds=time)
    return (
        f"the time {moment.isoformat()} is far in the future, more than max_skew beyond both the wall clock and the "
        "stream's own; expected a true time. To simulate the future, raise max_skew or first call advance_clock with "
        "that time"
    )


def invalid_rows_error(refused: list[Refusal]) -> InputError:
    others = " Other rows are invalid too." if len(refused) > 1 else ""
    return InputError(
        f"row {refused[0].row}: {refused[0].reason}.{others} Fix the data, or pass on_invalid='skip'", refused
    )


def refusals(faults: Iterable[Fault], first_row: int, tolerant: bool) -> list[Refusal]:
    """The first fault of each row, numbered from `first_row`. Unless `tolerant`, any is an error."""
    reasons: dict[int, str] = {}
    for row, reason in faults if tolerant else islice(faults, LISTED_IN_ERRORS):
        reasons.setdefault(row, reason)
    refused = [Refusal(first_row + row, reason) for row, reason in sorted(reasons.items())]
    if refused and not tolerant:
        raise invalid_rows_error(refused)
    return refused
