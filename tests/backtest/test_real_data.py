"""The walk through the bike data in docs/backtest.md."""

import re
from datetime import timedelta

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from backtest.replays import assert_close


def test_the_page_takes_the_bikes_to_a_half_life_and_a_live_model(repository, shared_data, tmp_path, monkeypatch):
    page = (repository / "docs/backtest.md").read_text(encoding="utf-8")
    (tmp_path / "bike_hour.csv").write_bytes((shared_data / "real/bike_hour.csv").read_bytes())
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"test_real_data.py -->\n```python\n(.*?)```", page, re.S)[1], names := {})
    test, bikes, hours = names["test"], names["bikes"], names["hours"]

    assert timedelta(days=2) < test.best_memory.half_life < timedelta(days=90)
    assert test.errors.min() < 0.6 * test.errors[-1].min()
    labels = pd.DataFrame({"weather": bikes["weathersit"], "hour": 2 * bikes["hr"] + bikes["workingday"]}).astype(str)
    design = np.column_stack([bikes[["temp", "hum"]], pd.get_dummies(labels)]).astype(float)
    weights = 0.5 ** ((hours.max() - hours) / test.best_memory.half_life)
    expected = Ridge(test.best_alpha, solver="svd").fit(design, bikes["cnt"], weights)
    assert_close(names["live"].predict(bikes[-500:]), expected.predict(design[-500:]))
