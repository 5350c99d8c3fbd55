"""Cutting a long table into pieces, so that neither converting nor expanding one takes much memory."""

from collections.abc import Callable, Iterator

from streamridge.inputs.encoding import Features
from streamridge.inputs.schema import Schema
from streamridge.inputs.tables import Table
from streamridge.terms.costs import FEWEST_ROWS, longest_piece


def spans(table: Table, longest: int | None, schema_now: Callable[[], Schema] | None) -> Iterator[tuple[int, int]]:
    """Each piece's (start, stop). The schema is asked for anew each time, as the last piece may have widened it."""
    start = 0
    for cut in table.cuts():
        while start < cut:
            rows = min(cut - start, longest or cut)
            if rows > FEWEST_ROWS and schema_now and not table.is_blank() and not (schema := schema_now()).is_plain:
                rows = min(rows, longest_piece(schema.layout, schema.k))
            yield start, start + rows
            start += rows


def features_in_pieces(table: Table, schema: Schema) -> Iterator[tuple[int, int, Features]]:
    """Each piece's (start, stop, features), for a schema that stays as it is."""
    for start, stop in spans(table, None, lambda: schema):
        yield start, stop, Features(table if stop - start == table.length else table.slice(start, stop), schema)
