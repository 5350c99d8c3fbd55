"""Pickles that earlier releases wrote must still open, and mean the same."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from frozen.pickles import CLASSES, EVENTS, NUMBERS, everything, predictions

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
FROZEN = sorted(Path(__file__).parent.glob("pickles-v*/*.pickle"))


def each_of(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}/{path.stem}")


@pytest.fixture(scope="module")
def made_today():
    return everything()


@each_of(FROZEN)
def test_a_pickle_predicts_as_the_same_model_made_today(path, made_today):
    opened, made = pickle.loads(path.read_bytes()), made_today[path.stem]
    assert type(opened) is type(made)
    np.testing.assert_allclose(predictions(path.stem, opened), predictions(path.stem, made), atol=1e-10)


def test_every_kind_of_model_is_frozen(made_today):
    assert {path.stem for path in FROZEN} == set(made_today)


@each_of([path for path in FROZEN if path.stem.startswith(("Ridge", "river"))])
def test_an_estimator_goes_on_learning(path):
    name = path.stem
    opened, made = pickle.loads(path.read_bytes()), everything()[name]
    for model in (opened, made):
        if name == "river":
            model.learn_one(EVENTS[3], 50.0)
        else:
            model.partial_fit(NUMBERS[:9] ** 2, CLASSES[:9])
    np.testing.assert_allclose(predictions(name, opened), predictions(name, made), atol=1e-10)
