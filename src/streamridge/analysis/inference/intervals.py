"""Prediction intervals. A row's leverage is a sum of squared linear forms, which the prediction kernel computes."""

from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from streamridge.analysis.inference.uncertainty import Uncertainty
from streamridge.errors import InputError
from streamridge.inputs.pieces import features_in_pieces
from streamridge.inputs.schema import Schema
from streamridge.inputs.tables import Table
from streamridge.inputs.vectors import as_floats, as_vector, shown
from streamridge.kernels.columns import Block, Floats, Integers, OneHot
from streamridge.kernels.predicting.predict import make_plans
from streamridge.predicting.rows import run_plans

_PIECE_CELLS = 1 << 19


class Interval(NamedTuple):
    """Bounds for new observations, each shaped like `predict(X)`."""

    lower: Floats
    upper: Floats


class Leverage:
    """The variance of the fitted value at any row, for targets in which it differs only by a factor."""

    def __init__(
        self, targets: Integers, found: Uncertainty, units: Floats, shifts: Floats | None, blind_spots: Floats
    ) -> None:
        influence, moments = found.influence, found.influence.system.moments
        self.targets, self.test_df, self._p, self._squared_units = targets, found.test_df, moments.p, units**2
        self._level_variance = influence.level_variance if shifts is None else 0.0
        spread = influence.leverage_directions() if shifts is None else shifts[:, 1:]
        directions = np.vstack([spread, influence.open_directions(), blind_spots[:, 1:]])
        levels = -directions @ moments.low_means[: moments.p]
        levels[: len(spread)] += 0 if shifts is None else shifts[:, 0]
        levels[len(levels) - len(blind_spots) :] += blind_spots[:, 0]
        self._terms, self._width = len(spread), len(directions)
        self._plans = make_plans(moments.means[: moments.p], levels, directions[None])

    def of(self, dense: list[Block], sparse: Any, rows: int, threads: int | None) -> Floats:
        """(rows, targets), and NaN for a row in a direction that the fit leaves open."""
        products = np.empty((rows, self._width))
        run_plans(dense, sparse, self._p, self._plans, products, threads, None)
        terms, openness = products[:, : self._terms], products[:, self._terms :]
        variances = self._level_variance + np.einsum("ij,ij->i", terms, terms)
        return np.outer(np.where((np.abs(openness) <= 1).all(axis=1), variances, np.nan), self._squared_units)


def leverages(targets: Integers, found: Uncertainty) -> list[Leverage]:
    """`targets` are the model's numbers for those of `found`."""
    if (shifts := found.cluster_shifts()) is None:
        return [Leverage(targets, found, found.unit, None, np.empty((0, 1 + found.fit.moments.p)))]
    return [
        Leverage(targets[[each]], found, found.unit[[each]], shifts[each], spots)
        for each, spots in enumerate(found.blind_spots)
    ]


def _pieces(table: Table, schema: Schema) -> Iterator[tuple[slice, list[Block], Any]]:
    """The table's features, a few rows at a time."""
    step = max(1, _PIECE_CELLS // schema.p)
    for start, stop, features in features_in_pieces(table, schema):
        blocks, sparse = features.blocks(schema), features.sparse
        for first in range(0, stop - start, step):
            rows = slice(first, min(first + step, stop - start))
            dense = [b._replace(codes=b.codes[rows]) if isinstance(b, OneHot) else b[rows] for b in blocks]
            yield slice(start + rows.start, start + rows.stop), dense, None if sparse is None else sparse[rows]


def fitted_variances(table: Table, schema: Schema, leverages: Sequence[Leverage], threads: int | None) -> Floats:
    """(rows, targets). An invalid row's variances mean nothing."""
    variances = np.full((table.length, schema.k), np.nan)
    for rows, dense, sparse in _pieces(table, schema):
        for leverage in leverages:
            variances[rows, leverage.targets] = leverage.of(dense, sparse, rows.stop - rows.start, threads)
    return variances


def error_variances(weights: Any, rows: int) -> Floats | float:
    """The variance of each new row's own error, beside that of a row of weight 1, as a column."""
    if weights is None:
        return 1.0
    values = as_floats(as_vector(weights, rows, "weights"), "weights")
    if (bad := np.flatnonzero(~((values > 0) & np.isfinite(values)))).size:
        raise InputError(f"row {bad[0]}: the weight is {shown(values[bad[0]])}; expected a finite number above 0")
    return 1 / values[:, None]


def check_level(level: float) -> None:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"level is {shown(level)}; expected a probability between 0 and 1, such as 0.95")


def t_quantile(level: float, residual_df: Any) -> Any:
    """How many standard errors either side hold this share of Student's distribution."""
    from scipy.special import stdtrit  # slow to import

    check_level(level)
    return -stdtrit(residual_df, (1 - level) / 2)
