"""Householder QR of the augmented system [R; sqrt(alpha D)]."""

import numpy as np

from streamridge.plugin import Problem, Solution, hookimpl


class QR:
    """The most robust solver: it works on a square root, so the condition number is never squared.

    Where the system is singular it gives the minimum-norm answer, the limit as alpha goes to 0.
    """

    name = "qr"
    nonnegative = False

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
