"""From formats 1 and 2, which 0.1.0 and 0.2.0 wrote, to the present one.

`upgraded` renames and reshapes. What format 1 kept outside its records, raw rows and the sums of a running error,
passes through under its old names, for `learn_leftovers`.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from streamridge.formats.checkpoint.arrays import Arrays, require, take, take_finite, take_indices
from streamridge.formats.checkpoint.container import Contents
from streamridge.formats.checkpoint.settings import read_options, read_schema
from streamridge.inputs.batch import Batch, Rows
from streamridge.inputs.sparse import Sparse
from streamridge.inputs.vectors import invalid
from streamridge.kernels.admitting.block import BY_ROW_NUMBER
from streamridge.kernels.admitting.ledger import LARGEST_WEIGHT, LATEST_TIME, find_slots
from streamridge.kernels.codegen.pairs import HIGH
from streamridge.kernels.columns import Floats, Integers
from streamridge.store.admission import block_in_place, judge, learn_judged
from streamridge.store.ledger import facts_of
from streamridge.store.records import Records
from streamridge.store.state import State
from streamridge.store.store import ERROR_SHAPE, Holding

_COMPLETE = -1
_ROWS, _NEWEST = 2, 3  # among a record's facts
_RESIDUAL_LEVEL_INTERCEPT = [0, 2, 3]


def upgraded(contents: Contents) -> Contents:
    manifest, arrays = dict(contents.manifest), dict(contents.arrays)
    for step in (_from_format_1, _from_format_2)[manifest["version"] - 1 :]:
        step(manifest, arrays)
    return Contents(manifest, arrays)


def _from_format_2(manifest: dict[str, Any], arrays: Arrays) -> None:
    if manifest["kind"] in ("stream", "keyed"):
        manifest |= {"ordered": [], "advanced_to": None, "folds_given": False}
    if manifest["kind"] == "keyed" and manifest["schema"] is not None:
        _catch_up_with_records(manifest, arrays)


def _catch_up_with_records(manifest: dict[str, Any], arrays: Arrays) -> None:
    """After a refused event, 0.2.0 could go on adding rows to its records and not to their keys' accounts."""
    ledger = State(read_options(manifest["options"])).ledger
    clocks, by_target = arrays["clock"].copy(), np.zeros((read_schema(manifest["schema"]).k, len(arrays["rows"])))
    for number, bank in enumerate(manifest["banks"]):
        if not bank["errors"]:
            keys, facts = arrays[f"bank{number}/slots"] // ledger.slots_per_key, arrays[f"bank{number}/facts"]
            by_target[bank["targets"] or slice(None)] += np.bincount(keys, facts[:, _ROWS], len(clocks))
            if ledger.forgets:
                np.maximum.at(clocks, keys, facts[:, _NEWEST])
    rows = np.maximum(arrays["rows"], by_target.max(axis=0).astype(np.int64))
    arrays["rows"] = rows if ledger.timed else np.maximum(rows, clocks + 1).astype(np.int64)
    arrays["clock"] = clocks


def _from_format_1(manifest: dict[str, Any], arrays: Arrays) -> None:
    manifest["options"] = manifest["options"] | {"time_unit": "s"}
    decays = "half_life" in (manifest["options"]["memory"] or {})
    if manifest["kind"] == "model":
        _upgrade_model(manifest, arrays, decays)
    else:
        _upgrade_stream(manifest, arrays, decays)


def _upgrade_records(old: str, new: str, arrays: Arrays, p: int, k: int, decays: bool) -> Arrays:
    """Format 1 held one triangle over all the columns, and the sum of the squared weights with their decay."""
    m, count = p + k, len(arrays[f"{old}/facts"])
    triangle, facts = (
        take(arrays, f"{old}/products", (count, 2, m * (m + 1) // 2)),
        take(arrays, f"{old}/facts", (count, 5)),
    )
    row_starts = np.arange(m) * (np.arange(m) + 1) // 2
    below, beside = np.tril_indices(p, -1)
    weight, low_weight, squared_weight, rows, newest = facts.T
    decay_sum, decay_squares = rows, rows
    if decays:  # exact unless the rows also had weights of their own
        scale = np.minimum(1, np.divide(weight, squared_weight, out=np.ones(count), where=squared_weight > 0))
        decay_sum, decay_squares = weight * scale, squared_weight * scale * scale
    records = {
        "xx": triangle[:, :, row_starts[below] + beside],
        "xy": triangle[:, :, row_starts[p:, None] + np.arange(p)],
        "squares": triangle[:, :, row_starts + np.arange(m)],
        "means": arrays[f"{old}/means"],
        "noise": arrays[f"{old}/noise"],
        "exponents": np.zeros((count, m)),
        "facts": np.column_stack([weight, low_weight, rows, newest, decay_sum, decay_squares]),
    }
    return {f"{new}/{name}": array for name, array in records.items()}


def _upgrade_model(manifest: dict[str, Any], arrays: Arrays, decays: bool) -> None:
    p, manifest["cohorts"] = read_schema(manifest["schema"]).p, manifest["parts"]
    for number, part in enumerate(manifest["parts"]):
        arrays |= _upgrade_records(f"part{number}", f"cohort{number}", arrays, p, len(part["targets"]), decays)
        part |= {"l1": [0.0] * len(part["targets"]), "clusters": None, "keys": None}
        arrays[f"cohort{number}/coef"] = arrays[f"part{number}/coef"]
        arrays[f"cohort{number}/outcomes"] = arrays[f"part{number}/findings"][:, _RESIDUAL_LEVEL_INTERCEPT]


def _upgrade_stream(manifest: dict[str, Any], arrays: Arrays, decays: bool) -> None:
    old_banks, old_arrays = manifest.get("banks", []), dict(arrays)
    manifest |= {"borrow": 0, "metadata": {}, "banks": [], "closed_below": {}}
    if manifest["schema"] is None:
        return
    schema, keys = read_schema(manifest["schema"]), 1 if manifest["keys"] is None else len(manifest["keys"])
    only_staged = (0, keys - len(arrays["seen"]))
    arrays["rows"] = np.pad(arrays["seen"], only_staged)
    arrays["clock"] = np.pad(arrays["clocks"], only_staged, constant_values=-np.inf)
    arrays["expired"], arrays["expired_since"] = np.zeros(keys, np.int64), np.zeros(keys)
    for number, bank in enumerate(old_banks):
        k = schema.k if bank == _COMPLETE else 1
        arrays |= _upgrade_records(f"bank{bank}", f"bank{number}", old_arrays, schema.p, k, decays)
        arrays[f"bank{number}/slots"] = old_arrays[f"bank{bank}/cells"]
        _keep_in_panes(arrays[f"bank{number}/facts"], arrays[f"bank{number}/slots"], manifest["options"])
        manifest["banks"].append({"targets": None if bank == _COMPLETE else [bank], "errors": False})


def _keep_in_panes(facts: Floats, slots: Integers, options: dict[str, Any]) -> None:
    """In format 1, rounding could leave a row at a step's very start in the step before. It stays there."""
    memory = options["memory"]
    if memory and memory["unit"] == "microseconds" and "step" in memory:
        panes, newest = -(-memory["size"] // memory["step"]), facts[:, _NEWEST]
        moved = np.floor(newest * 1e6 + 0.5) // memory["step"] % panes != slots // (options["folds"] or 1) % panes
        newest[moved] -= 1e-6


def learn_leftovers(state: State, arrays: Arrays, numbers: Integers) -> None:
    """A step for `State.atomically`. A held row is judged by today's rule for times."""
    for prefix in ("staged", "held"):
        if f"{prefix}/targets" in arrays:
            batch = _read_batch(prefix, arrays, numbers, state)
            judge(state.ledger, block := block_in_place(state, batch.rows, by_row=False))
            if prefix == "held" and block.verdicts.any():
                state.ledger.add_history(1, False, state.journal)
            else:
                learn_judged(state, batch, has_gaps=not batch.present_targets().all())
    if "error_sums" in arrays and state.n_rows:
        _learn_error_sums(state, take_finite(arrays, "error_sums", (4, state.schema.k)))


def _read_batch(prefix: str, arrays: Arrays, numbers: Integers, state: State) -> Batch:
    n, schema = len(arrays[f"{prefix}/targets"]), state.schema
    rows = Rows(n)
    if f"{prefix}/weights" in arrays:
        rows.weights = take(arrays, f"{prefix}/weights", (n,))
        require((rows.weights >= 0) & (rows.weights <= LARGEST_WEIGHT), "a weight is impossible")
    if f"{prefix}/folds" in arrays:
        labels = take_indices(arrays, f"{prefix}/folds", n, -1, np.inf)
        rows.folds = np.where(labels < 0, BY_ROW_NUMBER, labels)
    if state.ledger.timed:
        rows.times = take(arrays, f"{prefix}/times", (n,))
        require(np.abs(rows.times) < LATEST_TIME, "a time is impossible")
    if state.keys is not None:
        rows = replace(rows, keys=numbers[take_indices(arrays, f"{prefix}/keys", n, 0, len(numbers))])
    batch = Batch([], None, [take(arrays, f"{prefix}/targets", (n, schema.k))], rows)
    require(n > 0 and batch.present_targets().any(axis=1).all(), "a row has no target")
    if f"{prefix}/features" in arrays:
        batch = batch._replace(dense=[values := take(arrays, f"{prefix}/features", (n, schema.p))])
    else:
        from scipy.sparse import csr_array

        parts = values, _, _ = tuple(arrays[f"{prefix}/{name}"] for name in ("values", "indices", "pointers"))
        batch = batch._replace(sparse=Sparse.read(csr_array(parts, shape=(n, schema.p))).matrix)
    require(~invalid(values), "a row has an invalid value")
    return batch


def _learn_error_sums(state: State, sums: np.ndarray) -> None:
    """They covered the whole stream, and count from here on as errors on its newest row."""
    clock, slots = state.ledger.accounts["clock"][:1].copy(), np.empty(1, np.int64)
    find_slots(state.ledger.books, facts_of(Rows(1, times=clock)), slots)
    for target, (rows, weight, absolute, squared) in enumerate(sums.T):
        if rows > 0 and weight > 0:
            record = Records.empty(ERROR_SHAPE, 1)
            record.field("weight")[0, HIGH], record.field("newest")[0] = weight, clock[0]
            record.field("rows")[0] = record.field("decay_sum")[0] = record.field("decay_squares")[0] = rows
            record.field("means")[0, HIGH, 0] = absolute / weight
            record.field("squares")[0, HIGH, 0] = max(0, squared - absolute / weight * absolute)
            state.store.absorb(Holding((target,), True, slots, record), state.journal)
