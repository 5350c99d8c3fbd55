"""The pieces of SQL text. A user's name or level enters a query only through `Syntax`, which keeps it text."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from streamridge.errors import InputError
from streamridge.formats.export import dialects
from streamridge.formats.export.dialects import Recipes
from streamridge.inputs.vectors import listed

try:
    from sqlglot import Dialect, ErrorLevel, exp, parse_one
    from sqlglot.dialects import TSQL, ClickHouse, Databricks, DuckDB, Hive, MySQL, Oracle, Postgres, Spark, SQLite
    from sqlglot.errors import SqlglotError
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("to_sql needs sqlglot; install streamridge[sql]", name=error.name) from error

Sql = str
"""An expression that binds at least as tightly as a product, or a condition."""

NULL, ZERO = "NULL", "0e0"
_FLAT_SUM = 32  # databases limit an expression's depth, and a flat sum is as deep as it is long
_SHIFT = 62  # 2**62 is the greatest power of two that is an integer in SQL
_WITHIN_VARIABLE = r"(?<=\$)(?=\{)"  # Spark and Hive fill in any `${variable}`, even between quotes
_OWN_RECIPES: dict[type, Recipes] = {
    ClickHouse: dialects.CLICKHOUSE,
    Databricks: dialects.SPARK,
    DuckDB: dialects.DUCKDB,
    MySQL: dialects.MYSQL,
    Oracle: dialects.ORACLE,
    Postgres: dialects.POSTGRES,
    Spark: dialects.SPARK,
    SQLite: dialects.SQLITE,
}


def constant(value: float) -> Sql:
    """With an exponent, without which some databases take it for a decimal of limited precision."""
    digits = repr(abs(float(value)))
    literal = digits if "e" in digits else f"{digits.removesuffix('.0')}e0"
    return f"(-{literal})" if value < 0 else literal


def exact_quotient(value: float) -> Sql:
    """A float that is no integer, from integers alone."""
    numerator, denominator = value.as_integer_ratio()
    shifts, last_shift = divmod(denominator.bit_length() - 1, _SHIFT)
    divisors = [1 << shift for shift in [*[_SHIFT] * shifts, last_shift]]
    return f"(CAST({numerator} AS REAL) / {' / '.join(map(str, divisors))})"


def total(parts: Sequence[Sql]) -> Sql:
    if len(parts) > _FLAT_SUM:
        return total([total(parts[start : start + _FLAT_SUM]) for start in range(0, len(parts), _FLAT_SUM)])
    return parts[0] if len(parts) == 1 else f"({' + '.join(parts)})"


def case(branches: Iterable[tuple[Sql, Sql]], otherwise: Sql = NULL, subject: Sql | None = None) -> Sql:
    whens = " ".join(f"WHEN {when} THEN {then}" for when, then in branches)
    opening = "CASE" if subject is None else f"CASE {subject}"
    return f"{opening} {whens} ELSE {otherwise} END" if whens else otherwise


class Syntax:
    """How one dialect spells text and reads the rows' columns."""

    def __init__(self, dialect: str, names: Collection[str], columns: Mapping[str, str], alias: str = "") -> None:
        """`columns` has the user's own SQL for some of the `names`. `alias` is that of the rows' table, if any."""
        self.dialect_name, self._alias = dialect, alias
        try:
            self._dialect = Dialect.get_or_raise(dialect)
        except ValueError as error:
            raise InputError(f"dialect is {dialect!r}; expected one of sqlglot's, such as 'duckdb'") from error
        self._generator = self._dialect.generator(unsupported_level=ErrorLevel.RAISE)
        self.recipes = _OWN_RECIPES.get(type(self._dialect)) or self._portable_recipes()
        if unknown := [name for name in columns if name not in names]:
            raise InputError(f"columns names {listed(unknown)}; expected some of {listed(names)}")
        try:
            self._sources = {name: self._written(parse_one(sql, dialect=dialect)) for name, sql in columns.items()}
        except SqlglotError as error:
            raise InputError(f"columns holds SQL that {dialect} cannot read: {error}") from error

    def _portable_recipes(self) -> Recipes:
        def translated(recipe: str) -> str:
            tree = parse_one(recipe.format(x="x"))
            return self._written(tree.transform(lambda node: exp.var("{x}") if isinstance(node, exp.Column) else node))

        recipes = Recipes._make(translated(item) if isinstance(item, str) else item for item in dialects.PORTABLE)
        ignores_case = isinstance(self._dialect, MySQL | TSQL)
        return recipes._replace(label_text=None) if ignores_case else recipes

    def _written(self, node: Any) -> Sql:
        try:
            return self._generator.generate(node)
        except SqlglotError as error:
            raise InputError(f"{self.dialect_name} cannot express this model: {error}") from error

    def string(self, text: str) -> Sql:
        """In pieces where quotes are not enough: at a variable, and at a NUL, which ends a query."""
        pieces = filter(None, re.split(rf"(\0)|{_WITHIN_VARIABLE}", text))
        nul = exp.Chr(expressions=[exp.Literal.number(0)])
        nodes: list[Any] = [nul.copy() if piece == "\0" else exp.Literal.string(piece) for piece in pieces]
        if len(nodes) <= 1:
            return self._written(nodes[0]) if nodes else "''"
        return f"({self._written(reduce(lambda left, right: exp.DPipe(this=left, expression=right), nodes))})"

    def quoted(self, name: str, alias: str = "") -> Sql:
        """A column by its exact name, of the table that has this alias."""
        if isinstance(self._dialect, SQLite):  # it takes an unknown name in double quotes for a string
            quoted = "`" + name.replace("`", "``") + "`"
        else:
            quoted = self._written(exp.to_identifier(name, quoted=True))
        reference = f"{alias}.{quoted}" if alias else quoted
        if not (isinstance(self._dialect, Hive) and re.search(_WITHIN_VARIABLE, name)):
            return reference
        if not isinstance(self._dialect, Spark):
            raise InputError(f"{self.dialect_name} would take the column {name!r} for a variable; rename it")
        return f"IDENTIFIER({self.string(reference)})"

    def column(self, name: str) -> Sql:
        """One of the rows' columns."""
        return f"({self._sources[name]})" if name in self._sources else self.quoted(name, self._alias)

    def table(self, name: str, default: str) -> Sql:
        if not name.strip():
            raise InputError(f"a table's name is {name!r}; expected a name such as {default!r}")
        try:
            return self._written(exp.to_table(name, dialect=self._dialect))
        except SqlglotError as error:
            raise InputError(f"a table's name is {name!r}, which {self.dialect_name} cannot read: {error}") from error

    def follow(self, recipe: str | None, needed_by: object, **values: Sql) -> Sql:
        if recipe is None:
            raise InputError(
                f"{needed_by} cannot be expressed in {self.dialect_name}; export to duckdb, which has every term, or "
                "use to_json"
            )
        return f"({' '.join(recipe.split()).format(**values)})"

    def number(self, value: Sql) -> Sql:
        return self.follow(self.recipes.number, "a number", x=value)

    def is_null(self, value: Sql, or_nan: bool) -> Sql:
        is_nan = self.follow(self.recipes.is_nan, "a NaN", x=value)
        return f"({value} IS NULL OR {is_nan})" if or_nan else f"({value} IS NULL)"

    def text_among(self, labels: Iterable[str], value: Sql, needed_by: object) -> Sql:
        """A value's text, to compare with these. Some clients hand a CHAR(n) over with its padding, and some not."""
        is_padded = self.recipes.padded_text and any(label.endswith(" ") for label in labels)
        return self.follow(self.recipes.padded_text if is_padded else self.recipes.label_text, needed_by, x=value)

    def number_among(self, labels: Sequence[float], value: Sql) -> Sql:
        """A value's number, to compare with these. Some clients hand a float32 over exactly, and some by decimals."""
        if self.recipes.widened_number and (np.array(labels, np.float32) == np.array(labels)).all():
            return f"COALESCE({self.follow(self.recipes.widened_number, 'a float', x=value)}, {self.number(value)})"
        return self.number(value)
