"""Users' names in a figure: short, printable, and never read as markup."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from streamridge.analysis.inference.table import printable

MOST_NAMED = 10  # the length of matplotlib's colour cycle
_LONGEST_NAME = 32


def shortened(name: str) -> str:
    name = printable(name)
    kept = _LONGEST_NAME // 2 - 2  # at each end, since levels of one column differ only at theirs
    return name if len(name) <= _LONGEST_NAME else f"{name[:kept]}...{name[-kept:]}"


def add_legend(axes: Axes, lines: Sequence[Line2D], names: Sequence[str]) -> None:
    legend = axes.legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    for text in legend.get_texts():
        text.set(parse_math=False, usetex=False)
