"""What goes in a checkpoint, independent of the vector width and padding of the machine that wrote it."""

import dataclasses
import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

import numpy as np

from streamridge.checkpoint.container import Contents
from streamridge.inputs.batch import VECTORS, Batch, Rows
from streamridge.inputs.schema import Names, Schema
from streamridge.inputs.tables import Sparse
from streamridge.kernels.columns import Floats
from streamridge.kernels.pairs import HIGH, LOW
from streamridge.kernels.record import FACTS, NEWEST, NOISE, ROWS, SQUARED_WEIGHT, WEIGHT, new_records, padded
from streamridge.kernels.refine import FINDINGS, INTERCEPT, LEVEL, RESIDUAL, SQUARED_ERROR
from streamridge.learning.positions import Positions
from streamridge.learning.running_error import SUMS
from streamridge.learning.state import State
from streamridge.learning.summary import COMPLETE
from streamridge.memory import Decay, Window
from streamridge.moments import Moments, columns_of
from streamridge.options import Options
from streamridge.plugin import Solver, installed_solvers
from streamridge.solving.fit import Fit, Part
from streamridge.solving.system import Objective, System, read_only

Arrays = dict[str, np.ndarray]

_FACT_PLANES, _FACTS = [HIGH, LOW, HIGH, HIGH, HIGH], [WEIGHT, WEIGHT, SQUARED_WEIGHT, ROWS, NEWEST]
_STORED_FINDINGS = [RESIDUAL, SQUARED_ERROR, LEVEL, INTERCEPT]
_MICROSECOND = timedelta(microseconds=1)


def _take(arrays: Arrays, name: str, shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
    """Kernels trust shapes, so none is taken on trust here."""
    array = arrays[name]
    if array.shape != shape or array.dtype != dtype:
        raise ValueError(f"{name} is {array.dtype} {array.shape}, where {np.dtype(dtype)} {shape} was expected")
    return array


def _indices(arrays: Arrays, name: str, length: int, lowest: int, stop: float) -> np.ndarray:
    array = _take(arrays, name, (length,), np.int64)
    if length and not lowest <= array.min() <= array.max() < stop:
        raise ValueError(f"{name} is out of range")
    return array


def _write_records(prefix: str, stack: Floats) -> Arrays:
    m = columns_of(stack)
    return {
        f"{prefix}/products": stack[:, :, :m, :m][:, :, np.tri(m, dtype=bool)],
        f"{prefix}/means": stack[:, :, m, :m],
        f"{prefix}/noise": stack[:, HIGH, NOISE, :m],
        f"{prefix}/facts": stack[:, _FACT_PLANES, FACTS, _FACTS],
    }


def _read_records(prefix: str, arrays: Arrays, count: int, m: int) -> Floats:
    products = _take(arrays, f"{prefix}/products", (count, 2, m * (m + 1) // 2))
    stack = new_records(count, m)
    stack[:, :, :m, :m][:, :, np.tri(m, dtype=bool)] = products
    stack[:, :, m, :m] = _take(arrays, f"{prefix}/means", (count, 2, m))
    stack[:, HIGH, NOISE, :m] = _take(arrays, f"{prefix}/noise", (count, m))
    stack[:, _FACT_PLANES, FACTS, _FACTS] = _take(arrays, f"{prefix}/facts", (count, len(_FACTS)))
    return stack


def _write_batch(prefix: str, batch: Batch) -> Arrays:
    arrays: dict[str, Any] = {"targets": batch.targets[0], **batch.rows.vectors()}
    if batch.sparse is None:
        arrays["features"] = batch.dense[0]
    else:
        arrays |= {"pointers": batch.sparse.indptr, "indices": batch.sparse.indices, "values": batch.sparse.data}
    return {f"{prefix}/{name}": array.copy() for name, array in arrays.items()}


def _read_batch(prefix: str, arrays: Arrays, state: State) -> Batch | None:
    if f"{prefix}/targets" not in arrays:
        return None
    n, schema = len(arrays[f"{prefix}/targets"]), state.schema
    rows, stops = Rows(n), {"folds": np.inf, "keys": len(state.keys or ())}
    for name in VECTORS:
        if (path := f"{prefix}/{name}") in arrays or (name == "keys" and state.keys is not None):
            is_label = name in stops
            setattr(
                rows,
                name,
                _indices(arrays, path, n, -(name == "folds"), stops[name]) if is_label else _take(arrays, path, (n,)),
            )
    targets = [_take(arrays, f"{prefix}/targets", (n, schema.k))]
    if f"{prefix}/features" in arrays:
        return Batch([_take(arrays, f"{prefix}/features", (n, schema.p))], None, targets, rows)
    from scipy.sparse import csr_array

    parts = tuple(arrays[f"{prefix}/{name}"] for name in ("values", "indices", "pointers"))
    return Batch([], Sparse.read(csr_array(parts, shape=(n, schema.p))).matrix, targets, rows)


def _write_solver(solver: str | Solver) -> dict[str, Any]:
    """Its name, and its fields if it is a dataclass of plain values."""
    settings = None
    if dataclasses.is_dataclass(solver):
        with suppress(TypeError, ValueError):
            settings = json.loads(json.dumps(dataclasses.asdict(solver), allow_nan=False))  # type: ignore[arg-type]
    return {"name": solver if isinstance(solver, str) else solver.name, "settings": settings}


def _read_solver(name: str, settings: Mapping[str, Any] | None) -> str | Solver:
    installed: Any = None if settings is None else installed_solvers().get(name)
    with suppress(TypeError, ValueError):  # the plugin is absent, or has other fields now
        solver: Solver = dataclasses.replace(installed, **settings or {})
        return solver
    return name


def _write_options(options: Options) -> dict[str, Any]:
    memory: dict[str, Any] | None = None
    if options.memory is not None:
        spans = vars(options.memory)
        timed = isinstance(next(iter(spans.values())), timedelta)
        memory = {"unit": "microseconds" if timed else "rows"}
        memory |= {name: span // _MICROSECOND if timed else float(span) for name, span in spans.items()}
    return vars(options) | {"memory": memory, "solver": _write_solver(options.solver)}


def _read_options(stored: dict[str, Any]) -> Options:
    memory = None
    if stored["memory"] is not None:
        timed, spans = stored["memory"]["unit"] == "microseconds", {}
        for name, span in stored["memory"].items():
            if name != "unit":
                spans[name] = span * _MICROSECOND if timed else int(span) if span == int(span) else span
        memory = (Decay if "half_life" in spans else Window)(**spans)
    return Options(**stored | {"memory": memory, "solver": _read_solver(**stored["solver"])})


def _read_schema(stored: dict[str, Any]) -> Schema:
    columns, targets = (Names(tuple(stored[side]["names"]), stored[side]["given"]) for side in ("columns", "targets"))
    return Schema(columns, {name: tuple(levels) for name, levels in stored["levels"].items()}, targets, stored["flat"])


def write_state(state: State) -> Contents:
    with state.lock:
        manifest: dict[str, Any] = {
            "options": _write_options(state.options),
            "schema": dataclasses.asdict(state.schema) if state.has_columns else None,
            "keys": None if state.keys is None else list(state.keys),
            "positions": dict(state.positions.ranges),
            "n_refused": state.n_refused,
            "clock": None if state.clock == -np.inf else state.clock,
        }
        if not state.has_columns:
            return Contents(manifest, {})
        summary = state.summary
        manifest |= {"careful": summary.careful, "banks": sorted(summary.banks)}
        arrays: Arrays = {"seen": summary.seen, "clocks": summary.clocks}
        for bank, cells, records in sorted(summary.live_cells(), key=lambda found: found[0]):
            arrays |= {f"bank{bank}/cells": cells, **_write_records(f"bank{bank}", records)}
        for name, batch in (("staged", state.stage.batch() if state.stage.count else None), ("held", state.held)):
            arrays |= {} if batch is None else _write_batch(name, batch)
        optional = {"error_sums": state.error_sums, "last_coef": state.last_coef}
        return Contents(manifest, arrays | {name: array for name, array in optional.items() if array is not None})


def read_state(contents: Contents) -> State:
    manifest = contents.manifest
    state = State(_read_options(manifest["options"]), keyed=manifest["kind"] == "keyed")
    if state.keys is not None:
        state.number_keys(manifest["keys"])
    ranges = {source: tuple((int(a), int(b)) for a, b in pairs) for source, pairs in manifest["positions"].items()}
    state.positions, state.n_refused = Positions(ranges), int(manifest["n_refused"])
    state.clock = -np.inf if manifest["clock"] is None else float(manifest["clock"])
    if manifest["schema"] is not None:
        state.atomically(_read_rows, state, contents)
    return state


def _read_rows(state: State, contents: Contents) -> None:
    manifest, arrays = contents
    state.reshape(_read_schema(manifest["schema"]))
    p, k, keys = state.schema.p, state.schema.k, 1 if state.keys is None else len(arrays["seen"])
    seen, clocks = _indices(arrays, "seen", keys, 0, np.inf), _take(arrays, "clocks", (keys,))
    state.summary = summary = state.summary.changed(seen=seen, clocks=clocks, careful=bool(manifest["careful"]))
    for bank in manifest["banks"]:
        if bank not in range(COMPLETE, k):
            raise ValueError(f"there is no target {bank}")
        count = len(arrays[f"bank{bank}/cells"])
        cells = _indices(arrays, f"bank{bank}/cells", count, 0, keys * summary.cells_per_key)
        summary.restore(bank, cells, _read_records(f"bank{bank}", arrays, count, summary.columns_in(bank)))
    state.held, staged = _read_batch("held", arrays, state), _read_batch("staged", arrays, state)
    state.stage = state.new_stage(sparse=staged is not None and staged.sparse is not None)
    if staged is not None:
        if staged.rows.count >= len(state.stage.buffer):  # a release that staged more
            state.learn(staged, screened=True, may_stage=False)
        else:
            state.stage.take(staged)
    state.error_sums = _take(arrays, "error_sums", (SUMS, k)) if "error_sums" in arrays else None
    state.last_coef = _take(arrays, "last_coef", (k, p)) if "last_coef" in arrays else None


def write_model(schema: Schema, options: Options, parts: list[Part]) -> Contents:
    arrays: Arrays = {}
    described = []
    for number, (targets, fit) in enumerate(parts):
        arrays |= _write_records(f"part{number}", fit.system.centred.record[None])
        arrays[f"part{number}/coef"] = fit.pairs[:, :, : schema.p]
        arrays[f"part{number}/findings"] = fit.found[:, _STORED_FINDINGS]
        iterations = None if fit.iterations is None else int(fit.iterations)
        described.append(
            {
                "targets": targets,
                "alpha": fit.alpha,
                "solver": fit.solver,
                "iterations": iterations,
                "nonnegative": fit.nonnegative,
            }
        )
    named = dataclasses.replace(options, solver=parts[0].fit.solver)  # so that loading needs no plugin
    return Contents(
        {"options": _write_options(named), "schema": dataclasses.asdict(schema), "parts": described}, arrays
    )


def read_model(contents: Contents) -> tuple[Schema, Options, list[Part]]:
    manifest, arrays = contents
    schema, options, parts = _read_schema(manifest["schema"]), _read_options(manifest["options"]), []
    objective = Objective(
        options.fit_intercept, options.standardize, read_only(schema.penalty_factors(options.penalty_factor))
    )
    for number, stored in enumerate(manifest["parts"]):
        p, k = schema.p, len(stored["targets"])
        system = System(Moments(_read_records(f"part{number}", arrays, 1, p + k)[0], p), objective)
        alpha = [float(stored["alpha"][target]) for target in range(k)]
        fit = Fit(system, alpha, np.zeros((k, 2, padded(p))), stored["solver"])
        fit.pairs[:, :, :p] = _take(arrays, f"part{number}/coef", (k, 2, p))
        fit.found = np.full((k, FINDINGS), np.nan)
        fit.found[:, _STORED_FINDINGS] = _take(arrays, f"part{number}/findings", (k, len(_STORED_FINDINGS)))
        fit.iterations, fit.nonnegative = stored["iterations"], stored["nonnegative"]
        parts.append(Part(stored["targets"], fit))
    if sorted(target for part in parts for target in part.targets) != list(range(schema.k)):
        raise ValueError("its parts do not cover the targets")
    return schema, options, parts
