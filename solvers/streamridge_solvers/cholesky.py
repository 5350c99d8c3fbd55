"""Cholesky factorisation of the normal equations."""

import numpy as np

from streamridge.plugin import Floats, Problem, Solution, SolverError, Stack, StackMethod, hookimpl, multiply_add


def _factorise(matrix: Stack, p: int) -> None:
    """A = L D L', which needs no square root. L goes below the diagonal, (L D)' above it, and 1 / D on it."""
    for j in range(p):
        pivot = matrix[j, j]
        for q in range(j):
            pivot = multiply_add(-matrix[j, q], matrix[q, j], pivot)
        matrix[j, j] = inverse = 1.0 / pivot
        i = j + 1
        while i + 4 <= p:  # four rows at a time share each load, and hide each other's latency
            a, b, c, d = matrix[i, j], matrix[i + 1, j], matrix[i + 2, j], matrix[i + 3, j]
            for q in range(j):
                factor = -matrix[q, j]
                a, b = multiply_add(factor, matrix[i, q], a), multiply_add(factor, matrix[i + 1, q], b)
                c, d = multiply_add(factor, matrix[i + 2, q], c), multiply_add(factor, matrix[i + 3, q], d)
            matrix[j, i], matrix[j, i + 1], matrix[j, i + 2], matrix[j, i + 3] = a, b, c, d
            matrix[i, j], matrix[i + 1, j] = a * inverse, b * inverse
            matrix[i + 2, j], matrix[i + 3, j] = c * inverse, d * inverse
            i += 4
        for row in range(i, p):
            a = matrix[row, j]
            for q in range(j):
                a = multiply_add(-matrix[q, j], matrix[row, q], a)
            matrix[j, row], matrix[row, j] = a, a * inverse


def _substitute(matrix: Stack, x: Stack, p: int) -> None:
    """Two rows at a time share each load, and their sums stay in registers. An odd row out needs no sum."""
    for i in range(p % 2, p, 2):
        a, b = x[i], x[i + 1]
        for j in range(i):
            known = -x[j]
            a, b = multiply_add(matrix[i, j], known, a), multiply_add(matrix[i + 1, j], known, b)
        x[i], x[i + 1] = a, multiply_add(matrix[i + 1, i], -a, b)
    if p % 2:
        x[p - 1] = x[p - 1] * matrix[p - 1, p - 1]
    for j in range(p - 1 - p % 2, 0, -2):
        a, b = x[j] * matrix[j, j], x[j - 1] * matrix[j - 1, j - 1]
        for i in range(p - 1, j, -1):
            known = -x[i]
            a, b = multiply_add(matrix[i, j], known, a), multiply_add(matrix[i, j - 1], known, b)
        x[j], x[j - 1] = a, multiply_add(matrix[j, j - 1], -a, b)


class Cholesky:
    """The fastest direct solver, with one factorisation per distinct alpha.

    Small problems are solved side by side. A large or doubtful one is factorised in tiles, on all threads.
    It needs equations that are positive definite in float64; use `qr` for collinear data with little or no penalty.
    """

    name = "cholesky"
    stack_method = StackMethod(_factorise, _substitute)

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
