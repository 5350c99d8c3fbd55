"""Reading the directory in which Kafka runners keep one model.

    seed/model.ridge      the rows of a template that had some
    orders-0/*.ridge      a folder of checkpoints for each partition
    rewind.1/orders-0/    the same folders after each rewind, of which only the latest counts

A checkpoint holds all the rows of its partition below a position and none above, whoever wrote it. So the furthest one
counts, and a consumer that has lost the partition without knowing can only add a correct file.
"""

import os
import re
from collections.abc import Container, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from streamridge import CheckpointError, KeyedRidge, MergeError, NoDataError, load
from streamridge.distributed.outline import Outline
from streamridge.distributed.partitioned import Stream, counts_rows

SEED = Path("seed", "model.ridge")
CHECKPOINT_NAME = re.compile(r"(?P<position>[0-9]+)-(?P<assigned_at>[0-9]+)(-(?P<learned_at>[0-9]+))?\.ridge")
REWIND_NAME = re.compile(r"rewind\.([0-9]+)")

# Keys of a state's metadata.
NOTES_PREFIX = "kafka/"
SEED_ROWS = f"{NOTES_PREFIX}seed rows"
"""How many of its rows are the seed's, if any are."""


class Checkpoint(NamedTuple):
    """Sorts by how far it reaches, and on a tie by who was assigned the partition last. Times are in nanoseconds."""

    position: int
    assigned_at: int
    learned_at: int
    """When the last of its messages was read, or 0 if it has none."""
    path: Path


def checkpoints_in(folder: Path) -> list[Checkpoint]:
    found = []
    for name in filter(None, map(CHECKPOINT_NAME.fullmatch, os.listdir(folder))):
        path = folder / name[0]
        try:
            learned_at = int(name["learned_at"] or path.stat().st_mtime_ns)  # releases up to 0.2.0 left it out
        except FileNotFoundError:  # superseded since the listing
            return checkpoints_in(folder)
        found.append(Checkpoint(int(name["position"]), int(name["assigned_at"]), learned_at, path))
    return found


def count_rewinds(directory: Path) -> int:
    names = (REWIND_NAME.fullmatch(path.name) for path in directory.glob("rewind.*"))
    return max((int(name[1]) for name in names if name), default=0)


def home_after(directory: Path, rewinds: int) -> Path:
    """Where the partitions' folders are after so many rewinds."""
    return directory / f"rewind.{rewinds}" if rewinds else directory


def current_home(directory: Path) -> Path:
    return home_after(directory, count_rewinds(directory))


def partition_folders(home: Path) -> list[Path]:
    return sorted(home.glob("*-[0-9]*/"))


def open_checkpoint(path: Path, remedy: str) -> Any:
    try:
        return load(path)
    except CheckpointError as error:
        raise CheckpointError(f"{path}: {error}, or {remedy}") from error


def load_furthest(folder: Path) -> tuple[Checkpoint, Stream] | None:
    """One partition's furthest checkpoint and its state, or None if it has none yet."""
    missing = None
    while checkpoints := checkpoints_in(folder):
        furthest = max(checkpoints)
        try:
            return furthest, open_checkpoint(furthest.path, "delete it to relearn what it held")
        except FileNotFoundError:  # superseded since the listing
            if furthest == missing:
                raise
            missing = furthest
    return None


def load_partitions(home: Path, *, except_for: Container[Path] = ()) -> list[Stream]:
    """Each partition's furthest state. The first was assigned last, and so has the latest options."""
    loaded = (load_furthest(folder) for folder in partition_folders(home) if folder not in except_for)
    by_assignment = sorted(filter(None, loaded), key=lambda pair: pair[0].assigned_at, reverse=True)
    return [state for _, state in by_assignment]


def load_seed(directory: Path) -> Stream | None:
    path = directory / SEED
    return open_checkpoint(path, "save the first template there again") if path.exists() else None


def load_merged(directory: str | os.PathLike[str]) -> Any:
    """Merge the seed and the checkpoints of all partitions. Any process may call this while runners are writing them.

    The result is a StreamingRidge, or a KeyedRidge if that is what the runners learn.
    """
    states = with_seed(load_partitions(current_home(Path(directory))), Path(directory))
    if states:
        return merge_partitions(states)
    if whole := _directory_around(Path(directory).resolve()):
        raise NoDataError(f"{directory} is only a part of the runners' directory: give {whole}")
    raise NoDataError(f"{directory} holds no checkpoint: check the path, or wait until a runner has saved one")


def _directory_around(folder: Path) -> Path | None:
    """The directory of which this is the seed's folder or a partition's, if it is one."""
    home = folder.parent
    if (home / SEED).parent == folder and (home / SEED).exists():
        return home
    if folder in partition_folders(home) and checkpoints_in(folder):
        return home.parent if REWIND_NAME.fullmatch(home.name) else home
    return None


def with_seed(states: list[Stream], directory: Path) -> list[Stream]:
    """The partitions' states and the seed, unless one of them has gone on from it."""
    if any(SEED_ROWS in state.metadata for state in states) or (seed := load_seed(directory)) is None:
        return states
    return [*states, seed_beside(states, seed)]


def seed_beside(states: list[Stream], seed: Stream) -> Stream:
    """Take from a seed the positions of the partitions that have gone on from them."""
    for source in seed.positions.keys() & {source for state in states for source in state.positions}:
        seed.reset_source(source)
    return seed


def merge_partitions(states: Sequence[Stream], *preferred: Outline) -> Stream:
    """One model of the widest outline: a partition that has been idle since a restart added a column still lacks it."""
    _check_same_roles(states)
    check_keys_apart(states)
    return max([*preferred, *map(Outline.of, states)], key=lambda outline: outline.n_names).merged(states)


def notes_of(state: Stream, source: str) -> dict[str, Any]:
    """What a runner has saved with a partition's state."""
    notes: dict[str, Any] = state.metadata.get(NOTES_PREFIX + source, {})
    return notes


def roles_in(state: Stream) -> list[dict[str, str | None]]:
    """Which fields gave the weights, times and keys of its rows, for each partition that has noted them."""
    noted = (notes_of(state, source).get("roles") for source in state.positions)
    return [roles for roles in noted if roles] if state.n_rows else []


def _check_same_roles(states: Iterable[Stream]) -> None:
    noted = [roles for state in states for roles in roles_in(state)]
    for roles in noted:
        if roles != noted[0]:
            raise MergeError(
                f"one partition was learned with the fields {noted[0]} and another with {roles}; expected the same. "
                "Give all the runners the same Fields, and delete the folders of the partitions that had others"
            )


def check_keys_apart(states: Iterable[Stream]) -> None:
    """Under a memory that counts rows, each key must keep to one partition."""
    sources: dict[object, str] = {}
    for state in states:
        memory, source = state.options.memory, "".join(state.positions)
        if isinstance(state, KeyedRidge) and counts_rows(state):
            for key in state:
                if sources.setdefault(key, source) != source:
                    raise MergeError(
                        f"the key {key!r} has rows in both {sources[key]} and {source}, but {memory!r} counts rows, "
                        "and two partitions have no common order. Partition the topic by this key or make the memory "
                        "with a timedelta, and learn into a new directory"
                    )
