"""What a fitted model remembers of its stream."""

import json
from datetime import datetime
from typing import Any, NamedTuple

from streamridge.store.ledger import as_datetime
from streamridge.store.state import State


class Provenance(NamedTuple):
    """The stream as it stood when the model was solved. The defaults are for a model that was stored without them."""

    metadata: str = "{}"
    """As JSON, so that no one can change it."""
    clock: datetime | None = None
    positions: tuple[tuple[str, int], ...] = ()

    @classmethod
    def of(cls, state: State) -> "Provenance":
        """Under the state's lock. Metadata that could not be saved is no reason to refuse a fit."""
        metadata = json.dumps(state.metadata, skipkeys=True, default=repr) if state.metadata else "{}"
        clock = as_datetime(state.ledger.clock) if state.ledger.clock > -float("inf") else None
        return cls(metadata, clock, tuple(state.positions.next_offsets().items()))

    def written(self) -> dict[str, Any]:
        """Its part of a checkpoint's manifest."""
        return {
            "metadata": json.loads(self.metadata, parse_constant=str),
            "clock": self.clock and self.clock.isoformat(),
            "positions": dict(self.positions),
        }

    @classmethod
    def read(cls, manifest: dict[str, Any]) -> "Provenance":
        if "positions" not in manifest:
            return cls()
        clock = None if manifest["clock"] is None else datetime.fromisoformat(manifest["clock"])
        positions = tuple((source, int(position)) for source, position in dict(manifest["positions"]).items())
        return cls(json.dumps(dict(manifest["metadata"])), clock, positions)
