"""A model's coefficients and statistics as a table, in plain text, in HTML or as a frame."""

import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

import numpy as np

from streamridge.analysis.inference.contrasts import INTERCEPT_NAME, Contrast, estimate
from streamridge.analysis.inference.references import against_references
from streamridge.analysis.inference.uncertainty import MISJUDGED, Uncertainty
from streamridge.errors import InputError
from streamridge.inputs.schema import Schema
from streamridge.inputs.vectors import shown
from streamridge.kernels.columns import Integers
from streamridge.solving.fit import Fit
from streamridge.store.records import Records

_ABSENT = "-"
_CLASSICAL = "Classical standard errors: they assume independent rows whose errors have equal variances."
_CLUSTERED = "Standard errors clustered by {unit} ({number:,} clusters): they assume only that {unit}s are independent."
_DECAYED = "Under decay they also assume a steady stream, whose features and coefficients keep their distribution."
_SHRUNK = "With a penalty, standard errors show sampling noise but not shrinkage, so tests need an alpha of 0."
_OPEN = "A term without a standard error is constant, or collinear with others."
_MISJUDGED = f"Some terms have no standard error: {MISJUDGED}."
_WEIGHTED = "Weights count as inverse variances; the residual SD is that of a row of weight 1."
_REFERENCES = "Each level is shown against its category's reference."
_BACKENDS = ("pandas", "polars", "pyarrow")


class TargetFit(NamedTuple):
    """What the table says of one target."""

    name: str
    heading: list[str]
    terms: Sequence[str]
    figures: Contrast
    """Each field has an entry for each term."""
    is_reference: np.ndarray
    has_errors: bool
    has_tests: bool
    notes: list[str]


def target_fits(schema: Schema, targets: Integers, found: Uncertainty, level: float) -> Iterator[TargetFit]:
    """`targets` are the model's numbers for those of `found`."""
    fit, forms, is_reference = found.fit, np.eye(1 + schema.p), np.zeros(1 + schema.p, bool)
    if schema.levels and not found.is_penalised and not fit.corner:
        forms, references = against_references(schema.layout, found.influence)
        is_reference[1:][references] = True
    listed = slice(0 if fit.objective.fit_intercept and fit.keys is None else 1, None)
    terms, is_reference = (INTERCEPT_NAME, *schema.features)[listed], is_reference[listed]
    estimates, *others = estimate(forms[listed], found, level)
    others = [np.where(is_reference, np.nan, field) for field in others]
    misjudged = found.misjudged(forms[listed]) & ~found.influence.leaves_open(forms[listed])
    for place, position in enumerate(found.targets.tolist()):
        name, withheld = schema.targets.names[targets[place]], found.withheld[place]
        figures = Contrast(estimates[place], *(field[place] for field in others))
        is_open = np.isnan(figures.std_error[~is_reference & ~misjudged]).any()
        notes = [f"No standard errors: {withheld}."] if withheld else _notes(fit, found.is_penalised, is_open)
        heading = _heading(name, fit, position, found.r2[place], found.residual_sd[place], found.effective_df)
        notes += [_MISJUDGED] * bool(misjudged.any() and not withheld)
        notes += [_REFERENCES] * bool(is_reference.any())
        yield TargetFit(name, heading, terms, figures, is_reference, not withheld, not found.is_penalised, notes)


def _notes(fit: Fit, is_penalised: bool, is_open: Any) -> list[str]:
    kind = _CLUSTERED.format(unit=fit.clusters.unit, number=fit.clusters.number) if fit.clusters else _CLASSICAL
    unweighted = Records(fit.moments.shape, fit.moments.values[None]).field("decay_sum").item()
    applies = {
        kind: True,
        _DECAYED: fit.objective.decays and not fit.clusters,
        _SHRUNK: is_penalised,
        _OPEN: is_open,
        _WEIGHTED: not fit.clusters and not math.isclose(fit.moments.weight, unweighted),
    }
    return [note for note, wanted in applies.items() if wanted]


def _heading(name: str, fit: Fit, position: int, explained: float, residual_sd: float, df: float) -> list[str]:
    keys, within = ("", "") if fit.keys is None else (f", an intercept for each of {fit.keys:,} keys", " within keys")
    l1 = f", l1 {_number(fit.l1[position])}" if fit.l1[position] else ""
    return [
        f"Ridge fit of {printable(name)}: {fit.moments.rows:,} rows{keys}, alpha {_number(fit.alpha[position])}{l1}",
        f"R^2{within} {_number(explained)}, residual SD {_number(residual_sd)}, "
        f"effective degrees of freedom {_number(df)}",
    ]


def frame_of_tests(labels: Mapping[str, Any], figures: Contrast, backend: Any) -> Any:
    """Some columns that say what each row is, and then its figures."""
    import narwhals

    if backend not in _BACKENDS:
        raise InputError(f"backend is {shown(backend)}; expected one of {', '.join(map(repr, _BACKENDS))}")
    tests = {name: getattr(figures, name).ravel() for name in ("std_error", "t", "p_value", "lower", "upper")}
    return narwhals.from_dict({**labels, "coef": figures.estimate.ravel(), **tests}, backend=backend).to_native()


def as_frame(fits: Sequence[TargetFit], backend: Any) -> Any:
    labels = {
        "target": [fit.name for fit in fits for _ in fit.terms],
        "term": [term for fit in fits for term in fit.terms],
    }
    return frame_of_tests(
        labels, Contrast(*map(np.concatenate, zip(*(fit.figures for fit in fits), strict=True))), backend
    )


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


def _section(fit: TargetFit) -> _Section:
    figures = fit.figures
    coef = np.where(fit.is_reference, "reference", [*map(_number, figures.estimate)]).tolist()
    columns = {"term": [*map(printable, fit.terms)], "coef": coef}
    if fit.has_errors:
        columns["std error"] = [_number(error, 4) for error in figures.std_error]
    if fit.has_errors and fit.has_tests:
        columns["t"] = [_number(value, 4) for value in figures.t]
        columns["p"] = ["<1e-300" if value < 1e-300 else _number(value, 3) for value in figures.p_value]
        columns["2.5%"], columns["97.5%"] = [*map(_number, figures.lower)], [*map(_number, figures.upper)]
    return _Section(fit.heading, [list(columns), *map(list, zip(*columns.values(), strict=True))], fit.notes)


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

    def __init__(self, fits: Sequence[TargetFit], footer: str) -> None:
        self._sections, self._footer = list(map(_section, fits)), printable(footer)

    def __repr__(self) -> str:
        return "\n\n".join("\n".join(_as_text(section)).rstrip() for section in self._sections) + f"\n\n{self._footer}"

    def _repr_html_(self) -> str:
        body = "\n".join(line for section in self._sections for line in _as_html(section))
        # These classes keep MathJax, in its versions 2 and 3, from reading dollar signs in names as formulas.
        return f'<div class="tex2jax_ignore mathjax_ignore">\n{body}\n<p>{escape(self._footer)}</p>\n</div>'
