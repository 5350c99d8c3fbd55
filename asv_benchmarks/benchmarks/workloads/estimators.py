"""The scikit-learn and river estimators, against the ones that they replace."""

from functools import partial
from importlib import import_module

import numpy as np

from .calls import stream_rows
from .data import ALPHA, Rows, agree, with_targets
from .kinds import Job, Race, Rival, Side
from .tuning import ALPHAS, tuning_rows


def leave_one_out_error(X, targets, alpha):
    """From the diagonal of the hat matrix."""
    X, targets = X - X.mean(axis=0), targets.reshape(len(X), -1) - targets.mean(axis=0)
    solved = np.linalg.solve(X.T @ X + alpha * np.eye(X.shape[1]), X.T)
    leverages = np.einsum("ij,ji->i", X, solved) + 1 / len(X)
    return np.mean(((targets - X @ (solved @ targets)) / (1 - leverages[:, None])) ** 2)


def choose_alpha(module, kind, rows):
    estimator = getattr(import_module(module), kind)(ALPHAS)

    def run():
        return estimator.fit(rows.X, rows.y)

    return Job(run, lambda: agree(-run().best_score_, leave_one_out_error(rows.X, rows.y, estimator.alpha_)))


def leave_one_out_race(name, kind, data):
    theirs = Side(f"scikit-learn {kind}", partial(choose_alpha, "sklearn.linear_model", kind))
    return Race(name, data, partial(choose_alpha, "streamridge.sklearn", kind), (Rival(theirs, 10),))


def rows_in_mixed_units():
    """Their X'X is too ill-conditioned to decompose, so leave-one-out takes its slower way."""
    X = tuning_rows().X
    return Rows(X * np.geomspace(1, 1e5, X.shape[1]), with_targets(X).y)


def labelled_rows():
    rows = tuning_rows()
    return Rows(rows.X, np.where(rows.y > np.median(rows.y), 1.0, -1.0))


def predict_then_learn(rows, new_model, tolerance):
    """river's usual loop. Its own model has no intercept, so neither side fits one."""
    events = list(zip(rows.records, rows.y.tolist(), strict=True))

    def run():
        model = new_model()
        for x, y in events:
            model.predict_one(x)
            model.learn_one(x, y)
        return model

    def check():
        model, expected = run(), rows.X @ np.linalg.solve(*penalised_products(rows))
        agree([model.predict_one(x) for x, _ in events], expected, tolerance)

    return Job(run, check)


def penalised_products(rows):
    gram, cross = rows.products
    return gram + ALPHA * np.eye(len(gram)), cross


def our_river_loop(rows):
    from streamridge.river import RidgeRegressor

    return predict_then_learn(rows, partial(RidgeRegressor, ALPHA, fit_intercept=False), 1e-8)


def rivers_own_loop(rows):
    from river.linear_model import BayesianLinearRegression

    return predict_then_learn(rows, partial(BayesianLinearRegression, alpha=ALPHA, beta=1), 1e-6)


ESTIMATORS = [
    leave_one_out_race("RidgeCV.fit 200,000 x 100", "RidgeCV", tuning_rows),
    leave_one_out_race("RidgeCV.fit 200,000 x 100, mixed units", "RidgeCV", rows_in_mixed_units),
    leave_one_out_race("RidgeClassifierCV.fit 200,000 x 100", "RidgeClassifierCV", labelled_rows),
    Race(
        "river, predict then learn p=20",
        partial(stream_rows, 1, 20),
        our_river_loop,
        (Rival(Side("river BayesianLinearRegression", rivers_own_loop), 2),),
        calls=len,
    ),
]
