"""A state's predictions for the rows of files, as `predict` and `score` both need them."""

import argparse
import json
from typing import Any

import numpy as np

from streamridge import KeyedModel, NoDataError
from streamridge.cli.errors import CommandError
from streamridge.cli.inputs import Inputs
from streamridge.cli.keys import KeyColumns, cells_of, check_key, has_key_statistics, have_fits
from streamridge.cli.memos import recall, restore_options
from streamridge.cli.omissions import Omissions
from streamridge.cli.reading.cells import quoted
from streamridge.cli.reading.reader import ParsedRows, Request
from streamridge.cli.reading.table import FileTable, Floats, Mask, Texts
from streamridge.cli.selection import named_columns
from streamridge.cli.solving import fitted, open_for_solving
from streamridge.cli.states import Model
from streamridge.distributed.partitioned import Stream

_NO_BOUNDS = "some predictions have no bounds; those need enough rows and no --l1, and a new level may have none"


class FilePredictor:
    def __init__(self, options: argparse.Namespace, omissions: Omissions, level: float | None = None) -> None:
        """With a `level`, it also gives bounds. It adds to `options` what the state remembers about reading."""
        self._options, self._omissions, self._level = options, omissions, level
        state = open_for_solving(options)
        self._model = model = fitted(state, options)
        if isinstance(state, Stream):
            restore_options(state, options)
        check_key(isinstance(model, KeyedModel), options.key, options.state)
        if level is not None and isinstance(model, KeyedModel) and not has_key_statistics(model):
            raise CommandError("--interval needs a state or a table with statistics, of keys that share no slopes")
        self.targets = model.targets
        self._weights = None if level is None else _weights_column(state)
        description = json.loads((model[_key_with_a_fit(model)] if isinstance(model, KeyedModel) else model).to_json())
        self._inputs = Inputs.of(model.terms, model.columns, model.categorical).with_levels(description["levels"])
        labels = self._inputs.request.labels
        self._levels = {name: set(levels) for name, levels in description["levels"].items() if name in labels}
        self._keys = KeyColumns((), ())
        if description["time_unit"] != "s":
            options.time_unit = options.time_unit or description["time_unit"]

    def request(self, table: FileTable) -> Request:
        if isinstance(self._model, KeyedModel):
            self._keys = KeyColumns(named_columns(table, self._options.key), self._model.keys)
        request = self._inputs.request + self._keys.request
        if self._weights is None:
            return request
        if not (table.matches(self._weights) or table.more_columns_may_come):
            raise CommandError(
                f"{table.name} has no column {self._weights!r}, the weights of the fit, on which each row's interval "
                "depends; add that column, or leave out --interval"
            )
        return request + Request(numbers=[self._weights])

    def blame_weights(self, rows: ParsedRows) -> None:
        if self._weights is not None:
            rows.blame("an interval needs a weight above 0", rows.numbers[self._weights] <= 0)

    def predict(self, rows: ParsedRows, usable: Mask, table: FileTable) -> Floats:
        """A column for each target and for each of their bounds. NaN where there is no prediction."""
        results = np.full((len(usable), len(self.targets) * (1 if self._level is None else 3)), np.nan)
        if not usable.any():
            return results
        columns = self._inputs.columns(rows, usable)
        weights = np.ones(usable.sum()) if self._weights is None else rows.numbers[self._weights][usable]
        self._note_new_levels(columns, table)
        if isinstance(self._model, KeyedModel):
            keys = self._keys.of(rows, usable)
            results[usable] = self._by_key(self._model, columns, weights, keys, width=results.shape[1])
            if (lacking := np.isnan(results[usable]).all(axis=1)).any():
                line, key = rows.lines[usable][lacking][0], ", ".join(cells_of(keys[lacking][0]))
                self._omissions.add_rows(
                    "the key has no model", int(lacking.sum()), f"{table.place(line)}, {quoted(key)}"
                )
        else:
            results[usable] = self._with_bounds(columns, weights)
        if self._level is not None:
            self._note_lacking_bounds(results)
        return results

    def _with_bounds(self, columns: dict[str, Any], weights: Floats, **keys: Texts) -> Floats:
        model: Any = self._model
        bounds = () if self._level is None else model.predict_interval(columns, self._level, weights=weights, **keys)
        return np.column_stack([model.predict(columns, **keys), *bounds])

    def _by_key(self, model: KeyedModel, columns: dict[str, Any], weights: Floats, keys: Texts, width: int) -> Floats:
        try:
            return self._with_bounds(columns, weights, keys=keys)
        except NoDataError:  # a table that Python saved may refuse the keys that it lacks
            results, known = np.full((len(keys), width), np.nan), np.array([key in model for key in keys])
            results[known] = self._with_bounds(
                {name: cells[known] for name, cells in columns.items()}, weights[known], keys=keys[known]
            )
            return results

    def _note_lacking_bounds(self, results: Floats) -> None:
        predicted, lower, _ = np.split(np.isfinite(results), 3, axis=1)
        if (predicted & ~lower).any() and _NO_BOUNDS not in self._omissions.notes:
            self._omissions.notes.append(_NO_BOUNDS)

    def _note_new_levels(self, columns: dict[str, Any], table: FileTable) -> None:
        for name, levels in list(self._levels.items()):
            if new := [level for level in dict.fromkeys(columns[name]) if level not in levels]:
                del self._levels[name]  # once is enough
                self._omissions.notes.append(
                    f"{name!r} in {table.name} has levels that the model never saw, such as {quoted(new[0] or '')}; "
                    "they add nothing to a prediction"
                )


def _weights_column(state: Stream | Model) -> str | None:
    names: list[str] = recall(state, "weights")
    if len(names) > 1:
        raise CommandError(
            f"the state was fitted with --weights {' and '.join(map(repr, names))}, and --interval needs one column "
            "of weights; fit all the files with the same name for it, or leave out --interval"
        )
    return next(iter(names), None)


def _key_with_a_fit(model: KeyedModel) -> Any:
    if not (has_fit := have_fits(model)).any():
        raise NoDataError("no data: no key has a fit")
    return model.keys[has_fit.argmax()]
