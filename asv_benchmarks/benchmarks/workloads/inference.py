"""More answers from the same pass: shared slopes, clustered errors and a cross-validated lasso path."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamridge import KeyedRidge, StreamingRidge

from ..sizes import scaled
from .data import Rows, agree, normal_values, some_rows, with_targets
from .kinds import Job, Race, Rival, Side

CLUSTERS = 40
FOLDS = 5


@dataclass(frozen=True)
class Panel:
    rows: Rows
    keys: np.ndarray

    @cached_property
    def answer(self):
        """The slopes within keys and their clustered errors, but for the small-sample factor."""
        sizes = np.bincount(self.keys)[self.keys]
        *X, y = (column - np.bincount(self.keys, column)[self.keys] / sizes for column in [*self.rows.X.T, self.rows.y])
        return sandwich(np.column_stack(X), y, self.keys)

    def check(self, coef, std_errors):
        agree(coef, self.answer[0])
        agree(std_errors / std_errors[0], self.answer[1] / self.answer[1][0])


def sandwich(X, y, clusters):
    bread = np.linalg.inv(X.T @ X)
    coef = bread @ (X.T @ y)
    errors = y - X @ coef
    scores = np.column_stack([np.bincount(clusters, column * errors) for column in X.T])
    return coef, np.linalg.norm(scores @ bread, axis=0)


def panel():
    rows = some_rows(scaled(1_000_000, at_least=2000), 5)
    keys = np.random.default_rng(2).integers(len(rows) // 25, size=len(rows))
    return Panel(Rows(rows.X, rows.y + np.sin(keys)), keys)


def shared_slopes(data):
    def run():
        keyed = KeyedRidge(StreamingRidge(0))
        keyed.update(data.rows.X, data.rows.y, keys=data.keys)
        model = keyed.solve_shared(errors="cluster")
        return model.coef, model.std_errors

    return Job(run, lambda: data.check(*run()))


def pyfixest_slopes(data):
    import pandas as pd
    import pyfixest

    frame, formula = pd.DataFrame(data.rows.columns), f"y ~ {' + '.join(data.rows.names)} | key"
    frame["y"], frame["key"] = data.rows.y, data.keys

    def run():
        fit = pyfixest.feols(formula, frame, vcov={"CRV1": "key"}, lean=True, copy_data=False, store_data=False)
        return fit.coef().to_numpy(), fit.se().to_numpy()

    return Job(run, lambda: data.check(*run()))


def clustered_rows():
    return some_rows(scaled(1_000_000, at_least=2000), 10)


def clustered(rows, run):
    def check():
        n, p = rows.X.shape
        _, errors = sandwich(rows.X - rows.X.mean(axis=0), rows.y - rows.y.mean(), np.arange(n) % CLUSTERS)
        agree(run(), errors * np.sqrt(CLUSTERS / (CLUSTERS - 1) * (n - 1) / (n - p - 1)))

    return Job(run, check)


def clustered_errors(rows):
    def run():
        ridge = StreamingRidge(0, folds=CLUSTERS)
        ridge.update(rows.X, rows.y)
        return ridge.solve(errors="cluster").std_errors

    return clustered(rows, run)


def statsmodels_errors(rows):
    from statsmodels.regression.linear_model import OLS

    design, groups = np.column_stack([np.ones(len(rows)), rows.X]), np.arange(len(rows)) % CLUSTERS
    return clustered(rows, lambda: OLS(rows.y, design).fit(cov_type="cluster", cov_kwds={"groups": groups}).bse[1:])


def sparse_truth():
    """Half of the features matter."""
    X = some_rows(scaled(200_000, at_least=400), 100).X
    noise = 3 * normal_values(len(X))[::-1]
    return Rows(X, with_targets(X[:, : X.shape[1] // 2]).y + noise)


def lasso(rows, run, tolerance):
    """Each side's model is checked for optimality at the l1 that it chose."""

    def check():
        l1, coef = run()
        gram, cross = rows.centre(*rows.products)
        pull = cross - gram @ coef
        balanced = np.where(coef == 0, pull.clip(-l1 / 2, l1 / 2), np.sign(coef) * l1 / 2)
        agree(gram @ coef + balanced, cross, tolerance)

    return Job(run, check)


def lasso_path(rows):
    def run():
        ridge = StreamingRidge(0, folds=FOLDS)
        ridge.update(rows.X, rows.y)
        tuned = ridge.tune([0], l1s="auto")
        return tuned.best_l1, tuned.model.coef

    return lasso(rows, run, 1e-8)


def sklearn_lasso_path(rows):
    from sklearn.linear_model import ElasticNetCV

    def run():
        tuned = ElasticNetCV(l1_ratio=1, eps=1e-4, cv=FOLDS).fit(rows.X, rows.y)
        return 2 * len(rows) * tuned.alpha_, tuned.coef_

    return lasso(rows, run, 1e-3)  # it stops at a tolerance of 1e-4


def solve_keys_with_statistics(rows):
    keys = np.arange(len(rows)) % (len(rows) // 20)
    keyed = KeyedRidge(StreamingRidge(alpha=0))
    keyed.update(rows.X, rows.y, keys=keys)

    def run():
        return keyed.solve(alpha=0, statistics=True)  # with an alpha, no answer is reused

    def check():
        X, y = rows.X[keys == 0], rows.y[keys == 0]
        _, squared_error, *_ = np.linalg.lstsq(np.column_stack([np.ones(len(X)), X]), y)
        agree(run().residual_sd[0] ** 2, squared_error[0] / (len(X) - 6))

    return Job(run, check)


INFERENCE = [
    Race(
        "solve 20,000 keys with statistics, p=5",
        lambda: some_rows(scaled(400_000, at_least=400), 5),
        solve_keys_with_statistics,
    ),
    Race(
        "shared slopes, 1,000,000 x 5, 40,000 keys",
        panel,
        shared_slopes,
        (Rival(Side("pyfixest", pyfixest_slopes), 3),),
    ),
    Race(
        "clustered errors, 1,000,000 x 10",
        clustered_rows,
        clustered_errors,
        (Rival(Side("statsmodels", statsmodels_errors), 2),),
    ),
    Race(
        "lasso path, 200,000 x 100, 5 folds",
        sparse_truth,
        lasso_path,
        (Rival(Side("scikit-learn ElasticNetCV", sklearn_lasso_path), 10),),
    ),
]
