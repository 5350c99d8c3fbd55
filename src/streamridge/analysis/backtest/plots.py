"""The picture of a backtest: its errors above its coefficients, over time."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from streamridge.analysis.backtest.findings import named_details
from streamridge.analysis.backtest.progress import Progress
from streamridge.analysis.tuning.legends import MOST_NAMED, add_legend, shortened
from streamridge.memory import Decay, Window

_ERROR_POINTS = 64  # few enough for each to be a steady mean
_SETTLED = 0.1  # the share of the rows after which the coefficients set the scale


def _described(memory: Decay | Window | None) -> str:
    if memory is None:
        return "all rows"
    unit = "" if memory.timed else " rows"
    text = f"half-life {memory.half_life}" if isinstance(memory, Decay) else f"window {memory.size}"
    return text.replace(", 0:00:00", "") + unit


def _draw_errors(axes: Axes, progress: Progress, moments: np.ndarray) -> None:
    """A line for each memory at its best alpha, or for each alpha if there is one memory."""
    history, errors = progress.history, progress.errors()
    cells = list(enumerate(errors.argmin(axis=1))) if len(errors) > 1 else [(0, a) for a in range(errors.shape[1])]
    cells = sorted(cells, key=errors.__getitem__)[:MOST_NAMED]
    starts = np.arange(0, len(moments), -(-len(moments) // _ERROR_POINTS))
    squares, weights = np.add.reduceat(history.squares, starts), np.add.reduceat(history.weights, starts)
    squares = squares.reshape(len(starts), *errors.shape)
    scored, lines, names = weights > 0, [], []
    for rank, (memory, alpha) in enumerate(cells):
        means = squares[scored, memory, alpha] / weights[scored]
        lines += axes.plot(moments[starts[scored]], means, linewidth=1 if rank else 2, zorder=2 if rank else 3)
        penalty = ", ".join(f"{value:.3g}" for value in np.atleast_1d(progress.alphas[alpha])[:3])
        span = _described(progress.state_of(memory, alpha).options.memory)
        names.append(f"{span}, alpha {penalty}: {errors[memory, alpha]:.4g}")
    add_legend(axes, lines, names)
    if axes.dataLim.y1 > 20 * axes.dataLim.y0 > 0:
        axes.set_yscale("log")
    axes.set(title="Error on rows not yet learned", ylabel="mean squared error")


def draw(progress: Progress, memory: int, alpha: int, target: int) -> Figure:
    history, schema, is_keyed = progress.history, progress.schema, progress.states[0].keys is not None
    assert history.fits is not None
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    error_axes, coef_axes = figure.subplots(2, 1, sharex=True)
    is_timed = bool((np.diff(history.times) >= 0).all()) and not np.isnan(history.times[0])
    moments = (history.times * 1e6).astype("M8[us]") if is_timed else np.arange(len(history.times)) * history.period
    _draw_errors(error_axes, progress, moments)

    coefs = named_details(history.fits, schema.p)["coef"][:, memory * len(progress.alphas) + alpha, target]
    settled = np.nan_to_num(coefs[int(_SETTLED * len(coefs)) :])
    largest = np.argsort(-np.abs(settled).mean(axis=0), kind="stable")[:MOST_NAMED]
    lines = coef_axes.plot(moments, coefs[:, largest], "." if is_keyed else "-", markersize=3, linewidth=1)
    add_legend(coef_axes, lines, [shortened(schema.features[feature]) for feature in largest])
    if len(largest) and (margin := 0.1 * np.ptp(shown := settled[:, largest])) > 0:  # the first fits may be wild
        coef_axes.set_ylim(shown.min() - margin, shown.max() + margin)
    which = "Coefficients" if len(largest) == schema.p else f"The {len(largest)} largest coefficients"
    title = f"{which} for {shortened(schema.targets.names[target])}{', of a sample of the keys' * is_keyed}"
    coef_axes.set_title(title, parse_math=False, usetex=False)
    coef_axes.set(xlabel="time (UTC)" if is_timed else "row", ylabel="coefficient")
    for axes in (error_axes, coef_axes):
        axes.grid(alpha=0.3)
    return figure
