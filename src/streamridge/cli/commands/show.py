"""`streamridge show`"""

import argparse
import json

from streamridge import RidgeModel
from streamridge.cli.memos import real_positions
from streamridge.cli.results import Result, check_tuning_options, open_for_solving, solve


def run(options: argparse.Namespace) -> None:
    check_tuning_options(options, [options.state])
    state = open_for_solving(options)
    if isinstance(state, RidgeModel):
        result, positions = Result(state), {}
    else:
        result, positions = solve(state, options), real_positions(state)
    print(json.dumps(result.as_json() | {"positions": positions}) if options.json else result)
