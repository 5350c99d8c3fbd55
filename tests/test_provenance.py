"""A fitted model's metadata, clock and positions."""

import pickle
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

import streamridge
from oracles import make_rows
from streamridge import Decay, KeyedRidge, StreamingRidge

FROZEN = Path(__file__).parent / "frozen"
START = datetime(2026, 3, 1, 0, 0, 0, 250_000, UTC)
KEYED = {
    "table": lambda keyed: keyed.solve(),
    "with statistics": lambda keyed: keyed.solve(statistics=True),
    "shared": lambda keyed: keyed.solve_shared(),
    "shared, of some features": lambda keyed: keyed.solve_shared(features=[0]),
    "a key's": lambda keyed: keyed.solve()[1],
    "tuned": lambda keyed: keyed.tune([1, 2]).model,
}


def learn(learner, first):
    numbers = np.arange(first, first + 30)
    keys = {"keys": numbers % 2} if isinstance(learner, KeyedRidge) else {}
    times = [START + timedelta(minutes=number) for number in numbers.tolist()]
    learner.update(*make_rows(30, 2), time=times, source="log", offsets=numbers, **keys)


def age(model):
    return model.metadata, model.clock, model.positions


def check_it_is_frozen_and_stored(learner, solve):
    learner.metadata["release"] = {"tags": ["a"]}
    learn(learner, 0)
    model, expected = solve(learner), ({"release": {"tags": ["a"]}}, START + timedelta(minutes=29), {"log": 30})
    learner.metadata["release"]["tags"].append("b")
    learner.advance("other", 7)
    assert age(solve(learner)) == ({"release": {"tags": ["a", "b"]}}, expected[1], {"log": 30, "other": 7})
    learn(learner, 30)
    model.metadata["release"]["tags"].clear()
    model.positions.clear()
    assert age(model) == age(pickle.loads(pickle.dumps(model))) == expected
    assert age(solve(learner)) == age(learner)


@pytest.mark.parametrize("solve", KEYED.values(), ids=KEYED)
def test_a_keyed_fit_keeps_the_age_that_it_was_solved_at(solve):
    check_it_is_frozen_and_stored(KeyedRidge(StreamingRidge(memory=Decay(timedelta(days=1)))), solve)


@pytest.mark.parametrize("asked", [{}, {"alpha": 3}, {"features": [0]}, {"l1": 1}], ids=str)
def test_a_streams_fit_keeps_the_age_that_it_was_solved_at(asked):
    check_it_is_frozen_and_stored(StreamingRidge(memory=Decay(timedelta(days=1))), lambda ridge: ridge.solve(**asked))


def test_a_tuned_fit_keeps_it_too():
    ridge = StreamingRidge(memory=Decay(timedelta(days=1)))
    check_it_is_frozen_and_stored(ridge, lambda ridge: ridge.tune([1, 2]).model)


def test_metadata_that_is_not_json_does_not_stop_a_fit():
    keyed = KeyedRidge(StreamingRidge())
    keyed.update(*make_rows(5, 2), keys="a")
    keyed.metadata.update(seen={3}, loss=np.nan)
    table = keyed.solve()
    assert age(table.from_bytes(table.to_bytes())) == ({"seen": "{3}", "loss": "NaN"}, None, {})


@pytest.mark.parametrize("name", ["model-v1", "model-v2", "table-v2", "shared-v2"])
def test_an_older_file_has_no_age(name):
    assert age(streamridge.load(FROZEN / f"{name}.ridge")) == ({}, None, {})


def test_an_older_pickle_has_no_age():
    stored = pickle.loads((FROZEN / "pickles-v2" / "coefficients.pickle").read_bytes())
    assert age(stored) == ({}, None, {})
