"""The Kafka runner, beside a loop that only consumes and decodes. It should reach 70% of that loop's rate.

`python -m benchmarks.kafka`, run in asv_benchmarks, prints both rates.
"""

import json
import math
import statistics
import tempfile
import time
import uuid
from contextlib import closing
from functools import cache

from confluent_kafka import Consumer, Producer

from streamridge import StreamingRidge
from streamridge.kafka import Fields, Runner, decode_json
from streamridge.kafka.runner import POLL_MESSAGES

from .sizes import scaled
from .suite import timeout, version  # noqa: F401 (asv reads them from the module)
from .workloads.data import agree, some_rows

MESSAGES = 256_000
PARTITIONS = 4  # what the mock cluster gives each topic
MOST_PER_TOPIC = 32_000  # the mock keeps only the last 5 MB of a partition


class Backlog:
    """JSON messages of 20 features, waiting in librdkafka's mock cluster on loopback.

    Both sides use one decoder, and are timed from their first message until they have left the group.
    """

    def __init__(self):
        count = scaled(MESSAGES // POLL_MESSAGES) * POLL_MESSAGES  # so that no poll has to wait for its time-out
        self.rows = some_rows(count, 20)
        self.topics = [f"rows{i}" for i in range(math.ceil(count / MOST_PER_TOPIC))]
        self.producer = Producer({"test.mock.num.brokers": 1, "log_level": 3})
        for i, (record, y) in enumerate(zip(self.rows.records, self.rows.y.tolist(), strict=True)):
            value = json.dumps(record | {"y": y})
            self.producer.produce(self.topics[i // MOST_PER_TOPIC], value, partition=i % PARTITIONS)
            if (i + 1) % POLL_MESSAGES == 0:
                self.producer.flush()

    def config(self):
        [broker] = self.producer.list_topics().brokers.values()
        return {
            "bootstrap.servers": f"{broker.host}:{broker.port}",
            "group.id": uuid.uuid4().hex,
            "group.protocol": "consumer",  # the mock takes 3 s to form a classic group
            "auto.offset.reset": "earliest",
            "fetch.queue.backoff.ms": 10,  # by default the client idles for a second whenever its queue fills
            "fetch.wait.max.ms": 10,
        }

    def bare_seconds(self):
        remaining, start = len(self.rows), None
        with closing(Consumer(self.config())) as consumer:
            consumer.subscribe(self.topics)
            while remaining:
                messages = consumer.consume(POLL_MESSAGES, 0.1)
                if start is None and messages:
                    start = time.perf_counter()
                for message in messages:
                    decode_json(message)
                remaining -= len(messages)
        return time.perf_counter() - start

    def runner_seconds(self):
        remaining, start = len(self.rows), None

        def decode_and_count(message):
            nonlocal remaining, start
            start, remaining = start or time.perf_counter(), remaining - 1
            if not remaining:
                runner.stop()
            return decode_json(message)

        with tempfile.TemporaryDirectory() as directory:
            runner = Runner(
                StreamingRidge(),
                Fields(self.rows.names, "y"),
                config=self.config(),
                topics=self.topics,
                directory=directory,
                decode=decode_and_count,
            )
            runner.run()
            seconds = time.perf_counter() - start
            agree(runner.merged().solve().coef, self.rows.coef)
        return seconds


@cache
def microseconds_per_message():
    """The runner's and the bare loop's, as medians of alternating runs."""
    backlog = Backlog()
    rounds = [(backlog.runner_seconds(), backlog.bare_seconds()) for _ in range(scaled(9, at_least=2))]
    return [1e6 * statistics.median(seconds) / len(backlog.rows) for seconds in zip(*rounds, strict=True)]


def track_message():
    return microseconds_per_message()[0]


def track_time_over_bare_loop():
    runner, bare = microseconds_per_message()
    return runner / bare


track_message.unit = "microseconds"
track_time_over_bare_loop.unit = "ratio"

if __name__ == "__main__":
    runner, bare = microseconds_per_message()
    print(f"runner {1e6 / runner:,.0f} messages/s, bare loop {1e6 / bare:,.0f} messages/s: {bare / runner:.0%}")
