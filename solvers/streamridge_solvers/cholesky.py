"""Cholesky factorisation of the normal equations."""

import numpy as np

from streamridge.plugin import Floats, Problem, Solution, SolverError, hookimpl


class Cholesky:
    """The fastest direct solver, with one factorisation per distinct alpha.

    It needs equations that are positive definite in float64; use `qr` for collinear data with little or no penalty.
    """

    name = "cholesky"

    def solve(self, problem: Problem) -> Solution:
        alphas = set(problem.alpha.tolist())
        if len(alphas) == 1:
            return Solution(_solve(problem, alphas.pop(), problem.cross))
        coef = np.empty_like(problem.cross)
        for alpha in alphas:
            targets = problem.alpha == alpha
            coef[:, targets] = _solve(problem, alpha, problem.cross[:, targets])
        return Solution(coef)


def _solve(problem: Problem, alpha: float, cross: Floats) -> Floats:
    factor = problem.cholesky(alpha)
    if factor is None:
        raise SolverError(
            f"the equations are singular to float64 at alpha={alpha:g}; try solver='qr' or a larger alpha"
        )
    return factor.solve(cross)


@hookimpl
def streamridge_solvers() -> list[Cholesky]:
    return [Cholesky()]
