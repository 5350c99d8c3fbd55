"""`penalty_factor`, as one factor for each feature."""

from collections.abc import Mapping

import numpy as np

from streamridge.errors import InputError
from streamridge.inputs.paths import vectors_by_part
from streamridge.inputs.vectors import listed
from streamridge.kernels.columns import Floats
from streamridge.terms.base import TermFactor
from streamridge.terms.layout import Layout


def names_a_level(name: str, layout: Layout) -> bool:
    """Whether it is that of a feature with some level, which may come later."""
    return any(name.startswith(f"{column}=") or f":{column}=" in name for column in layout.levels)


def factors_by_feature(given: Mapping[str, float], layout: Layout, columns: tuple[str, ...]) -> Floats:
    """A feature takes its own factor, or else its term's; or, unless crossed, its column's or vector's."""
    factors: list[float] = []
    vectors = vectors_by_part(columns)
    known = set(vectors.values())
    for place in layout.places:
        term, features = place.term, list(layout.names_of(place.term))
        column = term.name if isinstance(term, TermFactor) else str(term)
        of_vector = given.get(vectors.get(column, column), 1.0)
        usual = given.get(str(term), given.get(column, of_vector))
        factors += [given.get(feature, usual) for feature in features]
        known.update(features, [column, str(term)])
    for name in given:
        if name not in known and not names_a_level(name, layout):
            raise InputError(
                f"penalty_factor names {name!r}; expected some of the columns, terms or features, such as "
                f"{listed(layout.names())}"
            )
    return np.array(factors, np.float64)
