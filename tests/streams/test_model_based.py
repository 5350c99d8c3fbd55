"""Random sequences of every operation, checked against a stream that keeps all its rows."""

import pickle
from itertools import product

import numpy as np
import pytest

from streamridge import MergeError, NoDataError
from streams.ledger import MEMORIES, NUMERIC, Ledger, Setup, Source


class Game:
    def __init__(self, setup, seed):
        self.setup, self.source, self.ledger = setup, Source(setup, seed), Ledger(setup)
        self.rng, self.log = self.source.rng, []
        self.model = setup.model(precision=str(self.rng.choice(["auto", "double", "extended"])))

    def feed(self, model, rows, **offsets):
        return model.update(**self.source.arguments(rows, named=not model.columns), **offsets)

    def update(self):
        rows = self.source.rows()
        receipt = self.feed(self.model, rows)
        assert [refusal.row for refusal in receipt.refused] == [i for i, row in enumerate(rows) if not row.is_valid]
        assert receipt.learned == sum(row.is_valid for row in rows)
        self.ledger.learn(rows)

    def replay_and_update(self):
        start, rows = self.rng.integers(max(0, len(self.log) - 10), len(self.log) + 1), self.source.rows()
        replayed = len(self.log) - start
        self.log += rows
        receipt = self.feed(self.model, self.log[start:], source="log", offsets=3 * np.arange(start, len(self.log)))
        assert receipt.replayed == replayed
        assert self.model.positions == {"log": 3 * len(self.log) - 2}
        self.ledger.learn(rows)

    def merge(self):
        other, rows = self.setup.model(), self.source.rows()
        self.feed(other, rows)
        shared = {row.key for row in rows if row.is_valid} & {row.key for row in self.ledger.rows}
        if shared and self.setup.memory and not self.setup.timed:
            with pytest.raises(MergeError, match="no common order"):
                self.model.merge(other)
            return
        self.model = self.model.merge(other) if self.rng.random() < 0.5 else other.merge(self.model)
        self.ledger.learn(rows)

    def restart(self):
        self.model = pickle.loads(pickle.dumps(self.model))

    def drop(self):
        if self.setup.keyed and not self.setup.categorical:  # the ledger would forget the key's levels
            self.model.drop(7)
            self.ledger.rows = [row for row in self.ledger.rows if row.key != 7]

    def check(self):
        ledger, model = self.ledger, self.model
        assert (model.n_rows, model.n_refused) == (len(ledger.rows), ledger.n_refused)
        probes = {row.key: row for row in ledger.rows}
        if probes:
            assert model.features == (*NUMERIC, *(f"shop={level}" for level in ledger.levels))
        for key, probe in probes.items():
            ridge, expected = model[key] if self.setup.keyed else model, ledger.fit(key)
            if np.isnan(expected[1]).all():
                with pytest.raises(NoDataError):
                    ridge.solve()
                continue
            np.testing.assert_allclose(np.atleast_2d(ridge.solve().coef), expected[0], atol=1e-9)
            predicted = model.predict([probe.x], **{"keys": [key]} if self.setup.keyed else {})
            np.testing.assert_allclose(
                predicted.ravel(), expected[0] @ ledger.design([probe])[0] + expected[1], atol=1e-9
            )

    def play(self, steps):
        moves = [self.update, self.replay_and_update, self.merge, self.restart, self.drop, self.check]
        for move in self.rng.choice(len(moves), steps, p=[0.33, 0.2, 0.1, 0.1, 0.02, 0.25]):
            moves[move]()
        self.check()


@pytest.mark.parametrize("memory", MEMORIES)
@pytest.mark.parametrize("keyed", [False, True], ids=["stream", "keyed"])
def test_any_sequence_of_operations_gives_the_batch_fit(memory, keyed):
    for seed, (categorical, folds, k) in enumerate(product([False, True], [None, 3], [1, 2])):
        Game(Setup(MEMORIES[memory], keyed, categorical, folds, k), seed).play(25)
