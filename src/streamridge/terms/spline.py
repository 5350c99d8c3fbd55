"""A smooth curve in one number."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamridge.errors import InputError
from streamridge.kernels.codegen.compiler import helper
from streamridge.kernels.columns import LARGEST_VALUE, Floats
from streamridge.terms.base import Entries, Factor, Levels

_DEGREE = 3
_KNOTS_WORTH_A_SEARCH = 32


@dataclass(frozen=True)
class Spline(Factor):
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
    def _arrays(self) -> tuple[Floats, Floats, Floats]:
        """The knots, the distances between them, and the cubics with the interval as their last axis."""
        return np.array(self.knots), np.diff(self.knots), np.moveaxis(np.array(self.cubics), 0, -1).copy()

    def expand(self, column: Floats) -> Entries:
        knots, distances, cubics = self._arrays
        inside, inner = np.minimum(np.maximum(column, knots[0]), knots[-1]), knots[1:-1]
        if len(inner) < _KNOTS_WORTH_A_SEARCH:
            interval = (inside >= inner[:, None]).sum(axis=0, dtype=np.uint8).astype(np.int64)
        else:
            interval = np.searchsorted(inner, inside, "right")
        u = (inside - knots.take(interval)) / distances.take(interval)
        by_row = (cubic.take(interval, axis=1, mode="clip") for cubic in cubics)
        return Entries(interval, [((d * u + c) * u + b) * u + a for a, b, c, d in by_row])


@helper
def splines_at(value: float, width: int, parameters: Floats, values: Floats) -> int:
    """`Spline.expand` for one value, from the knots followed by the cubics. Returns the interval."""
    knot_count, interval = width - _DEGREE + 1, 0
    while interval < knot_count - 2 and value >= parameters[interval + 1]:
        interval += 1
    u = (value - parameters[interval]) / (parameters[interval + 1] - parameters[interval])
    u = 0.0 if u < 0 else 1.0 if u > 1 else u
    for j in range(_DEGREE + 1):
        cubic = parameters[knot_count + (interval * (_DEGREE + 1) + j) * (_DEGREE + 1) :]
        values[j] = ((cubic[3] * u + cubic[2]) * u + cubic[1]) * u + cubic[0]
    return interval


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
