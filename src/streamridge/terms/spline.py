"""A smooth curve in one number."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamridge.errors import InputError
from streamridge.kernels.columns import LARGEST_VALUE, Floats
from streamridge.terms.base import DEGREE, Levels, Piece, Piecewise


@dataclass(frozen=True)
class Spline(Piecewise):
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
        return DEGREE + 1

    def width(self, levels: Levels) -> int:
        return len(self.knots) + DEGREE - 1

    def feature_names(self, levels: Levels) -> list[str]:
        return [f"spline{number}({self.name})" for number in range(self.width(levels))]

    @cached_property
    def cubics(self) -> list[list[list[float]]]:
        """[i][j][d] multiplies u**d in feature i + j, where u runs from 0 at knot i to 1 at the next."""
        steps = np.arange(1, DEGREE + 1)
        knots = np.array(self.knots)
        below, above = knots[0] - (knots[1] - knots[0]) * steps[::-1], knots[-1] + (knots[-1] - knots[-2]) * steps
        extended = np.concatenate([below, knots, above])
        return [_cubics_between(extended[i : i + 2 * DEGREE + 2]) for i in range(len(knots) - 1)]

    @cached_property
    def pieces(self) -> list[Piece]:
        knots, cubics = self.knots, self.cubics
        within = [Piece(knots[i + 1], i, knots[i], knots[i + 1] - knots[i], cubics[i]) for i in range(len(cubics))]
        before = _constant(knots[0], 0, [cubic[0] for cubic in cubics[0]])
        after = _constant(math.inf, len(cubics) - 1, list(map(sum, cubics[-1])))
        return [before, *within, after]


def _constant(below: float, first: int, values: Sequence[float]) -> Piece:
    return Piece(below, first, 0.0, 1.0, [(value, *[0.0] * DEGREE) for value in values])


def _cubics_between(knots: Floats) -> list[list[float]]:
    """The four B-splines that are nonzero between the middle two of eight knots, by the Cox-de Boor recursion."""
    start, length = knots[DEGREE], knots[DEGREE + 1] - knots[DEGREE]
    splines = np.eye(1, DEGREE + 1)
    for degree in range(1, DEGREE + 1):
        # Each spline hands a share that rises along its span to the next, and keeps the rest.
        lower, upper = knots[DEGREE + 1 - degree : DEGREE + 1, None], knots[DEGREE + 1 : DEGREE + 1 + degree, None]
        times_u = np.roll(splines, 1, axis=1)
        handed = ((start - lower) * splines + length * times_u) / (upper - lower)
        nothing = np.zeros((1, DEGREE + 1))
        splines = np.vstack([splines - handed, nothing]) + np.vstack([nothing, handed])
    cubics: list[list[float]] = splines.tolist()
    return cubics
