"""What all terms share. Each is a product of factors, and a factor turns one column into features.

In any one row, a factor's nonzero features are adjacent, and their number is fixed. That is what lets a row cost its
nonzeros:

    Category, 5 levels    . . 1 . .        first = 2, values = [1]
    Spline, 4 knots       . a b c d .      first = 1, values = [a, b, c, d]

A factor holds no arithmetic. It describes its features as `Piecewise` polynomials, as `Indicators` or as the waves of a
`Cyclic`, and `program` and the SQL export each evaluate those three kinds.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import ClassVar, Literal, NamedTuple

from streamridge.errors import InputError

Level = str | None
"""A level's text, or None for the level of nulls."""
Levels = Mapping[str, Sequence[Level]]
"""The sorted levels of each column that has any."""

ValueKind = Literal["number", "number or null", "label", "label or null", "time"]
"""What a column must hold."""


class Term(ABC):
    """The base of all terms. They are frozen, and equal if their arguments are."""

    @property
    @abstractmethod
    def factors(self) -> tuple["TermFactor", ...]: ...


@dataclass(frozen=True)
class TermFactor(Term):
    """A term of one column."""

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise InputError(f"{type(self).__name__} got {self.name!r:.100}; expected the name of a column")

    @property
    def factors(self) -> tuple["TermFactor", ...]:
        return (self,)

    @property
    def reads(self) -> ValueKind:
        return "number"

    @property
    def nonzeros(self) -> int:
        """The values that each row has."""
        return 1

    @abstractmethod
    def width(self, levels: Levels) -> int:
        """The number of features."""

    @abstractmethod
    def feature_names(self, levels: Levels) -> list[str]: ...

    def identities(self, levels: Levels) -> Sequence[object]:
        """What each feature is known by, while new levels move it along."""
        return range(self.width(levels))


class Piece(NamedTuple):
    """Feature `first + j` is `polynomials[j]` at u = (x - origin) / length, from the last piece's end to `below`."""

    below: float
    first: int
    origin: float
    length: float
    polynomials: Sequence[Sequence[float]]
    """Each one's coefficients, of u**0 to u**DEGREE."""


DEGREE = 3
AS_IT_IS = Piece(math.inf, 0, 0.0, 1.0, [(0.0, 1.0, 0.0, 0.0)])


class Piecewise(TermFactor):
    """A factor whose features are piecewise polynomials in a number."""

    null_feature: ClassVar[int | None] = None
    """The one that is 1 for a null, if a null is valid."""

    @property
    @abstractmethod
    def pieces(self) -> list[Piece]:
        """In rising order. The last has no end."""


@dataclass(frozen=True)
class Number(Piecewise):
    """A column as it is. Wherever a term is expected, its bare name means this."""

    def width(self, levels: Levels) -> int:
        return 1

    def feature_names(self, levels: Levels) -> list[str]:
        return [self.name]

    @property
    def pieces(self) -> list[Piece]:
        return [AS_IT_IS]

    def __repr__(self) -> str:
        return repr(self.name)


@dataclass(frozen=True, init=False)
class Cross(Term):
    """All products of its terms' features. The last term's features vary fastest.

    >>> Cross("temp", Cross("wind", "rain"))
    Cross('temp', 'wind', 'rain')
    """

    terms: tuple[TermFactor, ...]

    def __init__(self, *terms: Term | str) -> None:
        factors = tuple(factor for term in terms for factor in as_term(term).factors)
        if len(terms) < 2:
            raise InputError(f"Cross got {len(terms)} terms; expected two or more, as in Cross('temp', 'wind')")
        object.__setattr__(self, "terms", factors)

    @property
    def factors(self) -> tuple[TermFactor, ...]:
        return self.terms

    def __repr__(self) -> str:
        return f"Cross{self.terms!r}"


def as_term(given: object) -> Term:
    if isinstance(given, str):
        return Number(str(given))
    if isinstance(given, Term):
        return given
    raise InputError(f"{given!r:.100} is not a term; expected a column's name, or a term such as Category('region')")


def checked_count(factor: TermFactor, what: str, given: object) -> int:
    if isinstance(given, bool) or not isinstance(given, Integral) or given < 1:
        kind = type(factor).__name__
        raise InputError(f"{kind}({factor.name!r}) has {what}={given!r:.100}; expected an integer of at least 1")
    return int(given)
