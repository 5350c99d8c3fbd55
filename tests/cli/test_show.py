"""`show` tells how far a model has come, whatever keeps it."""

import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from frozen.kafka_scenario import LEARNED, POISON, ROW, SALES, SHOP, TEMP, TIME
from oracles import batch_fit
from streamridge import Decay, StreamingRidge


def test_a_kafka_directory_is_merged(cli, repository):
    shutil.copytree(repository / "tests/frozen/kafka-v1", "orders")
    rows = ROW[:LEARNED][ROW[:LEARNED] != POISON]
    design = np.column_stack([TEMP, SHOP[:, None] == np.unique(SHOP)])[rows]
    expected = batch_fit(design, SALES[rows], 0.5, 0.5 ** ((TIME[rows[-1]] - TIME[rows]) / 3600))
    result = cli.json("show orders")
    [fit] = result["targets"].values()
    assert list(fit["coef"].values()) == pytest.approx(expected[0])
    assert result["positions"] == {"orders/0": 12, "orders/1": 12}
    assert result["clock"] == datetime.fromtimestamp(TIME[rows[-1]], UTC).isoformat()

    code = (
        "import sys; sys.modules['confluent_kafka'] = None; from streamridge.cli import main; main(['show', 'orders'])"
    )
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert shown.endswith("source    next offset\norders/0           12\norders/1           12\n")


def test_a_folder_with_no_checkpoint_says_so(cli):
    Path("empty").mkdir()
    assert "holds no checkpoint" in cli.error("show empty")


def test_a_fitted_model_tells_its_clock_and_positions(cli):
    ridge = StreamingRidge(memory=Decay(timedelta(days=9)))
    ridge.update(
        [[1], [2], [4]], [2, 4, 9], time=pd.date_range("2025-05-01", periods=3), source="log", offsets=range(5, 8)
    )
    ridge.solve().save("model")
    result = cli.json("show model")
    assert (result["clock"], result["positions"]) == ("2025-05-03T00:00:00+00:00", {"log": 8})
    assert "The clock stands at 2025-05-03" in cli("show model").out
