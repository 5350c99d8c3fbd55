"""Ridge regression with coefficients that may not be negative."""

import numpy as np

from streamridge.plugin import Problem, Solution, hookimpl
from streamridge_solvers.cd import CoordinateDescent


class Positive:
    """Lawson and Hanson's active-set method on the augmented system [R; sqrt(alpha D)]. The intercept stays free.

    With an `l1`, which is no sum of squares, it uses coordinate descent.
    """

    name = "positive"
    nonnegative = True
    takes_l1 = True

    def solve(self, problem: Problem) -> Solution:
        from scipy.optimize import nnls  # slow to import, and every plugin is imported at the first solve

        if problem.threshold.any():
            return CoordinateDescent(nonnegative=True).solve(problem)
        root, p = problem.root(), len(problem.gram)
        columns = []
        for alpha, rhs in zip(problem.alpha, root.rhs.T, strict=True):
            augmented = np.vstack([root.matrix, np.diag(np.sqrt(alpha * problem.penalty))])
            norms = np.linalg.norm(augmented, axis=0)
            columns.append(nnls(augmented / norms, np.concatenate([rhs, np.zeros(p)]), maxiter=30 * p)[0] / norms)
        return Solution(np.column_stack(columns), nonnegative=True)


@hookimpl
def streamridge_solvers() -> list[Positive]:
    return [Positive()]
