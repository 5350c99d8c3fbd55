"""Whole fits from frames, records, categories and sparse rows."""

from functools import partial
from importlib import import_module

import numpy as np
import scipy.sparse

from ..sizes import narrowed, scaled
from .bulk import fit
from .data import ALPHA, Rows, agree, bulk_rows, some_rows, with_targets
from .kinds import Job, Race, Rival, Side

FRAME_MAKERS = {"pandas": "DataFrame", "polars": "DataFrame", "pyarrow": "table"}
LEVELS = 10
NONZEROS = 10


def frame(library, columns):
    make = getattr(import_module(library), FRAME_MAKERS[library])
    return make({name: np.ascontiguousarray(column) for name, column in columns.items()})


def fit_frame(rows, library):
    return fit(rows, frame(library, rows.columns))


def polars_online_bank(rows, block_rows, keys=None):
    """Returns a function that learns the rows. Solving on a schedule, which would only slow it, is turned off."""
    import polars_online

    table = frame("polars", rows.columns | {"y": rows.y} | ({} if keys is None else {"key": keys}))
    spec = polars_online.spec.ewridge(
        "ridge",
        targets=["y"],
        features=rows.names,
        group=None if keys is None else "key",
        half_life=float("inf"),
        solve_every=1e18,
        gram_block_rows=block_rows,
        gram_threads="auto",
    )

    def learn():
        bank = polars_online.ModelBank([spec])
        bank.fit(table)
        return bank

    return learn


def polars_online_coef(gram, n_rows):
    """Its penalty is on the scale of means, and its intercept comes first."""
    import polars_online

    return polars_online.gram.solve(gram, ridge=ALPHA / n_rows)[1:]


def polars_online_fit(rows):
    learn = polars_online_bank(rows, block_rows=1024)

    def run():
        return polars_online_coef(learn().gram("ridge")[0], len(rows))

    return Job(run, lambda: agree(run(), rows.coef))


def fit_categories(rows):
    """The first column is cut into text levels."""
    codes = (rows.X[:, 0] * 1e6).astype(int) % LEVELS
    regions = np.array([f"region {level}" for level in range(LEVELS)])[codes]
    encoded = Rows(np.column_stack([rows.X, np.eye(LEVELS)[codes]]), rows.y)
    return fit(encoded, frame("polars", rows.columns | {"region": regions}), categorical=["region"])


class SparseRows(Rows):
    @property
    def products(self):
        return (self.X.T @ self.X).toarray(), self.X.T @ self.y


def sparse_rows():
    """Rows in canonical form: sorted indices, none repeated."""
    n, p, rng = scaled(1_000_000, at_least=400), narrowed(2000), np.random.default_rng(4)
    indices = np.sort(rng.integers(p - NONZEROS + 1, size=(n, NONZEROS)), axis=1) + np.arange(NONZEROS)
    starts = np.arange(n + 1, dtype=np.int32) * NONZEROS
    X = scipy.sparse.csr_array((rng.standard_normal(n * NONZEROS), indices.ravel().astype(np.int32), starts), (n, p))
    return SparseRows(X, with_targets(X).y)


def scipy_product(rows):
    def run():
        return rows.X.T @ rows.X

    return Job(run, lambda: agree(run() @ rows.coef, rows.X.T @ (rows.X @ rows.coef)))


def sklearn_sparse_fit(rows):
    """It iterates to a loose tolerance, and is allowed a loose answer."""
    from sklearn.linear_model import Ridge

    def run():
        return Ridge(ALPHA).fit(rows.X, rows.y).coef_

    return Job(run, lambda: agree(run(), rows.coef, 1e-2))


def frame_race(library, p, *rivals):
    rivals = (Rival(Side("the same as an array", fit), within=1.3), *rivals)
    return Race(f"frame, {library} p={p}", partial(bulk_rows, p), partial(fit_frame, library=library), rivals)


POLARS_ONLINE = Side("polars-online ewridge", polars_online_fit)

INPUTS = [
    frame_race("polars", 20, Rival(POLARS_ONLINE, 10)),
    frame_race("polars", 100, Rival(POLARS_ONLINE, 3)),
    *(frame_race(library, p) for library in ("pandas", "pyarrow") for p in (20, 100)),
    Race("categories, 10 levels p=20", partial(bulk_rows, 20), fit_categories),
    Race(
        "records 50,000 x 20",
        lambda: some_rows(scaled(50_000, at_least=400), 20),
        lambda rows: fit(rows, rows.records),
    ),
    Race(
        "sparse 1,000,000 x 2,000",
        sparse_rows,
        fit,
        (Rival(Side("S.T @ S", scipy_product), 10), Rival(Side("scikit-learn Ridge", sklearn_sparse_fit), 1)),
    ),
]
