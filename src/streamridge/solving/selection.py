"""`features=`: the schema, options and moments of a model of only some of the features."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from typing import NamedTuple

import numpy as np

from streamridge.errors import InputError
from streamridge.inputs.names import Names
from streamridge.inputs.paths import vectors_by_part
from streamridge.inputs.penalties import names_a_level
from streamridge.inputs.schema import Schema
from streamridge.inputs.vectors import listed, shown
from streamridge.kernels.columns import Integers
from streamridge.options import Options
from streamridge.store.records import Cohort, Records
from streamridge.terms.base import Level, Term, TermFactor
from streamridge.terms.categories import Category

Wanted = Iterable[str | int | Term]


def _terms_by_name(schema: Schema) -> dict[object, list[Term]]:
    """A column's name means each term of that column alone, and a vector's each term of one of its parts."""
    named: dict[object, list[Term]] = {}
    vectors = vectors_by_part(schema.columns.names)
    for term in schema.all_terms:
        columns = {term.name, vectors.get(term.name, term.name)} if isinstance(term, TermFactor) else ()
        for name in (term, str(term), *columns):
            named.setdefault(name, []).append(term)
    return named


def _chosen_features(schema: Schema, wanted: Wanted) -> dict[Term, set[str]]:
    """The names of the chosen features of each term, with the terms in the order asked for."""
    is_list = isinstance(wanted, Iterable) and not isinstance(wanted, str)
    layout, named = schema.layout, _terms_by_name(schema)
    owners = {feature: term for term in schema.all_terms for feature in layout.names_of(term)}
    chosen: dict[Term, set[str]] = {}
    for given in wanted if is_list else [wanted]:
        name: object = given if isinstance(given, str | Term) else None
        if isinstance(given, Integral) and not isinstance(given, bool):
            columns, position = schema.columns.names, int(given)
            name = str(given) if str(given) in named else columns[position] if 0 <= position < len(columns) else None
        if name in named:
            for term in named[name]:
                chosen.setdefault(term, set()).update(layout.names_of(term))
        elif isinstance(name, str) and name in owners:
            chosen.setdefault(owners[name], set()).add(name)
        else:
            raise InputError(
                f"features names {shown(given)}; expected columns by name or position, terms or features, such as "
                f"{listed(schema.features)}"
            )
    if not chosen:
        raise InputError(f"features is empty; expected at least one, such as {listed(schema.features)}")
    return chosen


def _narrowed(schema: Schema, chosen: dict[Term, set[str]]) -> Schema:
    factors = [factor for term in chosen for factor in term.factors]
    uses = Counter(factor.name for factor in factors if isinstance(factor, Category))
    levels: dict[str, tuple[Level, ...]] = {name: schema.levels[name] for name in uses}
    for term, features in chosen.items():
        names = list(schema.layout.names_of(term))
        if not features.issuperset(names):
            if not isinstance(term, Category) or uses[term.name] > 1:
                raise InputError(
                    f"features names only some of those of {term!r}, such as {listed(sorted(features))}; name the "
                    "whole term. Only a category that is not also crossed can be taken in part"
                )
            pairs = zip(levels[term.name], names, strict=True)
            levels[term.name] = tuple(level for level, name in pairs if name in features)
    columns = Names(tuple(dict.fromkeys(factor.name for factor in factors)), schema.columns.given)
    partial = tuple(name for name in levels if levels[name] != schema.levels[name])
    return replace(schema, columns=columns, levels=levels, terms=tuple(chosen) if schema.terms else (), partial=partial)


class Selection(NamedTuple):
    """What there would be had only some features been learned, from the same rows."""

    schema: Schema
    options: Options
    origins: Integers
    """Where each of them stands among all the features."""

    def of_records(self, records: Records) -> Records:
        return records.rearranged(self.origins, np.arange(records.shape.k))

    def of_cohort(self, cohort: Cohort) -> Cohort:
        stacks = (Records(shape, values[None]) for shape, values in cohort.folds)
        return cohort._replace(folds=[self.of_records(stack).moments(0) for stack in stacks])


def select(wanted: Wanted, schema: Schema, options: Options) -> Selection:
    narrow = _narrowed(schema, _chosen_features(schema, wanted))
    origins = narrow.origins_in(schema)[: narrow.p]
    if options.penalty_factor is not None:
        factors = schema.penalty_factors(options.penalty_factor)[origins]
        given, kept = schema.named_factors(options.penalty_factor), {*map(str, narrow.all_terms), *narrow.levels}
        for_new_levels = {name: given[name] for name in given if name in kept or names_a_level(name, narrow.layout)}
        by_feature = dict(zip(narrow.features, factors.tolist(), strict=True))
        options = replace(options, penalty_factor=for_new_levels | by_feature)
    return Selection(narrow, options, origins)
