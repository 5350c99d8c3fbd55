"""The picture of a tuning: the error curve beside the trace of the coefficients."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from streamridge.analysis.tuning.legends import MOST_NAMED, add_legend, shortened
from streamridge.kernels.columns import Floats

if TYPE_CHECKING:
    from streamridge.analysis.tuning.choice import Tuning


class Curves(NamedTuple):
    """The errors along one of the two penalties."""

    penalty: str
    values: Floats
    errors: Floats
    """(values, k)"""
    best: Floats
    """Each target's value."""


def _draw_lines(axes: Axes, values: Floats, columns: Floats, names: Sequence[str], named: Sequence[int]) -> None:
    """A line for each column: the `named` ones in colour, and any others in grey behind them."""
    order = np.argsort(values)
    values, columns, marker = values[order], columns[order], "." if len(values) < 20 else ""
    if (others := np.delete(columns, named, axis=1)).size:
        axes.plot(values, others, color="0.8", linewidth=0.7)
    lines = axes.plot(values, columns[:, named], marker=marker)
    if len(names) > 1:
        add_legend(axes, lines, [shortened(names[index]) for index in named])


def _scale_penalties(axes: Axes, values: Floats, name: str) -> None:
    if values.min() > 0:
        axes.set_xscale("log")
    elif values.max() > 0:  # a logarithmic axis has no place for zero
        axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(values[values > 0].min())))
    axes.set_xlabel(name)
    axes.grid(alpha=0.3)


def draw(tuning: "Tuning", curves: Curves, target: int, trace: Floats) -> Figure:
    """`trace` is (values, p), for the target at this position."""
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    curve_axes, trace_axes = figure.subplots(1, 2, sharex=True)
    (penalty, values, errors, best), model = curves, tuning.model
    chosen = np.argmax(values[:, None] == best, axis=0)
    for axes in (curve_axes, trace_axes):
        _scale_penalties(axes, values, penalty)

    _draw_lines(curve_axes, values, errors, model.targets, sorted({*range(len(best))[: MOST_NAMED - 1], target}))
    for axes in (curve_axes, trace_axes):  # after the curve has set the limits, which a lone line would collapse
        axes.axvline(best[target], color="0.3", linestyle="--", linewidth=1)
    curve_axes.plot(best, errors[chosen, np.arange(len(best))], "ko", markersize=5)
    if np.nanmax(errors) > 20 * np.nanmin(errors) > 0:
        curve_axes.set_yscale("log")
    whose = " for the traced target" if np.ptp(best) else ""
    curve_axes.set(
        title=f"{tuning.method.capitalize()}\nbest {penalty} {best[target]:.3g}{whose}", ylabel="mean squared error"
    )

    largest = np.argsort(-np.abs(trace[chosen[target]]), kind="stable")[:MOST_NAMED]
    _draw_lines(trace_axes, values, trace, model.features, largest.tolist())
    title = f"{'Ridge' if penalty == 'alpha' else 'Lasso'} trace of {shortened(model.targets[target])}"
    trace_axes.set_title(title, parse_math=False, usetex=False)
    trace_axes.set_ylabel("coefficient per SD of its feature")
    return figure
