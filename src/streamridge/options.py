"""A model's settings, checked once."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from numbers import Integral
from typing import Any, Literal

import numpy as np

from streamridge.errors import InputError, Remedy
from streamridge.inputs.declared import Declared, checked_terms
from streamridge.inputs.schema import Schema
from streamridge.inputs.times import UNITS_PER_SECOND
from streamridge.inputs.vectors import as_array
from streamridge.kernels.solving.equations import Objective
from streamridge.kernels.threads import available_cores
from streamridge.memory import Decay, Window
from streamridge.plugin import Solver
from streamridge.terms import Term

Alpha = float | tuple[float, ...]
LARGEST_PENALTY = 1e100
MOST_FOLDS = 1000
MOST_THREADS = 1024


def checked_penalties(name: str, given: Any) -> Any:
    """A float or a tuple of them."""
    try:
        values = np.asarray(as_array(given, name).tolist())  # by way of Python's floats, as NumPy lacks bfloat16
        valid = values.dtype.kind in "biuf" and values.ndim <= 1 and values.size > 0
    except ValueError:
        valid = False
    if not valid or not (values.min() >= 0 and float(values.max()) <= LARGEST_PENALTY):
        raise InputError(f"{name} is {given!r}; expected numbers from 0 to {LARGEST_PENALTY:g}")
    return tuple(map(float, values)) if values.ndim else float(values)


def checked_alpha(given: Any) -> Alpha:
    alpha: Alpha = checked_penalties("alpha", given)
    return alpha


def checked_solver(given: Any) -> str | Solver:
    if isinstance(given, str) or (isinstance(given, Solver) and not isinstance(given, type)):
        return given
    raise InputError(f"solver is {given!r}; expected a name such as 'qr', or an instance with .name and .solve()")


def _choice(name: str, given: object, *choices: object) -> None:
    if not isinstance(given, str | bool | np.bool_) or given not in choices:
        raise InputError(f"{name} is {given!r}; expected one of {', '.join(map(repr, choices))}")


def _count(name: str, given: object, least: int, most: int) -> int | None:
    if given is None:
        return None
    if isinstance(given, bool) or not isinstance(given, Integral) or not least <= int(given) <= most:
        raise InputError(f"{name} is {given!r}; expected an integer from {least} to {most}")
    return int(given)


def _penalty_factor(given: Any) -> tuple[float, ...] | dict[str, float] | None:
    if given is None:
        return None
    if hasattr(given, "keys"):
        names = [str(name) for name, _ in given.items()]
        factors = checked_penalties("penalty_factor", [factor for _, factor in given.items()]) if names else ()
        return dict(zip(names, factors, strict=True))
    factors = checked_penalties("penalty_factor", given)
    if not isinstance(factors, tuple):
        raise InputError(f"penalty_factor is {given!r}; expected one number per column, or a dict by name")
    return factors


def _categorical(given: Any) -> tuple[str | int, ...]:
    names = [given] if isinstance(given, str) else list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(name, str | Integral) for name in names):
        raise InputError(f"categorical is {given!r}; expected a list of column names, or of positions for arrays")
    return tuple(dict.fromkeys(str(name) if isinstance(name, str) else int(name) for name in names))


@dataclass(frozen=True)
class Options:
    """The arguments of `StreamingRidge`, which describes them."""

    alpha: Alpha
    fit_intercept: bool
    standardize: bool
    penalty_factor: tuple[float, ...] | Mapping[str, float] | None
    solver: str | Solver
    precision: Literal["auto", "single", "double", "extended"]
    memory: Decay | Window | None
    folds: int | None
    categorical: tuple[str | int, ...]
    terms: tuple[Term, ...]
    on_invalid: Literal["raise", "skip"]
    threads: int | None
    track_error: bool
    time_unit: Literal["s", "ms", "us", "ns"]
    max_skew: timedelta | None = None
    robust: bool = False

    def __post_init__(self) -> None:
        switches = ("fit_intercept", "standardize", "track_error", "robust")
        for name in switches:
            _choice(name, getattr(self, name), True, False)
        _choice("precision", self.precision, "auto", "single", "double", "extended")
        _choice("time_unit", self.time_unit, *UNITS_PER_SECOND)
        _choice("on_invalid", self.on_invalid, "raise", "skip")
        if not isinstance(self.memory, Decay | Window | None):
            raise InputError(f"memory is {self.memory!r}; expected None, Decay(half_life) or Window(size, step)")
        if self.max_skew is not None and not (isinstance(self.max_skew, timedelta) and self.max_skew >= timedelta(0)):
            raise InputError(f"max_skew is {self.max_skew!r}; expected None or a datetime.timedelta, not negative")
        vars(self).update(
            {name: bool(getattr(self, name)) for name in switches},
            alpha=checked_alpha(self.alpha),
            penalty_factor=_penalty_factor(self.penalty_factor),
            solver=checked_solver(self.solver),
            folds=_count("folds", self.folds, 2, MOST_FOLDS),
            categorical=_categorical(self.categorical),
            terms=checked_terms(self.terms, _categorical(self.categorical)),
            threads=_count("threads", self.threads, 1, MOST_THREADS),
        )

    @property
    def declared(self) -> Declared:
        return Declared(self.terms, self.categorical, self.time_unit)

    def remedy(self, usual: Remedy | None) -> Remedy | None:
        """What to advise for an error. A summary shows that it lacks digits, but not which precision cost them."""
        return Remedy.DEFAULT_PRECISION if self.precision == "single" and usual is Remedy.MORE_DIGITS else usual

    def objective(self, schema: Schema) -> Objective:
        factors, threads = schema.penalty_factors(self.penalty_factor), self.threads or available_cores()
        return Objective(self.fit_intercept, self.standardize, isinstance(self.memory, Decay), factors, threads)


STRUCTURAL = ("memory", "folds", "categorical", "terms")
"""The options that shape the summary: they cannot change mid-stream, and merged models must share them."""
