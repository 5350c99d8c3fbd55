"""Predicting from exported JSON, by the reader in docs/export.md."""

import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np


def by_the_documented_reader(exported, events, keys=None):
    """In a process that can import nothing but the standard library."""
    page = (Path(__file__).parents[2] / "docs" / "export.md").read_text(encoding="utf-8")
    (reader,) = (block for block in re.findall(r"```python\n(.*?)```", page, re.S) if "def predict(" in block)
    script = f"""{reader}
import pickle, sys
exported, rows = pickle.load(sys.stdin.buffer)
print(json.dumps([predict(json.loads(exported), event, key) for event, key in rows]))"""
    given = pickle.dumps((exported, list(zip(events, keys or [None] * len(events), strict=True))))
    return np.array(json.loads(subprocess.check_output([sys.executable, "-I", "-S", "-c", script], input=given)), float)
