"""The fits that are asked for now and then: with an l1, or with clustered errors."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from streamridge.errors import InputError
from streamridge.inputs.schema import Schema
from streamridge.inputs.vectors import shown
from streamridge.kernels.columns import Floats
from streamridge.options import Options, checked_penalties
from streamridge.solving import clusters
from streamridge.solving.asking import l1_solver
from streamridge.solving.cohorts import CohortFit, fit_cohorts
from streamridge.store.records import Cohort

Errors = Literal["classical", "cluster"]


def is_clustered(errors: object) -> bool:
    if not isinstance(errors, str) or errors not in ("classical", "cluster"):
        raise InputError(f"errors is {shown(errors)}; expected 'classical' or 'cluster'")
    return errors == "cluster"


def _l1_by_target(given: ArrayLike, schema: Schema) -> list[float]:
    l1 = np.array(checked_penalties("l1", given), ndmin=1)
    if len(l1) not in (1, schema.k):
        raise InputError(f"l1 has {len(l1)} values; expected one, or one for each of the {schema.k} targets")
    return list(np.broadcast_to(l1, schema.k).tolist())


def places_among(cohorts: list[Cohort], solved: CohortFit) -> tuple[int, list[int]]:
    """The cohort that a fit came from, and where its targets stand in that."""
    number = next(number for number, cohort in enumerate(cohorts) if solved.targets[0] in cohort.targets)
    return number, np.searchsorted(cohorts[number].targets, solved.targets).tolist()


def fit_stream(
    cohorts: list[Cohort], schema: Schema, options: Options, l1: ArrayLike, clustered: bool, last_coef: Floats | None
) -> list[CohortFit]:
    """To be `clustered`, the cohorts must come by fold."""
    l1 = _l1_by_target(l1, schema)
    if clustered and any(l1):
        raise InputError(
            "a fit with l1 has no standard errors; solve with features= for those that it keeps, and errors='cluster'"
        )
    if clustered and not options.folds:
        raise InputError(
            "errors='cluster' takes the folds as its clusters, and this model has none; create it with folds=41, say"
        )
    if any(l1):
        l1_solver(options.solver)  # so that its refusal is not taken for the failure of a target
    fits = fit_cohorts(cohorts, schema, options.objective(schema), options, last_coef, l1)
    if not clustered:
        return fits
    for solved in fits:
        (number, places), fit = places_among(cohorts, solved), solved.fit
        folds = [fold.of_targets(places) for fold in cohorts[number].folds]
        fit.clusters = clusters.of_folds(folds, fit.system.moments, fit.pairs, options.fit_intercept)
    return fits
