"""The levels of a categorical column: their order, and which of them a label's text stands for."""

import re
from bisect import insort
from collections.abc import Iterable
from functools import cached_property

from streamridge.inputs.labels import as_label, level_text
from streamridge.inputs.times import parse_time
from streamridge.terms.base import Level

_BIN = re.compile(r"[(\[](?P<lower>-?(\d+(\.\d+)?(e[-+]?\d+)?|inf)), \S+[)\]]")
# Python's parser also takes 2020-01-02-03 and drops nanoseconds, either of which would join distinct levels.
_EXACT_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?(Z|[+-]\d\d(:?\d\d)?)?)?")


def _order(level: Level) -> tuple[int, float, str]:
    """Integers by value, then bins by their lower edge, then all other text, and nulls last."""
    if level is None:
        return 3, 0, ""
    if level.removeprefix("-").isdecimal() and len(level) < 100:
        return 0, int(level), level
    if found := _BIN.fullmatch(level):
        return 1, float(found["lower"]), level
    return 2, 0, level


def level_as_time(level: Level) -> str | None:
    """The text of the datetime that a level spells out, if it does."""
    moment = parse_time(level) if level and level[4:5] == "-" and _EXACT_TIME.fullmatch(level) else None
    return None if moment is None else level_text(as_label(moment))


class LevelIndex:
    """A column's sorted levels. A level is known by its text, and one that is a time by any spelling of it."""

    def __init__(self, levels: tuple[Level, ...]) -> None:
        self.levels = levels
        self.numbers = {level: number for number, level in enumerate(levels)}

    @cached_property
    def _by_time(self) -> dict[str | None, int]:
        return {level_as_time(level): number for level, number in self.numbers.items()}

    def number_of(self, level: Level) -> int | None:
        if level in self.numbers:
            return self.numbers[level]
        return None if (time := level_as_time(level)) is None else self._by_time.get(time)

    def respelled(self, others: Iterable[Level]) -> list[Level]:
        """Those of some other levels that stand for one of these under another text."""
        return [level for level in others if level not in self.numbers and self.number_of(level) is not None]

    def new_among(self, seen: Iterable[Level]) -> set[Level]:
        """One for each that it lacks. Among spellings of one time, that of a datetime is preferred."""
        unknown = [level for level in set(seen) if self.number_of(level) is None]
        spellings: dict[Level, list[Level]] = {}
        for level in unknown:
            spellings.setdefault(level_as_time(level) or level, []).append(level)
        return {usual if usual in found else min(found, key=_order) for usual, found in spellings.items()}

    def widened(self, new: set[Level]) -> tuple[Level, ...]:
        """By insertion, so that one new level does not look at all the others."""
        known = self.levels
        if len(new) * len(known).bit_length() >= len(known):  # placing each would take longer than sorting all
            return tuple(sorted([*known, *new], key=_order))
        levels = list(known)
        for level in new:
            insort(levels, level, key=_order)
        return tuple(levels)
