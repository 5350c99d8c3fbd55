"""The runner against a broker, in this process."""

import json
import re
import signal
import struct
import threading
import time
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest

from integrations.kafka_support import CLASSIC_GROUP, FIELDS, GOOD, DeadLetters, consume, messages_in, running
from integrations.support import TERMS, blocks_tested_in, decayed_by_the_day, make_events, make_records, wait_until
from oracles import assert_fit, batch_fit
from streamridge import CheckpointError, Decay, InputError, KeyedRidge, MergeError, StreamingRidge, Window
from streamridge.kafka import Fields, decode_json, load_merged

HOUR = timedelta(hours=1)
POISON = {
    "not JSON": b"{oops",
    "not UTF-8": b"\xff\xfe",
    "empty": b"",
    "not an object": b"[1, 2]",
    "nested without end": b"[" * 5000,
    "other fields": {"hello": 1, "y": 2},
    "a missing feature": {"a": 1, "b": 2, "y": 4},
    "a missing target": {"a": 1, "b": 2, "c": 3},
    "a text feature": GOOD | {"b": "two"},
    "a list as a feature": GOOD | {"b": [1, 2]},
    "a list as the target": GOOD | {"y": [1, 2]},
    "NaN": GOOD | {"a": float("nan")},
    "a huge integer": GOOD | {"a": 10**400},
}


def test_the_model_is_read_live_and_saved_on_shutdown(topic, runner_of, tmp_path):
    X, y, records = make_records(400)
    topic.send([record | {"note": "ignored"} for record in records])
    runner = runner_of(checkpoint_seconds=1000)
    assert runner.merged().n_rows == 0

    with running(runner) as wait_for:
        wait_for(lambda: runner.merged().n_rows == 400)
        assert_fit(runner.merged().solve(), batch_fit(X, y))
        assert not list(tmp_path.glob("*/*"))

    saved = load_merged(tmp_path)
    assert saved.positions == {f"{topic.name}/{number}": 100 for number in range(4)}
    assert (saved.columns, saved.targets) == (("a", "b", "c"), ("y",))
    assert_fit(saved.solve(), batch_fit(X, y))


def test_a_restart_reads_only_new_messages_and_takes_the_new_alpha(topic, runner_of, tmp_path):
    X, y, records = make_records(400)
    topic.send(records[:300])
    consume(runner_of(), 300)
    topic.send(records[300:], partition=2)
    decoded = []

    consume(runner_of(StreamingRidge(alpha=50), decode=lambda m: decoded.append(m) or decode_json(m)), 400)

    assert len(decoded) == 100
    assert len(list(tmp_path.glob("*/*"))) == 4
    assert_fit(load_merged(tmp_path).solve(), batch_fit(X, y, alpha=50))


def test_a_new_alpha_is_saved_without_a_new_message(topic, runner_of, tmp_path):
    X, y, records = make_records(40)
    topic.send(records)
    consume(runner_of(), 40)

    with running(runner := runner_of(StreamingRidge(alpha=50))) as wait_for:
        wait_for(runner.stats)

    assert_fit(load_merged(tmp_path).solve(), batch_fit(X, y, alpha=50))


def test_the_groups_committed_offsets_do_not_decide_where_to_start(topic, runner_of, tmp_path):
    topic.send(make_records(40)[2])
    consume(runner_of(), 40)
    assert consume(runner_of(directory=tmp_path / "afresh"), 40).n_rows == 40


def test_revoked_partitions_are_saved_and_handed_over(topic, runner_of):
    X, y, records = make_records(800)
    config = topic.config(CLASSIC_GROUP) | {"partition.assignment.strategy": "cooperative-sticky"}
    offsets = []
    first = runner_of(config=config, checkpoint_seconds=1000)
    second = runner_of(
        config=config, checkpoint_seconds=0, decode=lambda m: offsets.append(m.offset()) or decode_json(m)
    )
    topic.send(records[:400])

    with running(first) as wait_for_first:
        wait_for_first(lambda: first.merged().n_rows == 400)
        with running(second) as wait_for_second:
            wait_for_second(lambda: second.merged().n_rows >= 200)
            topic.send(records[400:])
            wait_for_first(lambda: offsets and first.merged().n_rows == 800)
            assert_fit(first.merged().solve(), batch_fit(X, y))

    assert sorted(offsets) == sorted([*range(100, 200)] * 2)


@pytest.mark.parametrize("on_invalid", ["raise", "skip"])
def test_poison_among_good_messages_goes_to_the_callback_once(topic, runner_of, on_invalid):
    X, y, records = make_records(300)
    poison, letters = [*POISON.values()] * 20, DeadLetters()
    topic.send([value for pair in zip(poison, records, strict=False) for value in pair], partition=0)
    topic.send([*records[len(poison) :], None, b"null"], partition=1)

    merged = consume(runner_of(StreamingRidge(on_invalid=on_invalid), on_poison=letters), 302 + len(poison))

    assert letters.places == [(0, 2 * i) for i in range(len(poison))]
    assert merged.n_rows == 300
    assert_fit(merged.solve(), batch_fit(X, y))


@pytest.mark.parametrize("on_invalid", ["raise", "skip"])
def test_poison_that_comes_first_and_alone_does_not_shape_the_model(topic, runner_of, on_invalid):
    X, y, records = make_records(40)
    letters, template = DeadLetters(), StreamingRidge(on_invalid=on_invalid)
    runner = runner_of(template, on_poison=letters)
    with running(runner) as wait_for:
        for count, value in enumerate(POISON.values(), 1):
            topic.send([value], partition=0)
            wait_for(lambda count=count: len(letters) == count)
    topic.send(records)

    merged = consume(runner_of(template, on_poison=letters), len(POISON) + 40)

    assert letters.places == [(0, offset) for offset in range(len(POISON))]
    assert_fit(merged.solve(), batch_fit(X, y))


def test_by_default_poison_stops_the_runner_and_nothing_is_lost(topic, runner_of):
    X, y, records = make_records(20)
    topic.send([*records[:10], GOOD | {"b": None}, *records[10:]], partition=3)

    with pytest.raises(InputError, match=rf"offset 10 of {topic.name}/3 .*column 'b' is None.*on_poison="):
        consume(runner_of(), 21)

    letters = DeadLetters()
    assert_fit(consume(runner_of(on_poison=letters), 21).solve(), batch_fit(X, y))
    assert letters.places == [(3, 10)]


def test_a_skipping_template_logs_poison(topic, runner_of, caplog):
    topic.send([b"{oops", GOOD], partition=1)
    assert consume(runner_of(StreamingRidge(on_invalid="skip")), 2).n_rows == 1
    assert f"offset 0 of {topic.name}/1 cannot be learned: JSONDecodeError" in caplog.text


@pytest.mark.parametrize("on_invalid", ["raise", "skip"])
@pytest.mark.parametrize("poison", ["not JSON", "NaN"])
def test_poison_comes_again_if_its_callback_failed(topic, runner_of, on_invalid, poison):
    def fail(message, error):
        raise OSError("the dead letter queue is full")

    topic.send([GOOD, POISON[poison], GOOD], partition=0)
    template, letters = StreamingRidge(on_invalid=on_invalid), DeadLetters()
    with pytest.raises(OSError, match="queue is full"):
        consume(runner_of(template, on_poison=fail), 3)

    assert consume(runner_of(template, on_poison=letters), 3).n_rows == 2
    assert letters.places == [(0, 1)]


def test_own_decoder_with_weights_and_several_targets(topic, runner_of):
    table = np.random.default_rng(0).uniform(size=(200, 5))
    topic.send([struct.pack("5d", *row) for row in table])
    topic.send([b"heartbeat"])

    def decode(message):
        if message.value() != b"heartbeat":
            return dict(zip("abuvw", struct.unpack("5d", message.value()), strict=True))

    merged = consume(runner_of(fields=Fields(["a", "b"], ["u", "v"], weight="w"), decode=decode), 201)

    assert merged.targets == ("u", "v")
    assert_fit(merged.solve(), batch_fit(table[:, :2], table[:, 2:4], weights=table[:, 4]))


def test_the_parts_of_a_list_are_declared_like_other_features(topic, runner_of):
    X, y, _ = make_records(40)
    records, letters = [{"v": row, "y": label} for row, label in zip(X.tolist(), y, strict=True)], DeadLetters()
    topic.send([{"v": [1, 2], "y": 3}], partition=0)
    for stop in (20, 40):
        topic.send(records[stop - 20 : stop])
        merged = consume(runner_of(fields=Fields(["v[0]", "v[1]", "v[2]"], "y"), on_poison=letters), stop + 1)

    assert letters.places == [(0, 0)]
    assert_fit(merged.solve(), batch_fit(X, y))


def test_partitions_may_see_different_levels(topic, runner_of):
    X, y, records = make_records(200)
    topic.send([record | {"region": f"r{i % 4}"} for i, record in enumerate(records)])

    merged = consume(runner_of(StreamingRidge(categorical=["region"]), Fields([*"abc", "region"], "y")), 200)

    assert_fit(merged.solve(), batch_fit(np.column_stack([X, np.eye(4)[np.arange(200) % 4]]), y))


def test_terms_read_raw_events_through_a_restart(topic, runner_of):
    design, y, events = make_events(200)
    values = [json.dumps(event | {"outcome": {"y": event["y"]}}, default=datetime.isoformat) for event in events]
    template, fields = StreamingRidge(terms=TERMS, memory=Decay(24 * HOUR)), Fields(target="outcome.y", time="at")
    letters = DeadLetters()
    topic.send([json.loads(values[0]) | {"item": 3}], partition=1)
    topic.send(values[:100])
    consume(runner_of(template, fields, on_poison=letters), 101)
    topic.send(values[100:])

    merged = consume(runner_of(template, fields), 201)

    assert letters.places == [(1, 0)]
    assert_fit(merged.solve(), batch_fit(design, y, weights=decayed_by_the_day(200)))


def test_one_model_per_key(topic, runner_of, tmp_path):
    X, y, records = make_records(300)
    topic.send([record | {"shop": f"s{i % 3}"} for i, record in enumerate(records)])

    consume(runner_of(KeyedRidge(StreamingRidge()), Fields(FIELDS.features, "y", key="shop")), 300)

    for shop in range(3):
        assert_fit(load_merged(tmp_path)[f"s{shop}"].solve(), batch_fit(X[shop::3], y[shop::3]))


@pytest.mark.parametrize(("unit", "per_second"), [("s", 1), ("ms", 10**3), ("ns", 10**9)])
@pytest.mark.parametrize("field", ["at", None])
def test_time_comes_from_a_field_or_the_timestamp(topic, runner_of, field, unit, per_second):
    X, y, records = make_records(40)
    times = int(time.time()) - 600 * np.arange(40)[::-1]
    for i, (record, at) in enumerate(zip(records, times.tolist(), strict=True)):
        topic.send([record | {"at": at * per_second}], partition=i % 4, timestamp=0 if field else 1000 * at)

    template = StreamingRidge(memory=Decay(HOUR), time_unit=unit)

    merged = consume(runner_of(template, Fields(FIELDS.features, "y", time=field)), 40)

    assert_fit(merged.solve(), batch_fit(X, y, weights=0.5 ** ((times[-1] - times) / 3600)))


@pytest.mark.parametrize("on_invalid", ["raise", "skip"])
def test_absurd_times_are_poison_whether_first_alone_or_in_a_batch(topic, runner_of, on_invalid):
    X, y, records = make_records(30)
    records, absurd, letters = [record | {"at": 1e9} for record in records], GOOD | {"at": 5e9}, DeadLetters()
    template = StreamingRidge(memory=Decay(HOUR), on_invalid=on_invalid)
    runner = runner_of(template, Fields(FIELDS.features, "y", time="at"), on_poison=letters)
    sent = 0

    with running(runner) as wait_for:
        for poll in [[absurd], [*records[:10], absurd, *records[10:20]], [absurd] * 2, records[20:]]:
            topic.send(poll, partition=0)
            sent += len(poll)
            wait_for(lambda sent=sent: messages_in(runner.merged()) == sent)

    assert letters.places == [(0, 0), (0, 11), (0, 22), (0, 23)]
    assert_fit(runner.merged().solve(), batch_fit(X, y))


def test_a_template_whose_clock_is_in_the_future_takes_such_times(topic, runner_of):
    template, fields = StreamingRidge(memory=Decay(HOUR)), Fields(FIELDS.features, "y", time="at")
    template.advance_clock(5e9)
    for count in (2, 4):  # so that some partitions have rows and some have none
        topic.send([GOOD | {"at": 5e9}] * 2)
        assert consume(runner_of(template, fields), count).n_rows == count


@pytest.mark.parametrize("unit", ["s", "ms"])
def test_times_may_be_iso_8601(topic, runner_of, unit):
    X, y, records = make_records(40)
    times, letters = 1.7e9 + 600 * np.arange(40), DeadLetters()
    texts = [datetime.fromtimestamp(at, timezone(HOUR * (i % 3))).isoformat() for i, at in enumerate(times)]
    topic.send([record | {"at": text.removesuffix("+00:00")} for record, text in zip(records, texts, strict=True)])
    topic.send([GOOD | {"at": "1701011200000"}, GOOD | {"at": "2023-13-01"}])
    fields = Fields(FIELDS.features, "y", time="at")

    merged = consume(runner_of(StreamingRidge(memory=Decay(HOUR), time_unit=unit), fields, on_poison=letters), 42)

    assert letters.places == [(0, 10), (1, 10)]
    assert_fit(merged.solve(), batch_fit(X, y, weights=0.5 ** ((times[-1] - times) / 3600)))


@pytest.mark.parametrize("on_invalid", ["raise", "skip"])
def test_nothing_but_poison_stops_the_runner(topic, runner_of, on_invalid):
    topic.send([GOOD | {"region": "north"}] * 3000)
    letters = DeadLetters()
    runner = runner_of(StreamingRidge(on_invalid=on_invalid), Fields(["a", "region"], "y"), on_poison=letters)
    with pytest.raises(InputError, match=r"none learned.*region.*categorical="):
        consume(runner, 3000)
    assert 1000 <= len(letters) < 2000


def test_a_key_in_two_partitions_is_named_if_rows_are_counted(topic, runner_of, tmp_path):
    topic.send([GOOD | {"shop": shop} for shop in ["north", "south", "north"]])
    template, fields = KeyedRidge(StreamingRidge(memory=Decay(10))), Fields(FIELDS.features, "y", key="shop")
    message = r"'north' has rows in both \S+/[02] and \S+/[02]"
    with pytest.raises(MergeError, match=message), running(runner_of(template, fields, checkpoint_seconds=0)) as wait:
        wait(lambda: False)
    with pytest.raises(MergeError, match=message):
        load_merged(tmp_path)


def test_counting_rows_over_several_partitions_is_refused(runner_of):
    with pytest.raises(InputError, match="no common order"):
        consume(runner_of(StreamingRidge(memory=Window(100, 10))), 1)


@pytest.mark.parametrize(
    ("template", "fields", "message"),
    [
        (StreamingRidge(), Fields(["a", "b"], "y"), r"from \('a', 'b', 'c'\); expected .* from \('a', 'b'\)"),
        (StreamingRidge(), Fields(["a", "b", "c"], "z"), r"predicts \('y',\)"),
        (StreamingRidge(memory=Decay(HOUR)), FIELDS, "does not suit the checkpoint.*memory"),
        (KeyedRidge(StreamingRidge()), Fields(["a", "b", "c"], "y", key="k"), "has the fields .*expected .*'k'"),
    ],
)
def test_checkpoints_of_another_model_are_refused_and_kept(topic, runner_of, tmp_path, template, fields, message):
    topic.send([GOOD] * 4)
    consume(runner_of(), 4)
    before = {path: path.read_bytes() for path in tmp_path.glob("*/*")}

    with pytest.raises(CheckpointError, match=message):
        runner_of(template, fields).run()

    assert {path: path.read_bytes() for path in tmp_path.glob("*/*")} == before


def test_a_damaged_checkpoint_stops_the_runner(topic, runner_of, tmp_path):
    topic.send([GOOD])
    consume(runner_of(), 1)
    [path] = tmp_path.glob("*/*")
    path.write_bytes(path.read_bytes()[:-20])

    with pytest.raises(CheckpointError, match=re.escape(path.name)):
        runner_of().run()


def test_the_manuals_example(topic, repository, tmp_path, monkeypatch):
    X, y, _ = make_records(400)
    regions = np.arange(400) % 2
    orders = [
        {"distance": row[0], "parcels": row[1], "region": ["north", "south"][region], "minutes": minutes}
        for row, region, minutes in zip(X.tolist(), regions, y.tolist(), strict=True)
    ]
    topic.send([*map(json.dumps, orders), b"{oops"])
    consumer, reader = blocks_tested_in(repository / "docs" / "kafka.md", __file__)
    consumer = consumer.replace("localhost:9092", topic.servers).replace('"orders"', repr(topic.name))
    consumer = consumer.replace('"delivery-time"', repr(topic.name))
    monkeypatch.chdir(tmp_path)
    handlers, names = {}, {}
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)
    thread = threading.Thread(target=exec, args=(consumer, names), daemon=True)

    thread.start()
    wait_until(lambda: handlers and messages_in(names["runner"].merged()) == 401)
    handlers[signal.SIGTERM](signal.SIGTERM, None)
    thread.join(60)
    exec(reader, names)

    assert_fit(names["ridge"].solve(), batch_fit(np.column_stack([X[:, :2], np.eye(2)[regions]]), y))
