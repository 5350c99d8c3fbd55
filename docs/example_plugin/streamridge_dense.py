"""A solver plugin for streamridge: LU factorisation of the normal equations."""

import numpy as np

from streamridge.plugin import Problem, Solution, SolverError, hookimpl


class Dense:
    """LU factorisation. `streamridge solvers` shows this first line."""

    name = "dense"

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
