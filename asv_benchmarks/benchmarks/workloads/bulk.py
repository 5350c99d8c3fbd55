"""Whole fits of 300 MB: one `update` and one `solve`."""

from functools import partial

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from streamridge import StreamingRidge

from ..sizes import scaled
from .data import ALPHA, Rows, agree, bulk_rows, solve_ridge, some_rows, with_targets
from .kinds import Job, Race, Rival, Side

# Round numbers, powers of two, and their odd neighbours, where a tile's padding is at its worst.
WIDTHS = (1, 5, 7, 10, 16, 20, 32, 33, 50, 64, 100, 128, 129, 256, 333, 512, 900, 1000, 1023, 1024, 2000, 3000)
WEIGHTING_BLOCK_BYTES = 2**22


def fit(rows, X=None, **options):
    """Our side. `X` is the same features in another form."""

    def run():
        ridge = StreamingRidge(ALPHA, **options)
        ridge.update(rows.X if X is None else X, rows.y, weights=rows.weights)
        return ridge.solve().coef

    return Job(run, lambda: agree(run(), rows.coef))


def single_fit(rows):
    run = fit(rows, precision="single").run
    return Job(run, lambda: agree(run(), rows.coef, 1e-5))


def single_work(rows):
    """The limit is measured in float64, and a vector holds twice as many float32."""
    return rows.work()._replace(flops=rows.work().flops / 2)


def peer_tolerance(rows):
    """The peers add float32 up in float32."""
    return 1e-2 if rows.X.dtype == np.float32 else 1e-8


def intel_ridge(alpha=ALPHA, **options):
    from sklearnex.linear_model import IncrementalRidge

    return IncrementalRidge(alpha=alpha, **options)


def intel_fit(rows):
    def run():
        return intel_ridge().partial_fit(rows.X, rows.y, check_input=False).coef_

    return Job(run, lambda: agree(run(), rows.coef, peer_tolerance(rows)))


def sklearn_fit(rows):
    from sklearn.linear_model import Ridge

    def run():
        return Ridge(ALPHA).fit(rows.X, rows.y).coef_

    return Job(run, lambda: agree(run(), rows.coef))


def numpy_fit(rows):
    """The two products and SciPy's Cholesky solve are timed: no checks and no means."""

    def plain():
        return rows.X.T @ rows.X, rows.X.T @ rows.y

    def weighted():
        # In blocks that stay in cache, which is faster than scaling a whole copy.
        gram, cross, step = 0, 0, WEIGHTING_BLOCK_BYTES // rows.X[0].nbytes
        for start in range(0, len(rows), step):
            block = rows[start : start + step]
            roots = np.sqrt(block.weights)
            X = block.X * roots[:, None]
            gram, cross = gram + X.T @ X, cross + X.T @ (block.y * roots)
        return gram, cross

    products = plain if rows.weights is None else weighted

    def run():
        gram, cross = products()
        gram[np.diag_indices_from(gram)] += ALPHA
        factor = cho_factor(gram.T, overwrite_a=True, check_finite=False)  # in Fortran order, so it is not copied
        return cho_solve(factor, cross, check_finite=False).T

    return Job(run, lambda: agree(run(), solve_ridge(*rows.products), peer_tolerance(rows)))


INTEL = Side("Intel IncrementalRidge", intel_fit)
NUMPY = Side("NumPy", numpy_fit)
DOUBLE = Side('precision="double"', partial(fit, precision="double"))
ONE_THREAD = Side("threads=1", partial(fit, threads=1))


def rivals_at(p):
    """Widths without a target are there to show a cliff."""
    if 5 <= p <= 100:
        intel = numpy = 5 if p <= 16 else 4 if p <= 50 else 3
    else:
        intel, numpy = {333: 2, 900: 1.6}.get(p), {3000: 1.1}.get(p)
    return Rival(INTEL, intel), Rival(NUMPY, numpy)


def float32_rows(p):
    rows = bulk_rows(p)
    return Rows(rows.X.astype(np.float32), rows.y.astype(np.float32))


def fortran_rows(p):
    rows = bulk_rows(p)
    return Rows(np.asfortranarray(rows.X), rows.y)


def weighted_rows(p):
    rows = bulk_rows(p)
    return Rows(rows.X, rows.y, np.random.default_rng(2).uniform(0.5, 2, len(rows)))


def one_hot_rows(p):
    """Half the columns are a complete one-hot block, which is collinear with the intercept."""
    X = bulk_rows(p).X.copy()
    levels = X.shape[1] // 2
    X[:, :levels] = np.random.default_rng(3).integers(levels, size=(len(X), 1)) == np.arange(levels)
    return with_targets(X)


BULK = [Race(f"bulk p={p}", partial(bulk_rows, p), fit, rivals_at(p), work=Rows.work) for p in WIDTHS]

VARIANTS = (
    [
        Race(f"{name} p={p}", partial(data, p), fit, tuple(Rival(side, target) for side in sides), work=Rows.work)
        for name, data, sides, target in [
            ("float32", float32_rows, (INTEL, NUMPY), 1.5),
            ("Fortran order", fortran_rows, (INTEL, NUMPY), 2),
            ("weights", weighted_rows, (NUMPY,), 2),
            ("50 targets", partial(bulk_rows, k=50), (INTEL, NUMPY), 2),
        ]
        for p in (20, 100)
    ]
    + [
        Race(
            f'float32 p={p}, precision="single"',
            partial(float32_rows, p),
            single_fit,
            (Rival(INTEL, target), Rival(NUMPY, target)),
            work=single_work,
        )
        for p, target in ((50, 2.5), (768, 1.1))
    ]
    + [
        Race(
            "2,000 targets, 8,000 x 300",
            lambda: some_rows(scaled(8000, at_least=400), 300, k=scaled(2000, at_least=3)),
            fit,
            (Rival(Side("scikit-learn Ridge", sklearn_fit), 2),),
        )
    ]
)

OPTIONS = [
    Race(f"{name} p={p}", partial(data, p), ours, (rival,))
    for name, data, ours, rival in [
        ("extended", bulk_rows, partial(fit, precision="extended"), Rival(DOUBLE, within=3.5)),
        ("auto", bulk_rows, fit, Rival(DOUBLE, within=1.1)),
        ("auto, one-hot", one_hot_rows, fit, Rival(DOUBLE, within=1.1)),
        ("all threads", bulk_rows, fit, Rival(ONE_THREAD)),
    ]
    for p in (20, 100, 500)
]
