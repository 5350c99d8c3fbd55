"""A topic to test on: in librdkafka's mock cluster on loopback, or at the brokers that STREAMRIDGE_TEST_KAFKA names."""

import json
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from integrations.support import wait_until
from streamridge.kafka import Fields

REAL_BROKERS = os.environ.get("STREAMRIDGE_TEST_KAFKA")
PARTITIONS = 4  # what the mock gives every topic
FIELDS = Fields(["a", "b", "c"], "y")

# The mock takes 3 s to form a classic group, and a session must outlast that. Kafka allows none below 6 s.
CLASSIC_GROUP = {"session.timeout.ms": 6000 if REAL_BROKERS else 3200, "heartbeat.interval.ms": 100}
QUICK_GROUP = CLASSIC_GROUP if REAL_BROKERS else {"group.protocol": "consumer"}


class Topic:
    def __init__(self):
        self.name = f"streamridge-test-{uuid.uuid4().hex}"
        self.producer = Producer({"bootstrap.servers": REAL_BROKERS} if REAL_BROKERS else {"test.mock.num.brokers": 1})
        if REAL_BROKERS:
            admin = AdminClient({"bootstrap.servers": REAL_BROKERS})
            admin.create_topics([NewTopic(self.name, PARTITIONS)])[self.name].result()
        brokers = self.producer.list_topics(self.name, timeout=30).brokers.values()
        self.servers = REAL_BROKERS or ",".join(f"{broker.host}:{broker.port}" for broker in brokers)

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
