"""Opening states, and making sure that writing a file destroys nothing else."""

import os
from collections.abc import Iterable
from pathlib import Path

from streamridge import CheckpointError, KeyedModel, KeyedRidge, RidgeModel, StreamingRidge, load
from streamridge.cli.errors import CommandError


def open_state(path: str) -> StreamingRidge | RidgeModel:
    try:
        state = load(path)
    except CheckpointError as error:
        raise CommandError(f"cannot open {path} as a state: {error}") from error
    if isinstance(state, KeyedRidge | KeyedModel):
        raise CommandError(f"{path} holds one model per key; open it in Python, with streamridge.load")
    return state


def open_stream(path: str) -> StreamingRidge:
    state = open_state(path)
    if isinstance(state, RidgeModel):
        raise CommandError(f"{path} is a fitted model, which keeps no rows; give a state, as `fit --out` writes")
    return state


def has_content(path: str) -> bool:
    return os.path.exists(path) and os.path.getsize(path) > 0


def check_output(path: str, inputs: Iterable[str] = ()) -> None:
    """Refuse, before any long work, a path that cannot be written or that is being read."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise CommandError(f"cannot write {path}: it is not an ordinary file")
    if not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise CommandError(f"cannot write {path}: there is no writable folder {target.parent}")
    if any(Path(other).resolve() == target for other in inputs):
        raise CommandError(f"cannot write {path}: this command also uses it for something else; choose another name")


def check_state_output(path: str) -> None:
    """A state may replace a state, but nothing else: `--out *.csv` must not cost a data file."""
    check_output(path)
    if has_content(path):
        try:
            load(path)
        except CheckpointError as error:
            raise CommandError(f"{path} exists and is not a sound state; remove it or choose another --out") from error
