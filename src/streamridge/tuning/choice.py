"""From a stream's moments and some alphas to the best of them, and the model there."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from streamridge.errors import InputError, NoDataError, PrecisionError
from streamridge.inputs.names import listed
from streamridge.inputs.schema import Schema
from streamridge.kernels.columns import Floats
from streamridge.kernels.equations import Objective
from streamridge.moments.records import Cohort, Moments
from streamridge.options import LARGEST_PENALTY, Options, checked_alpha
from streamridge.plugin import read_only
from streamridge.solving.fit import fit
from streamridge.solving.system import System
from streamridge.tuning.scores import Search, Tally, coefficient_path, held_out_tally, training_tally

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STEPS_PER_DECADE = 5
_MOST_STEPS = 200


@dataclass(frozen=True, eq=False)
class Tuning:
    """What `tune` returns."""

    alphas: Floats
    """The candidates, in the order given."""
    errors: Floats
    """The estimated mean squared error on new rows: (alphas,) for one-dimensional y, and otherwise (alphas, k).

    It is NaN, and that alpha is not chosen, where the summary cannot support an estimate.
    """
    best_alpha: Any
    """A float, or (k,) if each target of a two-dimensional y has its own."""
    model: Any
    """The fit of all the rows at `best_alpha`: a `RidgeModel`, or a `KeyedModel`."""
    method: str
    """Such as "5-fold cross-validation"."""
    _traced: list[Cohort] = field(repr=False)
    """For each target, the key that has most rows."""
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
        targets, folds = next(cohort for cohort in self._traced if index in cohort.targets)
        moments = Moments.total(folds)
        spreads = np.sqrt(np.abs(moments.squares[: moments.p]) / moments.weight)
        return draw(self, int(index), coefficient_path(moments, self._search, targets.index(int(index))) * spreads)

    def __repr__(self) -> str:
        return f"<Tuning: best_alpha={self.best_alpha}, of {len(self.alphas)} by {self.method}>"


def default_alphas(system: System) -> Floats:
    """From a thousandth of one row's pull on the weakest feature, to ten times the pull of all rows on all of them."""
    pulls = 1 / system.penalty[system.penalty > 1 / LARGEST_PENALTY]
    if len(pulls) == 0:
        return np.ones(1)
    low = math.floor(math.log10(pulls.min() / max(system.moments.effective_rows, 1))) - 3
    high = min(math.ceil(math.log10(pulls.sum())) + 1, math.log10(LARGEST_PENALTY))
    return np.logspace(low, high, min(_STEPS_PER_DECADE * int(high - low), _MOST_STEPS) + 1)


def _search(moments: Moments, objective: Objective, options: Options, alphas: ArrayLike | None) -> Search:
    system = System(moments, objective)
    grid = read_only(default_alphas(system) if alphas is None else np.array(checked_alpha(alphas), ndmin=1))
    # Only its answer says whether a plugin bounds the coefficients.
    bounds = options.solver != "auto" and fit(system, [grid.max()] * moments.k, options.solver).corner
    return Search(grid, objective, options.solver if bounds else None)


def _can_be_scored(cohort: Cohort) -> bool:
    return sum(fold.weight > 0 for fold in cohort.folds) >= min(2, len(cohort.folds))


def _errors(cohorts: list[Cohort], search: Search, k: int) -> Floats:
    """(alphas, targets), over all the cohorts that have each target."""
    tallies: dict[tuple[int, ...], Tally] = {}
    for targets, folds in cohorts:
        tally = held_out_tally(folds, search) if len(folds) > 1 else training_tally(folds[0], search)
        tallies[tuple(targets)] = tally.plus(tallies[tuple(targets)]) if tuple(targets) in tallies else tally
    errors = np.empty((len(search.alphas), k))
    for members, tally in tallies.items():
        errors[:, members] = tally.mean_errors()
    return errors


def tune(
    cohorts: list[Cohort],
    schema: Schema,
    options: Options,
    alphas: ArrayLike | None,
    per_target: bool,
    solve: Callable[[Any], Any],
) -> Tuning:
    """`cohorts` are those of one key or of many, by fold. `solve` gives the model at some alpha."""
    objective, scored = options.objective(schema), list(filter(_can_be_scored, cohorts))
    for target in sorted(set(range(schema.k)).difference(*(cohort.targets for cohort in scored))):
        if any(target in targets and fold.weight > 0 for targets, folds in cohorts for fold in folds):
            raise NoDataError("only one fold has rows; cross-validation needs two. Learn more rows, or vary fold=")
        raise NoDataError(f"no data to tune {schema.targets.names[target]!r} on; update with more rows")
    by_size = sorted(scored, key=lambda cohort: -sum(fold.effective_rows for fold in cohort.folds))
    largest = Moments.total(by_size[0].folds)
    search = _search(largest, objective, options, alphas)
    errors = _errors(scored, search, schema.k)

    curves = errors if per_target else errors.mean(axis=1, keepdims=True)
    if np.isnan(curves).all(axis=0).any():
        if not options.folds and by_size[-1].folds[0].effective_rows <= schema.p + objective.fit_intercept:
            raise NoDataError("too few rows: no alpha leaves a degree of freedom; try larger alphas, or learn more")
        remedy = System(largest, objective).remedy
        raise PrecisionError(f"the summary has too few digits to score any of these alphas; {remedy}")
    best = read_only(search.alphas[np.nanargmin(curves, axis=0)])
    best_alpha: Any = best if per_target and not schema.flat else best.item()
    method = f"{options.folds}-fold cross-validation" if options.folds else "generalised cross-validation"
    traced = list({tuple(cohort.targets): cohort for cohort in reversed(by_size)}.values())
    errors = read_only(errors[:, 0] if schema.flat else errors)
    return Tuning(search.alphas, errors, best_alpha, solve(best_alpha), method, traced, search)
