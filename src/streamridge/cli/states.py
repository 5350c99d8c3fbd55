"""Opening states, and making sure that writing a file destroys nothing else."""

import io
import os
import sys
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TextIO

from streamridge import CheckpointError, KeyedModel, RidgeModel, load
from streamridge.cli.errors import CommandError
from streamridge.cli.reading.containers import is_hidden
from streamridge.cli.resuming.migration import migrate
from streamridge.distributed.directory import load_merged
from streamridge.distributed.partitioned import Stream
from streamridge.support.files import replacing

Model = RidgeModel | KeyedModel


def open_state(path: str) -> Stream | Model:
    try:
        state: Stream | Model = load_merged(path) if os.path.isdir(path) else load(path)
    except CheckpointError as error:
        raise CommandError(f"cannot open {path} as a state: {error}") from error
    if isinstance(state, Stream):
        migrate(state)
    return state


def open_stream(path: str) -> Stream:
    state = open_state(path)
    if isinstance(state, Model):
        raise CommandError(f"{path} is a fitted model, which keeps no rows; give a state, as `fit --out` writes")
    return state


@contextmanager
def writing_state(path: str | None, *, may_replace: bool, or_else: str = "") -> Iterator[Callable[[Stream], None]]:
    """Yields the function that saves at `path`, if any. `or_else` is the other way round a state that is there."""
    if path is None:
        yield lambda ridge: None
        return

    def check() -> None:
        if has_content(path) and not _is_state(path):  # `--out *.csv` must not cost a data file
            raise CommandError(f"{path} exists and is not a sound state; remove it or choose another --out")
        if has_content(path) and not may_replace:
            raise CommandError(f"{path} is already a state; {or_else}give --overwrite to lose its rows and replace it")

    def save(ridge: Stream) -> None:
        check()  # another run may have been quicker
        ridge.save(path)

    with _alone_with(path) if may_replace else nullcontext():
        check()
        yield save


@contextmanager
def _alone_with(path: str) -> Iterator[None]:
    from filelock import FileLock, Timeout

    state = Path(path).resolve()
    lock = FileLock(state.with_name(f".{state.name[:50]}.lock"))  # the state itself is replaced, and its lock with it
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        print(f"Waiting for another run to finish with {path}.", file=sys.stderr, flush=True)
        held = lock.acquire()
    with held:
        yield


@contextmanager
def text_output(path: str | None) -> Iterator[TextIO]:
    """Standard output, or a file that takes the place of `path` only once it is complete."""
    if path is None:
        yield sys.stdout
        return
    with replacing(path) as file, io.TextIOWrapper(file, encoding="utf-8", newline="") as output:
        yield output


def has_content(path: str) -> bool:
    return os.path.exists(path) and os.path.getsize(path) > 0


def _is_state(path: str) -> bool:
    """Also one that only a later release can open."""
    try:
        with zipfile.ZipFile(path) as archive:
            return "manifest.json" in archive.namelist()
    except (zipfile.BadZipFile, FileNotFoundError):
        return False


def check_outputs(outputs: Sequence[str | None], inputs: Sequence[str | None], state: str | None = None) -> None:
    """Refuse, before any long work, a path that cannot be written or that has another use. None is no file."""
    in_use = list(filter(None, inputs))
    for path in filter(None, [state, *outputs]):
        _check_output(path, in_use)
        if path != state and _is_state(path):
            raise CommandError(f"cannot write {path}: it is a state, whose rows would be lost; choose another name")
        in_use.append(path)


def _check_output(path: str, inputs: Sequence[str]) -> None:
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise CommandError(f"cannot write {path}: it is not an ordinary file")
    if not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise CommandError(f"cannot write {path}: there is no writable folder {target.parent}")
    if any(Path(other).resolve() == target for other in inputs):
        raise CommandError(f"cannot write {path}: this command also uses it for something else; choose another name")
    for folder in inputs:
        if Path(folder).resolve() in target.parents and not is_hidden(target.relative_to(Path(folder).resolve())):
            raise CommandError(f"cannot write {path}: the next run would read it with {folder}; choose another folder")
