"""Presenting a fitted model, as text or as JSON."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamridge import KeyedModel, RidgeModel, SharedModel
from streamridge.cli.keys import cells_of
from streamridge.cli.omissions import counted
from streamridge.cli.reading.labels import spelling
from streamridge.cli.states import Model

_FIGURES_PER_TARGET = ("r2", "residual_sd", "effective_df")
_UNSHARED_FIGURES = ("alpha", "l1", "intercept", "intercept_std_error")


@dataclass(frozen=True)
class ClusterColumn:
    column: str
    folds: int | None

    def __str__(self) -> str:
        return (
            f"The values of {self.column!r} are spread over {self.folds} folds (see --folds). "
            "Values that share a fold count as one cluster."
        )


@dataclass(frozen=True)
class Result:
    model: Model
    curve: dict[str, Any] | None = None  # the error at each alpha that was tried
    tuned_by: str | None = None
    unsolved: str | None = None  # how many keys have no fit, and why one has none
    clusters: ClusterColumn | None = None  # if the errors are clustered by a column

    def as_json(self) -> dict[str, Any]:
        """One entry per target, whether there is one or many. A figure that the model cannot give is null."""
        model = self.model
        figures = _figures(model) if isinstance(model, RidgeModel | SharedModel) else {}
        if isinstance(model, KeyedModel):
            figures |= _keyed_figures(model) | {"unsolved": self.unsolved}
        return dict(plain(figures | {"clusters": self.clusters and vars(self.clusters), "tuning": self.curve}))

    def as_text(self, most_keys: int | None = None) -> str:
        model = self.model
        table = str(model.summary()) if isinstance(model, RidgeModel | SharedModel) else _keyed_table(model, most_keys)
        return "\n".join(filter(None, [table, str(self.clusters or ""), self.unsolved, self.tuned_by]))


def _figures(model: RidgeModel | SharedModel) -> dict[str, Any]:
    names = _FIGURES_PER_TARGET + (_UNSHARED_FIGURES if isinstance(model, RidgeModel) else ())
    figures: dict[str, Any] = {name: np.atleast_1d(getattr(model, name)) for name in names}
    for name in ("coef", "std_errors", "p_values"):
        figures[name] = [dict(zip(model.features, row, strict=True)) for row in np.atleast_2d(getattr(model, name))]
    return {
        "n_rows": model.n_rows,
        "features": model.features,
        "targets": {
            target: {name: values[index] for name, values in figures.items()}
            for index, target in enumerate(model.targets)
        },
        "errors": model.errors,
        "solver": model.report.solver,
        "rank": model.report.rank,
        "digits": model.report.digits,
    }


def _keyed_figures(model: KeyedModel) -> dict[str, Any]:
    shape = (len(model.keys), len(model.targets))
    is_shared = isinstance(model, SharedModel)
    intercepts = np.reshape(model.intercept, shape).tolist()
    coefs = [] if is_shared else np.reshape(model.coef, (*shape, -1)).tolist()

    def by_target(number: int) -> dict[str, Any]:
        if is_shared:
            pairs = zip(model.targets, intercepts[number], strict=True)
            return {target: {"intercept": intercept} for target, intercept in pairs}
        fits = zip(model.targets, intercepts[number], coefs[number], strict=True)
        return {
            target: {"intercept": intercept, "coef": dict(zip(model.features, coef, strict=True))}
            for target, intercept, coef in fits
        }

    return {
        "features": model.features,
        "keys": [{"key": key, "targets": by_target(number)} for number, key in enumerate(model.keys)],
    }


def _keyed_table(model: KeyedModel, most_keys: int | None) -> str:
    figures = _keyed_figures(model)
    rows = [
        [", ".join(cells_of(entry["key"])), target, fit["intercept"], *fit["coef"].values()]
        for entry in figures["keys"][:most_keys]
        for target, fit in entry["targets"].items()
    ]
    table = aligned(["key", "target", "intercept", *figures["features"]], rows)
    unshown = len(figures["keys"][most_keys:]) if most_keys else 0
    return f"{table}\nand {counted(unshown, 'more key')}, which `streamridge show` lists" if unshown else table


def aligned(header: list[str], rows: list[list[Any]]) -> str:
    """A table with its text to the left and its numbers to the right. A dash stands for NaN."""

    def shown(cell: Any) -> str:
        if isinstance(cell, str):
            return cell if cell.isprintable() else repr(cell)
        return f"{cell:,}" if isinstance(cell, int) else f"{cell:.6g}" if math.isfinite(cell) else "-"

    lines = [list(map(shown, row)) for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    formats = [f"{'<' if isinstance(cell, str) else '>'}{width}" for cell, width in zip(rows[0], widths, strict=True)]
    return "\n".join("  ".join(map(format, line, formats)) for line in lines)


def plain(values: Any) -> Any:
    """As JSON can hold them: it has no NaN, infinity or dates."""
    if isinstance(values, np.ndarray | np.generic):
        values = values.tolist()
    if isinstance(values, dict):
        return {key: plain(value) for key, value in values.items()}
    if isinstance(values, list | tuple):
        return list(map(plain, values))
    if isinstance(values, float):
        return values if math.isfinite(values) else None
    return values if isinstance(values, int | None) else spelling(values)
