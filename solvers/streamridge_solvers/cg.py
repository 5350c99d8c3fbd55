"""Conjugate gradients on the normal equations, preconditioned by their diagonal."""

from dataclasses import dataclass

import numpy as np

from streamridge.plugin import Floats, Problem, Solution, SolverError, compiled, hookimpl


@dataclass(frozen=True)
class ConjugateGradient:
    """For many well-conditioned features that are solved again and again: it starts from the last answer.

    Each iteration costs O(p^2), and all targets share its pass over the matrix. It stops when each residual is
    below `tolerance` times its right-hand side. `max_iterations` defaults to 100 + 10 p.
    """

    tolerance: float = 1e-13
    max_iterations: int | None = None
    name = "cg"
    nonnegative = False

    def solve(self, problem: Problem) -> Solution:
        cross, warm_start = problem.cross.T.copy(), problem.warm_start
        coef = np.zeros_like(cross) if warm_start is None else warm_start.T.copy()
        coef[~cross.any(axis=1)] = 0
        ridge = np.outer(problem.alpha, problem.penalty)
        diagonal = problem.diagonal + ridge
        residual = cross - problem.times_gram(coef) - ridge * coef
        direction = residual / diagonal
        energy, goal = (residual * direction).sum(axis=1), self.tolerance**2 * (cross**2 / diagonal).sum(axis=1)
        limit = 100 + 10 * coef.shape[1] if self.max_iterations is None else self.max_iterations
        converged = bool((energy <= goal).all())
        for iteration in range(limit + 1):
            if converged:
                return Solution(coef.T, iteration)
            converged = _step(coef, residual, direction, problem.times_gram(direction), ridge, diagonal, energy, goal)
        raise SolverError(
            f"it did not reach a residual of {self.tolerance:g} within {limit} iterations; "
            "try solver='cholesky' or 'qr', or a larger alpha"
        )


@compiled
def _step(
    coef: Floats,
    residual: Floats,
    direction: Floats,
    image: Floats,
    ridge: Floats,
    diagonal: Floats,
    energy: Floats,
    goal: Floats,
) -> bool:
    """Advance each target, one per row, whose preconditioned residual is above its goal. True once none is."""
    (k, p), converged = coef.shape, True
    for t in range(k):
        if energy[t] <= goal[t]:
            continue
        curvature, remaining = 0.0, 0.0
        for j in range(p):
            image[t, j] += ridge[t, j] * direction[t, j]
            curvature += direction[t, j] * image[t, j]
        length = energy[t] / curvature
        for j in range(p):
            coef[t, j] += length * direction[t, j]
            residual[t, j] -= length * image[t, j]
            remaining += residual[t, j] ** 2 / diagonal[t, j]
        for j in range(p):
            direction[t, j] = residual[t, j] / diagonal[t, j] + remaining / energy[t] * direction[t, j]
        energy[t] = remaining
        converged &= not remaining > goal[t]  # NaN stops too, and the core refuses it
    return converged


@hookimpl
def streamridge_solvers() -> list[ConjugateGradient]:
    return [ConjugateGradient()]
