"""A pattern that repeats: the time of day, the season, a bearing."""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from numbers import Real
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from streamridge.errors import InputError
from streamridge.kernels.columns import LARGEST_VALUE, Floats
from streamridge.terms.base import Levels, TermFactor, ValueKind, checked_count

_DAY = 86_400
_UNITS = {"d": _DAY, "h": 3600, "min": 60, "s": 1}


@dataclass(frozen=True)
class Cyclic(TermFactor):
    """A sine and a cosine for each harmonic of a period.

    Args:
        name: A column of numbers or, if the period is a timedelta, of times.
        period: The length of one cycle. Cycles start at 0, which for times is midnight on 1 January 1970.
        harmonics: The first harmonic turns once in a period, the second twice, and so on.
        time_zone: Go by the wall clock of this zone, such as "Europe/Paris", in place of UTC.
    """

    period: float | timedelta
    harmonics: int = 1
    time_zone: str | ZoneInfo | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        harmonics = checked_count(self, "harmonics", self.harmonics)
        vars(self).update(period=self._checked_period(), harmonics=harmonics, time_zone=self._checked_zone())

    def _checked_period(self) -> float | timedelta:
        period: Any = self.period
        if isinstance(period, timedelta):
            plain = timedelta(period.days, period.seconds, period.microseconds)
            if plain > timedelta(0):
                return plain
        elif isinstance(period, Real) and not isinstance(period, bool | np.timedelta64):
            number: Any = period
            if 1 / LARGEST_VALUE < number < LARGEST_VALUE:
                return float(number)
        raise InputError(f"Cyclic({self.name!r}) has period={period!r:.100}; expected a number or a timedelta above 0")

    def _checked_zone(self) -> str | None:
        if self.time_zone is None:
            return None
        subject = f"Cyclic({self.name!r}) has time_zone={self.time_zone!r:.100}"
        if not isinstance(self.period, timedelta):
            raise InputError(f"{subject} and a number as its period; expected a timedelta, or no zone")
        try:
            return ZoneInfo(str(self.time_zone)).key
        except (KeyError, ValueError, OSError) as error:
            raise InputError(
                f"{subject}; expected a zone's name such as 'Europe/Paris'. If it is one, install tzdata"
            ) from error

    @property
    def reads(self) -> ValueKind:
        return "time" if isinstance(self.period, timedelta) else "number"

    @property
    def nonzeros(self) -> int:
        return 2 * self.harmonics

    @cached_property
    def length(self) -> float:
        """The period as a number: for times, in seconds."""
        return self.period.total_seconds() if isinstance(self.period, timedelta) else self.period

    def width(self, levels: Levels) -> int:
        return self.nonzeros

    def feature_names(self, levels: Levels) -> list[str]:
        period = f"{self.length:.12g}"
        if self.reads == "time":
            unit = next((unit for unit, seconds in _UNITS.items() if self.length % seconds == 0), "s")
            period = f"{self.length / _UNITS[unit]:.12g}{unit}" + (f", {self.time_zone}" if self.time_zone else "")
        harmonics = range(1, self.harmonics + 1)
        return [f"{wave}{harmonic}({self.name}, {period})" for harmonic in harmonics for wave in ("sin", "cos")]

    def on_wall_clock(self, seconds: float) -> float:
        """The seconds that the clocks of the time zone have counted."""
        return seconds + self._utc_offset(seconds)

    @cached_property
    def _zone(self) -> ZoneInfo:
        return ZoneInfo(str(self.time_zone))

    def _utc_offset(self, seconds: float) -> float:
        offset = datetime.fromtimestamp(math.floor(seconds), self._zone).utcoffset()
        return offset.total_seconds() if offset else 0.0

    @cached_property
    def _offsets_by_day(self) -> dict[int, float]:
        return {}

    def _offset_all_day(self, day: int) -> float:
        """NaN for a day in which the clocks change."""
        known = self._offsets_by_day
        if day not in known:
            offset = self._utc_offset(day * _DAY)
            known[day] = offset if offset == self._utc_offset((day + 1) * _DAY) else math.nan
        return known[day]

    def all_on_wall_clock(self, seconds: Floats) -> Floats:
        """`on_wall_clock` of each, asking the zone about each day once. All must be times that Python can hold."""
        days = np.floor(seconds / _DAY).astype(np.int64)
        earliest = int(days.min())
        days -= earliest
        by_day = np.bincount(days).astype(np.float64)
        present = np.flatnonzero(by_day)
        by_day[present] = list(map(self._offset_all_day, (present + earliest).tolist()))
        offsets: Floats = by_day[days]
        changing = np.isnan(offsets)
        offsets[changing] = list(map(self._utc_offset, seconds[changing].tolist()))
        return seconds + offsets
