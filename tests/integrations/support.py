"""What the tests of consumers share."""

import re
import time
from pathlib import Path

import numpy as np

from oracles import make_rows


def make_records(n, seed=0):
    """(X, y, the same as dicts)."""
    X, y = make_rows(n, 3, seed=seed)
    return X, y, [dict(zip("abcy", row, strict=True)) for row in np.column_stack([X, y]).tolist()]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def blocks_tested_in(page, test_file):
    """The code blocks that a page of the docs leaves to this test file."""
    marker = rf"<!-- tested in \S+/{re.escape(Path(test_file).name)} -->"
    return re.findall(rf"{marker}\s*```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
