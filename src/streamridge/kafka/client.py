"""confluent-kafka's consumer, as a runner needs it: told where to start, and never moving by itself."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition

from streamridge.kafka.job import logger
from streamridge.kafka.records import offset_of

ASK_SECONDS = 5.0

# The client recovers from every other error by itself. It never marks those that it returns as `retriable()`.
LASTING_ERRORS = {
    KafkaError._FATAL,
    # Somebody must change a setting.
    KafkaError._AUTHENTICATION,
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
    def __init__(self, config: Mapping[str, Any]) -> None:
        self.may_skip_deleted = str(config.get("auto.offset.reset", "error")).lower() != "error"
        # Under any other policy, the client would silently jump wherever a position has left the log.
        self._consumer = Consumer({**config, "auto.offset.reset": "error"})
        protocol, strategy = config.get("group.protocol", ""), config.get("partition.assignment.strategy", "")
        self._is_incremental = protocol.lower() == "consumer" or "cooperative" in strategy
        self._delivered_to: defaultdict[PartitionId, int] = defaultdict(int)

    def subscribe(self, topics: list[str], **callbacks: Rebalance) -> None:
        def wrapped(callback: Rebalance) -> Callable[[Consumer, list[TopicPartition]], None]:
            return lambda _, partitions: callback(self, list(map(_id_of, partitions)))

        self._consumer.subscribe(topics, **{name: wrapped(callback) for name, callback in callbacks.items()})

    def assign(self, starts: Mapping[PartitionId, int]) -> None:
        """Answer a rebalance with the offsets to read from."""
        for partition_id, start in starts.items():
            self._delivered_to[partition_id] = max(self._delivered_to[partition_id], start)
        partitions = [
            TopicPartition(*partition_id, start or OFFSET_BEGINNING) for partition_id, start in starts.items()
        ]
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
                self._raise_unless_passing(error, message)
        polled = {PartitionId(*partition_id): messages for partition_id, messages in batches.items()}
        for partition_id, messages in polled.items():
            self._delivered_to[partition_id] = max(self._delivered_to[partition_id], max(map(offset_of, messages)) + 1)
        return polled

    def _raise_unless_passing(self, error: KafkaError, message: Message) -> None:
        code = error.code()
        if error.fatal() or code in LASTING_ERRORS or (code in UNKNOWN_TOPIC and self._is_unknown(message.topic())):
            raise KafkaException(error)
        if code != KafkaError._PARTITION_EOF:
            logger.warning("%s", error.str())
        if code == KafkaError._AUTO_OFFSET_RESET:
            raise OffsetMissing(PartitionId(message.topic(), message.partition()))  # type: ignore[arg-type]

    def _is_unknown(self, topic: str | None) -> bool:
        """Ask the brokers, as the client also says so of a topic that is without leaders for a moment."""
        if topic is None or topic.startswith("^"):  # a pattern that matches none
            return True
        try:
            answers = self._consumer.list_topics(topic, ASK_SECONDS).topics.values()
        except KafkaException as error:
            logger.warning("%s", error)
            return False
        return any(answer.error is not None and answer.error.code() in UNKNOWN_TOPIC for answer in answers)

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


def _id_of(partition: TopicPartition) -> PartitionId:
    return PartitionId(partition.topic, partition.partition)
