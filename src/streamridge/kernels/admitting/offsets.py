"""The usual cases of new and replayed offsets, on what `store.positions` calls a table of ranges."""

from streamridge.kernels.codegen.compiler import helper
from streamridge.kernels.columns import Integers

MOST_GAPS = 10_000
"""The newest gaps of a source that are always remembered. Older ones are closed once there are twice as many."""

IN_USE, OUT_OF_ORDER = range(2)
COVERED, SEEN, UNUSUAL = range(3)


@helper
def _continue_ranges(ranges: Integers, offsets: Integers, n: int, write: bool) -> bool:
    """Whether all these offsets are new and in order, and the table has room for them."""
    count = ranges[0, IN_USE]
    stop = lowest = ranges[count, 1]
    for r in range(n):
        offset = offsets[r]
        count += offset > stop
        if not lowest <= offset < 2**63 - 1 or count == len(ranges):
            return False
        if write:
            if offset > stop:
                ranges[count, 0] = offset
            ranges[0, IN_USE], ranges[count, 1] = count, offset + 1
        lowest, stop = offset, offset + 1
    return True


@helper
def _range_before(ranges: Integers, offset: int) -> int:
    """The last range that starts no later than an offset, or 0. Late offsets lie near the end."""
    place = ranges[0, IN_USE]
    while place > 0 and ranges[place, 0] > offset:
        place -= 1
    return int(place)


@helper
def _fill_gap(ranges: Integers, before: int, offset: int) -> None:
    """Cover an offset between a range and the next. The table must have a row to spare."""
    ranges[0, OUT_OF_ORDER] = True
    count, after = ranges[0, IN_USE], before + 1
    joins_before, joins_after = before > 0 and ranges[before, 1] == offset, ranges[after, 0] == offset + 1
    if joins_before and joins_after:
        ranges[0, IN_USE], ranges[before, 1] = count - 1, ranges[after, 1]
        for place in range(after, count):
            ranges[place, 0], ranges[place, 1] = ranges[place + 1, 0], ranges[place + 1, 1]
    elif joins_before:
        ranges[before, 1] = offset + 1
    elif joins_after:
        ranges[after, 0] = offset
    else:
        for place in range(count, before, -1):
            ranges[place + 1, 0], ranges[place + 1, 1] = ranges[place, 0], ranges[place, 1]
        ranges[0, IN_USE], ranges[after, 0], ranges[after, 1] = count + 1, offset, offset + 1


@helper
def cover(ranges: Integers, offsets: Integers, n: int) -> int:
    """Returns COVERED for new offsets. Otherwise it changes nothing: they were all SEEN, or are UNUSUAL."""
    if _continue_ranges(ranges, offsets, n, False):
        _continue_ranges(ranges, offsets, n, True)
        return COVERED
    count, before = ranges[0, IN_USE], _range_before(ranges, offsets[0])
    seen = before > 0
    for r in range(n):
        seen = seen and ranges[before, 0] <= offsets[r] < ranges[before, 1]
    if seen:
        return UNUSUAL if ranges[0, OUT_OF_ORDER] else SEEN
    if n == 1 and offsets[0] >= 0 and before < count and count + 1 < len(ranges):
        _fill_gap(ranges, before, offsets[0])
        return COVERED
    return UNUSUAL
