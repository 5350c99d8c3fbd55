"""Rows of any input form as plain arrays, checked as `update` checks them, except that a label may be missing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from streamridge.analysis.backtest.kernels.ordering import LABELLED, REFUSED, UNLABELLED
from streamridge.errors import Refusal
from streamridge.inputs.batch import Batch, Rows
from streamridge.inputs.delivery import Delivery
from streamridge.inputs.encoding import Fault, Numbers, value_faults
from streamridge.inputs.schema import Schema
from streamridge.inputs.screening import LISTED_IN_ERRORS, Parsed, refusals
from streamridge.inputs.vectors import VALID_NUMBER, invalid
from streamridge.kernels.admitting.block import ACCEPTED, BAD_VALUE
from streamridge.kernels.columns import LARGEST_VALUE, ColumnBlock, Floats, Integers, OneHot, column_table
from streamridge.kernels.record import padded
from streamridge.kernels.stage import copy_rows
from streamridge.memory import Decay
from streamridge.solving.cohorts import Lines
from streamridge.store.admission import block_in_place, judge
from streamridge.store.ledger import Ledger
from streamridge.store.state import ONLY_KEY, State

_ENDLESS = Decay(timedelta.max)
"""The memory by which times are judged where they only order the rows."""


class Examples(NamedTuple):
    features: Floats
    """(rows, p), contiguous along each row."""
    targets: Floats
    """(rows, k), contiguous, with NaN where there is no label."""
    weights: Floats | None
    times: Floats | None
    keys: Integers | None
    kinds: np.ndarray
    """LABELLED and so on."""
    pool_weights: Floats | None = None
    """Under `robust`, the pool may take less of a row than its key does."""

    @property
    def length(self) -> int:
        return len(self.kinds)

    def key_of(self, row: int) -> Integers:
        return ONLY_KEY if self.keys is None else self.keys[row : row + 1]

    def predicted(self, row: int, lines: Lines) -> Floats:
        """By the first of some fits."""
        return np.asarray(lines.levels[0] + lines.coefs[0] @ (self.features[row] - lines.centres[0]))

    def taken(self, rows: Integers) -> "Examples":
        return Examples._make(None if array is None else np.take(array, rows, axis=0) for array in self)

    def followed_by(self, later: "Examples") -> "Examples":
        parts = [self, later]
        if (self.weights is None) != (later.weights is None):
            parts = [part._replace(weights=np.ones(part.length)) if part.weights is None else part for part in parts]
        return Examples._make(None if pair[0] is None else np.concatenate(pair) for pair in zip(*parts, strict=True))

    def batch(self, chosen: Integers | None, timed: bool) -> Batch:
        rows = Rows(self.length, self.weights, self.times if timed else None, keys=self.keys, chosen=chosen)
        return Batch([self.features], None, [self.targets], rows)


def widened(by_feature: Floats, old: Schema, new: Schema, absent: float = 0.0) -> Floats:
    """Values with the features on their last axis, for a schema that has more levels."""
    origins = np.array(new.layout.origins_in(old.layout), np.int64)
    return np.where(origins >= 0, by_feature[..., np.maximum(origins, 0)], absent).copy(order="C")


class _Labels(Numbers):
    """Targets, in which a null is a missing label and no fault."""

    def faults(self) -> Iterator[Fault]:
        for key, column in zip(self.keys, self.columns(), strict=True):
            rows, given = np.flatnonzero(invalid(column)), self.table.column(key)
            is_null = np.isnan(column[rows]) if given.dtype.kind == "f" else self.table.nulls(key, rows)
            subject = "y" if len(self.keys) == 1 else f"target {key!r}"
            yield from value_faults(rows[~is_null], given, subject, f"{VALID_NUMBER}, or a null for no label")


def read_examples(piece: Delivery, start: int, states: Sequence[State]) -> tuple[Examples, list[Refusal]]:
    """Read a piece that starts at this row of a run, and give every state its new levels and keys."""
    first, length = states[0], piece.X.length
    schema, tolerant = first.schema_for(piece), first.options.on_invalid == "skip"
    parsed = Parsed(piece, schema, first.options.time_unit)
    parsed.targets = _Labels(piece.y, parsed.targets.keys, "target")
    targets = np.ascontiguousarray(_joined(parsed.targets.blocks, schema.k, length))
    features = _features(parsed, schema, length) if schema.is_plain else None

    may_lack_labels = _are_suspect(targets)
    faults = chain(
        parsed.features.faults() if features is None or _are_suspect(features) else (),
        parsed.targets.faults() if may_lack_labels else (),
    )
    verdicts = _verdicts(parsed, [row for row, _ in islice(faults, None if tolerant else LISTED_IN_ERRORS)], states)
    invalid_rows = np.flatnonzero(verdicts != ACCEPTED)
    reasons = parsed.reasons(invalid_rows, verdicts[invalid_rows], False) if len(invalid_rows) else ()
    refused = refusals(reasons, start, tolerant)
    valid_rows = np.flatnonzero(verdicts == ACCEPTED) if refused else None

    schema = schema.with_levels(parsed.features.levels(valid_rows)) if schema.levels else schema
    for state in states:
        state.atomically(state.reshape, schema)
        if parsed.keys is not None:
            state.atomically(state.add_keys, parsed.keys.used(valid_rows))
    keys = None if parsed.keys is None or first.keys is None else parsed.keys.recoded(first.keys.numbers)
    kinds = np.full(length, LABELLED, np.int8)
    if may_lack_labels:
        kinds[np.isnan(targets).all(axis=1)] = UNLABELLED
    kinds[invalid_rows] = REFUSED
    features = _features(parsed, first.schema, length) if features is None else features
    return Examples(features, targets, parsed.rows.weights, parsed.rows.times, keys, kinds), refused


def _verdicts(parsed: Parsed, with_bad_values: list[int], states: Sequence[State]) -> np.ndarray:
    """Those of `admit`. A time must be believed under every memory that is in time."""
    rows = replace(parsed.rows, keys=None if parsed.keys is None else parsed.keys.codes)
    block = block_in_place(states[0], rows, by_row=False)
    block.verdicts[with_bad_values] = BAD_VALUE
    if rows.times is None:
        judge(states[0].ledger, block)
    else:
        block = block._replace(positions=rows.times)
        timed = [state.ledger for state in states if state.ledger.timed]
        for ledger in timed:
            judge(ledger, block)
        if not timed:
            judge(Ledger(_ENDLESS, 1, 1), block, now=np.inf)
    return block.verdicts


def _features(parsed: Parsed, schema: Schema, length: int) -> Floats:
    blocks = parsed.features.blocks(schema)
    sparse = parsed.features.sparse
    return _joined(blocks if sparse is None else [sparse.toarray()], schema.p, length)


def _joined(blocks: Sequence[ColumnBlock], width: int, length: int) -> Floats:
    """Blocks side by side. One that is already laid out so is not copied."""
    only = blocks[0] if len(blocks) == 1 else None
    if only is not None and not isinstance(only, OneHot) and only.dtype == np.float64 and only.flags.c_contiguous:
        return only.reshape(length, width)
    values = np.empty((length, padded(width)))
    if width:
        copy_rows(values, 0, column_table(blocks, width), 0, length, np.zeros(padded(width)))
    return values[:, :width]


def _are_suspect(values: Floats) -> bool:
    """Whether to look at each value, which takes much longer."""
    return not -LARGEST_VALUE < values.min() <= values.max() < LARGEST_VALUE
