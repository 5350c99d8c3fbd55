"""A KeyboardInterrupt at any line leaves a change wholly made or wholly unmade."""

import copy
import linecache
import sys
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array

import streamridge
from streams.ledger import MEMORIES, Setup, Source

PACKAGE = str(Path(streamridge.__file__).parent)


def run_traced(action, model, on_line):
    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(PACKAGE):
            return None
        # Python never delivers a signal between the body of a `with` and its __exit__, but a tracer could.
        if event == "line" and (frame.f_code, frame.f_lineno) not in entered:
            if is_with(frame):
                entered.add((frame.f_code, frame.f_lineno))
            on_line((frame.f_code, frame.f_lineno))
        return trace

    entered, previous = set(), sys.gettrace()
    sys.settrace(trace)
    try:
        action(model)
    finally:
        sys.settrace(previous)


def is_with(frame):
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip().startswith("with ")


def interrupt_at(line, visit):
    visits = count(1)

    def on_line(reached):
        if reached == line and next(visits) == visit:
            raise KeyboardInterrupt

    return on_line


def assert_all_or_nothing(model, action):
    """Interrupt each line that the action runs, on its first and its last visit."""
    before, finished, lines = model.to_bytes(), copy.deepcopy(model), []
    action(copy.deepcopy(model))  # so that nothing is compiled while lines are counted
    run_traced(action, finished, lines.append)
    after, undone = finished.to_bytes(), 0
    assert after != before
    for line, visits in Counter(lines).items():
        for visit in {1, visits}:
            with suppress(KeyboardInterrupt):
                run_traced(action, model, interrupt_at(line, visit))
            now = model.to_bytes()
            assert now in (before, after), line
            undone += now == before
            if now == after:
                model = model.from_bytes(before)
    assert undone > len(set(lines)) / 2
    action(model)
    assert model.to_bytes() == after


def started(setup, seed=0):
    """A model with rows both summarised and staged, and where more come from."""
    source, model = Source(setup, seed), setup.model()
    model.update(**source.arguments(source.rows(8), named=True))
    model = setup.model().merge(model)
    model.update(**source.arguments([row for row in source.rows(4) if row.is_valid], named=True))
    return model, source


def test_the_first_update():
    model = Setup(None).model()
    assert_all_or_nothing(model, lambda ridge: ridge.update(np.eye(3), np.ones(3), source="log", offsets=[0, 1, 2]))


@pytest.mark.parametrize(
    "action",
    [
        lambda ridge: ridge.update_one({"a": 1.0, "b": 2.0, "c": 3.0}, 1.0),
        lambda ridge: ridge.update(np.eye(3), np.ones(3)),
        lambda ridge: ridge.update(np.ones((5000, 3)), np.ones(5000)),
        lambda ridge: ridge.update(csr_array(np.eye(3)), np.ones(3)),
        lambda ridge: ridge.add_columns(["d"]),
        lambda ridge: ridge.configure(alpha=3),
    ],
    ids=["one row", "small batch", "large batch", "sparse", "add_columns", "configure"],
)
def test_a_plain_stream(action):
    assert_all_or_nothing(started(Setup(None))[0], action)


def test_an_update_with_new_levels_new_keys_gaps_and_refusals():
    model, source = started(Setup(MEMORIES["time-window"], keyed=True, categorical=True, folds=2, k=2))
    rows = [row._replace(weight=1.0) for row in source.rows(4)]
    rows[0] = rows[0]._replace(x=rows[0].x | {"shop": "new"}, key="new")
    rows[1], rows[2] = rows[1]._replace(weight=-1.0), rows[2]._replace(y=[np.nan, 1.0])
    arguments = source.arguments(rows, named=True) | {"X": [row.x for row in rows]}
    assert_all_or_nothing(model, lambda keyed: keyed.update(**arguments, source="log", offsets=range(4)))


def test_merging_and_dropping_keys():
    setup = Setup(MEMORIES["time-decay"], keyed=True)
    other = started(setup, seed=1)[0]
    assert_all_or_nothing(started(setup)[0], lambda keyed: keyed.merge(other))
    assert_all_or_nothing(started(setup)[0], lambda keyed: keyed.drop("p"))


def test_confirming_a_held_row():
    model, source = started(Setup(MEMORIES["time-window"]))
    later = source.clock + 1e6
    assert model.update_one(np.ones(3), 1.0, time=later).held
    assert_all_or_nothing(model, lambda ridge: ridge.update_one(np.zeros(3), 2.0, time=later))
