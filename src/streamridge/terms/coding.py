"""The form in which long batches are learned: narrow terms as dense columns, and wide ones by a code in each row."""

from typing import NamedTuple

from streamridge.kernels.columns import Floats, Integers
from streamridge.terms.layout import Place


class Coded(NamedTuple):
    """Row i has `values[j, i]` in the term's feature `codes[i] + place.offsets()[j]`. An indicator has no values."""

    place: Place
    codes: Integers
    values: Floats | None


class Coding(NamedTuple):
    """Which features are the `dense` ones, and the terms that give the others."""

    dense: Integers
    terms: list[Coded]
