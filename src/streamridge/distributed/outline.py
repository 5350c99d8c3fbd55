"""Merging models of which some were saved before a column or a target was added."""

from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple, Self

from streamridge import InputError, MergeError
from streamridge.distributed.partitioned import Stream


class Outline(NamedTuple):
    """A model's options and names. A blank has the options alone, so the names are kept beside it."""

    model: Stream
    columns: Sequence[str]
    targets: Sequence[str]

    @classmethod
    def of(cls, model: Stream) -> Self:
        return cls(model, model.columns, model.targets)

    @property
    def n_names(self) -> int:
        return len(self.columns) + len(self.targets)

    def merged(self, states: Sequence[Stream]) -> Stream:
        """A new model of this outline, with all the states' rows. They stay as they are."""
        total = self.model.blank()
        for state in states:
            try:
                total.merge(self._widened(state))  # type: ignore[arg-type]
            except MergeError:
                if state.n_rows:
                    raise
                # It has refused every row, under settings that have since been mended.
                total.metadata.update(state.metadata)
                for source, position in state.positions.items():
                    total.advance(source, position)
        return total

    def _widened(self, state: Stream) -> Stream:
        columns, targets = set(state.columns), set(state.targets)
        lacks_columns, lacks_targets = columns < set(self.columns), targets < set(self.targets)
        if not columns or not (lacks_columns or lacks_targets):
            return state
        # Penalties that are listed for each column or target would be too few.
        wider = deepcopy(state).configure(alpha=1.0, penalty_factor=None)
        new_terms = [
            term for term in self.model.options.terms if any(factor.name not in columns for factor in term.factors)
        ]
        try:
            if lacks_columns:
                wider.add_columns(new_terms or [name for name in self.columns if name not in columns])
            if lacks_targets:
                wider.add_targets(self.targets)
        except InputError as error:
            raise MergeError(str(error)) from error
        return wider
