"""A fitted model: frozen coefficients, and what is known of them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from streamridge.checkpoint import Contents, Storable, read_model, write_model
from streamridge.errors import InputError, NoDataError
from streamridge.export import Exportable
from streamridge.inference.influence import influences
from streamridge.inference.intervals import Interval, Leverage, error_variances, fitted_variances, t_quantile
from streamridge.inference.statistics import Statistics, r2, statistics
from streamridge.inference.table import SummaryTable, TargetFit
from streamridge.inputs.forms import one_row, read_features
from streamridge.inputs.records import row_picker
from streamridge.inputs.schema import Schema
from streamridge.inputs.tables import Table
from streamridge.kernels.columns import FIELDS, Floats, address_of
from streamridge.kernels.predict import make_plan, predict_row, workspace
from streamridge.kernels.refine import INTERCEPT, LEVEL, RESIDUAL
from streamridge.memory import Decay
from streamridge.moments import Moments, Share
from streamridge.options import Options
from streamridge.plugin import read_only
from streamridge.predicting import predict_array, predict_table
from streamridge.solving.fit import Fit, Part, fit
from streamridge.solving.system import Objective, System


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
        return max(float(fit.found[:, RESIDUAL].max()) for fit in self._fits)

    def __repr__(self) -> str:
        return (
            f"Report(solver={self.solver!r}, rank={self.rank}, digits={self.digits}, "
            f"iterations={self.iterations}, residual={self.residual:.1e})"
        )


class RidgeModel(Storable, Exportable):
    """What `StreamingRidge.solve` returns. It never changes, and is safe to share between threads."""

    _kind = "model"

    def __init__(self, schema: Schema, options: Options, parts: list[Part]) -> None:
        self._schema, self._options, self._parts = schema, options, parts
        self._coef = read_only(np.ascontiguousarray(self._by_target([part.fit.coef for part in parts])))
        self._row_space: tuple[Any, ...] | None = None

    def _by_target(self, figures: Sequence[Any]) -> Floats:
        """Join the parts' figures, which have a row for each of their targets."""
        if len(figures) == 1:
            return np.asarray(figures[0])
        return np.concatenate(figures)[np.argsort([target for part in self._parts for target in part.targets])]

    def _shaped(self, by_target: Floats) -> Any:
        """Without the axis of targets if y was one-dimensional."""
        if not self._schema.flat:
            return read_only(by_target.copy())
        return by_target.item(0) if by_target.ndim == 1 else read_only(by_target[0].copy())

    @property
    def coef(self) -> Floats:
        """(p,) for one-dimensional y, and otherwise (k, p). Read-only."""
        return self._coef[0] if self._schema.flat else self._coef

    @property
    def intercept(self) -> Any:
        """A float for one-dimensional y, and otherwise (k,)."""
        return self._shaped(self._by_target([part.fit.found[:, INTERCEPT] for part in self._parts]))

    @property
    def alpha(self) -> Any:
        """Shaped like `intercept`."""
        return self._shaped(self._by_target([part.fit.alpha for part in self._parts]))

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that `predict` needs."""
        return self._schema.columns.names

    @property
    def categorical(self) -> tuple[str, ...]:
        return tuple(self._schema.levels)

    @property
    def features(self) -> tuple[str, ...]:
        """The name of each coefficient: the numeric columns, then each level as `column=level`."""
        return self._schema.features

    @property
    def targets(self) -> tuple[str, ...]:
        return self._schema.targets.names

    @property
    def n_rows(self) -> int:
        """The rows in this fit: those still remembered and not weighted zero, for the target that has most."""
        return max(part.fit.system.moments.rows for part in self._parts)

    @property
    def report(self) -> Report:
        return Report([part.fit for part in self._parts])

    @cached_property
    def _statistics(self) -> Statistics:
        found = [statistics(part.fit, isinstance(self._options.memory, Decay)) for part in self._parts]
        return Statistics(*map(self._by_target, zip(*found, strict=True)))

    @property
    def r2(self) -> Any:
        """The share of the target's variation that the fit explains, about zero if there is no intercept.

        This and the statistics below are shaped like `intercept`, and are NaN where the summary cannot support them.
        """
        return self._shaped(self._by_target([r2(part.fit) for part in self._parts]))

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
        for targets, solved in self._parts:
            for position, (target, explained) in enumerate(zip(targets, r2(solved), strict=True)):
                found = Statistics(*(field[target] for field in self._statistics))
                fits[target] = TargetFit(self.targets[target], solved, position, explained, found)
        report = self.report
        footer = (
            f"Solver {report.solver}, rank {report.rank} of {self._schema.p}, about {report.digits:g} correct digits."
        )
        return SummaryTable([fits[target] for target in sorted(fits)], self.features, footer)

    @cached_property
    def _plans(self) -> Floats:
        fits, p = [part.fit for part in self._parts], self._schema.p
        centre = fits[0].system.moments.means[:p]
        levels = [fits[0].found[:, LEVEL]]
        levels += [fit.found[:, LEVEL] + fit.coef @ (centre - fit.system.moments.means[:p]) for fit in fits[1:]]
        return make_plan(centre, self._by_target(levels), self._coef)[None]

    def _predict(self, table: Table, tolerant: bool = True) -> Floats:
        return predict_table(table, self._schema, self._plans, tolerant, self._options.threads)

    def predict(self, X: Any) -> Floats:
        """One prediction per row: (n,) for one-dimensional y, and otherwise (n, k).

        An invalid row raises `InputError`, or under `on_invalid="skip"` is predicted as NaN.
        """
        out = predict_array(X, self._schema, self._plans, self._options.threads)
        if out is None:
            out = self._predict(read_features(X), self._options.on_invalid == "skip")
        return out[:, 0] if self._schema.flat else out

    def predict_one(self, x: Any) -> Any:
        """The prediction for a dict or a 1-D array: a float for one-dimensional y, and otherwise (k,)."""
        table, plan, scratch, pick, _ = self._row_space or self._prepare_rows()
        if table is not None:
            row = pick(x) if type(x) is dict and pick is not None else x
            if type(row) is np.ndarray:
                prediction = predict_row(table, plan, scratch, id(row))
                if prediction == prediction:
                    return prediction
        predictions = self.predict(one_row(x, "x"))
        if len(predictions) != 1:
            raise InputError(f"x has {len(predictions)} rows; expected one. For several, use predict")
        return predictions.item(0) if self._schema.flat else predictions[0]

    @cached_property
    def _leverages(self) -> list[Leverage]:
        groups = ((np.take(targets, some), found) for targets, fit in self._parts for some, found in influences(fit))
        return [Leverage(targets, found) for targets, found in groups]

    def predict_interval(self, X: Any, level: float = 0.95, *, weights: Any = None) -> Interval:
        """Bounds that should hold each row's actual value with probability `level`. X is as for `predict`.

        `weights` are the new rows' own, 1 by default. Bounds that the summary cannot support are NaN.
        """
        table, options, found = read_features(X), self._options, self._statistics
        unit = t_quantile(level, found.residual_df) * np.where(found.withheld == "", found.residual_sd, np.nan)
        own, predicted = error_variances(weights, table.length), self._predict(table, options.on_invalid == "skip")
        margin = unit * np.sqrt(own + fitted_variances(table, self._schema, self._leverages, options.threads))
        bounds = predicted - margin, predicted + margin
        return Interval(*(bound[:, 0] if self._schema.flat else bound for bound in bounds))

    def _prepare_rows(self) -> tuple[Any, ...]:
        schema, scratch = self._schema, workspace(self._schema.p, 1, 1)[1]
        table = np.zeros((schema.p, FIELDS), np.int64) if schema.flat and schema.is_plain else None
        pick = row_picker(schema.numeric) if schema.columns.given else None
        self._row_space = space = (table, address_of(self._plans), address_of(scratch), pick, (scratch, self._plans))
        return space

    def _contents(self) -> Contents:
        return write_model(self._schema, self._options, self._parts)

    @classmethod
    def _restore(cls, contents: Contents) -> Self:
        return cls(*read_model(contents))

    def __repr__(self) -> str:
        schema = self._schema
        return f"<{type(self).__name__}: {schema.p} features, {schema.k} targets, {self.n_rows:,} rows>"


def fit_parts(
    shares: list[Share], schema: Schema, objective: Objective, options: Options, last_coef: Floats | None = None
) -> list[Part]:
    """Solve each share of a summary with the options' alpha and solver."""
    alphas, parts = schema.alphas(options.alpha), []
    for targets, folds in shares:
        moments = Moments.total(folds)
        if not moments.weight > 0:
            which = f" for target {schema.targets.names[targets[0]]!r}" if len(shares) > 1 else ""
            raise NoDataError(f"no data{which}: every row has been forgotten or has no weight; update with more rows")
        start = last_coef if last_coef is None or len(shares) == 1 else last_coef[targets]
        parts.append(
            Part(targets, fit(System(moments, objective), [alphas[t] for t in targets], options.solver, start))
        )
    return parts
