"""The names of the columns of X or of y, and matching a batch to them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from streamridge.errors import InputError
from streamridge.inputs.tables import Key, Table
from streamridge.inputs.vectors import shown


def listed(names: Iterable[object]) -> str:
    names = list(names)
    return ", ".join(map(shown, names[:8])) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


@dataclass(frozen=True)
class Names:
    """The columns of X or of y. Where they came without names, they have made-up ones and match by position."""

    names: tuple[str, ...]
    given: bool

    def keys_in(self, table: Table, what: str) -> Sequence[Key]:
        """How to ask the table for each of these columns."""
        if table.is_named and self.given:
            missing = table.lacks(self.names)
            if not missing:
                return self.names
            if what == "X" or len(self.names) > 1 or table.width > 1:
                raise InputError(
                    f"{what} lacks {listed(missing)}; it has {listed(table.names or ())}, so add or rename"
                )
        elif table.is_named and set(table.names or ()).issuperset(self.names):
            return self.names
        elif not table.is_ordered and len(self.names) > 1:
            raise InputError(
                f"{what} holds records, but this model learned columns without names, and the order of keys means "
                f"nothing; pass an array or a frame, or use the keys {listed(self.names)}"
            )
        if table.width != len(self.names):
            raise InputError(f"{what} has {table.width} columns; expected {len(self.names)}, as in the first batch")
        return table.names or range(table.width)

    def adopting(self, names: Sequence[str] | None) -> "Names":
        """Take the first names offered, so that later batches are matched by name."""
        if self.given or not names or len(names) != len(self.names):
            return self
        return Names(self.names if set(names) == set(self.names) else tuple(names), True)
