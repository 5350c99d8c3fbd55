"""`streamridge predict`"""

import argparse
import csv
import json
from collections.abc import Sequence
from typing import TextIO

import numpy as np

from streamridge.cli.errors import CommandError
from streamridge.cli.files import Files
from streamridge.cli.omissions import Omissions, counted
from streamridge.cli.predicting import Predictor
from streamridge.cli.progress import progress_bar
from streamridge.cli.reading.cells import readings
from streamridge.cli.reading.reader import Reader, Request, Rows
from streamridge.cli.reading.table import Floats, listing
from streamridge.cli.selection import named_columns
from streamridge.cli.states import check_output, text_output


def run(options: argparse.Namespace) -> None:
    if options.out:
        check_output(options.out, [options.state, *options.files])
    omissions = Omissions(options.strict)
    predictor = Predictor(options, omissions, options.interval)
    files = Files(options, omissions)
    with text_output(options.out) as output:
        files.for_each(_Writer(predictor, options, omissions, output).write_predictions)
    omissions.print(f"No prediction for {counted(omissions.rows, 'row')}:")


class _Writer:
    def __init__(self, predictor: Predictor, options: argparse.Namespace, omissions: Omissions, output: TextIO) -> None:
        self._predictor = predictor
        self._options = options
        self._omissions = omissions
        self._output = output
        self._kept: Sequence[str] | None = None
        kinds = ["predicted"] if options.interval is None else ["predicted", "lower", "upper"]
        self._results = [f"{kind}_{target}" for kind in kinds for target in predictor.targets]

    def write_predictions(self, reader: Reader) -> None:
        table = reader.table
        is_first_file = self._kept is None
        kept = self._kept = self._kept or named_columns(table, self._options.keep)
        names = [*kept, *self._results]
        if len(set(names)) < len(names):
            raise CommandError(f"--keep names one of the new columns, {listing(self._results)}; leave it out")
        blocks = reader.read(self._predictor.request(table) + Request(verbatim=kept))
        if is_first_file and not self._options.json:
            csv.writer(self._output, lineterminator="\n").writerow(map(_as_text_in_spreadsheets, names))
        with progress_bar(table.name, wanted=not self._output.isatty()) as advance:
            for rows in blocks:
                self._omissions.add_faults(table, rows)
                predictions = self._predictor.predict(rows, ~rows.faulty(), table)
                self._omissions.rows += int(np.isnan(predictions).all(axis=1).sum())
                self._write(names, rows, predictions)
                advance(len(rows.lines), rows.fraction_read)

    def _write(self, names: list[str], rows: Rows, predictions: Floats) -> None:
        numbers = np.where(np.isfinite(predictions), predictions, np.array(None)).T.tolist()
        if self._options.json:
            records = (dict(zip(names, row, strict=True)) for row in zip(*rows.verbatim, *numbers, strict=True))
            self._output.writelines(f"{json.dumps(record)}\n" for record in records)
        else:
            kept = (map(_as_text_in_spreadsheets, cells) for cells in rows.verbatim)
            csv.writer(self._output, lineterminator="\n").writerows(zip(*kept, *numbers, strict=True))


def _as_text_in_spreadsheets(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) and not readings(cell) else cell
