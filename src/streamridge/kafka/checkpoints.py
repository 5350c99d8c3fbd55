"""Writing to the directory that `distributed.directory` describes.

Nothing here checks who owns a partition, since a pause could outdate the check. Each consumer writes under names of
its own, and a seed or a rewind appears whole, by one rename.
"""

import os
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import numpy as np

from streamridge import CheckpointError, InputError, NoDataError, StreamridgeError
from streamridge.distributed.directory import (
    SEED,
    Checkpoint,
    checkpoints_in,
    count_rewinds,
    current_home,
    home_after,
    load_seed,
    open_checkpoint,
    partition_folders,
)
from streamridge.distributed.outline import Outline
from streamridge.distributed.partitioned import Stream
from streamridge.support.files import creating_folder, replace_file

ABANDONED_AFTER_SECONDS = 3600
KEPT_PER_AGE = 4
"""Kept checkpoints lie no further apart than their age divided by this."""
EPOCH = datetime.fromtimestamp(0, UTC)


class Tenure:
    """One consumer's use of a partition's folder, from assignment until it lets go."""

    def __init__(self, folder: Path, keep: timedelta | None = None) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_drafts(folder)
        self.folder, self.keep = folder, keep
        self._assigned_at = time.time_ns()
        # Only what precedes this tenure's next checkpoint is ever removed, so never the work of a later owner.
        self._predecessors = checkpoints_in(folder)

    def save(self, state: Stream, position: int, learned_at: int) -> None:
        """Write `state`, which has learned the partition up to `position`, unless a further one is there."""
        if position < max((checkpoint.position for checkpoint in self._predecessors), default=0):
            return
        path = self.folder / _name_of(position, self._assigned_at, learned_at)
        state.save(path)
        older = [checkpoint for checkpoint in self._predecessors if checkpoint.path != path]
        newest = Checkpoint(position, self._assigned_at, learned_at, path)
        self._predecessors = _thinned(older, newest, self.keep) if self.keep else [newest]
        for checkpoint in set(older).difference(self._predecessors):
            checkpoint.path.unlink(missing_ok=True)


def _thinned(older: list[Checkpoint], newest: Checkpoint, keep: timedelta) -> list[Checkpoint]:
    """Those that were the latest at some tick of a clock whose ticks are further apart the longer ago they were.

    The gaps are powers of two, so that a tick of a later thinning was also one of each before it.
    """
    now, kept = time.time_ns(), [newest]
    in_order = [*sorted(older, key=lambda checkpoint: (checkpoint.learned_at, checkpoint)), newest]
    for checkpoint, successor in pairwise(in_order):
        age = max(now - successor.learned_at, 0)
        gap = 2 ** (age // (2 * KEPT_PER_AGE)).bit_length()
        next_tick = checkpoint.learned_at + (-checkpoint.learned_at % gap)
        if next_tick < successor.learned_at and age < _nanoseconds(keep):
            kept.append(checkpoint)
    return kept


def _nanoseconds(span: timedelta) -> int:
    return 1000 * (span // timedelta(microseconds=1))


def _remove_abandoned_drafts(folder: Path) -> None:
    """A process that is killed while saving leaves its temporary file behind."""
    for draft in folder.glob(".*.tmp"):
        with suppress(FileNotFoundError):
            if time.time() - draft.stat().st_mtime > ABANDONED_AFTER_SECONDS:
                draft.unlink()


def rewind(directory: str | os.PathLike[str], to: datetime | str) -> dict[str, int]:
    """Take all partitions back to checkpoints that hold nothing read after a time, and return their positions.

    All go back or none does. Runners that are alive notice, and read on from there.

    Args:
        directory: That of runners with `keep=`.
        to: A past time on the runners' clocks, which is not the messages' own time, as a datetime or ISO 8601 text.
            Without a zone it is UTC.
    """
    if isinstance(to, str):
        with suppress(ValueError):
            to = datetime.fromisoformat(to)
    if not isinstance(to, datetime) or (moment := to.replace(tzinfo=to.tzinfo or UTC)) > datetime.now(UTC):
        raise InputError(f"to is {to!r}; expected a past datetime or ISO 8601 text, which is UTC unless it has a zone")
    while True:
        rewinds = count_rewinds(Path(directory))
        home, next_home = (home_after(Path(directory), count) for count in (rewinds, rewinds + 1))
        folders = [folder for folder in partition_folders(home) if checkpoints_in(folder)]
        if not folders:
            raise NoDataError(f"{directory} holds no checkpoint to go back to: check the path")
        # The copies are out of reach of the runners, which go on saving and thinning the originals.
        with suppress(FileExistsError):  # another rewind came first, so go back from that
            with creating_folder(next_home) as draft:
                positions = {_source_of(each): _copy_until(moment, each, draft / each.name) for each in folders}
            return positions


def _source_of(folder: Path) -> str:
    return "/".join(folder.name.rsplit("-", 1))


def _copy_until(moment: datetime, folder: Path, copy: Path) -> int:
    """Copy the checkpoints that hold nothing read since, and return how far they reach."""
    copy.mkdir()
    history, latest = checkpoints_in(folder), max(_nanoseconds(moment - EPOCH), 0)
    for position, assigned_at, learned_at, path in sorted(history, reverse=True):
        if learned_at <= latest:
            with suppress(FileNotFoundError):  # thinned since the listing
                replace_file(copy / _name_of(position, assigned_at, learned_at), path.read_bytes())
    if not (copied := checkpoints_in(copy)):
        oldest = min((checkpoint.learned_at for checkpoint in checkpoints_in(folder)), default=time.time_ns())
        earliest = EPOCH + timedelta(microseconds=oldest // 1000 + 1)
        raise CheckpointError(
            f"{folder} reaches back only to {earliest.isoformat()}, not to {moment.isoformat()}, so nothing was "
            "changed. Relearn the topic into a new directory, and give its runners a keep= that is long enough"
        )
    open_checkpoint(max(copied).path, f"delete the file of that name in {folder} to go back further")
    return max(copied).position


def _name_of(position: int, assigned_at: int, learned_at: int) -> str:
    return f"{position:019d}-{assigned_at}-{learned_at}.ridge"


def plant_seed(directory: Path, template: Stream) -> None:
    """Make a template's rows the start of a new directory, or check that they were this one's."""
    # In this order, since runners that start beside this one plant the seed before they save.
    is_new = not any(map(checkpoints_in, partition_folders(current_home(directory))))
    if is_new and not (directory / SEED).exists():
        with suppress(FileExistsError), creating_folder(directory / SEED.parent) as draft:
            template.save(draft / SEED.name)
    planted = load_seed(directory)
    if planted is None or not _have_same_rows(template, planted):
        raise CheckpointError(
            f"the template is {template!r}, but {directory} began with {'no rows' if planted is None else 'other rows'}"
            ", and may hold some of these already. To go on with that model, pass template.blank(); "
            "to start from this one, name a new directory"
        )


def _have_same_rows(template: Stream, planted: Stream) -> bool:
    """Up to rounding, since each runner may have run the backtest for itself."""
    if template.n_rows != planted.n_rows:
        return False
    outline = Outline.of(template)
    try:
        ours, theirs = (outline.merged([model]).configure(on_invalid="skip") for model in (template, planted))
    except StreamridgeError:
        return False
    with suppress(StreamridgeError):  # with no fit to compare, the count must do
        our_coef, their_coef = ours.solve(alpha=1.0).coef, theirs.solve(alpha=1.0).coef
        return our_coef.shape == their_coef.shape and np.allclose(our_coef, their_coef, equal_nan=True)
    return True
