"""One assigned partition: its own state, and how its messages get into it."""

from collections import deque
from collections.abc import Mapping, Sequence

from confluent_kafka import TIMESTAMP_NOT_AVAILABLE, Message

from streamridge import InputError
from streamridge.kafka.checkpoints import Tenure
from streamridge.kafka.job import Job, logger
from streamridge.kafka.records import Learner, Record, learn_records

# These say nothing about the message: a schema registry that is down, say, must not turn a whole topic into poison.
OUTAGES = (ConnectionError, TimeoutError, MemoryError)
DECODED = (dict, type(None), Mapping)  # dict comes first for speed


class Partition:
    def __init__(self, job: Job, source: str, state: Learner, tenure: Tenure) -> None:
        self.job, self.source, self.state, self.tenure = job, source, state, tenure
        self.n_poison = 0  # since it was assigned
        self.last_error: Exception | None = None
        self._unreported: deque[tuple[Message, str]] = deque()  # refused messages that the position has passed
        self._doubtful: Message | None = None  # its time awaits confirmation by a later message

    @property
    def position(self) -> int:
        return self.state.positions.get(self.source, 0)

    def checkpoint(self) -> None:
        """Save the state, unless that would lose a poison message whose report failed."""
        if not self._unreported:
            self.tenure.save(self.state, self.position)

    def learn(self, polled: Sequence[Message]) -> None:
        """Learn or report each message, and move the position past them all."""
        messages, records, position, repeats = [], [], self.position, 0
        decode = self.job.decode
        for message in polled:
            offset: int = message.offset()  # type: ignore[assignment]
            if offset < position:
                repeats += 1
                continue
            position = offset + 1
            try:
                record = decode(message)
                if not isinstance(record, DECODED):
                    raise InputError(f"the message decodes to a {type(record).__name__}; expected a dict or None")
            except OUTAGES:
                raise
            except Exception as error:
                self._report(message, error)
                continue
            if record is not None:
                messages.append(message)
                records.append(record)
        if repeats:
            logger.warning("%s: passed over %d messages below the position %d", self.source, repeats, position)
        self._learn_valid(messages, records)
        self.state.advance(self.source, position)

    def _report(self, message: Message, error: Exception) -> None:
        self.job.report(message, error)
        self.n_poison, self.last_error = self.n_poison + 1, error

    def _learn_valid(self, messages: list[Message], records: list[Record]) -> None:
        while messages:
            try:
                self._update(messages, records)
                break
            except InputError as error:
                # Before there are columns, a fault of the whole batch is a feature in which no record has a number.
                if not error.refused and self.state.columns:
                    raise
                reasons = dict(error.refused) or dict.fromkeys(range(len(messages)), str(error))
            for row, reason in reasons.items():
                self._report(messages[row], InputError(reason))
            kept = [row for row in range(len(messages)) if row not in reasons]
            messages, records = [messages[row] for row in kept], [records[row] for row in kept]
        while self._unreported:
            message, reason = self._unreported[0]
            self._report(message, InputError(reason))
            self._unreported.popleft()

    def _update(self, messages: list[Message], records: list[Record]) -> None:
        refused_before = self.state.n_refused
        receipt = learn_records(
            self.state,
            self.job.fields,
            records,
            source=self.source,
            offsets=list(map(Message.offset, messages)),
            time=list(map(_seconds_of, messages)) if self.job.uses_timestamps else None,
        )
        if self._doubtful is not None and self.state.n_refused > refused_before + len(receipt.refused):
            self._unreported.append((self._doubtful, "its time is far ahead of the messages around it"))
        self._unreported.extend((messages[row], reason) for row, reason in receipt.refused)
        if receipt.held or (receipt.learned == 1 and self.state.n_rows == 1):
            self._doubtful = messages[max(set(range(len(messages))).difference(dict(receipt.refused)))]


def _seconds_of(message: Message) -> float | None:
    kind, milliseconds = message.timestamp()
    return None if kind == TIMESTAMP_NOT_AVAILABLE or milliseconds < 0 else milliseconds / 1000
