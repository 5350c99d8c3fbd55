"""One assigned partition: its own state, and how its messages get into it."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import OFFSET_BEGINNING, Message

from streamridge import CheckpointError, InputError, RunningError
from streamridge.distributed.directory import NOTES_PREFIX, SEED_ROWS, load_furthest, notes_of
from streamridge.kafka.batch import MessageBatch
from streamridge.kafka.checkpoints import Tenure
from streamridge.kafka.client import PartitionId
from streamridge.kafka.job import LearningJob, logger
from streamridge.kafka.progress import Outcome, PartitionProgress, rows_offered_to
from streamridge.kafka.records import offset_of

BATCH_MESSAGES = 500  # more are slower: their records leave the cache, and they wake the garbage collector


class PartitionStats(NamedTuple):
    """How one partition stands. The counts go back to its first message, through restarts and rebalances."""

    rows: int
    refused: int
    """Poison messages."""
    expired: int
    """Rows that were already too old to matter when they were learned."""
    position: int
    """The offset after the last one read."""
    lag: int | None
    """How many offsets the log had beyond the position at the last fetch, or None before the first."""
    running_error: RunningError | None
    """That of the partition's rows, or None unless the template has `track_error=True`."""
    empty: int
    """Messages for which the decoder returned None."""
    downweighted: int
    """Rows that lost over half their weight under `robust=True`."""


class Partition:
    def __init__(self, job: LearningJob, partition_id: PartitionId, home: Path, keep: timedelta | None) -> None:
        """Resume from the partition's furthest checkpoint, or begin where the seed ends."""
        folder = home / f"{partition_id.topic}-{partition_id.partition}"
        self.job, self.source = job, f"{partition_id.topic}/{partition_id.partition}"
        self.tenure = Tenure(folder, keep)
        self.log_end: int | None = None
        if found := load_furthest(folder):
            checkpoint, saved = found
            self.state = job.adopt(saved, f"the checkpoint in {folder}")
            self.progress = PartitionProgress.resumed(checkpoint, self.state, notes_of(saved, self.source))
            # A new column cannot be taken back, so it waits for a message, in case its name is mistyped.
            has_same_names = (set(saved.columns), saved.targets) == (set(self.state.columns), self.state.targets)
            self._has_unsaved_options = has_same_names and saved.options != self.state.options
        else:
            self.state = job.first_state(self.source)
            self.progress = PartitionProgress(self.position, rows_offered_to(self.state))
            self._has_unsaved_options = False
        self.state.mark_ordered(self.source)  # compaction and transactions leave gaps that no message will fill
        self.guide = job.guide_for(self.state)
        self._saved_at = (self.next_offset, self.position)

    def take_over(self, other: "Partition") -> None:
        self.state, self.guide, self.progress = other.state, other.guide, other.progress

    @property
    def next_offset(self) -> int:
        return self.progress.next_offset

    @property
    def position(self) -> int:
        """How far any owner has read. That is beyond `next_offset` only while poison is being retried."""
        return self.state.positions.get(self.source, 0)

    @property
    def has_begun(self) -> bool:
        """Whether it has a position to hold to. If not, it begins with the oldest message in the log."""
        return self.source in self.state.positions

    def stats(self) -> PartitionStats:
        state, progress, log_end = self.state, self.progress, self.log_end
        return PartitionStats(
            rows=state.n_rows - state.metadata.get(SEED_ROWS, 0),
            refused=progress.passed_over + progress.poison_in_a_row,
            expired=progress.expired,
            position=self.position,
            lag=None if log_end is None else max(log_end - progress.next_offset, 0),
            running_error=state.running_error if state.options.track_error else None,
            empty=progress.empty + progress.empty_among_poison,
            downweighted=progress.downweighted,
        )

    def checkpoint(self) -> None:
        """Save the state if it has changed, unless an error left it in the middle of a batch."""
        has_moved = (self.progress.restart_offset, self.position) != self._saved_at
        if (has_moved or self._has_unsaved_options) and self.progress.rows_offered == rows_offered_to(self.state):
            self._save()

    def _save(self) -> None:
        progress = self.progress
        self.state.metadata[NOTES_PREFIX + self.source] = progress.notes() | {"roles": self.job.fields.roles}
        self.tenure.save(self.state, progress.restart_offset, progress.learned_at)
        self._saved_at = (progress.restart_offset, self.position)
        self._has_unsaved_options = False

    def _save_beginning(self, first_offset: int) -> None:
        """For a rewind to before the first message, which must notice if retention has deleted that since."""
        self.state.advance(self.source, first_offset)
        self.pass_to(first_offset)
        self._save()

    def start_offset(self, log_start: int) -> int:
        """Where to read from: the landmark if the log still has it, so that it is checked."""
        if not self.has_begun:
            return OFFSET_BEGINNING
        landmark = self.progress.landmark
        return landmark.offset if landmark and landmark.offset >= log_start else self.next_offset

    def accept_log_start(self, log_start: int, may_skip_deleted: bool) -> None:
        if log_start > self.position:
            loss = f"{self.source} no longer has the offsets {self.position} to {log_start - 1}, which were not read"
            if not may_skip_deleted:
                raise CheckpointError(
                    f"{loss}: retention has deleted them. Set auto.offset.reset to 'earliest' to go on without them"
                )
            logger.warning("%s; going on without them", loss)
        self.pass_to(log_start)

    def check_log_end(self, log_end: int) -> None:
        if log_end < self.position:
            raise self._other_log(f"no longer has the offset {self.position} to read next, but ends at {log_end}")

    def _other_log(self, sign: str) -> CheckpointError:
        return CheckpointError(
            f"{self.source} {sign}: its log was truncated, or the topic was recreated, so new messages would be taken "
            f"for ones already learned. Delete {self.tenure.folder} to relearn the partition from what it holds now"
        )

    def pass_to(self, offset: int) -> None:
        """Move over offsets that hold no message."""
        if offset > self.next_offset:
            self._advance_state(offset)
            self.progress = self.progress._replace(next_offset=offset)

    def _advance_state(self, position: int) -> None:
        if position > self.position:
            self.state.advance(self.source, position)

    def learn(self, polled: Sequence[Message]) -> None:
        """Learn or report each message, and move the position past them all."""
        messages = self._unread(polled)
        if messages and self.tenure.keep and not self.progress.learned_at:
            self._save_beginning(offset_of(messages[0]))
        while messages:
            retried = bisect_left(messages, self.position, key=offset_of)
            # No batch is long enough to hide a run of poison that reaches the limit.
            count = min(retried or len(messages), BATCH_MESSAGES, self.job.poison_limit - self.progress.poison_in_a_row)
            self._learn_batch(messages[:count], is_retry=retried > 0)
            check_poison_limit(self.job, [self])
            messages = messages[count:]

    def _unread(self, polled: Sequence[Message]) -> list[Message]:
        unread, next_offset, progress = [], self.next_offset, self.progress
        for message in polled:
            if (offset := offset_of(message)) >= next_offset:
                unread.append(message)
                next_offset = offset + 1
            elif progress.is_contradicted_by(message):
                raise self._other_log(f"has another message at offset {offset} than it had")
        return unread

    def _learn_batch(self, messages: list[Message], is_retry: bool) -> None:
        job, poison = self.job, dict[int, Exception]()

        def refuse(message: Message, error: Exception) -> None:
            if not is_retry:
                job.report(message, error)
            poison[offset_of(message)] = error

        values = list(map(Message.value, messages))
        decoded = batch = MessageBatch.decode(job, messages, refuse)
        if is_retry:
            batch.teach(job.new_state(), refuse)  # a trial, so that the state does not count a refusal again
            batch = batch.without(poison)
        if batch and job.on_predictions is not None:
            job.on_predictions(
                batch.messages, batch.records, batch.predict(self.state if self.guide is None else self.guide)
            )
        noted = batch.teach(self.state, refuse, None if is_retry else self.source, self.guide)
        learned = (offset for offset in map(offset_of, reversed(batch.messages)) if offset not in poison)
        self._advance_state(offset_of(messages[-1]) + 1)
        outcome = Outcome(next(learned, None), poison, decoded.empty, noted, rows_offered_to(self.state))
        self.progress = self.progress.after(messages, values, outcome)


def check_poison_limit(job: LearningJob, partitions: Collection[Partition]) -> None:
    """A renamed field or a mistake in the settings makes every message poison, and must not use up the topic."""
    runs = {partition.source: run for partition in partitions if (run := partition.progress.poison_run)}
    count = sum(run.length for run in runs.values())
    if count >= job.poison_limit:
        source, longest = max(runs.items(), key=lambda item: item[1].length)
        raise InputError(
            f"{count:,} messages in a row were refused and none learned, as from offset {longest.first_offset} of "
            f"{source}, lastly for {longest.last_error!r}. Check the fields, the decoder and the template's "
            "categorical=: a restart reads these messages again. If they really are bad, raise poison_limit"
        ) from longest.last_error
