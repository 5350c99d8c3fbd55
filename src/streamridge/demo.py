"""Fit a generated stream and compare each solver with the truth: `python -m streamridge.demo`."""

import time

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from streamridge import StreamingRidge

FEATURES = 20
BATCH_ROWS = 100_000
INTERCEPT = 3.0
NOISE_SD = 0.1


def _batch(rng: np.random.Generator, truth: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    X = rng.random((BATCH_ROWS, FEATURES))
    # Not `X @ truth`: BLAS would leave its threads spinning on the cores that the update is timed on.
    return X, np.einsum("ij,j->i", X, truth) + rng.normal(INTERCEPT, NOISE_SD, BATCH_ROWS)


def main(batches: int = 200) -> None:
    rng = np.random.default_rng(0)
    truth = rng.uniform(-2, 2, FEATURES)

    print("Preparing the kernels (only the first run compiles them)...", flush=True)
    rehearsal, (X, y) = StreamingRidge(), _batch(rng, truth)
    for _ in range(batches):  # a long stream needs kernels that a short one does not
        rehearsal.update(X, y)

    ridge = StreamingRidge(alpha=1.0)
    learning_seconds = 0.0
    with tqdm(total=batches * BATCH_ROWS, desc="Generating and fitting", unit=" rows", unit_scale=True) as progress:
        for _ in range(batches):
            X, y = _batch(rng, truth)
            start = time.perf_counter()
            ridge.update(X, y)
            learning_seconds += time.perf_counter() - start
            progress.update(BATCH_ROWS)

    print(f"\nLearned {ridge.n_rows:,} rows of {FEATURES} features in {learning_seconds:.2f} s of updates:")
    print(f"{ridge.n_rows / learning_seconds:,.0f} rows per second.\n")
    print("Largest error against the known coefficients:")
    for solver in ("cholesky", "qr", "cg"):
        print(f"  {solver:<10}{np.abs(ridge.solve(solver=solver).coef - truth).max():.3e}")
    standard_error = NOISE_SD / np.sqrt(ridge.n_rows / 12)  # a uniform feature has variance 1/12
    print(f"The noise in y alone accounts for about {2 * standard_error:.0e}.")


if __name__ == "__main__":
    main()
