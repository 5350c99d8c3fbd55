"""What a model's options say about its features, before any row has come."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from streamridge.errors import InputError, Remedy
from streamridge.inputs.tables import Key
from streamridge.terms.base import Term, TermFactor, as_term
from streamridge.terms.layout import Layout
from streamridge.terms.stored import KINDS

MOST_FEATURES = 10_000


class Declared(NamedTuple):
    terms: tuple[Term, ...] = ()
    categorical: tuple[Key, ...] = ()
    time_unit: str = "s"


def checked_terms(given: Any, categorical: tuple[Key, ...]) -> tuple[Term, ...]:
    if isinstance(given, str | Term):
        given = [given]
    if isinstance(given, Mapping | set | frozenset) or not isinstance(given, Iterable | None):
        raise InputError(f"terms is {given!r:.100}; expected a list of column names and terms")
    terms = tuple(map(as_term, () if given is None else given))
    if not terms:
        return terms
    if categorical:
        raise InputError(
            f"terms= lists every feature, so categorical= cannot add any; put Category({categorical[0]!r}) in terms"
        )
    for term in terms:
        if strangers := [factor for factor in term.factors if type(factor) not in KINDS.values()]:
            raise InputError(f"{strangers[0]!r} could not be saved; expected the terms of streamridge.terms")

    layout = Layout(terms, defaultdict(lambda: ("<level>",)))
    if layout.width > MOST_FEATURES:
        raise too_many_features(layout)
    name, count = Counter(layout.names()).most_common(1)[0]
    if count > 1:
        first, second, *_ = [term for term in terms for feature in layout.names_of(term) if feature == name]
        raise InputError(f"the terms {first!r} and {second!r} both give the feature {name!r}; leave one out")
    return terms


def too_many_features(layout: Layout) -> InputError:
    widest = max(layout.places, key=lambda place: place.width)
    fault = (
        f"there would be {layout.width:,} features; the limit is {MOST_FEATURES:,}, as memory grows with their square"
    )
    if isinstance(widest.term, TermFactor) and widest.width == len(layout.levels.get(widest.term.name, ())) > 1:
        return InputError(f"{fault}. Column {widest.term.name!r} has {widest.width:,} levels", remedy=Remedy.NO_IDS)
    cause = f" {widest.term!r:.200} alone gives {widest.width:,}." if widest.width > 1 else ""
    return InputError(f"{fault}. Use fewer.{cause}")
