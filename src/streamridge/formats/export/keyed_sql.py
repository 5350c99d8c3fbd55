"""A keyed model's predictions as one query, which joins each row to its key's coefficients."""

import math
from collections.abc import Mapping, Sequence

from sqlglot import exp

from streamridge.errors import InputError
from streamridge.formats.export.key_columns import KeyColumn
from streamridge.formats.export.sql import Sql, Writer, constant
from streamridge.inputs.schema import Schema
from streamridge.kernels.columns import Floats

_ROWS, _FITS = "events", "coefficients"


def keyed_query(
    schema: Schema,
    dialect: str,
    columns: Mapping[str, str],
    key_names: Sequence[str],
    key_parts: Sequence[KeyColumn],
    other_fit: tuple[float, Floats],
    rows: str,
    table: str,
) -> str:
    """`other_fit` is the intercept and the slopes of any key that the table lacks."""
    writer = Writer(schema, dialect, columns, key_names, alias=_ROWS)
    row_keys = [_row_key(writer, name, part) for name, part in zip(key_names, key_parts, strict=True)]
    fits, table_keys = _fits_by_key(writer, table, key_parts)
    intercept, coef = _stored("intercept"), [_stored(f"coef{j}") for j in range(schema.p)]
    other_intercept, other_coef = other_fit
    if not math.isnan(other_intercept):
        # A key of the table that has no fit, and a row without a key, keep the NULL of their intercept.
        is_other = exp.and_(_stored(key_parts[0].name).is_(exp.Null()), *(_is_given(key) for key in row_keys))
        intercept = exp.case().when(is_other, constant(other_intercept)).else_(intercept)
        coef = [
            exp.Coalesce(this=own, expressions=[constant(other)]) for own, other in zip(coef, other_coef, strict=True)
        ]
    is_own = exp.and_(*(theirs.eq(ours) for theirs, ours in zip(table_keys, row_keys, strict=True)))
    prediction = exp.alias_(writer.prediction(intercept, coef), "prediction", copy=False)
    query = exp.Select(expressions=[exp.Column(this=exp.Star(), table=exp.to_identifier(_ROWS)), prediction])
    query.from_(_table(writer, rows, _ROWS), copy=False)
    query.join(fits, on=is_own, join_type="left", copy=False)
    return writer.written(query)


def _stored(name: str) -> Sql:
    return exp.column(name, table=_FITS)


def _is_given(key: Sql) -> Sql:
    return exp.paren(key).is_(exp.Null()).not_()


def _table(writer: Writer, name: str, alias: str) -> Sql:
    if not name.strip():
        raise InputError(f"a table's name is {name!r}; expected a name such as {alias!r}")
    return exp.alias_(exp.to_table(name, dialect=writer.dialect), alias, table=True)


def _row_key(writer: Writer, name: str, part: KeyColumn) -> Sql:
    """NULL for a row that has no key."""
    recipes, value = writer.recipes, writer.column(name)
    if part.kind == "time":
        return writer.follow(recipes.moment, f"the key {name!r}, which holds times,", x=value)
    if part.kind == "number":
        return writer.follow(recipes.number_key, name, x=value)
    if part.needs_exact_text:
        recipe = recipes.text if recipes.text_is_exact else None
        return writer.follow(recipe, f"the key {name!r}, which holds values of several types,", x=value)
    return writer.follow(recipes.text, f"the key {name!r}, which holds text,", x=value)


def _fits_by_key(writer: Writer, table: str, parts: Sequence[KeyColumn]) -> tuple[Sql, list[Sql]]:
    """The table to join, and its columns that compare with the parts of a row's key."""
    fits = _table(writer, table, _FITS)
    times = {part.name: f"{part.name}_moment" for part in parts if part.kind == "time"}
    if times:
        moments = [writer.follow(writer.recipes.moment, name, x=_stored(name)).as_(times[name]) for name in times]
        # DISTINCT makes SQLite work the moments out once and index them, and not once for each pair of rows.
        fits = exp.select("*", *moments).distinct().from_(fits).subquery(_FITS)
    return fits, [_stored(times.get(part.name, part.name)) for part in parts]
