"""confluent-kafka's consumer, as a runner needs it: told where to start, and never moving by itself."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition

from streamridge.kafka.job import logger
from streamridge.kafka.records import offset_of

ASK_SECONDS = 5.0

# The client recovers from every other error by itself. It never marks those that it returns as `retriable()`.
LASTING_ERRORS = {
    KafkaError._FATAL,
    # Somebody must change a setting.
    KafkaError._UNSUPPORTED_FEATURE,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.GROUP_MAX_SIZE_REACHED,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_GROUP_ID,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.SASL_AUTHENTICATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.UNSUPPORTED_COMPRESSION_TYPE,
    KafkaError.UNSUPPORTED_VERSION,
    # The client would go on without the messages that it could not unpack.
    KafkaError._BAD_COMPRESSION,
    KafkaError._BAD_MSG,
    KafkaError._NOT_IMPLEMENTED,
}
UNKNOWN_TOPIC = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC)
FAILED_HANDSHAKE = (KafkaError._AUTHENTICATION, KafkaError._SSL)
BROKEN_CONNECTION = re.compile(r"failed: Local: ")
"""A handshake that was cut short has the code of one that was refused, and differs only in giving a local cause."""


class PartitionId(NamedTuple):
    topic: str
    partition: int


class Standing(NamedTuple):
    """What the client knows of a partition without asking a broker."""

    delivered_to: int
    """One past the furthest message that it has handed over, under any assignment."""
    read_to: int
    """As far as it has read. Beyond `delivered_to` lay only transactions' markers and aborted messages."""
    log_end: int | None


class OffsetMissing(Exception):
    """A partition's log lacks the offset that the client was to read next."""

    def __init__(self, partition_id: PartitionId) -> None:
        self.partition_id = partition_id


Rebalance = Callable[["Client", list[PartitionId]], None]


class Client:
    def __init__(self, config: Mapping[str, Any], topics: list[str]) -> None:
        self._topics, self._doubts_topics = topics, True
        self._refusal: KafkaError | None = None
        self._reported: list[KafkaError] = []
        self._users_error_callback = config.get("error_cb")
        self.may_skip_deleted = str(config.get("auto.offset.reset", "error")).lower() != "error"
        # Under any other policy, the client would silently jump wherever a position has left the log.
        self._consumer = Consumer({**config, "auto.offset.reset": "error", "error_cb": self._reported.append})
        protocol, strategy = config.get("group.protocol", ""), config.get("partition.assignment.strategy", "")
        self._is_incremental = protocol.lower() == "consumer" or "cooperative" in strategy
        self._delivered_to: defaultdict[PartitionId, int] = defaultdict(int)

    def subscribe(self, on_assign: Rebalance, on_revoke: Rebalance, on_lost: Rebalance) -> None:
        def rebalance(callback: Rebalance, _: Consumer, partitions: list[TopicPartition]) -> None:
            if callback is not on_assign:
                self._doubts_topics = True  # under group.protocol=consumer, nothing else tells of a deleted topic
            callback(self, list(map(_id_of, partitions)))

        self._consumer.subscribe(
            self._topics,
            on_assign=partial(rebalance, on_assign),
            on_revoke=partial(rebalance, on_revoke),
            on_lost=partial(rebalance, on_lost),
        )

    def assign(self, starts: Mapping[PartitionId, int]) -> None:
        """Answer a rebalance with the offsets to read from."""
        for partition_id, start in starts.items():
            self._delivered_to[partition_id] = max(self._delivered_to[partition_id], start)
        partitions = [TopicPartition(*partition_id, start) for partition_id, start in starts.items()]
        if not self._is_incremental:
            try:
                self._consumer.assign(partitions)
                return
            except KafkaException as error:  # only this refusal tells what the client's own defaults are
                if error.args[0].code() != KafkaError._STATE:
                    raise
                self._is_incremental = True
        self._consumer.incremental_assign(partitions)

    def poll(self, most_messages: int, seconds: float) -> dict[PartitionId, list[Message]]:
        batches: defaultdict[tuple[Any, Any], list[Message]] = defaultdict(list)
        for message in self._consumer.consume(most_messages, seconds):
            if (error := message.error()) is None:
                batches[message.topic(), message.partition()].append(message)
            else:
                self._judge(error)
                if error.code() == KafkaError._AUTO_OFFSET_RESET:
                    raise OffsetMissing(PartitionId(message.topic(), message.partition()))  # type: ignore[arg-type]
        while self._reported:  # what goes wrong with connections comes by callback, and never as a message
            error = self._reported.pop(0)
            if self._users_error_callback is not None:
                self._users_error_callback(error)
            self._judge(error)
        if self._doubts_topics or self._refusal is not None:
            self._ask_for_topics()
        polled = {PartitionId(*partition_id): messages for partition_id, messages in batches.items()}
        for partition_id, messages in polled.items():
            self._delivered_to[partition_id] = max(self._delivered_to[partition_id], max(map(offset_of, messages)) + 1)
        return polled

    def _judge(self, error: KafkaError) -> None:
        """Raise an error that will not pass, and note one that may not."""
        code = error.code()
        if error.fatal() or code in LASTING_ERRORS:
            raise KafkaException(error)
        if code != KafkaError._PARTITION_EOF:
            logger.warning("%s", error.str())
        if code in UNKNOWN_TOPIC:  # the client also says so of a topic that is without leaders for a moment
            self._doubts_topics = True
        if code in FAILED_HANDSHAKE and not BROKEN_CONNECTION.search(error.str()):
            self._refusal = error

    def _ask_for_topics(self) -> None:
        """Raise if the brokers lack a topic, or if one has refused this client and none will answer it."""
        try:
            errors = list(map(self._ask_for_topic, self._topics))
        except KafkaException as error:
            if self._refusal is not None:
                raise KafkaException(self._refusal) from None
            logger.warning("%s", error)
            return
        self._doubts_topics, self._refusal = False, None
        for topic, fault in zip(self._topics, errors, strict=True):
            if fault is not None and (fault.code() in UNKNOWN_TOPIC or fault.code() in LASTING_ERRORS):
                raise KafkaException(KafkaError(fault.code(), f"{topic}: {fault.str()}"))

    def _ask_for_topic(self, topic: str) -> KafkaError | None:
        if not topic.startswith("^"):
            error: KafkaError | None = self._consumer.list_topics(topic, ASK_SECONDS).topics[topic].error
            return error
        names = self._consumer.list_topics(timeout=ASK_SECONDS).topics
        return None if _may_match(topic, names) else KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART)

    def standings(self, partition_ids: Iterable[PartitionId]) -> dict[PartitionId, Standing]:
        standings = {}
        for partition in self._consumer.position([TopicPartition(*partition_id) for partition_id in partition_ids]):
            partition_id, (_, end) = _id_of(partition), self._consumer.get_watermark_offsets(partition, cached=True)
            standings[partition_id] = Standing(
                self._delivered_to[partition_id], partition.offset, end if end >= 0 else None
            )
        return standings

    def ask_log_starts(self, partition_ids: list[PartitionId]) -> dict[PartitionId, int]:
        """The oldest offset that each log keeps, for those whose brokers answer."""
        if not partition_ids:
            return {}
        try:
            # In place of a time, this offset asks for the start; and unlike watermarks, all go in one request.
            starts = [TopicPartition(*partition_id, OFFSET_BEGINNING) for partition_id in partition_ids]
            answers = self._consumer.offsets_for_times(starts, ASK_SECONDS)
        except KafkaException as error:
            logger.warning("%s", error)
            return {}
        return {_id_of(answer): answer.offset for answer in answers if answer.error is None and answer.offset >= 0}

    def ask_log_end(self, partition_id: PartitionId) -> int | None:
        try:
            watermarks = self._consumer.get_watermark_offsets(TopicPartition(*partition_id), ASK_SECONDS)
        except KafkaException as error:
            logger.warning("%s", error)
            return None
        return watermarks[1] if watermarks else None

    def close(self) -> None:
        self._consumer.close()


def _may_match(pattern: str, names: Iterable[str]) -> bool:
    """Kafka's patterns have some syntax that Python's lack, such as [[:digit:]]."""
    try:
        return "[:" in pattern or any(re.search(pattern, name) for name in names)
    except re.error:
        return True


def _id_of(partition: TopicPartition) -> PartitionId:
    return PartitionId(partition.topic, partition.partition)
