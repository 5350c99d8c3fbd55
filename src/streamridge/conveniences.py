"""The package's two free functions."""

import os
from datetime import timedelta

import numpy as np

from streamridge.checkpoint import read_file, unpack
from streamridge.keyed import KeyedRidge
from streamridge.memory import Decay
from streamridge.model import RidgeModel
from streamridge.stream import StreamingRidge


def load(path: str | os.PathLike[str]) -> StreamingRidge | KeyedRidge | RidgeModel:
    """Open a checkpoint of any kind."""
    contents = unpack(read_file(path))
    kinds: list[type[StreamingRidge | KeyedRidge | RidgeModel]] = [StreamingRidge, KeyedRidge, RidgeModel]
    return next(kind for kind in kinds if kind._kind == contents.manifest["kind"])._from_contents(contents)


def warmup() -> None:
    """Compile every kernel now, or load it from the cache, so that no later call pauses to."""
    from scipy.sparse import csr_array

    X, y = np.vander(np.arange(4.0), 3)[:, :2], np.arange(4.0)
    ridge = StreamingRidge(fit_intercept=False, memory=Decay(timedelta(days=1)))
    for rows in (X, csr_array(X)):
        ridge.update(rows, y, time=y)
        ridge.predict(rows)
    ridge.predict_one(X[0])
    wide = StreamingRidge(alpha=0.5)  # enough for plain sums, and for a factorisation in panels
    wide.update(np.eye(300), np.eye(300, 2))
    wide.predict(np.eye(300))
    for solver in ("qr", "cg"):
        ridge.solve(alpha=2, solver=solver)
    named = StreamingRidge()
    for _ in range(2):
        named.update_one({"a": 0.0, "b": 1.0}, 1.0)
    named.add_columns(["c"])
