"""Choosing alpha, for one target and for each of many."""

from functools import partial

import numpy as np

from streamridge import StreamingRidge

from ..sizes import narrowed, scaled
from .data import Rows, agree, some_rows
from .kinds import Job, Race, Rival, Side

ALPHAS = np.geomspace(1e-3, 1e4, 50)
FEW_ALPHAS = np.geomspace(1e-2, 1e6, 10)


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
    return some_rows(scaled(180_000, at_least=400), 90)


def many_targets(n=2000, p=100, k=2000):
    """Their noise differs, so that they choose many different alphas."""
    rows = some_rows(scaled(n, at_least=4 * narrowed(p)), p, scaled(k, at_least=4))
    noise = np.random.default_rng(2).standard_normal(rows.y.shape) * np.geomspace(0.1, 100, rows.y.shape[1])
    return Rows(rows.X, rows.y + noise)


def tuning_each(rows, run, tolerance):
    def check():
        alphas, coef = run()
        for alpha in np.unique(alphas):
            agree(coef[alphas == alpha], rows.coef_from(*rows.products, alpha)[alphas == alpha], tolerance)

    return Job(run, check)


def tune_each(rows):
    def run():
        ridge = StreamingRidge(folds=5)
        ridge.update(rows.X, rows.y)
        tuned = ridge.tune(FEW_ALPHAS, per_target=True)
        return tuned.best_alpha, tuned.model.coef

    return tuning_each(rows, run, 1e-8)


def himalaya_tune_each(rows):
    from himalaya.ridge import RidgeCV

    X, y = rows.X.astype(np.float32), rows.y.astype(np.float32)

    def run():
        tuned = RidgeCV(FEW_ALPHAS, fit_intercept=True, cv=5).fit(X, y)
        return tuned.best_alphas_, tuned.coef_.T

    return tuning_each(rows, run, 1e-3)


TUNING = [
    Race("tune 180,000 x 90", tuning_rows, tune, (Rival(Side("scikit-learn RidgeCV", sklearn_tune), 150),)),
    Race("tune 180,000 x 90, 5 folds", tuning_rows, partial(tune, folds=5)),
    Race(
        "tune each of 2,000 targets, 2,000 x 100, 5 folds",
        many_targets,
        tune_each,
        (Rival(Side("himalaya RidgeCV, float32", himalaya_tune_each), 2),),
    ),
    Race(
        "tune each of 1,900 targets, 2,500 x 600, 5 folds",
        partial(many_targets, 2500, 600, 1900),
        tune_each,
        (Rival(Side("himalaya RidgeCV, float32", himalaya_tune_each), 2),),
    ),
]
