"""`streamridge score`"""

import argparse
import json
import math
from dataclasses import dataclass

import numpy as np

from streamridge.cli.errors import CommandError
from streamridge.cli.files import Files
from streamridge.cli.omissions import Omissions
from streamridge.cli.predicting import FilePredictor
from streamridge.cli.reading.reader import FileReader, Request
from streamridge.cli.reading.table import Floats
from streamridge.cli.results import aligned, plain


@dataclass
class _Errors:
    """Weighted sums for one target."""

    rows: int = 0
    weight: float = 0.0
    error: float = 0.0
    absolute_error: float = 0.0
    squared_error: float = 0.0
    mean: float = 0.0  # of the target
    variation: float = 0.0  # about that mean

    def add(self, actual: Floats, predicted: Floats, weights: Floats) -> None:
        scored = np.isfinite(predicted - actual) & (weights > 0)
        if not scored.any():
            return
        actual, errors, weights = actual[scored], (predicted - actual)[scored], weights[scored]
        weight, mean = weights.sum(), np.average(actual, weights=weights)
        share, shift = weight / (self.weight + weight), mean - self.mean
        self.variation += float(weights @ (actual - mean) ** 2) + self.weight * share * shift**2
        self.mean += share * shift
        self.rows += len(errors)
        self.weight += weight
        self.error += float(weights @ errors)
        self.absolute_error += float(weights @ np.abs(errors))
        self.squared_error += float(weights @ errors**2)

    def figures(self) -> dict[str, float]:
        weight = self.weight or math.nan
        return {
            "rows": self.rows,
            "rmse": math.sqrt(self.squared_error / weight),
            "mae": self.absolute_error / weight,
            "bias": self.error / weight,
            "r2": 1 - self.squared_error / (self.variation or math.nan),
        }


def run(options: argparse.Namespace) -> None:
    omissions = Omissions(options.strict)
    predictor = FilePredictor(options, omissions)
    errors = {target: _Errors() for target in predictor.targets}
    Files(options, omissions).for_each(lambda reader: _score(reader, predictor, options.weights, errors, omissions))
    if not any(sums.rows for sums in errors.values()):
        raise CommandError(f"there are no rows to score: {omissions.in_short() or 'every weight is zero'}")

    figures = {target: sums.figures() for target, sums in errors.items()}
    if options.json:
        print(json.dumps({"targets": plain(figures)} | omissions.as_json()))
        return
    header = ["target", "rows", "RMSE", "MAE", "bias", "R^2"]
    print(aligned(header, [[target, *values.values()] for target, values in figures.items()]), flush=True)
    omissions.print()


def _score(
    reader: FileReader,
    predictor: FilePredictor,
    weights_column: str | None,
    errors: dict[str, _Errors],
    omissions: Omissions,
) -> None:
    table = reader.table
    request = predictor.request(table) + Request(numbers=[*errors, *filter(None, [weights_column])])
    for rows in reader.read(request):
        weights = rows.numbers[weights_column] if weights_column else np.ones(len(rows.lines))
        rows.blame("the weight is negative", weights < 0)
        omissions.add_faults(table, rows)
        predictions = predictor.predict(rows, ~rows.faulty(except_in=errors), table)
        actual = np.column_stack([rows.numbers[target] for target in errors])
        omissions.rows += int(np.isnan(predictions - actual).all(axis=1).sum())
        for index, sums in enumerate(errors.values()):
            sums.add(actual[:, index], predictions[:, index], weights)
