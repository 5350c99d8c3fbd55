"""Every error the library raises on purpose."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple


class Refusal(NamedTuple):
    """A row that was not learned: its position in the batch, and why."""

    row: int
    reason: str


class Remedy(StrEnum):
    """What to do about an error, in Python's terms. The command has words of its own for each."""

    FIRST_ROWS = "call update first"
    MORE_ROWS = "update with more rows"
    MORE_FOLDS = (
        "learn them with more folds, or with more values of fold=. Integers are taken modulo the folds, "
        "so give IDs that have a common factor, such as multiples of 10, as text"
    )
    VARIED_FOLDS = "learn more rows, of each key if there are keys, or vary fold="
    MORE_KEYS = "learn more keys, or use errors='classical'"
    NESTED_CLUSTERS = (
        "to cluster by key, learn without fold=. To cluster by these folds, learn a StreamingRidge(alpha=0) with "
        "Category(key) among its terms"
    )
    QR = "try solver='qr'"
    QR_OR_PENALTY = "try solver='qr' or a larger alpha"
    DIRECT_SOLVER = "try solver='cholesky' or 'qr', or a larger alpha"
    PENALTY = "raise alpha"
    MORE_DIGITS = "raise alpha, or learn the rows again with precision='extended' or the smallest alpha you will use"
    DEFAULT_PRECISION = (
        "precision 'single' keeps only the digits of float32, so leave it out and learn the rows again, or raise alpha"
    )
    TAMER_COLUMNS = "raise alpha, drop a nearly collinear column, or look for a row with extreme values or weight"
    NO_IDS = (
        "if it is an ID, drop it from X and from categorical= or terms=, use it as the key of a KeyedRidge, "
        "or make it a Hashed term"
    )
    KEY_COLUMN = "name it with keys="
    TIMED_MEMORY = "to merge models that forget, give their memory a timedelta"
    TRUE_CLOCK = (
        "if that time is wrong, call reset_clock with the true one and learn the recent rows again; "
        "if it is right, the fit needs more rows, or a longer memory"
    )
    SAME_CLOCK = "if that time is wrong, call reset_clock on that model; if not, advance_clock on the other"


class StreamridgeError(Exception):
    """The base of all the library's errors. Its message is its `fault`, and then its `remedy` if it has one."""

    def __init__(self, fault: str = "", *, remedy: Remedy | None = None) -> None:
        super().__init__(fault)
        self.remedy = remedy

    @property
    def fault(self) -> str:
        return str(self.args[0])

    def __str__(self) -> str:
        return f"{self.fault}; {self.remedy}" if self.remedy else self.fault


class InputError(StreamridgeError, ValueError):
    """Data or an argument was refused, and nothing changed. `refused` lists the first rows at fault, if any."""

    def __init__(self, fault: str, refused: Sequence[Refusal] = (), *, remedy: Remedy | None = None) -> None:
        super().__init__(fault, remedy=remedy)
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

    def __init__(self, fault: str, features: Sequence[int] = (), *, remedy: Remedy | None = None) -> None:
        super().__init__(fault, remedy=remedy)
        self.features = tuple(features)
        """The positions of the features at fault, where they are known."""


class PluginError(StreamridgeError, ValueError):
    """A solver was asked for that is unknown, broken or claimed by two plugins."""


def blamed(error: StreamridgeError, culprit: str) -> str:
    """The error's fault, with the target or the key that it is about."""
    message = error.fault
    return (
        message.replace("no data", f"no data for {culprit}", 1)
        if message.startswith("no data:")
        else f"{culprit}: {message}"
    )
