"""`streamridge merge`"""

import argparse
import json

from streamridge import MergeError
from streamridge.cli.errors import CommandError
from streamridge.cli.omissions import counted
from streamridge.cli.positions import check_files_differ
from streamridge.cli.states import check_state_output, open_stream


def run(options: argparse.Namespace) -> None:
    check_state_output(options.out)
    first, *others = options.states
    merged = open_stream(first)
    for path in others:
        other, refusal = open_stream(path), f"cannot merge {path} into the states before it"
        check_files_differ(merged, other, refusal)
        try:
            merged.merge(other)
        except MergeError as error:
            raise CommandError(f"{refusal}: {error}") from error
    merged.save(options.out)
    if options.json:
        print(json.dumps({"state": options.out, "n_rows": merged.n_rows}))
    else:
        print(f"Merged {counted(len(options.states), 'state')}, of {counted(merged.n_rows, 'row')}, into {options.out}")
