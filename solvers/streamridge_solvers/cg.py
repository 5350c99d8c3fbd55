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

    def solve(self, problem: Problem) -> Solution:
        start = np.zeros_like(problem.cross) if problem.warm_start is None else problem.warm_start
        coef, cross = start.T.copy(), problem.cross.T.copy()
        coef[~cross.any(axis=1)] = 0
        limit = 100 + 10 * len(problem.gram) if self.max_iterations is None else self.max_iterations
        ridge = np.outer(problem.alpha, problem.penalty)
        iterations = _iterate(problem.gram, ridge, cross, coef, float(self.tolerance), limit)
        if iterations < 0:
            raise SolverError(
                f"it did not reach a residual of {self.tolerance:g} within {limit} iterations; "
                "try solver='cholesky' or 'qr', or a larger alpha"
            )
        return Solution(coef.T, iterations)


@compiled
def _iterate(gram: Floats, ridge: Floats, cross: Floats, coef: Floats, tolerance: float, limit: int) -> int:
    """Improve `coef`, one row per target, in place. Returns the iterations taken, or -1 if they do not converge."""
    k, p = coef.shape
    residual, direction, image = np.empty((k, p)), np.zeros((k, p)), np.empty((k, p))
    energy, goal = np.zeros(k), np.zeros(k)
    for iteration in range(limit + 1):
        moved = direction if iteration else coef  # the first product gives the starting residual
        if k == 1:
            np.dot(gram, moved[0], image[0])
        else:
            np.dot(moved, gram, image)
        converged = True
        for target in range(k):
            if iteration and energy[target] <= goal[target]:
                continue
            x, r, d, q, penalty = coef[target], residual[target], direction[target], image[target], ridge[target]
            curvature, remaining = 0.0, 0.0
            for j in range(p):
                q[j] += penalty[j] * moved[target, j]
                curvature += d[j] * q[j]
            if iteration and not curvature > 0:
                return -1
            for j in range(p):
                if iteration:
                    x[j] += energy[target] / curvature * d[j]
                    r[j] -= energy[target] / curvature * q[j]
                else:
                    r[j] = cross[target, j] - q[j]
                    goal[target] += (tolerance * cross[target, j]) ** 2 / (gram[j, j] + penalty[j])
                remaining += r[j] ** 2 / (gram[j, j] + penalty[j])
            momentum = remaining / energy[target] if iteration else 0.0
            for j in range(p):
                d[j] = r[j] / (gram[j, j] + penalty[j]) + momentum * d[j]
            energy[target] = remaining
            converged &= remaining <= goal[target]
        if converged:
            return iteration
    return -1


@hookimpl
def streamridge_solvers() -> list[ConjugateGradient]:
    return [ConjugateGradient()]
