"""Which columns a model has: learned from the first batch, matched by name afterwards, widened by new levels."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat

import numpy as np

from streamridge.errors import InputError, MergeError
from streamridge.inputs.tables import Key, Table
from streamridge.inputs.vectors import shown
from streamridge.kernels.columns import Floats, Integers

MOST_FEATURES = 10_000
MOST_TARGETS = 200_000
_BIN = re.compile(r"[(\[](?P<lower>-?(\d+(\.\d+)?(e[-+]?\d+)?|inf)), \S+[)\]]")

Feature = tuple[str, str | None]
"""A column, and the level if it is categorical."""


def listed(names: Iterable[object]) -> str:
    names = list(names)
    return ", ".join(map(shown, names[:8])) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def _level_order(level: str) -> tuple[int, float, str]:
    """Integers by value, then bins by their lower edge, then all other text."""
    if level.removeprefix("-").isdecimal() and len(level) < 100:
        return 0, int(level), level
    if found := _BIN.fullmatch(level):
        return 1, float(found["lower"]), level
    return 2, 0, level


@dataclass(frozen=True)
class Names:
    """The columns of X or of y. Where they came without names, they have made-up ones and match by position."""

    names: tuple[str, ...]
    given: bool

    def keys_in(self, table: Table, what: str) -> Sequence[Key]:
        """How to ask the table for each of these columns."""
        if table.is_named and self.given:
            missing = table.lacks(self.names)
            if not missing:
                return self.names
            if what == "X" or len(self.names) > 1 or table.width > 1:
                raise InputError(
                    f"{what} lacks {listed(missing)}; it has {listed(table.names or ())}, so add or rename"
                )
        elif table.is_named and set(table.names or ()).issuperset(self.names):
            return self.names
        elif not table.is_ordered and len(self.names) > 1:
            raise InputError(
                f"{what} holds records, but this model learned columns without names, and the order of keys means "
                f"nothing; pass an array or a frame, or use the keys {listed(self.names)}"
            )
        if table.width != len(self.names):
            raise InputError(f"{what} has {table.width} columns; expected {len(self.names)}, as in the first batch")
        return table.names or range(table.width)

    def adopting(self, names: Sequence[str] | None) -> "Names":
        """Take the first names offered, so that later batches are matched by name."""
        if self.given or not names or len(names) != len(self.names):
            return self
        return Names(self.names if set(names) == set(self.names) else tuple(names), True)


@dataclass(frozen=True)
class Schema:
    columns: Names
    levels: Mapping[str, tuple[str, ...]]
    """The sorted levels of each categorical column. A level is known by its text, so 3 and "3" are one."""
    targets: Names
    flat: bool
    """Whether y is one-dimensional."""

    def __post_init__(self) -> None:
        if self.p > MOST_FEATURES:
            widest = max(self.levels, key=lambda name: len(self.levels[name]), default=None)
            cause = ""
            if widest is not None:
                cause = (
                    f" Column {widest!r} has {len(self.levels[widest]):,} levels: if it is an ID, "
                    "drop it from X and from categorical=, or use it as the key of a KeyedRidge."
                )
            raise InputError(
                f"there would be {self.p:,} features; the limit is {MOST_FEATURES:,}, as memory grows with their "
                f"square. Use fewer.{cause}"
            )
        if not 1 <= self.k <= MOST_TARGETS:
            raise InputError(
                f"y has {self.k:,} targets; expected 1 to {MOST_TARGETS:,}. Split more among several models"
            )

    @classmethod
    def of(cls, X: Table, y: Table, flat: bool, categorical: Sequence[Key], tolerant: bool) -> "Schema":
        """The schema of a first batch, with no levels yet. A tolerant one ignores keys that few records have."""
        if X.width > MOST_FEATURES and not X.is_named:
            raise InputError(f"X has {X.width:,} columns; the limit is {MOST_FEATURES:,}, so use fewer features")
        columns, targets = _names(X, "x", usual_only=tolerant), _names(y, "y", usual_only=False)
        if not columns.names:
            raise InputError("X has no columns; expected at least one")
        if flat and not targets.given:
            targets = Names(("y",), False)
        declared = {_declared_name(key, columns) for key in categorical}
        schema = cls(columns, {name: () for name in columns.names if name in declared}, targets, flat)
        keys = zip(columns.names, columns.keys_in(X, "X"), strict=True)
        if found := X.text_in([key for name, key in keys if name not in declared]):
            if isinstance(found[1], Mapping):
                raise InputError(
                    f"column {found[0]!r} holds nested records such as {shown(found[1])}; expected numbers. "
                    "Give its fields as columns of their own, or leave it out"
                )
            raise InputError(
                f"column {found[0]!r} holds text such as {shown(found[1])}; expected numbers. "
                f"Declare it with categorical=[{found[0]!r}], convert it or leave it out"
            )
        return schema

    @cached_property
    def numeric(self) -> tuple[str, ...]:
        return tuple(name for name in self.columns.names if name not in self.levels)

    @cached_property
    def is_plain(self) -> bool:
        """Whether the features are exactly the columns, each a number."""
        return not self.levels

    @cached_property
    def p(self) -> int:
        return len(self.numeric) + sum(map(len, self.levels.values()))

    @cached_property
    def k(self) -> int:
        return len(self.targets.names)

    @cached_property
    def level_numbers(self) -> dict[str, dict[str, int]]:
        return {name: {level: i for i, level in enumerate(levels)} for name, levels in self.levels.items()}

    @cached_property
    def _features(self) -> list[Feature]:
        one_hot = [(name, level) for name, levels in self.levels.items() for level in levels]
        return [*((name, None) for name in self.numeric), *one_hot]

    @cached_property
    def features(self) -> tuple[str, ...]:
        """The numeric columns, then every level."""
        return tuple(name if level is None else f"{name}={level}" for name, level in self._features)

    def with_levels(self, seen: Mapping[str, Iterable[str]]) -> "Schema":
        fresh = {
            name: new for name, levels in seen.items() if (new := set(levels).difference(self.level_numbers[name]))
        }
        if not fresh:
            return self
        widened = {name: tuple(sorted([*self.levels[name], *new], key=_level_order)) for name, new in fresh.items()}
        return replace(self, levels={**self.levels, **widened})

    def with_columns(self, names: Iterable[str]) -> "Schema":
        if not self.columns.given:
            raise InputError("columns can only be added to a model that has learned rows with named columns")
        return replace(self, columns=Names(tuple(dict.fromkeys([*self.columns.names, *names])), True))

    def with_targets(self, names: Iterable[str]) -> "Schema":
        """With these targets after the others. Names that it has are passed over."""
        widened = tuple(dict.fromkeys([*self.targets.names, *names]))
        return self if len(widened) == self.k else replace(self, targets=Names(widened, True), flat=False)

    def adopting(self, columns: Sequence[str] | None, targets: Sequence[str] | None) -> "Schema":
        named, named_targets = self.columns.adopting(columns), self.targets.adopting(targets)
        if named is self.columns and named_targets is self.targets:
            return self
        renamed = dict(zip(self.columns.names, named.names, strict=True))
        return Schema(named, {renamed[name]: levels for name, levels in self.levels.items()}, named_targets, self.flat)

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
        return self.with_levels(other.levels)

    def origins_in(self, old: "Schema") -> Integers:
        """Where each feature and target stands in the old schema, or -1."""
        features = {feature: i for i, feature in enumerate(old._features)}
        targets = {name: old.p + i for i, name in enumerate(old.targets.names)}
        origins = [*map(features.get, self._features, repeat(-1)), *map(targets.get, self.targets.names, repeat(-1))]
        return np.array(origins, np.int64)

    def penalty_factors(self, given: Sequence[float] | Mapping[str, float] | None) -> Floats:
        """One factor per feature. A column's factor covers its levels, unless they have their own."""
        if given is None:
            return np.ones(self.p)
        if not isinstance(given, Mapping):
            if len(given) != len(self.columns.names):
                raise InputError(
                    f"penalty_factor has {len(given)} values; expected {len(self.columns.names)}, one per column of X"
                )
            given = dict(zip(self.columns.names, given, strict=True))
        known, prefixes = set(self.columns.names), tuple(f"{name}=" for name in self.levels)
        if unknown := [name for name in given if name not in known and not name.startswith(prefixes)]:
            raise InputError(f"penalty_factor names {listed(unknown)}; expected some of {listed(self.columns.names)}")
        pairs = zip(self.features, self._features, strict=True)
        return np.array([given.get(feature, given.get(column, 1.0)) for feature, (column, _) in pairs], np.float64)

    def alphas(self, alpha: float | Sequence[float]) -> Sequence[float]:
        """One alpha per target."""
        if isinstance(alpha, float | int):
            return [alpha] * self.k
        if len(alpha) not in (1, self.k):
            raise InputError(f"alpha has {len(alpha)} values; expected one, or one for each of the {self.k} targets")
        return list(alpha) * (self.k // len(alpha))


def _names(table: Table, letter: str, usual_only: bool) -> Names:
    if table.is_named:
        return Names(tuple((table.usual_names() if usual_only else None) or table.names or ()), True)
    return Names(tuple(f"{letter}{j}" for j in range(table.width)), False)


def _declared_name(key: Key, columns: Names) -> str:
    if columns.given and str(key) in columns.names:
        return str(key)
    if isinstance(key, int) and 0 <= key < len(columns.names):
        return columns.names[key]
    expected = listed(columns.names) if columns.given else f"the positions 0 to {len(columns.names) - 1}"
    raise InputError(f"categorical names {key!r}, which X lacks; expected one of {expected}")
