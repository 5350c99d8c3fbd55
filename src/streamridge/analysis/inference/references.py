"""Stating each level against its category's first.

A whole set of levels is collinear with the intercept, so without a penalty only their differences are determined. Of
all the coefficients that predict alike, the table shows those in which the first levels' are zero.
"""

import numpy as np

from streamridge.analysis.inference.influence import OPEN_COMPONENT, Influence
from streamridge.kernels.columns import Floats
from streamridge.terms.categories import Category
from streamridge.terms.layout import Layout


def _first_levels(layout: Layout, varies: np.ndarray) -> list[int]:
    """The features that involve a category's first level, of those that have rows. Crosses come last."""
    features: list[int] = []
    for place in sorted(layout.places, key=lambda place: len(place.shape)):
        block = varies[place.start : place.start + place.width].reshape(place.shape)
        is_first = np.zeros(place.shape, bool)
        for axis, factor in enumerate(place.term.factors):
            if isinstance(factor, Category) and block.any():
                np.moveaxis(is_first, axis, 0)[np.nonzero(block)[axis].min()] = True
        features += (place.start + np.flatnonzero(is_first & block)).tolist()
    return features


def _movable(features: list[int], null_space: Floats) -> list[int]:
    """As many of the features, in order, as can be brought to zero together without a change to the fit."""
    chosen, rest = [], null_space[:, features]
    for place, feature in enumerate(features):
        if (size := np.linalg.norm(rest[:, place])) > OPEN_COMPONENT:
            chosen.append(feature)
            direction = rest[:, place] / size
            rest = rest - np.outer(direction, direction @ rest)
    return chosen


def against_references(layout: Layout, influence: Influence) -> tuple[Floats, list[int]]:
    """A form for the intercept and for each coefficient, and the features that serve as references."""
    system, null_space = influence.system, influence.null_space
    forms, references = np.eye(1 + system.p), _movable(_first_levels(layout, system.scales != 0), null_space)
    if references:
        scaled = null_space.T @ np.linalg.pinv(null_space[:, references].T)
        moves = (
            np.where(np.abs(scaled) > OPEN_COMPONENT, scaled, 0) * system.scales[:, None] / system.scales[references]
        )
        columns = np.add(references, 1)
        forms[1:, columns] -= moves
        forms[0, columns] += system.moments.means[: system.p] @ moves
        forms[columns] = 0
    return forms, references
