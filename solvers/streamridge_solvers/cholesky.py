"""Cholesky factorisation of the normal equations."""

import numpy as np

from streamridge.plugin import (
    Problem,
    Remedy,
    Solution,
    SolverError,
    Stack,
    StackMethod,
    hookimpl,
    multiply_add,
)


def _factorise(matrix: Stack, p: int) -> None:
    """A = L D L', which needs no square root. L goes below the diagonal, (L D)' above it, and 1 / D on it.

    It finds two columns at a time. An odd column out comes first, where it needs no sum.
    """
    if p % 2:
        matrix[0, 0] = inverse = 1.0 / matrix[0, 0]
        for i in range(1, p):
            matrix[0, i], matrix[i, 0] = matrix[i, 0], matrix[i, 0] * inverse
    for j in range(p % 2, p, 2):
        k = j + 1
        for top in range(j, p, 4):  # eight sums share each load, and hide each other's latency
            a, b = top, top + 1
            c, d = (top + 2, top + 3) if top + 2 < p else (a, b)
            aj, bj, cj, dj = matrix[a, j], matrix[b, j], matrix[c, j], matrix[d, j]
            ak, bk, ck, dk = matrix[a, k], matrix[b, k], matrix[c, k], matrix[d, k]  # [j, k] is summed in vain
            for q in range(j):
                by_j, by_k = -matrix[q, j], -matrix[q, k]
                aj, ak = multiply_add(by_j, matrix[a, q], aj), multiply_add(by_k, matrix[a, q], ak)
                bj, bk = multiply_add(by_j, matrix[b, q], bj), multiply_add(by_k, matrix[b, q], bk)
                cj, ck = multiply_add(by_j, matrix[c, q], cj), multiply_add(by_k, matrix[c, q], ck)
                dj, dk = multiply_add(by_j, matrix[d, q], dj), multiply_add(by_k, matrix[d, q], dk)
            matrix[a, j], matrix[b, j], matrix[c, j], matrix[d, j] = aj, bj, cj, dj
            matrix[a, k], matrix[b, k], matrix[c, k], matrix[d, k] = ak, bk, ck, dk

        matrix[j, j] = inverse_j = 1.0 / matrix[j, j]
        matrix[j, k] = coupling = matrix[k, j]
        matrix[k, j] = multiplier = coupling * inverse_j
        matrix[k, k] = inverse_k = 1.0 / multiply_add(-multiplier, coupling, matrix[k, k])
        for i in range(k + 1, p):
            matrix[j, i] = first = matrix[i, j]
            matrix[k, i] = second = multiply_add(-multiplier, first, matrix[i, k])
            matrix[i, j], matrix[i, k] = first * inverse_j, second * inverse_k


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
    nonnegative = False
    keeps_factor = True
    stack_method = StackMethod(_factorise, _substitute)

    def solve(self, problem: Problem) -> Solution:
        coef = np.empty_like(problem.cross)
        for alpha in set(problem.alpha.tolist()):
            factor, targets = problem.cholesky(alpha), problem.alpha == alpha
            if factor is None:
                raise SolverError(
                    f"the equations are singular to float64 at an alpha of {alpha:g}", remedy=Remedy.QR_OR_PENALTY
                )
            coef[:, targets] = factor.solve(problem.cross[:, targets])
        return Solution(coef)


@hookimpl
def streamridge_solvers() -> list[Cholesky]:
    return [Cholesky()]
