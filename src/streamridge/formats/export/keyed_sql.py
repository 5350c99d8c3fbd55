"""A keyed model's predictions as one query, which joins each row to its key's coefficients."""

import math
from collections.abc import Sequence

from streamridge.formats.export.key_columns import KeyColumn
from streamridge.formats.export.sql import Writer
from streamridge.formats.export.syntax import Sql, Syntax, case
from streamridge.formats.export.table import MOST_COEFFICIENTS, count_parts
from streamridge.kernels.columns import Floats

ROWS, FITS = "events", "coefficients"


def keyed_query(
    writer: Writer, keys: Sequence[tuple[str, KeyColumn]], other_fit: tuple[float, Floats], rows: str, table: str
) -> str:
    """`keys` pairs the rows' key columns with the table's. `other_fit` is that of any key which the table lacks."""
    syntax, p = writer.syntax, writer.schema.p
    row_keys = [_row_key(syntax, name, column) for name, column in keys]
    aliases = [f"{FITS}{part or ''}" for part in range(count_parts(p))]
    joins = []
    for part, alias in enumerate(aliases):
        matches = (f"{alias}.key_to_match{number} = {key}" for number, key in enumerate(row_keys))
        fits = _fits(syntax, table, [column for _, column in keys], part if len(aliases) > 1 else None)
        joins.append(f"LEFT JOIN ({fits}) {alias} ON {' AND '.join(matches)}")

    coef = [syntax.quoted(f"coef{j % MOST_COEFFICIENTS}", aliases[j // MOST_COEFFICIENTS]) for j in range(p)]
    # A join that finds no row fills its columns with NULL, or in ClickHouse with 0.
    branches = [(f"{FITS}.is_known = 1", writer.prediction(syntax.quoted("intercept", FITS), coef))]
    other_intercept, other_coef = other_fit
    if not math.isnan(other_intercept):
        has_key = " AND ".join(f"NOT {_lacks_key(syntax, name, column)}" for name, column in keys)
        branches.append((has_key, writer.fixed_prediction(other_intercept, other_coef)))
    source = " ".join([syntax.table(rows, ROWS), ROWS, *joins])
    return f"SELECT {ROWS}.*, {case(branches)} AS prediction FROM {source}"


def _fits(syntax: Syntax, table: str, columns: list[KeyColumn], part: int | None) -> str:
    """A query for the table's rows, each marked as known and with its key in the form that is compared."""
    keys = [syntax.quoted(column.name, "fits") for column in columns]
    keys = [_moment(syntax, c.name, key) if c.kind == "time" else key for c, key in zip(columns, keys, strict=True)]
    selected = ", ".join(["fits.*", "1 AS is_known", *(f"{key} AS key_to_match{j}" for j, key in enumerate(keys))])
    # DISTINCT makes SQLite work the moments out once and index them, and not once for each pair of rows.
    select = "SELECT DISTINCT" if any(column.kind == "time" for column in columns) else "SELECT"
    where = "" if part is None else f" WHERE {syntax.quoted('part', 'fits')} = {part}"
    return f"{select} {selected} FROM {syntax.table(table, FITS)} fits{where}"


def _moment(syntax: Syntax, name: str, value: Sql) -> Sql:
    return syntax.follow(syntax.recipes.moment, f"the key {name!r}, which holds times,", x=value)


def _row_key(syntax: Syntax, name: str, column: KeyColumn) -> Sql:
    value = syntax.column(name)
    if column.kind == "time":
        return _moment(syntax, name, value)
    if column.kind == "number":  # integers keep their type, since a float does not hold them all
        return syntax.number_among(column.cells, value) if isinstance(column.cells[0], float) else value
    if column.needs_every_spelling:
        recipe = syntax.recipes.label_text if syntax.recipes.spells_every_label else None
        return syntax.follow(recipe, f"the key {name!r}, which holds values of several types,", x=value)
    return syntax.text_among(column.cells, value, f"the key {name!r}, which holds text,")


def _lacks_key(syntax: Syntax, name: str, column: KeyColumn) -> Sql:
    value = syntax.column(name)
    return syntax.is_null(_moment(syntax, name, value) if column.kind == "time" else value, column.kind == "number")
