"""A prediction as one SQL expression. It is built as a tree, so names and levels can only ever be text."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from sqlglot import Dialect, ErrorLevel, exp, parse_one
from sqlglot.dialects import TSQL, DuckDB, MySQL, Postgres, Spark, SQLite
from sqlglot.errors import SqlglotError

from streamridge.errors import InputError
from streamridge.formats.export import dialects
from streamridge.formats.export.kinds import Kind, kind_of_level
from streamridge.inputs.names import listed
from streamridge.inputs.schema import Schema
from streamridge.inputs.times import UNITS_PER_SECOND
from streamridge.terms import Category, Cyclic, Filled, Hashed, Spline
from streamridge.terms.base import Factor
from streamridge.terms.categories import Indicators
from streamridge.terms.layout import Place

Sql = Any
"""A node of sqlglot's."""

_FLAT_SUM = 32  # databases limit an expression's depth, and a flat sum is as deep as it is long
_RECIPES = {
    DuckDB: dialects.DUCKDB,
    SQLite: dialects.SQLITE,
    MySQL: dialects.CASE_BLIND,
    TSQL: dialects.CASE_BLIND,
    Postgres: dialects.WITH_NAN,
    Spark: dialects.WITH_NAN,
}
_SHIFT = 62  # 2**62 is the greatest power of two that is an integer in SQL


def constant(value: float) -> Sql:
    """With an exponent, without which some databases take it for a decimal of limited precision."""
    if math.isnan(value):  # a target that has no fit
        return exp.Null()
    digits = repr(abs(float(value)))
    literal = exp.Literal(this=digits if "e" in digits else f"{digits}e0", is_string=False)
    return exp.Paren(this=exp.Neg(this=literal)) if value < 0 else literal


def _exact_float(value: float) -> Sql:
    """As a quotient of integers, since SQLite reads some decimals, such as 45.230518, as the float next to theirs."""
    numerator, denominator = value.as_integer_ratio()
    shifts, last_shift = divmod(denominator.bit_length() - 1, _SHIFT)
    quotient: Sql = exp.cast(exp.Literal.number(numerator), "DOUBLE")
    for shift in [*[_SHIFT] * shifts, last_shift]:
        quotient = exp.Div(this=quotient, expression=exp.Literal.number(1 << shift), typed=True)
    return quotient


def _binary(operator: Any, left: Sql, right: Sql) -> Sql:
    return exp.Paren(this=operator(this=left, expression=right))


def _total(parts: Sequence[Sql]) -> Sql:
    if len(parts) > _FLAT_SUM:
        return _total([_total(parts[start : start + _FLAT_SUM]) for start in range(0, len(parts), _FLAT_SUM)])
    total = parts[0]
    for part in parts[1:]:
        total = exp.Add(this=total, expression=part)
    return exp.Paren(this=total) if len(parts) > 1 else total


def _case(branches: Sequence[tuple[Sql, Sql]], default: Sql = None, subject: Sql = None) -> Sql:
    return exp.Case(this=subject, ifs=[exp.If(this=when, true=then) for when, then in branches], default=default)


def _is_null(value: Sql) -> Sql:
    return exp.Is(this=value, expression=exp.Null())


def _string(text: str) -> Sql:
    """In pieces where quotes are not enough: a NUL ends a query, and Spark and Hive fill in any `${variable}`."""
    pieces = filter(None, re.split(r"(\0)|(?<=\$)(?=\{)", text))
    nodes = [exp.Chr(expressions=[exp.Literal.number(0)]) if x == "\0" else exp.Literal.string(x) for x in pieces]
    return reduce(partial(_binary, exp.DPipe), nodes or [exp.Literal.string("")])


class Writer:
    """Writes the predictions of one schema in one dialect."""

    def __init__(
        self,
        schema: Schema,
        dialect: str,
        columns: Mapping[str, str],
        key_columns: Sequence[str] = (),
        alias: str | None = None,
    ) -> None:
        """`alias` is that of the rows' table, in a query that has other tables too."""
        self.schema, self.dialect_name, self.alias = schema, dialect, alias
        try:
            self.dialect = Dialect.get_or_raise(dialect)
        except ValueError as error:
            raise InputError(f"dialect is {dialect!r}; expected one of sqlglot's, such as 'duckdb'") from error
        own_recipes = (recipes for kind, recipes in _RECIPES.items() if isinstance(self.dialect, kind))
        self.recipes = next(own_recipes, dialects.PORTABLE)
        names = dict.fromkeys([*schema.columns.names, *key_columns])
        if unknown := [name for name in columns if name not in names]:
            raise InputError(f"columns names {listed(unknown)}; expected some of {listed(names)}")
        try:
            self.sources = {name: parse_one(sql, dialect=self.dialect) for name, sql in columns.items()}
        except SqlglotError as error:
            raise InputError(f"columns holds SQL that {dialect} cannot read: {error}") from error
        self._parsed: dict[str, Sql] = {}

    def prediction(self, intercept: Sql, coef: Sequence[Sql]) -> Sql:
        """NULL for a row that lacks a value it needs."""
        layout = self.schema.layout
        parts = [intercept, *(self._term(place, coef) for place in layout.places)]
        for factor in layout.derived:
            if factor.reads == "label":
                parts.append(_case([(self._lacks_level(factor), exp.Null())], constant(0)))
        return _total(parts)

    def written(self, node: Sql) -> str:
        try:
            return self.dialect.generate(node, copy=False, unsupported_level=ErrorLevel.RAISE)
        except SqlglotError as error:
            raise InputError(f"{self.dialect_name} cannot express this model: {error}") from error

    def _term(self, place: Place, coef: Sequence[Sql]) -> Sql:
        """Labels go innermost, where they choose among constants and cannot hide another factor's NULL."""
        factors = place.term.factors
        order = sorted(
            range(len(factors)), key=lambda i: (isinstance(factors[i], Indicators), isinstance(factors[i], Hashed))
        )
        positions = np.arange(place.start, place.start + place.width).reshape(place.shape).transpose(order)
        return self._contracted([factors[i] for i in order], positions, coef)

    def _contracted(self, factors: Sequence[Factor], positions: Any, coef: Sequence[Sql]) -> Sql:
        """The sum, over the first factor's features, of each times the same sum for the other factors."""
        if not factors:
            return coef[positions].copy()
        factor, slopes = factors[0], [self._contracted(factors[1:], inner, coef) for inner in positions]
        if isinstance(factor, Category):
            return self._by_level(factor, slopes)
        if isinstance(factor, Hashed):
            return self._by_bucket(factor, slopes)
        if isinstance(factor, Filled):
            slope, stand_in = slopes
            value = self._number(factor)
            return _case([(_is_null(value), stand_in)], _binary(exp.Mul, slope, value.copy()))
        if isinstance(factor, Spline):
            features = [self._spline_feature(factor, number) for number in range(len(slopes))]
        else:
            features = self._waves(factor) if isinstance(factor, Cyclic) else [self._number(factor)]
        return _total([_binary(exp.Mul, *pair) for pair in zip(slopes, features, strict=True)])

    def _by_level(self, factor: Category, slopes: Sequence[Sql]) -> Sql:
        by_level: dict[Any, Sql] = dict(zip(self.schema.levels[factor.name], slopes, strict=True))
        for_null = by_level.pop(None, None)
        if not by_level:
            chosen = constant(0)
        elif self.recipes.lookup is not None:
            levels = exp.Array(expressions=list(map(_string, by_level)))
            lists = {"levels": levels, "slopes": exp.Array(expressions=list(by_level.values()))}
            chosen = self.follow(self.recipes.lookup, factor, x=self._text(factor), **lists)
        elif self.recipes.is_loosely_typed:
            chosen = self._by_cell(factor, by_level)
        else:
            chosen = self._by_kind(factor, self._kind_of_column(factor), by_level, constant(0))
        return chosen if for_null is None else _case([(self._lacks_level(factor), for_null)], chosen)

    def _kind_of_column(self, factor: Factor) -> Kind:
        """Only a column of text can hold levels of several kinds. A dialect without `text` is refused any."""
        kinds = {kind_of_level(level) for level in self.schema.levels[factor.name] if level is not None}
        return kinds.pop() if len(kinds) == 1 and self.recipes.text is not None else "text"

    def _lacks_level(self, factor: Factor) -> Sql:
        """A NaN is a null too, which only `number` and an exact `text` know."""
        has_own_test = self.recipes.text_is_exact or self.recipes.is_loosely_typed
        is_number = not has_own_test and self._kind_of_column(factor) == "number"
        return _is_null(self._number(factor) if is_number else self._text(factor))

    def _by_kind(self, factor: Category, kind: Kind, by_level: Mapping[str, Sql], default: Sql) -> Sql:
        """Values are compared, since each database has its own text for all but text."""
        recipes, level_values = self.recipes, list[Sql]()
        recipe = {"text": recipes.text, "number": recipes.number, "boolean": recipes.boolean, "time": recipes.moment}
        needed_by = f"{factor!r}, whose levels are times," if kind == "time" else factor
        subject = self.follow(recipe[kind], needed_by, x=self.column(factor.name))
        for level in by_level:
            if kind == "number":
                level_values.append(constant(float(level)))
            elif kind == "boolean":
                level_values.append(exp.Boolean(this=level == "True"))
            elif kind == "time":
                level_values.append(self.follow(recipes.moment, factor, x=_string(level)))
            else:
                level_values.append(_string(level))
        return _case(list(zip(level_values, by_level.values(), strict=True)), default, subject)

    def _by_cell(self, factor: Category, by_level: Mapping[str, Sql]) -> Sql:
        """Text and floats first, and then whatever stands in for a boolean or a time."""
        of_kind: dict[Kind, dict[str, Sql]] = defaultdict(dict)
        for level, slope in by_level.items():
            of_kind[kind_of_level(level)][level] = slope.copy()
        otherwise = constant(0)
        for kind in ("boolean", "time"):
            if of_kind[kind]:
                otherwise = self._by_kind(factor, kind, of_kind[kind], otherwise)
        branches = [(_string(level), slope) for level, slope in by_level.items()]
        floats = [(float(level), slope) for level, slope in of_kind["number"].items()]
        # A float that was bound is exact, and one that was read from text is only as near as a constant is.
        branches += [(_exact_float(value), slope.copy()) for value, slope in floats if not value.is_integer()]
        branches += [(constant(value), slope) for value, slope in floats]
        return _case(branches, otherwise, self._text(factor))

    def _by_bucket(self, factor: Hashed, slopes: Sequence[Sql]) -> Sql:
        text = exp.Coalesce(this=self._text(factor), expressions=[exp.Literal.string("")])
        buckets, listed_slopes = exp.Literal.number(factor.n), exp.Array(expressions=slopes)
        return self.follow(self.recipes.hashed, factor, x=text, buckets=buckets, slopes=listed_slopes)

    def _spline_feature(self, spline: Spline, number: int) -> Sql:
        knots, value = spline.knots, self._number(spline)
        intervals = range(max(0, number - spline.nonzeros + 1), min(number + 1, len(knots) - 1))
        cubics = [spline.cubics[interval][number - interval] for interval in intervals]
        below = cubics[0][0] if intervals.start == 0 else 0
        above = sum(cubics[-1]) if intervals.stop == len(knots) - 1 else 0
        branches = [(exp.LT(this=value.copy(), expression=constant(knots[intervals.start])), constant(below))]
        for interval, cubic in zip(intervals, cubics, strict=True):
            start, end = knots[interval : interval + 2]
            u = _binary(exp.Div, _binary(exp.Sub, value.copy(), constant(start)), constant(end - start))
            polynomial = constant(cubic[-1])
            for coefficient in cubic[-2::-1]:
                polynomial = _binary(exp.Add, _binary(exp.Mul, polynomial, u.copy()), constant(coefficient))
            branches.append((exp.LT(this=value.copy(), expression=constant(end)), polynomial))
        return _case([*branches, (exp.Not(this=exp.Paren(this=_is_null(value))), constant(above))])

    def _waves(self, cyclic: Cyclic) -> list[Sql]:
        if cyclic.reads == "time":
            ticks = constant(UNITS_PER_SECOND[self.schema.time_unit])
            value = self.follow(self.recipes.seconds, cyclic, x=self.column(cyclic.name), ticks=ticks)
        else:
            value = self._number(cyclic)
        if cyclic.time_zone is not None:
            value = self.follow(self.recipes.wall_clock, cyclic, x=value, zone=exp.Literal.string(cyclic.time_zone))
        turns = _binary(exp.Div, value, constant(cyclic.length))
        phase = _binary(exp.Sub, turns, exp.Floor(this=turns.copy()))
        return [
            wave(this=exp.Mul(this=constant(harmonic * math.tau), expression=phase.copy()))
            for harmonic in range(1, cyclic.harmonics + 1)
            for wave in (exp.Sin, exp.Cos)
        ]

    def _number(self, factor: Factor) -> Sql:
        return self.follow(self.recipes.number, factor, x=self.column(factor.name))

    def _text(self, factor: Factor) -> Sql:
        return self.follow(self.recipes.text, factor, x=self.column(factor.name))

    def column(self, name: str) -> Sql:
        if name in self.sources:
            return exp.Paren(this=self.sources[name].copy())
        if self.alias is None and isinstance(self.dialect, SQLite):  # an unknown name in double quotes is a string
            return exp.Var(this="`" + name.replace("`", "``") + "`")
        return exp.column(exp.to_identifier(name, quoted=True), table=self.alias)

    def follow(self, recipe: str | None, subject: object, **values: Sql) -> Sql:
        """The `subject` is named in the error, if the dialect lacks the recipe."""
        if recipe is None:
            raise InputError(
                f"{subject} cannot be expressed in {self.dialect_name}; export to duckdb, which has every term, or "
                "use to_json"
            )
        if recipe not in self._parsed:
            is_portable = recipe in (*dialects.PORTABLE, *dialects.WITH_NAN)
            self._parsed[recipe] = parse_one(recipe, dialect=None if is_portable else self.dialect)
        return self._parsed[recipe].transform(
            lambda node: values[node.name].copy() if isinstance(node, exp.Placeholder) else node
        )
