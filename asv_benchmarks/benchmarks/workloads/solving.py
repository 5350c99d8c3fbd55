"""Solving again after a small update, with each solver."""

from functools import partial
from itertools import cycle

import numpy as np
import scipy.linalg
import scipy.optimize

from streamridge import StreamingRidge

from ..sizes import narrowed, scaled
from .calls import POLL
from .data import ALPHA, agree, bulk_rows, some_rows
from .kinds import Job, Race, Rival, Side


def penalised_system(rows):
    gram, cross = rows.centre(*rows.products)
    return gram + ALPHA * np.eye(len(gram)), cross


def positive_coef(rows):
    gram, cross = penalised_system(rows)
    lower = np.linalg.cholesky(gram)
    return scipy.optimize.nnls(lower.T, scipy.linalg.solve_triangular(lower, cross, lower=True))[0]


def solve_again(rows, solver):
    """The update is timed too. The first run adds the last rows; later runs go through the rows again."""
    ridge = StreamingRidge(ALPHA, solver=solver)
    ridge.update(rows.X[:-POLL], rows.y[:-POLL])
    ridge.solve()
    polls = cycle(rows[-POLL:].batches(POLL) + rows.batches(POLL))

    def run():
        ridge.update(*next(polls))
        return ridge.solve().coef

    return Job(run, lambda: agree(run(), positive_coef(rows) if solver == "positive" else rows.coef))


def wide_with_many_targets():
    return some_rows(scaled(4096, at_least=2 * narrowed(2048)), 2048, scaled(1000, at_least=3))


def solve_afresh(rows):
    """An alpha of the call's own makes it solve each time."""
    ridge = StreamingRidge(ALPHA)
    ridge.update(rows.X, rows.y)

    def run():
        return ridge.solve(alpha=ALPHA).coef

    return Job(run, lambda: agree(run(), rows.coef))


def scipy_cholesky(rows):
    """Only the factorisation and the substitutions are timed."""
    gram, cross = penalised_system(rows)
    gram = np.asfortranarray(gram)

    def run():
        factor = scipy.linalg.cho_factor(gram, lower=True, check_finite=False)
        return scipy.linalg.cho_solve(factor, cross, check_finite=False).T

    return Job(run, lambda: agree(run(), rows.coef))


SOLVING = [
    *(
        Race(f"solve again, {solver} p=250", partial(bulk_rows, 250), partial(solve_again, solver=solver))
        for solver in ("cholesky", "qr", "cg", "positive")
    ),
    Race(
        "solve again, cg p=2000",
        partial(bulk_rows, 2000),
        partial(solve_again, solver="cg"),
        (Rival(Side("SciPy Cholesky", scipy_cholesky), 2),),
    ),
    Race(
        "solve 2,048 features and 1,000 targets",
        wide_with_many_targets,
        solve_afresh,
        (Rival(Side("SciPy Cholesky", scipy_cholesky), 1),),
    ),
]
