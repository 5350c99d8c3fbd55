"""How far a partition has come, and from where a restart must read it again."""

import time
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any, NamedTuple
from zlib import crc32

from confluent_kafka import Message

from streamridge.distributed.directory import Checkpoint
from streamridge.distributed.partitioned import Stream
from streamridge.kafka.batch import Noted
from streamridge.kafka.records import offset_of

COUNTS = ("passed_over", "empty", "expired", "downweighted")


class Landmark(NamedTuple):
    """A message to know a log by: one that is cut back or recreated gives the same offsets to other messages."""

    offset: int
    timestamp: int
    checksum: int | None

    @classmethod
    def of(cls, message: Message, value: bytes | None) -> "Landmark":
        """`value` is the one that the message came with, as a decoder or a hook may set another."""
        return cls(offset_of(message), message.timestamp()[1], crc32(value or b""))

    def marks(self, message: Message) -> bool:
        found = Landmark.of(message, message.value())
        return self in (found, found._replace(checksum=None))


class PoisonRun(NamedTuple):
    """Poison messages that no row has followed yet. The fault may well be the decoder's, so a restart retries them."""

    first_offset: int
    length: int
    last_error: Exception
    empty: int = 0
    """Messages without a row since the first, which a restart reads again too."""


class Outcome(NamedTuple):
    """What became of a batch. Messages are given by their offsets."""

    last_learned: int | None
    poison: dict[int, Exception]
    empty: Sequence[int]
    noted: Noted
    rows_offered: int


class PartitionProgress(NamedTuple):
    """Replaced in one step after each batch, so that an interrupt or another thread never finds half of one."""

    next_offset: int
    rows_offered: int
    """How many the state had learned or refused by then."""
    learned_at: int = 0
    """When the last batch was dealt with, in nanoseconds."""
    landmark: Landmark | None = None
    """The last message below `restart_offset`."""
    passed_over: int = 0
    """Poison messages below `restart_offset`."""
    empty: int = 0
    """Messages without a row below `restart_offset`."""
    expired: int = 0
    downweighted: int = 0
    poison_run: PoisonRun | None = None

    @classmethod
    def resumed(cls, checkpoint: Checkpoint, state: Stream, notes: dict[str, Any]) -> "PartitionProgress":
        landmark = Landmark(**notes["landmark"]) if notes.get("landmark") else None
        if landmark and "roles" not in notes:  # 0.2.0 took its checksums after the decoder had run
            landmark = landmark._replace(checksum=None)
        counts: dict[str, Any] = {"passed_over": state.n_refused}  # 0.1.0 kept no notes
        counts |= {name: notes[name] for name in COUNTS if name in notes}
        return cls(checkpoint.position, rows_offered_to(state), checkpoint.learned_at, landmark, **counts)

    def notes(self) -> dict[str, Any]:
        """What `resumed` needs, as JSON values."""
        return {"landmark": self.landmark and self.landmark._asdict()} | {name: getattr(self, name) for name in COUNTS}

    @property
    def restart_offset(self) -> int:
        return self.poison_run.first_offset if self.poison_run else self.next_offset

    @property
    def poison_in_a_row(self) -> int:
        return self.poison_run.length if self.poison_run else 0

    @property
    def empty_among_poison(self) -> int:
        return self.poison_run.empty if self.poison_run else 0

    def is_contradicted_by(self, message: Message) -> bool:
        landmark = self.landmark
        if landmark is None or not landmark.offset <= offset_of(message) < self.restart_offset:
            return False
        return not landmark.marks(message)

    def after(self, messages: list[Message], values: list[bytes | None], outcome: Outcome) -> "PartitionProgress":
        """With these messages dealt with, which came with these values."""
        run = self._poison_run_after(outcome)
        settled = bisect_left(messages, run.first_offset, key=offset_of) if run else len(messages)
        all_poison = self.passed_over + self.poison_in_a_row + len(outcome.poison)
        all_empty = self.empty + self.empty_among_poison + len(outcome.empty)
        return PartitionProgress(
            next_offset=offset_of(messages[-1]) + 1,
            rows_offered=outcome.rows_offered,
            learned_at=max(time.time_ns(), self.learned_at),  # an earlier owner's clock may have been ahead
            landmark=Landmark.of(messages[settled - 1], values[settled - 1]) if settled else self.landmark,
            passed_over=all_poison - (run.length if run else 0),
            empty=all_empty - (run.empty if run else 0),
            expired=self.expired + outcome.noted.expired,
            downweighted=self.downweighted + outcome.noted.downweighted,
            poison_run=run,
        )

    def _poison_run_after(self, outcome: Outcome) -> PoisonRun | None:
        run, trailing = self.poison_run, sorted(outcome.poison)
        if outcome.last_learned is not None:
            run, trailing = None, trailing[bisect_left(trailing, outcome.last_learned) :]
        if trailing:
            last_error = outcome.poison[trailing[-1]]
            run = run or PoisonRun(trailing[0], 0, last_error)
            run = run._replace(length=run.length + len(trailing), last_error=last_error)
        if run is None:
            return None
        return run._replace(empty=run.empty + sum(offset > run.first_offset for offset in outcome.empty))


def rows_offered_to(state: Stream) -> int:
    return state.n_rows + state.n_refused
