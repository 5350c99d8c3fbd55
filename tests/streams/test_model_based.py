"""Random sequences of every call, refused and interrupted ones too, checked against a stream that keeps its rows.

To search further, set STREAMRIDGE_ROUNDS to more than 1.
"""

import os
from itertools import product

import pytest

from streams.game import Game
from streams.ledger import MEMORIES, Setup

KEYS = {"stream": {}, "keyed": {"keyed": True}, "borrowing": {"keyed": True, "borrow": 4}}
FEATURES = {"numbers": {}, "levels": {"categorical": True}, "terms": {"terms": True}}
ROUNDS = int(os.environ.get("STREAMRIDGE_ROUNDS", 1))


@pytest.mark.parametrize("features", FEATURES)
@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("memory", MEMORIES)
@pytest.mark.parametrize("round_number", range(ROUNDS))
def test_any_sequence_of_calls_gives_the_batch_fit(round_number, memory, keys, features):
    for game, (folds, k) in enumerate(product([None, 3], [1, 2])):
        setup = Setup(MEMORIES[memory], folds=folds, k=k, **KEYS[keys], **FEATURES[features])
        seed = [round_number, game, *f"{memory} {keys} {features}".encode()]
        Game(setup, seed, watched=sum(seed) % 2 == 0).play(25)
