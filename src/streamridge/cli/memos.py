"""What the command keeps in a state's metadata: how it read its files, and which they were.

Each memo has a key of its own, so that merging two states keeps the memos of both.
"""

import argparse
import json
from typing import Any

from streamridge import KeyedModel, RidgeModel
from streamridge.cli.errors import CommandError
from streamridge.distributed.partitioned import Stream

PREFIX = "streamridge-cli:"
_COLUMN_OPTIONS = ("weights", "key", "cluster", "offset", "time")
_SINGLE_OPTIONS = (*_COLUMN_OPTIONS, "last_line", "time_format", "time_unit", "vectors_as_text")


def remember(ridge: Stream, kind: str, key: str, value: object) -> None:
    ridge.metadata[f"{PREFIX}{kind}:{key}"] = value


def recall(ridge: Stream | RidgeModel | KeyedModel, kind: str) -> list[Any]:
    return [value for key, value in ridge.metadata.items() if key.startswith(f"{PREFIX}{kind}:")]


def replace_memos(ridge: Stream, kind: str, memos: dict[str, Any]) -> None:
    for key in [key for key in ridge.metadata if key.startswith(f"{PREFIX}{kind}:")]:
        del ridge.metadata[key]
    for key, value in memos.items():
        remember(ridge, kind, key, value)


def remember_option(ridge: Stream, name: str, value: object) -> None:
    remember(ridge, name, json.dumps(value), value)


def remember_options(ridge: Stream, options: argparse.Namespace) -> None:
    for marker in options.missing:
        remember_option(ridge, "missing", marker)
    for name in _SINGLE_OPTIONS:
        if value := getattr(options, name):
            remember_option(ridge, name, value)


def restore_options(ridge: Stream, options: argparse.Namespace) -> None:
    """Add the state's markers to --missing, and fill in those of this command's options that were not given."""
    options.missing = [*options.missing, *recall(ridge, "missing")]
    for name in _SINGLE_OPTIONS:
        if name in options and not getattr(options, name) and (saved := recall(ridge, name)):
            if len(saved) > 1:
                flag = f"--{name.replace('_', '-')}"
                raise CommandError(f"the state was fitted with {flag} {' and '.join(map(repr, saved))}; give {flag}")
            setattr(options, name, saved[0])
    if ridge.options.time_unit != "s":
        options.time_unit = options.time_unit or ridge.options.time_unit
