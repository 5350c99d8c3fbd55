"""The consumer loop: who owns which partition, and when states are saved."""

import os
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from numbers import Real
from pathlib import Path
from typing import Any, Generic, TypeVar

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition

from streamridge import CheckpointError, InputError, KeyedRidge, StreamingRidge
from streamridge.kafka.checkpoints import Tenure, check_keys_apart, load_partition, load_partitions
from streamridge.kafka.job import Job, PoisonHandler, logger
from streamridge.kafka.partition import Partition
from streamridge.kafka.records import Decoder, Fields, decode_json

Model = TypeVar("Model", StreamingRidge, KeyedRidge)
Place = tuple[str | None, int | None]
"""A topic and a partition."""

POLL_MESSAGES = 500  # more are slower: their records leave the cache, and they wake the garbage collector
POLL_SECONDS = 0.1
MOST_POISON_BEFORE_A_ROW = 1000
PASSING_ERRORS = (KafkaError._MAX_POLL_EXCEEDED, KafkaError._TRANSPORT, KafkaError._TIMED_OUT)


class Runner(Generic[Model]):
    """A consumer that learns each message of its topics exactly once, across crashes and rebalances.

    Args:
        template: A model with no rows. Each partition gets one like it.
        fields: Which fields of a decoded message are learned.
        config: confluent-kafka's settings, with at least `bootstrap.servers` and `group.id`.
        topics: The topic or topics to subscribe to.
        directory: Where this model's checkpoints are kept. All the runners of a group must share it.
        decode: Turns a message into a dict, or into None if it holds no row.
        on_poison: Called with each message that cannot be decoded or learned, and the error. If it raises, so does
            `run`, and the message comes again after a restart. By default the template's `on_invalid` decides:
            "raise" stops the runner, and "skip" logs a warning.
        checkpoint_seconds: How often partitions that have moved on are saved.
    """

    def __init__(
        self,
        template: Model,
        fields: Fields,
        *,
        config: Mapping[str, Any],
        topics: str | Sequence[str],
        directory: str | os.PathLike[str],
        decode: Decoder = decode_json,
        on_poison: PoisonHandler | None = None,
        checkpoint_seconds: float = 5.0,
    ) -> None:
        self._job = Job(template, fields, decode, on_poison)
        if missing := [name for name in ("bootstrap.servers", "group.id") if not config.get(name)]:
            raise InputError(f"config lacks {' and '.join(missing)}; expected a consumer's settings")
        if not isinstance(checkpoint_seconds, Real) or not checkpoint_seconds >= 0:
            raise InputError(f"checkpoint_seconds is {checkpoint_seconds!r}; expected a number, zero or more")
        self._template: Model = template.blank()
        # The client's own default would silently jump to the end when a saved position has left the log.
        self._config: dict[str, Any] = {"auto.offset.reset": "error", **config}
        self._topics: list[str] = [topics] if isinstance(topics, str) else list(topics)
        self._directory: Path = Path(directory).absolute()
        self._checkpoint_seconds: float = checkpoint_seconds
        self._owned: dict[Place, Partition] = {}
        self._released: dict[Place, Partition] = {}  # during the current poll
        self._stopping: bool = False

    def run(self) -> None:
        """Consume until `stop` is called or an error is raised; then save and leave the group."""
        with closing(Consumer(self._config)) as consumer:
            consumer.subscribe(self._topics, on_assign=self._assign, on_revoke=self._revoke, on_lost=self._release)
            try:
                due = time.monotonic() + self._checkpoint_seconds
                while not self._stopping:
                    self._learn(consumer.consume(POLL_MESSAGES, POLL_SECONDS))
                    self._check_something_is_learned()
                    if time.monotonic() >= due or self._stopping:
                        check_keys_apart(owned.state for owned in self._owned.values())
                        self._checkpoint()
                        due = time.monotonic() + self._checkpoint_seconds
            finally:
                self._checkpoint()
                self._owned.clear()

    def stop(self) -> None:
        """Make `run` return after its current poll, for good. Any thread or a signal handler may call this."""
        self._stopping = True

    def merged(self) -> Model:
        """A new model of all partitions: this runner's as they stand, and the others as last saved.

        Any thread may call this at any time.
        """
        live: dict[Path, Any] = {owned.tenure.folder: owned.state for owned in self._owned.copy().values()}
        model, states = self._template.blank(), [*live.values(), *load_partitions(self._directory, except_for=live)]
        check_keys_apart(states)
        for state in states:
            model.merge(state)
        return model

    def _learn(self, messages: list[Message]) -> None:
        self._released.clear()
        by_place: defaultdict[Place, list[Message]] = defaultdict(list)
        for message in messages:
            if (error := message.error()) is None:
                by_place[message.topic(), message.partition()].append(message)
            else:
                _raise_unless_passing(error, message)
        for place, batch in by_place.items():
            if place in self._owned:
                self._owned[place].learn(batch)

    def _check_something_is_learned(self) -> None:
        """A mistake in the settings makes every message poison."""
        owned = self._owned.values()
        n_poison = sum(partition.n_poison for partition in owned)
        if n_poison >= MOST_POISON_BEFORE_A_ROW and not any(partition.state.n_rows for partition in owned):
            error = max(owned, key=lambda partition: partition.n_poison).last_error
            raise InputError(
                f"{n_poison:,} messages were refused and none learned, such as for {error!r}. Check the fields, the "
                "decoder and the template's categorical=, and learn into a new directory to read them again. "
                "If they really are bad, run again to go on past them"
            ) from error

    def _checkpoint(self) -> None:
        for partition in self._owned.values():
            partition.checkpoint()

    def _assign(self, consumer: Consumer, assigned: list[TopicPartition]) -> None:
        starts = []
        for given in assigned:
            partition = self._owned[given.topic, given.partition] = self._resume(given.topic, given.partition)
            starts.append(TopicPartition(given.topic, given.partition, partition.position or OFFSET_BEGINNING))
        strategy = self._config.get("partition.assignment.strategy", "")
        if "cooperative" in strategy or self._config.get("group.protocol") == "consumer":
            consumer.incremental_assign(starts)
        else:
            consumer.assign(starts)

    def _resume(self, topic: str, number: int) -> Partition:
        job, source, folder = self._job, f"{topic}/{number}", self._directory / f"{topic}-{number}"
        if not job.can_merge_partitions and (number > 0 or len(self._topics) > 1):
            raise InputError(
                f"{job.template.options.memory!r} counts rows, and the rows of several partitions have no common "
                "order; expected a memory made with a timedelta, or one topic with one partition"
            )
        tenure, saved = Tenure(folder), load_partition(folder)
        partition = Partition(job, source, job.template.blank() if saved is None else job.adopt(saved, folder), tenure)
        # One poll can lose a partition, regain it, and still return messages fetched before the loss. Those follow
        # the state that was released: learned into an older one, they would carry its position over unread rows.
        released = self._released.get((topic, number))
        if released is not None and released.position > partition.position:
            partition.state = released.state
        return partition

    def _revoke(self, consumer: Consumer, revoked: list[TopicPartition]) -> None:
        self._checkpoint()
        self._release(consumer, revoked)

    def _release(self, consumer: Consumer, gone: list[TopicPartition]) -> None:
        for place in self._owned.keys() & {(given.topic, given.partition) for given in gone}:
            self._released[place] = self._owned.pop(place)


def _raise_unless_passing(error: KafkaError, message: Message) -> None:
    if error.code() == KafkaError._AUTO_OFFSET_RESET:
        raise CheckpointError(
            f"{message.topic()}/{message.partition()} no longer has the offset to read next ({error.str()}). If "
            "retention deleted it, set auto.offset.reset to 'earliest' to go on without those messages; if the topic "
            "was recreated, learn into a new directory"
        )
    if error.code() in PASSING_ERRORS or error.retriable():
        logger.warning("%s", error.str())
    elif error.code() != KafkaError._PARTITION_EOF:
        raise KafkaException(error)
