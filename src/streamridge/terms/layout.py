"""Where each term's features stand among all of them, and what they are called."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

from streamridge.terms.base import Levels, Number, Term, TermFactor
from streamridge.terms.filled import MISSING, Filled

WAS_ZERO, WAS_ONE = -1, -2
"""In place of the old position of a new feature: its value in all the rows so far."""


class Place(NamedTuple):
    """A term's features. Like an array with an axis for each factor, they lie in row-major order from `start`."""

    term: Term
    start: int
    shape: tuple[int, ...]
    width: int

    @property
    def nonzeros(self) -> int:
        return math.prod(factor.nonzeros for factor in self.term.factors)

    @property
    def unbounded(self) -> list[TermFactor]:
        """The factors whose features can be larger than 1."""
        return [factor for factor in self.term.factors if isinstance(factor, Number | Filled)]

    def offsets(self) -> list[int]:
        """How far each of a row's nonzeros lies from its first."""
        offsets = [0]
        for factor, width in zip(self.term.factors, self.shape, strict=True):
            offsets = [offset * width + step for offset in offsets for step in range(factor.nonzeros)]
        return offsets


class Layout:
    """The features of some terms, with the levels seen so far."""

    def __init__(self, terms: Sequence[Term], levels: Levels) -> None:
        self.levels = levels
        self.places: list[Place] = []
        self.width = 0
        for term in terms:
            shape = tuple(factor.width(levels) for factor in term.factors)
            self.places.append(Place(term, self.width, shape, math.prod(shape)))
            self.width += self.places[-1].width

    @cached_property
    def numbers(self) -> list[TermFactor]:
        """The terms that are columns as they are."""
        return [place.term for place in self.places if isinstance(place.term, Number)]

    @cached_property
    def numbers_lead(self) -> bool:
        """Whether those terms come before all the others."""
        return all(isinstance(place.term, Number) for place in self.places[: len(self.numbers)])

    @cached_property
    def derived(self) -> list[TermFactor]:
        """The factors of all the other terms, each once."""
        terms = (place.term for place in self.places if not isinstance(place.term, Number))
        return list(dict.fromkeys(factor for term in terms for factor in term.factors))

    @cached_property
    def nonzeros(self) -> int:
        return sum(place.nonzeros for place in self.places)

    def names_of(self, term: Term) -> Iterator[str]:
        return map(":".join, product(*(factor.feature_names(self.levels) for factor in term.factors)))

    def names(self) -> Iterator[str]:
        for place in self.places:
            yield from self.names_of(place.term)

    def origins_in(self, old: "Layout") -> list[int]:
        """Where each feature stands in an older layout."""
        old_starts = {place.term: place.start for place in old.places}
        origins: list[int] = []
        for place in self.places:
            positions, start = {}, old_starts.get(place.term)
            if start is not None and all(self.levels.get(f.name) == old.levels.get(f.name) for f in place.term.factors):
                origins += range(start, start + place.width)
                continue
            if start is not None:
                positions = {identity: start + i for i, identity in enumerate(old._identities(place.term))}
            origins += [positions.get(identity, WAS_ZERO) for identity in self._identities(place.term)]
            if start is None and isinstance(place.term, Filled):
                origins[place.start + MISSING] = WAS_ONE
        return origins

    def _identities(self, term: Term) -> Iterator[tuple[object, ...]]:
        return product(*(factor.identities(self.levels) for factor in term.factors))
