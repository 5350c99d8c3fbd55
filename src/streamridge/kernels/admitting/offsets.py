"""Which offsets of a source have been seen, as half-open ranges that are in order and have gaps between them."""

from typing import NamedTuple

from streamridge.kernels.codegen.compiler import brief_kernel, helper
from streamridge.kernels.codegen.simd import larger, smaller
from streamridge.kernels.columns import Integers

IN_USE, FORGOTTEN_BELOW, IS_ORDERED = range(3)
START, STOP = range(2)


class Source(NamedTuple):
    facts: Integers
    """How many ranges are IN_USE. The offset that any gaps are FORGOTTEN_BELOW. Whether the source IS_ORDERED, so that
    an offset which it skips never comes."""
    ranges: Integers
    """A START and a STOP for each, and rows to spare."""


@helper
def _first_reaching(source: Source, offset: int) -> int:
    """The first range that stops at or after an offset, or else their count. The usual offset is beyond nearly all."""
    low, high = 0, source.facts[IN_USE]
    if high > 1 and source.ranges[high - 2, STOP] < offset:
        low = high - 1
    while low < high:
        middle = (low + high) // 2
        if source.ranges[middle, STOP] < offset:
            low = middle + 1
        else:
            high = middle
    return low


@helper
def has_seen(source: Source, offset: int) -> bool:
    place = _first_reaching(source, offset + 1)
    return bool(place < source.facts[IN_USE] and source.ranges[place, START] <= offset)


@helper
def cover(source: Source, start: int, stop: int) -> None:
    """Add a range, joining it to those that it touches. The source must have a row to spare."""
    ranges, count = source.ranges, source.facts[IN_USE]
    if source.facts[IS_ORDERED] and count > 0:
        start = smaller(start, ranges[count - 1, STOP])
    first = after = _first_reaching(source, start)
    while after < count and ranges[after, START] <= stop:
        start, stop = smaller(start, ranges[after, START]), larger(stop, ranges[after, STOP])
        after += 1
    shift = first + 1 - after
    if shift != 0:
        for moved in range(count - after):
            place = count - 1 - moved if shift > 0 else after + moved  # never onto a range that has yet to move
            ranges[place + shift, START], ranges[place + shift, STOP] = ranges[place, START], ranges[place, STOP]
    ranges[first, START], ranges[first, STOP] = start, stop
    source.facts[IN_USE] = count + shift


@brief_kernel
def cover_all(source: Source, ranges: Integers) -> None:
    for place in range(len(ranges)):
        cover(source, ranges[place, START], ranges[place, STOP])
