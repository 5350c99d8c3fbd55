"""`streamridge show`"""

import argparse
import json

from streamridge.cli.questions import FitQuestion
from streamridge.cli.results import Result, aligned
from streamridge.cli.resuming.known_files import KnownFiles
from streamridge.cli.solving import check_plot_format, open_for_solving, solve
from streamridge.cli.states import Model, check_outputs


def run(options: argparse.Namespace) -> None:
    check_outputs([options.plot], [options.state])
    check_plot_format(options.plot)
    state = open_for_solving(options)
    result = Result(state) if isinstance(state, Model) else solve(state, FitQuestion.of(state, options), options)
    clock = result.model.clock and result.model.clock.isoformat()
    if options.json:
        positions = state.positions | ({} if isinstance(state, Model) else KnownFiles(state).next_lines())
        print(json.dumps(result.as_json() | {"clock": clock, "positions": positions}))
        return
    print(result.as_text())
    if clock:
        print(f"\nThe clock stands at {clock}.")
    if state.positions:
        print(f"\n{aligned(['source', 'next offset'], list(map(list, sorted(state.positions.items()))))}")
