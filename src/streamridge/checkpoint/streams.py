"""What the checkpoint of a stream holds, keyed or not."""

from typing import Any

import numpy as np

from streamridge.checkpoint.arrays import Arrays, read_records, take, take_indices, write_records
from streamridge.checkpoint.container import Contents
from streamridge.checkpoint.settings import (
    read_label,
    read_options,
    read_schema,
    write_label,
    write_options,
    write_schema,
)
from streamridge.inputs.batch import Batch, Rows
from streamridge.inputs.sparse import Sparse
from streamridge.learning.positions import Positions
from streamridge.learning.running_error import SUMS
from streamridge.learning.state import State
from streamridge.learning.summary import COMPLETE


def write_state(state: State) -> Contents:
    with state.lock:
        manifest: dict[str, Any] = {
            "options": write_options(state.options),
            "schema": write_schema(state.schema) if state.has_columns else None,
            "keys": None if state.keys is None else list(map(write_label, state.keys)),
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
            arrays |= {f"bank{bank}/cells": cells, **write_records(f"bank{bank}", records)}
        staged = state.stage.batch() if state.stage.count else None
        for name, batch in (("staged", staged), ("held", state.held), ("first", state.first_row)):
            arrays |= {} if batch is None else _write_batch(name, batch)
        optional = {"error_sums": state.error_sums, "last_coef": state.last_coef}
        return Contents(manifest, arrays | {name: array for name, array in optional.items() if array is not None})


def read_state(contents: Contents) -> State:
    manifest = contents.manifest
    state = State(read_options(manifest["options"]), keyed=manifest["kind"] == "keyed")
    if state.keys is not None:
        state.number_keys(list(map(read_label, manifest["keys"])))
    ranges = {source: tuple((int(a), int(b)) for a, b in pairs) for source, pairs in manifest["positions"].items()}
    state.positions, state.n_refused = Positions(ranges), int(manifest["n_refused"])
    state.clock = -np.inf if manifest["clock"] is None else float(manifest["clock"])
    if manifest["schema"] is not None:
        state.atomically(_read_rows, state, contents)
    return state


def _read_rows(state: State, contents: Contents) -> None:
    manifest, arrays = contents
    state.reshape(read_schema(manifest["schema"]))
    p, k = state.schema.p, state.schema.k
    keys = (
        1 if state.keys is None else min(len(arrays["seen"]), len(state.keys))
    )  # the newest may have only staged rows
    seen, clocks = take_indices(arrays, "seen", keys, 0, np.inf), take(arrays, "clocks", (keys,))
    state.summary = summary = state.summary.changed(seen=seen, clocks=clocks, careful=bool(manifest["careful"]))
    for bank in manifest["banks"]:
        if bank not in range(COMPLETE, k):
            raise ValueError(f"there is no target {bank}")
        count = len(arrays[f"bank{bank}/cells"])
        cells = take_indices(arrays, f"bank{bank}/cells", count, 0, keys * summary.cells_per_key)
        summary.restore(bank, cells, read_records(f"bank{bank}", arrays, count, summary.columns_in(bank)))
    staged, state.held, state.first_row = (_read_batch(name, arrays, state) for name in ("staged", "held", "first"))
    state.stage = state.new_stage(sparse=staged is not None and staged.sparse is not None)
    if staged is not None:
        if staged.rows.count >= len(state.stage.buffer):  # a release that staged more
            state.learn(staged, screened=True, may_stage=False)
        else:
            state.stage.take(staged)
    state.error_sums = take(arrays, "error_sums", (SUMS, k)) if "error_sums" in arrays else None
    state.last_coef = take(arrays, "last_coef", (k, p)) if "last_coef" in arrays else None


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
    rows = Rows(n)
    if f"{prefix}/weights" in arrays:
        rows.weights = take(arrays, f"{prefix}/weights", (n,))
    if f"{prefix}/folds" in arrays:
        rows.folds = take_indices(arrays, f"{prefix}/folds", n, -1, np.inf)
    if state.timeline.timed:
        rows.times = take(arrays, f"{prefix}/times", (n,))
    if state.keys is not None:
        rows.keys = take_indices(arrays, f"{prefix}/keys", n, 0, len(state.keys))
    targets = [take(arrays, f"{prefix}/targets", (n, schema.k))]
    if f"{prefix}/features" in arrays:
        return Batch([take(arrays, f"{prefix}/features", (n, schema.p))], None, targets, rows)
    from scipy.sparse import csr_array

    parts = tuple(arrays[f"{prefix}/{name}"] for name in ("values", "indices", "pointers"))
    return Batch([], Sparse.read(csr_array(parts, shape=(n, schema.p))).matrix, targets, rows)
