"""Compiling ahead of need, by using each part of the library once."""

from datetime import timedelta

import numpy as np

from streamridge.analysis.backtest import Backtest
from streamridge.keyed import KeyedRidge
from streamridge.memory import Decay, Window
from streamridge.stream import StreamingRidge
from streamridge.terms import Category, Cross, Cyclic, Filled, Spline


def warmup() -> None:
    """Compile every kernel now, or load it from the cache, so that no later call pauses to."""
    from scipy.sparse import csr_array

    X, y = np.vander(np.arange(4.0), 3), np.arange(4.0)
    week = Window(timedelta(days=7), timedelta(days=1))
    ridge = StreamingRidge(fit_intercept=False, memory=week, on_invalid="skip")
    for rows in (X, X, csr_array(X)):
        ridge.update(rows, y, time=y)
        ridge.predict(rows)
    ridge.update(X[:2], y[:2], time=[-1e6, 9e9])  # one expired, and one not believed
    for solver in ("qr", "cg", "cd"):
        ridge.update(X, y + 1 + y**3, time=y)
        repr(ridge.solve(alpha=2, solver=solver).report)

    wide = StreamingRidge(alpha=0.5, memory=Window(10_000, 5000))  # enough for plain sums, and to factorise in panels
    wide.update(np.eye(2100, 300), np.eye(2100, 2))
    wide.predict(np.eye(300))
    StreamingRidge().update(np.eye(30_000, 5), np.zeros(30_000))  # enough narrow rows to sum where they lie
    many_targets = StreamingRidge()
    many_targets.update(np.eye(300), np.eye(300))
    many_targets.solve()

    keyed = KeyedRidge(StreamingRidge(folds=2), borrow=1)
    keyed.update({"a": y}, y, keys=0)
    keyed.add_columns(["b"])
    keyed.solve(solver="qr")
    keyed.update({"a": X[:, 0].repeat(3), "b": y.repeat(3)}, np.arange(12.0), keys=np.arange(12) % 6)
    keyed.solve_shared(errors="cluster")
    keyed.tune([1.0]).model.predict({"a": y, "b": y}, keys=0)

    tracked = StreamingRidge(on_invalid="skip", track_error=True)
    for targets in (X, X, X, *[np.where(X > 4, np.nan, X)] * 2):
        tracked.update(X, targets)
    repr((tracked.solve(), tracked.running_error))

    with_terms = StreamingRidge(categorical=["a"])
    for _ in range(2):
        with_terms.update_one({"a": 0, "b": 1.0}, 1.0)
    with_terms.update({"a": [0], "b": [1.0]}, [1.0])

    many = np.resize(X, (400, 3))  # enough to be cut into stretches
    Backtest(KeyedRidge(StreamingRidge()), memories=[None, week]).run(many, many[:, 0], keys=0, time=np.arange(400))
    Backtest(StreamingRidge(solver="qr")).run(X, y)

    many_levels = StreamingRidge(
        terms=[Category("a"), Filled("a"), Spline("a", [0, 1]), Cross(Spline("a", [0, 1]), Cyclic("a", 7))],
        memory=Decay(100),
    )
    many_levels.update({"a": np.arange(5000) % 150}, np.zeros(5000))
