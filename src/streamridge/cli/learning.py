"""Feeding files to a new or resumed state."""

import argparse
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamridge import KeyedRidge, StreamingRidge
from streamridge.cli.errors import CommandError
from streamridge.cli.files import Files
from streamridge.cli.fixed_options import as_typed, is_by_age, memories_of
from streamridge.cli.inputs import as_datetimes, read_terms
from streamridge.cli.keys import KeyColumns, check_key, fold_labels
from streamridge.cli.memos import remember_options
from streamridge.cli.omissions import Omissions, counted
from streamridge.cli.reading.reader import FileReader, ParsedRows, Request
from streamridge.cli.reading.table import FileTable, Floats, Mask
from streamridge.cli.resuming.known_files import FilePass
from streamridge.cli.resuming.replays import Replays
from streamridge.cli.selection import ColumnRoles, resumed_columns, select_columns, unused_columns, why_unused
from streamridge.cli.solving import solving_changes
from streamridge.distributed.partitioned import Stream, named_vector
from streamridge.plugin import find_solver

NamedArrays = dict[str, NDArray[Any]]

_CLUSTER_FOLDS = 101  # a prime, so that round IDs spread over all of them


class UpdateArguments(NamedTuple):
    features: NamedArrays
    targets: NamedArrays
    vectors: dict[str, Any]  # the keyword arguments that have a value for each row


class FileLearner:
    def __init__(self, options: argparse.Namespace, omissions: Omissions, resumed: Stream | None) -> None:
        self.learned = self.replayed = self.expired = self.downweighted = 0
        self._options = options
        self._omissions = omissions
        self._selection: ColumnRoles | None = None
        self._keys: KeyColumns | None = None
        fixed, changeable = _model_arguments(options)
        self.ridge = _new_model(options, **fixed) if resumed is None else resumed
        self._is_resumed = bool(self.ridge.n_rows)
        _check_unchanged(self.ridge, fixed, options)
        memories = [self.ridge.options.memory, *memories_of(options)]
        if (any(map(is_by_age, memories)) or isinstance(options.delay, timedelta)) and not options.time:
            raise CommandError("a span of time needs each row's time; give --time NAME")
        self._on_invalid = self.ridge.options.on_invalid
        self.ridge.configure(**changeable, on_invalid="skip")
        if isinstance(solver := self.ridge.options.solver, str) and solver != "auto":
            find_solver(solver)  # a mistyped name should not wait for the end of the pass

    def learn(self, files: Files) -> Stream:
        replays = Replays(self.ridge, files, self._options)
        may_grow = self._options.last_line == "wait" if self._options.last_line else self._options.resume
        for path in files.paths:
            file_pass = replays.start(path)
            with files.reading(path, file_pass.fingerprint, may_grow=may_grow) as reader:
                if not reader.is_empty:
                    self._learn_file(reader, file_pass)
                    file_pass.finish(reader)
            if (line := reader.table.waiting_line()) and line > file_pass.known_length:
                self._wait_for(reader.table.place(line))
        self._finish()
        if self.downweighted:
            self._omissions.notes.append(f"--robust took over half the weight of {counted(self.downweighted, 'row')}")
        self._omissions.notes += _look_alike_levels(self.ridge)
        self.ridge.configure(on_invalid=self._on_invalid)
        replays.save_in(self.ridge)
        remember_options(self.ridge, self._options)
        return self.ridge

    def counts(self) -> dict[str, int]:
        """Of this run's rows."""
        return {name: getattr(self, name) for name in ("learned", "replayed", "expired", "downweighted")}

    def _wait_for(self, last_line: str) -> None:
        """Only the user knows whether the line is whole. To wait unasked would lose it from every finished file."""
        doubt = f"{last_line} has no line end, so it may be half written"
        if not self._options.last_line:
            raise CommandError(
                f"{doubt}; give --last-line use if your files are finished, or --last-line wait if they are still "
                "being written (the state remembers which)"
            )
        self._omissions.notes.append(f"{doubt}; it waits for one")

    def _request(self, selection: ColumnRoles, table: FileTable) -> Request:
        return selection.request

    def _finish(self) -> None:
        """Called after the last file, for a learner that holds rows back."""

    def _learn_file(self, reader: FileReader, file_pass: FilePass) -> None:
        table = reader.table
        selection = self._selection = self._selection or self._select(reader)
        request = self._request(selection, table) + file_pass.request(reader)
        request += self._keys.request if self._keys else Request()
        for rows in reader.read(replace(request, watched=unused_columns(table, selection, self._options))):
            is_new = ~file_pass.known(rows)
            self.replayed += len(is_new) - int(is_new.sum())
            self._omissions.add_faults(table, rows, among=is_new)
            is_learned = self._learn_rows(rows, is_new, selection, table)
            self._omissions.rows += int((is_new & ~is_learned).sum())
            file_pass.counted(rows, is_learned | ~is_new)
        for column in unused_columns(table, selection, self._options):
            if reader.numbers_seen[column] or column not in self._omissions.columns:  # numbers are news that matters
                self._omissions.columns[column] = why_unused(reader, column, is_resumed=self._is_resumed)

    def _learn_rows(self, rows: ParsedRows, is_new: Mask, selection: ColumnRoles, table: FileTable) -> Mask:
        """Returns which were learned."""
        is_learned = is_new & rows.usable(selection.targets)
        if len(chosen := np.flatnonzero(is_learned)):
            features, targets, vectors = self._arguments(rows, chosen, selection)
            if self.ridge.options.precision == "single":
                features = {name: _narrowed(values) for name, values in features.items()}
            receipt = self.ridge.update(features, named(targets), **vectors)
            self.learned += receipt.learned
            self.expired += receipt.expired
            self.downweighted += receipt.downweighted
            for index, reason in receipt.refused:
                is_learned[chosen[index]] = False
                self._omissions.add_refusals(1, table.place(rows.lines[chosen[index]]), reason)
        return is_learned

    def _arguments(self, rows: ParsedRows, chosen: NDArray[np.intp], selection: ColumnRoles) -> UpdateArguments:
        vectors: dict[str, Any] = {}
        if selection.weights:
            vectors["weights"] = rows.numbers[selection.weights][chosen]
        if selection.time:
            vectors["time"] = as_datetimes(rows.times[selection.time][chosen])
        if selection.cluster:
            vectors["fold"] = fold_labels(rows.labels[selection.cluster][chosen])
        if self._keys:
            vectors["keys"] = self._keys.of(rows, chosen)
        targets = {name: rows.numbers[name][chosen] for name in selection.targets}
        return UpdateArguments(selection.inputs.columns(rows, chosen), targets, vectors)

    def _select(self, reader: FileReader) -> ColumnRoles:
        ridge = self.ridge
        if ridge.n_rows:
            selection = resumed_columns(ridge, reader.table, self._options)
        else:
            selection = select_columns(reader, self._options, ridge.options.terms)
            template = StreamingRidge(**vars(replace(ridge.options, categorical=selection.categorical)))
            self.ridge = KeyedRidge(template, ridge.borrow) if isinstance(ridge, KeyedRidge) else template
            self.ridge.metadata.update(ridge.metadata)
        if isinstance(ridge, KeyedRidge):
            self._keys = KeyColumns(selection.key, ridge.keys())
        return selection


def named(targets: dict[str, Floats]) -> Floats | dict[str, Floats]:
    if len(targets) > 1:
        return targets
    [(name, values)] = targets.items()
    return named_vector(values, name)


def _narrowed(values: NDArray[Any]) -> NDArray[Any]:
    """Every number is read as float64, and only float32 is summed in single precision. No value is rounded for it."""
    if values.dtype != np.float64:
        return values
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    return narrow if np.array_equal(narrow, values, equal_nan=True) else values


def _look_alike_levels(ridge: Stream) -> Iterator[str]:
    """They stay apart, since letter case can matter and version 1.10 is not 1.1, but often one is a slip."""
    first_spelling: dict[str, str] = {}
    for feature in ridge.features:
        key = re.sub(r"\s|\.$", "", unicodedata.normalize("NFKC", feature).casefold())
        key = re.sub(r"(=-?\d+[.,]\d*[1-9])0+$", r"\1", key)
        if first_spelling.setdefault(key, feature) != feature:
            yield f"{first_spelling[key]!r} and {feature!r} look alike, but were fitted apart"


def _new_model(options: argparse.Namespace, **arguments: Any) -> Stream:
    if options.time_unit in ("ms", "us", "ns"):  # for whoever goes on with the same numbers in Python, or exports it
        arguments["time_unit"] = options.time_unit
    if (options.cluster or options.errors == "cluster") and not options.key:
        arguments.setdefault("folds", _CLUSTER_FOLDS)
    template = StreamingRidge(**arguments)
    return KeyedRidge(template, options.borrow or 0) if options.key else template


def _model_arguments(options: argparse.Namespace) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments of StreamingRidge that the user gave: those fixed by the first row, and those that can change."""
    terms = read_terms(options.terms) if options.terms else None
    fixed = {"memory": memories_of(options)[0], "folds": options.folds, "terms": terms}
    changeable = {
        name: getattr(options, name) for name in ("fit_intercept", "standardize", "robust", "precision", "max_skew")
    }
    return _given(fixed), _given(changeable) | solving_changes(options)


def _given(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def _check_unchanged(ridge: Stream, fixed: dict[str, Any], options: argparse.Namespace) -> None:
    for name, value in fixed.items():
        if (saved := getattr(ridge.options, name)) != value:
            raise CommandError(
                f"{options.out} was started with {as_typed(name, saved)}, "
                f"which --resume cannot change to {as_typed(name, value)}"
            )
    check_key(isinstance(ridge, KeyedRidge), options.key, options.out)
    borrow = ridge.borrow if isinstance(ridge, KeyedRidge) else 0
    if options.borrow not in (None, borrow):
        raise CommandError(f"{options.out} has --borrow {borrow:g}, which --resume cannot change")
