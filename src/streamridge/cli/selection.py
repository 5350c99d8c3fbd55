"""Which columns of the files a fit uses, and why it leaves out the others."""

import argparse
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from streamridge.cli import values
from streamridge.cli.errors import CommandError
from streamridge.cli.inputs import Inputs
from streamridge.cli.memos import recall
from streamridge.cli.omissions import counted
from streamridge.cli.reading.cells import quoted, readings
from streamridge.cli.reading.reader import FileReader, Request
from streamridge.cli.reading.table import FileTable, listing
from streamridge.cli.reading.times import is_date
from streamridge.distributed.partitioned import Stream
from streamridge.terms import Term


@dataclass(frozen=True)
class ColumnRoles:
    """Column names, as the model has them."""

    inputs: Inputs
    categorical: tuple[str, ...]  # some of the inputs, unless terms declare them
    targets: tuple[str, ...]
    weights: str | None
    time: str | None
    key: tuple[str, ...]
    cluster: str | None
    has_terms: bool

    @property
    def request(self) -> Request:
        numbers = [*self.targets, *filter(None, [self.weights])]
        labels = [*self.key, *filter(None, [self.cluster])]
        return self.inputs.request + Request(numbers, labels, list(filter(None, [self.time])), targets=self.targets)


def named_columns(table: FileTable, lists: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_with_parts(table, map(table.find, values.names(lists, table.matches)))))


def _with_parts(table: FileTable, columns: Iterable[str]) -> list[str]:
    return [part for column in columns for part in table.vectors.get(column, [column])]


def _excluded(table: FileTable, options: argparse.Namespace) -> set[str]:
    """Unlike a column that is read, one that is left out may share its name with another."""
    names = values.names(options.exclude, table.matches)
    return set(_with_parts(table, (column for name in names for column in table.matches(name) or [table.find(name)])))


def select_columns(reader: FileReader, options: argparse.Namespace, terms: Sequence[Term]) -> ColumnRoles:
    """The columns of a new model, from the options and the first file."""
    table = reader.table
    if not options.target:
        raise CommandError(f"give --target NAME; {table.name} has {listing(table.columns)}")
    targets, categorical = named_columns(table, options.target), named_columns(table, options.categorical)
    weights, time, offset, cluster = (
        name and table.find(name) for name in (options.weights, options.time, options.offset, options.cluster)
    )
    key, excluded = named_columns(table, options.key), _excluded(table, options)
    otherwise_used = {*targets, *excluded, *key, weights, time, offset, cluster, *table.unnamed}
    candidates = named_columns(table, options.features) or [
        column
        for column in table.columns
        if column in categorical or (column in reader.numeric and column not in otherwise_used)
    ]
    features = [column for column in dict.fromkeys([*candidates, *categorical]) if column not in excluded]
    categorical = tuple(name for name in categorical if name in features)
    inputs = Inputs.of(terms, features, categorical)
    selection = ColumnRoles(inputs, categorical, targets, weights, time, key, cluster, bool(terms))
    _check(selection, reader)
    return selection


def resumed_columns(ridge: Stream, table: FileTable, options: argparse.Namespace) -> ColumnRoles:
    """The columns of a saved model. Options that name columns may be repeated, but cannot change them."""
    weights, time, cluster = (name and table.find(name) for name in (options.weights, options.time, options.cluster))
    inputs = _saved_inputs(ridge).with_levels(levels_of(ridge))
    key = named_columns(table, options.key)
    saved = ColumnRoles(
        inputs, _categorical(ridge), ridge.targets, weights, time, key, cluster, bool(ridge.options.terms)
    )
    targets, categorical, features = (
        set(named_columns(table, names)) for names in (options.target, options.categorical, options.features)
    )
    excluded = _excluded(table, options)
    had_targets, had_categorical, had_features = (
        set(map(table.find, names)) for names in (saved.targets, saved.categorical, inputs.names)
    )
    had_key = named_columns(table, next(iter(recall(ridge, "key")), []))
    had_cluster = tuple(map(table.find, recall(ridge, "cluster")[:1]))
    for what, names, differs in [
        ("targets", saved.targets, targets and targets != had_targets),
        ("categorical columns", saved.categorical, categorical and categorical - excluded != had_categorical),
        ("features", inputs.names, features and (features | had_categorical) - excluded != had_features),
        ("features", inputs.names, excluded & had_features),
        ("key", had_key, had_key and had_key != saved.key),
        ("cluster column", had_cluster, cluster and had_cluster != (cluster,)),
    ]:
        if differs:
            raise CommandError(
                f"--resume cannot change the {what} of {options.out}, which has {listing(names) or 'none'}"
            )
    return saved


def _categorical(ridge: Stream) -> tuple[str, ...]:
    return tuple(ridge.columns[key] if isinstance(key, int) else key for key in ridge.options.categorical)


def _saved_inputs(ridge: Stream) -> Inputs:
    return Inputs.of(ridge.options.terms, ridge.columns, _categorical(ridge))


def levels_of(ridge: Stream) -> dict[str, list[str]]:
    """By column."""
    return {name: _levels(ridge, name) for name in _saved_inputs(ridge).request.labels} if ridge.columns else {}


def _levels(ridge: Stream, column: str) -> list[str]:
    """A cross has colons between its parts, as in `region=north:price`. One before a digit is within a time of day."""
    level = re.compile(rf"(?:^|:){re.escape(column)}=(.*?)(?::(?!\d)|$)")
    return [found[1] for found in map(level.search, ridge.features) if found]


def _check(selection: ColumnRoles, reader: FileReader) -> None:
    table = reader.table
    for name in selection.targets:
        if name in selection.inputs.names:
            raise CommandError(f"{name!r} is both a target and a feature; name it as only one")
    for name in selection.request.numbers:
        cells = reader.samples.get(name)
        if cells and not any(map(readings, cells)):
            as_levels = 'make it a term of kind "category"' if selection.has_terms else "name it in --categorical"
            remedy = as_levels if name in selection.inputs.names else "name a column of numbers"
            raise CommandError(f"{name!r} in {table.name} {_holds(cells[0])}; {table.shape_advice or remedy}")
    if not selection.inputs.names:
        raise CommandError(
            f"{table.name} has no column of numbers to learn from (it has {listing(table.columns)}); "
            + (table.shape_advice or "name some in --features or --categorical")
        )


def unused_columns(table: FileTable, selection: ColumnRoles, options: argparse.Namespace) -> list[str]:
    """The columns that are left out although the user did not ask for that."""
    if options.features or selection.has_terms:
        return []
    named = [*selection.request.names, *values.names(options.exclude, table.matches), *filter(None, [options.offset])]
    accounted_for = set(_with_parts(table, (column for name in named for column in table.matches(name))))
    return [column for column in dict.fromkeys(table.columns) if column not in accounted_for]


def why_unused(reader: FileReader, column: str, *, is_resumed: bool) -> str:
    """Call this after the whole file is read: a column may have turned to numbers too late for one pass to use it."""
    cells, numbers = reader.samples.get(column), counted(reader.numbers_seen[column], "number")
    if is_resumed:  # no option can add it now
        return "is not among the state's columns, which --resume cannot change"
    if cells is None:
        return f"first appears late in {reader.table.name}; name it in --features to learn from the rows that have it"
    if column in reader.numeric:
        if column in reader.table.unnamed:
            return "has no name, like a row index; name it in --features to learn from it"
        return f"holds numbers in {reader.table.name}, but the model was started without it"
    start = _holds(next(cell for cell in cells if not readings(cell))) if cells else "is empty"
    if reader.numbers_seen[column]:
        return (
            f"{start if cells else 'starts empty'}, but has {numbers}; name it in --features to learn from those rows"
        )
    return f"{start}; name it in --categorical to learn from it" if cells else start


def _holds(cell: str) -> str:
    return f"holds {'times' if is_date(cell) else 'text'}, such as {quoted(cell)}"
