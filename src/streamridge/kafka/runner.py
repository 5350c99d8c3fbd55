"""The consumer loop: who owns which partition, and when states are saved."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from numbers import Real
from pathlib import Path
from typing import Any, Generic, cast

from confluent_kafka import Message

from streamridge import InputError
from streamridge.distributed.directory import (
    check_keys_apart,
    current_home,
    load_furthest,
    load_partitions,
    load_seed,
    merge_partitions,
    partition_folders,
    with_seed,
)
from streamridge.distributed.partitioned import Model, Stream, blank_for_partition
from streamridge.kafka.checkpoints import plant_seed
from streamridge.kafka.client import Client, OffsetMissing, PartitionId
from streamridge.kafka.job import LearningJob, PoisonHandler, PredictionHandler
from streamridge.kafka.partition import Partition, PartitionStats, check_poison_limit
from streamridge.kafka.records import Decoder, Fields, decode_json

POLL_MESSAGES = 4000  # a poll mixes partitions, and each one's share costs an update
POLL_SECONDS = 0.1


class Runner(Generic[Model]):
    """A consumer that learns each message of its topics exactly once, across crashes and rebalances.

    Args:
        template: Each partition gets a model with its options. If it has rows, they seed a new directory, and count
            once however many runners are given them.
        fields: Which fields of a decoded message are learned.
        config: confluent-kafka's settings, with at least `bootstrap.servers` and `group.id`.
        topics: The topic or topics to subscribe to.
        directory: Where this model's checkpoints are kept. All the runners of a group must share it.
        decode: Turns a message into a dict, or into None if it holds no row.
        on_poison: Called with each message that cannot be decoded or learned, and the error. If it raises, so does
            `run`, and the message comes again after a restart. By default the template's `on_invalid` decides:
            "raise" stops the runner, and "skip" logs a warning.
        poison_limit: `run` stops once this many poison messages have had no row after them in their partitions.
        on_predictions: Called before each batch is learned, with its messages, their records, and an array of what
            their partition's model predicts for them. That is NaN where it cannot predict.
        checkpoint_seconds: How often partitions that have moved on are saved.
        keep: How far back `rewind` can go. Older checkpoints are kept for that long, more thinly as they age.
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
        poison_limit: int = 1000,
        on_predictions: PredictionHandler | None = None,
        checkpoint_seconds: float = 5.0,
        keep: timedelta | None = None,
    ) -> None:
        if not isinstance(template, Stream):
            raise InputError(f"the template is {template!r}; expected a StreamingRidge or a KeyedRidge")
        self._job = LearningJob(blank_for_partition(template), fields, decode, on_poison, on_predictions, poison_limit)
        if missing := [name for name in ("bootstrap.servers", "group.id") if not config.get(name)]:
            raise InputError(f"config lacks {' and '.join(missing)}; expected a consumer's settings")
        if not isinstance(checkpoint_seconds, Real) or not checkpoint_seconds >= 0:
            raise InputError(f"checkpoint_seconds is {checkpoint_seconds!r}; expected a number, zero or more")
        if keep is not None and (not isinstance(keep, timedelta) or keep <= timedelta(0)):
            raise InputError(f"keep is {keep!r}; expected None or a timedelta above zero, such as timedelta(days=1)")
        self._config: dict[str, Any] = dict(config)
        self._topics: list[str] = [topics] if isinstance(topics, str) else list(topics)
        self._directory: Path = Path(directory).absolute()
        self._home: Path = self._directory
        self._checkpoint_seconds: float = checkpoint_seconds
        self._keep: timedelta | None = keep
        self._owned: dict[PartitionId, Partition] = {}
        self._released: dict[PartitionId, Partition] = {}  # during the current poll
        self._final_stats: dict[str, PartitionStats] = {}
        self._stopping: bool = False
        if template.n_rows:
            plant_seed(self._directory, self._job.as_seed(template))

    def run(self) -> None:
        """Consume until `stop` is called or an error is raised; then save and leave the group."""
        while not self._stopping:
            self._open_directory()
            with closing(Client(self._config, self._topics)) as client:
                self._consume(client)

    def stop(self) -> None:
        """Make `run` return after its current poll, for good. Any thread or a signal handler may call this."""
        self._stopping = True

    def merged(self) -> Model:
        """A new model of the seed and all partitions: this runner's as they stand, and the others as last saved.

        Any thread may call this at any time.
        """
        home: Path = current_home(self._directory)
        owned = self._owned.copy().values()
        live: dict[Path, Stream] = {
            each.tenure.folder: each.state for each in owned if each.tenure.folder.parent == home
        }
        states = with_seed([*live.values(), *load_partitions(home, except_for=live)], self._directory)
        return cast(Model, merge_partitions(states, self._job.outline))

    def stats(self) -> dict[str, PartitionStats]:
        """How this runner's partitions stand, by "topic/partition"; after `run`, how they stood when it ended.

        Any thread may call this at any time. It reads no file and asks no broker.
        """
        return {owned.source: owned.stats() for owned in self._owned.copy().values()} or dict(self._final_stats)

    def _open_directory(self) -> None:
        self._home = current_home(self._directory)
        if (seed := load_seed(self._directory)) is not None:
            self._job = replace(self._job, seed=self._job.adopt(seed, f"the seed in {self._directory}"))
        # Those of other runners too, or else an idle partition could be learned under settings that they refuse.
        for folder in partition_folders(self._home):
            if found := load_furthest(folder):
                self._job.adopt(found[1], f"the checkpoint in {folder}")

    def _consume(self, client: Client) -> None:
        """Returns on `stop`, or when it takes a new client to read on, as after a rewind."""
        self._final_stats = {}
        self._released.clear()
        client.subscribe(on_assign=self._assign, on_revoke=self._revoke, on_lost=self._release)
        try:
            due = time.monotonic() + self._checkpoint_seconds
            while not self._stopping and current_home(self._directory) == self._home:
                self._learn(client.poll(POLL_MESSAGES, POLL_SECONDS))
                self._follow(client)
                if time.monotonic() >= due or self._stopping:
                    check_keys_apart(owned.state for owned in self._owned.values())
                    self._checkpoint()
                    due = time.monotonic() + self._checkpoint_seconds
        except OffsetMissing as missing:
            # A client gives such a partition up for good. If the cause is retention, the next assignment judges it.
            if missing.partition_id in self._owned and (end := client.ask_log_end(missing.partition_id)) is not None:
                self._owned[missing.partition_id].check_log_end(end)
        finally:
            try:
                self._checkpoint()
            finally:
                self._final_stats = self.stats()
                self._owned.clear()

    def _learn(self, polled: Mapping[PartitionId, list[Message]]) -> None:
        self._released.clear()
        for partition_id, messages in polled.items():
            if partition_id in self._owned:
                self._owned[partition_id].learn(messages)
                if self._owned[partition_id].progress.poison_run:
                    check_poison_limit(self._job, self._owned.values())

    def _follow(self, client: Client) -> None:
        """Tell each partition what only the client sees: where the log ends, and the markers that end transactions."""
        for partition_id, standing in client.standings(self._owned).items():
            partition = self._owned[partition_id]
            partition.log_end = standing.log_end
            if partition.next_offset >= standing.delivered_to:
                partition.pass_to(standing.read_to)

    def _checkpoint(self) -> None:
        for partition in self._owned.values():
            partition.checkpoint()

    def _assign(self, client: Client, partition_ids: list[PartitionId]) -> None:
        gained = {partition_id: self._resume(partition_id) for partition_id in partition_ids}
        log_starts = client.ask_log_starts(
            [partition_id for partition_id in partition_ids if gained[partition_id].has_begun]
        )
        for partition_id, log_start in log_starts.items():
            gained[partition_id].accept_log_start(log_start, client.may_skip_deleted)
        self._owned.update(gained)
        client.assign(
            {
                partition_id: gained[partition_id].start_offset(log_starts.get(partition_id, 0))
                for partition_id in partition_ids
            }
        )

    def _resume(self, partition_id: PartitionId) -> Partition:
        job = self._job
        if not job.can_merge_partitions and (partition_id.partition > 0 or len(self._topics) > 1):
            raise InputError(
                f"{job.template.options.memory!r} counts rows, and the rows of several partitions have no common "
                "order; expected a memory made with a timedelta, or one topic with one partition"
            )
        partition = Partition(job, partition_id, self._home, self._keep)
        # One poll can lose a partition, regain it, and still return messages fetched before the loss. Those follow
        # the state that was released: learned into an older one, they would carry its position over unread rows.
        released = self._released.get(partition_id)
        if released is not None and released.next_offset > partition.next_offset:
            partition.take_over(released)
        return partition

    def _revoke(self, client: Client, partition_ids: list[PartitionId]) -> None:
        self._checkpoint()
        self._release(client, partition_ids)

    def _release(self, client: Client, partition_ids: list[PartitionId]) -> None:
        for partition_id in self._owned.keys() & partition_ids:
            self._released[partition_id] = self._owned.pop(partition_id)
