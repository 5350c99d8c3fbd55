"""Kinds of stream, and seeded rows to feed them."""

from datetime import timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy.sparse import csr_array

from streamridge import Decay, KeyedRidge, StreamingRidge, Window
from streamridge.terms import Category, Cross, Cyclic, Filled, Hashed, Spline

ALPHA = 0.5
START = 1_700_000_000.0
NUMERIC = ("a", "b", "c")
TERMS = (Spline("a", [-1, 1]), Filled("b"), Cyclic("c", 3), Cross(Category("shop"), "c"), Hashed("shop", 2))
MEMORIES = {
    "everything": None,
    "row-decay": Decay(40),
    "row-window": Window(50, 7),
    "time-decay": Decay(timedelta(seconds=60)),
    "time-window": Window(timedelta(seconds=90), timedelta(seconds=20)),
}


def in_units(span):
    return span.total_seconds() if isinstance(span, timedelta) else span


def remembered(memory, positions, clock=None):
    """The weight that a memory gives to rows at these times or row numbers."""
    positions = np.asarray(positions, float)
    clock = positions.max() if clock is None else clock
    if memory is None:
        return np.ones(len(positions))
    if isinstance(memory, Decay):
        return 0.5 ** ((clock - positions) / in_units(memory.half_life))
    size, step = in_units(memory.size), in_units(memory.step)
    return 1.0 * (positions // step * step > clock - size)


class Row(NamedTuple):
    x: dict
    y: list
    weight: float
    time: float
    key: object
    fold: int | None = None
    offset: int | None = None

    @property
    def is_valid(self):
        has_features = self.x.get("shop", "") is not None and all(abs(self.x[name]) < 1e100 for name in NUMERIC)
        return has_features and self.weight >= 0 and self.time < 1e10 and not np.isnan(self.y).all()


class Setup(NamedTuple):
    memory: object
    keyed: bool = False
    categorical: bool = False
    folds: int | None = None
    k: int = 1
    borrow: float = 0
    terms: bool = False
    numeric: tuple = NUMERIC

    @property
    def timed(self):
        return self.memory is not None and self.memory.timed

    @property
    def has_shops(self):
        return self.categorical or self.terms

    def model(self, **options):
        declared = {"terms": TERMS} if self.terms else {"categorical": ["shop"] * self.categorical}
        options = {"on_invalid": "skip"} | declared | options
        ridge = StreamingRidge(ALPHA, memory=self.memory, folds=self.folds, **options)
        return KeyedRidge(ridge, self.borrow) if self.keyed else ridge


class Source:
    """Draws batches: of any size, weighted or not, with late rows, gaps in the targets and invalid rows."""

    def __init__(self, setup, seed):
        self.setup, self.rng, self.clock, self.drawn = setup, np.random.default_rng(seed), START, 0

    def rows(self, n=None):
        rng = self.rng
        n = n or rng.choice([1, 2, 5, 30, 300], p=[0.3, 0.2, 0.2, 0.22, 0.08])
        weighted, dirty, late = rng.random(3) < 0.4
        self.clock += 200 * (rng.random() < 0.1)
        return [self._row(weighted, dirty, late) for _ in range(n)]

    def _row(self, weighted, dirty, late):
        rng, setup = self.rng, self.setup
        self.clock, self.drawn = self.clock + rng.integers(3), self.drawn + 1
        values = rng.normal(size=len(setup.numeric)) * (rng.random(len(setup.numeric)) < 0.7)
        x = dict(zip(setup.numeric, values.tolist(), strict=True))
        if setup.has_shops:
            x["shop"] = "mzakc"[rng.integers(min(5, 1 + self.drawn // 8))]
        y = (values[0] - values[1] + 3 + rng.normal(size=setup.k)).tolist()
        weight = float(rng.choice([0, 0.5, 1, 3])) if weighted else 1.0
        time = float(self.clock - late * rng.integers(120))
        match rng.integers(16) if dirty else None:
            case 0:
                x["b"] = float(rng.choice([np.nan, np.inf, 1e200]))
            case 1 | 2 | 3:
                y[rng.integers(setup.k)] = np.nan
            case 4:
                weight = -1.0
            case 5 if setup.timed:
                time *= 1000
            case 6 if setup.has_shops:
                x["shop"] = None
        return Row(x, y, weight, time, ["p", 7, "q"][rng.integers(3)] if setup.keyed else None)

    def features(self, rows, named):
        """The rows' features in a form picked at random, with the columns shuffled where they have names."""
        names = self.rng.permutation(list(rows[0].x)).tolist() if not named else list(rows[0].x)
        columns = {name: [row.x[name] for row in rows] for name in names}
        form = self.rng.integers(5 if named or self.setup.has_shops else 9)
        if form < 5:
            return [dict, pd.DataFrame, pl.DataFrame, pa.table, lambda _: [row.x for row in rows]][form](columns)
        array = np.array([[row.x[name] for name in self.setup.numeric] for row in rows])
        return [np.asarray, np.asfortranarray, csr_array, csr_array][form - 5](array)

    def arguments(self, rows, named):
        """All that `update` needs for these rows. With `named`, the columns have their names and their first order."""
        y = np.array([row.y for row in rows])
        arguments = {"X": self.features(rows, named), "y": y[:, 0] if self.setup.k == 1 else y}
        if any(row.weight != 1 for row in rows):
            arguments["weights"] = [row.weight for row in rows]
        if self.setup.timed:
            arguments["time"] = [row.time for row in rows]
        if self.setup.keyed:
            arguments["keys"] = [row.key for row in rows]
        if self.setup.folds and self.rng.random() < 0.3:
            arguments["fold"] = self.rng.integers(9, size=len(rows))
        return arguments
