"""Prediction intervals. A row's leverage is a sum of squared linear forms, which the prediction kernel computes."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from streamridge.analysis.inference.statistics import Statistics
from streamridge.analysis.inference.uncertainty import Uncertainty
from streamridge.analysis.inference.unseen import unseen_leverages
from streamridge.errors import InputError
from streamridge.inputs.batch import stable_groups
from streamridge.inputs.pieces import features_in_pieces
from streamridge.inputs.schema import Schema
from streamridge.inputs.tables import Table
from streamridge.inputs.tensors import beside
from streamridge.inputs.vectors import as_floats, as_vector, shown
from streamridge.kernels.columns import ColumnBlock, Floats, Integers, OneHot
from streamridge.kernels.predicting.predict import make_plans
from streamridge.kernels.solving.statistics import OPEN_VARIANCE
from streamridge.options import Options
from streamridge.predicting.columns import run_plans
from streamridge.solving.clusters import Clusters

_PIECE_CELLS = 1 << 19


class Interval(NamedTuple):
    """Bounds for new observations, each shaped like `predict(X)`."""

    lower: Floats
    upper: Floats


class Spreads(NamedTuple):
    """What gives the variance of the prediction at any row, for targets in which it differs only by a factor.

    The arrays have an entry for each model. A form is a row of weights on (1, x - centre).
    """

    targets: Integers
    units: Floats
    """(models, targets): those factors' roots."""
    centres: Floats
    """(models, p)"""
    forms: Floats
    """(models, any, 1 + p): the squares of a row's products with them sum to its variance."""
    open_forms: Floats
    """The fit says nothing of a row whose product with one of these is over 1 in size."""


class Leverage:
    """`Spreads`, laid out for the prediction kernel. Clustered ones also take the forms of their `Dominance`."""

    def __init__(self, spreads: Spreads, clusters: Clusters | None = None, dominance_forms: Floats | None = None):
        self.spreads, self._clusters = spreads, clusters
        self._groups = [spreads.forms, spreads.open_forms, *([] if dominance_forms is None else [dominance_forms])]

    @cached_property
    def _plans(self) -> Floats:
        forms = np.concatenate(self._groups, axis=1)
        return make_plans(self.spreads.centres, forms[..., 0], forms[..., 1:])

    def of(
        self,
        dense: list[ColumnBlock],
        sparse: Any,
        rows: int,
        threads: int | None,
        models: Integers | None = None,
        unseen: Floats | float = 0.0,
    ) -> Floats:
        """(rows, targets): the variances by the first model or by each row's own, and NaN where that is silent.

        `unseen` is each row's leverage from features that the model lacks.
        """
        spreads, bounds = self.spreads, np.cumsum([forms.shape[1] for forms in self._groups])
        products, grouping = np.empty((rows, bounds[-1])), None if models is None else stable_groups(models)
        run_plans(dense, sparse, spreads.centres.shape[1], self._plans, products, threads, grouping)
        terms, openness, dominance = np.split(products, bounds[:2], axis=1)
        variances = np.einsum("ij,ij->i", terms, terms) + unseen
        is_known = (variances < OPEN_VARIANCE) & (np.abs(openness) <= 1).all(axis=1)
        if clusters := self._clusters:
            is_known &= unseen == 0  # no cluster has such a level
            is_known[is_known] = ~clusters.dominance.is_misjudged(dominance[is_known], clusters.number)
        units: Floats = spreads.units[0 if models is None else models]
        return np.where(is_known, variances, np.nan)[:, None] * units**2


def leverages(targets: Integers, found: Uncertainty) -> list[Leverage]:
    """`targets` are the model's numbers for those of `found`."""
    influence, moments, clusters = found.influence, found.influence.system.moments, found.fit.clusters
    centres = moments.means[None, : moments.p]

    def about_centre(forms: Floats) -> Floats:
        """From forms about the means, which the centre rounds."""
        levels = forms[:, 0] - forms[:, 1:] @ moments.low_means[: moments.p]
        return np.column_stack([levels, forms[:, 1:]])[None]

    open_forms = about_centre(np.pad(influence.open_directions(), [(0, 0), (1, 0)]))
    if (shifts := found.cluster_shifts()) is None or clusters is None:
        forms = np.pad(influence.leverage_directions(), (1, 0))
        forms[0, 0] = np.sqrt(influence.level_variance)
        return [Leverage(Spreads(targets, found.unit[None], centres, about_centre(forms), open_forms))]
    dominance = about_centre(influence.shifts(clusters.dominance.forms))
    each_target = zip(targets[:, None], found.unit[:, None, None], map(about_centre, shifts), strict=True)
    return [
        Leverage(Spreads(target, unit, centres, forms, open_forms), clusters, dominance)
        for target, unit, forms in each_target
    ]


def _pieces(table: Table, schema: Schema, options: Options) -> Iterator[tuple[slice, list[ColumnBlock], Any, Floats]]:
    """The features and `unseen_leverages`, a few rows at a time. A frame is slow to slice, so it is converted first."""
    step = max(1, _PIECE_CELLS // schema.p)
    for start, stop, features in features_in_pieces(table, schema):
        blocks, sparse = features.blocks(schema), features.sparse
        unseen = unseen_leverages(features, stop - start, schema, options)
        for first in range(0, stop - start, step):
            rows = slice(first, min(first + step, stop - start))
            dense = [b._replace(codes=b.codes[rows]) if isinstance(b, OneHot) else b[rows] for b in blocks]
            yield (
                slice(start + rows.start, start + rows.stop),
                dense,
                None if sparse is None else sparse[rows],
                unseen[rows],
            )


class Forecast:
    """Some rows' predictions and how sure they are, by the first model or by each row's own. Arrays are (rows, k)."""

    def __init__(
        self,
        table: Table,
        means: Floats,
        models: Integers | None,
        schema: Schema,
        leverages: Sequence[Leverage],
        options: Options,
    ) -> None:
        self._means, self._models, self._is_flat = means, models, schema.flat
        self._tensor = table.tensor
        self._variances = variances = np.full(means.shape, np.nan)
        alphas, threads = schema.alphas(options.alpha), options.threads
        for rows, dense, sparse, unseen in _pieces(table, schema, options):
            count, own_models = rows.stop - rows.start, None if models is None else models[rows]
            for leverage in leverages:
                targets = leverage.spreads.targets
                with np.errstate(divide="ignore", over="ignore"):
                    by_prior = np.divide(unseen, alphas[targets[0]], out=np.zeros(count), where=unseen != 0)
                variances[rows, targets] = leverage.of(dense, sparse, count, threads, own_models, by_prior)
        variances[np.isnan(means)] = np.nan

    def _shaped(self, by_target: Floats) -> Any:
        return beside(self._tensor, by_target[:, 0] if self._is_flat else by_target)

    def sd(self) -> Any:
        return self._shaped(np.sqrt(self._variances))

    def interval(self, statistics: Statistics, level: float, weights: Any) -> Interval:
        """`weights` are the rows' own."""
        df, residual_sd = statistics.interval_df, statistics.residual_sd
        if self._models is None:
            quantiles = t_quantile(level, df)
        else:
            used, places = np.unique(self._models, return_inverse=True)  # a quantile takes microseconds
            quantiles, residual_sd = t_quantile(level, df[used])[places], residual_sd[self._models]
        margins = quantiles * np.sqrt(_error_variances(weights, len(self._means)) * residual_sd**2 + self._variances)
        return Interval(self._shaped(self._means - margins), self._shaped(self._means + margins))


def _error_variances(weights: Any, rows: int) -> Floats | float:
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
