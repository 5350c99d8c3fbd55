"""Conjugate gradients on the normal equations, preconditioned by their diagonal."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from streamridge.plugin import (
    Floats,
    Problem,
    Remedy,
    Solution,
    SolverError,
    Stack,
    StackMethod,
    compiled,
    greatest,
    hookimpl,
    if_below,
    multiply_add,
)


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

    @property
    def stack_method(self) -> StackMethod:
        return _stack_method(self.tolerance, self.max_iterations)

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
            f"it did not reach a residual of {self.tolerance:g} within {limit} iterations", remedy=Remedy.DIRECT_SOLVER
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


def _prepare(matrix: Stack, p: int) -> None:
    """Fill in the upper triangle, and put the preconditioner in the first work row."""
    for i in range(p):
        matrix[p, i] = 1.0 / matrix[i, i]
        for j in range(i):
            matrix[j, i] = matrix[i, j]


@cache
def _stack_method(tolerance: float, max_iterations: int | None) -> StackMethod:
    """The options are compiled in."""
    fixed, per_feature = (100, 10) if max_iterations is None else (max_iterations, 0)

    def iterate(matrix: Stack, x: Stack, p: int) -> None:
        scales, residual, direction, image = matrix[p], matrix[p + 1], matrix[p + 2], matrix[p + 3]
        energy = 0.0
        for j in range(p):
            residual[j], direction[j], x[j] = x[j], x[j] * scales[j], 0.0
            energy = multiply_add(residual[j], direction[j], energy)
        goal = tolerance * tolerance * energy
        for _ in range(fixed + per_feature * p):
            if greatest(if_below(goal, energy, 1.0, 0.0)) == 0:
                return
            curvature, remaining = 0.0, 0.0
            for i in range(p):
                product = 0.0
                for j in range(p):
                    product = multiply_add(matrix[i, j], direction[j], product)
                image[i], curvature = product, multiply_add(product, direction[i], curvature)
            length = if_below(goal, energy, energy / curvature, 0.0)  # a problem that is solved stays as it is
            for j in range(p):
                x[j] = multiply_add(length, direction[j], x[j])
                residual[j] = multiply_add(-length, image[j], residual[j])
                remaining = multiply_add(residual[j] * scales[j], residual[j], remaining)
            turn = if_below(goal, energy, remaining / energy, 0.0)
            for j in range(p):
                direction[j] = multiply_add(turn, direction[j], residual[j] * scales[j])
            energy = remaining

    return StackMethod(_prepare, iterate, iterates=True)


@hookimpl
def streamridge_solvers() -> list[ConjugateGradient]:
    return [ConjugateGradient()]
