"""States that release 0.1.0 saved. It had no metadata, so it kept each memo as the name of a source with no rows."""

import json
from collections import defaultdict
from dataclasses import asdict
from typing import Any

from streamridge.cli.memos import PREFIX, Stream, remember, remember_option
from streamridge.cli.resuming.known_files import LearnedFile
from streamridge.cli.resuming.old_stamps import ANY_FOLDER, OldStamp


def migrate(ridge: Stream) -> None:
    """Move such memos, and the positions of their files, to the metadata."""
    positions = ridge.positions
    memos: defaultdict[str, list[Any]] = defaultdict(list)
    for source in positions:
        if source.startswith(PREFIX):
            kind, _, value = source.removeprefix(PREFIX).partition(":")
            memos[kind].append(json.loads(value))
            ridge.reset_source(source)

    for option in ("missing", "weights", "time", "time_format"):
        for value in memos[option]:
            remember_option(ridge, option, value)
    if memos["time"]:
        remember_option(ridge, "time_unit", "s")  # every number was seconds then

    longest_stamps = {memo[0]: memo for memo in sorted(memos["file"], key=lambda memo: memo[2])}
    for source, opening, n_rows, digest in longest_stamps.values():
        if source in positions and opening:
            unfinished = [(line, values) for of_source, line, values in memos["unfinished"] if of_source == source]
            name, stamp = ANY_FOLDER + source.rpartition("#")[0], OldStamp(opening[0], n_rows, digest, unfinished)
            remember(ridge, "file", digest, asdict(LearnedFile([name], positions[source] - 1, digest, old_stamp=stamp)))
            ridge.reset_source(source)
