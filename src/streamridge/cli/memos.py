"""What the command keeps in a state beside the model: how it read its files, and which they were.

A memo is the name of a source that has no rows. So it is saved and merged with the rows that it describes, and the
state stays an ordinary checkpoint.
"""

import argparse
import json
from typing import Any

from streamridge import StreamingRidge
from streamridge.cli.errors import CommandError

_PREFIX = "streamridge-cli:"
_SINGLE_OPTIONS = ("weights", "time", "time_format", "time_unit")


def remember(ridge: StreamingRidge, kind: str, value: object) -> None:
    ridge.advance(f"{_PREFIX}{kind}:{json.dumps(value)}", 0)


def recall(ridge: StreamingRidge, kind: str) -> list[Any]:
    start = f"{_PREFIX}{kind}:"
    return [json.loads(source.removeprefix(start)) for source in ridge.positions if source.startswith(start)]


def real_positions(ridge: StreamingRidge) -> dict[str, int]:
    return {source: position for source, position in ridge.positions.items() if not source.startswith(_PREFIX)}


def remember_options(ridge: StreamingRidge, options: argparse.Namespace) -> None:
    for marker in options.missing:
        remember(ridge, "missing", marker)
    for name in _SINGLE_OPTIONS:
        if value := getattr(options, name):
            remember(ridge, name, value)


def restore_options(ridge: StreamingRidge, options: argparse.Namespace) -> None:
    """Add the state's markers to --missing, and fill in those of this command's options that were not given."""
    options.missing = [*options.missing, *recall(ridge, "missing")]
    for name in _SINGLE_OPTIONS:
        if name in options and getattr(options, name) is None and (saved := recall(ridge, name)):
            if len(saved) > 1:
                flag = f"--{name.replace('_', '-')}"
                raise CommandError(f"the state was fitted with {flag} {' and '.join(map(repr, saved))}; give {flag}")
            setattr(options, name, saved[0])
