"""Orders of events that a broker gives only by chance, played out step by step."""

import json
import os
from types import SimpleNamespace

import numpy as np
import pytest
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from integrations.kafka_support import FIELDS
from integrations.support import make_records
from oracles import assert_fit, batch_fit
from streamridge import Decay, InputError, KeyedRidge, NoDataError, StreamingRidge
from streamridge.distributed import directory
from streamridge.kafka import Fields, Runner, load_merged
from streamridge.kafka import client as client_module
from streamridge.kafka.checkpoints import Tenure

X, Y, RECORDS = make_records(100)
CONFIG = {"bootstrap.servers": "never contacted", "group.id": "g"}
PLACE = [TopicPartition("t", 0)]


def state_at(position, alpha=1.0):
    state = StreamingRidge(alpha)
    state.update(X[:position], Y[:position], source="t/0", offsets=range(position))
    return state, position, position


def messages(start, stop):
    return [Message("t", 0, offset, None, json.dumps(RECORDS[offset]).encode()) for offset in range(start, stop)]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "t-0"


@pytest.fixture
def play(tmp_path, monkeypatch):
    """Runs a runner whose polls return what `script(consumer)` yields."""

    def play(script, template=None):
        runner = Runner(template or StreamingRidge(), FIELDS, config=CONFIG, topics="t", directory=tmp_path)

        class ScriptedConsumer:
            def __init__(self, config):
                self.polls, self.read_to = script(self), 0

            def subscribe(self, topics, on_assign, on_revoke, on_lost):
                self.gain, self.lose = lambda: on_assign(self, PLACE), lambda: on_lost(self, PLACE)

            def assign(self, starts):
                self.start = max(starts[0].offset, 0)

            def consume(self, count, timeout):
                return next(self.polls, None) or runner.stop() or []

            def position(self, partitions):
                return [TopicPartition("t", 0, self.read_to) for _ in partitions]

            def get_watermark_offsets(self, partition, cached):
                return 0, len(RECORDS)

            def offsets_for_times(self, partitions, timeout):
                return [TopicPartition("t", 0, 0)]

            def list_topics(self, topic, timeout):
                return SimpleNamespace(topics={topic: SimpleNamespace(error=None)})

            def close(self):
                pass

        monkeypatch.setattr(client_module, "Consumer", ScriptedConsumer)
        runner.run()
        return runner.merged()

    return play


@pytest.mark.parametrize("stale_position", [20, 50, 80])
@pytest.mark.parametrize("assigned_late", [False, True])
def test_a_former_owner_never_touches_a_later_checkpoint(folder, tmp_path, stale_position, assigned_late):
    Tenure(folder).save(*state_at(10))
    former, owner = [Tenure(folder), Tenure(folder)][:: -1 if assigned_late else 1]
    owner.save(*state_at(50))
    [path] = folder.iterdir()
    content = path.read_bytes()

    former.save(*state_at(stale_position))

    assert path.read_bytes() == content
    assert load_merged(tmp_path).n_rows == max(50, stale_position)
    owner.save(*state_at(90))
    assert_fit(load_merged(tmp_path).solve(), batch_fit(X[:90], Y[:90]))
    Tenure(folder).save(*state_at(100))
    assert len(list(folder.iterdir())) == 1


def test_at_one_position_the_later_owner_counts(folder, tmp_path):
    former, owner = Tenure(folder), Tenure(folder)
    owner.save(*state_at(50, alpha=2))
    former.save(*state_at(50, alpha=1))
    assert load_merged(tmp_path).options.alpha == 2


def test_a_reader_follows_a_checkpoint_that_is_superseded_as_it_looks(folder, tmp_path, monkeypatch):
    owner, load = Tenure(folder), directory.load
    owner.save(*state_at(10))
    monkeypatch.setattr(directory, "load", lambda path: owner.save(*state_at(20)) or load(path))
    assert load_merged(tmp_path).n_rows == 20


def test_only_old_drafts_are_cleared_away(folder):
    folder.mkdir()
    old, recent, foreign = folder / ".5-1.ridge.aa.tmp", folder / ".6-1.ridge.bb.tmp", folder / "notes.txt"
    for path in (old, recent, foreign):
        path.touch()
    for path in (old, foreign):
        os.utime(path, (0, 0))

    Tenure(folder).save(*state_at(10))

    assert [path.exists() for path in (old, recent, foreign)] == [False, True, True]


def test_no_checkpoint_is_no_data(tmp_path):
    with pytest.raises(NoDataError, match="holds no checkpoint"):
        load_merged(tmp_path / "absent")


def test_a_lost_partition_is_neither_learned_nor_saved(play, folder):
    def script(consumer):
        consumer.gain()
        yield messages(0, 30)
        consumer.lose()
        yield messages(30, 40)

    assert play(script).n_rows == 0
    assert not list(folder.iterdir())


def test_messages_fetched_before_a_partition_was_lost_and_regained_leave_no_gap(play):
    def script(consumer):
        consumer.gain()
        yield messages(0, 30)
        consumer.lose()
        consumer.gain()
        yield messages(30, 40) + messages(consumer.start, 100)

    merged = play(script)

    assert merged.n_rows == 100
    assert_fit(merged.solve(), batch_fit(X, Y))


def test_where_the_client_was_under_an_earlier_assignment_moves_no_position(play):
    def script(consumer):
        consumer.gain()
        consumer.read_to = 30
        yield messages(0, 30)
        consumer.lose()
        yield messages(30, 31)
        consumer.gain()
        yield messages(0, 10)
        yield messages(10, 100)

    assert_fit(play(script).solve(), batch_fit(X, Y))


def test_an_interrupt_just_after_an_update_counts_no_row_twice(play, monkeypatch):
    def script(consumer):
        consumer.gain()
        yield messages(consumer.start, 100)

    def interrupted(*arguments, update=StreamingRidge.update, **keywords):
        receipt = update(*arguments, **keywords)
        if "source" in keywords:
            raise KeyboardInterrupt
        return receipt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StreamingRidge, "update", interrupted)
        play(script)
    assert play(script).n_rows == 100


def test_an_interrupt_saves_what_was_learned(play, tmp_path):
    def script(consumer):
        consumer.gain()
        yield messages(0, 30)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        play(script)
    assert load_merged(tmp_path).n_rows == 30


@pytest.mark.parametrize("lasting", ["TOPIC_AUTHORIZATION_FAILED", "_BAD_COMPRESSION", "_FATAL"])
def test_only_lasting_client_errors_stop_the_runner(play, tmp_path, lasting):
    def script(consumer):
        consumer.gain()
        passing = (KafkaError._PARTITION_EOF, KafkaError._MAX_POLL_EXCEEDED)
        yield [Message(error=KafkaError(code)) for code in passing] + messages(0, 30)
        yield [Message(error=KafkaError(getattr(KafkaError, lasting))), *messages(40, 50)]

    with pytest.raises(KafkaException, match=lasting):
        play(script)
    assert load_merged(tmp_path).n_rows == 30


def test_a_compacted_log_leaves_no_gaps_to_remember_nor_does_an_old_checkpoint(play, folder):
    offsets, old = np.arange(0, 12_000, 3), StreamingRidge()
    rows = offsets % len(RECORDS)
    old.update(dict(zip("abc", X[rows[:2000]].T, strict=True)), Y[rows[:2000]], source="t/0", offsets=offsets[:2000])
    Tenure(folder).save(old, old.positions["t/0"], 0)

    def script(consumer):
        consumer.gain()
        yield [Message("t", 0, offset, None, json.dumps(RECORDS[offset % 100]).encode()) for offset in offsets.tolist()]

    merged = play(script)

    assert_fit(merged.solve(), batch_fit(X[rows], Y[rows]))
    assert len(merged.to_bytes()) < len(old.to_bytes()) / 4
    assert merged.update(X[:1], Y[:1], source="t/0", offsets=[3]).replayed == 1


def test_a_single_partition_may_count_rows(play):
    def script(consumer):
        consumer.gain()
        yield messages(0, 100)

    merged = play(script, StreamingRidge(memory=Decay(10)))

    assert_fit(merged.solve(), batch_fit(X, Y, weights=0.5 ** (np.arange(100)[::-1] / 10)))


def test_a_single_partition_counts_on_from_its_seed(play, tmp_path):
    seed = StreamingRidge(memory=Decay(10))
    seed.update(X[:40], Y[:40])
    seed.advance("t/0", 40)

    for stop in (70, 100):

        def script(consumer, stop=stop):
            consumer.gain()
            yield messages(consumer.start, stop)

        assert play(script, seed).n_rows == stop

    assert_fit(load_merged(tmp_path).solve(), batch_fit(X, Y, weights=0.5 ** (np.arange(100)[::-1] / 10)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"template": "ridge"}, "expected a StreamingRidge or a KeyedRidge"),
        ({"template": KeyedRidge(StreamingRidge())}, "expected a key"),
        ({"template": StreamingRidge(categorical=["region"])}, "categorical names 'region'"),
        ({"template": StreamingRidge(alpha=[1, 2])}, "alpha has 2 values"),
        ({"config": {"bootstrap.servers": "x"}}, "lacks group.id"),
        ({"fields": Fields(target="y")}, "expected one or the other"),
        ({"template": StreamingRidge(terms=["a"])}, "expected one or the other"),
        ({"keep": 86_400}, "keep is 86400"),
        ({"poison_limit": 0}, "poison_limit is 0"),
        ({"checkpoint_seconds": -1}, "checkpoint_seconds is -1"),
    ],
)
def test_bad_settings_are_refused_before_any_message_is_read(tmp_path, changes, message):
    settings = {"template": StreamingRidge(), "fields": FIELDS, "config": CONFIG, "topics": "t", "directory": tmp_path}
    with pytest.raises(InputError, match=message):
        Runner(**settings | changes)


@pytest.mark.parametrize(("features", "target"), [("ab", "y"), (["a", "y"], "y"), ([0, 1], "y")])
def test_bad_fields_are_refused(features, target):
    with pytest.raises(InputError, match="expected"):
        Fields(features, target)
