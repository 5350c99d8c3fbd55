"""Brokers that fail, and logs that change under a saved position. These need the mock's controls."""

import json
import time
from contextlib import closing

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

from integrations.kafka_gate import DownInAuthentication, DownInHandshake, NoTls, WrongPassword, serving
from integrations.kafka_mock import FETCH, JOIN_GROUP, LIST_OFFSETS
from integrations.kafka_support import CLASSIC_GROUP, QUICK_GROUP, REAL_BROKERS, Topic, consume, messages_in, running
from integrations.support import make_records
from oracles import assert_fit, batch_fit
from streamridge import CheckpointError
from streamridge.kafka import client, decode_json, load_merged

pytestmark = pytest.mark.skipif(bool(REAL_BROKERS), reason="a real broker cannot be told to fail")

X, Y, RECORDS = make_records(60)
EARLIEST = {"auto.offset.reset": "earliest"}
SASL = {"security.protocol": "sasl_plaintext", "sasl.mechanism": "PLAIN", "sasl.username": "u", "sasl.password": "p"}


@pytest.mark.parametrize(
    ("request_kind", "code"),
    [
        (JOIN_GROUP, KafkaError.REBALANCE_IN_PROGRESS),
        (FETCH, KafkaError.REQUEST_TIMED_OUT),
        (FETCH, KafkaError.UNKNOWN),
        (FETCH, KafkaError.OFFSET_OUT_OF_RANGE),
        (LIST_OFFSETS, KafkaError.REQUEST_TIMED_OUT),
    ],
)
def test_passing_errors_are_waited_out(topic, runner_of, request_kind, code):
    topic.send(RECORDS)
    topic.mock.fail_next(request_kind, code)
    config = topic.config(CLASSIC_GROUP) if request_kind == JOIN_GROUP else topic.config()
    assert_fit(consume(runner_of(config=config), 60).solve(), batch_fit(X, Y))


def test_a_topic_without_leaders_is_waited_for(topic, runner_of, caplog):
    topic.send(RECORDS)
    topic.mock.set_topic_error(topic.name, KafkaError.LEADER_NOT_AVAILABLE)
    runner = runner_of(config=topic.config(CLASSIC_GROUP) | {"topic.metadata.refresh.interval.ms": 200})

    with running(runner) as wait_for:
        wait_for(lambda: "not available" in caplog.text)
        time.sleep(2)
        topic.mock.set_topic_error(topic.name, KafkaError.NO_ERROR)
        wait_for(lambda: runner.merged().n_rows == 60)


@pytest.mark.parametrize("group", [CLASSIC_GROUP, QUICK_GROUP], ids=["classic", "consumer"])
@pytest.mark.parametrize("name", ["misspelt", "^matching nothing"])
def test_an_unknown_topic_ends_the_run(topic, runner_of, name, group):
    with pytest.raises(KafkaException, match=r"UNKNOWN_TOPIC.*(misspelt|matching nothing)"):
        consume(runner_of(topics=[topic.name, name], config=topic.config(group)), 1)


@pytest.mark.parametrize("pattern", ["^streamridge-test-.*", "^streamridge-test-[0-9a-f]+$"])
def test_a_pattern_that_matches_is_read(topic, runner_of, pattern):
    topic.send(RECORDS)
    assert consume(runner_of(topics=pattern), 60).n_rows == 60


@pytest.mark.parametrize(
    ("server", "security", "message"),
    [(WrongPassword, SASL, "_AUTHENTICATION.*Invalid password"), (NoTls, {"security.protocol": "ssl"}, "_SSL")],
)
def test_a_refused_handshake_ends_the_run(topic, runner_of, monkeypatch, server, security, message):
    monkeypatch.setattr(client, "ASK_SECONDS", 0.3)
    reported = []
    with serving(server) as address, pytest.raises(KafkaException, match=message) as raised:
        config = topic.config() | security | {"bootstrap.servers": address, "error_cb": reported.append}
        consume(runner_of(config=config), 1)
    assert raised.value.args[0] in reported


@pytest.mark.parametrize("server", [DownInHandshake, DownInAuthentication])
def test_a_broker_that_goes_down_in_a_handshake_is_logged_and_waited_for(topic, runner_of, monkeypatch, caplog, server):
    monkeypatch.setattr(client, "ASK_SECONDS", 0.3)
    with serving(server) as address:
        runner = runner_of(config=topic.config() | SASL | {"bootstrap.servers": address})
        with running(runner) as wait_for:
            wait_for(lambda: "SASL" in caplog.text and caplog.text.count("Failed to get metadata") >= 3)


@pytest.mark.parametrize("is_default", [False, True])
def test_the_new_group_protocol_in_capitals_or_by_default(topic, runner_of, monkeypatch, is_default):
    protocol = {"group.protocol": "CONSUMER"}
    if is_default:
        monkeypatch.setattr(client, "Consumer", lambda config: Consumer(protocol | config))
    topic.send(RECORDS)
    assert consume(runner_of(config=topic.config({} if is_default else protocol)), 60).n_rows == 60


def test_a_transactional_topic_goes_on_after_retention_has_emptied_it(topic, runner_of):
    producer = Producer({"bootstrap.servers": topic.servers, "transactional.id": topic.name})
    producer.init_transactions(30)

    def commit(records):
        producer.begin_transaction()
        for record in records:
            producer.produce(topic.name, json.dumps(record), partition=0)
        producer.commit_transaction(30)

    commit(RECORDS[:40])
    runner = runner_of()
    with running(runner) as wait_for:
        wait_for(lambda: runner.merged().n_rows == 40)
    assert runner.stats()[f"{topic.name}/0"].lag == 0
    topic.mock.delete_before(topic.name, 0, 41)  # the commit's marker has an offset too
    commit(RECORDS[40:])

    assert_fit(consume(runner_of(), 62).solve(), batch_fit(X, Y))


def test_unread_messages_that_retention_deleted_are_given_up_only_on_request(topic, runner_of, caplog):
    topic.send(RECORDS[:20], partition=1)
    consume(runner_of(), 20)
    topic.send(RECORDS[20:], partition=1)
    topic.mock.delete_before(topic.name, 1, 30)

    with pytest.raises(CheckpointError, match=f"{topic.name}/1 no longer has the offsets 20 to 29.*retention"):
        consume(runner_of(), 60)
    merged = consume(runner_of(config=topic.config() | EARLIEST), 60)

    kept = [*range(20), *range(30, 60)]
    assert_fit(merged.solve(), batch_fit(X[kept], Y[kept]))
    assert "offsets 20 to 29" in caplog.text


def test_retention_that_overtakes_a_running_consumer_is_noticed(topic, runner_of):
    topic.send(RECORDS[:20], partition=1)
    runner = runner_of()
    with pytest.raises(CheckpointError, match="offsets 20 to 29"), running(runner) as wait_for:
        wait_for(lambda: messages_in(runner.merged()) == 20)
        topic.mock.fail_next(FETCH, *[KafkaError.REQUEST_TIMED_OUT] * 100)
        time.sleep(0.1)  # for the fetch that is under way
        topic.send(RECORDS[20:], partition=1)
        topic.mock.delete_before(topic.name, 1, 30)
        topic.mock.stop_failing(FETCH)
        wait_for(lambda: False)


@pytest.mark.parametrize("policy", [{}, EARLIEST], ids=["by default", "earliest"])
@pytest.mark.parametrize("length", [10, 50], ids=["short of the position", "grown past it"])
def test_a_log_that_was_cut_back_is_named(topic, runner_of, tmp_path, policy, length):
    topic.send(RECORDS[:30], partition=2)
    consume(runner_of(), 30)

    with closing(Topic(topic.name)) as replaced:
        replaced.send(RECORDS[::-1][:length], partition=2)
        decoded = []
        runner = runner_of(config=replaced.config() | policy, decode=lambda m: decoded.append(m) or decode_json(m))
        with pytest.raises(CheckpointError, match=f"{topic.name}/2 .*truncated, or the topic was recreated"):
            consume(runner, 1000)

    assert not decoded
    assert_fit(load_merged(tmp_path).solve(), batch_fit(X[:30], Y[:30]))
