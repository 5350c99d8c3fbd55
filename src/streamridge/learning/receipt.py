"""The receipt for an update."""

from typing import NamedTuple

from streamridge.errors import Refusal


class Receipt(NamedTuple):
    """What became of the rows of one update."""

    learned: int = 0
    refused: tuple[Refusal, ...] = ()
    replayed: int = 0
    """Rows passed over because their offsets had been seen."""
    expired: int = 0
    """Those of the learned rows that were already too old to matter: out of the window, or ten half-lives old."""
    downweighted: int = 0
    """Under `robust`, those of the learned rows that lost over half their weight."""
