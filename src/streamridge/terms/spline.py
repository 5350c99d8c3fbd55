"""A smooth curve in one number."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numba import types

from streamridge.errors import InputError
from streamridge.kernels.codegen.compiler import LANES, helper, kernel
from streamridge.kernels.codegen.emit import emitted, widest
from streamridge.kernels.codegen.simd import (
    Number,
    at,
    if_below,
    larger,
    load_first,
    load_scalar,
    smaller,
    store,
    store_first,
)
from streamridge.kernels.columns import LARGEST_VALUE, Floats, Integers, address_of
from streamridge.terms.base import Entries, Filling, Levels

_DEGREE = 3


@dataclass(frozen=True)
class Spline(Filling):
    """The cubic B-splines of scikit-learn's `SplineTransformer` for these knots, constant beyond them.

    There are two more features than knots, and they sum to 1.
    """

    knots: Sequence[float]

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            knots = np.asarray(self.knots)
            knots = knots[:, 0] if knots.shape[1:] == (1,) else knots  # as scikit-learn takes them
            valid = knots.dtype.kind in "iuf" and knots.ndim == 1 and len(knots) >= 2
        except ValueError:
            valid = False
        if valid:
            knots = knots.astype(np.float64)
        if not (valid and (np.abs(knots) < LARGEST_VALUE).all() and (np.diff(knots) > 0).all()):
            raise InputError(
                f"Spline({self.name!r}) has knots={self.knots!r:.100}; expected two or more finite numbers, each "
                "above the last, that span the column's values, such as [0, 10, 20, 30]"
            )
        object.__setattr__(self, "knots", tuple(knots.tolist()))

    @property
    def nonzeros(self) -> int:
        return _DEGREE + 1

    def width(self, levels: Levels) -> int:
        return len(self.knots) + _DEGREE - 1

    def feature_names(self, levels: Levels) -> list[str]:
        return [f"spline{number}({self.name})" for number in range(self.width(levels))]

    @cached_property
    def cubics(self) -> list[list[list[float]]]:
        """[i][j][d] multiplies u**d in feature i + j, where u runs from 0 at knot i to 1 at the next."""
        steps = np.arange(1, _DEGREE + 1)
        knots = np.array(self.knots)
        below, above = knots[0] - (knots[1] - knots[0]) * steps[::-1], knots[-1] + (knots[-1] - knots[-2]) * steps
        extended = np.concatenate([below, knots, above])
        return [_cubics_between(extended[i : i + 2 * _DEGREE + 2]) for i in range(len(knots) - 1)]

    @cached_property
    def parameters(self) -> Floats:
        """The knots, followed by the cubics."""
        return np.concatenate([self.knots, np.ravel(self.cubics)])

    def expand(self, column: Floats) -> Entries:
        intervals, values = np.empty(len(column), np.int64), np.empty((self.nonzeros, len(column)))
        _write_entries(address_of(column), len(self.knots), self.parameters, intervals, values)
        return Entries(intervals, list(values))

    def fill(self, column: Floats, out: Floats) -> None:
        place = (address_of(out), out.strides[0])
        _write_features(address_of(column), len(column), len(self.knots), self.parameters, place)


@emitted(lambda _interval, values, *_: types.UniTuple(widest(values), _DEGREE + 1))
def _splines_in(interval: Any, values: Number, knot_count: Any, parameters: Any) -> tuple[Number, ...]:
    """The interval's four splines, at the nearest points within it."""
    lower, upper = parameters[interval], parameters[interval + 1]
    u = smaller(larger((values - lower) / (upper - lower), 0.0), 1.0)
    splines = []
    for j in range(_DEGREE + 1):
        cubic = knot_count + (interval * (_DEGREE + 1) + j) * (_DEGREE + 1)
        a, b, c, d = (parameters[cubic + power] for power in range(_DEGREE + 1))
        splines.append(((d * u + c) * u + b) * u + a)
    return tuple(splines)


@helper
def splines_at(value: float, knot_count: int, parameters: Floats, out: tuple[int, int]) -> int:
    """Write one value's nonzero splines at (address, step). Returns the interval."""
    interval, remaining = 0, knot_count - 1
    while remaining > 1:
        half = remaining // 2
        interval += half * (value >= parameters[interval + half])
        remaining -= half
    splines = _splines_in(interval, value, knot_count, parameters)
    for j in range(_DEGREE + 1):
        store(splines[j], out[0] + j * out[1])
    return interval


@kernel
def _write_entries(column: int, knot_count: int, parameters: Floats, intervals: Integers, values: Floats) -> None:
    for r in range(len(intervals)):
        place = (at(values, 0, r), 8 * len(intervals))
        intervals[r] = splines_at(load_scalar(column + 8 * r), knot_count, parameters, place)


@kernel
def _write_features(column: int, length: int, knot_count: int, parameters: Floats, out: tuple[int, int]) -> None:
    """A vector of rows at a time. Going up the intervals, each row takes the splines of the last that it reaches."""
    for r in range(0, length, LANES):
        values, place = load_first(length - r, column + 8 * r), out[0] + 8 * r
        a, b, c, d = _splines_in(0, values, knot_count, parameters)
        for interval in range(1, knot_count - 1):
            knot, splines = parameters[interval], _splines_in(interval, values, knot_count, parameters)
            store_first(length - r, if_below(values, knot, a, 0.0), place)
            a, b = if_below(values, knot, b, splines[0]), if_below(values, knot, c, splines[1])
            c, d = if_below(values, knot, d, splines[2]), if_below(values, knot, 0.0, splines[3])
            place += out[1]
        for j, spline in ((0, a), (1, b), (2, c), (3, d)):
            store_first(length - r, spline, place + j * out[1])


def _cubics_between(knots: Floats) -> list[list[float]]:
    """The four B-splines that are nonzero between the middle two of eight knots, by the Cox-de Boor recursion."""
    start, length = knots[_DEGREE], knots[_DEGREE + 1] - knots[_DEGREE]
    splines = np.eye(1, _DEGREE + 1)
    for degree in range(1, _DEGREE + 1):
        # Each spline hands a share that rises along its span to the next, and keeps the rest.
        lower, upper = knots[_DEGREE + 1 - degree : _DEGREE + 1, None], knots[_DEGREE + 1 : _DEGREE + 1 + degree, None]
        times_u = np.roll(splines, 1, axis=1)
        handed = ((start - lower) * splines + length * times_u) / (upper - lower)
        nothing = np.zeros((1, _DEGREE + 1))
        splines = np.vstack([splines - handed, nothing]) + np.vstack([nothing, handed])
    cubics: list[list[float]] = splines.tolist()
    return cubics
