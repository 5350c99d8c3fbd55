"""Feeding files to a backtest."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamridge import Backtest, InputError, Steps
from streamridge.cli.errors import CommandError
from streamridge.cli.fixed_options import is_by_age, memories_of
from streamridge.cli.learning import FileLearner, NamedArrays, UpdateArguments, named
from streamridge.cli.omissions import Omissions
from streamridge.cli.reading.reader import ParsedRows, Request
from streamridge.cli.reading.table import FileTable, Floats, Mask, Texts
from streamridge.cli.selection import ColumnRoles
from streamridge.cli.writing import RowWriter

# Each run of a backtest copies its models and starts its threads, so blocks are gathered until they hold this much.
RUN_VALUES = 1 << 21


@dataclass(frozen=True)
class _Part:
    """A block that waits for its run. Its arguments have only the usable rows."""

    table: FileTable
    lines: NDArray[np.int64]
    usable: Mask
    kept: list[Texts]
    arguments: UpdateArguments


class Backtester(FileLearner):
    """It reads as `fit` does, and ends with the best candidate's state."""

    def __init__(self, options: argparse.Namespace, omissions: Omissions, writer: RowWriter | None) -> None:
        self.scored = 0
        self._memories = memories_of(options)
        self._candidates = len(self._memories) * len(options.alphas or [options.alpha])
        self._writer = writer
        self._waiting: list[_Part] = []
        self._waiting_values = 0
        if writer and self._candidates > 1:
            raise CommandError("--predictions is for one candidate; compare them first, and then give only the best")
        super().__init__(options, omissions, resumed=None)

    @cached_property
    def test(self) -> Backtest[Any]:
        """Made on first use, when the first file has settled the template's columns."""
        options = self._options
        return Backtest(self.ridge, options.delay, options.min_rows, self._memories, options.alphas)

    def _request(self, selection: ColumnRoles, table: FileTable) -> Request:
        if self._options.coef and selection.inputs.request.labels:
            raise CommandError("--coef needs the same features in every row, and a category can gain levels; drop one")
        return selection.request + self._writer.request(table) if self._writer else selection.request

    def _learn_rows(self, rows: ParsedRows, is_new: Mask, selection: ColumnRoles, table: FileTable) -> Mask:
        """Returns which rows were taken. They may wait for more before they are run."""
        usable = is_new & ~rows.faulty(except_in=selection.targets)
        values_per_row = len(selection.request.names) + self._candidates * len(selection.targets)
        longest = max(RUN_VALUES // values_per_row, 1)
        new_rows = np.flatnonzero(is_new)
        for start in range(0, len(new_rows), longest):
            among = new_rows[start : start + longest]
            chosen = among[usable[among]]
            kept = [cells[among] for cells in rows.verbatim]
            arguments = self._arguments(rows, chosen, selection)
            self._waiting.append(_Part(table, rows.lines[among], usable[among], kept, arguments))
            self._waiting_values += len(among) * values_per_row
            if self._waiting_values + values_per_row > RUN_VALUES and (self.learned or len(chosen)):
                self._run()
        return usable

    def _finish(self) -> None:
        if self._waiting:
            self._run()
        if not self.learned:
            raise CommandError(f"there are no rows to replay: {self._omissions.in_short()}")
        if not self.scored:
            raise CommandError(
                "no row with a target was predicted by every candidate from enough rows; "
                "give more rows, a smaller --min-rows or --delay, or longer memories"
            )
        self.ridge = self.test.model()
        self.downweighted = int(self.test.downweighted.flat[self.test.errors.argmin()])
        if not is_by_age(self.test.best_memory):
            self._options.time = None  # so that the state does not ask for it when it is resumed

    def _run(self) -> None:
        parts, self._waiting, self._waiting_values = self._waiting, [], 0
        features, targets, vectors = map(_joined, zip(*(part.arguments for part in parts), strict=True))
        try:
            coef, statistics = self._options.coef, self._options.statistics
            steps = self.test.run(features, named(targets), coef=coef, statistics=statistics, **vectors)
        except InputError as error:
            if not error.refused:
                raise
            row, reason = error.refused[0]
            raise CommandError(f"{_place(parts, row)}: {reason}") from error
        self._count(parts, steps, np.column_stack(list(targets.values())))
        if self._writer:
            self._write(self._writer, parts, steps, list(targets))

    def _count(self, parts: list[_Part], steps: Steps, actual: Floats) -> None:
        has_label = ~np.isnan(actual)
        if steps.refused:
            has_label[[refusal.row for refusal in steps.refused]] = False
            row, reason = steps.refused[0]
            self._omissions.add_refusals(len(steps.refused), _place(parts, row), reason)
        learned = int(has_label.any(axis=1).sum())
        self.learned += learned
        self._omissions.rows += len(actual) - learned
        self.scored += int(steps.scored.reshape(actual.shape).any(axis=1).sum())

    def _write(self, writer: RowWriter, parts: list[_Part], steps: Steps, targets: list[str]) -> None:
        slopes = [f"{target}_{feature}" for target in targets for feature in steps.features]
        figures = [("predicted", targets, steps.predictions), ("predict_sd", targets, steps.predict_sd)]
        figures += [("residual_sd", targets, steps.residual_sd), ("r2", targets, steps.r2)]
        if self._options.coef:
            figures += [("intercept", targets, steps.intercept), ("coef", slopes, steps.coef)]
            figures += [("intercept_std_error", targets, steps.intercept_std_error)]
            figures += [("std_error", slopes, steps.std_errors)]
        names = [f"{kind}_{whose}" for kind, owners, result in figures if result is not None for whose in owners]
        results = [result for _, _, result in figures if result is not None]
        writer.start(names)
        done = 0
        for part in parts:
            numbers, count = np.full((len(part.usable), len(names)), np.nan), int(part.usable.sum())
            if count:
                numbers[part.usable] = np.hstack([result[done : done + count].reshape(count, -1) for result in results])
            writer.write(part.kept, numbers)
            done += count


def _joined(parts: Sequence[NamedArrays]) -> NamedArrays:
    return {name: np.concatenate([columns[name] for columns in parts]) for name in parts[0]}


def _place(parts: list[_Part], row: int) -> str:
    """Where a row of a run came from."""
    for part in parts:
        lines = part.lines[part.usable]
        if row < len(lines):
            break
        row -= len(lines)
    return part.table.place(lines[row])
