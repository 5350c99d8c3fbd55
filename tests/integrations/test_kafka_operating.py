"""The page on operating a consumer, run as the manual prints it."""

import time

import numpy as np

from integrations.kafka_support import consume
from integrations.support import blocks_tested_in, make_records
from oracles import assert_fit, batch_fit
from streamridge.kafka import decode_json, load_merged


def test_watching_rolling_back_and_adding_a_feature(topic, repository, tmp_path, monkeypatch, capsys):
    X, y, _ = make_records(300)
    names = ["distance", "parcels", "floors", "minutes"]
    orders = [dict(zip(names, row, strict=True)) for row in np.column_stack([X, y]).tolist()]
    setup, watching, rolling_back, changing = blocks_tested_in(repository / "docs" / "operating.md", __file__)
    config = '{"bootstrap.servers": "localhost:9092", "group.id": "delivery-time"}'
    assert config in setup
    monkeypatch.chdir(tmp_path)
    page, sent_at, clock = {}, int(1000 * time.time()), time.time_ns
    exec(setup.replace(config, repr(topic.config())).replace('"orders"', repr(topic.name)) + watching, page)

    def in_seconds(message):
        record = decode_json(message)
        return record | {"minutes": 60 * record["minutes"]}

    topic.send(orders[:100], timestamp=sent_at)
    with monkeypatch.context() as two_hours_ago:
        two_hours_ago.setattr(time, "time_ns", lambda: clock() - 7200 * 10**9)
        consume(page["make_runner"](), 100)
    topic.send(orders[100:200], timestamp=sent_at)
    consume(faulty := page["make_runner"](decode=in_seconds), 200)
    page["report"](faulty)
    assert f"{topic.name}/0 50 0 0 " in capsys.readouterr().out

    exec(rolling_back, page)
    assert load_merged("checkpoints").n_rows == 100
    assert_fit(consume(page["make_runner"](), 200).solve(), batch_fit(X[:200, :2], y[:200]))

    topic.send(orders[200:], timestamp=sent_at)
    exec(changing, page)
    X[:200, 2] = 0
    assert_fit(consume(page["runner"], 300).solve(), batch_fit(X, y))
