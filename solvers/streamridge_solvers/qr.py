"""Householder QR of the augmented system [R; sqrt(alpha D)]."""

import numpy as np

from streamridge.plugin import (
    Problem,
    Solution,
    Stack,
    StackMethod,
    hookimpl,
    if_below,
    multiply_add,
    square_root,
    stack_helper,
)


@stack_helper
def _reflect(matrix: Stack, j: int, column: Stack, p: int) -> None:
    """Apply reflection j, whose vector lies in row j from the diagonal on, and whose factor in the second work row."""
    along = 0.0
    for i in range(j, p):
        along = multiply_add(matrix[j, i], column[i], along)
    along = along * matrix[p + 1, j]
    for i in range(j, p):
        column[i] = multiply_add(along, matrix[j, i], column[i])


def _factorise(matrix: Stack, p: int) -> None:
    """A = Q R, with each row standing for its column. R' goes below the diagonal, and 1 / R[j, j] in a work row."""
    for i in range(p):
        for j in range(i):
            matrix[j, i] = matrix[i, j]
    for j in range(p):
        squares = 0.0
        for i in range(j, p):
            squares = multiply_add(matrix[j, i], matrix[j, i], squares)
        length = square_root(squares)
        pivot = if_below(matrix[j, j], 0.0, length, -length)  # of the other sign, so that nothing cancels
        matrix[j, j] = matrix[j, j] - pivot
        matrix[p, j], matrix[p + 1, j] = 1.0 / pivot, 1.0 / (pivot * matrix[j, j])
        for later in range(j + 1, p):
            _reflect(matrix, j, matrix[later], p)


def _substitute(matrix: Stack, x: Stack, p: int) -> None:
    for j in range(p):
        _reflect(matrix, j, x, p)
    for j in range(p - 1, -1, -1):
        x[j] = known = x[j] * matrix[p, j]
        for i in range(j):
            x[i] = multiply_add(-known, matrix[j, i], x[i])


class QR:
    """The most robust solver: it works on a square root, so the condition number is never squared.

    Where the system is singular it gives the minimum-norm answer, the limit as alpha goes to 0. Small problems are
    first tried side by side, by Householder QR of their normal equations, which serves the well-conditioned ones.
    """

    name = "qr"
    nonnegative = False
    stack_method = StackMethod(_factorise, _substitute)

    def solve(self, problem: Problem) -> Solution:
        from scipy.linalg import qr_multiply, solve_triangular  # slow to import, and all plugins are imported

        root = problem.root()
        coef = np.empty_like(problem.cross)
        for alpha in np.unique(problem.alpha):
            targets = problem.alpha == alpha
            augmented = np.vstack([root.matrix, np.diag(np.sqrt(alpha * problem.penalty)), problem.ties(alpha)])
            rhs = np.zeros((len(augmented), targets.sum()))
            rhs[: len(root.rhs)] = root.rhs[:, targets]
            # With the largest rows first and columns pivoted, each row's error is small beside that row.
            rows = np.argsort(-np.abs(augmented).max(axis=1), kind="stable")
            rotated, triangle, columns = qr_multiply(augmented[rows], rhs[rows].T, pivoting=True)
            coef[np.ix_(columns, targets)] = solve_triangular(triangle, rotated.T)
        return Solution(coef)


@hookimpl
def streamridge_solvers() -> list[QR]:
    return [QR()]
