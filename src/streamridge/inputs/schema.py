"""Which columns a model has: learned from the first batch, matched by name afterwards, widened by new levels."""

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from streamridge.errors import InputError, MergeError
from streamridge.inputs.converters import Converter, converter_for
from streamridge.inputs.declared import MOST_FEATURES, Declared, checked_terms, too_many_features
from streamridge.inputs.dicts import record_reader
from streamridge.inputs.fields import by_name
from streamridge.inputs.levels import LevelIndex
from streamridge.inputs.names import Names
from streamridge.inputs.paths import VectorColumn
from streamridge.inputs.penalties import factors_by_feature
from streamridge.inputs.tables import Key, Table
from streamridge.inputs.times import time_field
from streamridge.inputs.vectors import NUMBER, listed, shown
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.reading.arguments import Readers
from streamridge.kernels.reading.objects import Reader
from streamridge.terms.base import Level, Number, Term, TermFactor, as_term
from streamridge.terms.categories import Category
from streamridge.terms.costs import most_dense_rows
from streamridge.terms.expansion import Expansion
from streamridge.terms.filled import Filled
from streamridge.terms.layout import WAS_ZERO, Layout

MOST_TARGETS = 200_000
_SAMPLED_ROWS = 100


@dataclass(frozen=True)
class Schema:
    columns: Names
    levels: Mapping[str, tuple[Level, ...]]
    """The sorted levels of each categorical column. A level is known by its text, so 3 and "3" are one."""
    targets: Names
    flat: bool
    """Whether y is one-dimensional."""
    terms: tuple[Term, ...] = ()
    """Those of `terms=`. Without any, the features are the numeric columns and then the levels."""
    time_unit: str = "s"
    """Of the times that terms are given as numbers."""
    key_columns: tuple[str, ...] = ()
    """The columns of the first frame of keys, by which those of later ones are put in order."""
    partial: tuple[str, ...] = ()
    """The categories of which `features=` took only some levels. Any other label is one of the rest, not new."""

    def __post_init__(self) -> None:
        if self.p > MOST_FEATURES:
            raise too_many_features(self.layout)
        if not 1 <= self.k <= MOST_TARGETS:
            raise InputError(
                f"y has {self.k:,} targets; expected 1 to {MOST_TARGETS:,}. Split more among several models"
            )

    def __getstate__(self) -> dict[str, Any]:
        """Without what it has cached."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def of(cls, X: Table, y: Table, flat: bool, declared: Declared, tolerant: bool) -> "Schema":
        """The schema of a first batch, with no levels yet. A tolerant one ignores keys that few records have."""
        targets = (
            Names(("y",), False) if flat and not y.is_named else _with_parts(_names(y, "y", usual_only=False), y, ())
        )
        if declared.terms:
            factors = [factor for term in declared.terms for factor in term.factors]
            columns = Names(tuple(dict.fromkeys(factor.name for factor in factors)), True)
            levels = {factor.name: () for factor in factors if isinstance(factor, Category)}
            if X.is_named:
                _refuse_whole_vectors(X, [name for name in columns.names if name not in levels])
            return cls(columns, levels, targets, flat, declared.terms, declared.time_unit)

        if X.width > MOST_FEATURES and not X.is_named:
            raise InputError(f"X has {X.width:,} columns; the limit is {MOST_FEATURES:,}, so use fewer features")
        columns = _names(X, "x", usual_only=tolerant)
        if not columns.names:
            raise InputError("X has no columns; expected at least one")
        categorical = {_declared_name(key, columns) for key in declared.categorical}
        levels = {name: () for name in columns.names if name in categorical}
        schema = cls(_with_parts(columns, X, categorical), levels, targets, flat)
        keys = zip(columns.names, columns.match(X, "X")[1], strict=True)
        numeric = set(schema.numeric)
        if found := X.text_in([key for name, key in keys if name in numeric]):
            raise _no_numbers(*found)
        return schema

    @cached_property
    def numeric(self) -> tuple[str, ...]:
        """The columns that are features as they are."""
        if self.terms:
            return tuple(term.name for term in self.terms if isinstance(term, Number))
        return tuple(name for name in self.columns.names if name not in self.levels)

    @cached_property
    def is_plain(self) -> bool:
        """Whether the features are exactly the columns, each a number."""
        return not self.levels and not self.terms

    @cached_property
    def all_terms(self) -> tuple[Term, ...]:
        """The terms, whether they were declared or follow from the columns."""
        return self.terms or (*map(Number, self.numeric), *(Category(name, nulls=False) for name in self.levels))

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.all_terms, self.levels)

    @cached_property
    def p(self) -> int:
        return self.layout.width if self.terms else len(self.numeric) + sum(map(len, self.levels.values()))

    @cached_property
    def k(self) -> int:
        return len(self.targets.names)

    @cached_property
    def _indexes(self) -> dict[str, LevelIndex]:
        return {name: LevelIndex(levels) for name, levels in self.levels.items()}

    @cached_property
    def features(self) -> tuple[str, ...]:
        return self.numeric if self.is_plain else tuple(self.layout.names())

    @cached_property
    def expansion(self) -> Expansion:
        return Expansion(self.layout)

    @cached_property
    def converters(self) -> dict[TermFactor, Converter]:
        factors = (factor for term in self.all_terms for factor in term.factors)
        return {factor: converter_for(factor, self._indexes, self.time_unit) for factor in factors}

    @cached_property
    def term_reader(self) -> Reader:
        """From records to the inputs of `expansion.whole`."""
        inputs = (self.converters[factor].field._replace(name=factor.name) for factor in self.expansion.whole.inputs)
        return record_reader(inputs, self.columns.vectors(bool(self.terms)))

    @cached_property
    def feature_reader(self) -> Reader:
        """For the rows of a plain schema."""
        return self.columns.number_reader()

    @cached_property
    def readers(self) -> Readers:
        """Of the arguments of an update."""
        features = self.feature_reader if self.is_plain else None
        return Readers(features, self.targets.number_reader(), Reader((NUMBER,)), Reader((time_field(self.time_unit),)))

    @cached_property
    def most_dense_rows(self) -> int:
        """Of a batch whose features are worth writing out in full."""
        return sys.maxsize if self.is_plain else most_dense_rows(self.layout, self.k)

    def with_levels(self, seen: Mapping[str, Iterable[Level]]) -> "Schema":
        indexes = self._indexes
        fresh = {name: new for name, levels in seen.items() if (new := indexes[name].new_among(levels))}
        return self._with_new_levels(fresh)

    def _with_new_levels(self, fresh: Mapping[str, set[Level]]) -> "Schema":
        widened = {name: self._indexes[name].widened(new) for name, new in fresh.items() if new}
        return replace(self, levels={**self.levels, **widened}) if widened else self

    def with_columns(self, given: Iterable[object]) -> "Schema":
        """With these numeric columns and `Filled` terms, after the others. Those that it has are passed over."""
        if not self.columns.given:
            raise InputError("columns can only be added to a model that has learned rows with named columns")
        wanted = [as_term(item if isinstance(item, Term) else str(item)) for item in given]
        new = [term for term in wanted if isinstance(term, Number | Filled)]
        if unknowable := [term for term in wanted if not isinstance(term, Number | Filled)]:
            raise InputError(
                f"{unknowable[0]!r} cannot be added, as its features are not known for the rows so far; expected a "
                "name, for a column that was zero, or Filled(name), for one that was missing"
            )
        known = set(self.columns.names)
        for term in new:
            if term.name in known and term not in self.all_terms and (self.terms or isinstance(term, Filled)):
                raise InputError(f"{term!r} cannot be added: the rows so far had values in the column {term.name!r}")
        new = list(dict.fromkeys(term for term in new if term.name not in known))
        columns = Names((*self.columns.names, *(term.name for term in new)), True)
        if not self.terms and all(isinstance(term, Number) for term in new):
            return replace(self, columns=columns)
        return replace(self, columns=columns, terms=checked_terms([*self.all_terms, *new], ()))

    def with_targets(self, names: Iterable[str]) -> "Schema":
        """With these targets after the others. Names that it has are passed over."""
        widened = tuple(dict.fromkeys([*self.targets.names, *names]))
        return self if len(widened) == self.k else replace(self, targets=Names(widened, True), flat=False)

    def adopting(self, columns: Sequence[str] | None, targets: Sequence[str] | None) -> "Schema":
        named, named_targets = self.columns.adopting(columns), self.targets.adopting(targets)
        if named is self.columns and named_targets is self.targets:
            return self
        renamed = dict(zip(self.columns.names, named.names, strict=True))
        levels = {renamed[name]: levels for name, levels in self.levels.items()}
        return replace(self, columns=named, levels=levels, targets=named_targets)

    def keyed_by(self, columns: tuple[str, ...]) -> "Schema":
        return self if self.key_columns or not columns else replace(self, key_columns=columns)

    def named_like(self, other: "Schema") -> "Schema":
        """This schema under names that match the other's, for a merge."""
        mine = self.adopting(*(names.names if names.given else None for names in (other.columns, other.targets)))
        return replace(mine, targets=other.targets) if mine.k == other.k == 1 and not mine.targets.given else mine

    def union(self, other: "Schema") -> "Schema":
        for what, ours, theirs in (
            ("columns", self.columns.names, other.columns.names),
            ("targets", self.targets.names, other.targets.names),
            ("categorical columns", self.levels, other.levels),
        ):
            if set(ours) != set(theirs):
                raise MergeError(
                    f"the models have different {what}: this one has {len(ours)} and the other {len(theirs)}, "
                    f"and only one has {listed(sorted(set(ours) ^ set(theirs)))}; expected the same in both"
                )
        if self.key_columns and other.key_columns and self.key_columns != other.key_columns:
            raise MergeError(
                f"this model's keys are made of {listed(self.key_columns)} and the other's of "
                f"{listed(other.key_columns)}; expected the same columns in the same order"
            )
        for name, levels in other.levels.items():
            if respelled := self._indexes[name].respelled(levels):
                raise MergeError(
                    f"the other model has the level {respelled[0]!r} in {name!r}, and this one has the same time "
                    "written another way; expected one spelling, so give both models datetimes"
                )
        fresh = {name: set(levels).difference(self.levels[name]) for name, levels in other.levels.items()}
        return self._with_new_levels(fresh).keyed_by(other.key_columns)

    def origins_in(self, old: "Schema") -> Integers:
        """Where each feature and target stands in the old schema. If new, it is `WAS_ZERO` (-1) or `WAS_ONE` (-2)."""
        if self.is_plain and old.is_plain:
            features = _positions_in(old.numeric, self.numeric, 0)
        else:
            features = self.layout.origins_in(old.layout)
        return np.array([*features, *_positions_in(old.targets.names, self.targets.names, old.p)], np.int64)

    def penalty_factors(self, given: Sequence[float] | Mapping[str, float] | None) -> Floats:
        """One factor per feature, from a dict or from one for each term or column."""
        if given is None:
            return np.ones(self.p)
        return factors_by_feature(self.named_factors(given), self.layout, self.columns.names)

    def named_factors(self, given: Sequence[float] | Mapping[str, float] | None) -> Mapping[str, float]:
        """`penalty_factor` as a dict."""
        if given is None or isinstance(given, Mapping):
            return given or {}
        names, unit = (list(map(str, self.terms)), "term") if self.terms else (self.columns.names, "column of X")
        if len(given) != len(names):
            raise InputError(f"penalty_factor has {len(given)} values; expected {len(names)}, one per {unit}")
        return dict(zip(names, given, strict=True))

    def alphas(self, alpha: float | Sequence[float]) -> Sequence[float]:
        """One alpha per target."""
        if isinstance(alpha, float | int):
            return [alpha] * self.k
        if len(alpha) not in (1, self.k):
            raise InputError(f"alpha has {len(alpha)} values; expected one, or one for each of the {self.k} targets")
        return list(alpha) * (self.k // len(alpha))


def _positions_in(old: Sequence[str], new: Sequence[str], start: int) -> list[int]:
    positions = {name: start + i for i, name in enumerate(old)}
    return list(map(positions.get, new, repeat(WAS_ZERO)))


def _no_numbers(key: Key, example: object) -> InputError:
    if isinstance(example, Mapping):
        path = f"{key}.{next(iter(example), 'field')}"
        return InputError(
            f"column {key!r} holds nested records such as {shown(example)}; expected numbers. "
            f"List the features, nested fields among them, as in terms=[{path!r}], or leave it out"
        )
    return InputError(
        f"column {key!r} holds text such as {shown(example)}; expected numbers. "
        f"Declare it with categorical=[{key!r}], convert it or leave it out"
    )


def _refuse_whole_vectors(X: Table, names: Iterable[str]) -> None:
    for name in names:
        table = by_name(X, [name], ())
        if not table.lacks([name]) and (vector := VectorColumn.found_in(name, table.head(name, _SAMPLED_ROWS))):
            parts = list(vector.positions)
            raise InputError(
                f"terms names {name!r}, a column of vectors; expected its parts, {parts[0]!r} to {parts[-1]!r}. "
                "List those, or leave terms= out"
            )


def _names(table: Table, letter: str, usual_only: bool) -> Names:
    if table.is_named:
        return Names(tuple((table.usual_names() if usual_only else None) or table.names or ()), True)
    return Names(tuple(f"{letter}{j}" for j in range(table.width)), False)


def _with_parts(columns: Names, table: Table, labels: Collection[str]) -> Names:
    """With each column of vectors as its parts."""
    if not columns.given:
        return columns
    names: list[str] = []
    for name in columns.names:
        vector = None if name in labels else VectorColumn.found_in(name, table.head(name, _SAMPLED_ROWS))
        names += [name] if vector is None else vector.positions
    if len(set(names)) < len(names):
        raise InputError(f"a column has the name of a part of another, among {listed(names)}; rename one")
    return Names(tuple(names), True)


def _declared_name(key: Key, columns: Names) -> str:
    if columns.given and str(key) in columns.names:
        return str(key)
    if isinstance(key, int) and 0 <= key < len(columns.names):
        return columns.names[key]
    expected = listed(columns.names) if columns.given else f"the positions 0 to {len(columns.names) - 1}"
    raise InputError(f"categorical names {key!r}, which X lacks; expected one of {expected}")
