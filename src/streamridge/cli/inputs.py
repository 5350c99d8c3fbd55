"""The columns that a model takes, and what each is read as."""

import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamridge import InputError
from streamridge.cli.errors import CommandError
from streamridge.cli.reading.labels import OwnSpellings
from streamridge.cli.reading.reader import ParsedRows, Request
from streamridge.cli.reading.table import Floats
from streamridge.terms import Category, Number, Term, read_term


@dataclass(frozen=True)
class Inputs:
    names: tuple[str, ...]
    request: Request

    @classmethod
    def of(cls, terms: Sequence[Term], columns: Sequence[str], categorical: Sequence[str]) -> Self:
        """Of the terms, or else the columns. One that several terms use is read as a time or number if any needs it."""
        terms = terms or [Category(name, nulls=False) if name in categorical else Number(name) for name in columns]
        uses: dict[str, set[str]] = {}
        for factor in (factor for term in terms for factor in term.factors):
            uses.setdefault(factor.name, set()).add(factor.reads)
        times = [name for name in uses if "time" in uses[name]]
        numbers = [name for name in uses if name not in times and uses[name] & {"number", "number or null"}]
        labels = [name for name in uses if uses[name] <= {"label", "label or null"}]
        nullable = frozenset(name for name in uses if uses[name] <= {"number or null", "label or null"})
        return cls(tuple(uses), Request(numbers, labels, times, nullable))

    def with_levels(self, levels: Mapping[str, Iterable[str | None]]) -> Self:
        """For a model that already has these, by column."""
        spellings = {name: OwnSpellings.of(of_column) for name, of_column in levels.items()}
        return replace(self, request=replace(self.request, own_spellings=spellings))

    def columns(self, rows: ParsedRows, chosen: NDArray[Any]) -> dict[str, NDArray[Any]]:
        read: dict[str, NDArray[Any]] = rows.numbers | {name: rows.labels[name] for name in self.request.labels}
        read |= {name: as_datetimes(rows.times[name]) for name in self.request.times}
        return {name: read[name][chosen] for name in self.names}


def as_datetimes(seconds: Floats) -> NDArray[np.datetime64]:
    """Unlike numbers, they mean the same to a model of any `time_unit`. NaN becomes NaT."""
    return np.round(seconds * 1e6).astype("datetime64[us]")


def read_terms(path: str) -> tuple[Term, ...]:
    """The list `terms` of a TOML file."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            settings = tomllib.loads(file.read())
        if list(settings) != ["terms"] or not isinstance(settings["terms"], list) or not settings["terms"]:
            raise InputError('expected only a list of them, such as terms = ["temp", {kind = "filled", name = "wind"}]')
        return tuple(map(read_term, settings["terms"]))
    except (tomllib.TOMLDecodeError, UnicodeError, InputError) as error:
        raise CommandError(f"cannot read terms from {path}: {error}") from error
