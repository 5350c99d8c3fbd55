"""Small calls, as a consumer makes them. Models live on from run to run, so this is a long stream's cost."""

import shutil
from functools import partial

import numpy as np

from streamridge import StreamingRidge

from ..sizes import scaled
from .bulk import INTEL, NUMPY, intel_ridge
from .data import ALPHA, agree, solve_ridge, some_rows
from .kinds import Job, Race, Rival, Side

POLL = 32
GPU_BATCH = 8192
GPU_WIDTHS = (512, 4096) if shutil.which("nvidia-smi") else ()


def stream_rows(size, p):
    """Enough rows to fill any staging block many times, and few enough to stay in cache, as fresh rows are."""
    return some_rows(size * scaled(max(8192 // size, 4), at_least=max(2, 128 // size)), p)


def learning(step, batches, coef, expected):
    """A job that calls `step` on each batch, after which `coef()` should be `expected()`."""

    def run():
        for X, y in batches:
            step(X, y)

    def check():
        run()
        agree(coef(), expected())

    return Job(run, check)


def our_learning(rows, batches, step_of):
    ridge = StreamingRidge(ALPHA)
    return learning(step_of(ridge), batches, lambda: ridge.solve().coef, lambda: rows.coef)


def update(rows, size):
    return our_learning(rows, rows.batches(size), lambda ridge: ridge.update)


def intel_update(rows, size):
    ridge = intel_ridge()
    step = partial(ridge.partial_fit, check_input=False)
    return learning(step, rows.batches(size), lambda: ridge.coef_, lambda: rows.coef)


def numpy_update(rows, size):
    """It adds the products and the column sums to running totals."""
    p = rows.X.shape[1]
    gram, cross, sums = np.zeros((p, p)), np.zeros(p), np.zeros(p)

    def step(X, y):
        np.add(gram, X.T @ X, out=gram)
        np.add(cross, X.T @ y, out=cross)
        np.add(sums, X.sum(axis=0), out=sums)

    return learning(step, rows.batches(size), lambda: rows.coef_from(gram, cross), lambda: rows.coef)


def singles(xs, rows):
    return list(zip(xs, rows.y.tolist(), strict=True))


def update_one_array(rows):
    return our_learning(rows, singles(rows.X, rows), lambda ridge: ridge.update_one)


def update_one_dict(rows):
    return our_learning(rows, singles(rows.records, rows), lambda ridge: ridge.update_one)


def river_learn_one(rows):
    """With its defaults this is ridge at alpha 1 with no intercept."""
    from river.linear_model import BayesianLinearRegression

    model = BayesianLinearRegression(alpha=ALPHA)
    return learning(
        model.learn_one,
        singles(rows.records, rows),
        lambda: [model.predict_one({name: 1.0}) for name in rows.names],
        lambda: solve_ridge(*rows.products),
    )


def polling(rows, predict, learn, coef):
    """Test, then train. The first batch is learned beforehand, so that there is a model to test."""

    def step(X, y):
        predict(X)
        learn(X, y)

    first, *rest = rows.batches(POLL)
    learn(*first)
    return learning(step, rest, coef, lambda: rows.coef)


def poll(rows):
    """Each prediction solves."""
    ridge = StreamingRidge(ALPHA)
    return polling(rows, ridge.predict, ridge.update, lambda: ridge.solve().coef)


def intel_poll(rows):
    ridge = intel_ridge()
    return polling(rows, ridge.predict, partial(ridge.partial_fit, check_input=False), lambda: ridge.coef_)


def update_race(size, p, *targets):
    sides = {INTEL: intel_update, NUMPY: numpy_update}
    rivals = tuple(Rival(Side(side.name, partial(sides[side], size=size)), faster) for side, faster in targets)
    data, ours = partial(stream_rows, size, p), partial(update, size=size)
    return Race(f"update {size} x {p}", data, ours, rivals, calls=lambda rows: len(rows) // size)


def gpu_batches(rows):
    import torch

    if not torch.cuda.is_available():
        raise ModuleNotFoundError("PyTorch has no CUDA device", name="torch.cuda")
    return [(torch.tensor(X, device="cuda"), torch.tensor(y, device="cuda")) for X, y in rows.batches(GPU_BATCH)]


def gpu_update(rows):
    return our_learning(rows, gpu_batches(rows), lambda ridge: ridge.update)


def torch_products(rows):
    batches = gpu_batches(rows)

    def run():
        gram = sum(X.T @ X for X, _ in batches)
        gram[0, 0].item()  # waits for the device
        return gram

    return Job(run, lambda: agree(run().cpu().numpy(), rows.products[0]))


TORCH = Side("PyTorch X.T @ X", torch_products)
RIVER = Side("river BayesianLinearRegression", river_learn_one)

CALLS = [
    update_race(POLL, 20, (INTEL, 40), (NUMPY, 1)),
    *(update_race(size, p, (NUMPY, 1.3)) for size in (256, 1024, 4096) for p in (20, 100)),
    *(
        Race(f"update {GPU_BATCH} x {p} on a GPU", partial(stream_rows, GPU_BATCH, p), gpu_update, (Rival(TORCH, 1.5),))
        for p in GPU_WIDTHS
    ),
    Race("update_one, array p=20", partial(stream_rows, 1, 20), update_one_array, (Rival(RIVER, 8),), calls=len),
    Race("update_one, dict p=20", partial(stream_rows, 1, 20), update_one_dict, (Rival(RIVER, 3),), calls=len),
    Race(
        f"predict and update {POLL} x 20",
        partial(stream_rows, POLL, 20),
        poll,
        (Rival(Side(INTEL.name, intel_poll), 40),),
        calls=lambda rows: len(rows) // POLL - 1,
    ),
]
