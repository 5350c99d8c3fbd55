"""A topic to test on: in librdkafka's mock cluster on loopback, or at the brokers that STREAMRIDGE_TEST_KAFKA names."""

import json
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from integrations.kafka_mock import MockCluster
from integrations.support import wait_until
from streamridge.kafka import Fields

REAL_BROKERS = os.environ.get("STREAMRIDGE_TEST_KAFKA")
PARTITIONS = 4  # what the mock gives every topic
FIELDS = Fields(["a", "b", "c"], "y")
GOOD = {"a": 1, "b": 2, "c": 3, "y": 4}

# The mock takes nearly a session to rebalance a classic group. Kafka allows no session below 6 s.
CLASSIC_GROUP = {"session.timeout.ms": 6000 if REAL_BROKERS else 3200, "heartbeat.interval.ms": 100}
QUICK_GROUP = CLASSIC_GROUP if REAL_BROKERS else {"group.protocol": "consumer"}


class Topic:
    def __init__(self, name=None):
        self.name = name or f"streamridge-test-{uuid.uuid4().hex}"
        self.mock = None if REAL_BROKERS else MockCluster()
        self.servers = REAL_BROKERS or self.mock.servers
        self.producer = Producer({"bootstrap.servers": self.servers})
        if REAL_BROKERS:
            admin = AdminClient({"bootstrap.servers": REAL_BROKERS})
            admin.create_topics([NewTopic(self.name, PARTITIONS)])[self.name].result()
        self.producer.list_topics(self.name, timeout=30)

    def close(self):
        del self.producer
        if self.mock:
            self.mock.close()

    def config(self, group=QUICK_GROUP):
        return {"bootstrap.servers": self.servers, "group.id": self.name, "fetch.wait.max.ms": 20, **group}

    def send(self, values, partition=None, **keywords):
        """Dicts go as JSON. Without a partition, the values are dealt out to all."""
        for i, value in enumerate(values):
            encoded = json.dumps(value) if isinstance(value, dict) else value
            self.producer.produce(
                self.name, encoded, partition=i % PARTITIONS if partition is None else partition, **keywords
            )
        assert self.producer.flush(30) == 0


class DeadLetters(list):
    def __call__(self, message, error):
        self.append((message.partition(), message.offset(), str(error)))

    @property
    def places(self):
        return sorted(letter[:2] for letter in self)


def messages_in(model):
    return sum(model.positions.values())


@contextmanager
def running(runner):
    """Runs it on a thread. Gives a function that waits for a condition, or raises the runner's error."""
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(runner.run)
        try:
            yield lambda condition: wait_until(lambda: (run.done() and run.result()) or condition())
        finally:
            runner.stop()
        run.result()


def consume(runner, count):
    """Run until the positions add up to `count`, and give the merged model."""
    with running(runner) as wait_for:
        wait_for(lambda: messages_in(runner.merged()) >= count)
    return runner.merged()
