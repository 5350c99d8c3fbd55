"""Presenting a fitted model, as text or as JSON."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamridge import KeyedModel, RidgeModel, SharedModel
from streamridge.cli.keys import cells_of, has_key_statistics
from streamridge.cli.omissions import counted
from streamridge.cli.states import Model
from streamridge.inputs.labels import level_text

_STATISTICS = ("r2", "residual_sd", "effective_df", "std_errors")
_BY_FEATURE = ("coef", "std_errors", "p_values")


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
        note = getattr(model, "note", None)
        return "\n".join(filter(None, [table, note, str(self.clusters or ""), self.unsolved, self.tuned_by]))


def _fits(model: Model, names: Sequence[str], count: int) -> list[dict[str, dict[str, Any]]]:
    """For each of `count` fits, these figures by target."""
    features, targets = model.features, model.targets
    fits: list[dict[str, dict[str, Any]]] = [{target: {} for target in targets} for _ in range(count)]
    for name in names:
        figures = np.reshape(getattr(model, name), (count, len(targets), -1)).tolist()
        for fit, by_target in zip(fits, figures, strict=True):
            for target, values in zip(targets, by_target, strict=True):
                fit[target][name] = dict(zip(features, values, strict=True)) if name in _BY_FEATURE else values[0]
    return fits


def _figures(model: RidgeModel | SharedModel) -> dict[str, Any]:
    unshared = ("alpha", "l1", "intercept", "intercept_std_error") if isinstance(model, RidgeModel) else ()
    return {
        "n_rows": model.n_rows,
        "features": model.features,
        "targets": _fits(model, [*unshared, "coef", *_STATISTICS, "p_values"], count=1)[0],
        "errors": model.errors,
        "solver": model.report.solver,
        "rank": model.report.rank,
        "digits": model.report.digits,
    }


def _keyed_figures(model: KeyedModel) -> dict[str, Any]:
    names = ["intercept"] if isinstance(model, SharedModel) else ["intercept", "coef"]
    if has_key_statistics(model):
        names += ["intercept_std_error", *_STATISTICS]
    fits = zip(model.keys, _fits(model, names, len(model.keys)), strict=True)
    return {"features": model.features, "keys": [{"key": key, "targets": fit} for key, fit in fits]}


def _keyed_table(model: KeyedModel, most_keys: int | None) -> str:
    """With statistics, each row of coefficients has its standard errors below it."""
    entries, has_statistics = _keyed_figures(model)["keys"], has_key_statistics(model)
    rows = []
    for entry in entries[:most_keys]:
        for target, fit in entry["targets"].items():
            rows.append([", ".join(cells_of(entry["key"])), target, fit["intercept"], *fit["coef"].values()])
            if has_statistics:
                rows[-1] += [fit["r2"], fit["residual_sd"]]
                rows.append(["", "  std error", fit["intercept_std_error"], *fit["std_errors"].values(), "", ""])
    titles = ["R^2", "residual SD"] if has_statistics else []
    table = aligned(["key", "target", "intercept", *model.features, *titles], rows)
    unshown = len(entries[most_keys:]) if most_keys else 0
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
    return "\n".join("  ".join(map(format, line, formats)).rstrip() for line in lines)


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
    return values if isinstance(values, int | None) else level_text(values)
