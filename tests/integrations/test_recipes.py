"""The recipes, run as the manual prints them."""

import asyncio
import shutil
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import pytest
import redis

from integrations.support import blocks_tested_in, make_records, wait_until
from oracles import assert_fit, batch_fit
from streamridge import Decay, StreamingRidge

X, Y, RECORDS = make_records(2500)
FEATURES = [{name: record[name] for name in "abc"} for record in RECORDS]


@pytest.fixture(scope="module")
def recipes(repository):
    """Each block runs alone, so that each has the imports it needs."""
    defined = {}
    for block in blocks_tested_in(repository / "docs" / "recipes.md", __file__):
        exec(block, names := {})
        defined |= names
    return SimpleNamespace(**defined)


@pytest.fixture
def redis_client(tmp_path):
    if shutil.which("redis-server") is None:
        pytest.skip("redis-server is not installed")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    log = tmp_path / "redis.log"
    log.touch()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--logfile", log]
    with subprocess.Popen(command, cwd=tmp_path) as server:
        try:
            wait_until(lambda: "Ready to accept connections" in log.read_text())
            with redis.Redis("127.0.0.1", port, decode_responses=True) as client:
                yield client
        finally:
            server.kill()


def test_redis_entries_count_once_across_a_crash(recipes, redis_client, tmp_path, monkeypatch, capsys):
    with redis_client.pipeline(transaction=False) as pipeline:
        poison_id = pipeline.xadd("orders", {"a": "n/a"}).execute()[0]
        for record in RECORDS:
            pipeline.xadd("orders", record)
        pipeline.execute()
    path, save = tmp_path / "orders.ridge", StreamingRidge.save

    def save_only_once(ridge, path):
        if path.exists():
            raise SystemExit
        save(ridge, path)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(StreamingRidge, "save", save_only_once)
        recipes.catch_up(redis_client, "orders", path, "abc", "y")
    assert StreamingRidge.load(path).n_rows == 999
    ridge = recipes.catch_up(redis_client, "orders", str(path), "abc", "y")

    assert capsys.readouterr().out.count(f"skipped {poison_id}") == 1
    assert (ridge.n_rows, ridge.n_refused) == (len(Y), 1)
    assert_fit(ridge.solve(), batch_fit(X, Y))


def test_redis_ids_leave_no_gaps_to_remember(recipes, redis_client, tmp_path):
    with redis_client.pipeline(transaction=False) as pipeline:
        for millisecond, record in enumerate(RECORDS, 1):
            pipeline.xadd("orders", record, id=f"{millisecond}-0")
        pipeline.execute()

    ridge = recipes.catch_up(redis_client, "orders", tmp_path / "orders.ridge", "abc", "y")

    assert ridge.n_rows == len(Y)
    assert len(ridge.to_bytes()) < 8 * len(Y)


def test_an_asyncio_consumer_learns_from_several_producers(recipes):
    ridge = StreamingRidge()

    async def produce(queue, rows):
        for row in rows:
            await queue.put((FEATURES[row], Y[row]))

    async def main():
        queue = asyncio.Queue(maxsize=100)
        async with asyncio.TaskGroup() as tasks:
            learner = tasks.create_task(recipes.learn_from(queue, ridge))
            await asyncio.gather(*(produce(queue, range(first, len(Y), 3)) for first in range(3)))
            await queue.join()
            learner.cancel()

    asyncio.run(main())

    assert ridge.n_rows == len(Y)
    assert_fit(ridge.solve(), batch_fit(X, Y))


def test_every_served_prediction_is_that_of_some_whole_number_of_batches(recipes):
    ends, ridge, served = range(100, len(Y) + 1, 100), StreamingRidge(), []
    ridge.update(FEATURES[:100], Y[:100])
    service = recipes.Service(ridge, refresh_seconds=0)

    def batches():
        for end in ends[1:]:
            count = len(served)
            wait_until(lambda count=count: len(served) > count + 1)
            yield FEATURES[end - 100 : end], Y[end - 100 : end]

    with ThreadPoolExecutor(1) as thread:
        learner = thread.submit(service.learn, batches())
        while not learner.done():
            served.append(service.predict(FEATURES[0]))
            time.sleep(0.001)
        learner.result()
    served.append(service.predict(FEATURES[0]))

    expected = [X[0] @ coef + intercept for coef, intercept in (batch_fit(X[:end], Y[:end]) for end in ends)]
    np.testing.assert_allclose(list(dict.fromkeys(served)), expected, rtol=1e-10)


def test_late_labels_get_the_weight_of_their_requests(recipes):
    asked = 1.7e9 + 60.0 * np.arange(400)
    delays = 60 * np.random.default_rng(0).integers(0, 90, 400) + 30
    events = [(asked[row], "request", row) for row in range(400)]
    events += [(asked[row] + delays[row] + repeat, "label", row) for row in range(400) for repeat in (0, 1)]
    join = recipes.LabelJoin(StreamingRidge(memory=Decay(timedelta(hours=2))), patience_seconds=3600)

    for now, kind, row in sorted(events):
        if kind == "request":
            join.on_request(row, FEATURES[row], now)
        else:
            join.on_label(row, Y[row])

    tenth_latest_request = np.minimum(asked + delays - 30, asked[-1]) - 9 * 60
    rows = np.flatnonzero(tenth_latest_request - asked <= 3600)
    assert join.ridge.n_rows == len(rows) < 400
    assert_fit(join.ridge.solve(), batch_fit(X[rows], Y[rows], weights=0.5 ** ((asked[-1] - asked[rows]) / 7200)))


def test_a_time_in_milliseconds_neither_empties_nor_jams_the_join(recipes):
    join = recipes.LabelJoin(StreamingRidge(memory=Decay(timedelta(hours=2))), patience_seconds=100)
    for row in range(500):
        join.on_request(row, FEATURES[row], (1.7e9 + row) * (1000 if row == 50 else 1))
        if row == 60:
            assert list(join.waiting) == list(range(61))
    assert list(join.waiting) == list(range(390, 500))


def share_of_best_arm(bandit, rates, rounds, rng):
    """Over the last third of the rounds."""
    chosen = []
    for hour in rng.normal(size=rounds).tolist():
        chosen.append(arm := bandit.choose({"hour": hour}))
        bandit.learn({"hour": hour}, arm, float(rng.random() < rates[arm]))
    return np.mean(np.equal(chosen[-rounds // 3 :], np.argmax(rates)))


@pytest.mark.parametrize("memory", [None, Decay(300)], ids=str)
def test_the_bandit_finds_the_best_of_rare_rewards_and_under_decay_follows_a_change(recipes, memory):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        bandit = recipes.Bandit(range(4), StreamingRidge(memory=memory), rng)
        assert share_of_best_arm(bandit, [0, 0.02, 0.03, 0.08], 6000, rng) > 0.8
        assert memory is None or share_of_best_arm(bandit, [0, 0.08, 0.03, 0.02], 6000, rng) > 0.8


def test_a_shutdown_in_the_middle_of_an_update_saves_the_rows_before_it(recipes, tmp_path):
    class Interrupting:
        def __array__(self, dtype=None, copy=None):
            signal.raise_signal(signal.SIGTERM)

    ridge, usual = StreamingRidge(), signal.getsignal(signal.SIGTERM)
    ridge.update(X[:100], Y[:100], source="log", offsets=range(100))
    recipes.save_on_shutdown(ridge, tmp_path / "state")
    try:
        with pytest.raises(SystemExit):
            ridge.update(Interrupting(), Y[100:200], source="log", offsets=range(100, 200))
    finally:
        signal.signal(signal.SIGTERM, usual)

    saved = StreamingRidge.load(tmp_path / "state")
    assert saved.positions == {"log": 100}
    assert_fit(saved.solve(), batch_fit(X[:100], Y[:100]))
