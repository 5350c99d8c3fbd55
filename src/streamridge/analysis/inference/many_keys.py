"""The statistics of many keys' fits. Like their coefficients, they are found side by side, or in doubt one by one."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamridge.analysis.inference.intervals import Spreads, leverages
from streamridge.analysis.inference.statistics import Statistics
from streamridge.analysis.inference.uncertainty import uncertainties
from streamridge.inputs.schema import Schema
from streamridge.kernels.codegen.pairs import HIGH, LOW
from streamridge.kernels.codegen.target import LANES
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.merge import uncentre_all
from streamridge.kernels.record import record_size, shape_of
from streamridge.kernels.solving import statistics as kernels
from streamridge.kernels.solving.equations import Objective
from streamridge.options import Options
from streamridge.solving.asking import is_bounded
from streamridge.solving.cohorts import Lines, fit_cohorts
from streamridge.store.records import Records
from streamridge.store.store import Store

_VALUES_AT_A_TIME = 1 << 18  # of records, so that they stay in the cache
_MOST_FEATURES_SIDE_BY_SIDE = 160


class KeyStatistics(NamedTuple):
    """Its arrays have an entry for each key."""

    statistics: Statistics
    spreads: list[Spreads]
    """For each group of targets that share their rows and their alpha."""


def _as_bundles(by_key: Floats) -> Floats:
    """Lanes past the last key repeat the first ones."""
    whole = by_key.take(np.arange(len(by_key) + -len(by_key) % LANES), axis=0, mode="wrap")
    return np.ascontiguousarray(np.moveaxis(whole.reshape(-1, LANES, *by_key.shape[1:]), 1, -1))


def _by_key(bundles: Floats, keys: int) -> Floats:
    return np.moveaxis(bundles, -1, 1).reshape(-1, *bundles.shape[1:-1])[:keys]


def _side_by_side(
    records: Records, objective: Objective, alpha: float, targets: Integers, coefs: Floats
) -> tuple[np.ndarray, Statistics, Spreads]:
    """For some targets of the records, whose coefficients are (keys, targets, p). Also which keys' are sure."""
    keys, shape, p, fitted = len(records), records.shape, records.shape.p, records
    if not objective.fit_intercept:
        fitted = Records(shape, records.values.copy())
        uncentre_all(shape, fitted.values)
    bundles, pairs = _as_bundles(records.values), _as_bundles(np.stack([coefs, np.zeros(coefs.shape)], axis=2))
    rooms, sure = np.zeros((len(bundles), *kernels.room_shape(p), LANES)), np.empty((len(bundles), LANES))
    figures = np.empty((len(bundles), len(targets), kernels.STD_ERRORS + p, LANES))
    fitted_bundles = bundles if fitted is records else _as_bundles(fitted.values)
    kernels.describe_bundles(shape, bundles, fitted_bundles, objective, alpha, targets, pairs, rooms, figures, sure)

    figures, means = _by_key(figures, keys), fitted.field("means")[:, :, :p]
    forms = np.zeros((keys, 1 + p, 1 + p))
    forms[:, 1:, 1:] = _by_key(rooms[:, kernels.WHITENING :, :p], keys)
    forms[:, 1:, 0] = -np.einsum("kij,kj->ki", forms[:, 1:, 1:], means[:, LOW])
    forms[:, 0, 0] = np.sqrt(_by_key(rooms[:, kernels.SHARED, kernels.LEVEL_VARIANCE], keys))
    effective_df = _by_key(rooms[:, kernels.SHARED, kernels.EFFECTIVE_DF, None], keys)
    df, is_penalised = figures[..., kernels.RESIDUAL_DF], alpha > 0 and objective.factors.any()
    statistics = Statistics(
        figures[..., kernels.R2],
        effective_df,
        figures[..., kernels.RESIDUAL_SD],
        figures[..., kernels.INTERCEPT_ERROR :],
        df,
        df * np.nan if is_penalised else df,
    )
    spreads = Spreads(targets, figures[..., kernels.UNIT], means[:, HIGH], forms, forms[:, :0])
    return _by_key(sure, keys) > 0, statistics, spreads


class _Table:
    """`KeyStatistics` in the making, all NaN at first."""

    def __init__(self, keys: int, schema: Schema, groups: list[Integers]) -> None:
        k, p = schema.k, schema.p
        self.statistics = Statistics(*(np.full(shape, np.nan) for _, shape in Statistics.shapes(keys, k, p)))
        self.spreads = [
            Spreads(
                targets,
                np.full((keys, len(targets)), np.nan),
                np.zeros((keys, p)),
                np.zeros((keys, 1 + p, 1 + p)),
                np.zeros((keys, 0, 1 + p)),
            )
            for targets in groups
        ]
        self._group_of = {target: number for number, targets in enumerate(groups) for target in targets.tolist()}

    def write(self, keys: Integers, statistics: Statistics, spreads: Spreads) -> None:
        for field, figures in zip(self.statistics, statistics, strict=True):
            field[np.ix_(keys, spreads.targets)] = figures
        number, open_count = self._group_of[spreads.targets.item(0)], spreads.open_forms.shape[1]
        group = self.spreads[number]
        if (lacking := open_count - group.open_forms.shape[1]) > 0:
            widened = np.pad(group.open_forms, [(0, 0), (0, lacking), (0, 0)])
            self.spreads[number] = group = group._replace(open_forms=widened)
        group.units[np.ix_(keys, np.searchsorted(group.targets, spreads.targets))] = spreads.units
        if not np.isnan(spreads.units).all():  # a target that is held at a bound has forms unlike the rest of its group
            group.centres[keys], group.forms[keys] = spreads.centres, spreads.forms
            group.open_forms[keys, :open_count] = spreads.open_forms


def _by_alpha(targets: list[int], alphas: list[float]) -> Iterator[tuple[float, Integers]]:
    """Where those of each alpha stand among the targets."""
    places = defaultdict(list)
    for place, target in enumerate(targets):
        places[alphas[target]].append(place)
    return ((float(alpha), np.array(some)) for alpha, some in places.items())


def describe_keys(store: Store, numbers: Integers, lines: Lines, schema: Schema, options: Options) -> KeyStatistics:
    """For the keys of these numbers, whose fits are the lines. Nothing may be staged."""
    objective, alphas = options.objective(schema), list(schema.alphas(options.alpha))
    cohorts = [targets for targets, _ in store.totals(numbers[:1])]
    groups = [np.take(targets, places) for targets in cohorts for _, places in _by_alpha(targets, alphas)]
    table, is_solved = _Table(len(numbers), schema, groups), ~np.isnan(lines.levels)
    # Only the general way knows a coefficient that is held at a bound, and only it is quick for many features.
    goes_alone = is_bounded(options.solver) or schema.p > _MOST_FEATURES_SIDE_BY_SIDE
    in_doubt: np.ndarray = np.any(is_solved, axis=1) & goes_alone
    others, step = np.flatnonzero(~in_doubt), max(LANES, _VALUES_AT_A_TIME // record_size(shape_of(schema.p, schema.k)))
    for keys in (others[start : start + step] for start in range(0, len(others), step)):
        for cohort, records in store.totals(numbers[keys]):
            for alpha, places in _by_alpha(cohort, alphas):
                targets = np.take(cohort, places)
                block = np.ix_(keys, targets)
                is_sure, statistics, spreads = _side_by_side(records, objective, alpha, places, lines.coefs[block])
                table.write(keys, statistics, spreads._replace(targets=targets))
                in_doubt[keys] |= ~is_sure & is_solved[block].any(axis=1)
    for key in np.flatnonzero(in_doubt).tolist():
        for cohort, fit in fit_cohorts(store.cohorts(numbers.item(key)), schema, objective, options):
            for found in uncertainties(fit):
                [leverage] = leverages(np.take(cohort, found.targets), found)
                table.write(np.array([key]), Statistics.of(found), leverage.spreads)
    for field in table.statistics:
        field[~is_solved] = np.nan
    if store.borrow:  # which shrinks a key's coefficients towards the others'
        table.statistics.test_df[:] = np.nan
    return KeyStatistics(table.statistics, table.spreads)
