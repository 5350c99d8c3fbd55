"""Resuming from a checkpoint gives the same bits as never stopping."""

from contextlib import suppress
from itertools import product

import numpy as np
import pytest

from oracles import conditioned_rows, make_rows
from streamridge import NoDataError, StreamingRidge
from streams.ledger import MEMORIES, Setup, Source


def solved(model):
    """The bytes of whatever can be solved."""
    fits = []
    for ridge in [model] if isinstance(model, StreamingRidge) else map(model.__getitem__, model):
        with suppress(NoDataError):
            fits.append(ridge.solve().coef.tobytes() + np.asarray(ridge.solve().intercept).tobytes())
    return fits


def assert_resumes_at_every_cut(steady, updates, reads):
    """Restart a twin before every update and every read, and compare it with a model that never stops."""
    twin = steady.blank()
    for arguments, read in zip(updates, reads, strict=True):
        twin = twin.from_bytes(twin.to_bytes())
        assert twin.update(**arguments) == steady.update(**arguments)
        for _ in range(read):
            twin = twin.from_bytes(twin.to_bytes())
            assert solved(twin) == solved(steady)
    assert solved(twin) == solved(steady)
    assert twin.to_bytes() == steady.to_bytes()


def play(setup, seed, steps, **options):
    source, updates = Source(setup, seed), []
    for step in range(steps):
        if setup.timed and step % 5 == 4:  # a jump, so that a row is held and later confirmed or dropped
            source.clock += 1e6
            rows = source.rows(1)
            source.clock -= 1e6 * source.rng.integers(2)
        else:
            rows = source.rows(None if step else 9)
        offsets = {"source": "log", "offsets": 1000 * step + np.arange(len(rows))} if step % 3 == 0 else {}
        updates.append(source.arguments(rows, named=step == 0) | offsets)
    assert_resumes_at_every_cut(setup.model(**options), updates, source.rng.choice([0, 0, 0, 0, 1, 2], steps))


@pytest.mark.parametrize("memory", MEMORIES)
@pytest.mark.parametrize("keyed", [False, True], ids=["stream", "keyed"])
def test_every_shape_of_summary(memory, keyed):
    for seed, (categorical, folds, k) in enumerate(product([False, True], [None, 3], [1, 2])):
        play(Setup(MEMORIES[memory], keyed, categorical, folds, k), seed, 11)


@pytest.mark.parametrize("solver", ["auto", "cholesky", "qr", "cg", "positive"])
@pytest.mark.parametrize("precision", ["auto", "double", "extended"])
def test_every_solver_and_precision(solver, precision):
    for seed, options in enumerate([{"track_error": True}, {"standardize": True, "fit_intercept": False}]):
        play(Setup(None, k=2), seed, 8, solver=solver, precision=precision, **options)


@pytest.mark.parametrize("condition", [1, 3e2, 1e3, 3e3, 1e7])
@pytest.mark.parametrize("memory", ["everything", "row-decay"])
def test_the_choice_of_precision_on_large_batches(condition, memory):
    X, y = conditioned_rows(12_000, 15, condition, seed=1)
    updates = [{"X": X[start : start + 2000], "y": y[start : start + 2000]} for start in range(0, len(y), 2000)]
    assert_resumes_at_every_cut(StreamingRidge(0, memory=MEMORIES[memory]), updates, [0, 1] * 3)


def test_a_warm_started_solver():
    X, y = conditioned_rows(900, 300, 100, seed=1)
    updates = [{"X": X[start : start + 300], "y": y[start : start + 300]} for start in range(0, len(y), 300)]
    assert_resumes_at_every_cut(StreamingRidge(10, solver="cg"), updates, [2] * 3)


def test_single_rows_across_a_full_buffer():
    X, y = make_rows(700, 70)
    steady = StreamingRidge()
    twin = steady.blank()
    for row in range(len(y)):
        if row in (1, 300, 511, 512, 513):
            twin = twin.from_bytes(twin.to_bytes())
        for ridge in (steady, twin):
            ridge.update_one(X[row], y[row])
    assert twin.to_bytes() == steady.to_bytes()
    assert solved(twin) == solved(steady)
