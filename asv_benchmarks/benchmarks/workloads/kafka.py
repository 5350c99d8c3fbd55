"""The Kafka runner, beside a loop that only consumes and decodes. A Figure, as joining the group is not timed."""

import json
import math
import statistics
import tempfile
import time
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

from streamridge import StreamingRidge

from ..sizes import scaled
from .data import agree, some_rows
from .kinds import Figure, Goal

BARE = "consuming and decoding alone"
SHARE_OF_BARE_RATE = 0.7
MESSAGES = 256_000
SENT_AT_ONCE = 500
BARE_POLL_MESSAGES = 500  # the bare loop is slower with the runner's longer polls
PARTITIONS = 4  # what the mock cluster gives each topic
MOST_PER_TOPIC = 32_000  # the mock keeps only the last 5 MB of a partition


class Backlog:
    """JSON messages of 20 features, waiting in librdkafka's mock cluster on loopback.

    Both sides use one decoder, and are timed from their first message until they have left the group.
    """

    def __init__(self):
        from confluent_kafka import Producer

        from streamridge.kafka.runner import POLL_MESSAGES

        count = scaled(MESSAGES // POLL_MESSAGES) * POLL_MESSAGES  # so that no poll has to wait for its time-out
        self.rows = some_rows(count, 20)
        self.topics = [f"rows{i}" for i in range(math.ceil(count / MOST_PER_TOPIC))]
        self.producer = Producer({"test.mock.num.brokers": 1, "log_level": 3})
        for i, (record, y) in enumerate(zip(self.rows.records, self.rows.y.tolist(), strict=True)):
            value = json.dumps(record | {"y": y})
            self.producer.produce(self.topics[i // MOST_PER_TOPIC], value, partition=i % PARTITIONS)
            if (i + 1) % SENT_AT_ONCE == 0:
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
        from confluent_kafka import Consumer

        from streamridge.kafka import decode_json

        remaining, start = len(self.rows), None
        with closing(Consumer(self.config())) as consumer:
            consumer.subscribe(self.topics)
            while remaining:
                messages = consumer.consume(BARE_POLL_MESSAGES, 0.1)
                if start is None and messages:
                    start = time.perf_counter()
                for message in messages:
                    decode_json(message)
                remaining -= len(messages)
        return time.perf_counter() - start

    def runner_seconds(self, template=None, **keywords):
        from streamridge.kafka import Fields, Runner, decode_json

        remaining, start = len(self.rows), None

        def decode_and_count(message):
            nonlocal remaining, start
            start, remaining = start or time.perf_counter(), remaining - 1
            if not remaining:
                runner.stop()
            return decode_json(message)

        with tempfile.TemporaryDirectory() as directory:
            runner = Runner(
                StreamingRidge() if template is None else template,
                Fields(self.rows.names, "y"),
                config=self.config(),
                topics=self.topics,
                directory=directory,
                decode=decode_and_count,
                **keywords,
            )
            runner.run()
            seconds = time.perf_counter() - start
            if template is None:
                agree(runner.merged().solve().coef, self.rows.coef)
            else:
                assert runner.merged().n_rows == template.n_rows + len(self.rows)
        return seconds

    def seeded_seconds(self):
        seed = StreamingRidge()
        seed.update(self.rows.records[:1000], self.rows.y[:1000])
        return self.runner_seconds(seed, keep=timedelta(days=1))


@cache
def microseconds_per_message():
    """The runner's, the bare loop's and a seeded runner's, as medians of alternating runs."""
    backlog = Backlog()
    sides = (backlog.runner_seconds, backlog.bare_seconds, backlog.seeded_seconds)
    rounds = [[side() for side in sides] for _ in range(scaled(9, at_least=2))]
    return [1e6 * statistics.median(seconds) / len(backlog.rows) for seconds in zip(*rounds, strict=True)]


def rewind_seconds(partitions=32, kept=60):
    """As many checkpoints as a day leaves."""
    from streamridge.kafka import rewind
    from streamridge.kafka.checkpoints import Tenure

    rows, state = some_rows(100, 20), StreamingRidge()
    state.update(rows.X, rows.y)
    with tempfile.TemporaryDirectory() as directory:
        for partition in range(scaled(partitions, at_least=2)):
            tenures = [Tenure(Path(directory, f"rows-{partition}")) for _ in range(kept)]  # none knows of another
            for position, tenure in enumerate(tenures):
                tenure.save(state, position, time.time_ns())
        start = time.perf_counter()
        assert set(rewind(directory, to=datetime.now(UTC)).values()) == {kept - 1}
        return time.perf_counter() - start


def per_message(name, side):
    return Figure(
        name,
        "microseconds",
        lambda: microseconds_per_message()[side],
        lambda beside: Goal(at_most=beside[BARE] / SHARE_OF_BARE_RATE),
        {BARE: lambda: microseconds_per_message()[1]},
    )


KAFKA = [
    per_message("Kafka runner, one JSON message p=20", side=0),
    per_message("Kafka runner with a seed and keep, one JSON message p=20", side=2),
    Figure("Kafka rewind, 32 partitions of 60 checkpoints", "seconds", rewind_seconds, lambda beside: Goal()),
]
