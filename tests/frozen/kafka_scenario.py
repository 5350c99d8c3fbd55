"""The messages behind the frozen Kafka directory, of which release 0.1.0 learned the first `LEARNED`."""

from datetime import timedelta
from pathlib import Path

import numpy as np

from streamridge import Decay, StreamingRidge
from streamridge.kafka import Fields

DIRECTORY = Path(__file__).with_name("kafka-v1")
TOPIC = "orders"
LEARNED = 24
TEMPLATE = StreamingRidge(0.5, memory=Decay(timedelta(hours=1)), categorical=["shop"], on_invalid="skip")
FIELDS = Fields(["temp", "shop"], "sales")

ROW = np.arange(40)
TEMP, SHOP = ROW * 7 % 11 / 4, np.array(["lyon", "oslo", "rome"])[ROW % 3]
SALES, TIME = 2 * TEMP + ROW % 4, 1_700_000_000 + 60 * ROW
POISON = 22  # the last that partition 0 had


def send(topic, rows):
    for row in rows.tolist():
        record = {"temp": None if row == POISON else TEMP[row], "shop": SHOP[row], "sales": SALES[row]}
        topic.send([record], partition=row % 2, timestamp=1000 * TIME[row].item())
