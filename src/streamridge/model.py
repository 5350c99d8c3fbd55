"""A fitted model: frozen coefficients, and what is known of them."""

from functools import cached_property
from typing import Any, Self

from streamridge.analysis.inference.intervals import Forecast, Interval, Leverage, leverages
from streamridge.analysis.inference.results import Results
from streamridge.coefficients import LinearModel
from streamridge.formats.checkpoint import Archive, Contents, Storable, read_model, write_model
from streamridge.formats.checkpoint.models import with_provenance
from streamridge.formats.provenance import Provenance
from streamridge.inputs.forms import read_features
from streamridge.inputs.schema import Schema
from streamridge.options import Options
from streamridge.predicting.predictor import FIRST_PLAN
from streamridge.solving.cohorts import CohortFit, Lines


class RidgeModel(LinearModel, Results, Storable):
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

    def _forecast(self, X: Any) -> Forecast:
        table = read_features(X)
        means = self._predictor.by_target(table, FIRST_PLAN, self._is_tolerant)
        return Forecast(table, means, None, self._schema, self._leverages, self._options)

    def predict_sd(self, X: Any) -> Any:
        """Shaped like `predict(X)`: how uncertain each prediction is as the mean of such rows, without their noise."""
        return self._forecast(X).sd()

    def predict_interval(self, X: Any, level: float = 0.95, *, weights: Any = None) -> Interval:
        """Bounds that should hold each row's actual value with probability `level`. X is as for `predict`.

        `weights` are the new rows' own, 1 by default. Bounds that the summary cannot support are NaN.
        """
        return self._forecast(X).interval(self._statistics, level, weights)

    def _write(self, archive: Archive) -> None:
        archive.finish(with_provenance(write_model(self._schema, self._options, self._cohorts), self._provenance))

    @classmethod
    def _restore(cls, contents: Contents) -> Self:
        return cls(*read_model(contents))._with_provenance(Provenance.read(contents.manifest))

    def __repr__(self) -> str:
        schema = self._schema
        return f"<{type(self).__name__}: {schema.p} features, {schema.k} targets, {self.n_rows:,} rows>"
