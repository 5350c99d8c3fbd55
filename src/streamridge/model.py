"""A fitted model: frozen coefficients, and what is known of them."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from streamridge.analysis.inference.intervals import (
    Interval,
    Leverage,
    error_variances,
    fitted_variances,
    leverages,
    t_quantile,
)
from streamridge.analysis.inference.results import Results
from streamridge.coefficients import Coefficients
from streamridge.formats.checkpoint import Archive, Contents, Storable, read_model, write_model
from streamridge.formats.checkpoint.models import with_provenance
from streamridge.formats.provenance import Provenance
from streamridge.inputs.forms import read_features
from streamridge.inputs.schema import Schema
from streamridge.inputs.tables import Table
from streamridge.kernels.columns import Floats
from streamridge.options import Options
from streamridge.predicting.rows import predict_table
from streamridge.solving.cohorts import CohortFit, Lines


class RidgeModel(Coefficients, Results, Storable):
    """What `StreamingRidge.solve` returns. Under `on_invalid="skip"`, every figure of a target without a fit is NaN."""

    _kind = "model"

    def __init__(self, schema: Schema, options: Options, cohorts: list[CohortFit]) -> None:
        super().__init__(schema, options, Lines.of_cohorts(cohorts, schema.k))
        self._cohorts = cohorts

    @property
    def l1(self) -> Any:
        """A float for one-dimensional y, and otherwise (k,)."""
        return self._shaped(self._joined((targets, fit.l1) for targets, fit in self._cohorts))

    @property
    def intercept_std_error(self) -> Any:
        return self._shaped(self._statistics.std_errors[:, 0])

    @cached_property
    def _leverages(self) -> list[Leverage]:
        return [leverage for targets, found in self._uncertainties() for leverage in leverages(targets, found)]

    def _predict_with_variances(self, table: Table) -> tuple[Floats, Floats]:
        options = self._options
        predicted = predict_table(table, self._schema, self._plans, options.on_invalid == "skip", options.threads)
        variances = fitted_variances(table, self._schema, self._leverages, options.threads)
        return predicted, np.where(np.isnan(predicted), np.nan, variances)

    def predict_sd(self, X: Any) -> Floats:
        """Shaped like `predict(X)`: how uncertain each prediction is as the mean of such rows, without their noise."""
        deviations = np.sqrt(self._predict_with_variances(read_features(X))[1])
        return deviations[:, 0] if self._schema.flat else deviations

    def predict_interval(self, X: Any, level: float = 0.95, *, weights: Any = None) -> Interval:
        """Bounds that should hold each row's actual value with probability `level`. X is as for `predict`.

        `weights` are the new rows' own, 1 by default. Bounds that the summary cannot support are NaN.
        """
        test_df = self._joined((each.targets, np.full(len(each.targets), each.test_df)) for each in self._leverages)
        table, quantile = read_features(X), t_quantile(level, test_df)
        own = error_variances(weights, table.length) * self._statistics.residual_sd**2
        predicted, fitted = self._predict_with_variances(table)
        margin = quantile * np.sqrt(own + fitted)
        bounds = predicted - margin, predicted + margin
        return Interval(*(bound[:, 0] if self._schema.flat else bound for bound in bounds))

    def _write(self, archive: Archive) -> None:
        archive.finish(with_provenance(write_model(self._schema, self._options, self._cohorts), self._provenance))

    @classmethod
    def _restore(cls, contents: Contents) -> Self:
        return cls(*read_model(contents))._with_provenance(Provenance.read(contents.manifest))

    def __repr__(self) -> str:
        schema = self._schema
        return f"<{type(self).__name__}: {schema.p} features, {schema.k} targets, {self.n_rows:,} rows>"
