"""How far a partition has come, and from where a restart must read it again."""

from bisect import bisect_left
from typing import Any, NamedTuple
from zlib import crc32

from confluent_kafka import Message

from streamridge.kafka.records import offset_of


class Landmark(NamedTuple):
    """A message to know a log by: one that is cut back or recreated gives the same offsets to other messages."""

    offset: int
    timestamp: int
    checksum: int

    @classmethod
    def of(cls, message: Message) -> "Landmark":
        return cls(offset_of(message), message.timestamp()[1], crc32(message.value() or b""))


class PoisonRun(NamedTuple):
    """Poison messages that no row has followed yet. The fault may well be the decoder's, so a restart retries them."""

    first_offset: int
    length: int
    last_error: Exception


class Outcome(NamedTuple):
    """What became of a batch. Messages are given by their offsets."""

    last_learned: int | None
    poison: dict[int, Exception]
    expired: int
    rows_offered: int


class PartitionProgress(NamedTuple):
    """Replaced in one step after each batch, so that an interrupt or another thread never finds half of one."""

    next_offset: int
    rows_offered: int
    """How many the state had learned or refused by then."""
    landmark: Landmark | None = None
    """The last message below `restart_offset`."""
    passed_over: int = 0
    """Poison messages below `restart_offset`."""
    expired: int = 0
    poison_run: PoisonRun | None = None

    @classmethod
    def resumed(cls, restart_offset: int, rows_offered: int, notes: dict[str, Any]) -> "PartitionProgress":
        landmark = Landmark(**notes["landmark"]) if notes.get("landmark") else None
        return cls(restart_offset, rows_offered, landmark, notes.get("passed_over", 0), notes.get("expired", 0))

    def notes(self) -> dict[str, Any]:
        """What `resumed` needs, as JSON values."""
        landmark = self.landmark and self.landmark._asdict()
        return {"landmark": landmark, "passed_over": self.passed_over, "expired": self.expired}

    @property
    def restart_offset(self) -> int:
        return self.poison_run.first_offset if self.poison_run else self.next_offset

    @property
    def poison_in_a_row(self) -> int:
        return self.poison_run.length if self.poison_run else 0

    def is_contradicted_by(self, message: Message) -> bool:
        is_known = self.landmark is not None and self.landmark.offset <= offset_of(message) < self.restart_offset
        return is_known and Landmark.of(message) != self.landmark

    def after(self, messages: list[Message], outcome: Outcome) -> "PartitionProgress":
        """With these messages dealt with."""
        last_learned, poison = outcome.last_learned, outcome.poison
        landmark, passed_over, run, trailing = self.landmark, self.passed_over, self.poison_run, sorted(poison)
        if last_learned is not None:
            followed = bisect_left(trailing, last_learned)
            passed_over, run, trailing = passed_over + self.poison_in_a_row + followed, None, trailing[followed:]
        if trailing:
            first_offset, length = (run.first_offset, run.length) if run else (trailing[0], 0)
            run = PoisonRun(first_offset, length + len(trailing), poison[trailing[-1]])
        if settled := bisect_left(messages, run.first_offset, key=offset_of) if run else len(messages):
            landmark = Landmark.of(messages[settled - 1])
        next_offset, expired = offset_of(messages[-1]) + 1, self.expired + outcome.expired
        return PartitionProgress(next_offset, outcome.rows_offered, landmark, passed_over, expired, run)
