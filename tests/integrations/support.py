"""What the tests of consumers share."""

import re
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from oracles import make_rows
from streamridge.terms import Category, Cyclic, Filled


def make_records(n, seed=0):
    """(X, y, the same as dicts)."""
    X, y = make_rows(n, 3, seed=seed)
    return X, y, [dict(zip("abcy", row, strict=True)) for row in np.column_stack([X, y]).tolist()]


TERMS = ["item.price", Filled("wind"), Category("item.region"), Cyclic("at", timedelta(days=1))]


def make_events(n):
    """(the design of TERMS, y, the raw events)."""
    X, y = make_rows(n, 2)
    regions, calm, seconds = np.arange(n) % 2, np.arange(n) % 3 == 0, 1_700_000_000 + 600 * np.arange(n)
    angles = 2 * np.pi * (seconds % 86_400) / 86_400
    design = np.column_stack([X[:, 0], X[:, 1] * ~calm, calm, np.eye(2)[regions], np.sin(angles), np.cos(angles)])
    events = [
        {
            "item": {"price": float(X[i, 0]), "region": f"r{regions[i]}"},
            "wind": None if calm[i] else float(X[i, 1]),
            "at": datetime.fromtimestamp(seconds[i], UTC),
            "note": "ignored",
            "y": float(y[i]),
        }
        for i in range(n)
    ]
    return design, y, events


def decayed_by_the_day(n):
    """The weights of `make_events` under Decay(timedelta(days=1))."""
    return 0.5 ** (np.arange(n)[::-1] * 600 / 86_400)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def blocks_tested_in(page, test_file):
    """The code blocks that a page of the docs leaves to this test file."""
    marker = rf"<!-- tested in \S+/{re.escape(Path(test_file).name)} -->"
    return re.findall(rf"{marker}\s*```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
