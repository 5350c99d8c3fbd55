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
    n_rows: int | None = None
    """All that it had learned, forgotten or not."""

    @classmethod
    def of(cls, state: State) -> "Provenance":
        """Under the state's lock. Metadata that could not be saved is no reason to refuse a fit."""
        metadata = json.dumps(state.metadata, skipkeys=True, default=repr) if state.metadata else "{}"
        clock = as_datetime(state.ledger.clock) if state.ledger.clock > -float("inf") else None
        return cls(metadata, clock, tuple(state.positions.next_offsets().items()), state.n_rows)

    def written(self) -> dict[str, Any]:
        """Its part of a checkpoint's manifest."""
        return {
            "metadata": json.loads(self.metadata, parse_constant=str),
            "clock": self.clock and self.clock.isoformat(),
            "positions": dict(self.positions),
            "n_rows": self.n_rows,
        }

    @classmethod
    def read(cls, manifest: dict[str, Any]) -> "Provenance":
        if "positions" not in manifest:  # before format 3
            return cls()
        clock = None if manifest["clock"] is None else datetime.fromisoformat(manifest["clock"])
        positions = tuple((source, int(position)) for source, position in dict(manifest["positions"]).items())
        n_rows = None if manifest.get("n_rows") is None else int(manifest["n_rows"])
        return cls(json.dumps(dict(manifest["metadata"])), clock, positions, n_rows)
