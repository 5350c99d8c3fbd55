"""The checkpoint directory: a folder per partition, in which no consumer writes another's file.

A checkpoint holds all the rows of its partition below a position and none above, whoever wrote it. So its name is that
position and the time at which its writer was assigned the partition, and the furthest one counts. A consumer that has
lost the partition without knowing can only write under a name of its own. It makes no check of ownership that a pause
could outdate.
"""

import os
import re
import time
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from streamridge import CheckpointError, KeyedRidge, MergeError, NoDataError, StreamingRidge, load
from streamridge.distributed.partitioned import counts_rows

NAME = re.compile(r"(?P<position>[0-9]+)-(?P<assigned_at>[0-9]+)\.ridge")
ABANDONED_AFTER_SECONDS = 3600


class Checkpoint(NamedTuple):
    """Sorts by how far it reaches, and on a tie by who was assigned the partition last."""

    position: int
    assigned_at: int
    path: Path


class Tenure:
    """One consumer's use of a partition's folder, from assignment until it lets go."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_drafts(folder)
        self.folder = folder
        self._assigned_at = time.time_ns()
        # Only what precedes this tenure's next checkpoint is ever removed, so never the work of a later owner.
        self._predecessors = _checkpoints_in(folder)

    def save(self, state: StreamingRidge | KeyedRidge, position: int) -> None:
        """Write `state`, which has learned the partition up to `position`, unless a further one is there."""
        if position < max((checkpoint.position for checkpoint in self._predecessors), default=0):
            return
        path = self.folder / f"{position:019d}-{self._assigned_at}.ridge"
        state.save(path)
        superseded, self._predecessors = self._predecessors, [Checkpoint(position, self._assigned_at, path)]
        for checkpoint in superseded:
            if checkpoint.path != path:
                checkpoint.path.unlink(missing_ok=True)


def load_merged(directory: str | os.PathLike[str]) -> Any:
    """Merge the checkpoints of all partitions. Any process may call this while runners are writing them.

    The result is a StreamingRidge, or a KeyedRidge if that is what the runners learn.
    """
    states = load_partitions(Path(directory))
    if not states:
        raise NoDataError(f"{directory} holds no checkpoint: check the path, or wait until a runner has saved one")
    check_keys_apart(states)
    merged, *others = states
    for state in others:
        merged.merge(state)
    return merged


def check_keys_apart(states: Iterable[StreamingRidge | KeyedRidge]) -> None:
    """Under a memory that counts rows, each key must keep to one partition."""
    homes: dict[object, str] = {}
    for state in states:
        memory, source = state.options.memory, "".join(state.positions)
        if isinstance(state, KeyedRidge) and counts_rows(state):
            for key in state:
                if homes.setdefault(key, source) != source:
                    raise MergeError(
                        f"the key {key!r} has rows in both {homes[key]} and {source}, but {memory!r} counts rows, and "
                        "two partitions have no common order. Partition the topic by this key or make the memory "
                        "with a timedelta, and learn into a new directory"
                    )


def load_partitions(directory: Path, *, except_for: Container[Path] = ()) -> list[Any]:
    """Each partition's furthest state. The first was assigned last, and so has the latest options."""
    loaded = (load_furthest(folder) for folder in directory.glob("*-[0-9]*/") if folder not in except_for)
    by_assignment = sorted(filter(None, loaded), key=lambda pair: pair[0].assigned_at, reverse=True)
    return [state for _, state in by_assignment]


def load_furthest(folder: Path) -> tuple[Checkpoint, Any] | None:
    """One partition's furthest checkpoint and its state, or None if it has none yet."""
    missing = None
    while checkpoints := _checkpoints_in(folder):
        furthest = max(checkpoints)
        try:
            return furthest, load(furthest.path)
        except FileNotFoundError:  # superseded since the listing
            if furthest == missing:
                raise
            missing = furthest
        except CheckpointError as error:
            raise CheckpointError(f"{furthest.path}: {error}, or delete it to relearn that partition") from error
    return None


def _checkpoints_in(folder: Path) -> list[Checkpoint]:
    names = filter(None, map(NAME.fullmatch, os.listdir(folder)))
    return [Checkpoint(int(name["position"]), int(name["assigned_at"]), folder / name[0]) for name in names]


def _remove_abandoned_drafts(folder: Path) -> None:
    """A process that is killed while saving leaves its temporary file behind."""
    for draft in folder.glob(".*.ridge.*.tmp"):
        with suppress(FileNotFoundError):
            if time.time() - draft.stat().st_mtime > ABANDONED_AFTER_SECONDS:
                draft.unlink()
