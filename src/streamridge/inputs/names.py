"""The names of the columns of X or of y, and matching a batch to them."""

from collections.abc import Sequence
from dataclasses import dataclass

from streamridge.errors import InputError
from streamridge.inputs.dicts import Dicts, record_reader
from streamridge.inputs.fields import by_name, by_place
from streamridge.inputs.paths import VectorColumn, vector_columns
from streamridge.inputs.tables import Key, Table
from streamridge.inputs.vectors import NUMBER, listed
from streamridge.kernels.reading.objects import Reader


@dataclass(frozen=True)
class Names:
    """The columns of X or of y. Where they came without names, they have made-up ones and match by position."""

    names: tuple[str, ...]
    given: bool

    def vectors(self, of_terms: bool = False) -> list[VectorColumn]:
        """The columns of vectors that some of the names may be parts of. Terms may pick parts of longer ones."""
        return vector_columns(self.names, not of_terms)

    def number_reader(self) -> Reader:
        """For rows in which all these columns are numbers."""
        if not self.given:
            return Reader((NUMBER,) * len(self.names))
        return record_reader((NUMBER._replace(name=name) for name in self.names), self.vectors(), by_position=True)

    def match(self, table: Table, what: str, of_terms: bool = False) -> tuple[Table, Sequence[Key]]:
        """A view of the table, and how to ask it for each of these columns."""
        if table.is_named and self.given:
            if table.has_just(self.names):
                return table, self.names
            if isinstance(table, Dicts):
                table = table.with_lost_names(self.names)
            view = by_name(table, self.names, self.vectors(of_terms))
            missing = view.lacks(self.names)
            if not missing:
                return view, self.names
            if what == "X" or len(self.names) > 1 or table.width > 1:
                raise InputError(
                    f"{what} lacks {listed(missing)}; it has {listed(table.names or ())}, so add or rename"
                )
        elif of_terms:
            return by_place(table, self.names), self.names
        elif table.is_named and set(table.names or ()).issuperset(self.names):
            return table, self.names
        elif not table.is_ordered and len(self.names) > 1:
            raise InputError(
                f"{what} holds records, but this model learned columns without names, and the order of keys means "
                f"nothing; pass an array or a frame, or use the keys {listed(self.names)}"
            )
        if table.width != len(self.names):
            raise self._wrong_width(table.width, what)
        return table, table.names or range(table.width)

    def _wrong_width(self, width: int, what: str) -> InputError:
        kind, adder = ("columns", "add_columns") if what == "X" else ("targets", "add_targets")
        remedy = "Pass them all, in that order" if width < len(self.names) else f"Drop the others, or call {adder}"
        return InputError(
            f"{what} has {width} columns; expected {len(self.names)}, for the model's {kind} {listed(self.names)}. "
            + remedy
        )

    def adopting(self, names: Sequence[str] | None) -> "Names":
        """Take the first names offered, so that later batches are matched by name."""
        if self.given or not names or len(names) != len(self.names):
            return self
        return Names(self.names if set(names) == set(self.names) else tuple(names), True)
