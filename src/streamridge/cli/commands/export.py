"""`streamridge export`"""

import argparse

from streamridge import KeyedModel
from streamridge.cli.errors import CommandError
from streamridge.cli.solving import fitted, open_for_solving
from streamridge.cli.states import check_output, text_output


def run(options: argparse.Namespace) -> None:
    if options.out:
        check_output(options.out, [options.state])
    model = fitted(open_for_solving(options))
    if isinstance(model, KeyedModel):
        raise CommandError(f"{options.state} has a model for each key; `streamridge show --json` lists them")
    text = model.to_sql(options.sql, target=options.target) if options.sql else model.to_json()
    with text_output(options.out) as output:
        print(text, file=output)
