"""Options, schemas and keys as JSON."""

import dataclasses
import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any

from streamridge.inputs.labels import Label, as_label
from streamridge.inputs.names import Names
from streamridge.inputs.schema import Schema
from streamridge.memory import Decay, Window
from streamridge.options import Options
from streamridge.plugin import Solver, installed_solvers
from streamridge.terms import Term, read_term, write_term

_MICROSECOND = timedelta(microseconds=1)


def _write_solver(solver: str | Solver) -> dict[str, Any]:
    """Its name, and its fields if it is a dataclass of plain values."""
    settings = None
    if dataclasses.is_dataclass(solver):
        with suppress(TypeError, ValueError):
            settings = json.loads(json.dumps(dataclasses.asdict(solver), allow_nan=False))
    return {"name": solver if isinstance(solver, str) else solver.name, "settings": settings}


def _read_solver(name: str, settings: Mapping[str, Any] | None) -> str | Solver:
    installed: Any = None if settings is None else installed_solvers().get(name)
    with suppress(TypeError, ValueError):  # the plugin is absent, or has other fields now
        solver: Solver = dataclasses.replace(installed, **settings or {})
        return solver
    return name


def write_options(options: Options) -> dict[str, Any]:
    memory: dict[str, Any] | None = None
    if options.memory is not None:
        spans, timed = vars(options.memory), options.memory.timed
        memory = {"unit": "microseconds" if timed else "rows"}
        memory |= {name: span // _MICROSECOND if timed else float(span) for name, span in spans.items()}
    written = vars(options) | {"memory": memory, "solver": _write_solver(options.solver)}
    skew = None if options.max_skew is None else options.max_skew // _MICROSECOND
    return written | {"terms": list(map(write_term, options.terms)), "max_skew": skew}


def read_options(stored: dict[str, Any]) -> Options:
    memory = None
    if stored["memory"] is not None:
        timed, spans = stored["memory"]["unit"] == "microseconds", {}
        for name, span in stored["memory"].items():
            if name != "unit":
                spans[name] = span * _MICROSECOND if timed else int(span) if span == int(span) else span
        memory = (Decay if "half_life" in spans else Window)(**spans)
    given: dict[str, Any] = stored | {"memory": memory, "solver": _read_solver(**stored["solver"])}
    given["terms"] = _read_terms(stored)
    given["max_skew"] = None if stored.get("max_skew") is None else stored["max_skew"] * _MICROSECOND
    return Options(**given)


def _read_terms(stored: Mapping[str, Any]) -> tuple[Term, ...]:
    return tuple(map(read_term, stored.get("terms", ())))


def write_schema(schema: Schema) -> dict[str, Any]:
    written = {"columns": vars(schema.columns), "levels": schema.levels, "targets": vars(schema.targets)}
    derived = {"terms": list(map(write_term, schema.terms)), "time_unit": schema.time_unit} if schema.terms else {}
    partial = {"partial": schema.partial} if schema.partial else {}
    return {**written, "flat": schema.flat, "key_columns": schema.key_columns, **derived, **partial}


def read_schema(stored: dict[str, Any]) -> Schema:
    columns, targets = (Names(tuple(stored[side]["names"]), stored[side]["given"]) for side in ("columns", "targets"))
    levels = {name: tuple(levels) for name, levels in stored["levels"].items()}
    time_unit, key_columns = stored.get("time_unit", "s"), tuple(stored.get("key_columns", ()))
    partial = tuple(stored.get("partial", ()))
    return Schema(columns, levels, targets, stored["flat"], _read_terms(stored), time_unit, key_columns, partial)


def write_label(label: Label) -> Any:
    """A tuple is a list, a date or a time is {"time": its ISO form}, and any other label is itself."""
    if isinstance(label, tuple):
        return list(map(write_label, label))
    return {"time": label.isoformat()} if isinstance(label, date) else label


def read_label(stored: Any) -> Label:
    if isinstance(stored, list):
        stored = tuple(map(read_label, stored))
    elif isinstance(stored, dict):
        stored = datetime.fromisoformat(stored["time"])
    if (label := as_label(stored)) is None:
        raise ValueError(f"{stored!r} is not a key")
    return label
