"""`streamridge predict`"""

import argparse
import csv
import io
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

import numpy as np

from streamridge import RidgeModel
from streamridge.cli.errors import CommandError
from streamridge.cli.files import for_each_file
from streamridge.cli.memos import restore_options
from streamridge.cli.omissions import Omissions, counted
from streamridge.cli.progress import progress_bar
from streamridge.cli.reading.cells import quoted, readings
from streamridge.cli.reading.reader import Reader, Request, Rows
from streamridge.cli.reading.table import Floats, Table, listing
from streamridge.cli.results import open_for_solving
from streamridge.cli.selection import named_columns
from streamridge.cli.states import check_output
from streamridge.files import replacing


def run(options: argparse.Namespace) -> None:
    if options.out:
        check_output(options.out, [options.state, *options.files])
    state = open_for_solving(options)
    if not isinstance(state, RidgeModel):
        restore_options(state, options)
    omissions = Omissions(options.strict)
    with _output(options.out) as output:
        predictor = _Predictor(state if isinstance(state, RidgeModel) else state.solve(), options, omissions, output)
        for_each_file(options, omissions, predictor.predict)
    omissions.print(f"No prediction for {counted(omissions.rows, 'row')}:")


class _Predictor:
    def __init__(self, model: RidgeModel, options: argparse.Namespace, omissions: Omissions, output: TextIO) -> None:
        self._model = model
        self._options = options
        self._omissions = omissions
        self._output = output
        self._kept: Sequence[str] | None = None
        kinds = ["predicted"] if options.interval is None else ["predicted", "lower", "upper"]
        self._results = [f"{kind}_{target}" for kind in kinds for target in model.targets]
        self._features = set(model.features)
        self._with_new_levels: set[str] = set()

    def predict(self, _path: str, reader: Reader) -> None:
        model, table = self._model, reader.table
        is_first_file = self._kept is None
        kept = self._kept = self._kept or named_columns(table, self._options.keep)
        names = [*kept, *self._results]
        if len(set(names)) < len(names):
            raise CommandError(f"--keep names one of the new columns, {listing(self._results)}; leave it out")
        numbers = [name for name in model.columns if name not in model.categorical]
        blocks = reader.read(Request(numbers, model.categorical, verbatim=kept))
        if is_first_file and not self._options.json:
            csv.writer(self._output, lineterminator="\n").writerow(map(_as_text_in_spreadsheets, names))
        with progress_bar(table.name, wanted=not self._output.isatty()) as advance:
            for rows in blocks:
                self._write(names, rows, self._predictions(rows, table))
                advance(len(rows.lines), rows.fraction_read)

    def _predictions(self, rows: Rows, table: Table) -> Floats:
        """A row per row read, and a column per result; NaN where the row is unusable."""
        self._omissions.add_faults(table, rows)
        usable = ~rows.faulty()
        predictions = np.full((len(usable), len(self._results)), np.nan)
        if usable.any():
            columns = {name: values[usable] for name, values in rows.columns.items()}
            level = self._options.interval
            bounds = () if level is None else self._model.predict_interval(columns, level)
            predictions[usable] = np.column_stack([self._model.predict(columns), *bounds])
            self._note_new_levels(columns, table)
        self._omissions.rows += int(np.isnan(predictions[:, 0]).sum())
        return predictions

    def _note_new_levels(self, columns: dict[str, Any], table: Table) -> None:
        for name in self._model.categorical:
            new = [level for level in dict.fromkeys(columns[name]) if f"{name}={level}" not in self._features]
            if new and name not in self._with_new_levels:
                self._with_new_levels.add(name)
                self._omissions.notes.append(
                    f"{name!r} in {table.name} has levels that the model never saw, such as {quoted(new[0])}; "
                    "they add nothing to a prediction"
                )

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


@contextmanager
def _output(path: str | None) -> Iterator[TextIO]:
    """Standard output, or a file that takes the place of `path` only once it is complete."""
    if path is None:
        yield sys.stdout
        return
    with replacing(path) as file, io.TextIOWrapper(file, encoding="utf-8", newline="") as output:
        yield output
