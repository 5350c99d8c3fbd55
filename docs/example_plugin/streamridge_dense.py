"""A solver plugin for streamridge: LU factorisation of the normal equations."""

import numpy as np

from streamridge.plugin import Problem, Solution, SolverError, Stack, StackMethod, hookimpl


def factorise(matrix: Stack, p: int) -> None:
    """Gaussian elimination, which leaves L below the diagonal and U on and above it."""
    for j in range(p):
        for i in range(j + 1, p):
            matrix[j, i] = matrix[i, j]
            matrix[i, j] = multiplier = matrix[i, j] / matrix[j, j]
            for column in range(j + 1, i + 1):
                matrix[i, column] = matrix[i, column] - multiplier * matrix[j, column]


def substitute(matrix: Stack, x: Stack, p: int) -> None:
    for i in range(p):
        for j in range(i):
            x[i] = x[i] - matrix[i, j] * x[j]
    for i in range(p - 1, -1, -1):
        for j in range(i + 1, p):
            x[i] = x[i] - matrix[i, j] * x[j]
        x[i] = x[i] / matrix[i, i]


class Dense:
    """LU factorisation. `streamridge solvers` shows this first line."""

    name = "dense"
    nonnegative = False
    stack_method = StackMethod(factorise, substitute)

    def solve(self, problem: Problem) -> Solution:
        ridge = np.diag(problem.penalty)
        try:
            columns = [
                np.linalg.solve(problem.gram + alpha * ridge, cross)
                for alpha, cross in zip(problem.alpha, problem.cross.T, strict=True)
            ]
        except np.linalg.LinAlgError as error:
            raise SolverError("the equations are singular; try solver='qr' or a larger alpha") from error
        return Solution(coef=np.column_stack(columns))


@hookimpl
def streamridge_solvers() -> list[Dense]:
    return [Dense()]
