"""One record's features, term by term, in plain Python."""

from collections.abc import Callable, Mapping
from typing import Any

from streamridge.terms.base import Factor, Number
from streamridge.terms.categories import Indicators
from streamridge.terms.layout import Place

Reader = Callable[[Any], Any]
"""Takes one factor's value from a record, as its `expand_one` takes it."""
Writer = Callable[[Any, list[float]], None]
"""Puts one term's features of a record into a row of zeros."""


def row_writer(place: Place, readers: Mapping[Factor, Reader]) -> Writer:
    start, count, offsets = place.start, place.nonzeros, place.offsets()
    (read, expand, _), *others = (
        (readers[factor], factor.expand_one, width)
        for factor, width in zip(place.term.factors, place.shape, strict=True)
    )

    def write_number(record: Any, row: list[float]) -> None:
        row[start] = read(record)

    def write_indicator(record: Any, row: list[float]) -> None:
        row[start + read(record)] = 1.0

    def write_factor(record: Any, row: list[float]) -> None:
        first, values = expand(read(record))
        row[start + first : start + first + count] = values

    def write_single_product(record: Any, row: list[float]) -> None:
        first, (value,) = expand(read(record))
        for read_next, expand_next, width in others:
            next_first, (next_value,) = expand_next(read_next(record))
            first, value = first * width + next_first, value * next_value
        row[start + first] = value

    def write_product(record: Any, row: list[float]) -> None:
        first, values = expand(read(record))
        for read_next, expand_next, width in others:
            next_first, next_values = expand_next(read_next(record))
            first, values = first * width + next_first, [left * right for left in values for right in next_values]
        for offset, value in zip(offsets, values, strict=True):
            row[start + first + offset] = value

    if isinstance(place.term, Number):
        return write_number
    if isinstance(place.term, Indicators):
        return write_indicator
    if count == 1:
        return write_single_product
    return write_product if others else write_factor
