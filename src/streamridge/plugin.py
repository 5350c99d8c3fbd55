"""The solver contract, and how solvers are found. This is all a plugin needs to import."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import pluggy

from streamridge.errors import PluginError, Remedy, SolverError
from streamridge.kernels.codegen.compiler import compiled
from streamridge.kernels.codegen.compiler import helper as stack_helper
from streamridge.kernels.codegen.simd import View, greatest, if_below, multiply_add, square_root
from streamridge.kernels.columns import Floats, Integers
from streamridge.kernels.record import padded
from streamridge.kernels.solving.substitution import solutions

__all__ = [
    "Factor",
    "Floats",
    "Problem",
    "Remedy",
    "Root",
    "Solution",
    "Solver",
    "SolverError",
    "Stack",
    "StackMethod",
    "broken_plugins",
    "compiled",
    "greatest",
    "hookimpl",
    "if_below",
    "installed_solvers",
    "multiply_add",
    "square_root",
    "stack_helper",
]

_PROJECT = "streamridge"
_GROUP = "streamridge.solvers"
_EVERY_TARGET = slice(None)
hookimpl = pluggy.HookimplMarker(_PROJECT)


class Root(NamedTuple):
    """A square root of the problem, from the extended-precision summary. It has one row per unit of rank."""

    matrix: Floats
    """R, (rank, p), with R'R = gram. It is triangular only after permuting its columns."""
    rhs: Floats
    """(rank, k), with R' rhs = cross."""


class Factor(NamedTuple):
    """A Cholesky factorisation."""

    padded_lower: Floats
    threads: int = 1

    def solve(self, rhs: Floats) -> Floats:
        """The solutions for right-hand sides of shape (p, any)."""
        if padded(len(rhs)) != len(self.padded_lower):
            raise ValueError(f"the right-hand sides have {len(rhs)} rows; expected one per feature")
        return solutions(self.padded_lower, rhs, self.threads)


class ProblemSource(Protocol):
    """What a problem is made from."""

    scales: Floats

    @property
    def cross(self) -> Floats: ...

    @property
    def penalty(self) -> Floats: ...

    @property
    def l1_factors(self) -> Floats: ...

    def gram(self) -> Floats: ...

    def cholesky(self, alpha: float) -> Factor | None: ...

    def diagonal(self) -> Floats: ...

    def times_gram(self, rows: Floats) -> Floats: ...

    def root(self) -> Root: ...

    def ties(self, alpha: float) -> Floats: ...


def read_only(array: Floats) -> Floats:
    view = array.view()
    view.setflags(write=False)
    return view


class Problem:
    """For each target j, solve (gram + alpha[j] * diag(penalty)) @ coef[:, j] = cross[:, j].

    The core has centred the data and scaled it, so the diagonal of `gram` is near 1. A problem is read-only,
    and computes only what it is asked for. A solver that sets `takes_l1` must also heed `threshold`.
    """

    __slots__ = ("_alpha", "_cross", "_gram", "_l1", "_last_coef", "_source", "_targets")

    def __init__(
        self,
        source: ProblemSource,
        alpha: Sequence[float],
        last_coef: Floats | None,
        l1: Sequence[float] | None = None,
        targets: Integers | slice = _EVERY_TARGET,
    ) -> None:
        """`targets` gives each column's, where one target has many columns, as along a path of penalties."""
        self._source, self._alpha, self._last_coef = source, alpha, last_coef
        self._l1, self._targets = l1, targets
        self._gram: Floats | None = None
        self._cross: Floats | None = None

    @property
    def gram(self) -> Floats:
        """(p, p), symmetric and positive semi-definite."""
        if self._gram is None:
            self._gram = read_only(self._source.gram())
        return self._gram

    @property
    def cross(self) -> Floats:
        """(p, k)"""
        if self._cross is None:
            self._cross = read_only(self._source.cross[:, self._targets])
        return self._cross

    @property
    def penalty(self) -> Floats:
        """(p,), not negative."""
        return read_only(self._source.penalty)

    @property
    def alpha(self) -> Floats:
        """(k,), not negative."""
        return read_only(np.array(self._alpha))

    @property
    def threshold(self) -> Floats:
        """(p, k), and zero without an `l1`.

        With A for the matrix above, each column b minimises b'Ab / 2 - cross'b + sum(threshold * abs(b)).
        """
        l1 = np.zeros(len(self._alpha)) if self._l1 is None else self._l1
        return read_only(np.outer(self._source.l1_factors * self._source.scales / 2, l1))

    @property
    def warm_start(self) -> Floats | None:
        """(p, k): the last answer, if there is one."""
        scales = self._source.scales
        return None if self._last_coef is None else read_only((self._last_coef / np.where(scales, scales, np.inf)).T)

    @property
    def diagonal(self) -> Floats:
        """(p,): that of `gram`, without forming it."""
        return read_only(self._source.diagonal())

    def times_gram(self, rows: Floats) -> Floats:
        """`rows @ gram` for rows of shape (any, p), without forming `gram`."""
        return self._source.times_gram(rows)

    def cholesky(self, alpha: float) -> Factor | None:
        """`gram + alpha * diag(penalty)`, factorised on the library's threads; None unless it is positive definite."""
        return self._source.cholesky(alpha)

    def root(self) -> Root:
        """A square root of `gram` that has the digits which rounding `gram` loses."""
        matrix, rhs = self._source.root()
        return Root(matrix, read_only(rhs[:, self._targets]))

    def ties(self, alpha: float) -> Floats:
        """Orthonormal rows C such that, where the equations are singular, C @ coef = 0 picks the minimum-norm answer.

        There are no rows if this alpha is enough to settle the answer.
        """
        return self._source.ties(alpha)


@dataclass(frozen=True, slots=True)
class Solution:
    """A solver's answer."""

    coef: Floats
    """(p, k)"""
    iterations: int | None = None
    nonnegative: bool = False
    """Whether this minimises subject to coef >= 0, and is to be checked as such."""


Stack = View
"""An array whose every entry holds that entry of several problems, side by side in one SIMD vector.

Entries take `+`, `-`, `*` and `/`, with each other and with floats, and `multiply_add` and `square_root`. In place of
a branch there is `if_below(a, b, then, otherwise)`, and `greatest(entry)` is a float by which to end a loop. Indices
are neither checked nor wrapped.
"""


class StackMethod(NamedTuple):
    """How to solve a stack of small problems at once: two plain functions, which the core compiles with Numba.

    A problem that they cannot solve may come out as NaN or as anything else. The core then passes it to `solve`.
    The matrix has four more rows than columns, in which either function may work.
    """

    factorise: Callable[[Stack, int], None]
    """`(matrix, p)`: turn the lower triangle of `gram + alpha * diag(penalty)` into whatever `substitute` needs."""
    substitute: Callable[[Stack, Stack, int], None]
    """`(matrix, x, p)`: replace a right-hand side by its solution, and leave the first p rows as they are."""
    iterates: bool = False
    """Whether the solver counts iterations. A stream's `solve`, which reports them, then takes no stack."""


@runtime_checkable
class Solver(Protocol):
    """Anything with a name that solves problems. It raises `SolverError`, saying what to try, where it cannot.

    It may also have a `stack_method`, by which keyed models, backtests and the live loop run far quicker.
    It should say by `nonnegative` whether it bounds the coefficients, since tuning and wide live loops are far quicker
    where it does not. Only one that sets `takes_l1 = True` is given problems with a `threshold`.
    """

    @property
    def name(self) -> str: ...

    def solve(self, problem: Problem) -> Solution: ...


class _Hooks:
    @staticmethod
    @pluggy.HookspecMarker(_PROJECT)
    def streamridge_solvers() -> Iterable[Solver]:
        """Return the solver instances that this plugin offers."""
        return ()


def _offered_by(entry: EntryPoint) -> list[Solver]:
    # A manager for each plugin, because one shared manager stops at the first that is broken.
    manager = pluggy.PluginManager(_PROJECT)
    manager.add_hookspecs(_Hooks)
    manager.register(entry.load(), entry.name)
    manager.check_pending()
    solvers = [solver for offer in manager.hook.streamridge_solvers() for solver in offer]
    if not solvers:
        raise TypeError("it offers no solver; expected a streamridge_solvers() function marked @hookimpl")
    for solver in solvers:
        if isinstance(solver, type) or not isinstance(solver, Solver) or not isinstance(solver.name, str):
            raise TypeError(f"it offers {solver!r}; expected an instance with .name and .solve(problem)")
    return solvers


class _Claim(NamedTuple):
    solver: Solver
    entry_name: str
    origin: str
    built_in: bool


@cache
def _discover() -> tuple[dict[str, Solver], dict[str, str]]:
    """The usable solvers, and why each other name cannot be used."""
    claims: defaultdict[str, list[_Claim]] = defaultdict(list)
    problems: dict[str, str] = {}
    for entry in entry_points(group=_GROUP):
        package = entry.dist.name if entry.dist else "an unknown package"
        origin = f"{entry.value!r} from {package}"
        try:
            for solver in _offered_by(entry):
                claims[solver.name].append(_Claim(solver, entry.name, origin, package == _PROJECT))
        except (Exception, SystemExit) as error:
            problems[entry.name] = f"the plugin {origin} is broken: {type(error).__name__}: {error}"

    solvers: dict[str, Solver] = {}
    for name, rivals in claims.items():
        built_in = [claim for claim in rivals if claim.built_in]
        if built_in or name == "auto":
            for claim in (claim for claim in rivals if not claim.built_in):
                problems[claim.entry_name] = f"the plugin {claim.origin} takes the built-in name {name!r}; rename it"
            if built_in:
                solvers[name] = built_in[0].solver
        elif len(rivals) == 1:
            solvers[name] = rivals[0].solver
        else:
            both = " and ".join(claim.origin for claim in rivals)
            problems[name] = f"the name {name!r} is claimed by {both}; uninstall one, or pass an instance as solver="
    return solvers, problems


def installed_solvers() -> dict[str, Solver]:
    """The solvers that can be asked for by name."""
    return dict(_discover()[0])


def broken_plugins() -> dict[str, str]:
    """Why each plugin that cannot be used cannot, by the name of its entry point or its contested solver."""
    return dict(_discover()[1])


def find_solver(name: str) -> Solver:
    solvers, problems = _discover()
    if name in solvers:
        return solvers[name]
    if name in problems:
        raise PluginError(f"solver {name!r} cannot be used: {problems[name]}")
    choices = ", ".join(map(repr, ["auto", *sorted(solvers)]))
    suspects = "".join(f". Also, {problem}" for problem in problems.values())
    raise PluginError(f"no solver is called {name!r}; expected one of {choices}, or install its plugin{suspects}")
