"""Solving or tuning a state as the options say, and presenting the model."""

import argparse
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from streamridge import RidgeModel, StreamingRidge
from streamridge.cli.errors import CommandError
from streamridge.cli.states import check_output, open_state
from streamridge.files import replacing

_FIGURES_PER_TARGET = ("alpha", "intercept", "intercept_std_error", "r2", "residual_sd", "effective_df")


@dataclass(frozen=True)
class Result:
    model: RidgeModel
    curve: dict[str, Any] | None = None  # the error at each alpha that was tried
    tuned_by: str | None = None

    def as_json(self) -> dict[str, Any]:
        """One entry per target, whether there is one or many. A figure that the model cannot give is null."""
        model, report = self.model, self.model.report

        def by_feature(values: Any) -> list[dict[str, Any]]:
            return [dict(zip(model.features, _plain(row), strict=True)) for row in np.atleast_2d(values)]

        figures = {name: _plain(np.atleast_1d(getattr(model, name))) for name in _FIGURES_PER_TARGET}
        figures |= {"coef": by_feature(model.coef), "std_errors": by_feature(model.std_errors)}
        return {
            "n_rows": model.n_rows,
            "features": list(model.features),
            "targets": {
                target: {name: values[index] for name, values in figures.items()}
                for index, target in enumerate(model.targets)
            },
            "solver": report.solver,
            "rank": _plain(report.rank),
            "digits": _plain(report.digits),
            "tuning": self.curve,
        }

    def __str__(self) -> str:
        return "\n".join(filter(None, [str(self.model.summary()), self.tuned_by]))


def solving_changes(options: argparse.Namespace) -> dict[str, Any]:
    """--alpha and --solver, where given, as arguments of StreamingRidge."""
    alpha = options.alpha[0] if options.alpha and len(options.alpha) == 1 else options.alpha
    return {name: value for name, value in {"alpha": alpha, "solver": options.solver}.items() if value is not None}


def check_tuning_options(options: argparse.Namespace, other_files: list[str]) -> None:
    """Find what is wrong with them before the rows are read."""
    if options.plot:
        from matplotlib.backend_bases import FigureCanvasBase  # an extra of its own

        check_output(options.plot, other_files)
        if Path(options.plot).suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
            raise CommandError(f"cannot tell a picture format from {options.plot}; end the name in .png, .svg or .pdf")


def solve(ridge: StreamingRidge, options: argparse.Namespace) -> Result:
    """Under --tune, this also sets the state's alpha to the best one."""
    if not (options.tune or options.plot):
        return Result(ridge.solve())
    tuning = ridge.tune(options.alphas)
    if options.plot:
        with replacing(options.plot) as file:
            tuning.plot().savefig(file, format=Path(options.plot).suffix[1:].lower())
    curve = {"alphas": _plain(tuning.alphas), "errors": _plain(tuning.errors), "best_alpha": _plain(tuning.best_alpha)}
    if not options.tune:
        return Result(ridge.solve(), curve)
    ridge.configure(alpha=tuning.best_alpha)
    span = f"{len(tuning.alphas)} values from {min(tuning.alphas):.3g} to {max(tuning.alphas):.3g}"
    return Result(tuning.model, curve, f"Alpha was chosen by {tuning.method} among {span}.")


def open_for_solving(options: argparse.Namespace) -> StreamingRidge | RidgeModel:
    """The state that `show` or `predict` names, with --alpha and --solver applied."""
    state, changes = open_state(options.state), solving_changes(options)
    if isinstance(state, StreamingRidge):
        state.configure(**changes)
    elif changes or getattr(options, "tune", None) or getattr(options, "plot", None):
        raise CommandError(f"{options.state} is a fitted model, which cannot be solved again; give the stream's state")
    return state


def _plain(values: Any) -> Any:
    """Numbers as JSON can hold them: it has no NaN or infinity."""
    if isinstance(values, np.ndarray | np.generic):
        values = values.tolist()
    if isinstance(values, list | tuple):
        return [_plain(value) for value in values]
    return values if math.isfinite(values) else None
