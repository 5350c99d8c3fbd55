"""What a prediction owes to levels that the model has never seen.

Their features were zero in every row, so their coefficients are independent of the rest, and known only by the prior.
"""

import numpy as np

from streamridge.inputs.encoding import Features
from streamridge.inputs.penalties import factors_by_feature
from streamridge.inputs.schema import Schema
from streamridge.kernels.columns import Floats
from streamridge.options import Options
from streamridge.terms.layout import Layout

_ANY_OTHER = "<unseen>"


def _is_added(wider: Layout, layout: Layout) -> np.ndarray:
    """Which features of `wider` have one of the levels that it holds after those of `layout`."""
    is_added = np.ones(wider.width, bool)
    for place, known in zip(wider.places, layout.places, strict=True):
        is_added[place.start :][: place.width].reshape(place.shape)[tuple(map(slice, known.shape))] = False
    return is_added


def unseen_leverages(features: Features, length: int, schema: Schema, options: Options) -> Floats:
    """What each row's unseen levels add to d' A^-1 d at an alpha of 1."""
    found = {name: labels for name, labels in features.levels(None).items() if name not in schema.partial}
    if not found:
        return np.zeros(length)
    given, levels = schema.named_factors(options.penalty_factor), dict(schema.levels)
    for name, labels in found.items():
        # One level stands for all that have no factor of their own, as a column of IDs may bring any number.
        mentions = "\n".join(key for key in given if f"{name}=" in key)
        named = {label for label in labels if f"{name}={'<null>' if label is None else label}" in mentions}
        levels[name] = (*levels[name], *named.difference(levels[name]), _ANY_OTHER)
    wider = Layout(schema.all_terms, levels)
    rows, factors = features.in_wider(wider), factors_by_feature(given, wider, schema.columns.names)
    factors *= not options.standardize  # a column of zeros has no SD to multiply its penalty by
    counts = _is_added(wider, schema.layout)[rows.indices] & (rows.data != 0)
    with np.errstate(divide="ignore", over="ignore"):
        shares = np.divide(rows.data**2, factors[rows.indices], out=np.zeros(len(counts)), where=counts)
    return np.asarray(shares.reshape(length, -1).sum(axis=1))
