"""Neither error nor memory may grow with the number of rows."""

import tracemalloc
from functools import cache, partial

import numpy as np
import psutil

from oracles import correct_digits, exact_fit
from streamridge import Decay, StreamingRidge, Window

from ..sizes import scaled
from .bulk import fit
from .data import bulk_rows, with_targets
from .kinds import Figure, Goal

# name: (batches, rows in each)
LONG_STREAMS = {"1e9 rows": (20_000, 50_000), "1e6 tiny batches": (1_000_000, 3)}
FORGETTING = {"decay": Decay(1_000_000), "window": Window(2_000_000, 100_000)}
FLAT_MB = 2  # the allocator's own wandering
EARLY = "after a hundredth"


@cache
def long_stream(batches, size, memory):
    """Stream random stretches of one drifting table, so that the exact answer follows from counting its rows.

    Returns a (rows, starts, coef, resident MB) for the first hundredth of the stream and for all of it.
    """
    rng, n = np.random.default_rng(7), size + scaled(50_000, at_least=1000)
    rows = with_targets(rng.standard_normal((n, 4)) + np.linspace(1000, 1010, n)[:, None])
    starts = rng.integers(n - size, size=scaled(batches, at_least=100))
    ridge, X, y, stages = StreamingRidge(0.0, memory=memory), rows.X, rows.y, []
    for first, last in [(0, len(starts) // 100), (len(starts) // 100, len(starts))]:
        for start in starts[first:last]:
            ridge.update(X[start : start + size], y[start : start + size])
        stages.append((rows, starts[:last], ridge.solve().coef, psutil.Process().memory_info().rss / 1e6))
    return stages


def digits(batches, size, stage):
    rows, starts, coef, _ = long_stream(batches, size, None)[stage]
    entering, leaving = (np.bincount(edges, minlength=len(rows)) for edges in (starts, starts + size))
    exact, _ = exact_fit(rows.X, rows.y, weights=np.cumsum(entering - leaving))
    return correct_digits(coef, exact, rows.X)


def growth_mb(batches, size, memory):
    (*_, early), (*_, late) = long_stream(batches, size, memory)
    return late - early


def growth_figure(name, stream, memory=None):
    measure = partial(growth_mb, *stream, memory)
    return Figure(f"memory growth over {name}", "MB", measure, lambda _: Goal(at_most=FLAT_MB))


def extra_mb(p, share=1):
    """The most that a fit allocates beyond its input. NumPy and Numba both report to tracemalloc."""
    rows = bulk_rows(p)
    job = fit(rows[: len(rows) // share])
    job.run()
    tracemalloc.start()
    job.run()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


ENDURANCE = [
    *(
        Figure(
            f"error after {name}",
            "digits",
            partial(digits, *stream, stage=1),
            lambda beside: Goal(at_least=beside[EARLY] - 1),
            {EARLY: partial(digits, *stream, stage=0)},
        )
        for name, stream in LONG_STREAMS.items()
    ),
    *(growth_figure(name, stream) for name, stream in LONG_STREAMS.items()),
    *(growth_figure(f"1e9 rows, {name}", LONG_STREAMS["1e9 rows"], memory) for name, memory in FORGETTING.items()),
    *(
        Figure(
            f"extra memory, bulk p={p}",
            "MB",
            partial(extra_mb, p),
            lambda beside: Goal(at_most=beside["a quarter of the rows"] + FLAT_MB),
            {"a quarter of the rows": partial(extra_mb, p, share=4)},
        )
        for p in (20, 100, 1000)
    ),
]
