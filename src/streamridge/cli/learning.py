"""Feeding files to a new or resumed state."""

import argparse
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from streamridge import Decay, Receipt, StreamingRidge, Window
from streamridge.cli.errors import CommandError
from streamridge.cli.memos import remember_options
from streamridge.cli.omissions import Omissions
from streamridge.cli.positions import KnownFiles, Source
from streamridge.cli.progress import progress_bar
from streamridge.cli.reading.containers import is_file
from streamridge.cli.reading.reader import Reader, Rows
from streamridge.cli.reading.table import Floats, Table
from streamridge.cli.results import solving_changes
from streamridge.cli.selection import Selection, resumed_columns, select_columns, unused_columns, why_unused
from streamridge.plugin import find_solver


class Learner:
    def __init__(self, options: argparse.Namespace, omissions: Omissions, resumed: StreamingRidge | None) -> None:
        self.learned = self.replayed = 0
        self._options = options
        self._omissions = omissions
        self._selection: Selection | None = None
        fixed, changeable = _model_arguments(options)
        self._ridge = StreamingRidge(**fixed) if resumed is None else resumed
        self._files = KnownFiles(self._ridge)
        _check_unchanged(self._ridge, fixed, options.out)
        _check_time(self._ridge, options.time)
        self._on_invalid = self._ridge.options.on_invalid
        self._ridge.configure(**changeable, on_invalid="skip")
        if isinstance(solver := self._ridge.options.solver, str) and solver != "auto":
            find_solver(solver)  # a mistyped name should not wait for the end of the pass

    def learn(self, path: str, reader: Reader) -> None:
        table, resume = reader.table, self._options.resume
        selection = self._selection = self._selection or self._select(reader)
        source = Source(self._ridge, self._files, reader, only_finished=resume) if is_file(path) else None
        request = selection.request(watched=unused_columns(table, selection, self._options))
        with progress_bar(table.name) as advance:
            for rows in reader.read(request, only_finished=resume):
                if source:
                    source.watch_unfinished_line(rows)
                receipt = self._ridge.update(
                    {name: rows.columns[name] for name in selection.features},
                    _targets(rows, selection),
                    weights=rows.columns[selection.weights] if selection.weights else None,
                    time=rows.times,
                    source=source.name if source else None,
                    offsets=rows.lines if source else None,
                )
                self._account_for(receipt, rows, table)
                advance(len(rows.lines), rows.fraction_read)
        line = table.unfinished_line()
        if source and line and resume and line >= self._ridge.positions.get(source.name, 0):
            reader.notes.append(f"{table.place(line)} has no line end, so it may be half written; it waits for one")
        for column in unused_columns(table, selection, self._options):
            if (
                column not in self._omissions.columns or reader.numbers_seen[column]
            ):  # numbers are the news that matters
                self._omissions.columns[column] = why_unused(reader, column)

    def finish(self) -> StreamingRidge:
        self._omissions.notes += _look_alike_levels(self._ridge)
        self._ridge.configure(on_invalid=self._on_invalid)
        remember_options(self._ridge, self._options)
        return self._ridge

    def _select(self, reader: Reader) -> Selection:
        if self._ridge.columns:
            return resumed_columns(self._ridge, reader.table, self._options)
        selection = select_columns(reader, self._options)
        self._ridge = StreamingRidge(**vars(replace(self._ridge.options, categorical=selection.categorical)))
        return selection

    def _account_for(self, receipt: Receipt, rows: Rows, table: Table) -> None:
        self.learned += receipt.learned
        self.replayed += receipt.replayed
        self._omissions.rows += len(receipt.refused)
        self._omissions.add_faults(table, rows, start=receipt.replayed)
        explained = rows.faulty()
        for row, reason in receipt.refused:
            if not explained[row]:  # each reason quotes its own value, so they are counted as one
                self._omissions.add_rows("the model refused the row", 1, f"{table.place(rows.lines[row])}: {reason}")


class _Series(np.ndarray):
    """A vector with a name. As the target it gives a model whose `coef` is a vector too, and that knows the name."""

    name: str


def _targets(rows: Rows, selection: Selection) -> _Series | dict[str, Floats]:
    if len(selection.targets) > 1:
        return {name: rows.columns[name] for name in selection.targets}
    [name] = selection.targets
    series = rows.columns[name].view(_Series)
    series.name = name
    return series


def _look_alike_levels(ridge: StreamingRidge) -> Iterator[str]:
    """They stay apart, since letter case can matter, but more often one is a slip."""
    first_spelling: dict[str, str] = {}
    for feature in ridge.features:
        key = re.sub(r"[\s\0]|\.$", "", unicodedata.normalize("NFKC", feature).casefold())
        if first_spelling.setdefault(key, feature) != feature:
            yield f"{first_spelling[key]!r} and {feature!r} look alike, but were fitted apart"


def _model_arguments(options: argparse.Namespace) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments of StreamingRidge that the user gave: those fixed by the first row, and those that can change."""
    memory: Decay | Window | None = None
    if options.half_life is not None:
        memory = Decay(options.half_life)
    elif options.window is not None:
        memory = Window(options.window, options.step)
    fixed = {"memory": memory, "folds": options.folds}
    changeable = {name: getattr(options, name) for name in ("fit_intercept", "standardize", "precision")}
    return _given(fixed), _given(changeable) | solving_changes(options)


def _given(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def _check_unchanged(ridge: StreamingRidge, fixed: dict[str, Any], path: str) -> None:
    for name, value in fixed.items():
        if (saved := getattr(ridge.options, name)) != value:
            raise CommandError(f"{path} was started with {name} {saved}, which --resume cannot change to {value}")


def _check_time(ridge: StreamingRidge, column: str | None) -> None:
    memory = ridge.options.memory
    by_age = memory is not None and memory.timed
    if by_age and not column:
        raise CommandError("forgetting by age needs each row's time; give --time NAME")
    if column and not by_age:
        raise CommandError("--time is for forgetting by age; also give a --half-life or --window such as 7d")
