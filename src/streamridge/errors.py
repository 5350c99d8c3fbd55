"""Every error the library raises on purpose."""

from collections.abc import Sequence
from typing import NamedTuple


class Refusal(NamedTuple):
    """A row that was not learned: its position in the batch, and why."""

    row: int
    reason: str


class StreamridgeError(Exception):
    """The base of all the library's errors."""


class InputError(StreamridgeError, ValueError):
    """Data or an argument was refused, and nothing changed. `refused` lists the first rows at fault, if any."""

    def __init__(self, message: str, refused: Sequence[Refusal] = ()) -> None:
        super().__init__(message)
        self.refused = tuple(refused)


class NoDataError(StreamridgeError, ValueError):
    """There are no rows to fit: none were learned yet, or all were forgotten."""


class ClockError(StreamridgeError, ValueError):
    """A wrong time has stopped the clock, so that the fit would rest on next to no rows."""


class BusyError(StreamridgeError, RuntimeError):
    """A signal handler tried to change a model in the middle of one of that model's own calls."""


class MergeError(StreamridgeError, ValueError):
    """Two models cannot be merged, and neither changed."""


class CheckpointError(StreamridgeError, ValueError):
    """A checkpoint is damaged, too large, of another kind or from a newer release."""


class SolverError(StreamridgeError):
    """A solver failed, or its answer did not pass the check."""


class PrecisionError(SolverError):
    """The summary holds too few digits for any solver to give an answer worth trusting."""

    def __init__(self, message: str, features: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.features = tuple(features)
        """The positions of the features at fault, where they are known."""


class PluginError(StreamridgeError, ValueError):
    """A solver was asked for that is unknown, broken or claimed by two plugins."""
