"""Putting a problem to a solver, and making sure that what comes back has the form of an answer."""

import math

import numpy as np

from streamridge.errors import PrecisionError, Remedy, SolverError
from streamridge.inputs.vectors import listed
from streamridge.plugin import Problem, Solution, Solver, find_solver, installed_solvers


def first_solver(solver: str | Solver, auto: str = "cholesky") -> Solver:
    """The solver that a `solver=` argument tries first."""
    return find_solver(auto if solver == "auto" else solver) if isinstance(solver, str) else solver


def _takes_l1(solver: Solver) -> bool:
    return bool(getattr(solver, "takes_l1", False))


def is_bounded(solver: str | Solver) -> bool:
    """Whether its answers may differ from the plain ridge fit. One that does not say may, unless it has stacks."""
    solver = first_solver(solver)
    return bool(getattr(solver, "nonnegative", getattr(solver, "stack_method", None) is None))


def l1_solver(solver: str | Solver) -> Solver:
    solver = first_solver(solver, auto="cd")
    if not _takes_l1(solver):
        able = sorted(name for name, other in installed_solvers().items() if _takes_l1(other))
        raise SolverError(f"solver {solver.name!r} does not take l1; use one of {listed(['auto', *able])}")
    return solver


def ask(solver: Solver, problem: Problem) -> Solution:
    try:
        solution: object = solver.solve(problem)
    except PrecisionError:
        raise
    except SolverError as error:
        raise SolverError(f"solver {solver.name!r} failed: {error.fault}", remedy=error.remedy) from error
    except Exception as error:
        raise SolverError(
            f"solver {solver.name!r} failed: {type(error).__name__}: {error}", remedy=Remedy.QR
        ) from error
    name, shape = solver.name, problem.cross.shape
    if not isinstance(solution, Solution):
        came = f"a {type(solution).__name__}"
    elif not isinstance(solution.coef, np.ndarray) or solution.coef.dtype.kind not in "iuf":
        came = f"coefficients of type {getattr(solution.coef, 'dtype', type(solution.coef).__name__)}"
    elif solution.coef.shape != shape:
        came = f"coefficients of shape {solution.coef.shape}"
    elif not math.isfinite(np.add.reduce(solution.coef, None)):
        came = "NaN or infinite coefficients"
    else:
        return solution
    raise SolverError(
        f"solver {name!r} returned {came}; expected a Solution with a finite array of shape {shape}", remedy=Remedy.QR
    )
