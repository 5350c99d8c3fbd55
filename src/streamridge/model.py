"""A fitted model: frozen coefficients, and what is known of them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from streamridge.checkpoint import Contents, Storable, read_model, write_model
from streamridge.coefficients import Coefficients
from streamridge.inference.influence import influences
from streamridge.inference.intervals import Interval, Leverage, error_variances, fitted_variances, t_quantile
from streamridge.inference.statistics import Statistics, r2, statistics
from streamridge.inference.table import SummaryTable, TargetFit
from streamridge.inputs.forms import read_features
from streamridge.inputs.schema import Schema
from streamridge.kernels.columns import Floats
from streamridge.kernels.refine import RESIDUAL
from streamridge.options import Options
from streamridge.predicting import predict_table
from streamridge.solving.cohorts import CohortFit, Lines
from streamridge.solving.fit import Fit


class Report:
    """How a model was solved. With several targets, each figure is the worst of them."""

    def __init__(self, fits: Sequence[Fit]) -> None:
        self._fits = fits

    @property
    def solver(self) -> str:
        """The solver that ran."""
        return "+".join(dict.fromkeys(fit.solver for fit in self._fits))

    @property
    def rank(self) -> int:
        """The rank of the features, after centring if there is an intercept."""
        return min(fit.rank for fit in self._fits)

    @property
    def digits(self) -> float:
        """A cautious estimate of the coefficients' correct digits, in the column-scaled norm."""
        return min(fit.digits for fit in self._fits)

    @property
    def iterations(self) -> int | None:
        """The iterations that the solver took, if it iterates."""
        return max((fit.iterations for fit in self._fits if fit.iterations is not None), default=None)

    @property
    def residual(self) -> float:
        """The relative residual of the normal equations for the solver's own answer, before refinement."""
        return max(float(fit.outcomes[:, RESIDUAL].max()) for fit in self._fits)

    def __repr__(self) -> str:
        return (
            f"Report(solver={self.solver!r}, rank={self.rank}, digits={self.digits}, "
            f"iterations={self.iterations}, residual={self.residual:.1e})"
        )


class RidgeModel(Coefficients, Storable):
    """What `StreamingRidge.solve` returns. Under `on_invalid="skip"`, every figure of a target without a fit is NaN."""

    _kind = "model"

    def __init__(self, schema: Schema, options: Options, cohorts: list[CohortFit]) -> None:
        super().__init__(
            schema, options, Lines.joined([(targets, Lines.of(fit)) for targets, fit in cohorts], schema.k)
        )
        self._cohorts = cohorts

    def _by_target(self, figures: Sequence[Any]) -> Floats:
        """Join the cohorts' figures, which have a row for each of their targets."""
        known = np.concatenate(figures)
        joined = np.full((self._schema.k, *known.shape[1:]), "" if known.dtype.kind == "U" else np.nan, known.dtype)
        joined[[target for cohort in self._cohorts for target in cohort.targets]] = known
        return joined

    @property
    def n_rows(self) -> int:
        """The rows in this fit: those still remembered and not weighted zero, for the target that has most."""
        return max(cohort.fit.moments.rows for cohort in self._cohorts)

    @property
    def report(self) -> Report:
        return Report([cohort.fit for cohort in self._cohorts])

    @cached_property
    def _statistics(self) -> Statistics:
        found = [statistics(cohort.fit, cohort.fit.objective.decays) for cohort in self._cohorts]
        return Statistics(*map(self._by_target, zip(*found, strict=True)))

    @property
    def r2(self) -> Any:
        """The share of the target's variation that the fit explains, about zero if there is no intercept.

        This and the statistics below are shaped like `intercept`, and are NaN where the summary cannot support them.
        """
        return self._shaped(self._by_target([r2(cohort.fit) for cohort in self._cohorts]))

    @property
    def effective_df(self) -> Any:
        """The effective degrees of freedom: the trace of the hat matrix, in which the intercept counts 1."""
        return self._shaped(self._statistics.effective_df)

    @property
    def residual_sd(self) -> Any:
        """The estimated standard deviation of a row's error; under weights, that of a row of weight 1."""
        return self._shaped(self._statistics.residual_sd)

    @property
    def std_errors(self) -> Floats:
        """Shaped like `coef`: how much each would vary between samples. It leaves out the bias from a penalty."""
        errors: Floats = self._shaped(self._statistics.std_errors)
        return errors

    @property
    def intercept_std_error(self) -> Any:
        return self._shaped(self._statistics.intercept_std_error)

    def summary(self) -> SummaryTable:
        """The coefficients and their statistics, as a table for a terminal or a notebook."""
        fits = {}
        for targets, solved in self._cohorts:
            for position, (target, explained) in enumerate(zip(targets, r2(solved), strict=True)):
                found = Statistics(*(field[target] for field in self._statistics))
                fits[target] = TargetFit(self.targets[target], solved, position, explained, found)
        report = self.report
        footer = (
            f"Solver {report.solver}, rank {report.rank} of {self._schema.p}, about {report.digits:g} correct digits."
        )
        return SummaryTable([fits[target] for target in sorted(fits)], self.features, footer)

    @cached_property
    def _leverages(self) -> list[Leverage]:
        groups = ((np.take(targets, some), found) for targets, fit in self._cohorts for some, found in influences(fit))
        return [Leverage(targets, found) for targets, found in groups]

    def predict_interval(self, X: Any, level: float = 0.95, *, weights: Any = None) -> Interval:
        """Bounds that should hold each row's actual value with probability `level`. X is as for `predict`.

        `weights` are the new rows' own, 1 by default. Bounds that the summary cannot support are NaN.
        """
        table, options, found = read_features(X), self._options, self._statistics
        unit = t_quantile(level, found.residual_df) * np.where(found.withheld == "", found.residual_sd, np.nan)
        own = error_variances(weights, table.length)
        predicted = predict_table(table, self._schema, self._plans, options.on_invalid == "skip", options.threads)
        margin = unit * np.sqrt(own + fitted_variances(table, self._schema, self._leverages, options.threads))
        bounds = predicted - margin, predicted + margin
        return Interval(*(bound[:, 0] if self._schema.flat else bound for bound in bounds))

    def _contents(self) -> Contents:
        return write_model(self._schema, self._options, self._cohorts)

    @classmethod
    def _restore(cls, contents: Contents) -> Self:
        return cls(*read_model(contents))

    def __repr__(self) -> str:
        schema = self._schema
        return f"<{type(self).__name__}: {schema.p} features, {schema.k} targets, {self.n_rows:,} rows>"
