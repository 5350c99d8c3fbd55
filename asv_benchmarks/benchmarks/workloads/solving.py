"""Solving again after a small update, with each solver, and choosing alpha."""

from functools import partial
from itertools import cycle

import numpy as np
import scipy.linalg
import scipy.optimize

from streamridge import StreamingRidge

from ..sizes import scaled
from .calls import POLL
from .data import ALPHA, agree, bulk_rows, some_rows
from .kinds import Job, Race, Rival, Side

ALPHAS = np.geomspace(1e-3, 1e4, 50)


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


def scipy_cholesky(rows):
    """Only the factorisation and the substitutions are timed."""
    gram, cross = penalised_system(rows)
    gram = np.asfortranarray(gram)

    def run():
        factor = scipy.linalg.cho_factor(gram, lower=True, check_finite=False)
        return scipy.linalg.cho_solve(factor, cross, check_finite=False)

    return Job(run, lambda: agree(run(), rows.coef))


def tuning(rows, run):
    """The sides' criteria differ, so each model is checked at the alpha that its side chose."""

    def check():
        alpha, coef = run()
        agree(coef, rows.coef_from(*rows.products, alpha))

    return Job(run, check)


def tune(rows, folds=None):
    def run():
        ridge = StreamingRidge(folds=folds)
        ridge.update(rows.X, rows.y)
        tuned = ridge.tune(ALPHAS)
        return tuned.best_alpha, tuned.model.coef

    return tuning(rows, run)


def sklearn_tune(rows):
    from sklearn.linear_model import RidgeCV

    def run():
        tuned = RidgeCV(ALPHAS).fit(rows.X, rows.y)
        return tuned.alpha_, tuned.coef_

    return tuning(rows, run)


def tuning_rows():
    return some_rows(scaled(200_000, at_least=400), 100)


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
    Race("tune 200,000 x 100", tuning_rows, tune, (Rival(Side("scikit-learn RidgeCV", sklearn_tune), 150),)),
    Race("tune 200,000 x 100, 5 folds", tuning_rows, partial(tune, folds=5)),
]
