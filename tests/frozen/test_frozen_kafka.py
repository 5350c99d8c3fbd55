"""A directory that the first release's runners wrote must open, and go on learning."""

import shutil
from contextlib import closing

import numpy as np
import pytest

from frozen.kafka_scenario import (
    DIRECTORY,
    FIELDS,
    LEARNED,
    POISON,
    ROW,
    SALES,
    SHOP,
    TEMP,
    TEMPLATE,
    TIME,
    TOPIC,
    send,
)
from integrations.kafka_support import REAL_BROKERS, DeadLetters, Topic, consume
from oracles import assert_fit, batch_fit
from streamridge.kafka import Runner, load_merged


def assert_has_learned(ridge, rows):
    rows = rows[rows != POISON]
    design = np.column_stack([TEMP, SHOP[:, None] == np.unique(SHOP)])[rows]
    assert (ridge.n_rows, ridge.n_refused) == (len(rows), 1)
    assert_fit(ridge.solve(), batch_fit(design, SALES[rows], 0.5, 0.5 ** ((TIME[rows[-1]] - TIME[rows]) / 3600)))


def test_it_opens():
    ridge = load_merged(DIRECTORY)
    assert ridge.positions == {"orders/0": 12, "orders/1": 12}
    assert_has_learned(ridge, ROW[:LEARNED])


@pytest.mark.skipif(bool(REAL_BROKERS), reason="the topic's name is not one that tests may take")
def test_it_goes_on_learning(tmp_path):
    directory, letters = shutil.copytree(DIRECTORY, tmp_path / "checkpoints"), DeadLetters()
    with closing(Topic(TOPIC)) as topic:
        send(topic, ROW)
        runner = Runner(TEMPLATE, FIELDS, config=topic.config(), topics=TOPIC, directory=directory, on_poison=letters)
        consume(runner, len(ROW))

    assert not letters
    assert len(list(directory.glob("*/*"))) == 2
    assert_has_learned(load_merged(directory), ROW)
