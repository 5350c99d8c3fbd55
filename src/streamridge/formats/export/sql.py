"""A prediction as one SQL expression, from the terms' own definitions."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamridge.formats.export.kinds import Kind, kind_of_level
from streamridge.formats.export.syntax import NULL, ZERO, Sql, Syntax, case, constant, exact_quotient, total
from streamridge.inputs.levels import level_as_time
from streamridge.inputs.schema import Schema
from streamridge.inputs.times import UNITS_PER_SECOND
from streamridge.kernels.columns import LARGEST_VALUE, Floats
from streamridge.support.missing import MISSING_MARKERS
from streamridge.terms import Category, Cyclic, Hashed
from streamridge.terms.base import Piece, Piecewise, TermFactor
from streamridge.terms.categories import Indicators
from streamridge.terms.layout import Place

_GAPS = sorted((MISSING_MARKERS - {""}) | {"-nan"})
"""The text of a NaN is among them, with either sign."""


class Writer:
    """Writes the predictions of one schema in one dialect."""

    def __init__(self, schema: Schema, syntax: Syntax, is_used: NDArray[np.bool_]) -> None:
        """A term is left out, and its columns are not read, if none of its features `is_used`."""
        self.schema, self.syntax, self.recipes = schema, syntax, syntax.recipes
        self.places = [place for place in schema.layout.places if is_used[_features_of(place)].any()]

    def prediction(self, intercept: Sql, coef: Sequence[Sql]) -> Sql:
        """NULL for a row that lacks a value it needs."""
        factors = dict.fromkeys(factor for place in self.places for factor in place.term.factors)
        needed_labels = [case([(self._lacks_level(f), NULL)], ZERO) for f in factors if f.reads == "label"]
        return total([intercept, *(self._term(place, coef) for place in self.places), *needed_labels])

    def fixed_prediction(self, intercept: float, coef: Floats) -> Sql:
        return self.prediction(constant(intercept), list(map(constant, coef)))

    def _term(self, place: Place, coef: Sequence[Sql]) -> Sql:
        """Labels go innermost, where they choose among constants and cannot hide another factor's NULL."""
        factors = place.term.factors
        order = sorted(
            range(len(factors)), key=lambda i: (isinstance(factors[i], Indicators), isinstance(factors[i], Hashed))
        )
        return self._contracted([factors[i] for i in order], _features_of(place).transpose(order), coef)

    def _contracted(self, factors: Sequence[TermFactor], features: Any, coef: Sequence[Sql]) -> Sql:
        """The sum, over the first factor's features, of each times the same sum for the other factors."""
        if not factors:
            return coef[int(features)]
        factor, slopes = factors[0], [self._contracted(factors[1:], inner, coef) for inner in features]
        if isinstance(factor, Piecewise):
            return self._by_piece(factor, slopes)
        if isinstance(factor, Cyclic):
            return total([f"{slope} * {wave}" for slope, wave in zip(slopes, self._waves(factor), strict=True)])
        if isinstance(factor, Hashed):
            return self._by_bucket(factor, slopes)
        assert isinstance(factor, Category)
        return self._by_level(factor, slopes)

    def _by_piece(self, factor: Piecewise, slopes: Sequence[Sql]) -> Sql:
        value = self.syntax.column(factor.name)
        number = self.syntax.number(value)
        sums = [_piece_at(number, piece, slopes) for piece in factor.pieces]
        # The last piece is given an end too, since a constant would hide a NULL or a NaN.
        ends = [f"{number} < {constant(min(piece.below, LARGEST_VALUE))}" for piece in factor.pieces]
        chosen = case(zip(ends, sums, strict=True)) if len(sums) > 1 else sums[0]
        if factor.null_feature is None:
            return chosen
        return case([(self._is_gap(value), slopes[factor.null_feature])], chosen)

    def _is_gap(self, value: Sql) -> Sql:
        """A null, a NaN, or text that marks a gap."""
        text = f"LOWER(TRIM({self.syntax.follow(self.recipes.any_text, 'a gap', x=value)}))"
        return f"COALESCE(NULLIF({text}, ''), 'null') IN ({', '.join(map(self.syntax.string, _GAPS))})"

    def _waves(self, cyclic: Cyclic) -> list[Sql]:
        syntax, value = self.syntax, self.syntax.column(cyclic.name)
        if cyclic.reads == "time":
            ticks = constant(UNITS_PER_SECOND[self.schema.time_unit])
            value = syntax.follow(self.recipes.seconds, cyclic, x=value, ticks=ticks)
        else:
            value = syntax.number(value)
        if cyclic.time_zone is not None:
            value = syntax.follow(self.recipes.wall_clock, cyclic, x=value, zone=syntax.string(str(cyclic.time_zone)))
        turns = f"{value} / {constant(cyclic.length)}"
        return [
            f"{wave}({constant(harmonic * math.tau)} * ({turns} - FLOOR({turns})))"
            for harmonic in range(1, cyclic.harmonics + 1)
            for wave in ("SIN", "COS")
        ]

    def _by_bucket(self, factor: Hashed, slopes: Sequence[Sql]) -> Sql:
        text = f"COALESCE({self.syntax.text_among((), self.syntax.column(factor.name), factor)}, '')"
        return self.syntax.follow(self.recipes.hashed, factor, x=text, buckets=str(factor.n), slopes=", ".join(slopes))

    def _by_level(self, factor: Category, slopes: Sequence[Sql]) -> Sql:
        by_level: dict[Any, Sql] = dict(zip(self.schema.levels[factor.name], slopes, strict=True))
        for_null = by_level.pop(None, None)
        text = self.syntax.text_among(by_level, self.syntax.column(factor.name), factor)
        by_text = {self.syntax.string(level): slope for level, slope in by_level.items()}
        chosen = self._looked_up(text, by_text, self._by_value(factor, by_level))
        return chosen if for_null is None else case([(self._lacks_level(factor), for_null)], chosen)

    def _looked_up(self, subject: Sql, slopes: Mapping[Sql, Sql], other: Sql) -> Sql:
        if self.recipes.lookup is None or not slopes:
            return case(slopes.items(), other, subject)
        lists = {"levels": ", ".join(slopes), "slopes": ", ".join(slopes.values())}
        return self.syntax.follow(self.recipes.lookup, "a level", x=subject, other=other, **lists)

    def _by_value(self, factor: Category, by_level: Mapping[str, Sql]) -> Sql:
        """For times, which have many spellings; and floats and booleans, which each database spells in its own way."""
        syntax, recipes, value = self.syntax, self.recipes, self.syntax.column(factor.name)
        numbers, booleans, times = (_of_kind(kind, by_level) for kind in ("number", "boolean", "time"))
        chosen = ZERO
        if times:
            moment = partial(syntax.follow, recipes.moment, f"{factor!r}, whose levels are times,")
            by_moment = {moment(x=syntax.string(str(level_as_time(level)))): slope for level, slope in times.items()}
            chosen = self._looked_up(moment(x=value), by_moment, chosen)
        if recipes.spells_every_label:
            return chosen
        if booleans:
            branches = [(syntax.string(level.lower()), slope) for level, slope in booleans.items()]
            chosen = case(branches, chosen, syntax.follow(recipes.boolean_text, factor, x=value))
        if numbers:
            floats = {float(level): slope for level, slope in numbers.items()}
            branches = [(constant(level), slope) for level, slope in floats.items()]
            if recipes.misreads_decimals:  # a float that was bound is exact, and one read from text is like a constant
                exact = [(exact_quotient(level), slope) for level, slope in floats.items() if not level.is_integer()]
                branches = exact + branches
            subject = syntax.number_among(list(floats), syntax.follow(recipes.if_number, factor, x=value))
            chosen = case(branches, chosen, subject)
        return chosen

    def _lacks_level(self, factor: TermFactor) -> Sql:
        """A NaN is a null too. But some databases cannot tell it from its text, which may be a level."""
        has_level_nan = any(str(level).lower() == "nan" for level in self.schema.levels[factor.name])
        return self.syntax.is_null(self.syntax.column(factor.name), or_nan=not has_level_nan)


def _features_of(place: Place) -> NDArray[np.int64]:
    """Their numbers, with an axis for each factor."""
    return np.arange(place.start, place.start + place.width).reshape(place.shape)


def _of_kind(kind: Kind, by_level: Mapping[str, Sql]) -> dict[str, Sql]:
    return {level: slope for level, slope in by_level.items() if kind_of_level(level) == kind}


def _piece_at(number: Sql, piece: Piece, slopes: Sequence[Sql]) -> Sql:
    """The sum of the piece's features, each times its slope."""
    is_moved = (piece.origin, piece.length) != (0, 1)
    u = f"(({number} - {constant(piece.origin)}) / {constant(piece.length)})" if is_moved else number
    features = enumerate(piece.polynomials, piece.first)
    return total([f"{slopes[feature]} * {_polynomial_at(u, coefficients)}" for feature, coefficients in features])


def _polynomial_at(u: Sql, coefficients: Sequence[float]) -> Sql:
    """By Horner's rule, without the steps that would add 0 or multiply by 1."""
    lowest, *higher = coefficients
    if not any(higher):
        return constant(lowest)
    rest = _polynomial_at(u, higher)
    product = u if rest == constant(1) else f"{u} * {rest}"
    return f"({constant(lowest)} + {product})" if lowest else product
