"""`streamridge merge`"""

import argparse
import json
from pathlib import Path

from streamridge import MergeError
from streamridge.cli.errors import CommandError
from streamridge.cli.fixed_options import first_difference
from streamridge.cli.omissions import counted
from streamridge.cli.reading.labels import spelled_two_ways
from streamridge.cli.resuming.replays import check_apart, drop_partial_offsets
from streamridge.cli.selection import levels_of
from streamridge.cli.states import check_outputs, open_stream, writing_state
from streamridge.distributed.partitioned import Stream


def run(options: argparse.Namespace) -> None:
    check_outputs([], [], state=options.out)
    is_in_place = Path(options.out).resolve() in [Path(path).resolve() for path in options.states]
    may_replace = is_in_place or options.overwrite
    with writing_state(
        options.out, may_replace=may_replace, or_else="name it among the states to add to it, or "
    ) as save:
        merged = _merged(options)
        save(merged)
    if options.json:
        print(json.dumps({"state": options.out, "n_rows": merged.n_rows}))
    else:
        print(f"Merged {counted(len(options.states), 'state')}, of {counted(merged.n_rows, 'row')}, into {options.out}")


def _merged(options: argparse.Namespace) -> Stream:
    first, *others = options.states
    merged = open_stream(first)
    for path in others:
        other, refusal = open_stream(path), f"cannot merge {path} into the states before it"
        check_apart(merged, other, refusal, as_new=options.as_new)
        if difference := first_difference(merged, other):
            raise CommandError(f"{refusal}: they have {difference[0]}, and it has {difference[1]}; fit them alike")
        _check_spellings(merged, other, refusal)
        drop_partial_offsets(merged, other)
        try:
            merged.merge(other)  # type: ignore[arg-type]  # they are of one kind
        except MergeError as error:
            raise CommandError(f"{refusal}: {error.fault}", remedy=error.remedy) from error
    return merged


def _check_spellings(merged: Stream, other: Stream, refusal: str) -> None:
    """A state that was given `true` as text and one that read it as `True` would share its rows between two levels."""
    their_levels = levels_of(other)
    for column, levels in levels_of(merged).items():
        if pair := spelled_two_ways(levels, their_levels.get(column, [])):
            raise CommandError(
                f"{refusal}: their {pair[0]!r} and its {pair[1]!r} may be one level of {column!r}; add the files of "
                "one state to the other with `fit --resume`, or fit them all again"
            )
