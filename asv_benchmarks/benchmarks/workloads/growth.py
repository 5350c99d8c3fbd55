"""What must not cost more as a model grows, each at a usual size and at ten times that or more."""

import tracemalloc
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from streamridge import KeyedRidge, StreamingRidge, Window

from ..sizes import narrowed, scaled
from .data import ALPHA, Rows, agree, some_rows
from .kinds import Figure, Goal, Job, Race, Rival, Side

TURNS = 200
WINDOW_KEYS = 200
SAME_COST = 1.5  # a larger store is further from the cache


def keyed_model(rows, n_keys, **options):
    keyed, X = KeyedRidge(StreamingRidge(ALPHA, **options)), rows.X[np.arange(n_keys) % len(rows)]
    keyed.update(X, X[:, 0], keys=np.arange(n_keys))
    return keyed


def add_and_drop(rows, n_keys):
    n_keys = scaled(n_keys, at_least=TURNS)
    keyed, oldest = keyed_model(rows, n_keys), count()

    def run():
        for _, key in zip(range(TURNS), oldest, strict=False):
            keyed.update_one(rows.X[0], 7.0, key=n_keys + key)
            keyed.drop(key)

    def check():
        run()
        agree([len(keyed), keyed.predict_one(rows.X[1], key=n_keys)], [n_keys, 7.0])

    return Job(run, check)


def new_levels(rows, n_levels):
    """Each event brings a level of its own, so the time is for all of them."""
    n_levels = narrowed(n_levels)
    events = [event | {"shop": f"shop {number:05}"} for number, event in enumerate(rows[:n_levels].records)]
    encoded = Rows(np.column_stack([rows.X[:n_levels], np.eye(n_levels)]), rows.y[:n_levels])

    def run():
        ridge = StreamingRidge(ALPHA, categorical=["shop"])
        for event, y in zip(events, encoded.y.tolist(), strict=True):
            ridge.update_one(event, y)
        return ridge

    return Job(run, lambda: agree(run().solve().coef, encoded.coef))


def move_windows(rows, steps):
    """Every key's window moves on by one step and is solved, for as many turns as the longer window has steps."""
    steps, n_keys = narrowed(steps), scaled(WINDOW_KEYS, at_least=2)
    keyed, keys, turns = KeyedRidge(StreamingRidge(ALPHA, memory=Window(steps, 1))), np.arange(n_keys), narrowed(TURNS)
    batches = rows[: turns * n_keys].batches(n_keys)

    def run():
        for X, y in batches:
            keyed.update(X, y, keys=keys)
            table = keyed.solve()
        return table

    return Job(run, lambda: agree(run()[0].coef, rows[: turns * n_keys : n_keys][-steps:].coef))


def small_model(rows):
    ridge = StreamingRidge(ALPHA)
    for x, y in zip(rows.X, rows.y.tolist(), strict=True):
        ridge.update_one(x, y)
    ridge.predict_one(rows.X[0])
    return ridge


def traced(make):
    """The bytes that are still held by what was made, and the most that were held meanwhile."""
    tracemalloc.start()
    _kept = make()
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return held, peak


def model_kb(copies=50):
    rows = some_rows(300, 10)
    small_model(rows)
    held, _ = traced(lambda: [small_model(rows) for _ in range(copies)])
    return held / copies / 1e3


def checkpoint_kb():
    return len(small_model(some_rows(300, 10)).to_bytes()) / 1e3


def many_targets_mb():
    rows = some_rows(scaled(1200, at_least=50), 1000, k=scaled(50_000, at_least=2))
    found = []

    def learn_twice_and_solve():
        ridge = StreamingRidge(ALPHA)
        for X, y in rows.batches(len(rows) // 2):
            ridge.update(X, y)
        found.append(ridge.solve().coef[-1].copy())

    _, peak = traced(learn_twice_and_solve)
    agree(found[0], Rows(rows.X, rows.y[:, -1]).coef)
    return peak / 1e6


def saving_memory_by_file_size():
    rows = some_rows(2000, 5)
    keyed = keyed_model(rows, scaled(1_000_000, at_least=TURNS))
    keyed.update_one(rows.X[0], 1.0, key=0)
    with TemporaryDirectory() as folder:
        path = Path(folder, "keys.ridge")
        _, peak = traced(lambda: keyed.save(path))
        return peak / path.stat().st_size


def beside_smaller(name, rows, job, large, small):
    rival = Rival(Side(f"the same at {small:,}", lambda rows: job(rows, small)), within=SAME_COST)
    return Race(name, rows, lambda rows: job(rows, large), (rival,), calls=lambda _: TURNS)


def levels_race(n_levels):
    return Race(
        f"a new level, up to {n_levels:,}", FEW_ROWS, partial(new_levels, n_levels=n_levels), calls=lambda _: n_levels
    )


FEW_ROWS = partial(some_rows, 2000, 10)

GROWTH = [
    beside_smaller("add and drop a key among 300,000", FEW_ROWS, add_and_drop, 300_000, 10_000),
    beside_smaller(
        f"move and solve {WINDOW_KEYS} windows of 200 steps",
        partial(some_rows, TURNS * WINDOW_KEYS, 10),
        move_windows,
        TURNS,
        TURNS // 10,
    ),
    levels_race(200),
    levels_race(2000),
]

SIZES = [
    Figure("a model of 10 features", "KB", model_kb, lambda _: Goal(at_most=20)),
    Figure("its checkpoint", "KB", checkpoint_kb, lambda _: Goal(at_most=10)),
    Figure("extra memory, saving 1,000,000 keys", "files", saving_memory_by_file_size, lambda _: Goal(at_most=1)),
    Figure("extra memory, 50,000 targets of 1,000 features", "MB", many_targets_mb, lambda _: Goal(at_most=4000)),
]
