"""From a stream's moments and some penalties to the best of them, and the model there."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from streamridge.analysis.tuning.scores import mean_errors
from streamridge.analysis.tuning.search import Search, default_alphas, default_l1s
from streamridge.errors import InputError, NoDataError, PrecisionError, Remedy
from streamridge.inputs.schema import Schema
from streamridge.inputs.vectors import listed
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.solving.equations import Objective
from streamridge.options import Options, checked_penalties
from streamridge.plugin import read_only
from streamridge.solving.asking import is_bounded, l1_solver
from streamridge.solving.system import System
from streamridge.store.records import Cohort, Loans, Moments

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STEPS_PER_DECADE = 5
_MOST_PAIRS = 100_000

L1s = ArrayLike | Literal["auto"] | None


@dataclass(frozen=True, eq=False)
class Tuning:
    """What `tune` returns."""

    alphas: Floats
    """The candidates, in the order given."""
    errors: Floats
    """The estimated mean squared error on new rows: (alphas,) for one-dimensional y, and otherwise (alphas, k).

    With `l1s`, they have an axis after the alphas'. It is NaN, and never chosen, where the summary cannot support it.
    """
    best_alpha: Any
    """A float, or (k,) if each target of a two-dimensional y has its own."""
    model: Any
    """The fit of all the rows at `best_alpha` and `best_l1`: a `RidgeModel`, or a `KeyedModel`."""
    method: str
    """Such as "5-fold cross-validation"."""
    l1s: Floats | None
    """The candidates for l1, if any were asked for."""
    best_l1: Any
    """Shaped like `best_alpha`, and zero without `l1s`."""
    _traced: list[Cohort] = field(repr=False)
    """For each target, the key that has most rows."""
    _search: Search = field(repr=False)

    def plot(self, target: str | int | None = None) -> "Figure":
        """Draw every target's error curve, and the coefficients of one: by name or position, and by default the first.

        It needs matplotlib, which the `plot` extra installs.
        """
        from streamridge.analysis.tuning.plots import Curves, draw

        names = self.model.targets
        index = names.index(target) if target in names else 0 if target is None else target
        if not isinstance(index, int | np.integer) or not 0 <= index < len(names):
            raise InputError(f"target is {target!r}; expected one of {listed(names)}, or its position")
        if np.isnan(self.errors.reshape(-1, len(names))[:, index]).all():
            raise NoDataError(f"target {names[index]!r} could not be scored; plot another, or learn more rows")
        targets, folds = next(cohort for cohort in self._traced if index in cohort.targets)
        moments = Moments.total(folds)
        spreads = np.sqrt(np.abs(moments.squares[: moments.p]) / moments.weight)
        search, k = self._search, len(names)
        alphas = np.broadcast_to(self.best_alpha, k)
        if self.l1s is None:
            curves = Curves("alpha", self.alphas, self.errors.reshape(-1, k), alphas)
        else:
            search = search._replace(alphas=np.full(len(self.l1s), alphas[index]), l1s=self.l1s)
            rows = np.argmax(self.alphas[:, None] == alphas, axis=0)
            errors = self.errors.reshape(len(self.alphas), -1, k)[rows, :, np.arange(k)].T
            curves = Curves("l1", self.l1s, errors, np.broadcast_to(self.best_l1, k))
        trace = search.trace(System(moments, search.objective), targets.index(int(index)))
        return draw(self, curves, int(index), trace * spreads)

    def __repr__(self) -> str:
        l1 = "" if self.l1s is None else f", best_l1={self.best_l1}"
        return f"<Tuning: best_alpha={self.best_alpha}{l1}, of {len(self._search.alphas)} by {self.method}>"


def _grid(name: str, given: ArrayLike) -> Floats:
    return np.array(checked_penalties(name, given), ndmin=1)


def _l1_grid(given: L1s, systems: Iterable[System], options: Options) -> Floats:
    if given is None:
        return np.zeros(1)
    if not options.folds:
        raise InputError("l1 is chosen by cross-validation, and this model has no folds; create it with folds=5, say")
    l1_solver(options.solver)
    return default_l1s(systems, options.solver) if isinstance(given, str) and given == "auto" else _grid("l1s", given)


def _search(objective: Objective, options: Options, alphas: Floats, l1s: Floats) -> Search:
    """Of every alpha with every l1."""
    if len(l1s) > 1 and len(alphas) * len(l1s) > _MOST_PAIRS:
        raise InputError(f"{len(alphas):,} alphas by {len(l1s):,} l1s are too many; the limit is {_MOST_PAIRS:,} pairs")
    solver = options.solver if l1s.any() or is_bounded(options.solver) else None
    return Search(alphas.repeat(len(l1s)), np.tile(l1s, len(alphas)), objective, solver, options.precision == "single")


def _can_be_scored(cohort: Cohort, loans: Loans) -> bool:
    """Whether some fold has rows, and without any such fold there are rows to fit."""
    filled = [number for number, fold in enumerate(cohort.folds) if fold.weight > 0]
    if len(filled) == 1 and loans:
        return loans[tuple(cohort.targets)][filled[0]].weight > 0
    return len(filled) >= min(2, len(cohort.folds))


def _errors(cohorts: list[Cohort], loans: Loans, search: Search, k: int) -> Floats:
    """(candidates, targets), over all the cohorts that have each target. It is NaN for one that none has."""
    folds_of_keys = defaultdict(list)
    for targets, folds in cohorts:
        folds_of_keys[tuple(targets)].append(folds)
    errors = np.full((len(search.alphas), k), np.nan)
    for members, keys in folds_of_keys.items():
        errors[:, members] = mean_errors(keys, loans.get(members), search)
    return errors


def _lack_of_rows(target: int, cohorts: list[Cohort], schema: Schema) -> NoDataError:
    if any(target in targets and fold.weight > 0 for targets, folds in cohorts for fold in folds):
        return NoDataError("only one fold has rows; cross-validation needs two", remedy=Remedy.VARIED_FOLDS)
    return NoDataError(f"no data to tune {schema.targets.names[target]!r} on", remedy=Remedy.MORE_ROWS)


def _warn_if_best_is_out_of_reach(alphas: Floats, curves: Floats, best: Integers) -> None:
    """With more digits, only rows that have next to no noise want an alpha that is too small to score."""
    is_smaller = alphas[:, None] < alphas[best]
    if np.any(is_smaller.any(axis=0) & (np.isnan(curves) | ~is_smaller).all(axis=0)):
        warnings.warn(
            "the best alpha is the smallest that precision='single' has the digits to score, so a smaller one may be "
            "better; learn the rows again with the default precision",
            stacklevel=4,
        )


def tune(
    cohorts: list[Cohort],
    schema: Schema,
    options: Options,
    alphas: ArrayLike | None,
    per_target: bool,
    solve: Callable[..., Any],
    l1s: L1s = None,
    loans: Loans | None = None,
) -> Tuning:
    """`cohorts` are those of one key or of many, by fold. `solve` gives the model at some alpha and l1."""
    objective, loans = options.objective(schema), loans or {}
    scored = [cohort for cohort in cohorts if _can_be_scored(cohort, loans)]
    skips = options.on_invalid == "skip"
    lacking = set(range(schema.k)).difference(*(cohort.targets for cohort in scored))
    if lacking and not (skips and scored):
        raise _lack_of_rows(min(lacking), cohorts, schema)
    by_size = sorted(scored, key=lambda cohort: -sum(fold.effective_rows for fold in cohort.folds))
    traced = list({tuple(cohort.targets): cohort for cohort in reversed(by_size)}.values())

    def system_of(cohort: Cohort) -> System:
        """Made only where it is needed, as it takes the room of a summary."""
        return System(Moments.total(cohort.folds), objective)

    l1_grid = read_only(_l1_grid(l1s, map(system_of, traced), options))
    steps = _STEPS_PER_DECADE if l1s is None else 1
    grid = read_only(default_alphas(system_of(by_size[0]), steps) if alphas is None else _grid("alphas", alphas))
    search = _search(objective, options, grid, l1_grid)
    errors = _errors(scored, loans, search, schema.k)

    has_score = ~np.isnan(errors).all(axis=0)
    has_say = has_score if skips and has_score.any() else np.ones(schema.k, bool)
    curves = errors[:, has_say] if per_target else errors[:, has_say].mean(axis=1, keepdims=True)
    if np.isnan(curves).all(axis=0).any():
        if not options.folds and by_size[-1].folds[0].effective_rows <= schema.p + objective.fit_intercept:
            raise NoDataError("too few rows: no alpha leaves a degree of freedom; try larger alphas, or learn more")
        remedy = options.remedy(system_of(by_size[0]).remedy)
        raise PrecisionError("the summary has too few digits to score any of these alphas", remedy=remedy)
    best = np.nanargmin(curves, axis=0)
    if search.is_single:
        _warn_if_best_is_out_of_reach(search.alphas, curves, best)
    best_alpha: Floats | float
    best_l1: Floats | float
    if per_target and not schema.flat:
        own_alphas, own_l1s = np.array(schema.alphas(options.alpha), float), np.zeros(schema.k)
        own_alphas[has_say], own_l1s[has_say] = search.alphas[best], search.l1s[best]
        best_alpha, best_l1 = read_only(own_alphas), read_only(own_l1s)
    else:
        best_alpha, best_l1 = search.alphas[best].item(), search.l1s[best].item()
    method = f"{options.folds}-fold cross-validation" if options.folds else "generalised cross-validation"
    errors = errors[:, 0] if schema.flat else errors
    if l1s is None:
        return Tuning(grid, read_only(errors), best_alpha, solve(best_alpha), method, None, best_l1, traced, search)
    errors, model = errors.reshape(len(grid), len(l1_grid), *errors.shape[1:]), solve(best_alpha, l1=best_l1)
    return Tuning(grid, read_only(errors), best_alpha, model, method, l1_grid, best_l1, traced, search)
