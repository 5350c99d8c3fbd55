"""`streamridge export`"""

import argparse

import pyarrow as pa
import pyarrow.parquet as pq

from streamridge import KeyedModel
from streamridge.cli.errors import CommandError
from streamridge.cli.memos import recall
from streamridge.cli.solving import fitted, open_for_solving
from streamridge.cli.states import check_outputs, text_output
from streamridge.distributed.partitioned import Stream
from streamridge.support.files import replacing


def run(options: argparse.Namespace) -> None:
    check_outputs([options.out, options.table], [options.state])
    state = open_for_solving(options)
    model = fitted(state, options)
    if bool(options.table) != (isinstance(model, KeyedModel) and bool(options.sql)):
        raise CommandError("--table FILE is needed for the --sql of a keyed model, and has no other use")
    if not options.sql:
        text = model.to_json()
    elif isinstance(model, KeyedModel):
        saved_keys = recall(state, "key") if isinstance(state, Stream) else []
        text = model.to_sql(options.sql, keys=options.key or next(iter(saved_keys), None), target=options.target)
        table = model.to_table(target=options.target)
        columns = {name: pa.array(cells, from_pandas=True) for name, cells in table.items()}  # NaN becomes null
        with replacing(options.table) as file:
            pq.write_table(pa.table(columns), file)
    else:
        text = model.to_sql(options.sql, target=options.target)
    with text_output(options.out) as output:
        print(text, file=output)
