"""Real consumer processes that are killed, frozen and rebalanced still count every message once."""

import multiprocessing
import os
import random
import signal
import time

import pytest

from integrations import kafka_consumer
from integrations.kafka_support import CLASSIC_GROUP, PARTITIONS, messages_in
from integrations.support import make_records, wait_until
from oracles import assert_fit, batch_fit
from streamridge import NoDataError
from streamridge.kafka import load_merged


class Group:
    def __init__(self, topic, folder):
        self.topic, self.directory, self.signs, self.members = topic, folder / "state", folder, []
        self.context = multiprocessing.get_context("forkserver")
        self.context.set_forkserver_preload([kafka_consumer.__name__])

    def start(self, **keywords):
        arguments = (self.topic.config(CLASSIC_GROUP), self.topic.name, self.directory, self.signs)
        member = self.context.Process(target=kafka_consumer.main, args=arguments, kwargs=keywords)
        member.start()
        self.members.append(member)
        return member

    def has_signed(self, member, suffix=""):
        assert member.exitcode is None
        return (self.signs / f"{member.pid}{suffix}").exists()

    def saved(self):
        try:
            return messages_in(load_merged(self.directory))
        except NoDataError:
            return 0

    def files(self):
        return {path: path.read_bytes() for path in self.directory.glob("*/*.ridge")}


@pytest.fixture
def group(topic, tmp_path, repository, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(repository / "tests"), prepend=os.pathsep)  # for the fork server
    group = Group(topic, tmp_path)
    yield group
    for member in group.members:
        member.kill()
        member.join()


def shut_down(member):
    member.terminate()
    member.join(60)
    assert member.exitcode == 0


def test_twelve_kills_and_a_rebalance_leave_the_batch_fit(group):
    X, y, records = make_records(60_000)
    if group.topic.mock:
        group.topic.mock.wait_for_first_members(milliseconds=3000)  # quicker than a rebalance for each
    moments, sent, seen = random.Random(0), 0, [0]

    def trickle():
        """Keeps the consumers busy, while this process reads their model."""
        nonlocal sent
        group.topic.send(records[sent : sent + 8])
        sent = min(sent + 8, len(records))
        seen.append(group.saved())

    def start_and_feed(count):
        members = [group.start() for _ in range(count)]
        wait_until(lambda: trickle() or time.sleep(0.02) or all(map(group.has_signed, members)))
        return members

    for _ in range(3):
        for member in start_and_feed(PARTITIONS):
            moment = time.monotonic() + moments.uniform(0, 0.2)
            while time.monotonic() < moment:
                trickle()
            member.kill()
    assert 0 < group.saved() < sent

    leaver, stayer = start_and_feed(2)
    shut_down(leaver)
    trickle()
    wait_until(lambda: group.saved() == sent)
    shut_down(stayer)

    merged = load_merged(group.directory)
    assert [member.exitcode for member in group.members].count(-signal.SIGKILL) == 12
    assert seen == sorted(seen)
    assert merged.n_rows == sent
    assert_fit(merged.solve(), batch_fit(X[:sent], y[:sent]))


def test_a_consumer_frozen_just_before_writing_leaves_its_successors_checkpoints_alone(group):
    X, y, records = make_records(600)
    group.topic.send(records[:200])
    zombie = group.start(freeze_before_saving=True)
    wait_until(lambda: group.has_signed(zombie, ".frozen"))
    group.topic.send(records[200:])
    successor = group.start()
    wait_until(lambda: group.saved() == 600)
    shut_down(successor)
    successors_files = group.files()

    zombie.terminate()
    os.kill(zombie.pid, signal.SIGCONT)
    zombie.join(60)

    assert zombie.exitcode == 0
    assert group.files().items() > successors_files.items()
    merged = load_merged(group.directory)
    assert merged.n_rows == 600
    assert_fit(merged.solve(), batch_fit(X, y))
