"""What can be read from a model that has one set of slopes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, overload

import numpy as np

from streamridge.analysis.inference.contrasts import (
    Contrast,
    JointTest,
    estimate,
    joint_test,
    read_forms,
    why_untestable,
)
from streamridge.analysis.inference.report import Report
from streamridge.analysis.inference.statistics import Statistics, r2
from streamridge.analysis.inference.table import SummaryTable, TargetFit, as_frame, target_fits
from streamridge.analysis.inference.uncertainty import Uncertainty, uncertainties
from streamridge.errors import InputError
from streamridge.inputs.schema import Schema
from streamridge.kernels.columns import Floats, Integers
from streamridge.options import Options
from streamridge.solving.cohorts import CohortFit

Weights = Mapping[str, float]

_ROBUST = "The figures of a robust fit describe the rows as weighed, and assume one noise, symmetric, for all of them."


class Results:
    """Single figures are floats for one-dimensional y, and otherwise (k,). One that cannot be supported is NaN."""

    _schema: Schema
    _options: Options
    _cohorts: list[CohortFit]
    _shaped: Callable[..., Any]

    def _joined(self, parts: Iterable[tuple[Integers | list[int], Any]]) -> Floats:
        """A row for every target, from those of some targets at a time."""
        targets, figures = map(np.concatenate, zip(*parts, strict=True))
        joined = np.full((self._schema.k, *figures.shape[1:]), np.nan)
        joined[targets] = figures
        return joined

    def _joined_fields(self, parts: Sequence[tuple[Integers, Sequence[Any]]]) -> Iterator[Floats]:
        targets, records = zip(*parts, strict=True)
        return (self._joined(zip(targets, field, strict=True)) for field in zip(*records, strict=True))

    def _uncertainties(self) -> Iterator[tuple[Integers, Uncertainty]]:
        for targets, fit in self._cohorts:
            for found in uncertainties(fit):
                yield np.take(targets, found.targets), found

    @property
    def n_rows(self) -> int:
        """The rows in this fit: those still remembered and not weighted zero, for the target that has most."""
        return max(cohort.fit.moments.rows for cohort in self._cohorts)

    @property
    def report(self) -> Report:
        return Report([cohort.fit for cohort in self._cohorts])

    @property
    def errors(self) -> Literal["classical", "cluster"]:
        """The kind of all its standard errors and tests."""
        return "cluster" if self._cohorts[0].fit.clusters else "classical"

    @cached_property
    def _statistics(self) -> Statistics:
        parts = [(targets, Statistics.of(found)) for targets, found in self._uncertainties()]
        return Statistics(*self._joined_fields(parts))

    @property
    def r2(self) -> Any:
        """The share of the target's variation that the fit explains, about zero if there is no intercept."""
        return self._shaped(self._joined((targets, r2(fit)) for targets, fit in self._cohorts))

    @property
    def effective_df(self) -> Any:
        """The effective degrees of freedom: the trace of the hat matrix, in which each intercept counts 1."""
        return self._shaped(self._statistics.effective_df)

    @property
    def residual_sd(self) -> Any:
        """The estimated standard deviation of a row's error; under weights, that of a row of weight 1."""
        return self._shaped(self._statistics.residual_sd)

    @property
    def std_errors(self) -> Floats:
        """Shaped like `coef`: how much each would vary between samples. It leaves out the bias from a penalty."""
        errors: Floats = self._shaped(self._statistics.std_errors[:, 1:])
        return errors

    @cached_property
    def cov(self) -> Floats:
        """The covariance of `coef`, whose diagonal is `std_errors**2`: (p, p) for one-dimensional y, or (k, p, p)."""
        slopes = np.eye(1 + self._schema.p)[1:]
        cov: Floats = self._shaped(
            self._joined((some, found.covariances(slopes)) for some, found in self._uncertainties())
        )
        return cov

    @property
    def _slopes(self) -> Floats:
        return self._joined((targets, fit.coef) for targets, fit in self._cohorts)

    @property
    def p_values(self) -> Floats:
        """Shaped like `coef`: the two-sided test that each is zero. Under a penalty there are no tests."""
        found = self._statistics
        tests = Contrast.of(self._slopes, found.std_errors[:, 1:], found.test_df[:, None], 0.95)
        p_values: Floats = self._shaped(tests.p_value)
        return p_values

    @overload
    def contrast(self, weights: Weights, level: float = ...) -> Contrast: ...

    @overload
    def contrast(self, weights: Sequence[Weights], level: float = ...) -> JointTest: ...

    def contrast(self, weights: Weights | Sequence[Weights], level: float = 0.95) -> Contrast | JointTest:
        """Estimate and test a weighted sum of coefficients, such as `{"arm=B": 1, "arm=A": -1}`.

        Args:
            weights: By the names in `features`, and "(intercept)". A list of such dicts is tested jointly.
            level: Of the confidence limits.
        """
        sums, first = weights if isinstance(weights, list | tuple) else [weights], self._cohorts[0].fit
        forms = read_forms(sums, self._schema.features, first.objective.fit_intercept and first.keys is None)
        is_joint, reason = sums is weights, ""
        parts: list[tuple[Integers, Sequence[Any]]] = []
        for targets, found in self._uncertainties():
            if not (reason := why_untestable(forms, found)):
                figures = (
                    joint_test(forms, found) if is_joint else [each[:, 0] for each in estimate(forms, found, level)]
                )
                parts.append((targets, figures))
        if not parts:
            raise InputError(f"the contrast cannot be tested: {reason}")
        return (JointTest if is_joint else Contrast)(*map(self._shaped, self._joined_fields(parts)))

    def _target_fits(self, level: float) -> list[TargetFit]:
        fits: dict[int, TargetFit] = {}
        for targets, found in self._uncertainties():
            fits.update(zip(targets.tolist(), target_fits(self._schema, targets, found, level), strict=True))
        return [fits[target] for target in sorted(fits)]

    def summary(self) -> SummaryTable:
        """The coefficients and their statistics, as a table for a terminal or a notebook."""
        report = self.report
        footer = (
            f"Solver {report.solver}, rank {report.rank} of {self._schema.p}, about {report.digits:g} correct digits."
        )
        return SummaryTable(self._target_fits(0.95), f"{footer} {_ROBUST}" if self._options.robust else footer)

    def to_frame(self, backend: Literal["pandas", "polars", "pyarrow"] = "pandas", level: float = 0.95) -> Any:
        """The rows of `summary`, with the columns target, term, coef, std_error, t, p_value, lower and upper."""
        return as_frame(self._target_fits(level), backend)
