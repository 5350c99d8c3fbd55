"""Compiling ahead of need, by using each part of the library once."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import numpy as np

from streamridge.analysis.backtest import Backtest
from streamridge.kernels.codegen.cache import after_storing
from streamridge.kernels.columns import column_table
from streamridge.kernels.summing.weights import Fading, write_weights
from streamridge.kernels.threads import available_cores
from streamridge.keyed import KeyedRidge
from streamridge.memory import Decay, Window
from streamridge.stream import StreamingRidge
from streamridge.terms import Category, Cross, Cyclic, Filled, Spline

_X, _Y = np.vander(np.arange(4.0), 3), np.arange(4.0)
_WEEK = Window(timedelta(days=7), timedelta(days=1))


def _use_streams() -> None:
    ridge = StreamingRidge(memory=_WEEK, on_invalid="skip")
    for _ in range(2):
        ridge.update(_X, _Y, time=_Y)
        ridge.predict(_X)
    ridge.update(_X[:2], _Y[:2], time=[-1e6, 9e9])  # one expired, and one not believed
    ridge.advance("log", 1)

    with_terms = StreamingRidge(categorical=["a"])
    for _ in range(2):
        with_terms.update_one({"a": 0, "b": 1.0}, 1.0)
    with_terms.update({"a": [0], "b": [1.0]}, [1.0])


def _use_merging_and_reports() -> None:
    earlier = StreamingRidge(fit_intercept=False, memory=_WEEK)
    later = earlier.blank()
    earlier.update(_X, _Y, time=_Y)
    later.update(_X, _Y, time=_Y + 1e6)
    model = earlier.merge(later).solve()
    repr((model.report, model.r2))


def _use_weighing() -> None:
    tracked = StreamingRidge(on_invalid="skip", track_error=True, robust=True)
    for targets in (_X, _X, _X, *[np.where(_X > 4, np.nan, _X)] * 2):
        tracked.update(_X, targets)
    repr((tracked.blank().merge(tracked).solve(), tracked.running_error))


def _use_keys() -> None:
    keyed = KeyedRidge(StreamingRidge(folds=2), borrow=1)
    keyed.update({"a": _Y}, _Y, keys=0)
    keyed.add_columns(["b"])
    keyed.solve(solver="qr")
    keyed.update({"a": _X[:, 0].repeat(3), "b": _Y.repeat(3)}, np.arange(12.0), keys=np.arange(12) % 6)
    keyed.solve(statistics=True)
    keyed.solve_shared(errors="cluster")
    keyed.tune([1.0]).model.predict({"a": _Y, "b": _Y}, keys=0)


def _use_the_live_loop() -> None:
    rows, ridge = np.eye(50, 40), StreamingRidge()
    ridge.update(rows, np.arange(50.0))
    for row in rows[:8]:  # enough for a factor to be kept
        ridge.update_one(row, 1.0)
        ridge.predict_one(row, return_sd=True)


def _use_backtests() -> None:
    many = np.resize(_X, (400, 3))  # enough to be cut into stretches
    Backtest(KeyedRidge(StreamingRidge()), memories=[None, _WEEK]).run(many, many[:, 0], keys=0, time=np.arange(400))
    Backtest(StreamingRidge(solver="qr")).run(_X, _Y, statistics=True)


def _use_robust_backtests() -> None:
    for solver in ("auto", "cd"):  # only the first can be called from a kernel
        Backtest(StreamingRidge(robust=True, solver=solver)).run(_X, _Y)


def _use_solvers() -> None:
    ridge = StreamingRidge()
    for solver in ("qr", "cg", "cd"):
        ridge.update(_X, _Y + 1 + _Y**3)
        repr(ridge.solve(alpha=2, solver=solver).report)


def _use_wide_models() -> None:
    wide = StreamingRidge(alpha=0.5, memory=Window(10_000, 5000))  # enough for plain sums, and to factorise in panels
    wide.update(np.eye(2100, 300), np.eye(2100, 2))
    wide.predict(np.eye(300))
    many_targets = StreamingRidge()
    many_targets.update(np.eye(300), np.eye(300))
    repr(many_targets.solve().report)
    many_targets.predict(np.eye(300))


def _use_bulk_sums() -> None:
    from scipy.sparse import csr_array

    StreamingRidge().update(np.eye(30_000, 5), np.zeros(30_000))  # enough narrow rows to sum where they lie
    waiting, rows = StreamingRidge(precision="single"), np.eye(5000, 150, dtype=np.float32)
    for _ in range(2):  # the sums of the second batch wait
        waiting.update(rows, rows[:, 0])
    StreamingRidge(memory=_WEEK).update(rows, rows[:, 0], time=np.arange(5000))
    many_levels = StreamingRidge(
        terms=[Category("a"), Filled("a"), Spline("a", [0, 1]), Cross(Spline("a", [0, 1]), Cyclic("a", 7))],
        memory=Decay(100),
    )
    many_levels.update({"a": np.arange(5000) % 150}, np.zeros(5000))
    sparse = StreamingRidge()
    sparse.update(csr_array(_X), _Y)
    sparse.predict(csr_array(_X))
    # Only rows on a device need this one, and their library may not be installed.
    write_weights(column_table([None, None], 2), 0, 1, Fading(0.0, 0.0, False), 0.0, np.empty(64))


# Two processes start from the two ends. Neighbours share helpers, which each process has to compile for itself.
_USES = (
    _use_streams,
    _use_the_live_loop,
    _use_backtests,
    _use_robust_backtests,
    _use_weighing,
    _use_keys,
    _use_merging_and_reports,
    _use_solvers,
    _use_wide_models,
    _use_bulk_sums,
)


def _use_all_backwards() -> None:
    for use in reversed(_USES):
        use()


@contextmanager
def _second_compiler() -> Iterator[None]:
    """Numba compiles one function at a time, so another process fills the cache, starting from the other end.

    Nothing waits for it or depends on it. It starts only once the cache has proved incomplete and writable.
    It is no `multiprocessing` child, which would import the user's main module again.
    """
    started: list[subprocess.Popen[bytes]] = []
    is_python = Path(sys.executable or "").name.lower().startswith("python")  # not a frozen or an embedding program

    def start() -> None:
        if not started and is_python and available_cores() > 1:
            command = [sys.executable, "-P", "-c", f"import {__name__}; {__name__}._use_all_backwards()"]
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
            nowhere = subprocess.DEVNULL
            started.append(subprocess.Popen(command, env=environment, stdin=nowhere, stdout=nowhere, stderr=nowhere))

    after_storing.append(start)
    try:
        yield
    finally:
        after_storing.remove(start)
        for process in started:
            process.kill()
            process.wait()


def warmup() -> None:
    """Compile every kernel now, or load it from the cache, so that no later call pauses to.

    If there is compiling to do and a core to spare, a second Python process shares it, and ends with this call.
    """
    with _second_compiler():
        for use in _USES:
            use()
