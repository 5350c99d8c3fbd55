"""From one key's cohorts to one set of coefficients. There are several only where rows lacked some targets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamridge.errors import NoDataError, PrecisionError, Remedy, SolverError, StreamridgeError, blamed
from streamridge.inputs.schema import Schema
from streamridge.inputs.vectors import listed
from streamridge.kernels.columns import Floats
from streamridge.kernels.solving.equations import Objective
from streamridge.kernels.solving.verdict import INTERCEPT, LEVEL
from streamridge.options import Options
from streamridge.solving.fit import Fit, fit
from streamridge.solving.system import System
from streamridge.store.records import Cohort, Moments

ALL_FORGOTTEN = "no data: every row has been forgotten or has no weight"


class CohortFit(NamedTuple):
    targets: list[int]
    fit: Fit


class Lines(NamedTuple):
    """Some linear models, each on the first axis: a prediction is `level + (x - centre) @ coef.T`."""

    centres: Floats
    """(models, p)"""
    levels: Floats
    """(models, k), and NaN for a target that has no fit."""
    intercepts: Floats
    coefs: Floats
    """(models, k, p)"""

    @classmethod
    def of(cls, solved: Fit) -> "Lines":
        outcomes = solved.outcomes[None]
        return cls(solved.centre[None], outcomes[:, :, LEVEL], outcomes[:, :, INTERCEPT], solved.coef[None])

    @classmethod
    def of_cohorts(cls, fits: Sequence[CohortFit], k: int) -> "Lines":
        return cls.joined([(targets, cls.of(solved)) for targets, solved in fits], k)

    @classmethod
    def absent(cls, models: int, k: int, p: int) -> "Lines":
        return cls(np.zeros((models, p)), *(np.full((models, k, *more), np.nan) for more in ((), (), (p,))))

    @classmethod
    def joined(cls, cohorts: Sequence[tuple[list[int], "Lines"]], k: int) -> "Lines":
        """The lines of all the targets, about the centre of the first cohort that has a fit."""
        if len(cohorts[0][0]) == k:
            return cohorts[0][1]
        models, p = cohorts[0][1].centres.shape
        whole = cls.absent(models, k, p)
        for _, lines in reversed(cohorts):
            np.copyto(whole.centres, lines.centres, where=~np.isnan(lines.levels[:, :1]))
        for targets, lines in cohorts:
            whole.levels[:, targets] = lines.levels + np.einsum(
                "mkp,mp->mk", lines.coefs, whole.centres - lines.centres
            )
            whole.intercepts[:, targets], whole.coefs[:, targets] = lines.intercepts, lines.coefs
        return whole


def fit_cohorts(
    cohorts: list[Cohort],
    schema: Schema,
    objective: Objective,
    options: Options,
    last_coef: Floats | None = None,
    l1: Sequence[float] = (),
) -> list[CohortFit]:
    """Solve with the options' alpha and solver. Under "skip", targets that fail are left out, unless all do."""
    alphas, fits, errors = schema.alphas(options.alpha), list[CohortFit](), list[StreamridgeError]()

    def fit_of(targets: list[int], moments: Moments) -> CohortFit:
        if not moments.weight > 0:
            raise NoDataError(ALL_FORGOTTEN, remedy=Remedy.MORE_ROWS)
        start = None if last_coef is None else last_coef[targets]
        own_alphas, own_l1 = [alphas[t] for t in targets], [l1[t] for t in targets] if l1 else ()
        return CohortFit(targets, fit(System(moments, objective), own_alphas, options.solver, start, own_l1))

    for targets, folds in cohorts:
        moments = Moments.total(folds)
        try:
            fits.append(fit_of(targets, moments))
        except (NoDataError, SolverError) as error:
            is_common = isinstance(error, NoDataError) or (isinstance(error, PrecisionError) and error.features)
            culprits = targets
            if len(targets) > 1 and (not is_common or len({alphas[target] for target in targets}) > 1):
                culprits = []
                for place, target in enumerate(targets):  # one by one, to find those at fault and spare the others
                    try:
                        fits.append(fit_of([target], moments.of_targets([place])))
                    except (NoDataError, SolverError):
                        culprits.append(target)
                        if options.on_invalid == "raise":
                            break
            error.remedy = options.remedy(error.remedy)
            errors.append(_named(error, schema, culprits or targets))
    if errors and (options.on_invalid == "raise" or not fits):
        raise errors[0]
    return fits


def _named(error: StreamridgeError, schema: Schema, targets: list[int]) -> StreamridgeError:
    if isinstance(error, PrecisionError) and error.features:
        error.args = (f"{error.fault}; look at {listed(schema.features[feature] for feature in error.features)}",)
    if len(targets) < schema.k:
        error.args = (blamed(error, f"target {schema.targets.names[targets[0]]!r}"),)
    return error
