"""Threads that each have a model of their own never see each other's rows, with the GIL or without."""

import sys
import sysconfig
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

from oracles import batch_fit
from streamridge import KeyedRidge, StreamingRidge
from streamridge.terms import Category, Cross, Filled

THREADS, POLLS, POLL_ROWS = 3, 150, 6
NAMES = ("a", "b", "c")


class Yielding(str):
    """A dict key whose comparison runs Python, and lets another thread in while a kernel is reading a row."""

    __hash__ = str.__hash__

    def __eq__(self, other):
        time.sleep(0)
        return str.__eq__(self, other)


FORMS = {
    "arrays": np.array,
    "dicts": lambda X: [dict(zip(NAMES, row, strict=True)) for row in X.tolist()],
    "dicts with odd keys": lambda X: [dict(zip(map(Yielding, NAMES), row, strict=True)) for row in X.tolist()],
}
KINDS = ("numbers", "terms", "keys")


class Stream:
    """One thread's model and rows. Column c holds the levels 0 and 1."""

    def __init__(self, kind, form, seed):
        rng, n = np.random.default_rng(seed), POLLS * POLL_ROWS
        a, b, c = rng.normal(size=n), rng.normal(size=n), np.arange(n) % 2
        self.X, self.y, self.form = np.column_stack([a, b, c]), rng.normal(size=n) + seed * a, FORMS[form]
        self.design = np.column_stack([a, b, a * (1 - c), a * c]) if kind == "terms" else self.X
        ridge = StreamingRidge(terms=["a", Filled("b"), Cross("a", Category("c"))] if kind == "terms" else NAMES)
        self.model = KeyedRidge(ridge) if kind == "keys" else ridge
        self.keys, self.key = ({"keys": seed}, {"key": seed}) if kind == "keys" else ({}, {})

    def polls(self):
        for start in range(0, len(self.y), POLL_ROWS):
            yield self.form(self.X[start : start + POLL_ROWS]), self.y[start : start + POLL_ROWS]

    def learn(self):
        for number, (rows, y) in enumerate(self.polls()):
            if number % 2 == 0:
                self.model.update(rows, y, **self.keys)
            else:
                for row, target in zip(rows, y.tolist(), strict=True):
                    self.model.update_one(row, target, **self.key)
            self.model.predict(rows, **self.keys)

    def predict(self):
        """By the stream and by its frozen fit, in polls and row by row."""
        found = []
        for model in (self.model, self.model.solve()):
            found.append([value for rows, _ in self.polls() for value in model.predict(rows, **self.keys)])
            found.append([model.predict_one(row, **self.key) for row in self.form(self.X)])
        return found

    def assert_own_fit(self, predictions):
        coef, intercept = batch_fit(self.design, self.y)
        for found in predictions:
            assert_allclose(found, self.design @ coef + intercept, atol=1e-9)


def at_once(jobs):
    start, interval = threading.Barrier(len(jobs)), sys.getswitchinterval()

    def run(job):
        start.wait()
        return job()

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(jobs)) as pool:
            return list(pool.map(run, jobs))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", KINDS)
def test_learning_at_once(kind, form):
    streams = [Stream(kind, form, seed) for seed in range(THREADS)]
    at_once([stream.learn for stream in streams])
    for stream in streams:
        stream.assert_own_fit([stream.model.predict(stream.X, **stream.keys)])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", KINDS)
def test_predicting_at_once(kind, form):
    streams = [Stream(kind, form, seed) for seed in range(THREADS)]
    for stream in streams:
        stream.model.update(stream.X, stream.y, **stream.keys)
    for stream, predictions in zip(streams, at_once([stream.predict for stream in streams]), strict=True):
        stream.assert_own_fit(predictions)


def test_only_a_build_that_needs_the_gil_has_it():
    """Importing an extension that needs the GIL turns it back on, and the tests above would then prove less."""
    Stream("terms", "dicts", seed=0).learn()
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    assert has_gil != bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
