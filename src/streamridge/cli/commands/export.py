"""`streamridge export`"""

import argparse
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamridge import KeyedModel
from streamridge.cli.errors import CommandError
from streamridge.cli.reading.labels import spelling
from streamridge.cli.solving import fitted, open_for_solving
from streamridge.cli.states import check_outputs, text_output
from streamridge.files import replacing


def run(options: argparse.Namespace) -> None:
    check_outputs([options.out, options.table], [options.state])
    model = fitted(open_for_solving(options), options)
    if bool(options.table) != (isinstance(model, KeyedModel) and bool(options.sql)):
        raise CommandError("--table FILE is needed for the --sql of a keyed model, and has no other use")
    if not options.sql:
        text = model.to_json()
    elif isinstance(model, KeyedModel):
        text = model.to_sql(options.sql)
        columns = {name: _of_one_type(cells) for name, cells in model.to_table(target=options.target).items()}
        with replacing(options.table) as file:
            pq.write_table(pa.table(columns), file)
    else:
        text = model.to_sql(options.sql, target=options.target)
    with text_output(options.out) as output:
        print(text, file=output)


def _of_one_type(cells: Any) -> Any:
    """Keys such as 7 and "7b" come from one column of text."""
    return list(map(spelling, cells)) if len(set(map(type, cells))) > 1 else cells
