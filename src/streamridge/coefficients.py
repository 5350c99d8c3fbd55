"""Frozen coefficients, and predicting from them."""

import json
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from streamridge.analysis.inference.results import Results
from streamridge.errors import InputError
from streamridge.formats.export import Exportable
from streamridge.formats.provenance import Provenance
from streamridge.inputs.forms import one_row
from streamridge.inputs.schema import Schema
from streamridge.kernels.columns import Floats
from streamridge.kernels.predicting.predict import make_plans
from streamridge.options import Options
from streamridge.plugin import read_only
from streamridge.predicting.predictor import FIRST_PLAN, Predictor, only_prediction
from streamridge.solving.cohorts import Lines
from streamridge.terms import Term

_STATISTICS = {"intercept_std_error", "predict_interval", "predict_sd"} | {n for n in vars(Results) if n[0] != "_"}
"""The members that a `RidgeModel` has beyond its coefficients."""


class UnservedError(InputError, AttributeError):
    """A member that only another kind of model has. It is an `AttributeError` too, so that `hasattr` works."""


class WithoutStatistics:
    """Says what has the members that it lacks. A `RidgeModel` is not one, as `__getattr__` slows every lookup."""

    def _what_serves(self, name: str) -> str:
        """Why this model lacks a member of `RidgeModel`, and where to get it."""
        return f"it keeps only one key's coefficients; for that key's own rows, use keyed[key].solve().{name}"

    if not TYPE_CHECKING:  # which would take any name for a member

        def __getattr__(self, name: str) -> Any:
            if name in _STATISTICS and not hasattr(type(self), name):
                raise UnservedError(f"a {type(self).__name__} has no {name}: {self._what_serves(name)}")
            return object.__getattribute__(self, name)


class FrozenLines:
    """What every fitted model has. It never changes, and is safe to share between threads."""

    _provenance = Provenance()

    def __init__(self, schema: Schema, options: Options, lines: Lines) -> None:
        self._schema, self._options, self._lines = schema, options, lines

    def __getstate__(self) -> dict[str, Any]:
        """Without the predictor, which holds addresses."""
        return {name: value for name, value in vars(self).items() if name != "_predictor"}

    def _sd_of_one(self, x: Any, **keys: Any) -> Any:
        """A model that has no `predict_sd` says why."""
        model: Any = self
        return only_prediction(model.predict_sd(one_row(x, "x"), **keys))

    def _with_provenance(self, provenance: Provenance) -> Self:
        """A model that may be in others' hands is never changed, so the same fit of a later stream is a copy."""
        if provenance == self._provenance:
            return self
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _provenance=provenance)
        return twin

    def _shaped(self, by_target: Floats) -> Any:
        """Read-only, and without the axis of targets if y was one-dimensional."""
        if not self._schema.flat:
            return read_only(by_target)
        return by_target.item(0) if by_target.ndim == 1 else read_only(by_target[0])

    @property
    def alpha(self) -> Any:
        """A float for one-dimensional y, and otherwise (k,)."""
        return self._shaped(np.array(self._schema.alphas(self._options.alpha)))

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that `predict` needs."""
        return self._schema.columns.names

    @property
    def categorical(self) -> tuple[str, ...]:
        return tuple(self._schema.levels)

    @property
    def terms(self) -> tuple[Term, ...]:
        """Those of `terms=` and of `add_columns`; empty if the features are just the columns."""
        return self._schema.terms

    @property
    def features(self) -> tuple[str, ...]:
        """The name of each coefficient: a numeric column, a level as `column=level`, or a feature of a term."""
        return self._schema.features

    @property
    def targets(self) -> tuple[str, ...]:
        return self._schema.targets.names

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of its stream's, from when it was solved."""
        return dict(json.loads(self._provenance.metadata))

    @property
    def clock(self) -> datetime | None:
        """Its stream's newest event time when it was solved, in UTC; None unless the memory is measured in time."""
        return self._provenance.clock

    @property
    def positions(self) -> dict[str, int]:
        """One past the highest offset that its stream had seen from each source when it was solved."""
        return dict(self._provenance.positions)

    @cached_property
    def _predictor(self) -> Predictor:
        plans = make_plans(self._lines.centres, self._lines.levels, self._lines.coefs)
        return Predictor(self._schema, plans, self._options.threads)

    @cached_property
    def _is_tolerant(self) -> bool:
        return self._options.on_invalid == "skip"


class LinearModel(FrozenLines, Exportable):
    """One set of coefficients, and its predictions."""

    @cached_property
    def coef(self) -> Floats:
        """(p,) for one-dimensional y, and otherwise (k, p). Read-only."""
        coef: Floats = self._shaped(np.ascontiguousarray(self._lines.coefs[0]))
        return coef

    @property
    def intercept(self) -> Any:
        """A float for one-dimensional y, and otherwise (k,)."""
        return self._shaped(self._lines.intercepts[0])

    def predict(self, X: Any) -> Any:
        """One prediction per row: (n,) for one-dimensional y, and otherwise (n, k).

        An invalid row raises `InputError`, or under `on_invalid="skip"` is predicted as NaN.
        """
        return self._predictor.many(X, FIRST_PLAN, self._is_tolerant)

    def predict_one(self, x: Any, *, return_sd: bool = False) -> Any:
        """The prediction for a dict or a 1-D array: a float for one-dimensional y, and otherwise (k,).

        With `return_sd`, it is a pair of that and its `predict_sd`.
        """
        mean = self._predictor.one(x, FIRST_PLAN, self._is_tolerant)
        return (mean, self._sd_of_one(x)) if return_sd else mean

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._schema.p} features, {self._schema.k} targets>"


class Coefficients(LinearModel, WithoutStatistics):
    """One key's model in a `KeyedModel`."""
