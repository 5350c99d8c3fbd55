"""A model's coefficients and statistics as a table, in plain text or HTML."""

import math
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any, NamedTuple

import numpy as np

from streamridge.inference.intervals import t_quantile
from streamridge.inference.statistics import Statistics
from streamridge.kernels.columns import Floats
from streamridge.kernels.refine import INTERCEPT
from streamridge.solving.fit import Fit

_ABSENT = "-"
_SHRUNK = "With a penalty, standard errors show sampling noise but not shrinkage, so there are no tests."
_OPEN = "A term without a standard error is constant, or collinear with others."
_WEIGHTED = "Weights count as inverse variances; the residual SD is that of a row of weight 1."


class TargetFit(NamedTuple):
    """What the table says of one target."""

    name: str
    fit: Fit
    position: int
    """Among the targets of `fit`."""
    r2: float
    statistics: Statistics
    """This target's entry of each field."""


class _Section(NamedTuple):
    heading: list[str]
    cells: list[list[str]]
    """The column titles, then a row for each term."""
    notes: list[str]


def printable(name: str) -> str:
    """With control characters spelled out, so that a name can neither break a line nor command a terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in name)


def _number(value: Any, digits: int = 6) -> str:
    return f"{value + 0.0:.{digits}g}" if math.isfinite(value) else _ABSENT


def _tests(coef: Floats, errors: Floats, residual_df: Any) -> dict[str, list[str]]:
    from scipy.special import stdtr  # slow to import

    t, margin = coef / np.where(errors > 0, errors, np.nan), t_quantile(0.95, residual_df) * errors
    return {
        "t": [_number(value, 4) for value in t],
        "p": ["<1e-300" if value < 1e-300 else _number(value, 3) for value in 2 * stdtr(residual_df, -np.abs(t))],
        "2.5%": [*map(_number, coef - margin)],
        "97.5%": [*map(_number, coef + margin)],
    }


def _section(target: TargetFit, features: Sequence[str]) -> _Section:
    name, fit, position, r2, found = target
    system, alpha = fit.system, fit.alpha[position]
    penalised, weighted = np.any(alpha * system.penalty > 0), system.moments.weight != system.moments.rows
    terms, coef, errors = [*map(printable, features)], fit.coef[position], found.std_errors
    if system.objective.fit_intercept:
        terms, coef = ["(intercept)", *terms], np.append(fit.outcomes[position, INTERCEPT], coef)
        errors = np.append(found.intercept_std_error, errors)
    columns = {"term": terms, "coef": [*map(_number, coef)]}
    if found.withheld:
        notes = [f"No standard errors: {found.withheld}."]
    else:
        columns["std error"] = [_number(error, 4) for error in errors]
        columns |= {} if penalised else _tests(coef, errors, found.residual_df)
        applies = {_SHRUNK: penalised, _OPEN: np.isnan(errors).any(), _WEIGHTED: weighted}
        notes = [note for note, wanted in applies.items() if wanted]
    heading = [
        f"Ridge fit of {printable(name)}: {system.moments.rows:,} rows, alpha {_number(alpha)}",
        f"R^2 {_number(r2)}, residual SD {_number(found.residual_sd)}, "
        f"effective degrees of freedom {_number(found.effective_df)}",
    ]
    return _Section(heading, [list(columns), *map(list, zip(*columns.values(), strict=True))], notes)


def _as_text(section: _Section) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*section.cells, strict=True)]
    titles, *rows = (
        "  ".join([term.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]) for term, *figures in section.cells
    )
    yield from (*section.heading, "", titles, "-" * len(titles), *rows, "", *section.notes)


def _as_html(section: _Section) -> Iterator[str]:
    def row(tag: str, cells: list[str]) -> str:
        term, *figures = map(escape, cells)
        others = "".join(f'<{tag} style="text-align: right">{figure}</{tag}>' for figure in figures)
        return f'<tr><th style="text-align: left">{term}</th>{others}</tr>'

    titles, *rows = section.cells
    yield f"<p>{'<br/>'.join(map(escape, section.heading))}</p>"
    yield f"<table><thead>{row('th', titles)}</thead><tbody>"
    yield from (row("td", cells) for cells in rows)
    yield "</tbody></table>"
    yield from (f"<p>{escape(note)}</p>" for note in section.notes)


class SummaryTable:
    """Print it, or leave it as the last value of a notebook cell."""

    def __init__(self, fits: Sequence[TargetFit], features: Sequence[str], footer: str) -> None:
        self._sections, self._footer = [_section(fit, features) for fit in fits], printable(footer)

    def __repr__(self) -> str:
        return "\n\n".join("\n".join(_as_text(section)).rstrip() for section in self._sections) + f"\n\n{self._footer}"

    def _repr_html_(self) -> str:
        body = "\n".join(line for section in self._sections for line in _as_html(section))
        # These classes keep MathJax, in its versions 2 and 3, from reading dollar signs in names as formulas.
        return f'<div class="tex2jax_ignore mathjax_ignore">\n{body}\n<p>{escape(self._footer)}</p>\n</div>'
