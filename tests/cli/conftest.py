"""Running the command in this process, in a folder of its own."""

import io
import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from streamridge.cli import main
from streamridge.cli.reading import lines, parquet


@dataclass
class Outcome:
    status: int
    out: str
    err: str


class Command:
    def __init__(self, capsys, monkeypatch):
        self._capsys, self._monkeypatch = capsys, monkeypatch

    def run(self, line, *more, stdin=b""):
        self._monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin))))
        try:
            status = main([*line.split(), *map(str, more)])
        except SystemExit as exit_:
            status = exit_.code
        return Outcome(status, *self._capsys.readouterr())

    def __call__(self, *arguments, **keywords):
        outcome = self.run(*arguments, **keywords)
        assert outcome.status == 0, outcome.err
        return outcome

    def json(self, *arguments, **keywords):
        return json.loads(self(*arguments, "--json", **keywords).out, parse_constant=pytest.fail)

    def slope(self, *arguments, **keywords):
        """Of y on x, without a penalty."""
        return self.json(*arguments, "--target", "y", "--alpha", 0, **keywords)["targets"]["y"]["coef"]["x"]

    def error(self, *arguments, **keywords):
        """The message of a run that must fail, in one line."""
        outcome = self.run(*arguments, **keywords)
        assert outcome.status != 0
        assert outcome.err.startswith("streamridge: error: ")
        assert outcome.err.count("\n") == 1
        return outcome.err


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return Command(capsys, monkeypatch)


@pytest.fixture
def small_blocks(monkeypatch):
    """A file of a few hundred rows is then read in many blocks."""
    monkeypatch.setattr(lines, "RUN_CHARACTERS", 600)
    monkeypatch.setattr(lines, "USUAL_RUN_LINES", 40)
    monkeypatch.setattr(parquet, "BLOCK_CELLS", 1)


@pytest.fixture
def sales(cli):
    """A table that is also in sales.csv."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "region": random.choice(["north", "south", "NA"], 600),
            "price": random.uniform(500, 9000, 600).round(2),
            "load": random.normal(size=600).round(4),
            "count": random.integers(0, 3000, 600),
        }
    )
    signal = 0.01 * table.price - 2 * table.load + 0.003 * table["count"] + 4 * (table.region == "north")
    table["y"] = (signal + random.normal(size=600)).round(4)
    table.to_csv("sales.csv", index=False)
    return table


@pytest.fixture
def assert_batch_fit():
    """Compares a JSON result with least squares on the stacked system [X; sqrt(alpha) I]."""

    def check(result, features, target, *, alpha=1.0, weights=None):
        weights = np.ones(len(target)) if weights is None else np.asarray(weights, dtype=float)
        X, y, root = features.to_numpy(float), target.to_numpy(float), np.sqrt(weights)
        x_mean, y_mean = np.average(X, axis=0, weights=weights), np.average(y, weights=weights)
        stacked = np.vstack([(X - x_mean) * root[:, None], np.sqrt(alpha) * np.eye(X.shape[1])])
        coef = np.linalg.lstsq(stacked, np.append((y - y_mean) * root, np.zeros(X.shape[1])))[0]
        fitted = result["targets"][target.name]
        assert fitted["coef"] == pytest.approx(dict(zip(features.columns, coef, strict=True)), rel=1e-7)
        assert fitted["intercept"] == pytest.approx(y_mean - x_mean @ coef, rel=1e-7)

    return check
