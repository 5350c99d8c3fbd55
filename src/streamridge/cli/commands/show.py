"""`streamridge show`"""

import argparse
import json

from streamridge.cli.questions import FitQuestion
from streamridge.cli.results import Result
from streamridge.cli.resuming.known_files import KnownFiles
from streamridge.cli.solving import check_plot_format, open_for_solving, solve
from streamridge.cli.states import Model, check_outputs


def run(options: argparse.Namespace) -> None:
    check_outputs([options.plot], [options.state])
    check_plot_format(options.plot)
    state = open_for_solving(options)
    if isinstance(state, Model):
        result, positions = Result(state), {}
    else:
        result = solve(state, FitQuestion.of(state, options), options)
        positions = state.positions | KnownFiles(state).next_lines()
    print(json.dumps(result.as_json() | {"positions": positions}) if options.json else result.as_text())
