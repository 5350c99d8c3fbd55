"""From a stream's moments and some alphas to the best of them, and the model there."""

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from streamridge.errors import InputError, NoDataError, PrecisionError
from streamridge.inference.influence import effective_rows
from streamridge.inputs.names import listed
from streamridge.inputs.schema import Schema
from streamridge.kernels.columns import Floats
from streamridge.model import RidgeModel, fit_parts
from streamridge.moments import Moments, Share
from streamridge.options import LARGEST_PENALTY, Options, checked_alpha
from streamridge.plugin import read_only
from streamridge.solving.fit import fit
from streamridge.solving.system import Objective, System
from streamridge.tuning.scores import Search, coefficient_path, generalised_errors, held_out_errors

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STEPS_PER_DECADE = 5
_MOST_STEPS = 200


@dataclass(frozen=True, eq=False)
class Tuning:
    """What `StreamingRidge.tune` returns."""

    alphas: Floats
    """The candidates, in the order given."""
    errors: Floats
    """The estimated mean squared error on new rows: (alphas,) for one-dimensional y, and otherwise (alphas, k).

    It is NaN, and that alpha is not chosen, where the summary cannot support an estimate.
    """
    best_alpha: Any
    """A float, or (k,) if each target of a two-dimensional y has its own."""
    model: RidgeModel
    """The fit of all the rows at `best_alpha`."""
    method: str
    """Such as "5-fold cross-validation"."""
    _shares: list[Share] = field(repr=False)
    _search: Search = field(repr=False)

    def plot(self, target: str | int | None = None) -> "Figure":
        """Draw every target's error curve, and the ridge trace of one: by name or position, and by default the first.

        It needs matplotlib, which the `plot` extra installs.
        """
        from streamridge.tuning.plots import draw

        names = self.model.targets
        index = names.index(target) if target in names else 0 if target is None else target
        if not isinstance(index, int | np.integer) or not 0 <= index < len(names):
            raise InputError(f"target is {target!r}; expected one of {listed(names)}, or its position")
        targets, folds = next(share for share in self._shares if index in share.targets)
        moments = Moments.total(folds)
        spreads = np.sqrt(np.abs(moments.squares[: moments.p]) / moments.weight)
        return draw(self, int(index), coefficient_path(moments, self._search, targets.index(index)) * spreads)

    def __repr__(self) -> str:
        return f"<Tuning: best_alpha={self.best_alpha}, of {len(self.alphas)} by {self.method}>"


def default_alphas(system: System) -> Floats:
    """From a thousandth of one row's pull on the weakest feature, to ten times the pull of all rows on all of them."""
    pulls = 1 / system.penalty[system.penalty > 1 / LARGEST_PENALTY]
    if len(pulls) == 0:
        return np.ones(1)
    low = math.floor(math.log10(pulls.min() / max(effective_rows(system.moments), 1))) - 3
    high = min(math.ceil(math.log10(pulls.sum())) + 1, math.log10(LARGEST_PENALTY))
    return np.logspace(low, high, min(_STEPS_PER_DECADE * int(high - low), _MOST_STEPS) + 1)


def _search(moments: Moments, objective: Objective, options: Options, alphas: ArrayLike | None) -> Search:
    system = System(moments, objective)
    grid = read_only(default_alphas(system) if alphas is None else np.array(checked_alpha(alphas), ndmin=1))
    # Only its answer says whether a plugin bounds the coefficients.
    bounds = options.solver != "auto" and fit(system, [grid.max()] * moments.k, options.solver).nonnegative
    return Search(grid, objective, options.solver if bounds else None)


def tune(
    shares: list[Share],
    schema: Schema,
    objective: Objective,
    options: Options,
    alphas: ArrayLike | None,
    per_target: bool,
) -> Tuning:
    totals = [Moments.total(folds) for _, folds in shares]
    for (targets, _), moments in zip(shares, totals, strict=True):
        if not moments.weight > 0:
            raise NoDataError(f"no data to tune {schema.targets.names[targets[0]]!r} on; update with more rows")
    search = _search(max(totals, key=effective_rows), objective, options, alphas)
    errors = np.empty((len(search.alphas), schema.k))
    for (targets, folds), moments in zip(shares, totals, strict=True):
        errors[:, targets] = held_out_errors(folds, search) if options.folds else generalised_errors(moments, search)

    curves = errors if per_target else errors.mean(axis=1, keepdims=True)
    if np.isnan(curves).all(axis=0).any():
        if not options.folds and min(map(effective_rows, totals)) <= schema.p + objective.fit_intercept:
            raise NoDataError("too few rows: no alpha leaves a degree of freedom; try larger alphas, or learn more")
        remedy = System(totals[0], objective).remedy
        raise PrecisionError(f"the summary has too few digits to score any of these alphas; {remedy}")
    best = read_only(search.alphas[np.nanargmin(curves, axis=0)])
    best_alpha: Any = best if per_target and not schema.flat else best.item()
    options = replace(options, alpha=best_alpha)
    whole = [Share(share.targets, [moments]) for share, moments in zip(shares, totals, strict=True)]
    model = RidgeModel(schema, options, fit_parts(whole, schema, objective, options))
    method = f"{options.folds}-fold cross-validation" if options.folds else "generalised cross-validation"
    return Tuning(
        search.alphas, read_only(errors[:, 0] if schema.flat else errors), best_alpha, model, method, whole, search
    )
