"""Random calls, each made on a model and on brute force."""

import pickle
from itertools import count

import numpy as np
import pytest

from streamridge import StreamridgeError
from streams.agreement import assert_agrees, assert_same_folds
from streams.brute_force import NEVER, BruteForce
from streams.ledger import NUMERIC, Source
from streams.refusals import refused_calls
from streams.test_interrupts import run_traced

SOURCES = ("north", "south")
FAR_FUTURE = 9e9


class Game:
    """Reading a model sums its waiting rows and renews its caches, which can hide a fault.

    So unless it is `watched`, the model itself is read only now and then. A copy loaded from its bytes always is.
    """

    def __init__(self, setup, seed, watched):
        self.source, self.watched, self.history = Source(setup, seed), watched, []
        self.rng = self.source.rng
        options = {"on_invalid": self.pick("skip", "skip", "raise")}
        self.truth = BruteForce(setup, **options)
        precision, track_error = self.pick("auto", "double", "extended"), self.chance(0.2)
        self.model = setup.model(precision=precision, track_error=track_error, **options)
        self.new_labels = (f"new {number}" for number in count())

    @property
    def setup(self):
        return self.truth.setup

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    def play(self, steps):
        odds = {self.update: 8, self.update_one: 8, self.be_refused: 6, self.load: 3, self.merge: 3, self.read: 2}
        odds |= {self.advance: 1, self.reset_source: 1, self.configure: 1, self.widen: 1, self.drop: self.setup.keyed}
        odds |= dict.fromkeys([self.advance_clock, self.reset_clock], 2 * self.setup.timed)
        moves = [move for move, times in odds.items() for _ in range(times)]
        try:
            for _ in range(steps):
                self.pick(*moves)()
                assert_agrees(self.model.from_bytes(self.model.to_bytes()), self.truth, self.probe())
                if self.watched:
                    assert_agrees(self.model, self.truth, self.probe())
            self.read()
        except BaseException as error:
            error.add_note("\n  ".join([f"{self.setup}, after:", *self.history]))
            raise

    def both(self, name, *arguments, **keywords):
        """A call that has the same arguments for the model and for brute force."""
        self.history.append(f"{name}{arguments} {keywords or ''}")
        return self.change(lambda side: getattr(side, name)(*arguments, **keywords))

    def change(self, on_model, on_truth=None):
        """Returns both results, or None if the call was rightly refused, or interrupted."""
        after, saved = self.truth.copy(), self.model.to_bytes()
        try:
            expected = (on_truth or on_model)(after)
        except StreamridgeError as error:
            self.history[-1] += ", refused"
            with pytest.raises(type(error)):
                on_model(self.model)
            assert self.model.to_bytes() == saved
            return None
        try:
            results = self.interrupting(on_model) if self.chance(0.2) else on_model(self.model), expected
        except KeyboardInterrupt:
            self.history[-1] += ", interrupted"
            results, after = None, self.truth if self.model.to_bytes() == saved else after
        self.truth, self.source.setup = after, after.setup
        return results

    def interrupting(self, call):
        """Raise KeyboardInterrupt at some line of the library, unless the call ends sooner."""
        last_line, lines, results = int(2000 ** self.rng.random()), count(1), []

        def on_line(_):
            if next(lines) == last_line:
                raise KeyboardInterrupt

        run_traced(lambda model: results.append(call(model)), self.model, on_line)
        return results[0]

    def probe(self):
        x = {name: self.rng.normal() for name in self.setup.numeric}
        return x | ({"shop": self.pick("m", "z", "never seen")} if self.setup.has_shops else {})

    def draw(self, n=None, source=None):
        """Rows that may bring a new key or a wrong time, with folds and offsets that may be any."""
        rows, setup = self.source.rows(n), self.setup
        odd = self.rng.integers(len(rows))
        if setup.keyed and self.chance(0.15):
            rows[odd] = rows[odd]._replace(key=next(self.new_labels))
        if setup.timed and self.chance(0.05):
            rows[odd] = rows[odd]._replace(time=self.source.clock + 1000.0)
        elif setup.timed and self.chance(0.05) and self.truth.clock > NEVER:
            rows[odd] = rows[odd]._replace(time=FAR_FUTURE)
        if setup.folds and self.chance(0.3):
            rows = [row._replace(fold=int(self.rng.integers(9))) for row in rows]
        if source is not None:
            start = max(0, self.truth.positions.get(source, 0) + self.pick(0, 0, 5, -3, -20))
            offsets = start + self.pick(1, 1, 2) * np.arange(len(rows))
            offsets = self.rng.permutation(offsets) if self.chance(0.15) else offsets
            rows = [row._replace(offset=offset) for row, offset in zip(rows, offsets.tolist(), strict=True)]
        return rows

    def batch(self, rows, source, named):
        arguments = self.source.arguments(rows, named)
        arguments["fold"] = None if rows[0].fold is None else [row.fold for row in rows]
        return arguments | ({"source": source, "offsets": [row.offset for row in rows]} if source else {})

    def event(self, row, source):
        arguments = {"x": row.x, "y": row.y[0] if self.setup.k == 1 else row.y, "source": source, "offset": row.offset}
        arguments |= {"fold": row.fold, "weight": None if row.weight == 1 else row.weight}
        arguments |= {"time": row.time} if self.setup.timed else {}
        return arguments | ({"key": row.key} if self.setup.keyed else {})

    def learn(self, method, rows, source, arguments):
        self.history.append(f"{method} of {len(rows)} from {source}, starting with {rows[0]}")
        results = self.change(lambda model: getattr(model, method)(**arguments), lambda t: t.update(rows, source))
        if results:
            receipt, expected = results
            refused = [refusal.row for refusal in receipt.refused]
            assert (receipt.learned, refused, receipt.replayed, receipt.expired) == expected

    def update(self):
        source = self.pick(None, *SOURCES)
        rows = self.draw(source=source)
        self.learn("update", rows, source, self.batch(rows, source, named=not self.truth.features))

    def update_one(self):
        source = self.pick(None, *SOURCES)
        rows = self.draw(1, source)
        self.learn("update_one", rows, source, self.event(rows[0], source))

    def be_refused(self):
        label, time, n = next(self.new_labels), self.source.clock + 50.0, self.pick(2, 40)
        x = self.probe() | ({"shop": label} if self.setup.has_shops else {})
        changes = {"x": x, "y": [1.0] * self.setup.k, "weight": 1.0, "time": time, "key": label}
        rows = [row._replace(**changes) for row in self.draw(n, label)]
        batch = self.batch(rows, label, named=True) | {"X": [x] * n}
        calls = refused_calls(self.model, self.setup, batch, self.event(rows[0], label))
        name, saved = self.pick(*calls), self.model.to_bytes()
        self.history.append(f"refuse {name}")
        with pytest.raises(StreamridgeError):
            calls[name]()
        assert self.model.to_bytes() == saved

    def load(self):
        self.history.append("load")
        model = self.model
        self.model = pickle.loads(pickle.dumps(model)) if self.chance(0.5) else model.from_bytes(model.to_bytes())

    def merge(self):
        other, other_truth = self.model.blank().configure(on_invalid="skip"), BruteForce(self.setup, self.truth.alpha)
        source = self.pick(None, *SOURCES)
        rows = [row for row in self.draw(source=source) if row.time != FAR_FUTURE]
        if self.setup.keyed and self.chance(0.3):
            label = next(self.new_labels)
            rows = [row._replace(key=label) for row in rows]
        if rows:
            other.update(**self.batch(rows, source, named=True))
            other_truth.update(rows, source)
        if self.chance(0.3) and other_truth.features:
            self.history.append("turn the merge round")
            ours = self.model, self.truth
            self.model, self.truth = other, other_truth
            other, other_truth = ours
        self.history.append(f"merge of {len(rows)} from {source}")
        saved = other.to_bytes()
        self.change(lambda model: model.merge(other), lambda truth: truth.merge(other_truth))
        assert other.to_bytes() == saved

    def read(self):
        self.history.append("read")
        assert_agrees(self.model, self.truth, self.probe())
        if self.setup.folds:
            assert_same_folds(self.model, self.truth)

    def drop(self):
        self.both("drop", [self.pick("unknown", *self.truth.accounts) for _ in range(self.pick(1, 2))])

    def advance(self):
        source = self.pick(*SOURCES)
        self.both("advance", source, max(1, self.truth.positions.get(source, 0) + self.pick(-2, 1, 9)))

    def reset_source(self):
        self.both("reset_source", self.pick(*SOURCES))

    def advance_clock(self):
        self.both("advance_clock", float(self.source.clock + self.pick(-50, 10, 70, 700)))

    def reset_clock(self):
        if results := self.both("reset_clock", float(self.source.clock - self.pick(0, 0, 15, 60))):
            given_up, expected = results
            assert given_up == expected

    def configure(self):
        self.both("configure", alpha=self.pick(0.1, 0.5, 4.0), on_invalid=self.pick("skip", "skip", "raise"))

    def widen(self):
        if self.truth.features and self.setup.numeric == NUMERIC:
            self.both("add_columns", ["d"])
        elif self.truth.features and self.setup.k == 2:
            self.both("add_targets", ["y2"])
