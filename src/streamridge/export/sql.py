"""A prediction as one SQL expression. It is built as a tree, so names and levels can only ever be text."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

try:
    from sqlglot import Dialect, ErrorLevel, exp, parse_one
    from sqlglot.dialects import TSQL, DuckDB, MySQL, Postgres, Spark, SQLite
    from sqlglot.errors import SqlglotError
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("to_sql needs sqlglot; install streamridge[sql]", name=error.name) from error

from streamridge.errors import InputError
from streamridge.export import dialects
from streamridge.inputs.labels import as_label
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
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e-\d+)?")
_TIME = re.compile(r"\d{4}-\d\d-\d\d( [\d:.]+)?")


def constant(value: float) -> Sql:
    """With an exponent, without which some databases take it for a decimal of limited precision."""
    if math.isnan(value):  # a target that has no fit
        return exp.Null()
    digits = repr(abs(float(value)))
    literal = exp.Literal(this=digits if "e" in digits else f"{digits}e0", is_string=False)
    return exp.Paren(this=exp.Neg(this=literal)) if value < 0 else literal


def column_of(table: str, name: str) -> Sql:
    return exp.column(name, table=exp.to_identifier(table))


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


def _spells_float(level: str) -> bool:
    return _NUMBER.fullmatch(level) is not None and str(as_label(float(level))) == level


class Writer:
    """Writes the predictions of one schema in one dialect."""

    def __init__(self, schema: Schema, dialect: str, columns: Mapping[str, str]) -> None:
        self.schema, self.dialect_name = schema, dialect
        try:
            self.dialect = Dialect.get_or_raise(dialect)
        except ValueError as error:
            raise InputError(f"dialect is {dialect!r}; expected one of sqlglot's, such as 'duckdb'") from error
        own_recipes = (recipes for kind, recipes in _RECIPES.items() if isinstance(self.dialect, kind))
        self.recipes = next(own_recipes, dialects.PORTABLE)
        if unknown := [name for name in columns if name not in schema.columns.names]:
            raise InputError(f"columns names {listed(unknown)}; expected some of {listed(schema.columns.names)}")
        try:
            self.sources = {name: parse_one(sql, dialect=self.dialect) for name, sql in columns.items()}
        except SqlglotError as error:
            raise InputError(f"columns holds SQL that {dialect} cannot read: {error}") from error
        self._parsed: dict[str, Sql] = {}

    def prediction(self, intercept: Sql, coef: Sequence[Sql]) -> str:
        """NULL for a row that lacks a value it needs."""
        layout = self.schema.layout
        parts = [intercept, *(self._term(place, coef) for place in layout.places)]
        for factor in layout.derived:
            if factor.reads == "label":
                parts.append(_case([(_is_null(self._text(factor)), exp.Null())], constant(0)))
        try:
            return self.dialect.generate(_total(parts), copy=False, unsupported_level=ErrorLevel.RAISE)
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
        branches = [(_string(level), slope) for level, slope in by_level.items()]
        if not self.recipes.text_is_exact:
            for level, slope in by_level.items():
                branches += [(spelling, slope.copy()) for spelling in self._other_spellings(factor, level)]
        if not branches:
            chosen = constant(0)
        elif self.recipes.lookup is None:
            chosen = _case(branches, self._by_moment(factor, by_level), self._text(factor))
        else:
            levels, listed_slopes = (exp.Array(expressions=list(nodes)) for nodes in zip(*branches, strict=True))
            lists = {"levels": levels, "slopes": listed_slopes}
            chosen = self._follow(self.recipes.lookup, factor, x=self._text(factor), **lists)
        return chosen if for_null is None else _case([(_is_null(self._text(factor)), for_null)], chosen)

    def _other_spellings(self, factor: Category, level: str) -> list[Sql]:
        """What the database makes of the same label, when it is held as a float, a timestamp or a boolean."""
        if _spells_float(level):
            return [self._follow(self.recipes.float_text, factor, x=constant(float(level)))]
        if _TIME.fullmatch(level):
            moment = level if " " in level else f"{level} 00:00:00"
            return [_string(moment), _string(moment.replace(" ", "T"))]
        return list(map(_string, {"True": ["true", "1"], "False": ["false", "0"]}.get(level, [])))

    def _by_moment(self, factor: Category, by_level: Mapping[str, Sql]) -> Sql:
        """The slope of a time that is written in some other way, such as with an offset, or else 0."""
        times = list(filter(_TIME.fullmatch, by_level))
        if self.recipes.moment is None or not times:
            return constant(0)
        moment = partial(self._follow, self.recipes.moment, factor)
        branches = [(moment(x=_string(time)), by_level[time].copy()) for time in times]
        return _case(branches, constant(0), moment(x=self._column(factor)))

    def _by_bucket(self, factor: Hashed, slopes: Sequence[Sql]) -> Sql:
        text = exp.Coalesce(this=self._text(factor), expressions=[exp.Literal.string("")])
        buckets, listed_slopes = exp.Literal.number(factor.n), exp.Array(expressions=slopes)
        return self._follow(self.recipes.hashed, factor, x=text, buckets=buckets, slopes=listed_slopes)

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
            value = self._follow(self.recipes.seconds, cyclic, x=self._column(cyclic), ticks=ticks)
        else:
            value = self._number(cyclic)
        if cyclic.time_zone is not None:
            value = self._follow(self.recipes.wall_clock, cyclic, x=value, zone=exp.Literal.string(cyclic.time_zone))
        turns = _binary(exp.Div, value, constant(cyclic.length))
        phase = _binary(exp.Sub, turns, exp.Floor(this=turns.copy()))
        return [
            wave(this=exp.Mul(this=constant(harmonic * math.tau), expression=phase.copy()))
            for harmonic in range(1, cyclic.harmonics + 1)
            for wave in (exp.Sin, exp.Cos)
        ]

    def _number(self, factor: Factor) -> Sql:
        return self._follow(self.recipes.number, factor, x=self._column(factor))

    def _text(self, factor: Factor) -> Sql:
        return self._follow(self.recipes.text, factor, x=self._column(factor))

    def _column(self, factor: Factor) -> Sql:
        if factor.name in self.sources:
            return exp.Paren(this=self.sources[factor.name].copy())
        if isinstance(self.dialect, SQLite):  # it takes an unknown name in double quotes for a string
            return exp.Var(this="`" + factor.name.replace("`", "``") + "`")
        return exp.column(factor.name, quoted=True)

    def _follow(self, recipe: str | None, factor: Factor, **values: Sql) -> Sql:
        if recipe is None:
            raise InputError(
                f"{factor!r} cannot be expressed in {self.dialect_name}; export to duckdb, which has every term, or "
                "use to_json"
            )
        if recipe not in self._parsed:
            is_portable = recipe in (*dialects.PORTABLE, *dialects.WITH_NAN)
            self._parsed[recipe] = parse_one(recipe, dialect=None if is_portable else self.dialect)
        return self._parsed[recipe].transform(
            lambda node: values[node.name].copy() if isinstance(node, exp.Placeholder) else node
        )
