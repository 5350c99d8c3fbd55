"""What the checkpoint of a stream holds, keyed or not.

Its accounts are numbered without gaps: the keys in their order, and last the pool if they borrow.
"""

import json
from typing import Any

import numpy as np

from streamridge.errors import InputError
from streamridge.formats.checkpoint.arrays import (
    Arrays,
    read_records,
    require,
    take,
    take_finite,
    take_indices,
    write_records,
)
from streamridge.formats.checkpoint.container import Archive, Contents
from streamridge.formats.checkpoint.migration import learn_leftovers, upgraded
from streamridge.formats.checkpoint.settings import (
    read_label,
    read_options,
    read_schema,
    write_label,
    write_options,
    write_schema,
)
from streamridge.kernels.admitting.ledger import ACCOUNT, LATEST_TIME, POOL
from streamridge.kernels.columns import Integers
from streamridge.kernels.record import shape_of
from streamridge.store.state import ONLY_KEY, State
from streamridge.store.store import ERROR_SHAPE, Holding

_CLOCKS = ("clock", "advanced_to")
_ACCOUNT_FIELDS = ("rows", "clock", "expired", "expired_since")


def _numbers(state: State) -> Integers:
    """What the store calls each of the checkpoint's accounts."""
    if state.keys is None:
        return ONLY_KEY
    return np.append(state.keys.used_numbers(), np.full(int(state.borrow > 0), POOL))


def write_state(state: State, archive: Archive) -> None:
    """Nothing may be staged."""
    positions, sources = state.positions, sorted(state.positions.sources)
    manifest: dict[str, Any] = {
        "options": write_options(state.options),
        "schema": write_schema(state.schema) if state.has_columns else None,
        "keys": None if state.keys is None else list(map(write_label, state.keys.listed())),
        "borrow": state.borrow,
        "positions": {source: positions.ranges(source).tolist() for source in sources},
        "ordered": list(filter(positions.is_ordered, sources)),
        "closed_below": {source: offset for source in sources if (offset := positions.forgotten_below(source))},
        "n_refused": state.ledger.n_refused,
        "folds_given": state.ledger.folds_given,
        "advanced_to": None if state.ledger.advanced_to == -np.inf else state.ledger.advanced_to,
        "clock": None if state.ledger.clock == -np.inf else state.ledger.clock,
        "metadata": _as_json(state.metadata),
        "banks": [],
    }
    if state.has_columns:
        manifest["banks"] = _write_rows(state, archive)
    archive.finish(Contents(manifest, {}))


def _write_rows(state: State, archive: Archive) -> list[dict[str, Any]]:
    """Returns the manifest's entry for each bank."""
    numbers, banks = _numbers(state), list[dict[str, Any]]()
    archive.write_arrays({name: state.ledger.accounts[name][numbers] for name in _ACCOUNT_FIELDS})
    if state.options.robust:
        archive.write_arrays({f"scales/{name}": getattr(state.scales, name)[numbers] for name in ("sizes", "newest")})
    rising, places = np.sort(numbers), np.argsort(numbers)
    for holding in state.store.holdings():
        prefix, slots = f"bank{len(banks)}", holding.renumbered(rising, places, state.ledger.slots_per_key).slots
        archive.write_arrays({f"{prefix}/slots": slots, **write_records(prefix, holding.records)})
        is_complete = len(holding.targets) == state.schema.k and not holding.of_errors
        banks.append({"targets": None if is_complete else holding.targets, "errors": holding.of_errors})
    return banks


def _as_json(metadata: dict[str, Any]) -> Any:
    try:
        return json.loads(json.dumps(metadata, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"metadata cannot be saved ({error}); expected text, finite numbers, lists and dicts"
        ) from error


def read_state(contents: Contents) -> State:
    contents = upgraded(contents)
    manifest = contents.manifest
    require(0 <= manifest["borrow"] < np.inf and manifest["n_refused"] >= 0, "it has a negative count")
    state = State(read_options(manifest["options"]), manifest["kind"] == "keyed", float(manifest["borrow"]))
    state.metadata = dict(manifest["metadata"])
    state.atomically(_read_positions_and_rows, state, contents)
    return state


def _read_positions_and_rows(state: State, contents: Contents) -> None:
    manifest, arrays = contents
    state.ledger.add_history(int(manifest["n_refused"]), bool(manifest["folds_given"]), state.journal)
    ordered = set(manifest["ordered"])
    for source, stored in manifest["positions"].items():
        ranges = np.array(stored, np.int64).reshape(len(stored), 2)
        require(np.diff(ranges.ravel(), prepend=0) >= 0, f"the offsets of {source!r} are out of order")
        closed_below = int(manifest["closed_below"].get(source, 0))
        state.positions.put(source, ranges, closed_below, source in ordered, state.journal)
    clock, advanced_to = (-np.inf if manifest[name] is None else float(manifest[name]) for name in _CLOCKS)
    for time in (clock, advanced_to):
        require(time == -np.inf or (state.ledger.timed and abs(time) < LATEST_TIME), "its clock is impossible")
    if manifest["schema"] is None:
        state.advance_clock(clock)
        return
    state.reshape(read_schema(manifest["schema"]))
    if state.keys is not None:
        state.add_keys(list(map(read_label, manifest["keys"])))
    numbers = _numbers(state)
    state.ledger.absorb(numbers, _read_accounts(arrays, len(numbers), state), clock, state.journal)
    state.advance_clock(advanced_to)
    for number, bank in enumerate(manifest["banks"]):
        state.store.absorb(_read_holding(f"bank{number}", bank, arrays, numbers, state), state.journal)
    if state.options.robust:
        sizes, newest = state.scales.sizes, take(arrays, "scales/newest", (len(numbers),))
        require(newest <= state.ledger.accounts["clock"][numbers], "its scales are from after its clock")
        sizes[numbers] = take_finite(arrays, "scales/sizes", (len(numbers), *sizes.shape[1:]))
        state.scales.newest[numbers] = newest
    learn_leftovers(state, arrays, numbers)


def _read_accounts(arrays: Arrays, count: int, state: State) -> np.ndarray:
    accounts = np.zeros(count, ACCOUNT)
    for name in ("rows", "expired"):
        accounts[name] = take_indices(arrays, name, count, 0, 2**62)
    accounts["clock"], accounts["expired_since"] = (take(arrays, name, (count,)) for name in ("clock", "expired_since"))
    clocks, latest = accounts["clock"], LATEST_TIME if state.ledger.timed else np.maximum(accounts["rows"], 1)
    require((clocks == -np.inf) | (np.abs(clocks) <= latest), "a key's clock is impossible")
    require(np.abs(accounts["expired_since"]) <= latest, "a time is impossible")
    return accounts


def _read_holding(prefix: str, bank: dict[str, Any], arrays: Arrays, numbers: Integers, state: State) -> Holding:
    ledger, k, count = state.ledger, state.schema.k, len(arrays[f"{prefix}/slots"])
    targets = tuple(range(k) if bank["targets"] is None else bank["targets"])
    require(list(targets) == sorted(set(targets) & set(range(k))) and len(targets) > 0, f"{prefix} has unknown targets")
    require(len(targets) == 1 or not bank["errors"], f"{prefix} holds the errors of several targets")
    slots = take_indices(arrays, f"{prefix}/slots", count, 0, len(numbers) * ledger.slots_per_key)
    require(len(np.unique(slots)) == count, f"{prefix} has a slot twice")
    records = read_records(
        prefix, arrays, count, ERROR_SHAPE if bank["errors"] else shape_of(state.schema.p, len(targets))
    )
    holding = Holding(targets, bool(bank["errors"]), slots, records)
    holding = holding.renumbered(np.arange(len(numbers)), numbers, ledger.slots_per_key)
    if ledger.forgets:
        newest, clocks = records.field("newest"), ledger.accounts["clock"][holding.slots // ledger.slots_per_key]
        require((newest > -LATEST_TIME) & (newest <= clocks), f"{prefix} has rows from after its clock")
    return holding
