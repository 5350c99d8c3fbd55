"""Estimates and tests of weighted sums of coefficients."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from streamridge.analysis.inference.intervals import check_level, t_quantile
from streamridge.analysis.inference.uncertainty import MISJUDGED, Uncertainty
from streamridge.errors import InputError
from streamridge.inputs.vectors import listed, shown
from streamridge.kernels.columns import Floats
from streamridge.kernels.solving.verdict import INTERCEPT

INTERCEPT_NAME = "(intercept)"
_SINGULAR = 1e-12


class Contrast(NamedTuple):
    """A weighted sum of coefficients, the two-sided test that it is zero, and its confidence limits."""

    estimate: Any
    std_error: Any
    t: Any
    p_value: Any
    lower: Any
    upper: Any
    df: Any
    """The degrees of freedom of Student's t."""

    @classmethod
    def of(cls, estimate: Floats, std_error: Floats, df: Any, level: float) -> "Contrast":
        from scipy.special import stdtr  # slow to import

        t, margin = estimate / np.where(std_error > 0, std_error, np.nan), t_quantile(level, df) * std_error
        p_value, each = 2 * stdtr(df, -np.abs(t)), np.ones(t.shape)
        t = np.where(np.isnan(p_value), np.nan, t)
        return cls(estimate, std_error, t, p_value, estimate - margin, estimate + margin, df * each)


class JointTest(NamedTuple):
    """Wald's test that several weighted sums of coefficients are all zero."""

    f: Any
    p_value: Any
    df_num: Any
    """How many of the sums are independent."""
    df_denom: Any


def read_forms(sums: Sequence[Any], features: Sequence[str], has_intercept: bool) -> Floats:
    places = {INTERCEPT_NAME: 0} if has_intercept else {}
    places |= {name: place for place, name in enumerate(features, 1)}
    forms = np.zeros((len(sums), 1 + len(features)))
    for form, weights in zip(forms, sums, strict=True):
        if not isinstance(weights, Mapping):
            raise InputError(
                f"a contrast is {shown(weights)}; expected a dict of weights by feature, or a list of them"
            )
        for name, weight in weights.items():
            if name not in places:
                raise InputError(f"a contrast names {shown(name)}; expected some of {listed(places)}")
            if not (isinstance(weight, Real) and math.isfinite(weight)):
                raise InputError(f"a contrast gives {name!r} the weight {shown(weight)}; expected a finite number")
            form[places[name]] = weight
    if not len(forms) or not forms.any(axis=1).all():
        raise InputError(f"a contrast is empty; expected weights that are not all zero, such as {{{features[0]!r}: 1}}")
    return forms


def values_of(forms: Floats, found: Uncertainty) -> Floats:
    """(targets, forms)"""
    fit = found.fit
    return np.column_stack([fit.outcomes[found.targets, INTERCEPT], fit.coef[found.targets]]) @ forms.T


def why_untestable(forms: Floats, found: Uncertainty) -> str:
    """An empty string if some of the targets can be tested."""
    if (found.withheld != "").all():
        return str(found.withheld[0])
    if found.is_penalised:
        return "the penalty shrinks the coefficients, and no test allows for that; solve with alpha=0"
    if found.influence.leaves_open(forms).any():
        return (
            "the rows do not determine it, as a feature in it is constant or collinear with others. Of a category's "
            "levels, only differences are determined, such as {'arm=B': 1, 'arm=A': -1}"
        )
    return MISJUDGED if found.misjudged(forms).any() else ""


def estimate(forms: Floats, found: Uncertainty, level: float) -> Contrast:
    """Each field is (targets, forms)."""
    values, errors = values_of(forms, found), found.std_errors(forms)
    if found.is_penalised:  # there are no tests, and so no need to import their distribution
        check_level(level)
        return Contrast(values, errors, *np.full((5, *values.shape), np.nan))
    return Contrast.of(values, errors, found.interval_df, level)


def _independent(forms: Floats) -> Floats:
    """As few of the forms as imply the others."""
    from scipy.linalg import qr

    triangle, order = qr((forms / np.abs(forms).max(axis=1, keepdims=True)).T, mode="r", pivoting=True)
    chosen: Floats = forms[order[: np.count_nonzero(np.abs(triangle.diagonal()) > _SINGULAR)]]
    return chosen


def _are_too_many(sums: int, clusters: int) -> bool:
    """Whether a joint test at 5% would in truth reject noise over twice as often, by Hotelling's distribution."""
    from scipy.special import fdtrc, fdtri  # slow to import

    critical, spare = fdtri(sums, clusters - 1, 0.95), clusters - sums
    return spare < 1 or bool(fdtrc(sums, spare, critical * spare / (clusters - 1)) > 0.1)


def joint_test(forms: Floats, found: Uncertainty) -> JointTest:
    """Each field is (targets,)."""
    from scipy.special import fdtrc  # slow to import

    forms = _independent(forms)
    count, f = len(forms), np.full(len(found.targets), np.nan)
    for target, (values, cov) in enumerate(zip(values_of(forms, found), found.covariances(forms), strict=True)):
        errors = np.sqrt(cov.diagonal())
        if np.all(errors > 0):
            variances, axes = np.linalg.eigh(cov / np.outer(errors, errors))
            if found.fit.clusters and (_are_too_many(count, found.fit.clusters.number) or variances[0] < _SINGULAR):
                raise InputError(
                    f"{found.fit.clusters.number} clusters cannot test these {count} sums together; "
                    "test fewer, use five times as many clusters as sums, or use errors='classical'"
                )
            if variances[0] >= _SINGULAR:
                f[target] = np.mean((values / errors @ axes) ** 2 / variances)
    df = np.full(len(f), found.interval_df)
    return JointTest(f, fdtrc(count, df, f), np.full(len(f), float(count)), df)
