"""Saving changes no bit of a model, and resuming from it gives the same fit as never stopping."""

from contextlib import suppress
from itertools import product

import numpy as np
import pytest

from oracles import conditioned_rows, make_rows
from streamridge import InputError, NoDataError, StreamingRidge
from streams.ledger import MEMORIES, Setup, Source


def solved(model):
    """The coefficients and intercepts of whatever can be solved, in a row."""
    fits = [np.empty(0)]
    for ridge in [model] if isinstance(model, StreamingRidge) else map(model.__getitem__, model):
        with suppress(NoDataError):
            fits += [ridge.solve().coef.ravel(), np.ravel(ridge.solve().intercept)]
    return np.concatenate(fits)


def assert_resumes_at_every_cut(steady, updates, reads, tolerance=1e-11):
    """Compare a model that never stops with one that is saved, and one that is restarted, before every call."""
    saving, restarted = steady.blank(), steady.blank()
    for arguments, read in zip(updates, [*reads[:-1], 1], strict=True):
        saving.to_bytes()
        restarted = restarted.from_bytes(restarted.to_bytes())
        assert restarted.update(**arguments) == saving.update(**arguments) == steady.update(**arguments)
        for _ in range(read):
            saving.to_bytes()
            restarted, expected = restarted.from_bytes(restarted.to_bytes()), solved(steady)
            np.testing.assert_array_equal(solved(saving), expected)
            np.testing.assert_allclose(
                solved(restarted), expected, rtol=0, atol=tolerance * np.nanmax(abs(expected), initial=0)
            )
    assert saving.to_bytes() == steady.to_bytes()
    assert (restarted.n_rows, restarted.positions, restarted.clock) == (steady.n_rows, steady.positions, steady.clock)


def play(setup, seed, steps, **options):
    source, updates = Source(setup, seed), []
    for step in range(steps):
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
    assert_resumes_at_every_cut(StreamingRidge(0, memory=MEMORIES[memory]), updates, [0, 1] * 3, tolerance=1e-8)


def test_a_warm_started_solver():
    X, y = conditioned_rows(900, 300, 100, seed=1)
    updates = [{"X": X[start : start + 300], "y": y[start : start + 300]} for start in range(0, len(y), 300)]
    assert_resumes_at_every_cut(StreamingRidge(10, solver="cg"), updates, [2] * 3, tolerance=1e-8)


def test_a_refused_row_leaves_the_warm_start():
    (X, y), ridge = make_rows(90, 20), StreamingRidge(solver="cg")
    ridge.update(X, y)
    model, before = ridge.solve(), ridge.to_bytes()
    with pytest.raises(InputError):
        ridge.update_one(X[0], np.nan)
    assert ridge.solve() is model and ridge.to_bytes() == before
