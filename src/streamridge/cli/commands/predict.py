"""`streamridge predict`"""

import argparse
import sys

import numpy as np

from streamridge.cli.files import Files
from streamridge.cli.omissions import Omissions, counted
from streamridge.cli.predicting import FilePredictor
from streamridge.cli.reading.reader import FileReader
from streamridge.cli.states import check_outputs, text_output
from streamridge.cli.writing import RowWriter


def run(options: argparse.Namespace) -> None:
    check_outputs([options.out], [options.state, *options.files])
    omissions = Omissions(options.strict)
    predictor = FilePredictor(options, omissions, options.interval)
    files = Files(options, omissions, shows_progress=bool(options.out) or not sys.stdout.isatty())
    with text_output(options.out) as output:
        writer = RowWriter(output, options.keep, as_json=options.json)
        kinds = ["predicted"] if options.interval is None else ["predicted", "lower", "upper"]
        names = [f"{kind}_{target}" for kind in kinds for target in predictor.targets]
        files.for_each(lambda reader: _write_predictions(reader, predictor, writer, names, omissions))
    omissions.print(f"No prediction for {counted(omissions.rows, 'row')}:")


def _write_predictions(
    reader: FileReader, predictor: FilePredictor, writer: RowWriter, names: list[str], omissions: Omissions
) -> None:
    table = reader.table
    blocks = reader.read(predictor.request(table) + writer.request(table))
    writer.start(names)
    for rows in blocks:
        predictor.blame_weights(rows)
        omissions.add_faults(table, rows)
        predictions = predictor.predict(rows, rows.usable(), table)
        omissions.rows += int(np.isnan(predictions).all(axis=1).sum())
        writer.write(rows.verbatim, predictions)
