"""The arrays that a run fills."""

from typing import NamedTuple

import numpy as np

from streamridge.analysis.backtest.examples import widened
from streamridge.analysis.backtest.kernels.answering import FIGURES, PREDICT_SD
from streamridge.inputs.schema import Schema
from streamridge.kernels.columns import Floats
from streamridge.kernels.solving.statistics import INTERCEPT_ERROR, R2, RESIDUAL_SD, STD_ERRORS


def details_width(p: int, has_statistics: bool) -> int:
    return 1 + p + (FIGURES + STD_ERRORS + p if has_statistics else 0)


def named_details(details: Floats, p: int) -> dict[str, Floats]:
    """Views of some fits' details, by their names in `Steps`."""
    named = {"intercept": details[..., 0], "coef": details[..., 1 : 1 + p]}
    if details.shape[-1] > 1 + p:
        statistics = details[..., 1 + p :]
        figures = statistics[..., FIGURES:]
        named |= {
            "predict_sd": statistics[..., PREDICT_SD],
            "residual_sd": figures[..., RESIDUAL_SD],
            "r2": figures[..., R2],
            "intercept_std_error": figures[..., INTERCEPT_ERROR],
            "std_errors": figures[..., STD_ERRORS:],
        }
    return named


def widened_details(details: Floats, old: Schema, new: Schema) -> Floats:
    """For a schema that has more levels. Those have no standard errors until they are learned."""
    wider = np.empty((*details.shape[:-1], details_width(new.p, details.shape[-1] > 1 + old.p)))
    before, after = named_details(details, old.p), named_details(wider, new.p)
    for name, values in before.items():
        absent = {"coef": 0.0, "std_errors": np.nan}.get(name)
        after[name][:] = values if absent is None else widened(values, old, new, absent)
    np.copyto(after["coef"], np.nan, where=np.isnan(after["intercept"])[..., None])
    return wider


class Findings(NamedTuple):
    predictions: Floats
    """(rows, candidates, targets)"""
    details: Floats
    """The same for some of the rows, and then the details of each fit."""
    scored: np.ndarray
    """(rows, targets)"""

    @classmethod
    def empty(cls, rows: int, detailed_rows: int, candidates: int, p: int, k: int, has_statistics: bool) -> "Findings":
        details = np.empty((detailed_rows, candidates, k, details_width(p, has_statistics)))
        return cls(np.empty((rows, candidates, k)), details, np.ones((rows, k), bool))
